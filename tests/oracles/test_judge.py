"""The `judge` oracle, and `check-judge`."""

import json
from dataclasses import replace

import pytest

import skillbench
from skillbench.oracles.written.calibration import Calibration

from helpers import call, cli, rows, skill, task, traces, write

LINES = ["It greets.", "It thanks."]
RUBRIC = f"version = 3\nlines = {json.dumps(LINES)}\n" + "".join(
    f'[[example]]\nstatement = "Say it."\nreply = "{reply}"\nanswers = {answers}\n'
    for reply, answers in [("greets", ["yes", "no"]), ("thanks", ["no", "yes"])] * 2
)


def verdict(is_yes):
    return {"evidence": "It is there.", "answer": "yes" if is_yes else "no"}


def fair(heard):
    work, _, claim = heard[1].rpartition("Is this claim true? It ")
    return verdict(claim.rstrip(".") in work)


def judged(root, reply="greets", rubric=LINES):
    task(root, {"type": "judge", "rubric": rubric}, solution={"reply": reply})
    return skillbench.score(root=root, agents=["reference"], judge="other")


def test_each_line_gets_an_answer_and_evidence(tmp_path, scripted_engine):
    scripted_engine.replies = fair
    csv = judged(tmp_path)
    (row,), (trace,) = rows(csv), traces(csv)
    assert (row["score"], row["failure_mode"], row["judge"]) == ("50", "judge said no", "other")
    assert trace["checks"][0] == {"name": "It greets.", "passed": True, "evidence": "It is there."}
    assert rows(judged(tmp_path, "greets, thanks"))[0]["outcome"] == "passed"


@pytest.mark.parametrize("said", ["Yes, I think.", '{"evidence": "', {"answer": "maybe"}, [1]])
def test_an_unreadable_verdict_is_an_error(tmp_path, scripted_engine, said):
    scripted_engine.replies = [verdict(True), said]
    (row,) = rows(judged(tmp_path))
    assert (row["outcome"], row["score"], row["failure_mode"]) == (
        "error",
        "",
        "unreadable verdict",
    )


def test_a_judges_context_grows_to_hold_the_work(tmp_path, scripted_engine, tiny, monkeypatch):
    settings = tiny.pin.settings.model_copy(update={"context": 1024})
    small = replace(tiny, pin=tiny.pin.model_copy(update={"settings": settings}))
    monkeypatch.setattr("skillbench.models.pinning._open", lambda name, root: small)
    scripted_engine.replies = lambda heard: verdict(True)
    short, long = (rows(judged(tmp_path, "so many words " * n))[0] for n in (1, 1700))
    assert (long["outcome"], long["judge_sha256"]) == ("passed", short["judge_sha256"])


def test_no_work_gets_no_yes_and_work_is_never_judged_in_part(tmp_path, scripted_engine):
    scripted_engine.replies = lambda heard: verdict(True)
    assert (rows(judged(tmp_path, ""))[0]["score"], scripted_engine.heard) == ("0", [])
    assert (
        rows(judged(tmp_path, "so many words " * 20_000))[0]["failure_mode"] == "too long to judge"
    )


@pytest.mark.parametrize(
    "reply", ["That is email work. Please use the mailer skill.", "See AGENTS.md, or .claude."]
)
def test_the_judge_sees_the_whole_reply(tmp_path, scripted_engine, reply):
    scripted_engine.replies = lambda heard: verdict(reply in heard[1])
    assert rows(judged(tmp_path, reply, ["It says where to look."]))[0]["outcome"] == "passed"


def test_the_judge_sees_work_on_a_file_that_is_named_for_skills(tmp_path, scripted_engine):
    steps = {"calls": [call("read", path="skills.py")], "reply": "Done."}
    task(
        tmp_path,
        {"type": "judge", "rubric": ["It reads the code."]},
        files={"workspace/skills.py": ""},
        solution=steps,
    )
    scripted_engine.replies = lambda heard: verdict("read skills.py" in heard[1])
    assert rows(skillbench.score(root=tmp_path, agents=["reference"]))[0]["outcome"] == "passed"


@pytest.mark.parametrize(("weight", "standing"), [(1, "chance"), (0, "chance-unscored")])
def test_a_judge_that_failed_the_general_examples(tmp_path, scripted_engine, weight, standing):
    scripted_engine.replies = lambda heard: verdict(True)
    skillbench.check_judge(root=tmp_path)
    judge = {"type": "judge", "rubric": "r.toml", "weight": weight}
    task(tmp_path, judge, {"absent": "x"}, files={"r.toml": RUBRIC}, solution={"reply": "Hi."})
    assert rows(skillbench.score(root=tmp_path, agents=["reference"]))[0]["judge_check"] == standing


def test_the_judge_does_not_see_a_skill_being_loaded(tmp_path, scripted_engine, sandbox):
    task(tmp_path, {"type": "judge", "rubric": LINES[:1]})
    work = call("write", path="a.txt", content="greets")
    peek = call("read", path=".agents/skills/careful/SKILL.md")
    look = call("run", command="ls .agents/skills")
    scripted_engine.replies = [work, call("finish", reply="I wrote it."), verdict(1)]
    scripted_engine.replies += [call("skill", name="careful"), peek, look, work]
    scripted_engine.replies += [call("finish", reply="I wrote it."), verdict(1)]
    skillbench.score(root=tmp_path, skills=[skill(tmp_path)], temperature=1)
    bare, skilled = (heard for heard in scripted_engine.heard if heard[0].startswith("You grade"))
    assert bare == skilled
    assert "+greets" in bare[1]


@pytest.mark.parametrize(
    ("judge", "standing", "note"),
    [(fair, "passed", ""), (lambda heard: verdict(True), "chance", "no better than chance")],
)
def test_a_judge_is_checked_and_the_report_warns(tmp_path, scripted_engine, judge, standing, note):
    scripted_engine.replies = judge
    write(tmp_path, {".bench/polite.toml": RUBRIC})

    def report():
        csv = judged(tmp_path, rubric="../../polite.toml")
        notes = [note for note in skillbench.compare(csv).notes if "judge" in note]
        return rows(csv)[0]["judge_check"], "".join(notes)

    assert "check-judge" in report()[1]
    (checked,) = skillbench.check_judge(root=tmp_path)
    assert checked.beats_chance == (standing == "passed")
    found, said = report()
    assert (found, note in said, bool(said)) == (standing, True, bool(note))
    write(tmp_path, {".bench/polite.toml": RUBRIC.replace("version = 3", "version = 4")})
    assert report()[0] == "unchecked"


def test_too_few_examples_are_refused(tmp_path):
    write(tmp_path, {"r.toml": RUBRIC.rsplit("[[example]]", 2)[0]})
    assert "at least 4 of each" in cli(tmp_path, "check-judge", "r.toml", code=2).stderr


def calibration(each, yes_right, no_right):
    return Calibration(
        judge="", rubric="", yes=each, no=each, yes_right=yes_right, no_right=no_right
    )


@pytest.mark.parametrize(
    ("yes_right", "no_right", "p_value"), [(4, 4, 1 / 70), (3, 3, 17 / 70), (0, 0, 1), (4, 0, 1)]
)
def test_fishers_test_against_the_tea_tasting_figures(yes_right, no_right, p_value):
    assert calibration(4, yes_right, no_right).p_value == pytest.approx(p_value)


def test_exactly_one_in_twenty_does_not_beat_chance():
    assert calibration(3, 3, 3).p_value == pytest.approx(0.05)
    assert not calibration(3, 3, 3).beats_chance


def test_the_real_model_gives_a_readable_verdict_that_repeats(tmp_path, tiny):
    task(tmp_path, {"type": "judge", "rubric": LINES[:1]}, solution={"reply": "Hello!"})
    score = ["score", "--agent", "reference", "--judge", tiny.name, "--repeats", "2"]
    csv = tmp_path / cli(tmp_path, *score).stdout.splitlines()[-1]
    first, second = (trace["checks"] for trace in traces(csv))
    assert (first, len(first)) == (second, 1)
