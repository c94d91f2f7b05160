"""Give one version of a file another's doctests: Python's, Rust's, and Vitest's in-source tests."""

import ast
import re
import warnings
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from miners.languages import language_of
from miners.tree import SYMLINK, Blob

# Starts the name of a doctest whose definition is gone. Our pytest plugin takes it off again.
MOVED = "skillbench."

# Parsing other people's code can warn, as of a bad escape. This silences only those warnings.
_FILENAME = "<doctests>"
warnings.filterwarnings("ignore", module=_FILENAME)

_PROMPT = re.compile(rb"^[ \t]*>>> ", re.MULTILINE)
_RUST_DOCS = re.compile(
    rb"""(?P<module>(?:^[ \t]*//!.*\n)+)
    | (?P<docs>(?:^[ \t]*///.*\n)*+) (?:^[ \t]*\#\[.*\n)*+
      (?:^[ \t]*(?:(?:pub\S*|const|async|unsafe)\ )*
         (?P<item>(?:fn|struct|enum|trait|type|mod|macro_rules!)\ \w+))?""",
    re.MULTILINE | re.VERBOSE,
)
_VITEST_BLOCK = re.compile(rb"^if \(import\.meta\.vitest\) \{\s*?\n(?s:.*?)^\}", re.MULTILINE)

_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
_Splice = tuple[int, int, bytes]  # bytes to put in place of those from a start up to a stop


def is_doctest_page(path: str, blob: Blob) -> bool:
    """Whether this is a text file with examples that `--doctest-glob` could run."""
    return path.endswith((".md", ".rst", ".txt", ".doctest")) and bool(_PROMPT.search(blob.read()))


def with_doctests_of(path: str, blob: Blob, other: Blob | None, old: Blob | None = None) -> Blob:
    """`blob`, with `other`'s documentation wherever that holds an example.

    Given `old`, which `blob` is an edit of, the examples that the edit wrote are kept.
    """
    if other is None or other == blob or SYMLINK in (blob.mode, other.mode):
        return blob
    if path.endswith(".py") and (example := b">>>") in other.read():
        splices = _python_splices(blob.read(), other.read())
    elif path.endswith(".rs") and (example := b"```") in other.read():
        splices = _rust_splices(blob.read(), other.read())
    elif language_of(path) == "javascript" and (example := b"import.meta.vitest") in other.read():
        splices = _vitest_splices(blob.read(), other.read())
    else:
        return blob
    data = blob.read()
    for start, stop, text in sorted(splices, reverse=True):
        if not (old and example in data[start:stop] and data[start:stop] not in old.read()):
            data = data[:start] + text + data[stop:]
    return blob if blob.holds(data) else other if other.holds(data) else Blob.of(data, blob.mode)


def with_lost_doctests(path: str, blob: Blob, old: Blob | None, new: Blob | None) -> Blob:
    """`blob`, with the doctests of any definition that it lacks, though `old` and `new` have it.

    The name may still be bound, by an import or an assignment, and then its examples must hold.
    """
    if not (path.endswith(".py") and old and new and b">>>" in new.read()):
        return blob
    own, earlier, later = (_definitions(side.read()) for side in (blob, old, new))
    lost = {
        MOVED + name: text
        for name, node in later.items()
        if name in earlier and name not in own and ">>>" in (text := _docstring(node))
        if not name.startswith("_") or name.encode() in blob.read()  # a private helper may go
    }
    if not lost or not own or blob.mode == SYMLINK:
        return blob
    line = f"\n__test__ = {lost!a}\n".encode()
    return Blob.of(blob.read().removesuffix(line) + line, blob.mode)


def _python_splices(data: bytes, other: bytes) -> Iterator[_Splice]:
    own, starts, other_starts = _definitions(data), _line_starts(data), _line_starts(other)
    for name, theirs in _definitions(other).items():
        ours = own.get(name)
        if ">>>" not in _docstring(theirs) or not ours or not ours.body:
            continue
        text = other[slice(*_span(theirs.body[0], other_starts))]
        first = ours.body[0]
        start, stop = _span(first, starts)
        if ast.get_docstring(ours) is not None:
            yield start, stop, text
        elif (indent := data[starts[first.lineno - 1] : start]).strip():  # as in `def f(): pass`
            yield start, start, text + b"; "
        else:
            top = min(node.lineno for node in [first, *getattr(first, "decorator_list", [])])
            yield starts[top - 1], starts[top - 1], indent + text + b"\n"


@lru_cache(maxsize=8)  # every sample of a task is compared with the same file
def _definitions(data: bytes) -> dict[str, _Documented]:
    """The module and its definitions, by qualified name. There are none if it can't be parsed."""
    try:
        module = ast.parse(data.decode("utf-8-sig"), _FILENAME)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}
    return {"": module} | dict(_walk(module, ""))


def _walk(parent: ast.AST, prefix: str) -> Iterator[tuple[str, _Documented]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            # A property's setter has its name, but not its docstring.
            if not any(ast.unparse(d).startswith(f"{node.name}.") for d in node.decorator_list):
                yield prefix + node.name, node
            if isinstance(node, ast.ClassDef):
                yield from _walk(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _walk(node, prefix)


def _docstring(node: _Documented) -> str:
    return ast.get_docstring(node) or ""


def _line_starts(data: bytes) -> list[int]:
    first = len(BOM_UTF8) if data.startswith(BOM_UTF8) else 0
    return [first, *(end.end() for end in re.finditer(rb"\r\n|\r|\n", data))]


def _span(node: ast.stmt, starts: list[int]) -> tuple[int, int]:
    end = starts[(node.end_lineno or node.lineno) - 1] + (node.end_col_offset or 0)
    return starts[node.lineno - 1] + node.col_offset, end


def _rust_splices(data: bytes, other: bytes) -> Iterator[_Splice]:
    own = _rust_docs(data)
    for key, (start, stop) in _rust_docs(other).items():
        if key in own and b"```" in other[start:stop]:
            yield *own[key], other[start:stop]


def _rust_docs(data: bytes) -> dict[tuple[bytes, int], tuple[int, int]]:
    """Where each item's comment is, or would be. Items with one name are told apart by order."""
    found, seen = {(b"", 1): (0, 0)}, Counter[bytes]()
    for match in _RUST_DOCS.finditer(data):
        if match["module"] or match["item"]:
            item = match["item"] or b""
            seen[item] += 1
            found[item, seen[item]] = match.span("docs" if item else "module")
    return found


def _vitest_splices(data: bytes, other: bytes) -> Iterator[_Splice]:
    ours, theirs = _VITEST_BLOCK.search(data), _VITEST_BLOCK.search(other)
    if ours and theirs:
        yield *ours.span(), theirs[0]
    elif theirs:
        yield len(data), len(data), b"\n" + theirs[0] + b"\n"
