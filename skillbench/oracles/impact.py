"""Which tests an edit can't affect, given how the suite runs with the true change.

Each function here answers "none" unless it is sure.
"""

import ast
import posixpath
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from miners.layout import Layout, Role
from miners.manifests import text_at
from miners.tree import SYMLINK, Tree, changes_between
from skillbench import outline
from skillbench.workspace.coverage import OUTSIDE, TEXT, Coverage
from skillbench.workspace.runners.base import files_of

Part = tuple[str, range]  # a path, with a function's lines or `TEXT`

_FILENAME = "<edit>"
warnings.filterwarnings("ignore", module=_FILENAME)  # as of a bad escape in the user's code
_CODING = re.compile(rb"^[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)", re.MULTILINE)
# A Go package with one of these may build or read code that it doesn't import.
_GO_REACHES_FURTHER = re.compile(r'"(os/exec|plugin|go/\w+)"|golang\.org/x/tools|\.go"|go:linkname')


def changed_parts(true: Tree, edited: Tree, layout: Layout) -> list[Part] | None:
    """Where `edited` differs, if that is only in docs, comments and bodies of Python functions."""
    parts = []
    for path, new in changes_between(true, edited).items():
        old = true.get(path)
        if not (old and new) or old.mode != new.mode or old.mode == SYMLINK:
            return None
        parts.append((path, TEXT))
        if path.endswith(".py"):
            ours, theirs = _outline(old.read()), _outline(new.read())
            if not (ours and theirs) or ours.rest != theirs.rest:
                return None
            pairs = list(zip(ours.bodies, theirs.bodies, strict=True))
            parts += ((path, body.lines) for body, other in pairs if body.differs_from(other))
            has_moved = ours.numbers != theirs.numbers or any(
                body.numbers != other.numbers and not body.differs_from(other)
                for body, other in pairs
            )
            if has_moved and _mentions_line_numbers(true, path, layout):
                return None
        elif layout.role(path) is not Role.DOCS:
            return None
    return parts


def is_same_code(first: Tree, second: Tree) -> bool:
    """Whether they differ only in the comments and the white space of Python files."""
    for path in changes_between(first, second):
        if not (path.endswith(".py") and path in first and path in second):
            return False
        # The text must match too, or syntax that the task's Python lacks could give the same tree.
        one, other = (re.sub(rb"#.*|\s+", b"", tree[path].read()) for tree in (first, second))
        if one != other:
            return False
    parts = changed_parts(first, second, Layout({}))
    return parts is not None and all(lines == TEXT for _, lines in parts)


def affected_tests(coverage: Coverage, parts: Collection[Part]) -> set[str]:
    """The tests that may run or read these parts, and those that share a fixture with them.

    With `OUTSIDE` among them, any test may be affected.
    """
    holders = files_of(coverage.report.seen)
    for path, lines in parts:
        # A function that never runs may be compiled, as by Numba. A page may hold doctests.
        is_unseen = lines != TEXT and not coverage.reaching([(path, lines)])
        if is_unseen or (path in holders and not path.endswith(".py")):
            return {OUTSIDE}
    affected = coverage.reaching(parts) | coverage.opaque | coverage.report.failed.keys()
    while linked := [g for g in coverage.groups if g & affected and not g <= affected]:
        affected = affected.union(*linked)
    return affected


def unaffected_tests(coverage: Coverage, affected: set[str]) -> list[str]:
    """The tests that can be left out, in the suite's order.

    One that leaves state behind must run, so that the others meet what they would in the suite. If
    it is affected too, so is every test after it.
    """
    if OUTSIDE in affected:
        return []
    spreading = affected & coverage.stateful
    earlier = takewhile(lambda test: test not in spreading, coverage.seconds)
    return [test for test in earlier if test not in affected and test not in coverage.stateful]


def tests_to_watch(coverage: Coverage, affected: set[str], left_out: list[str]) -> frozenset[str]:
    """Those that, with the edit, could leave something behind for a test that is left out."""
    earlier = takewhile(lambda test: test != left_out[-1], coverage.seconds)
    return frozenset(affected.intersection(earlier))


def unaffected_packages(true: Tree, edited: Tree, folder: str) -> set[str]:
    """The folders of the Go module at `folder` that import no changed package, even indirectly."""
    changed = changes_between(true, edited)
    module = re.search(
        r'(?m)^module\s+"?([^\s"]+)', text_at(true, posixpath.join(folder, "go.mod"))
    )
    if not module or not all(path.endswith(".go") for path in changed):
        return set()
    texts: dict[str, str] = {}
    for path in filter(lambda path: path.endswith(".go"), true):
        package = posixpath.dirname(path)
        texts[package] = texts.get(package, "") + true[path].text()
    own = re.compile(rf'["`]{re.escape(module[1])}(/[^"`\s]+)?["`]')
    imports = {
        package: {f"{folder}{rest}".strip("/") for rest in own.findall(text)}
        for package, text in texts.items()
    }
    affected = set(map(posixpath.dirname, changed))
    # Another module, or a vendored copy, is imported by a name that says nothing of its folder.
    others = {posixpath.dirname(p) for p in true if p.endswith(("/go.mod", "/modules.txt"))}
    apart = tuple(f"{other}/" for other in others - {folder} if len(other) > len(folder))
    if any(path.startswith(apart) or not path.startswith(folder) for path in changed):
        return set()
    affected |= {package for package, text in texts.items() if _GO_REACHES_FURTHER.search(text)}
    while more := {p for p in imports.keys() - affected if imports[p] & affected}:
        affected |= more
    return texts.keys() - affected


def _mentions_line_numbers(tree: Tree, path: str, layout: Layout) -> bool:
    """Whether a test might notice that code in `path` has moved, as one of a traceback would."""
    name = re.escape(posixpath.basename(path).encode())
    mention = re.compile(rb"lineno|%b\W+(line )?\d" % name)
    files = (p for p in tree if p.endswith(".py") or layout.role(p) in (Role.TEST, Role.RUNNER))
    return any(mention.search(tree[file].read()) for file in files)


@dataclass(frozen=True)
class _Body:
    lines: range  # of the whole function, counted from 1
    numbers: list[int]  # the line of each node
    text: bytes  # of those lines
    code: ast.Module

    def differs_from(self, other: "_Body") -> bool:
        try:
            return self.text != other.text and ast.dump(self.code) != ast.dump(other.code)
        except RecursionError:
            return True


@dataclass(frozen=True)
class _Outline:
    bodies: list[_Body]  # of a module's functions
    rest: str
    numbers: list[int]  # the line of each node in the rest


@lru_cache(maxsize=8)
def _outline(source: bytes) -> _Outline | None:
    try:
        module, lines, bodies = ast.parse(source, _FILENAME), source.splitlines(True), []
        for function in list(_outermost_functions(module)):
            own = outline.lines_of(function)
            text, code = b"".join(lines[own.start : own.stop]), ast.Module(function.body, [])
            bodies.append(_Body(range(own.start + 1, own.stop + 1), _numbers(code), text, code))
            # These two can be seen without running the body.
            seen = ast.get_docstring(function, clean=False), b"yield" in text and _yields(function)
            function.body = [ast.Expr(ast.Constant(repr(seen)))]
        return _Outline(bodies, f"{_CODING.findall(source)} {ast.dump(module)}", _numbers(module))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _numbers(code: ast.AST) -> list[int]:
    return [getattr(node, "lineno", 0) for node in ast.walk(code)]


def _outermost_functions(parent: ast.AST) -> Iterator[outline.Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, outline.Function):
            yield node
        elif not isinstance(node, ast.expr):
            yield from _outermost_functions(node)


def _yields(parent: ast.AST) -> bool:
    own = (
        n for n in ast.iter_child_nodes(parent) if not isinstance(n, outline.Function | ast.Lambda)
    )
    return any(isinstance(node, ast.Yield | ast.YieldFrom) or _yields(node) for node in own)
