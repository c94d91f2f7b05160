"""What `--resume` takes, and what it refuses."""

import csv
import json

import pytest

import skillbench
from skillbench import SkillbenchError
from skillbench.runs.results import COLUMNS

from helpers import FINISH, cli, column, rows, task, write
from scripted import says, scripted


@pytest.fixture
def unfinished(tmp_path):
    """A run with one of its two rows."""
    task(tmp_path)
    with scripted() as model:
        model.replies = [says(json.dumps(FINISH))]
        path = skillbench.score(root=tmp_path, models=[model.model], repeats=2)
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
        yield path


def test_a_run_with_fewer_columns_gains_the_others(unfinished, tmp_path):
    lines = list(csv.reader(unfinished.read_text().splitlines()))
    with unfinished.open("w", newline="") as file:
        csv.writer(file).writerows(line[: COLUMNS.index("answered_by")] for line in lines)
    skillbench.score(root=tmp_path, resume=unfinished)
    assert column(rows(unfinished), "repeat", "answered_by") == [("1", ""), ("2", "coder")]


def test_a_setting_that_is_given_again_keeps_the_others(tmp_path):
    task(tmp_path)
    with scripted() as model:
        model.replies = [says(json.dumps(FINISH))]
        given = {"root": tmp_path, "models": [model.model], "max_tokens": 99}
        path = skillbench.score(**given, temperature=0.5, repeats=2)
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
        skillbench.score(**given, resume=path)
    assert column(rows(path), "temperature") == [("0.5",)] * 2


def test_rows_from_another_back_end_are_not_added_to(unfinished, tmp_path):
    on_a_cluster = unfinished.read_text().replace(",127.0.0.1,", ",cuda,")
    unfinished.write_text(on_a_cluster)
    with pytest.raises(SkillbenchError, match="ran on the back end cuda"):
        skillbench.score(root=tmp_path, resume=unfinished)
    assert unfinished.read_text() == on_a_cluster


@pytest.mark.parametrize(
    ("old", "new"),
    [("artifact check failed", "x" * 200_000), (",1,", f",{'1' * 5000},")],
    ids=["text", "number"],
)
def test_a_huge_cell_is_refused(unfinished, tmp_path, old, new):
    edited = unfinished.read_text().replace(old, new, 1)
    unfinished.write_text(edited)
    assert "has been edited" in cli(tmp_path, "score", "--resume", unfinished, code=2).stderr
    assert unfinished.read_text() == edited


@pytest.mark.parametrize(("outcome", "sittings"), [("failed", 2), ("error", 1)])
def test_mending_an_error_is_no_new_sitting(tmp_path, outcome, sittings):
    task(tmp_path)
    path = skillbench.score(root=tmp_path, agents=["noop"], repeats=2)
    header, first, second = path.read_text().splitlines(keepends=True)
    path.write_text(header + first + second.replace(",failed,", ",error,") * (outcome == "error"))
    found = rows(skillbench.score(root=tmp_path, resume=path, no_cache=True))
    assert (len(found), len(set(column(found, "sitting")))) == (2, sittings)


@pytest.mark.parametrize("edit", [("a.txt", "b.txt"), ("tidy", "neat")])
def test_an_edited_rule_is_refused(tmp_path, edit):
    rule = '[[rule]]\nname = "tidy"\ntype = "artifact"\nexists = "a.txt"\n'
    for name in ("one", "two"):
        task(tmp_path, name=name)
    write(tmp_path, {".bench/rules.toml": rule})
    path = skillbench.score(root=tmp_path, agents=["noop"], budget=0.0001)
    write(tmp_path, {".bench/rules.toml": rule.replace(*edit)})
    with pytest.raises(SkillbenchError, match=r"the rule '(tidy|neat)' has been edited"):
        skillbench.score(root=tmp_path, resume=path)
    write(tmp_path, {".bench/rules.toml": f"# A comment changes no rule.\n{rule}"})
    assert len(rows(skillbench.score(root=tmp_path, resume=path))) == 2
