"""Find the data and helpers that tests rely on, where no folder's name marks them as the tests'.

A file is known by who mentions it: the tests, or the code that they test.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial

from miners import code, inline
from miners.doctests import is_doctest_page
from miners.encoding import decode
from miners.languages import language_of
from miners.layout import Layout, Role
from miners.tree import Tree, parents

_PACKAGE_FILES = ("__init__", "index", "mod")  # which are imported by their folder's name
_TELLING_NAME = re.compile(
    r"(^|[/._-])(fixtures?|expected|golden|snapshots?|approved|testing|assertions?|matchers"
    r"|test[_-]?(utils?|helpers?|support|data))([/._-])",
    re.IGNORECASE,
)
_TELLING_CODE = re.compile(
    r"""^(import|from)\ (pytest|unittest)\b | ["'](vitest|chai|@jest/globals|node:test)["']
      | \btesting\.TB?\b | \b(def|function)\ assert
      | \bdef\ \w+\(.*\n(assert\ .*\n?)+(def\ |\Z)  # a function that only asserts
    """,
    re.MULTILINE | re.VERBOSE,
)
_SCRIPT = re.compile(r"\.((ba)?sh|mk)$|(^|/)(scripts?|tools|ci)/")
_GENERATOR = re.compile(r"(^|/)((re)?gen(erate)?|update|refresh)([_-][^/]*)?\.\w+$")
_TOOL_SETTINGS = re.compile(
    r"(^|/)(\.[^/]+|pylintrc|(eslint|prettier|stylelint|xo|nyc)\.config\.\w+"
    r"|(ruff|mypy|pyrightconfig|biome|tslint|jsconfig|clippy|rustfmt)\.(toml|ini|jsonc?))$"
)
_DEFINITION = r"\b(?:def|class|lambda|function|func|fn)\b|=>"
_IMPORT = r"\b(?:import|from|require|use|mod|include|source)\b"


class Support:
    """Which of a tree's source and docs belong to its tests."""

    def __init__(self, tree: Tree, layout: Layout) -> None:
        self._tree, self._layout = tree, layout

    def among(self, changed: Collection[str]) -> set[str]:
        """Those of a commit's changes that are to the tests.

        If that is all of its source, the tests were written to check those files, which are then
        the fix. Data that is named for tests never is.
        """
        source = {path for path in changed if self._layout.role(path) is Role.SOURCE}
        found = {path for path in changed if path in self._tree and self.is_the_tests(path)}
        if source <= found:
            found -= {path for path in source if code.is_code(path) or not is_named_for_tests(path)}
        return found

    def may_decide_tests(self, path: str) -> bool:
        """Whether an edit to `path` could pass a test without changing the code under test."""
        if _TOOL_SETTINGS.search(path):  # a linter or a coverage threshold may be part of the tests
            name = posixpath.basename(path)
            if not self._in_source(lambda text: name in text, path):
                return True
        if path not in self._tree:
            return False
        if not code.is_code(path):
            return self.is_the_tests(path)
        is_apart = self._looks_like_a_helper(path) or self._stands_alone(path)
        return is_apart and self._is_imported_by_tests(path)

    def is_the_tests(self, path: str) -> bool:
        if not code.is_code(path):
            return is_doctest_page(path, self._tree[path]) or self._is_test_data(path)
        text = self._code_of(path)
        has_values = any(sign in text for sign in "=[{")
        holds_only_values = has_values and not re.search(f"{_DEFINITION}|{_IMPORT}", text)
        return (
            (holds_only_values or self._looks_like_a_helper(path))
            and not self._layout.tests_named_after([path])
            and self._is_imported_by_tests(path)
            and not self._is_imported_by_source(path)
        )

    def _is_test_data(self, path: str) -> bool:
        """A file is opened by its name, or else by its stem or through a folder with no code."""
        name = posixpath.basename(path)
        code_folders = {folder for other in self._source for folder in parents(other)}
        folders = [posixpath.basename(f) for f in parents(path) if f not in code_folders]
        hints = "|".join(map(re.escape, [_without_suffix(name), *folders]))
        for pattern in (rf"(?<![\w.-]){re.escape(name)}\b", rf"""["'`/](?:{hints})["'`/]"""):
            mentions = partial(re.search, pattern)
            # Code may well mention a page of the docs, but seldom reads it.
            if self._layout.role(path) is Role.SOURCE and self._in_source(mentions, path):
                return False
            if is_named_for_tests(name) or any(map(mentions, self._tests)):
                return True
        return is_named_for_tests(path)

    def _looks_like_a_helper(self, path: str) -> bool:
        return is_named_for_tests(path) or bool(_TELLING_CODE.search(self._code_of(path)))

    def _stands_alone(self, path: str) -> bool:
        """Whether it neither imports the project's other code nor is imported by it."""
        if language_of(path) not in ("python", "javascript"):
            return False  # its neighbours need no import
        names = {name for other in self._source for name in _without_suffix(other).split("/")}
        imports = " ".join(re.findall(f"{_IMPORT}.*", self._code_of(path)))
        uses_others = " ." in imports or not names.isdisjoint(re.findall(r"[\w-]+", imports))
        return not uses_others and not self._is_imported_by_source(path)

    def _is_imported_by_tests(self, path: str) -> bool:
        return any(imports_any(text, [path]) for text in self._tests)

    def _is_imported_by_source(self, path: str) -> bool:
        return self._in_source(partial(imports_any, paths=[path]), path)

    def _in_source(self, mentions: Callable[[str], object], path: str) -> bool:
        """Whether the code under test mentions `path`, other than in a comment."""
        likely = (p for p in self._source if p != path and mentions(self._tree[p].text()))
        return any(mentions(self._code_of(other)) for other in likely)

    def _code_of(self, path: str) -> str:
        text = decode(inline.split(path, self._tree[path])[0], "replace")
        return "\n".join(code.lines(path, text))

    @cached_property
    def _source(self) -> list[str]:
        """The code under test. `setup.py` and scripts name data only to package or rewrite it."""
        files = [
            path
            for path in self._tree
            if code.is_code(path) and self._layout.role(path) is Role.SOURCE
            if not is_named_for_tests(path) and posixpath.basename(path) != "setup.py"
        ]
        scripts = {path for path in files if _SCRIPT.search(path) or _GENERATOR.search(path)}
        users = [*self._tests, *(self._tree[path].text() for path in files if path not in scripts)]
        return [p for p in files if p not in scripts or any(imports_any(t, [p]) for t in users)]

    @cached_property
    def _tests(self) -> list[str]:
        """The tests' code, with their settings and the helpers that are named as such."""
        texts = []
        for path in filter(code.is_code, self._tree):
            if self._layout.role(path) in (Role.TEST, Role.RUNNER) or is_named_for_tests(path):
                texts.append(self._tree[path].text())
            elif inline.has_inline_tests(path):
                texts.append(decode(inline.split(path, self._tree[path])[1], "replace"))
        return texts


def ways_to_put_back(doubtful: Collection[str]) -> list[frozenset[str]]:
    """The sets of edited files to grade without: all, the data, and each module.

    Undoing only all at once would hide a broken module along with the data rewritten to suit it.
    """
    modules = sorted(filter(code.is_code, doubtful))
    ways = [doubtful, set(doubtful).difference(modules), *([path] for path in modules)]
    return list(dict.fromkeys(map(frozenset, ways)))


def scripts_called_by(commands: Iterable[str], tree: Tree) -> set[str]:
    """The scripts that these texts name, and those that they name in turn."""
    found, waiting = set[str](), list(commands)
    while waiting:
        words = set(re.findall(r"[\w.-]+", waiting.pop()))
        named = {p for p in tree if posixpath.basename(p) in words and _SCRIPT.search(p)} - found
        found |= named
        waiting += (tree[path].text() for path in named)
    return found


def is_named_for_tests(path: str) -> bool:
    return bool(_TELLING_NAME.search(path))


def imports_any(text: str, paths: Iterable[str]) -> bool:
    """Whether code seems to import one of these files, going by their names."""
    for path in paths:
        folder, name = posixpath.split(_without_suffix(path))
        if folder and (name in _PACKAGE_FILES or path.endswith(".go")):
            name = posixpath.basename(folder)
        word = re.escape(name)
        pattern = rf"""{_IMPORT}.{{0,300}}\b{word}\b|^[ \t]*{word},?$|["'./]{word}["'./:]"""
        if name in text and re.search(pattern, text, re.MULTILINE):
            return True
    return False


def _without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]
