"""Which functions may be given a fault. Those that recent commits touched come first."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.manifests import text_at
from miners.mutate.grammars import grammar_of
from miners.mutate.syntax import Source, parse
from miners.support import Support
from miners.tree import SYMLINK, Blob, Tree, parents

_BUILT = re.compile(r"(^|/)dist/|^(build|out|target)/|[._](min|bundle)\.\w+$")
_NOT_THE_PRODUCT = re.compile(
    r"(^|/)(_?vendor(ed)?|_?extern|third[_-]?party|_*generated_*|examples?|bench(es|marks?))/"
    r"|(^|/)(setup\.py|noxfile\.py|versioneer\.py|build\.rs)$"
    r"|_pb2(_grpc)?\.py$|[._](pb|gen|generated)\.go$|\.(d|gen|generated|config)\.[cm]?[jt]s$"
    f"|{_BUILT.pattern}"
)
_GENERATED = re.compile(
    rb"(?im)^\W*(@generated|.{0,60}\b(do not (edit|modify)|auto(-?|matically )generated)\b"
    rb"|(code |this (file|code) (is|was) )?generated (by|from|with)\b)"
)
_NOT_OURS = re.compile(r"(?m)^/?([^#\s]\S*)\s.*(?<![-!])linguist-(?:generated|vendored)(?!=false)")
_HEADER_BYTES = 600


@dataclass(frozen=True)
class Function:
    path: str
    name: str  # qualified: `Class.method`
    checksum: str  # of its code, but for its name

    @property
    def cluster(self) -> str:
        return f"{self.path}::{self.name}"


def functions_in(tree: Tree) -> list[Function]:
    paths = _product_files(tree)
    return [
        Function(path, *item) for path in paths for item in checksums_in(path, tree[path]).items()
    ]


def recent_first(
    functions: Sequence[Function], history: History, recent: Sequence[Commit], seed: int
) -> list[Function]:
    """By the newest commit that touched each. The seed settles ties, which mixes the files."""
    paths, checksums = {function.path for function in functions}, cache(checksums_in)
    ages: dict[tuple[str, str], int] = {}
    for age, commit in enumerate(recent):
        if not commit.parents or commit.parents[0] not in history:
            continue
        old, new = history.tree(commit.parents[0]), history.tree(commit.id)
        for path in paths:
            if old.get(path) != new.get(path):
                before, after = (checksums(path, tree.get(path)) for tree in (old, new))
                for name, _ in after.items() - before.items():
                    ages.setdefault((path, name), age)

    def place(function: Function) -> tuple[int, str]:
        age = ages.get((function.path, function.name), len(recent))
        return age, _checksum(f"{seed} {function.cluster}".encode())

    return sorted(functions, key=place)


def checksums_in(path: str, blob: Blob | None) -> dict[str, str]:
    """Of each of a file's functions, by name."""
    if not (source := blob and parse(path, blob)):
        return {}
    return {name: _checksum(_without_name(source, name)) for name in source.functions}


def _without_name(source: Source, function: str) -> bytes:
    name = re.escape(function.rpartition(".")[2].encode())
    return re.sub(rb"\b%s\b" % name, b"", source.code_of(function))


def copy_of(function: str, code: bytes, path: str, tree: Tree) -> str | None:
    """A namesake of `path`, or a built file, that has the function too and would show the answer.

    Most of its body will do, since a build drops types and may be out of date.
    """
    stem, name = _stem(path), function.rpartition(".")[2].encode()
    lines = [b"".join(line.split()) for line in code.splitlines() if re.search(rb"\w", line)]
    body = lines[1:] or lines

    def has_it(text: bytes) -> bool:
        return name in text and 2 * sum(line in text for line in body) > len(body)

    others = (
        other
        for other in tree
        if other != path and (_stem(other) == stem or (_BUILT.search(other) and grammar_of(other)))
    )
    return next((other for other in others if has_it(_without_spaces(tree[other]))), None)


@lru_cache(maxsize=256)
def _without_spaces(blob: Blob) -> bytes:
    return b"".join(blob.read().split())


def _product_files(tree: Tree) -> Iterator[str]:
    """The source that the project's own people wrote, less the tests' helpers."""
    layout = Layout(tree)
    support, foreign = Support(tree, layout), _marked_as_foreign(tree)
    for path, blob in tree.items():
        if not grammar_of(path) or blob.mode == SYMLINK or layout.role(path) is not Role.SOURCE:
            continue
        if _NOT_THE_PRODUCT.search(path) or foreign(path) or not path.isprintable():
            continue
        if not _GENERATED.search(blob.read()[:_HEADER_BYTES]) and not support.is_the_tests(path):
            yield path


def _marked_as_foreign(tree: Tree) -> Callable[[str], bool]:
    """Whether a `.gitattributes` says that a path is generated or vendored."""
    patterns = defaultdict(list)
    for folder, name in map(posixpath.split, tree):
        if name == ".gitattributes":
            for pattern in _NOT_OURS.findall(text_at(tree, posixpath.join(folder, name))):
                anywhere = [] if "/" in pattern else [f"*/{pattern}"]
                for form in {pattern, pattern.replace("**/", ""), *anywhere}:
                    patterns[folder].append(posixpath.join(folder, form))
    return lambda path: any(
        fnmatchcase(path, pattern) for f in ["", *parents(path)] for pattern in patterns.get(f, [])
    )


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]
