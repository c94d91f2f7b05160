import pytest
from click.testing import CliRunner

import skillbench
from skillbench.cli import main
from skillbench.commands.demo import build_sample

from helpers import cli, column, git, rows, write
from scripted import says, scripted


def test_the_demo_on_the_real_model(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("skillbench.commands.demo.MAX_TOKENS", 24)  # this model rambles on
    done = CliRunner().invoke(main, ["demo", "--out", str(tmp_path / "demo"), "--model", tiny.name])
    assert done.exit_code == 0, done.output
    found, sample = rows(done), tmp_path / "demo/pantry"
    assert [row["arm"] for row in found] == ["none", "careful-fix"] * 6
    assert all(int(row["output_tokens"]) > 0 for row in found)
    assert not [row for row in found if row["outcome"] == "error"]
    assert git(sample, "rev-list", "--count", "HEAD") == "12"
    assert git(sample, "status", "-s") == "?? .bench/"


def test_a_model_that_knows_the_fixes_passes_the_demo(tmp_path):
    sample = tmp_path / "pantry"
    build_sample(sample)
    tasks = sorted(
        skillbench.mine(sample, miner="replay", root=sample).tasks, key=lambda t: (t.size, t.id)
    )
    shown = (skillbench.show(task.id, suite=sample / ".bench/tasks") for task in tasks)
    fixes = [text.partition("== true fix ==")[2] for text in shown]
    with scripted() as model:
        model.replies = [says(reply) for fix in fixes for reply in ("I can't.", fix)]
        csv = skillbench.demo(tmp_path, model=model.model)
    assert (
        column(rows(csv), "arm", "outcome") == [("none", "failed"), ("careful-fix", "passed")] * 6
    )
    (pair,) = skillbench.compare(csv).pairs
    assert pair.difference == 100


def test_the_demo_leaves_other_folders_alone(tmp_path):
    write(tmp_path, {"pantry/mine.txt": "Mine."})
    with pytest.raises(skillbench.SkillbenchError, match="not the sample"):
        skillbench.demo(tmp_path)


def test_show_lists_and_prints_tasks(calc):
    listing = cli(calc.path, "show").stdout.splitlines()
    assert [line.split()[0] for line in listing] == [calc.add, calc.sign]
    shown = cli(calc.path, "show", calc.add).stdout
    assert "== statement ==\nMake add add" in shown
    assert "-    return a - b\n+    return a + b" in shown
