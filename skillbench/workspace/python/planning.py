"""Choose the Python and the packages for a commit, and add what its tests turn out to lack."""

import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from pathlib import Path

from miners.layout import Layout, Role
from miners.manifests import BrokenFile, require_sound
from miners.tree import Blob, Tree, upwards
from skillbench.storage import portable
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python import django, interpreters
from skillbench.workspace.python.environment import build, uv_for
from skillbench.workspace.python.locks import LOCK_FILES
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.requirements import name_of
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed

MAX_ADDITIONS = 8  # an import error shows only the first thing missing

_Run = tuple[Testbed, Report]

_NO_MODULE = re.compile(
    r"(?:No module named|could not import|Error importing plugin) ['\"]([\w.]+)"
)
_NO_NAME = re.compile(r"cannot import name '\w+' from (?:partially initialized module )?'([\w.]+)'")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f", ".f90")
# Modules whose package has a different name.
_PACKAGES = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "PIL": "pillow",
    "git": "gitpython",
    "sklearn": "scikit-learn",
    "rest_framework": "djangorestframework",
    **dict.fromkeys(["pkg_resources", "distutils"], "setuptools"),
}
# Signs of the common pytest plugins: their options, settings, marks and fixtures.
_PLUGINS = {
    "pytest-cov": r"--cov|--no-cov",
    "pytest-xdist": r"-n\b|-nauto|--numprocesses|--dist",
    "pytest-timeout": r"--timeout|timeout\b",
    "pytest-asyncio": r"asyncio",
    "pytest-mock": r"mocker",
    "pytest-benchmark": r"--benchmark|benchmark\b",
    "pytest-django": r"DJANGO_SETTINGS_MODULE|--ds\b|django_db",
    "pytest-randomly": r"--randomly",
    "pytest-subtests": r"subtests",
}
_UNKNOWN = re.compile(
    r"unrecognized arguments: (.*)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)


def with_best_packages(
    draft: EnvironmentSpec,
    tree: Tree,
    tag: str | None,
    host: Host,
    attempt: Callable[[EnvironmentSpec], _Run],
) -> _Run:
    """The best of the runs that `attempt` makes, with each of Django's likely settings."""
    if not interpreters.path_of(host.settings.python, host.root):
        _require_sound_manifests(tree, draft.folder)
    local = LocalPackages.read(tree, draft.folder)

    def with_settings(module: str | None) -> _Run:
        spec = draft.model_copy(update={"django": module})
        return _with_missing_parts(spec, local, tree, tag, host, attempt)

    chosen = host.settings.env.get("DJANGO_SETTINGS_MODULE")
    modules = [chosen] if chosen else django.settings_modules(tree, draft.folder, local)
    runs = []
    for module in modules if draft.runner == "pytest" else []:
        runs.append(with_settings(module))
        if runs[-1][1].is_clean:
            return runs[-1]
    # Tests may need no Django. But if they fail without it too, its own error is the real cause.
    plain = with_settings(None)
    return plain if plain[1].is_clean else max(runs, key=lambda run: run[1].progress, default=plain)


def _require_sound_manifests(tree: Tree, folder: str) -> None:
    """A broken one would be read as empty, and the wrong packages installed."""
    for above in upwards(folder):
        for name in ("pyproject.toml", "uv.toml", "Pipfile", *LOCK_FILES):
            if (path := posixpath.join(above, name)) in tree:
                _require_sound(path, tree[path])


@lru_cache(maxsize=64)  # a lock is slow to parse, and many commits share it
def _require_sound(path: str, blob: Blob) -> None:
    try:
        require_sound({path: blob}, [path])
    except BrokenFile as error:
        raise SetupError(str(error)) from error


def _with_missing_parts(
    draft: EnvironmentSpec,
    local: LocalPackages,
    tree: Tree,
    tag: str | None,
    host: Host,
    attempt: Callable[[EnvironmentSpec], _Run],
) -> _Run:
    """Packages or a build step are added for as long as the tests' errors ask for them."""
    tried = plan(draft, local, tag, host)
    testbed, report = best = attempt(tried)
    more: list[str] = []
    can_build = not host.settings.setup  # a set-up command does its own building
    for _ in range(MAX_ADDITIONS):
        requirements, needs_build = _missing_parts(report, local)
        if new := [item for item in requirements if item not in more]:
            more += new
        elif can_build and not draft.build and (needs_build or _may_lack_extension(report, tree)):
            draft = draft.model_copy(update={"build": True})
        else:
            break
        with suppress(SetupError):  # then the tests' own complaint is the more useful one
            spec = plan(draft, local, tag, host, more)
            if spec != tried:
                testbed, report = attempt(spec)
                tried = spec
        if len(report.passed) > len(best[1].passed) or not best[1].passed:
            best = testbed, report
    return best


def _may_lack_extension(report: Report, tree: Tree) -> bool:
    """Tests that need a compiled extension often skip themselves when it is absent."""
    compiled = compiled_sources(list(tree)) if report.skipped else []
    return bool(compiled) and Role.SOURCE in map(Layout(tree).role, compiled)


def plan(
    draft: EnvironmentSpec,
    local: LocalPackages,
    tag: str | None,
    host: Host,
    more: Sequence[str] = (),
) -> EnvironmentSpec:
    """Complete `draft` with the user's own environment, or with pins that are known to install.

    `tag` is the nearest git tag, for the project's version, and `more` are extra requirements.
    """
    settings, project, day = host.settings, local.main, draft.as_of or date.today()
    tagged = re.search(r"\d+(\.\d+)*", tag or "")
    version = project.version or (tagged[0] if tagged else "0")
    draft = draft.model_copy(update={"project_version": version})
    base = interpreters.named(settings.python, host.root)
    if base and base.is_ready:
        return draft.model_copy(update={"python": portable(base.python, host.root), "as_of": None})
    if base is None:
        chosen = settings.python
        base = interpreters.find(chosen) if chosen else interpreters.best_for(project, day)

    own = [name_of(project.name) for project in local.projects if project.name]
    core = [*local.runtime, *settings.requirements, *more, "pytest"]
    if draft.build or settings.setup:
        core += project.build_requirements
    core = [requirement for requirement in core if name_of(requirement) not in own]
    full = [*core, *local.tests]
    day = max(day, base.supported_from)
    # The most faithful to the commit comes first. What `core` leaves out can be added later.
    choices: list[tuple[list[str], list[str], date | None]]
    choices = [(full, [], day), (core, [], day), (full, [], None), (core, [], None)]
    if local.locked:
        choices.insert(0, (full, local.locked, day))
    uv, errors = uv_for(base, local.sources, host), []
    for wanted, locked, as_of in choices:
        try:
            pins = uv.resolve(wanted, as_of=as_of, locked=locked, omit=own)
            build(base, pins, as_of, local.sources, host)
        except SetupError as error:
            errors.append(error)
        else:
            update = {"python": base.version, "requirements": pins, "as_of": as_of}
            return draft.model_copy(update=update)
    raise errors[-1]


def as_recorded(choice: str | None, root: Path) -> str | None:
    """What `plan` would write down for this `--python`."""
    if named := interpreters.named(choice, root):
        return portable(named.python, root) if named.is_ready else named.version
    version = re.search(r"\d+\.\d+", choice or "")
    return version[0] if version else None


def _missing_parts(report: Report, local: LocalPackages) -> tuple[list[str], bool]:
    """The requirements that a run lacked, and whether it lacked what the project's build may make.

    Only packages that the project declares are named, or well-known test tools. Never a guess.
    """
    text = report.all_complaints()
    own = {name.partition(".")[0] for project in local.projects for name in project.packages}
    missing = {name.partition(".")[0] for name in missing_modules(text)}
    incomplete = {name.partition(".")[0] for name in _NO_NAME.findall(text)}
    declared = {name_of(item): item for item in [*local.locked, *local.anywhere]}
    declared = {"setuptools": "setuptools<81", "mock": "mock"} | declared  # 81 has no pkg_resources
    wanted = {
        requirement
        for module in missing - own
        for name, requirement in declared.items()
        if _provides(name, module)
    }
    wanted |= {declared.get(plugin, plugin) for plugin in missing_plugins(text)}
    may_be_extension = any(name.startswith("_") for name in missing) and not wanted
    is_own = not own.isdisjoint(missing | incomplete)
    return sorted(wanted), is_own or may_be_extension


def missing_modules(text: str) -> list[str]:
    return _NO_MODULE.findall(text)


def missing_plugins(text: str) -> list[str]:
    unknown = " ".join(part for match in _UNKNOWN.findall(text) for part in match)
    return [name for name, sign in _PLUGINS.items() if re.search(rf"(?<!\S)({sign})", unknown)]


def compiled_sources(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(_COMPILED)]


def _provides(package: str, module: str) -> bool:
    bare = re.sub(r"^(python-|py-?)|-(python|binary|py)$", "", package)
    return name_of(_PACKAGES.get(module, module)) in (package, bare)
