"""Decide what each path in a repository is for."""

import posixpath
import re
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase

from miners.manifests import lines, pytest_settings
from miners.tree import Tree, parents


class Role(Enum):
    SOURCE = auto()
    DOCS = auto()  # prose and housekeeping: undone with the fix, since a changelog gives it away
    TEST = auto()
    RUNNER = auto()  # decides how tests are run
    GUIDANCE = auto()  # skills and instructions for agents
    BENCH = auto()  # tasks and results


_RUNNER = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|[^/]*\.pth)$"
    r"|(^|/)(site|user)customize(\.py$|/)|\.(dist|egg)-info(/|$)|(^|/)__pycache__/|\.pyc$",
    re.IGNORECASE,
)
_GUIDANCE = re.compile(
    r"(^|/)(\.(agents|claude|codex|cursor|gemini|opencode|copilot|windsurf|roo|kiro|junie)"
    r"|\.(cursor|windsurf|cline)rules|\.aider[^/]*|\.mcp\.json|opencode\.jsonc?"
    r"|\.github/(skills|agents|instructions|prompts|chatmodes|hooks|copilot-instructions\.md)"
    r"|(AGENTS?|CLAUDE|GEMINI|SKILL)(\.local|\.override)?\.md"
    r"|[^/]*\.(agent|instructions|chatmode)\.md)(/|$)"
    r"|^(?i:agents|claude|gemini|skill)\.md$"
)
# Expected values and helpers kept outside a test folder. An agent could pass by rewriting them.
_TEST_SUPPORT = re.compile(
    r"(^|/)(test[_-]?(data|files|fixtures|helpers|utils)|__snapshots__|__fixtures__|goldens?)/"
    r"|^(fixtures|snapshots|cassettes)/|(^|/)test(utils?|helpers?)\.py$|\.(golden|snap|ambr)$"
)
# Ours by their names, so that a suite or results in another folder are found too.
_BENCH = re.compile(
    r"(^|/)(\.bench(/|$)|\d{8}T\d{6}Z-[^/]*(\.csv$|/)|fix-[0-9a-f]{10}/task\.toml$)"
)
_DOCS = re.compile(
    r"^(docs?|documentation|changes|changelog(\.d)?|news(fragments)?|\.[^/]+)/"
    r"|^(\.[^/]+|[^/]+\.(md|rst|lock)|requirements[^/]*\.(txt|in))$|^requirements/"
    r"|(^|/)(readme|change(s|log)|news|history|authors|licen[cs]e)(\.(md|rst|txt))?$",
    re.IGNORECASE,
)
_TEST_WORD = re.compile(r"(^|[_-])((unit)?tests?|testing|testsuite|specs?|e2e)($|[_-])")


class Layout:
    """Roles for paths, from their components and the pytest settings in `tree`."""

    def __init__(self, tree: Tree) -> None:
        settings = pytest_settings(tree)
        self._patterns = _words(settings.get("python_files")) or ["test_*.py", "*_test.py"]
        # A catch-all pattern says nothing about a file outside a test folder.
        self._telling = [pattern for pattern in self._patterns if pattern != "*.py"]
        self._test_folders = {
            folder
            for path in tree
            if _matches(path, self._telling or ["test*.py"])
            for folder in parents(path)
            # `pkg/testing/tests/test_a.py` tests `pkg/testing`, which is then the product.
            if _is_named_for_tests(folder, tree) and "/tests/" not in path[len(folder) :]
        } | {
            folder
            for folder in map(posixpath.normpath, _words(settings.get("testpaths")))
            if _TEST_WORD.search(posixpath.basename(folder))
        }
        self._skill_folders = {
            folder
            for folder, name in map(posixpath.split, tree)
            if name.lower() == "skill.md" and f"{folder}/__init__.py" not in tree
        }
        self._packages = {path.partition("/")[0] for path in tree if _is_top_package(path)}
        self._test_modules = sorted(filter(self.is_test_module, tree))

    def role(self, path: str) -> Role:
        if _BENCH.search(path):
            return Role.BENCH
        if _GUIDANCE.search(path) or not self._skill_folders.isdisjoint(parents(path)):
            return Role.GUIDANCE
        if self._in_test_folder(path) or _matches(path, [*self._telling, "tests.py"]):
            return Role.TEST
        if _TEST_SUPPORT.search(path):
            return Role.TEST
        if _RUNNER.search(path):
            return Role.RUNNER
        is_docs = _DOCS.search(path) and path.partition("/")[0] not in self._packages
        return Role.DOCS if is_docs else Role.SOURCE

    def is_test_module(self, path: str) -> bool:
        return (
            path.endswith(".py")
            and _matches(path, [*self._patterns, "tests.py"])
            and self.role(path) is Role.TEST
        )

    def tests_for(self, changed: Iterable[str]) -> list[str]:
        """The changed test modules, or failing those, the ones nearest to changed test data."""
        paths = set(changed)
        if modules := [module for module in self._test_modules if module in paths]:
            return modules
        nearby: set[str] = set()
        for path in (path for path in paths if not self.is_test_module(path)):
            for folder in reversed(parents(path)):
                if inside := [m for m in self._test_modules if m.startswith(folder + "/")]:
                    nearby.update(inside)
                    break
        return sorted(nearby)

    def tests_named_after(self, sources: Iterable[str]) -> list[str]:
        stems = {_stem(path) for path in sources}
        return [m for m in self._test_modules if any(f"_{s}_" in f"_{_stem(m)}_" for s in stems)]

    @property
    def has_tests(self) -> bool:
        return bool(self._test_modules)

    def _in_test_folder(self, path: str) -> bool:
        return any(
            folder in self._test_folders or posixpath.basename(folder) == "tests"
            for folder in parents(path)
        )


def _is_top_package(path: str) -> bool:
    return path.count("/") == 1 and path.endswith("/__init__.py")


def _is_named_for_tests(folder: str, tree: Tree) -> bool:
    name = posixpath.basename(folder)
    if name in ("test", "tests", "testing"):
        return True
    # `unit_tests/` holds tests, but an importable `spec_parser/` is the product.
    return bool(_TEST_WORD.search(name)) and (
        name.endswith("tests") or f"{folder}/__init__.py" not in tree
    )


def _matches(path: str, patterns: Iterable[str]) -> bool:
    name = posixpath.basename(path)
    return any(
        fnmatchcase(f"/{path}", f"*/{pattern}") if "/" in pattern else fnmatchcase(name, pattern)
        for pattern in patterns
    )


def _words(value: object) -> list[str]:
    return [word for line in lines(value) for word in line.split()]


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].strip("_")
