"""Find the settings that a Django project's tests run with."""

import posixpath
import re

from miners.manifests import pytest_settings
from miners.tree import Blob, Tree, subtree
from skillbench.workspace import injected
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.project import manage_script
from skillbench.workspace.python.requirements import name_of
from skillbench.workspace.untracked import COMMAND_FILES

MAX_SETTINGS = 3  # to try, since each costs a run of tests
PLUGIN = "_skillbench_django"

_NAMED = re.compile(r"""(?:DJANGO_SETTINGS_MODULE|--settings|--ds)[]\s"',=:]+([\w.]+)""")
_BY_FILE_NAME = re.compile(r"(.+/)?(\w*settings\w*|settings/(tests?|testing))\.py")
_OWN_SET_UP = re.compile(r"(?i)DJANGO_SETTINGS_MODULE|--ds\b|settings\.configure\(")


def settings_modules(repository: Tree, folder: str, local: LocalPackages) -> list[str]:
    """The likeliest first. There are none if the project tells pytest itself."""
    tree, roots = subtree(repository, folder), local.projects[0].roots
    manage = manage_script(tree)
    declared = map(name_of, [*local.runtime, *local.anywhere])
    if not manage and not any("django" in name for name in declared):
        return []
    conftests = (blob.text() for path, blob in tree.items() if path.endswith("conftest.py"))
    if any(map(_OWN_SET_UP.search, [str(pytest_settings(tree)), *conftests])):
        return []

    def module_of(path: str) -> str:
        root = next((root for root in roots if path.startswith(f"{root}/")), "")
        return re.sub(r"(/__init__)?\.py$", "", path[len(root) :].lstrip("/")).replace("/", ".")

    paths = [posixpath.join(folder, path) for path in sorted(tree, key=len) if path.endswith(".py")]
    modules = {module_of(path): path for path in paths}
    commands = [path for path in sorted(tree) if COMMAND_FILES.fullmatch(path)]
    named = [
        name for path in [manage, *commands] if path for name in _NAMED.findall(tree[path].text())
    ]
    # A module of tests may have such a name too, but it sets none of these.
    is_settings = re.compile(r"(?m)^(INSTALLED_APPS|DATABASES)\b|^from \S+ import \*").search
    guessed = [
        module
        for module, path in modules.items()
        if _BY_FILE_NAME.fullmatch(path) and is_settings(repository[path].text())
    ]
    found = [name for name in dict.fromkeys([*named, *guessed]) if name in modules]
    return sorted(found, key=lambda name: "test" not in name)[:MAX_SETTINGS]


def variables(settings: str, project: Tree) -> dict[str, str]:
    """With these and `PLUGIN` on its path, pytest runs tests as `manage.py test` would."""
    return {
        "DJANGO_SETTINGS_MODULE": settings,
        "PYTEST_PLUGINS": PLUGIN,
        "SKILLBENCH_MANAGE": manage_script(project) or "",
    }


def plugin() -> Tree:
    return {f"{PLUGIN}.py": Blob.of(injected.source(f"{PLUGIN}.py"))}
