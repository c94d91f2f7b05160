"""Compiles modules for later bundles, and runs none of them.

The first argument is a folder for the results. Each of the others is a path, prefixed by `p` for
plain compiling or `r` for pytest's rewriting. A result's file is named by its index among those.
"""

import _imp
import gc
import marshal
import os
import sys
import warnings
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from pathlib import Path


def _record(path: str, is_rewritten: bool) -> bytes:
    source = Path(path).read_bytes()
    rewrite = import_module("_pytest.assertion.rewrite") if is_rewritten else None
    with warnings.catch_warnings():
        # Skip a module that makes the compiler warn: cached, it would not, and tests may expect it.
        warnings.simplefilter("error")
        if rewrite:
            code = rewrite._rewrite_test(Path(path), None)[1]
        else:
            code = compile(source, path, "exec", dont_inherit=True)
    _imp._fix_co_filename(code, "")  # type: ignore[attr-defined]
    data = marshal.dumps(code)
    if os.fsencode(path) in data:
        raise ValueError("the code holds its path, as an old pytest's does")
    return marshal.dumps((MAGIC_NUMBER, rewrite.__file__ if rewrite else "", source, data))


if __name__ == "__main__":
    gc.disable()
    for index, item in enumerate(sys.argv[2:]):
        try:
            record = _record(item[1:], item[0] == "r")
        except Exception:  # the run of tests will hit the same error, and report it
            continue
        Path(sys.argv[1], "draft").write_bytes(record)
        Path(sys.argv[1], "draft").rename(Path(sys.argv[1], str(index)))
    os._exit(0)
