"""Tell from a run's errors what a Python environment lacks."""

import re
from dataclasses import dataclass

from skillbench.workspace.python.local_packages import LocalPackages
from skillbench.workspace.python.requirements import name_of
from skillbench.workspace.report import Report

_MISSING = re.compile(r"(?:No module named|could not import|Error importing plugin) ['\"]([\w.]+)")
_NOT_IN = re.compile(r"cannot import name '\w+' from (?:partially initialized module )?'([\w.]+)'")
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f", ".f90")
# Where a module and its package have unlike names.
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
    "pytest-subtests": r"subtests",
}
_UNKNOWN = re.compile(
    r"unrecognized arguments: (.*)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)


@dataclass(frozen=True)
class Needs:
    requirements: list[str]
    build: bool  # a module of the project's own is missing, which its build may make


def needs_of(report: Report, local: LocalPackages) -> Needs:
    """Only what the project declares somewhere, or well-known test tools: never a guessed name."""
    text = report.all_complaints()
    own = {name.partition(".")[0] for project in local.projects for name in project.packages}
    missing = {name.partition(".")[0] for name in _MISSING.findall(text)}
    lacking = {name.partition(".")[0] for name in _NOT_IN.findall(text)}
    declared = {name_of(item): item for item in [*local.locked, *local.declared.anywhere]}
    declared = {"setuptools": "setuptools<81", "mock": "mock"} | declared  # 81 has no pkg_resources
    wanted = {
        requirement
        for module in missing - own
        for name, requirement in declared.items()
        if _provides(name, module)
    }
    wanted |= {declared.get(plugin, plugin) for plugin in missing_plugins(text)}
    is_private = any(name.startswith("_") for name in missing) and not wanted
    return Needs(sorted(wanted), build=is_private or not own.isdisjoint(missing | lacking))


def missing_modules(text: str) -> list[str]:
    return _MISSING.findall(text)


def missing_plugins(text: str) -> list[str]:
    unknown = " ".join(part for match in _UNKNOWN.findall(text) for part in match)
    return [name for name, sign in _PLUGINS.items() if re.search(rf"(?<!\S)({sign})", unknown)]


def compiled_sources(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(_COMPILED)]


def _provides(package: str, module: str) -> bool:
    bare = re.sub(r"^(python-|py-?)|-(python|binary|py)$", "", package)
    return name_of(_PACKAGES.get(module, module)) in (package, bare)
