"""Decide what each path in a repository is for."""

import posixpath
import re
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase

from miners.languages import language_of, project_folder
from miners.manifests import lines, pytest_settings, submodules
from miners.tree import Tree, parents, subtree


class Role(Enum):
    SOURCE = auto()
    DOCS = auto()  # prose and housekeeping: undone with the fix, since a changelog gives it away
    TEST = auto()
    RUNNER = auto()  # decides how tests are run, or what they run with
    GUIDANCE = auto()  # skills and instructions for agents
    BENCH = auto()  # tasks and results


_RUNNER = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|[^/]*\.pth)$"
    r"|(^|/)(site|user)customize(\.py$|/)|\.(dist|egg)-info(/|$)|(^|/)__pycache__/|\.pyc$"
    r"|(^|/)(package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-(lock|workspace)\.yaml"
    r"|(jest|vitest?|babel)\.(config|setup|workspace)\.[^/]+|setupTests\.\w+|tsconfig[^/]*\.json"
    r"|\.(babel|swc|npm|mocha)rc[^/]*|go\.(mod|sum|work)|Cargo\.(toml|lock)|rust-toolchain[^/]*"
    r"|pom\.xml|build\.gradle(\.kts)?|\.rspec)$|(^|/)(node_modules|\.cargo)(/|$)",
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
    r"(^|/)(test[_-]?(data|files|fixtures|helpers|utils)|__(snapshots|fixtures|mocks|tests)__|goldens?)/"
    r"|^(fixtures|snapshots|cassettes)/|(^|/)test(utils?|helpers?)\.py$|\.(golden|snap|ambr)$"
)
# Ours by their names, so that a suite or results in another folder are found too.
_BENCH = re.compile(
    r"(^|/)(\.bench(/|$)|\d{8}T\d{6}Z-[^/]*(\.csv$|/)"
    r"|(fix|test|review|refactor)-[0-9a-f]{10}(-[a-z-]+)?/task\.toml$)"
)
_DOCS = re.compile(
    r"^(docs?|documentation|changes|changelog(\.d)?|news(fragments)?|\.[^/]+)/"
    r"|^(\.[^/]+|[^/]+\.(md|rst|lock)|requirements[^/]*\.(txt|in))$|^requirements/"
    r"|(^|/)(readme|change(s|log)|news|history|authors|licen[cs]e)(\.(md|rst|txt))?$",
    re.IGNORECASE,
)
_TEST_WORD = re.compile(r"(^|[_-])((unit)?tests?|testing|testsuite|specs?|e2e)($|[_-])")
# Test files in languages other than Python, whose patterns are a setting.
_TEST_FILE = re.compile(
    r"(\.(test|spec)|(^|/)test|[_-]test)\.[cm]?[jt]sx?$|_test\.go$"
    r"|(_test|_spec)\.(rb|exs|sh|cc?|cpp|lua|dart)$|Tests?\.(java|kt|scala|cs|php|swift)$|\.bats$"
)
# Files that are test modules only by lying in a test folder.
_TEST_BY_PLACE = re.compile(
    r"(^spec|(^|/)(tests?|__tests__))/(.+/)?[^/_][^/]*(?<!\.d)\.[cm]?[jt]sx?$"
    r"|(^|/)tests/([^/]+|[^/]+/main)\.rs$|(^|/)src/(.+/)?tests?(/[^/]+)?\.rs$"
    r"|(^|/)(tests?|t|spec)/(.+/)?(test[^/]*\.(rb|sh|c|pl|lua)|[^/]+\.t)$"
)
_FIXTURES = re.compile(r"(^|/)_*(fixtures?|helpers?|support|utils?|test_?data|data|mocks)_*[/.]")
_DEFAULT_PATTERNS = ["test_*.py", "*_test.py"]
_UNITTEST_PATTERNS = ["test*.py", "*_tests.py"]  # pytest runs these too, when it is given them


class Layout:
    """Roles for paths, from their components and the pytest settings in `tree`."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        configs = {posixpath.dirname(path) for path in tree if _RUNNER.search(path)}
        settings = {
            folder: pytest_settings(subtree(tree, folder))
            for folder in configs
            if project_folder(posixpath.join(folder, "a.py"), tree) == folder
        }
        chosen = [word for found in settings.values() for word in _words(found.get("python_files"))]
        is_set = bool(chosen) and all(found.get("python_files") for found in settings.values())
        named = chosen if is_set else [*chosen, *_DEFAULT_PATTERNS]
        self._patterns = [*named, "tests.py", *([] if is_set else _UNITTEST_PATTERNS)]
        # A catch-all pattern says nothing about a file outside a test folder.
        self._telling = [pattern for pattern in named if pattern != "*.py"]
        self._test_folders = {
            folder
            for path in tree
            if _matches(path, self._telling or ["test*.py"])
            or fnmatchcase(path, "test/test*.py")
            or self._is_foreign_test(path)
            for folder in parents(path)
            # `pkg/testing/tests/test_a.py` tests `pkg/testing`, which is then the product.
            if _is_named_for_tests(folder, tree) and "/tests/" not in path[len(folder) :]
        } | {
            folder
            for home, found in settings.items()
            for name in _words(found.get("testpaths"))
            if _TEST_WORD.search(posixpath.basename(folder := _joined(home, name)))
        }
        self._submodules = set(submodules(tree))
        self._skill_folders = {
            folder
            for folder, name in map(posixpath.split, tree)
            if name.lower() == "skill.md" and f"{folder}/__init__.py" not in tree
        }
        self._packages = {path.partition("/")[0] for path in tree if _is_top_package(path)}
        self.test_modules = sorted(filter(self.is_test_module, tree))

    def role(self, path: str) -> Role:
        if _BENCH.search(path):
            return Role.BENCH
        if _GUIDANCE.search(path) or not self._skill_folders.isdisjoint(parents(path)):
            return Role.GUIDANCE
        if not self._submodules.isdisjoint(parents(path)):
            return Role.RUNNER
        if self._in_test_folder(path) or _matches(path, [*self._telling, "tests.py"]):
            return Role.TEST
        if _TEST_SUPPORT.search(path) or self._is_foreign_test(path) or path == "test.py":
            return Role.TEST
        if _RUNNER.search(path):
            return Role.RUNNER
        is_docs = _DOCS.search(path) and path.partition("/")[0] not in self._packages
        return Role.DOCS if is_docs else Role.SOURCE

    def is_test_module(self, path: str) -> bool:
        is_python = path.endswith(".py") and _matches(path, self._patterns)
        return (is_python or self._is_foreign_test(path)) and self.role(path) is Role.TEST

    def tests_using(self, data: Iterable[str]) -> list[str]:
        """The test modules nearest to changed test data: those that name it, if any do."""
        found: set[str] = set()
        places: dict[str, set[str]] = {}
        for path in data:
            for folder in reversed(parents(path)):
                if any(module.startswith(folder + "/") for module in self.test_modules):
                    names = [*path[len(folder) + 1 :].split("/")[:-1], _stem(path)]
                    places.setdefault(folder, set()).add("/".join(names))
                    break
        for folder, trails in places.items():
            inside = {
                m: self._tree[m].text() for m in self.test_modules if m.startswith(folder + "/")
            }
            for trail in trails:
                naming = ([m for m in inside if name in inside[m]] for name in trail.split("/"))
                fewest = min(filter(None, naming), key=len, default=list(inside))
                found.update(fewest)
        return sorted(found)

    def tests_named_after(self, sources: Iterable[str]) -> list[str]:
        stems = {_stem(path) for path in sources}
        names = {module: f"_{_stem(module).replace('.', '_')}_" for module in self.test_modules}
        return [module for module in names if any(f"_{s}_" in names[module] for s in stems)]

    def _is_foreign_test(self, path: str) -> bool:
        if _TEST_FILE.search(path):
            return "testdata/" not in path
        if not _TEST_BY_PLACE.search(path) or _FIXTURES.search(path):
            return False
        return language_of(path) == "other" or project_folder(path, self._tree) is not None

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


def _joined(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def _words(value: object) -> list[str]:
    return [word for line in lines(value) for word in line.split()]


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0].strip("_")
