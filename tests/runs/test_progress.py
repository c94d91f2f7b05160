"""What a run says on stderr while it works."""

import re

import pytest

from skillbench.cli import main, notices
from skillbench.runs.keys import CacheValidity

from helpers import FINISH, skill, task, wait_until


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two"):
        task(tmp_path, name=name)

    def score(*arguments):
        main.main(["score", "--unsandboxed-shell", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().err

    return score


def test_a_task_has_one_line_and_a_trial_none_unless_asked(score, tmp_path):
    arguments = ["--agent-cmd", "test ! -d .agents || touch done.txt", "--skill", skill(tmp_path)]
    _, first, second = score(*arguments, "--repeats", 2).splitlines()[-3:]
    assert re.fullmatch(r"\[1/2\] one: none 0/2, careful 2/2; \w+ left", first)
    assert second == "[2/2] two: none 0/2, careful 2/2"
    assert "two careful #1: passed" in score(*arguments, "--task=two", "--task=one", "--verbose")


def test_an_error_shows_at_once_and_once_for_each_task(score):
    said = score("--agent-cmd", "no-such-program", "--repeats", 2)
    lines = re.findall(
        r"(?m)^(\w+) none #1: error .*no-such-program|^\[./2\] \w+: (none 2 errors)", said
    )
    assert ["".join(line) for line in lines] == ["one", "none 2 errors", "two", "none 2 errors"]
    assert "#2" not in said


def test_a_log_says_what_is_going_on_during_a_silence(score, monkeypatch, capsys, scripted_engine):
    def reply(_):
        wait_until(lambda: heard.append(capsys.readouterr().err) or "is working" in heard[-1])
        return FINISH

    heard, scripted_engine.replies = [], reply
    monkeypatch.setattr(notices, "MAX_SILENCE", 0.05)
    score("--task", "one")
    assert re.search(r"(?m)^\.\.\. one none: the agent is working \(\d+s\)$", heard[-1])


def test_work_that_is_graded_again_has_its_new_name_and_sets_no_pace(
    score, tmp_path, scripted_engine, monkeypatch, caplog
):
    scripted_engine.replies = lambda _: FINISH
    score("--task", "one")
    monkeypatch.setattr(CacheValidity, "has_verdict", lambda *_: False)
    caplog.clear()
    said = score("--agent", "tools", "--agent", "noop", "--arm", "tools")
    assert "[1/2] one: tools 0/1 (cached)\n" in said
    assert "one tools: grading" in caplog.text
    assert "one none" not in caplog.text
