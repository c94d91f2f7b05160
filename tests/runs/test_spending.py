"""Budgets of tokens and of money."""

import json
import random

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.cli import main
from skillbench.runs.amounts import Price, parse_dollars, parse_tokens
from skillbench.runs.budget import Work
from skillbench.runs.spending import Amount, Spending

from helpers import FINISH, column, rows, skill, task
from scripted import rendered, says, scripted, use

DONE = use("finish", reply="Done.")  # 11 tokens in and 7 out, as is every reply
YES = says(json.dumps({"evidence": "It is there.", "answer": "yes"}))
DOLLAR_A_REPLY = "0,142857.142857"


def billed(reply, **usage):
    """With these figures added, or with none at all."""
    whole, _ = rendered("completions", reply)
    return 200, json.dumps(whole | {"usage": usage and whole["usage"] | usage})


@pytest.fixture
def server(tmp_path, caplog):
    caplog.set_level("INFO")
    for name in "abcde":
        task(tmp_path, name=name)
    with scripted() as server:
        server.replies = [DONE]
        server.given = {"root": tmp_path, "models": [server.model], "skills": [skill(tmp_path)]}
        yield server


def pairs(names):
    return [(name, arm) for name in names for arm in ("none", "careful")]


@pytest.mark.parametrize("jobs", [1, 8])
def test_a_token_budget_stops_between_tasks_and_holds_on_resuming(server, tmp_path, caplog, jobs):
    path = skillbench.score(**server.given, token_budget=100, jobs=jobs)
    assert (column(rows(path), "task_id", "arm"), len(server.heard)) == (pairs("ab"), 1 + 4)
    forecast = "5 tasks would take 198 tokens. The budget should cover about 2 of them."
    assert caplog.text.index(forecast) < caplog.text.index("[2/~2] b")
    assert "It spent 90 tokens." in caplog.text
    assert "The budget of 100 tokens is spent, and left out c, d, e. To go on" in caplog.text
    skillbench.score(root=tmp_path, resume=path)
    assert column(rows(path), "task_id", "arm") == pairs("abcd")


def test_a_budget_stops_between_repeats_and_can_be_lifted(server, tmp_path):
    path = skillbench.score(**server.given, tasks=["a"], repeats=4, token_budget=100, jobs=8)
    assert column(rows(path), "repeat") == [("1",), ("1",), ("2",), ("2",)]
    assert len(rows(skillbench.score(root=tmp_path, resume=path, token_budget="none"))) == 8
    assert len(server.heard) == 1 + 8


@pytest.mark.parametrize(
    ("reply", "prices"),
    [(billed(DONE, cost=1), []), (billed(DONE, cost=1), ["0,0"]), (DONE, [DOLLAR_A_REPLY])],
    ids=["reported", "reported over given", "given"],
)
def test_a_cost_budget(server, caplog, reply, prices):
    server.replies = [reply]
    path = skillbench.score(**server.given, cost_budget="$5.50", prices=prices, jobs=4)
    assert column(rows(path), "task_id", "arm") == pairs("ab")
    assert "5 tasks would take 198 tokens and $11.00" in caplog.text
    assert "b: none 0/1, careful 0/1; $5.00 spent" in caplog.text
    assert "The budget of $5.50 is spent" in caplog.text


def test_the_judge_counts_at_its_own_price(server, tmp_path, caplog):
    for name in "abcde":
        task(tmp_path, {"type": "judge", "rubric": ["One.", "Two."]}, name=name)
    with scripted("judge") as judge:
        judge.replies = [YES]
        given = server.given | {"judge": judge.model, "cost_budget": 7}
        with pytest.raises(SkillbenchError, match="Give --price judge=IN,OUT"):
            skillbench.score(**given, prices=["coder=0,0"])
        with pytest.raises(SkillbenchError, match="the run has coder, judge"):
            skillbench.score(**given, prices=["1,1"])
        path = skillbench.score(**given, prices=["coder=0,0", f"judge={DOLLAR_A_REPLY}"])
    assert column(rows(path), "task_id", "arm") == pairs("a")
    assert "It spent 144 tokens and $5.00." in caplog.text


def test_a_run_of_some_arms_may_have_prices_for_the_others(server):
    server.pages["/v1/models"] = (404, "")
    models, prices = [server.model, f"coder-q4@{server.url}"], ["coder=1,1", "coder-q4=1,1"]
    given = {"models": models, "prices": prices, "tasks": ["a"], "arms": ["coder/none"]}
    assert len(rows(skillbench.score(**server.given | given, cost_budget=1))) == 1


def test_what_an_error_spent_counts(server, caplog):
    server.replies = [DONE, use("list"), (400, "No."), DONE]
    path = skillbench.score(**server.given | {"skills": []}, token_budget=50)
    assert column(rows(path), "outcome") == [("error",)]
    assert "It spent 36 tokens." in caplog.text


def test_cached_trials_cost_nothing(tmp_path, scripted_engine):
    for name in "abcd":
        task(tmp_path, name=name)
    scripted_engine.replies = lambda _: FINISH
    first = rows(skillbench.score(root=tmp_path, tasks=["a", "b"]))
    one_trial = int(first[0]["prompt_tokens"]) + int(first[0]["output_tokens"])
    path = skillbench.score(root=tmp_path, token_budget=one_trial)
    assert column(rows(path), "cached") == [("true",), ("true",), ("false",)]


@pytest.mark.parametrize(
    ("reply", "arguments", "message"),
    [
        (DONE, ["--cost-budget", "5"], "doesn't report what it charges. Give --price IN,OUT"),
        (billed(DONE), ["--cost-budget", "5", "--price", "1,1"], "doesn't count its tokens"),
        (billed(DONE), ["--token-budget", "5k"], "doesn't count its tokens"),
        (DONE, ["--token-budget", "5k", "--agent-cmd", "true"], "what --agent-cmd spends"),
        (DONE, ["--price", "other=1,1"], "the run has only coder"),
        (DONE, ["--price", "3"], "like 3,15"),
        (DONE, ["--cost-budget", "0"], "above zero"),
        (DONE, ["--token-budget", "1,5M"], "like 500k"),
        (DONE, ["--jobs", "0"], "`jobs`"),
        (DONE, ["--jobs", "2", "--scheduler", "tcp://127.0.0.1:1"], "add workers"),
    ],
)
def test_a_run_is_refused_before_any_trial(
    server, tmp_path, monkeypatch, reply, arguments, message
):
    monkeypatch.chdir(tmp_path)
    server.replies = [reply]
    command = ["score", "--unsandboxed-shell", "--model", server.model, *arguments]
    done = CliRunner().invoke(main, command)
    assert (done.exit_code, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "results").exists()


def test_a_server_that_stops_reporting_stops_the_run(server, tmp_path):
    server.replies = [billed(DONE, cost=0.01)] * 3 + [DONE]
    with pytest.raises(SkillbenchError, match="can't be enforced"):
        skillbench.score(**server.given, cost_budget=5)
    assert 3 <= len(rows(next(tmp_path.glob("results/*.csv")))) <= 6  # of 10


def test_reruns_that_a_budget_cuts_short_clear_no_task(server, tmp_path):
    def run(reply):
        server.replies = [reply]
        given = {"tasks": ["a"], "skills": [], "token_budget": 60}
        return skillbench.score(**server.given | given)

    def working(body):
        return DONE if body["messages"][2:] else use("write", path="done.txt", content="")

    skillbench.baseline(run(working), root=tmp_path)
    worse = run(DONE)
    server.replies = [working]
    assert skillbench.gate(worse, root=tmp_path, confirm=True).status == "regression"
    assert column(rows(next(tmp_path.glob("results/*confirm.csv"))), "outcome") == [("passed",)]


def simulated(costs, limit, jobs, chance):
    """How many of these tasks start, and what they spend, when they end in any order."""
    spending, work, running = Spending(limit, None, Amount()), Work("commit", 1), []

    def end_one():
        batch, cost = running.pop(chance.randrange(len(running)))
        spending.add(batch, Amount(cost))

    started = 0
    while True:
        while running and (len(running) == jobs or not spending.has_room(work)):
            end_one()
        if started and not spending.has_room(work):
            return started, spending.spent.tokens
        running.append((spending.start(work, 1), costs[started]))
        started += 1


@pytest.mark.quick
@pytest.mark.parametrize("seed", range(20))
def test_jobs_end_a_run_where_one_would_unless_a_trial_is_dearer_than_any_before(seed):
    chance = random.Random(seed)
    costs = [1000, *(chance.randint(1, 1000) for _ in range(500))]
    limit = chance.randint(1000, 50_000)
    started, spent = simulated(costs, limit, 16, chance)
    assert (started, spent) == simulated(costs, limit, 1, chance)
    assert abs(spent - limit) < 1000


@pytest.mark.quick
def test_amounts_as_people_write_them():
    tokens = ["500k", "2M", " 1.5 m", "1,000,000", "12_000", 2e6, "None"]
    expected = [500_000, 2_000_000, 1_500_000, 1_000_000, 12_000, 2_000_000, None]
    assert list(map(parse_tokens, tokens)) == expected
    assert list(map(parse_dollars, ["$5", ".5", 1e-5, "none"])) == [5, 0.5, 1e-5, None]
    assert Price.parse("a=b:free=$0.15, $.6") == Price("a=b:free", 0.15, 0.6)


@pytest.mark.quick
@given(st.text("0123456789.,_$kKm -einfa=", max_size=25) | st.floats() | st.integers())
def test_any_amount_is_above_zero_and_finite_or_is_refused(value):
    for parse in (parse_tokens, parse_dollars):
        try:
            amount = parse(value)
        except ValueError as error:
            assert "above zero" in str(error)  # noqa: PT017
        else:
            assert 0 < amount < 1e25
