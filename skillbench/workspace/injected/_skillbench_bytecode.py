"""Serves imports from a bundle of compiled code, and notes which modules were asked for.

Code is looked up by its whole source, so it can't be stale. `python/bytecode.py` makes the bundle.
"""

import _imp
import marshal
import os
import sys
from importlib import _bootstrap_external
from types import CodeType, FunctionType

TYPE_CHECKING = False  # so that `typing` is imported later, from the bundle
if TYPE_CHECKING:
    from typing import Any

_SUPPORT = os.path.dirname(__file__)
_NOTES = os.path.join(os.path.dirname(_SUPPORT), "io", "imported")
_sought: "set[str]" = set()
_open, _loads, _dumps = open, marshal.loads, marshal.dumps  # tests may mock the originals


def _read_bundle() -> "dict[tuple[str, bytes], bytes]":
    """Keyed by the path of the pytest that rewrote the code, if one did, and by its source."""
    bundle = {}
    with open(os.path.join(_SUPPORT, "bytecode"), "rb") as file:
        while file.peek(1):
            magic, rewriter, source, code = marshal.load(file)
            if magic == _bootstrap_external.MAGIC_NUMBER:  # a test command may pick its own Python
                bundle[rewriter, source] = code
    return bundle


def _find(rewriter: str, source: bytes, path: str) -> "CodeType | None":
    _sought.add(("r" if rewriter else "p") + path)
    if (rewriter, source) not in _bundle:
        return None
    code: CodeType = _loads(_bundle[rewriter, source])
    _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
    return code


def _round_trip(code: CodeType) -> CodeType:
    """Marshalling may reorder a constant set, so fresh code goes through it as bundled code did."""
    copy: CodeType = _loads(_dumps(code))
    return copy


def _serve_imports() -> None:
    loader: Any = _bootstrap_external.SourceLoader
    original = loader.source_to_code

    def source_to_code(
        self: object, data: object, path: object, *rest: str, **options: int
    ) -> "Any":
        if options or not (isinstance(data, bytes) and isinstance(path, str)):
            return original(self, data, path, *rest, **options)
        return _find("", data, path) or _round_trip(original(self, data, path, *rest))

    # Python trims the frames of its import system from tracebacks by their file name.
    name = original.__code__.co_filename
    source_to_code.__code__ = source_to_code.__code__.replace(co_filename=name)
    loader.source_to_code = source_to_code


def has_signature(module: object, function: str, *parameters: str) -> bool:
    """Whether a private function of pytest's is as we expect. If not, we don't patch it."""
    code = getattr(getattr(module, function, None), "__code__", None)
    return code is not None and code.co_varnames[: code.co_argcount] == parameters


def serve_pytest(rewrite: "Any") -> None:
    """Replace pytest's cache of rewritten modules. `rewrite` is `_pytest.assertion.rewrite`."""
    is_known = has_signature(rewrite, "_read_pyc", "source", "pyc", "trace")
    if not (_IS_ON and is_known and has_signature(rewrite, "_rewrite_test", "fn", "config")):
        return
    original, own_rewriter = rewrite._read_pyc, rewrite.AssertionRewriter

    def is_unmodified(config: "Any") -> bool:
        """False if a setting or a plugin changes how asserts are rewritten."""
        rewriter = rewrite.AssertionRewriter
        methods = [part for part in vars(rewriter).values() if isinstance(part, FunctionType)]
        # Judged by the file of their code, since a wrapper can copy a function's name and module.
        parts = [rewrite._rewrite_test, rewrite.rewrite_asserts, *methods]
        files = {part.__code__.co_filename for part in parts}
        is_own = rewriter is own_rewriter and files == {original.__code__.co_filename}
        return is_own and not config.getini("enable_assertion_pass_hook")

    def rewritten(path: "Any") -> "CodeType | None":
        hook = next(x for x in sys.meta_path if isinstance(x, rewrite.AssertionRewritingHook))
        if not is_unmodified(hook.config):
            return None
        found = _find(rewrite.__file__, path.read_bytes(), str(path))
        return found or _round_trip(rewrite._rewrite_test(path, hook.config)[1])

    def read_pyc(source: "Any", *rest: object, **options: object) -> "Any":
        try:
            return original(source, *rest, **options) or rewritten(source)
        except Exception:  # pytest will hit the same error, and report it
            return None

    rewrite._read_pyc = read_pyc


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
