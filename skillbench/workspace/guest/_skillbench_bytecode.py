"""Takes compiled code from the job's bundle, and notes the modules that it had to look for.

Code is found by its whole source, so it can't be stale. A run never adds to a bundle.
"""

import _imp
import marshal
import os
import sys
from importlib import _bootstrap_external
from types import CodeType, FunctionType

TYPE_CHECKING = False  # importing `typing` comes too early for the bundle to serve it
if TYPE_CHECKING:
    from typing import Any

_SUPPORT = os.path.dirname(__file__)
_NOTES = os.path.join(os.path.dirname(_SUPPORT), "io", "imported")
_sought: "set[str]" = set()
_stat, _open = os.stat, open  # tests may mock the originals
_loads, _dumps = marshal.loads, marshal.dumps


def _read_bundle() -> "dict[tuple[str, bytes], bytes]":
    """Keyed by the path of the pytest that rewrote the code, if one did, and by its source."""
    bundle = {}
    with open(os.path.join(_SUPPORT, "bytecode"), "rb") as file:
        while file.peek(1):
            rewriter, source, code = marshal.load(file)
            bundle[rewriter, source] = code
    return bundle


def _find(rewriter: str, source: bytes, path: str) -> "CodeType | None":
    _sought.add(("r" if rewriter else "p") + path)
    if (rewriter, source) not in _bundle:
        return None
    code: CodeType = _loads(_bundle[rewriter, source])
    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return code


def _as_if_found(code: CodeType) -> "Any":
    """Marshalling may reorder a constant set, and a run must not depend on what its bundle had."""
    return _loads(_dumps(code))


def _serve_imports() -> None:
    loader: Any = _bootstrap_external.SourceLoader
    original = loader.source_to_code

    def source_to_code(
        self: object, data: object, path: object, *rest: str, **options: int
    ) -> "Any":
        if options or not (isinstance(data, bytes) and isinstance(path, str)):
            return original(self, data, path, *rest, **options)
        return _find("", data, path) or _as_if_found(original(self, data, path, *rest))

    # Python trims the frames of its import system from tracebacks by their file name.
    name = original.__code__.co_filename
    source_to_code.__code__ = source_to_code.__code__.replace(co_filename=name)
    loader.source_to_code = source_to_code


def serve_pytest(rewrite: "Any") -> None:
    """Stand in for the rewriting of asserts, in pytest's module `rewrite`."""
    original = getattr(rewrite, "_rewrite_test", None)
    if not _IS_ON or not original or original.__code__.co_varnames[:2] != ("fn", "config"):
        return

    def is_stock(config: "Any") -> bool:
        """A setting or a plugin may ask for other code than pytest makes by itself."""
        parts = [original, rewrite.rewrite_asserts, *vars(rewrite.AssertionRewriter).values()]
        homes = {part.__module__ for part in parts if isinstance(part, FunctionType)}
        homes.add(rewrite.AssertionRewriter.__module__)
        return homes == {rewrite.__name__} and not config.getini("enable_assertion_pass_hook")

    def rewrite_test(fn: "Any", config: "Any") -> "Any":
        __tracebackhide__ = True
        if not is_stock(config):
            return original(fn, config)
        with _open(fn, "rb") as file:
            status, code = _stat(fn), _find(rewrite.__file__, file.read(), str(fn))
        return status, code or _as_if_found(original(fn, config)[1])

    rewrite._rewrite_test = rewrite_test


def save_notes() -> None:
    try:
        with _open(_NOTES, "wb") as file:
            file.write("\0".join(_sought).encode("utf-8", "replace"))
    except OSError:
        return  # later runs will only be slower


_IS_ON = hasattr(CodeType, "replace") and not sys.flags.optimize
if _IS_ON:
    _bundle = _read_bundle()
    _serve_imports()
