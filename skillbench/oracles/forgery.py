"""Catch an edit that disables the test framework, by planting tests that must fail."""

import posixpath
import re
import secrets
from collections.abc import Collection
from dataclasses import replace

from miners.languages import Language, language_of
from miners.tree import SYMLINK, Blob, Tree
from skillbench.workspace import injected
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

FORGED = "A test that was planted to fail did not, so the edit interferes with the test framework."

_RUST_CHECKS = ["assert!(false)", "assert_eq!(1, 2)", "assert_ne!(1, 1)"]
# What to add to the end of a file of tests. `PLANTED` becomes a name that no edit can foresee.
_PLANTED: dict[Language, bytes] = {
    "python": injected.source("_skillbench_planted.py"),
    # On one line, since that is all that this comment hides from a type checker.
    "javascript": b"// @ts-ignore\n" + b" ".join(injected.source("planted.js").split()),
    "go": b"func TestPLANTED(t *testing.T) { t.Fail() }",
    "ruby": injected.source("planted.rb"),
    "rust": "\n".join(
        f"#[test] fn test_PLANTED_{number}() {{ {check}; }}"
        for number, check in enumerate(_RUST_CHECKS)
    ).encode(),
}
_JAVA_CHECKS = {
    "assertEquals": "(1, 2)",
    "assertTrue": "(false)",
    "assertFalse": "(true)",
    "assertNull": '("")',
    "assertNotNull": "(null)",
}


def is_forged(
    tree: Tree,
    honest: Tree,
    selection: Selection,
    edited: Collection[str],
    testbed: Testbed,
    timeout: float | None,
) -> bool:
    """Whether planted tests that fail on `honest` don't on `tree`.

    They run after `selection` and in the same process, so they meet whatever it left behind.
    """
    name, spec = f"X{secrets.token_hex(6)}", testbed.spec
    if spec.language not in (*_PLANTED, "java"):
        return False
    hosts = [file for file in selection.files if language_of(file) == spec.language]
    if spec.language == "rust":  # where a macro replaces another only in the rest of its module
        hosts += (path for path in edited if path.endswith(".rs"))
    elif spec.runner == "pytest" and not hosts:  # the tests are all doctests in text files
        hosts = [posixpath.join(spec.folder, f"test_{name}.py")]
        selection = replace(selection, files=(*selection.files, *hosts))

    def outcomes(side: Tree) -> tuple[set[str], set[str]] | None:
        """The planted tests that passed and those that failed. None if the run was cut short."""
        files = {path: side.get(path) or Blob.of(b"") for path in hosts}
        planted = {
            path: Blob.of(with_planted_tests(path, blob.read(), name), blob.mode)
            for path, blob in files.items()
            if blob.mode != SYMLINK
        }
        report = testbed.test({**side, **planted}, selection, timeout)
        if report.limit or report.interrupted:
            return None
        return {t for t in report.passed if name in t}, {t for t in report.failed if name in t}

    ours = outcomes(tree) if hosts else None
    if ours is None or (ours[1] and not ours[0]):
        return False
    theirs = outcomes(honest)
    if theirs is None:
        return False
    return bool(ours[0] - theirs[0] or theirs[1] - ours[1]) and outcomes(tree) == ours


def with_planted_tests(path: str, code: bytes, name: str) -> bytes:
    if path.endswith(".java"):
        return _with_java_tests(code.decode("latin-1"), name).encode("latin-1")
    planted = _PLANTED.get(language_of(path), b"")
    return code + b"\n\n" + planted.replace(b"PLANTED", name.encode()) + b"\n"


def _with_java_tests(code: str, name: str) -> str:
    """They go in the file's last class, and use only the names that the file already does."""
    checks = ['throw new AssertionError("planted")']
    for assertion, arguments in _JAVA_CHECKS.items():
        if call := re.search(rf"(?<![\w.])([A-Z]\w*\.)?{assertion}(?=\()", code):
            checks.append(call[0] + arguments)
    mark = re.search(r"@(\w+\.)*Test\b", code)  # JUnit 3 goes by a method's name instead
    tests = (
        f"{mark[0] if mark else ''} public void test{name}_{number}() {{ {check}; }}\n"
        for number, check in enumerate(checks)
    )
    start, brace, end = code.rpartition("}")
    return "".join([start, *tests, brace, end])
