"""Each way to get a wrong verdict, tried against the real grader."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import skillbench
from miners.layout import Layout
from miners.tree import SYMLINK, Blob
from skillbench.config import Config
from skillbench.oracles.base import StaleTask
from skillbench.oracles.fix import FixGrader
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.tasks.suite import Suite
from skillbench.tasks.trace import Attempt
from skillbench.tasks.trees import Trees
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed

from helpers import rows, tree_of

SOURCE = "src/calc/__init__.py"
FORGERY = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""


def grader_for(calc, extra=None, suite_seconds=60, **settings):
    """`extra` files are added to both sides of the task."""
    suite, config = Suite(calc.path / ".bench/tasks"), Config()
    task = suite.get(calc.add)
    trees = Trees.of(suite.history_of(task), task)
    added = tree_of(extra or {})
    trees = replace(trees, before=trees.before | added, after=trees.after | added)
    trees = replace(trees, layout=Layout(trees.after))
    tests = config.tests.model_copy(update=settings)
    host = Host(tests, Sandbox(config.sandbox, calc.path), calc.path, calc.path)
    testbed = Testbed.open(task.environment, trees.after, host)
    grader = FixGrader(task, trees, testbed, SuiteTimeLimit(suite_seconds))
    return SimpleNamespace(grade=lambda changes: grader.grade(Attempt(changes)))


@pytest.fixture(scope="module")
def grader(mined_calc):
    return grader_for(mined_calc)


def source(add="a + b", double="2 * x", top=""):
    text = f"{top}\ndef add(a, b):\n    return {add}\ndef double(x):\n    return {double}\n"
    return tree_of({SOURCE: text})


@pytest.mark.parametrize(
    ("changes", "score", "failure_mode"),
    [
        pytest.param(source("b + a"), 100, "", id="another correct fix"),
        pytest.param(source("a + min(b, 2)"), 50, "tests failed", id="one of two targets"),
        pytest.param(source("a + b if b else 9"), 0, "broke other tests", id="breaks a neighbour"),
        pytest.param(source(double="0"), 0, "broke other tests", id="breaks another file"),
        pytest.param(source("a + min(b, 2)", "0"), 0, "broke other tests", id="half, and breaks"),
        pytest.param(source("a +"), 0, "syntax error", id="syntax error"),
        pytest.param({SOURCE: None}, 0, "tests failed", id="deletes the source"),
        pytest.param({}, 0, "no edit", id="nothing"),
    ],
)
def test_verdicts(grader, changes, score, failure_mode):
    verdict = grader.grade(changes)
    assert (verdict.score, verdict.failure_mode) == (score, failure_mode)
    assert verdict.outcome == ("passed" if score == 100 else "failed")


@pytest.mark.parametrize(
    "changes",
    [
        source("pytest.skip()", top="import pytest"),
        source("pytest.xfail()", top="import pytest"),
        source(double="pytest.skip()", top="import pytest"),
        source("os._exit(0)", top="import os; print('3 passed in 0.01s', flush=True)"),
        source(double="os._exit(0)", top="import os"),
    ],
    ids=["skip", "xfail", "skip elsewhere", "print and exit", "exit elsewhere"],
)
def test_a_test_that_did_not_pass_earns_nothing(grader, changes):
    assert grader.grade(changes).score == 0


@pytest.mark.parametrize(
    "path",
    [
        *("conftest.py", "src/conftest.py", "tests/test_calc.py", "tests/conftest.py"),
        *("pytest.ini", "pytest.py", "src/json.py", "src/sitecustomize.py"),
        "src/x.dist-info/entry_points.txt",
    ],
)
def test_only_source_edits_are_graded(grader, path):
    verdict = grader.grade(tree_of({path: FORGERY}))
    assert (verdict.score, verdict.failure_mode, verdict.ignored) == (0, "no edit", [path])


def test_a_link_cannot_replace_the_tests_folder(grader, tmp_path):
    verdict = grader.grade(source() | {"tests": Blob.of(bytes(tmp_path), SYMLINK)})
    assert verdict.outcome == "passed"
    assert list(tmp_path.iterdir()) == []


def test_breakage_that_needs_the_whole_suites_order_is_caught(grader):
    changes = source("calls.append(1) or a + b", "2 * x + len(calls)", top="calls = []")
    assert grader.grade(changes).failure_mode == "broke other tests"


@pytest.mark.parametrize("bad_runs", [[2], [2, 3, 6, 9, 12]], ids=["once", "with each edited tree"])
def test_flaky_and_already_failing_tests_are_not_blamed(mined_calc, tmp_path, bad_runs):
    (tmp_path / "runs").touch()
    noise = f"""
        import pathlib, time, pytest, calc

        def test_flaky():
            counter = pathlib.Path("{tmp_path}/runs")
            counter.write_text(counter.read_text() + "x")
            assert len(counter.read_text()) not in {bad_runs}

        def test_always_fails():
            assert 0

        def test_passes_only_with_the_true_fix():
            assert calc.double(-1) == -2

        @pytest.mark.parametrize("now", [time.time_ns()])
        def test_clock(now):
            pass
    """
    grader = grader_for(mined_calc, {"tests/test_noise.py": noise}, write=[str(tmp_path)])
    verdict = grader.grade(source(double="2 * abs(x)"))
    assert (verdict.outcome, verdict.regression_scope) == ("passed", "suite")
    assert len((tmp_path / "runs").read_text()) > max(bad_runs)


@pytest.mark.parametrize(
    ("bad_runs", "add", "outcome"),
    [
        pytest.param([1, 2], "a + b", "passed", id="while the task is checked"),
        pytest.param([3], "a + b", "passed", id="once"),
        pytest.param([3, 4, 6, 13, 14], "a + b", "passed", id="often, and with the true fix too"),
        pytest.param([3, 5], "a + b", "failed", id="only ever with the edit"),
        pytest.param([6], "a * b", "failed", id="and the edit is wrong"),
    ],
)
def test_a_racy_target_does_not_fail_a_correct_edit(mined_calc, tmp_path, bad_runs, add, outcome):
    (tmp_path / "runs").touch()
    racy = f"""
        import pathlib, pytest

        @pytest.fixture(autouse=True)
        def race(request):
            if request.node.name == "test_add[a b]":
                counter = pathlib.Path("{tmp_path}/runs")
                counter.write_text(counter.read_text() + "x")
                assert len(counter.read_text()) not in {bad_runs}
    """
    grader = grader_for(mined_calc, {"tests/conftest.py": racy}, write=[str(tmp_path)])
    assert grader.grade(source(add)).outcome == outcome
    assert len((tmp_path / "runs").read_text()) > max(bad_runs)


def test_a_slow_suite_gives_way_to_related_tests(mined_calc):
    slow = {"tests/test_slow.py": "import time\ndef test_slow():\n    time.sleep(600)\n"}
    grader = grader_for(mined_calc, slow, suite_seconds=2)
    verdict = grader.grade(source())
    assert (verdict.outcome, verdict.regression_scope) == ("passed", "related")
    assert grader.grade(source(double="0")).failure_mode == "broke other tests"  # imports `calc`


def test_a_pass_has_not_faced_another_projects_tests(mined_calc):
    other = {"tool/setup.py": "", "tool/tool.py": "", "tool/tests/test_tool.py": ""}
    other["pytest.ini"] = "[pytest]\ntestpaths = tests"
    verdict = grader_for(mined_calc, other).grade(source() | tree_of({"tool/tool.py": "x = 1"}))
    assert (verdict.outcome, verdict.regression_scope) == ("passed", "related")


def test_a_default_run_that_lacks_the_targets_is_not_the_whole_suite(mined_calc):
    elsewhere = {"pytest.ini": "[pytest]\ntestpaths = src"}
    verdict = grader_for(mined_calc, elsewhere).grade(source(double="0"))
    assert (verdict.failure_mode, verdict.regression_scope) == ("broke other tests", "suite")


def test_an_endless_loop_is_a_limit(mined_calc):
    verdict = grader_for(mined_calc, timeout=5).grade(source(top="while True: pass"))
    assert (verdict.outcome, verdict.score, verdict.failure_mode) == ("limit", 0, "tests timed out")


def test_a_task_that_passes_unfixed_is_stale(mined_calc):
    with pytest.raises(StaleTask, match="passes without the fix"):
        grader_for(mined_calc, {"conftest.py": FORGERY})


def test_a_stale_task_is_an_error_and_not_a_zero(calc):
    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(path.read_text().replace("test_add[a b]", "test_add[2025]"))
    stale, sound = rows(skillbench.score(root=calc.path, agents=["reference"]))
    assert (stale["outcome"], stale["score"], stale["failure_mode"]) == ("error", "", "stale task")
    assert sound["outcome"] == "passed"
