"""What a Python project's files say about it, read without running any of them."""

import ast
import posixpath
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from miners.layout import Layout, Role
from miners.manifests import ini_at, lines, table, tables, toml_at
from miners.tree import Tree, is_safe, parents, subtree
from skillbench.outline import parse
from skillbench.workspace.environments.spec import as_version
from skillbench.workspace.python.poetry import as_specifier

_MANAGE_SCRIPT = re.compile(r"((?!\w*(example|demo|sample|sandbox))[^/]+/)?manage\.py")
_DEFAULT_BACK_END = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class PythonProject:
    """One project's metadata. Its paths start at the root of the repository."""

    folder: str
    name: str
    version: str | None  # None when the build works it out
    requires_python: str
    newest_python: int | None  # the highest minor version among its classifiers
    roots: list[str]  # the folders that imports start from
    packages: list[str]  # the importable names that they provide
    entry_points: dict[str, dict[str, str]]
    version_file: str | None  # written by the build, so absent from git
    back_end: str
    build_requirements: list[str]

    @classmethod
    def read(cls, repository: Tree, folder: str = "") -> "PythonProject":
        tree = subtree(repository, folder)
        pyproject = toml_at(tree, "pyproject.toml")
        tool, build = table(pyproject, "tool"), table(pyproject, "build-system")
        setup = setup_arguments(tree)
        fields = (
            setup
            | ini_at(tree, "setup.cfg", "options")
            | ini_at(tree, "setup.cfg", "metadata")
            | table(tool, "flit", "metadata")
            | table(tool, "poetry")
            | table(pyproject, "project")
        )
        python = fields.get("requires-python") or fields.get("python_requires")
        poetry_python = str(table(tool, "poetry", "dependencies").get("python", "*"))
        minors = re.findall(r"Python :: 3\.(\d+)", str(fields.get("classifiers")))
        roots, version_file = _import_roots(tree, tool, setup), _version_file(tool, setup)
        return cls(
            folder=folder,
            name=str(fields.get("name") or fields.get("dist-name") or fields.get("module") or ""),
            version=as_version(str(fields.get("version", ""))),
            requires_python=str(python or as_specifier(poetry_python)),
            newest_python=max(map(int, minors), default=None),
            roots=[posixpath.normpath(posixpath.join(folder, root)) for root in roots],
            packages=_packages(tree, roots),
            entry_points=_entry_points(tree, pyproject, setup),
            version_file=version_file and posixpath.join(folder, version_file),
            back_end=str(build.get("build-backend", _DEFAULT_BACK_END)),
            build_requirements=[
                *(lines(build.get("requires")) or ["setuptools"]),
                *lines(fields.get("setup_requires")),
                "wheel",
            ],
        )

    def top_level(self, path: str) -> str | None:
        """The importable name that `path` provides or belongs to."""
        root = next((r for r in self.roots if r == "." or path.startswith(r + "/")), None)
        first = path.removeprefix(f"{root}/").split("/")[0]
        name, _, suffix = first.partition(".")
        is_module = not suffix or first.endswith((".py", ".so"))
        return name if root and name.isidentifier() and is_module else None


def setup_arguments(tree: Tree) -> dict[str, Any]:
    """The arguments of `setup()` in setup.py that are literals, or names bound to literals."""
    module = parse(tree["setup.py"].text()) if "setup.py" in tree else None
    if module is None:
        return {}
    names = {
        target.id: node.value
        for node in ast.walk(module)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def literal(node: ast.expr) -> Any:
        node = names.get(node.id, node) if isinstance(node, ast.Name) else node
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {literal(key): literal(value) for key, value in pairs if key}
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return literal(node.left) + literal(node.right)
        return ast.literal_eval(node)

    arguments = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
            for keyword in node.keywords:
                with suppress(ValueError, TypeError, RecursionError):
                    arguments[str(keyword.arg)] = literal(keyword.value)
    return arguments


def _version_file(tool: dict[str, Any], setup: dict[str, Any]) -> str | None:
    scm = table(setup, "use_scm_version") | table(tool, "setuptools_scm")
    path = (
        table(tool, "hatch", "build", "hooks", "vcs").get("version-file")
        or scm.get("version_file")
        or scm.get("write_to")
    )
    return path if isinstance(path, str) and is_safe(path) else None


def _entry_points(
    tree: Tree, pyproject: dict[str, Any], setup: dict[str, Any]
) -> dict[str, dict[str, str]]:
    as_lines = table(setup, "entry_points") | ini_at(tree, "setup.cfg", "options.entry_points")
    poetry, project = table(pyproject, "tool", "poetry"), table(pyproject, "project")
    groups: dict[str, dict[str, str]] = {group: {} for group in as_lines}
    for group, entries in as_lines.items():
        for line in lines(entries):
            name, _, target = line.replace(" ", "").partition("=")
            groups[group][name] = target
    for group, entries in (table(poetry, "plugins") | table(project, "entry-points")).items():
        groups[group] = table(entries)
    scripts = table(poetry, "scripts") | table(project, "scripts")
    return groups | {"console_scripts": groups.get("console_scripts", {}) | scripts}


def _import_roots(tree: Tree, tool: dict[str, Any], setup: dict[str, Any]) -> list[str]:
    """The declared source folders that really hold code, and last the project's own folder."""
    package_dir = ini_at(tree, "setup.cfg", "options").get("package_dir", "")
    wheel = table(tool, "hatch", "build", "targets", "wheel")
    settings = [
        table(tool, "setuptools", "package-dir").get(""),
        table(tool, "setuptools", "packages", "find").get("where"),
        table(setup, "package_dir").get(""),
        ini_at(tree, "setup.cfg", "options.packages.find").get("where"),
        re.findall(r"(?m)^\s*=\s*(\S+)", package_dir),
        *(package.get("from") for package in tables(table(tool, "poetry").get("packages"))),
        [posixpath.dirname(package) for package in lines(wheel.get("packages"))],
        table(tool, "maturin").get("python-source"),
        None if _is_src_a_package(tree) else "src",
        posixpath.dirname(manage_script(tree) or "") or None,
    ]
    folders = dict.fromkeys(posixpath.normpath(f) for setting in settings for f in lines(setting))
    code = [path for path in tree if path.endswith(".py")]
    return [*(f for f in folders if any(path.startswith(f + "/") for path in code)), "."]


def _is_src_a_package(tree: Tree) -> bool:
    """With no `__init__.py`, it is one if it is imported, and holds another module's namesake."""
    if "src/__init__.py" in tree:
        return True

    def imports(path: str, name: str) -> bool:
        return bool(re.search(rf"(?m)^\s*(from|import) {name}\b", tree[path].text()))

    modules = filter(None, (re.fullmatch(r"src/(\w+)(/__init__)?\.py", path) for path in tree))
    has_namesake = any(
        module[1] in sys.stdlib_module_names or (not module[2] and imports(module[0], module[1]))
        for module in modules
    )
    return has_namesake and any(imports(path, "src") for path in tree if path.endswith(".py"))


def manage_script(tree: Tree) -> str | None:
    """Django's `manage.py`, at the top or one folder down, but not in a package or an example."""
    found = filter(_MANAGE_SCRIPT.fullmatch, tree)
    for path in sorted(found, key=lambda path: (path.count("/"), path)):
        folder = posixpath.dirname(path)
        if f"{folder}/__init__.py" not in tree and "django" in tree[path].text().lower():
            return path
    return None


def _packages(tree: Tree, roots: list[str]) -> list[str]:
    """The top-level modules and packages. Under a root such as `src`, namespaced ones too."""
    layout = Layout(tree)
    found = set()
    for path in tree:
        if path.endswith(".py") and layout.role(path) is Role.SOURCE:
            root = next(root for root in roots if root == "." or path.startswith(root + "/"))
            parts = path.removeprefix(root + "/").removesuffix(".py").split("/")
            is_outermost = not any(f"{up}/__init__.py" in tree for up in parents(path)[:-1])
            if parts[-1] == "__init__" and is_outermost and (root != "." or len(parts) == 2):
                found.add(".".join(parts[:-1]))
            elif len(parts) == 1:
                found.add(parts[0])
    return sorted(n for n in found - {"setup"} if all(map(str.isidentifier, n.split("."))))
