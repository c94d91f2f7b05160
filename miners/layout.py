"""Decide what each path in a repository is for: source, tests, docs and so on."""

import posixpath
import re
from collections.abc import Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from miners import conventions
from miners.languages import language_of, project_folder
from miners.manifests import lines, pytest_settings, submodules, text_at
from miners.tree import Tree, parents, subtree


class Role(Enum):
    SOURCE = auto()
    DOCS = auto()  # prose and housekeeping; undone with the fix, which a changelog would give away
    TEST = auto()
    RUNNER = auto()  # settings and dependencies that decide how tests run
    GUIDANCE = auto()  # skills and instructions for agents
    BENCH = auto()  # skillbench's own tasks and results


_RUNNER = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg|[^/]*\.pth)$"
    r"|(^|/)(site|user)customize(\.py$|/)|\.(dist|egg)-info(/|$)|(^|/)__pycache__/|\.pyc$"
    r"|(^|/)(package(-lock)?\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-(lock|workspace)\.yaml"
    r"|(jest|vitest?|babel|ava)\.(config|setup|workspace)\.[^/]+|setupTests\.\w+|tsconfig[^/]*\.json"
    r"|\.(babel|swc|npm|mocha)rc[^/]*|go\.(mod|sum|work)|Cargo\.(toml|lock)|rust-toolchain[^/]*"
    r"|bun\.lockb?|bunfig\.toml|\.yarnrc[^/]*|\.pnpmfile\.[cm]js|\.pnp\.[^/]+|\.nvmrc"
    r"|\.node-version|jasmine\.(json|m?js)|\.taprc"
    r"|pom\.xml|[^/]*\.gradle(\.kts)?|gradle\.(properties|lockfile)|(mvn|gradle)w(\.(bat|cmd))?"
    r"|junit-platform\.properties|\.rspec[^/]*|(?-i:Gemfile)(\.\w+)*|gems\.locked|[^/]*\.gemspec"
    r"|Rakefile|\.ruby-version|composer\.(json|lock)|phpunit[^/]*\.xml(\.dist)?|mix\.(exs|lock)"
    r"|[^/]*\.([cf]sproj|sln|runsettings|sbt)|Package\.swift|pubspec\.yaml)$"
    r"|(^|/)(node_modules|\.yarn|\.cargo|\.mvn|\.gradle|\.bundle|buildSrc|gradle/wrapper)(/|$)"
    r"|(^|/)gradle/[^/]+\.toml$|^gems\.rb$",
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
# Our files are known by their names, so a suite or results kept outside `.bench` are found too.
_BENCH = re.compile(
    r"(^|/)(\.bench(/|$)|\d{8}T\d{6}Z-[^/]*(\.csv$|/)"
    r"|((fix|test|review|refactor)-[0-9a-f]{10}(-[a-z-]+)?|mutant-[\w.-]+)/task\.toml$)"
)
_DOCS = re.compile(
    r"^(docs?|documentation|changes|changelog(\.d)?|news(fragments)?|\.[^/]+)/"
    r"|^(\.[^/]+|[^/]+\.(md|rst|lock)|requirements[^/]*\.(txt|in))$|^requirements/"
    r"|(^|/)(readme|change(s|log)|news|history|authors|licen[cs]e)(\.(md|rst|txt))?$",
    re.IGNORECASE,
)
_TEST_WORD = re.compile(r"(^|[_-])((unit)?tests?|testing|testsuite|specs?|e2e)($|[_-])")
# Test files in JavaScript, Go and Rust. Python's come from pytest's settings.
_TEST_FILE = re.compile(r"(\.(test|spec)|(^|/)test|[_-]test)\.[cm]?[jt]sx?$|_test\.go$")
# Files that are test modules only by lying in a test folder.
_TEST_BY_PLACE = re.compile(
    r"(^spec|(^|/)(tests?|__tests__))/(.+/)?[^/_][^/]*(?<!\.d)\.[cm]?[jt]sx?$"
    r"|(^|/)tests/([^/]+|[^/]+/main)\.rs$|(^|/)src/(.+/)?tests?(/[^/]+)?\.rs$"
)
_FIXTURES = re.compile(r"(^|/)_*(fixtures?|helpers?|support|utils?|test_?data|data|mocks)_*[/.]")
_SEPARATOR = re.compile(r"\.|^Test(?=[A-Z])|(?<=[a-z\d])(Tests?|Spec|IT)$")  # as in `CartTest`
_DEFAULT_PATTERNS = ["test_*.py", "*_test.py"]
_UNITTEST_PATTERNS = ["test*.py", "*_tests.py"]  # pytest runs these too, when it is given them


class Layout:
    """Roles for paths, from their components and the pytest settings in `tree`."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        settings = _pytest_settings_by_folder(tree)
        configured = [_words(found.get("python_files")) for found in settings.values()]
        patterns = [pattern for words in configured for pattern in words]
        self._module_patterns = [*patterns, "tests.py"]
        if not configured or not all(configured):  # some project leaves it to pytest
            patterns += _DEFAULT_PATTERNS
            self._module_patterns += _DEFAULT_PATTERNS + _UNITTEST_PATTERNS
        # These mark a test even outside a test folder, which a catch-all pattern can't.
        self._specific_patterns = [pattern for pattern in patterns if pattern != "*.py"]
        self._test_folders = self._folders_with_tests() | _test_paths(settings)
        self._submodules = set(submodules(tree))
        self._skill_folders = {
            folder
            for folder, name in map(posixpath.split, tree)
            if name.lower() == "skill.md" and f"{folder}/__init__.py" not in tree
        }
        self._packages = {posixpath.dirname(p) for p in tree if p.endswith("/__init__.py")}
        self.test_modules = sorted(filter(self.is_test_module, tree))

    def role(self, path: str) -> Role:
        if _BENCH.search(path):
            return Role.BENCH
        if _GUIDANCE.search(path) or not self._skill_folders.isdisjoint(parents(path)):
            return Role.GUIDANCE
        if not self._submodules.isdisjoint(parents(path)):
            return Role.RUNNER
        if self._in_test_folder(path) or _matches(path, [*self._specific_patterns, "tests.py"]):
            return Role.TEST
        if _TEST_SUPPORT.search(path) or conventions.JVM_TESTS.search(path):
            return Role.TEST
        if self._is_non_python_test(path) or path == "test.py":
            return Role.TEST
        if _RUNNER.search(path):
            return Role.RUNNER
        is_docs = _DOCS.search(path) and path.partition("/")[0] not in self._packages
        return Role.DOCS if is_docs else Role.SOURCE

    def is_test_module(self, path: str) -> bool:
        is_python = path.endswith(".py") and _matches(path, self._module_patterns)
        return (is_python or self._is_non_python_test(path)) and self.role(path) is Role.TEST

    def tests_using(self, data: Iterable[str]) -> list[str]:
        """The test modules that most likely read these data files.

        Those are in the nearest folder that has any. If some mention the file or one of its
        folders by name, the name that the fewest mention decides.
        """
        found: set[str] = set()
        read = cache(lambda module: self._tree[module].text())
        for path in data:
            for folder in reversed(parents(path)):
                nearby = [module for module in self.test_modules if module.startswith(folder + "/")]
                if not nearby:
                    continue
                names = [*path.removeprefix(folder + "/").split("/")[:-1], _stem(path)]
                mentions = ([module for module in nearby if name in read(module)] for name in names)
                fewest = min(filter(None, mentions), key=len, default=nearby)
                found.update(fewest)
                break
        return sorted(found)

    def tests_named_after(self, sources: Iterable[str]) -> list[str]:
        """The test modules with a source file's name in theirs: `test_core.py` for `core.py`."""
        stems = {_stem(path) for path in sources}
        names = {module: f"_{_SEPARATOR.sub('_', _stem(module))}_" for module in self.test_modules}
        return [module for module in names if any(f"_{s}_" in names[module] for s in stems)]

    def _folders_with_tests(self) -> set[str]:
        """The folders that are named for tests and do hold some."""
        tests = [
            path
            for path in self._tree
            if _matches(path, self._specific_patterns or ["test*.py"])
            or fnmatchcase(path, "test/test*.py")
            or self._is_non_python_test(path)
        ]
        return {
            folder
            for path in tests
            for folder in parents(path)
            if _is_named_for_tests(folder, self._tree)
            or (_by_convention(path) and conventions.holds_tests(posixpath.basename(folder)))
            # `pkg/testing/tests/test_a.py` tests `pkg/testing`, so that folder is source.
            if "/tests/" not in path[len(folder) :]
            and not conventions.JVM_TESTS.search(path[len(folder) :])
        }

    def _is_non_python_test(self, path: str) -> bool:
        if _by_convention(path):
            return conventions.is_test_module(path, self._tree.get(path))
        is_named, is_placed = _TEST_FILE.search(path), _TEST_BY_PLACE.search(path)
        if not (is_named or is_placed) or "testdata/" in path:
            return False
        if not is_named:
            return not _FIXTURES.search(path) and self._has_manifest(path)
        # Tests in another language may use a script as data, such as `test/assets/test.js`.
        is_doubtful = conventions.FIXTURES.search(path) or (is_placed and _stem(path) == "test")
        return not is_doubtful or self._has_manifest(path) or "node:" in text_at(self._tree, path)

    def _has_manifest(self, path: str) -> bool:
        return project_folder(path, self._tree) is not None

    def _in_test_folder(self, path: str) -> bool:
        return any(
            folder in self._test_folders or posixpath.basename(folder) == "tests"
            for folder in parents(path)
        )


def _pytest_settings_by_folder(tree: Tree) -> dict[str, dict[str, Any]]:
    """The pytest settings of each Python project in `tree`."""
    folders = {posixpath.dirname(path) for path in tree if _RUNNER.search(path)}
    return {
        folder: pytest_settings(subtree(tree, folder))
        for folder in folders
        if project_folder(posixpath.join(folder, "any.py"), tree) == folder
    }


def _test_paths(settings: dict[str, dict[str, Any]]) -> set[str]:
    """The folders in `testpaths` that are named for tests. Others may hold source."""
    folders = {
        posixpath.normpath(posixpath.join(project, name))
        for project, found in settings.items()
        for name in _words(found.get("testpaths"))
    }
    return {folder for folder in folders if _TEST_WORD.search(posixpath.basename(folder))}


def _is_named_for_tests(folder: str, tree: Tree) -> bool:
    name = posixpath.basename(folder)
    if name in ("test", "tests", "testing"):
        return True
    # `unit_tests/` holds tests, but an importable `spec_parser/` is source.
    return bool(_TEST_WORD.search(name)) and (
        name.endswith("tests") or f"{folder}/__init__.py" not in tree
    )


def _by_convention(path: str) -> bool:
    return language_of(path) not in ("python", "javascript", "go", "rust")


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
