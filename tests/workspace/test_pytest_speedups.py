"""What makes a run of pytest quick must never change what it reports."""

import marshal
import subprocess
import sys
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import pytest

from miners.tree import Blob
from skillbench.config import TestSettings
from skillbench.workspace import injected
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python import bytecode
from skillbench.workspace.python.environment import build, uv_for
from skillbench.workspace.python.interpreters import describe
from skillbench.workspace.python.sources import Sources
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

from helpers import BUG, FIX, TEST, tree_of, write

FILE = Selection(("test_a.py",))
COUNTING = """
import os, sys
compiled = []
sys.addaudithook(lambda event, facts: event == "compile" and compiled.append(str(facts[1])))

def pytest_collection_finish():
    print("compiled:", sorted({os.path.basename(p) for p in compiled if "/tree/" in p}))
"""


@pytest.fixture
def run(sandbox, repo, request):
    """Runs that share their bytecode. Each module is padded to a size that is worth caching."""
    host = Host(TestSettings(), sandbox, repo.path, repo.path)
    base = describe(Path(sys.executable).resolve())
    wanted = [getattr(request, "param", "pytest")]  # the newest, since its insides change
    pins = uv_for(base, Sources(), host).resolve(wanted, as_of=None, locked=[], omit=[])
    built = build(base, pins, None, Sources(), host)
    testbed = Testbed.open(EnvironmentSpec(python=str(built.python)), {}, host)
    padding = b"\n#" + b"-" * bytecode.MIN_WORK + b"\n"

    def run(files, selection=FILE):
        tree = tree_of(files)
        tree |= {path: Blob.of(tree[path].read() + padding) for path in tree if ".py" in path}
        return testbed.test(tree, selection)

    return run


@pytest.mark.parametrize("run", ["pytest", "pytest==6.2.5"], indirect=True)
def test_code_is_compiled_once_and_never_stale(run):
    files = {"app.py": BUG, "test_a.py": TEST, "conftest.py": COUNTING}
    first, second = run(files), run(files)
    assert "compiled: ['app.py']" in first.output
    assert "compiled: []" in second.output
    assert second.failed == first.failed
    assert "test_a.py:4: in test_f\n    assert f() == 2\nE   assert 1 == 2" in str(
        second.failure("test_a.py::test_f")
    )
    assert run(files | {"app.py": FIX}).passed  # of the same size, and within the second
    broken = run(files | {"app.py": "def f(:"}).uncollected["test_a.py"]
    assert "SyntaxError" in broken
    assert "_skillbench" not in broken
    assert "get_code" not in broken


def test_a_run_can_neither_forge_code_nor_read_another_trees(run):
    meddling = """
        import importlib.util, marshal, pathlib, sys
        def test_meddle():
            bundle = pathlib.Path("/sandbox/support/bytecode")
            assert b"return %d" % 2 not in bundle.read_bytes()
            forged = marshal.dumps(compile("f = lambda: 2", "", "exec"))
            source = pathlib.Path("app.py").read_bytes()
            record = marshal.dumps((importlib.util.MAGIC_NUMBER, "", source, forged))
            for name in ("bytecode", "imported", "0", "1"):
                pathlib.Path("/sandbox/io", name).write_bytes(record)
            try:
                bundle.write_bytes(record)
            except OSError:
                sys.modules["_skillbench_bytecode"]._sought |= {"p/etc/passwd", "r../x", "", "p"}
    """
    for _ in range(2):
        assert run({"app.py": FIX, "test_a.py": TEST}).passed
    assert run({"app.py": BUG, "test_a.py": meddling}).passed
    assert run({"app.py": BUG, "test_a.py": TEST}).failed


@pytest.mark.quick
@pytest.mark.parametrize(("magic", "result"), [(MAGIC_NUMBER, b"2\n"), (b"U\r\r\n", b"1\n")])
def test_another_pythons_code_is_not_loaded(tmp_path, magic, result):
    bundle = marshal.dumps((magic, "", BUG.encode(), marshal.dumps(compile(FIX, "", "exec"))))
    hook = "_skillbench_bytecode.py"
    write(tmp_path, {"app.py": BUG, "bytecode": bundle, hook: injected.source(hook)})
    code = "import _skillbench_bytecode, app; print(app.f())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == result


def test_a_warning_from_the_compiler_is_given_every_time(run):
    files = {"app.py": FIX + "x = 1 is 1\n", "test_a.py": TEST}
    files["pytest.ini"] = "[pytest]\nfilterwarnings = error"
    for _ in range(2):
        assert "SyntaxError" in run(files).uncollected["test_a.py"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "pytest.ini": "[pytest]\nenable_assertion_pass_hook = true\naddopts = -s",
            "conftest.py": "def pytest_assertion_pass(): print('own' + ' way')",
        },
        {
            "conftest.py": """
                from _pytest.assertion import rewrite
                from functools import wraps
                own = wraps(rewrite.rewrite_asserts)(lambda *facts: print('own' + ' way'))
                rewrite.rewrite_asserts = own
            """
        },
    ],
)
def test_a_projects_own_way_of_rewriting_stands(run, files):
    settings = {"pytest.ini": "[pytest]\naddopts = -s"}
    for _ in ("compiled in the run", "compiled beforehand"):
        assert "own way" in run({"app.py": FIX, "test_a.py": TEST} | settings | files).output


@pytest.mark.parametrize("run", ["pytest==6.2.5"], indirect=True)  # whose ids can be changed
def test_only_cases_that_could_run_are_made(run):
    tests = """
        import pytest

        def named(case):
            print("made", case)

        @pytest.mark.parametrize("x", ["wanted"], ids=named)
        def test_é(x): pass

        @pytest.mark.parametrize("x", ["other"], ids=named)
        def test_other(x): pass

        @pytest.mark.slow
        @pytest.mark.parametrize("x", ["slow"], ids=named)
        def test_slow(x): pass
    """
    files = {"test_a.py": tests, "pytest.ini": "[pytest]\naddopts = -s -m 'not slow'"}
    whole, one = run(files), run(files, Selection.of(["test_a.py::test_é[wanted]"]))
    assert (len(whole.passed), len(one.passed)) == (2, 1)
    assert "made slow" in whole.output  # since making them can fail
    assert "made other" in whole.output
    assert "made other" not in one.output

    relabelling = """
        def pytest_itemcollected(item):
            item.own_markers.clear()
            item._nodeid = "test_a.py::" + item.callspec.id.upper()
    """
    relabelled = run(files | {"conftest.py": relabelling}, Selection.of(["test_a.py::SLOW"]))
    assert relabelled.passed == {"test_a.py::SLOW"}
