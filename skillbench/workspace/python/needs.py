"""Tell from a run's errors what a Python environment lacks."""

import re
from dataclasses import dataclass

from skillbench.workspace.python.local_packages import LocalPackages, name_of
from skillbench.workspace.report import Report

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
    "pytest-subtests": r"subtests",
}
_UNKNOWN = re.compile(
    r"unrecognized arguments: (.*)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)


@dataclass(frozen=True)
class MissingParts:
    """What an environment would need for a run's errors to go away."""

    requirements: list[str]
    build: bool  # one of the project's own modules is missing, and its build may make it


def missing_parts(report: Report, local: LocalPackages) -> MissingParts:
    """Names only packages that the project declares, or well-known test tools. Never a guess."""
    text = report.all_complaints()
    own = {name.partition(".")[0] for project in local.projects for name in project.packages}
    missing = {name.partition(".")[0] for name in _NO_MODULE.findall(text)}
    incomplete = {name.partition(".")[0] for name in _NO_NAME.findall(text)}
    declared = {name_of(item): item for item in [*local.locked, *local.declared.anywhere]}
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
    return MissingParts(sorted(wanted), build=is_own or may_be_extension)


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
