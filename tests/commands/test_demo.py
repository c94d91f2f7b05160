import pytest
from click.testing import CliRunner

import skillbench
from skillbench.cli import main
from skillbench.commands.demo import SUBJECT, build_sample

from helpers import cli, git, rows, write


def test_the_demo_on_the_real_model(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("skillbench.commands.demo.MUTANTS", 8)  # the last is in `convert.py`
    done = CliRunner().invoke(main, ["demo", "--out", str(tmp_path / "demo"), "--model", tiny.name])
    assert done.exit_code == 0, done.output
    found, sample = rows(done), tmp_path / "demo/pantry"
    assert [row["arm"] for row in found] == ["none"] * 6 + ["conversions"] * 6
    assert all(int(row["output_tokens"]) > 0 for row in found)
    assert not [row for row in found if row["outcome"] == "error"]
    assert git(sample, "rev-list", "--count", "HEAD") == "12"
    assert git(sample, "status", "-s") == "?? .bench/"


def test_the_demo_leaves_other_folders_alone(tmp_path):
    write(tmp_path, {"pantry/mine.txt": "Mine."})
    with pytest.raises(skillbench.SkillbenchError, match="not the sample"):
        skillbench.demo(tmp_path)


def test_the_demo_says_when_its_folder_holds_an_older_sample(tmp_path):
    build_sample(tmp_path / "pantry")
    (tmp_path / "pantry" / SUBJECT).unlink()
    with pytest.raises(skillbench.SkillbenchError, match="older sample"):
        skillbench.demo(tmp_path)


def test_show_lists_and_prints_tasks(calc):
    listing = cli(calc.path, "show").stdout.splitlines()
    assert [line.split()[0] for line in listing] == [calc.add, calc.sign]
    shown = cli(calc.path, "show", calc.add).stdout
    assert "== statement ==\nMake add add" in shown
    assert "-    return a - b\n+    return a + b" in shown
