"""A mutant scores 0 or 100, and its grading runs no tests that could tell nothing new."""

from types import SimpleNamespace

import pytest

from skillbench.oracles.base import Undecided
from skillbench.project import Project
from skillbench.runs.prepare import TaskSetup
from skillbench.tasks.task import Mutation, TestsOracle
from skillbench.tasks.trace import Attempt
from skillbench.workspace.testbed import Testbed

from helpers import Repo, tree_of

APP = """\
UNIT = [1]

def add(a, b):
    return a + b

def unit():
    return UNIT[0]
"""
TESTS = """
    import app

    def test_one(): assert app.add(1, 1) == 2
    def test_two(): assert app.add(1, 2) == 3
    def test_negative(): assert app.add(1, -1) == 0
    def test_unit(): assert app.unit() == 1
"""
FAULTS = {
    "add": (3, "    return a - b", ["test_a.py::test_one", "test_a.py::test_two"]),
    "unit": (6, "    return -UNIT[0]", ["test_a.py::test_unit"]),
}


def mutants_of(repo, template, files):
    """The two mutants of a commit, in the environment of the task `template`."""
    commit = repo.commit("Start", {"app.py": APP, "test_a.py": TESTS} | files)
    tasks = []
    for name, (start, line, targets) in FAULTS.items():
        place = {"path": "app.py", "start": start, "stop": start + 1, "lines": [line]}
        origin = {"repository": str(repo.path), "commit": commit, "parent": commit, "docs": []}
        origin |= {"source": ["app.py"], "mutation": Mutation(**place, function=name, operator="x")}
        fields = {"id": name, "origin": template.origin.model_copy(update=origin)}
        fields |= {"oracle": [TestsOracle(fail_to_pass=targets)], "start_sha256": None}
        tasks.append(template.model_copy(update=fields))
    return tasks


@pytest.fixture(scope="module")
def template(mined_calc):
    return Project.open(mined_calc.path).suite.get(mined_calc.add)


@pytest.fixture(scope="module")
def shop(template, tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("mutants"))
    tasks, project = mutants_of(repo, template, {}), Project.open(repo.path)
    grader = TaskSetup(tasks[0], project, others=tasks).prepare().grader
    for body in ("return b + a + 0", "return 0"):  # these make the runs that all edits share
        grader.grade(attempt(body))
    return SimpleNamespace(grader=grader, tasks=tasks, project=project)


@pytest.fixture
def runs(monkeypatch):
    """The report of each run of tests."""
    reports, test = [], Testbed.test
    monkeypatch.setattr(Testbed, "test", lambda *given: reports.append(test(*given)) or reports[-1])
    return reports


def attempt(body):
    return Attempt(tree_of({"app.py": APP.replace("return a + b", body)}))


@pytest.mark.parametrize(
    ("body", "result", "starts"),
    [
        ("return a + b", "passed", 0),
        ("return a+b  # the sum\n", "passed", 0),
        ("return a-b", "tests failed", 0),
        ("return  0  # as before", "tests failed", 0),
        ("return a +", "syntax error", 0),
        ("return a * b", "tests failed", 1),
        ("return a + c if b > 1 else 2", "tests failed", 1),
        ("while True: pass", "tests timed out", 2),
    ],
)
def test_an_edit_is_run_no_more_than_it_needs(shop, runs, body, result, starts):
    verdict = shop.grader.grade(attempt(body))
    assert (verdict.failure_mode or verdict.outcome, len(runs)) == (result, starts)
    assert verdict.score == (100 if result == "passed" else 0)


def test_a_pass_has_faced_the_tests_that_it_could_affect_and_no_others(shop, runs):
    verdict = shop.grader.grade(attempt("return b + a"))
    assert (verdict.outcome, verdict.regression_scope) == ("passed", "suite")
    assert "test_a.py::test_negative" in runs[1].passed
    assert not any("test_a.py::test_unit" in report.seen for report in runs)


@pytest.mark.parametrize(
    ("body", "broken"),
    [("return a + abs(b)", "test_negative"), ("UNIT[0] = 2; return a + b", "test_unit")],
    ids=["which the fault fails too", "through state that it leaves"],
)
def test_every_other_test_must_pass(shop, body, broken):
    verdict = shop.grader.grade(attempt(body))
    assert (verdict.score, verdict.failure_mode) == (0, "broke other tests")
    assert verdict.detail.endswith(broken)


def test_a_second_mutant_shares_the_runs_on_the_true_tree(shop, runs):
    TaskSetup(shop.tasks[1], shop.project, others=shop.tasks).prepare()
    assert [set(report.failed) for report in runs] == [{"test_a.py::test_unit"}]


def test_a_target_that_fails_by_chance_is_forgiven(template, repo, tmp_path):
    racy = f"""
        import inspect, pathlib, pytest, app

        @pytest.fixture(autouse=True)
        def race():
            has_raced = pathlib.Path("{tmp_path}/shared/raced")
            if "b + a" in inspect.getsource(app) and not has_raced.exists():
                has_raced.touch()
                assert 0
    """
    (tmp_path / "shared").mkdir()
    config = f'[tests]\nwrite = ["{tmp_path}/shared"]'
    task, _ = mutants_of(repo, template, {"conftest.py": racy, ".bench/config.toml": config})
    grader = TaskSetup(task, Project.open(repo.path)).prepare().grader
    assert grader.grade(attempt("return b + a")).outcome == "passed"
    assert (tmp_path / "shared/raced").exists()


def test_a_target_that_is_slow_only_when_run_alone_does_not_time_out(template, repo, monkeypatch):
    monkeypatch.setattr("skillbench.oracles.mutant.cpu_limit", lambda run: 0.1 + 5 * run.slowest)
    slow = "import time\nend = time.process_time() + 0.2\nwhile time.process_time() < end: pass"
    files = {"test_b.py": "import slow\ndef test_b(): pass", "slow.py": slow}
    files["test_a.py"] = TESTS.replace("app.add(1, 1) == 2", "app.add(1, 1) == 2; import slow")
    task, other = mutants_of(repo, template, files)
    other = other.model_copy(update={"oracle": [TestsOracle(fail_to_pass=["test_b.py::test_b"])]})
    grader = TaskSetup(task, Project.open(repo.path), others=[other]).prepare().grader
    assert grader.feedback(attempt("return b + a").changes) is None


def test_an_edit_is_not_blamed_for_tests_that_a_busy_machine_times_out(
    template, repo, tmp_path, monkeypatch
):
    for module in ("targets", "mutant"):
        monkeypatch.setattr(f"skillbench.oracles.{module}.CHANCES", 1)
    busy = tmp_path / "shared/busy"
    busy.parent.mkdir()
    limited = f"""
        import os
        def pytest_runtest_call(): assert not os.path.exists("{busy}"), "Timeout"
    """
    config = f'[tests]\nread = ["{busy.parent}"]'
    task, _ = mutants_of(repo, template, {"conftest.py": limited, ".bench/config.toml": config})
    grader = TaskSetup(task, Project.open(repo.path)).prepare().grader
    busy.touch()
    with pytest.raises(Undecided, match="fails with the true fix too"):
        grader.grade(attempt("return b + a"))
