"""Which tasks a run spends its budget on."""

import random
from itertools import islice
from types import SimpleNamespace

import pytest

import skillbench
from skillbench.runs.budget import Budget, Forecast, Work
from skillbench.runs.order import in_order, sort_of
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import Mutation

from helpers import column, rows

WRITTEN = [SimpleNamespace(id="w", miner="", cluster="")]
COMMITS = [SimpleNamespace(id=f"c{n}", miner="replay", cluster=f"c{n}") for n in range(30)]
MUTANTS = [SimpleNamespace(id=f"m{n}", miner="mutate", cluster=f"f{n % 80}") for n in range(120)]
TASKS = [*WRITTEN, *MUTANTS, *COMMITS]
COMMIT, MUTANT = Work("commit", 2), Work("mutant", 2)


def commits_among_first_60(commit_rates, mutant_rate):
    rates = dict(zip((task.id for task in COMMITS), commit_rates, strict=False))
    order = in_order(TASKS, lambda t: mutant_rate if t.miner == "mutate" else rates.get(t.id, 0))
    return [task.id for task in islice(order, 60) if sort_of(task) == "commit"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("commit_rates", "mutant_rate", "commits"),
    [
        pytest.param([], 0.4, 1, id="it passes none"),
        pytest.param([1], 0.4, 4, id="one lucky commit"),
        pytest.param([1] * 5, 0.4, 11, id="only the small ones"),
        pytest.param([0, 1] * 15, 0.9, 30, id="a strong model"),
        pytest.param([0, 0, *[1] * 28], 1, 30, id="after a bad start"),
        pytest.param([0, *[1, 0] * 15], 0.7, 30, id="a middling model after a bad start"),
    ],
)
def test_commits_run_while_some_pass(commit_rates, mutant_rate, commits):
    assert commits_among_first_60(commit_rates, mutant_rate) == [t.id for t in COMMITS[:commits]]


@pytest.mark.quick
def test_every_function_has_a_mutant_before_any_has_two():
    order = list(in_order(MUTANTS, lambda _: 0))
    assert len({task.cluster for task in order[:80]}) == 80
    assert order != MUTANTS
    assert list(in_order(MUTANTS[::-1], lambda _: 1)) == order


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(20))
def test_the_order_is_the_same_however_late_the_results_come(seed):
    chance = random.Random(seed)
    rates = {task.id: min(chance.randint(0, 1 + seed % 5) / 2, 1) for task in TASKS}
    expected = list(in_order(TASKS, lambda task: rates[task.id]))
    assert (expected[0].id, sorted(task.id for task in expected)) == ("w", sorted(rates))

    started, known = [], {}

    def wait(until):
        for task in chance.sample(started, len(started)):
            if task.id not in known and not until():
                known[task.id] = rates[task.id]

    for task in in_order(TASKS, lambda task: known.get(task.id), wait):
        started.append(task)
        early = chance.choice(started[-5:])
        known[early.id] = rates[early.id]
    assert started == expected


@pytest.mark.quick
def test_the_forecast_times_each_sort_and_not_the_loading_or_the_cache():
    now = [0]
    budget = Budget(600, clock=lambda: now[0])
    for now[0] in (140, 220):
        budget.finish(COMMIT, 0)
    assert budget.forecast([COMMIT] * 9) == Forecast(4, 320)
    assert budget.forecast([COMMIT, MUTANT]) is None
    for now[0], trials in [(225, 0), (245, 2)]:
        budget.finish(Work("mutant", trials), 0)
    assert budget.forecast([COMMIT, *[MUTANT] * 99]) == Forecast(14, 340)
    now[0] = 570
    assert (budget.has_room([COMMIT]), budget.has_room([MUTANT])) == (False, True)


@pytest.mark.quick
def test_a_slow_first_mutant_does_not_end_the_run():
    now = [0]
    budget = Budget(1800, clock=lambda: now[0])
    for now[0], work in [(150, COMMIT), (1000, MUTANT)]:
        budget.finish(work, 0)
    assert budget.has_room([MUTANT])


@pytest.mark.quick
def test_a_task_takes_time_for_each_trial_that_is_not_cached():
    now = [0]
    budget = Budget(300, clock=lambda: now[0])
    now[0] = 60
    budget.finish(Work("commit", 1), 0)
    assert budget.forecast([Work("commit", 0), COMMIT]) == Forecast(2, 120)
    assert budget.has_room([Work("commit", 12)])  # that one trial may have been nearly all set-up


@pytest.mark.quick
def test_side_by_side_tasks_share_the_time_but_each_needs_its_own():
    now = [100]
    budget = Budget(900, jobs=8, clock=lambda: now[0])
    for started, now[0] in [(100, 400)] * 4 + [(400, 600)] * 4:
        budget.finish(COMMIT, started)
    budget.note_running(2)
    assert budget.forecast([COMMIT] * 99) == Forecast(1, 200)
    budget.note_running(9)
    assert budget.forecast([COMMIT] * 99) == Forecast(7, 350)
    assert budget.forecast([COMMIT]) == Forecast(1, 200)
    now[0] = 850
    assert not budget.has_room([COMMIT])


def test_a_run_turns_to_mutants_and_resumes_in_the_same_order(calc):
    suite = Suite(calc.path / ".bench/tasks")
    add, head = suite.get(calc.add), suite.get(calc.sign).commit
    place = {"path": "src/calc/__init__.py", "start": 1, "stop": 2, "function": "add"}
    fault = Mutation(**place, lines=["    return a - b"], operator="arithmetic")
    origin = add.origin.model_copy(update={"commit": head, "parent": head, "mutation": fault})
    suite.save(add.model_copy(update={"id": "a-mutant", "origin": origin, "start_sha256": None}))
    suite.save(add.model_copy(update={"id": "large", "size": 99}))
    expected = [calc.add, "a-mutant", calc.sign, "large"]
    given = {"root": calc.path, "agents": ["noop"], "tasks": sorted(expected)}

    path = skillbench.score(**given, budget=0.01)
    skillbench.baseline(path, root=calc.path)
    found = rows(skillbench.score(root=calc.path, resume=path))
    assert [row["task_id"] for row in found] == expected
    assert (found[1]["miner"], found[1]["cluster"]) == ("mutate", "src/calc/__init__.py::add")
    again = rows(skillbench.score(**given))
    assert column(again, "task_id", "sitting") == column(found, "task_id", "sitting")
    assert found[0]["sitting"] < found[1]["sitting"] == found[3]["sitting"]

    baseline = calc.path / ".bench/baseline.json"
    gated = skillbench.score(**given, baseline=baseline)
    assert (len(rows(gated)), skillbench.gate(gated, root=calc.path).status) == (1, "passed")
