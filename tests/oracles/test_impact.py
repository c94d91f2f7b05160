"""A test is left out of grading only if the edit can't affect it."""

import random
from textwrap import dedent

import pytest

from miners.layout import Layout
from skillbench.oracles import impact
from skillbench.project import Project
from skillbench.tasks.trees import Trees
from skillbench.workspace.coverage import coverage_of
from skillbench.workspace.testbed import Testbed

from helpers import tree_of

NAMES = "plain at_import in_fixture in_shared memoised in_global in_file in_variable in_thread"
NAMES += " untraced never in_database in_folder moves renames in_array counts in_package draws"
NAMES += " in_timeout in_umask in_handler"
APP = "".join(f"def {name}():\n    return '{name}'\n" for name in NAMES.split())
APP += '''
import functools, array
ARRAY, NUMBERS = array.array('i', [0]), iter(range(9))
STATE, AT_IMPORT, FREE, USED, LAST = {}, at_import(), [1], [], {'a': 1}
memoised = functools.lru_cache(None)(memoised)

def documented():
    """
    >>> documented()
    'documented'
    """
    return 'documented'

def generator():
    yield 'generator'
'''
TESTS = """
    import inspect, os, pathlib, pkgutil, random, signal, socket, sqlite3, subprocess, sys
    import threading
    import pytest, app, other

    @pytest.fixture(scope="module")
    def shared(): return [app.in_fixture()]

    @pytest.fixture(scope="session")
    def database(): return sqlite3.connect(":memory:")

    @pytest.fixture(scope="session")
    def folder(tmp_path_factory): os.environ["FOLDER"] = str(tmp_path_factory.mktemp("shared"))

    @pytest.fixture(scope="session", autouse=True)
    def for_all(): pass

    def test_plain(): app.plain()
    def test_idle(): pass
    def test_generator(): list(app.generator())
    def test_thread():
        thread = threading.Thread(target=app.in_thread)
        thread.start()
        thread.join()
    def test_reads(): inspect.getsource(other)
    def test_reads_again(): inspect.getsource(other)
    def test_reads_data(): pkgutil.get_data("app", "README.md")
    def test_subprocess(): subprocess.run(["true"])
    def test_own_tracer():
        earlier = sys.getprofile()
        sys.setprofile(None)
        app.untraced()
    def test_fixture(shared): pass
    def test_changes_fixture(shared): shared.append(app.in_shared())
    def test_memoises(): app.memoised()
    def test_remembers(): app.memoised()
    def test_sets_global(): app.STATE["a"] = app.in_global()
    def test_writes(): pathlib.Path("left").write_text(app.in_file())
    def test_sets_variable(): os.environ["LEFT"] = app.in_variable()
    def test_opens(database, folder): pass
    def test_inserts(database): database.execute(f"create table {app.in_database()} (a)")
    def test_selects(request): request.getfixturevalue("database")
    def test_saves(folder): pathlib.Path(os.environ["FOLDER"], app.in_folder()).touch()
    def test_loads(folder): pass
    def test_moves(): app.moves(), app.USED.append(app.FREE.pop())
    def test_renames(): app.LAST[app.renames()] = app.LAST.pop("a")
    def test_sets_number(): app.ARRAY[0] = len(app.in_array())
    def test_counts(): app.counts(), next(app.NUMBERS)
    def test_sets_package():
        from pygments import lexers
        lexers.LEXERS[app.in_package()] = ()
    def test_draws(): app.draws(), random.random()
    def test_sets_timeout(): socket.setdefaulttimeout(len(app.in_timeout()))
    def test_sets_umask(): app.in_umask(), os.umask(0o027)
    def test_sets_handler(): app.in_handler(), signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    def test_last(): pass
"""
FILES = {"app.py": APP, "other.py": "def f():\n    return 1\n", "test_a.py": TESTS}
FILES |= {"pytest.ini": "[pytest]\naddopts = --doctest-modules", "README.md": "Hello"}


def open_testbed(calc):
    project = Project.open(calc.path)
    task = project.suite.get(calc.add)
    trees = Trees.of(project.suite.history_of(task), task)
    return Testbed.open(task.environment, trees.after, project.host(calc.path))


@pytest.fixture(scope="module")
def coverage(mined_calc):
    testbed = open_testbed(mined_calc)
    found = coverage_of(testbed, tree_of(FILES))
    assert (len(found.report.passed), found.report.failed) == (32, {})
    assert coverage_of(testbed, tree_of(FILES)) is found
    again = open_testbed(mined_calc)
    assert coverage_of(again, tree_of(FILES)) == found  # from the disk, down to its times
    return found


def left_out(coverage, old, new, path="app.py"):
    assert old in FILES[path]
    true, edited = tree_of(FILES), tree_of(FILES | {path: FILES[path].replace(old, new)})
    parts = impact.changed_parts(true, edited, Layout(true))
    if parts is None:
        return set()
    tests = impact.unaffected_tests(coverage, impact.affected_tests(coverage, parts))
    return {test.rpartition("::")[2] for test in tests}


@pytest.mark.parametrize(
    ("function", "needed"),
    [
        ("plain", "test_plain"),
        ("generator", "test_generator"),
        ("in_thread", "test_thread"),
        ("memoised", "test_remembers"),
        ("in_global", "test_last"),
        ("in_shared", "test_fixture"),
        ("in_database", "test_selects"),
        ("in_folder", "test_loads"),
        ("moves", "test_last"),
        ("renames", "test_last"),
        ("in_array", "test_last"),
        ("counts", "test_last"),
        ("in_package", "test_last"),
        ("draws", "test_last"),
        ("in_timeout", "test_last"),
        ("in_umask", "test_last"),
        ("in_handler", "test_last"),
        ("in_file", "test_last"),
        ("in_variable", "test_last"),
    ],
)
def test_a_test_that_runs_a_function_or_follows_its_traces_is_kept(coverage, function, needed):
    spared = left_out(coverage, f"'{function}'", "'edited'")
    assert "test_idle" in spared
    assert spared.isdisjoint([needed, "test_subprocess", "test_own_tracer", "test_memoises"])


@pytest.mark.parametrize(
    "module",
    [
        "import sqlite3\nDATABASE = sqlite3.connect(':memory:')\n",
        "import ctypes\n",
        "import sys, types\nsys.modules['c'] = c = types.ModuleType('c')\nc.__file__ = '/c.so'\n",
    ],
    ids=["connection", "ctypes", "extension"],
)
def test_state_that_cannot_be_seen_keeps_every_test(mined_calc, module):
    coverage = coverage_of(open_testbed(mined_calc), tree_of(FILES | {"other.py": module}))
    assert left_out(coverage, "'plain'", "'edited'") == set()


def test_the_narrowest_tests_of_a_function_are_known(coverage):
    assert coverage.tests_running("app.py", range(1, 3)) == ["test_a.py::test_plain"]
    assert not coverage.is_shared("app.py", range(1, 3))
    assert coverage.is_shared("app.py", range(3, 5))
    assert {"test_fixture", "test_last"} <= left_out(coverage, "'plain'", "1")


def test_doctests_and_tests_that_read_the_source_are_kept(coverage):
    spared = left_out(coverage, "return 'documented'", "return 1")
    assert ("app.documented" in spared, "test_reads" in spared) == (False, True)
    spared = left_out(coverage, "1", "1  # a comment", "other.py")
    assert spared & {"test_reads", "test_reads_again", "test_plain"} == {"test_plain"}
    spared = left_out(coverage, "Hello", "Goodbye", "README.md")
    assert spared & {"test_reads_data", "test_plain"} == {"test_plain"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'at_import'", "1"),
        ("'in_fixture'", "1"),
        ("'never'", "1"),
        ("def plain()", "def plain(x=1)"),
        ("def plain()", "@staticmethod\ndef plain()"),
        ("def plain()", "async def plain()"),
        ("def plain()", "def new(): pass\ndef plain()"),
        ("import functools", "import functools, os"),
        ("yield 'generator'", "return ['generator']"),
        (">>> documented()", ">>> documented( )"),
        ("def plain()", "# coding: latin-1\ndef plain()"),
        ("return 'plain'", "return ("),
    ],
)
def test_any_other_edit_faces_the_whole_suite(coverage, old, new):
    assert left_out(coverage, old, new) == set()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("test", "can_notice"),
    [
        ("assert warning.lineno == 5", True),
        ("""assert 'app.py", line 5' in traceback""", True),
        ("assert 'app.py:5' in log", True),
        ("assert 'other.py:5' in log", False),
    ],
)
def test_code_that_moves_faces_the_whole_suite_if_a_test_could_notice(test, can_notice):
    app = "def f():\n    return 1\ndef g():\n    warn()\n"
    true = tree_of({"app.py": app, "tests/test_a.py": test})

    def is_whole(old, new):
        edited = true | tree_of({"app.py": app.replace(old, new)})
        return impact.changed_parts(true, edited, Layout(true)) is None

    assert is_whole("return 1", "x = 1\n    return x") is can_notice
    assert is_whole("warn()", "# a comment\n    warn()") is can_notice
    assert not is_whole("return 1", "return 0 + 1")


@pytest.mark.quick
def test_only_comments_and_white_space_leave_the_code_the_same():
    lines, rng = dedent(APP).splitlines(), random.Random(0)
    code = [n for n, line in enumerate(lines) if line.startswith(("def", "    return", "STATE"))]
    true = tree_of({"app.py": APP})
    for _ in range(50):
        number = rng.choice(code)
        for ending, is_same in [("  # note", True), ("  \n", True), ("\n    x = 1", False)]:
            edited = [*lines[:number], lines[number] + ending, *lines[number + 1 :]]
            assert impact.is_same_code(true, tree_of({"app.py": "\n".join(edited)})) is is_same
    for one, other in [("x = 'a b'", "x = 'ab'"), ("x = '#1'", "x = '#2'"), ("x = 1", "x = (1)")]:
        assert not impact.is_same_code(tree_of({"a.py": one}), tree_of({"a.py": other}))


@pytest.mark.quick
@pytest.mark.parametrize("folder", ["", "svc"])
def test_a_go_package_is_left_out_unless_it_can_reach_the_edit(folder):
    files = {"go.mod": "module x.org/m", "m.go": "", "leaf/a.go": "", "apart/a.go": '"x.org/mm"'}
    files |= {"mid/a.go": 'import "x.org/m/leaf"', "top/a_test.go": 'import m "x.org/m/mid"'}
    files |= {"user/a.go": 'import "x.org/m"', "e2e/a_test.go": 'import "os/exec"'}
    files |= {"inner/go.mod": "module y", "inner/a.go": ""}
    prefix = f"{folder}/".lstrip("/")
    true = tree_of({prefix + path: text for path, text in files.items()})

    def spared(path):
        found = impact.unaffected_packages(true, true | tree_of({prefix + path: "//"}), folder)
        return {package.removeprefix(folder).strip("/") for package in found} - {"inner"}

    assert spared("leaf/a.go") == {"", "apart", "user"}
    assert spared("m.go") == {"leaf", "apart", "mid", "top"}
    assert spared("go.mod") == spared("inner/a.go") == set()
