"""`noise`, the formatting that it varies, and the gate's reruns."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import skillbench
from skillbench.skills.styles import VARIANTS

from helpers import FINISH, call, cli, rows, skill, task

DONE = call("write", path="done.txt", content="")
LINES = [
    *(
        "",
        "",
        "# A heading",
        "- One thing. Then another thing",
        "1. A step that goes on and on " * 3,
    ),
    *('Say "Hello. World" and `a. B  c`.', "  more of it - 2. or # so", "```", "    code. Here"),
    *("| a | b |", "> Quoted. Text", "* Star", "---", "A hard break.  "),
]


def meaning(text):
    """The words and the blocks that hold them. Code keeps its exact text."""
    for token in MarkdownIt().enable("table").parse(text):
        if token.type == "inline":
            for part in token.children:
                yield from [part.content] if part.type == "code_inline" else part.content.split()
        elif token.type in ("fence", "code_block", "heading_open", "list_item_open", "hr"):
            yield token.type, token.content


@pytest.mark.quick
@given(st.lists(st.sampled_from(LINES), max_size=6), st.sampled_from(VARIANTS))
def test_a_variant_keeps_the_meaning(lines, style):
    text = "\n".join(lines)
    assert list(meaning(style.prose(text))) == list(meaning(text))
    assert text in style.frame(text)


def fussy(heard):
    """Does the work only if its skill is laid out as it was written."""
    return DONE if "- First. Then" in heard[0] and not heard[2:] else FINISH


def test_the_dead_band_covers_formatting(tmp_path, scripted_engine):
    task(tmp_path)
    scripted_engine.replies = fussy
    folder = skill(tmp_path, body="- First. Then the rest.\n- Last.")
    noise = skillbench.noise(root=tmp_path, skills=[folder], force_skills=True, arms=["careful"])
    assert [row["variant"] for row in rows(noise.csv)] == [""] * 5 + [s.name for s in VARIANTS]
    assert len({tuple(heard[:2]) for heard in scripted_engine.heard}) == 6
    (spread,) = noise.arms.values()
    assert spread.scores == {"job": [100, 0, 100, 0, 100, 100]}
    assert (spread.unchanged_band, round(spread.dead_band)) == (0, 67)

    task(tmp_path, name="later")
    accepted = skillbench.baseline(noise.csv, root=tmp_path)
    again = rows(skillbench.score(root=tmp_path, baseline=accepted))
    assert [(row["task_id"], row["variant"]) for row in again[:2]] == [
        ("job", ""),
        ("job", "markers"),
    ]
    assert len(again) == 6


def test_noise_runs_the_tests_each_time(calc, tmp_path):
    done = cli(
        calc.path, "noise", "--agent=reference", "--task", calc.add, "--variants=0", "--repeats=2"
    )
    assert "Its dead band is 0.0 points" in done.stdout
    assert [row["grade_seconds"] != "0" for row in rows(done)] == [True, True]


@pytest.mark.parametrize("recovers", [True, False])
def test_confirming_clears_only_a_drop_that_most_formatting_undoes(
    tmp_path, scripted_engine, recovers
):
    task(tmp_path)
    task(tmp_path, {"reply_contains": "Done"}, name="steady")

    def score(body):
        folder = skill(tmp_path, body=body)
        return skillbench.score(root=tmp_path, skills=[folder], force_skills=True)

    scripted_engine.replies = lambda heard: fussy(
        [heard[0].replace("* First", "- First") if recovers else heard[0], *heard[1:]]
    )
    skillbench.baseline(score("- First. Then the rest."), root=tmp_path)
    csv = score("- First.\n  Then the rest." if recovers else "* First. Then the rest.")
    assert not skillbench.gate(csv, root=tmp_path)
    assert bool(skillbench.gate(csv, root=tmp_path, confirm=True)) == recovers
    (again,) = csv.parent.glob("*-confirm.csv")
    assert [(row["task_id"], row["arm"]) for row in rows(again)] == [("job", "careful")] * 6

    skill(tmp_path, body="- First. Then the rest.")
    with pytest.raises(skillbench.SkillbenchError, match="set-up has changed"):
        skillbench.gate(csv, root=tmp_path, confirm=True)


def test_what_measures_noise_never_reads_the_cache(tmp_path, scripted_engine):
    task(tmp_path, max_steps=1)
    (tmp_path / "writer.toml").write_text('tools = ["write"]')
    given = {"root": tmp_path, "agents": [tmp_path / "writer.toml"]}

    def calls(function, *arguments, **options):
        before = len(scripted_engine.heard)
        function(*arguments, **options)
        return len(scripted_engine.heard) - before

    scripted_engine.replies = lambda heard: DONE
    skillbench.baseline(skillbench.score(**given), root=tmp_path)
    again = skillbench.score(**given)
    assert (len(scripted_engine.heard), calls(skillbench.score, **given)) == (1, 0)
    assert "copies of the baseline's own" in skillbench.gate(again, root=tmp_path).arms[0].notes[0]
    assert calls(skillbench.noise, **given, repeats=2, variants=0) == 2

    scripted_engine.replies = lambda heard: FINISH
    worse = skillbench.score(**given, seed=1)
    smoke = {"root": tmp_path, "task": "job", "agent": given["agents"][0], "repeats": 1}
    for _ in range(2):
        assert calls(skillbench.smoke, **smoke) == 1
        assert calls(skillbench.gate, worse, root=tmp_path, confirm=True) == 6


def test_a_sampled_run_is_confirmed_with_other_seeds(tmp_path, sandbox):
    task(tmp_path)
    seeds = tmp_path / "seeds"
    seeds.touch()
    (tmp_path / ".bench/config.toml").write_text(f"[agent]\nwrite = ['{seeds}']")
    command = (
        f"grep -qx $SKILLBENCH_SEED {seeds} || touch done.txt; echo $SKILLBENCH_SEED >> {seeds}"
    )
    first, second = (
        skillbench.score(root=tmp_path, agent_cmd=command, repeats=5) for _ in range(2)
    )
    skillbench.baseline(first, root=tmp_path)
    assert not skillbench.gate(second, root=tmp_path)
    assert re.search("Run again.*job", cli(tmp_path, "gate", second, "--confirm").stdout)
