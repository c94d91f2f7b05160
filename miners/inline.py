"""Separate code from the tests that share its file, as Rust's do."""

import re

from miners.tree import SYMLINK, Blob

# The opening of a test module or function, with its attributes.
_START = re.compile(
    rb"^#\[(?:cfg\(test\)|test)\]\s*(?:#\[.*\]\s*)*(?:pub\S* )?(?:mod \w+ ?[{;]|fn \w+\(\)[^{]*\{)",
    re.MULTILINE,
)
# Comments and literals are matched whole, so that the braces inside them don't count.
_TOKEN = re.compile(
    rb'//[^\n]*|/\*.*?\*/|r(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'|[{}]', re.DOTALL
)


def split(path: str, blob: Blob | None) -> tuple[bytes, bytes]:
    """A file's code, and its inline tests. A file that is absent has neither."""
    data = blob.read() if blob else b""
    if not has_inline_tests(path) or (blob and blob.mode == SYMLINK):
        return data, b""
    code, tests = b"", []
    while start := _START.search(data):
        end = start.end() if start[0].endswith(b";") else _block_end(data, start.end())
        code += data[: start.start()].rstrip() + b"\n"
        tests.append(data[start.start() : end] + b"\n")
        data = data[end:]
    return ((code + data).rstrip() + b"\n" if tests else data), b"\n".join(tests)


def has_inline_tests(path: str) -> bool:
    return path.endswith(".rs")


def with_tests_of(path: str, blob: Blob | None, other: Blob | None) -> Blob | None:
    """`blob`'s code with `other`'s tests."""
    if blob is None or not has_inline_tests(path):
        return blob
    (code, own), (_, tests) = split(path, blob), split(path, other)
    return blob if own == tests else Blob.of(code + (b"\n" + tests if tests else b""), blob.mode)


def _block_end(data: bytes, start: int) -> int:
    """The position after the brace that closes the block which is open at `start`."""
    depth = 1
    for token in _TOKEN.finditer(data, start):
        depth += {b"{": 1, b"}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return len(data)
