import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import skillbench
from skillbench import SkillbenchError
from skillbench.integrations.vscode.profile import DATABASE, EVENTS

from helpers import cli, column, git, rows, skill, task, write
from recordings import FIXTURES, PLANNING, RENAMED, TASK, TOO_MANY_FILES, database, project
from scripted import scripted

# The hook runs inside the agent's span, which is written only afterwards.
AT_THE_STOP = "DELETE FROM spans WHERE parent_span_id IS NULL OR name = 'execute_hook Stop'"


@pytest.fixture
def serving(tmp_path):
    """Starts a real `serve`, in front of a model with the name that the recordings have."""
    with scripted("scripted") as model:
        yield lambda **settings: skillbench.serve(
            f"scripted@{model.url}", root=tmp_path, **{"port": 0, "context": 32768} | settings
        )


@pytest.fixture
def set_up(serving, tmp_path):
    root = project(tmp_path / "it's $here")
    with serving() as server:
        defaults = {"root": root, "endpoint": server.url, "folder": tmp_path / "the 'trials' $x"}
        yield lambda **options: skillbench.vscode(**defaults | options)


def folders(setup):
    return [launcher.parent for launcher in setup.launchers]


def replay(folder, name, *statements):
    """Leave what VS Code did."""
    write(folder / "tree", RENAMED)
    database(folder / DATABASE, f"vscode-{name}.sql", *statements)
    shutil.copy(FIXTURES / f"vscode-{name}.jsonl", folder / EVENTS)


def stop(folder):
    """Run the hook as VS Code does, and return what it shows."""
    (hook,) = json.loads((folder / "hooks/grade.json").read_text())["hooks"]["Stop"]
    options = {"cwd": folder / "tree", "env": os.environ | hook["env"], "input": b"{}"}
    answer = json.loads(subprocess.check_output(hook["command"], shell=True, **options))
    assert answer.keys() == {"systemMessage"}
    return answer["systemMessage"]


def header(path):
    return yaml.safe_load(path.read_text().split("---\n")[1])


def test_hooks_fill_one_run(set_up, tmp_path):
    setup = set_up(skills=[PLANNING])
    without, planning = folders(setup)
    assert list(setup.launchers.values()) == [f"{TASK} none #1", f"{TASK} planning #1"]
    assert not (without / "tree/.agents").exists()
    assert (planning / "tree/.agents/skills/planning/SKILL.md").exists()

    replay(planning, "planning", AT_THE_STOP)
    events = (planning / EVENTS).rename(tmp_path / "unflushed")
    threading.Timer(3, events.rename, [planning / EVENTS]).start()
    assert f"{TASK} planning #1: passed" in stop(planning)
    replay(without, "none")
    assert skillbench.import_trace(without) == setup.csv
    write(without / "tree", {"PLAN.md": None, "json.py": "raise SystemExit(2)"})
    assert "already graded, and that stands: failed" in stop(without)

    assert column(rows(setup.csv), "arm", "score", "skills_loaded", "agent_version", "context") == [
        ("planning", "100", "planning", "0.67.0", "32768"),
        ("none", "75", "", "0.67.0", "32768"),
    ]
    assert [(pair.arm, pair.difference) for pair in skillbench.compare([setup.csv]).pairs] == [
        ("planning", 25)
    ]
    assert "+timeout_seconds = 30" in skillbench.show(TASK, run=setup.csv, arm="none")
    assert ".agents" not in next(setup.csv.with_suffix("").glob("*/planning*.patch")).read_text()
    assert "planning" in skillbench.report([setup.csv], out=tmp_path / "report.html").read_text()
    again = skillbench.regrade(setup.csv, root=setup.csv.parent.parent)
    assert sorted(column(rows(again), "arm", "score")) == [("none", "75"), ("planning", "100")]


def test_the_gate_sees_a_drop(set_up, tmp_path):
    runs = [set_up(folder=tmp_path / name) for name in ("before", "after")]
    for setup, name in zip(runs, ["planning", "none"], strict=True):
        replay(*folders(setup), name)
        skillbench.import_trace(*folders(setup))
    baseline = skillbench.baseline(runs[0].csv, root=tmp_path)
    results = [skillbench.gate(setup.csv, baseline=baseline) for setup in runs]
    assert [bool(result) for result in results] == [True, False]
    assert results[1].status == "regression"


def test_an_error_can_be_tried_again_and_a_verdict_cannot(set_up):
    setup = set_up(repeats=2)
    first, second = folders(setup)
    replay(first, "failed")
    replay(second, "none")
    with ThreadPoolExecutor() as windows:
        assert set(windows.map(skillbench.import_trace, [first, second])) == {setup.csv}
    assert sorted(column(rows(setup.csv), "repeat", "outcome")) == [("1", "error"), ("2", "failed")]
    with pytest.raises(SkillbenchError, match="has its verdict"):
        skillbench.vscode(again=second)

    write(first, {"notes.md": "Mine.", "extensions/theirs": ""})
    skillbench.vscode(again=first)
    assert (first / "notes.md").exists()
    assert not (first / "extensions").exists()
    assert git(first / "tree", "status", "--porcelain") == ""
    with pytest.raises(SkillbenchError, match="recorded no answer"):
        skillbench.import_trace(first)
    replay(first, "planning")
    skillbench.import_trace(first)
    assert column(rows(setup.csv), "repeat", "outcome") == [("2", "failed"), ("1", "passed")]


def test_an_import_cannot_take_a_trials_place(set_up):
    setup = set_up()
    options = {"task": TASK, "workspace": folders(setup)[0] / "tree", "into": setup.csv}
    with pytest.raises(SkillbenchError, match="is not from an import"):
        skillbench.import_trace(FIXTURES / "copilot.jsonl", **options)


def test_any_trace_can_take_its_pin_from_serve(serving, tmp_path):
    write(project(tmp_path) / "left", RENAMED)
    options = {"task": TASK, "workspace": tmp_path / "left", "root": tmp_path}
    with serving(temperature=0.5) as server:
        csv = skillbench.import_trace(FIXTURES / "copilot.jsonl", endpoint=server.url, **options)
    assert column(rows(csv), "outcome", "temperature", "context") == [("passed", "0.5", "32768")]


def test_running_out_of_steps_is_the_agents_own_limit(set_up, tmp_path):
    write(project(tmp_path / "root"), {".bench/config.toml": "[agent]\nmax_steps = 1\n"})
    (folder,) = folders(set_up(root=tmp_path / "root"))
    replay(folder, "failed")
    write(folder / "tree", {"PLAN.md": None})
    git(folder / "tree", "checkout", "client.py", "README.md")
    assert column(rows(skillbench.import_trace(folder)), "outcome") == [("limit",)]


def test_too_many_changes_in_our_own_folder_are_the_agents(set_up):
    (folder,) = folders(set_up())
    replay(folder, "none")
    write(folder / "tree", TOO_MANY_FILES)
    assert column(rows(skillbench.import_trace(folder)), "outcome") == [("limit",)]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("scripted", "gpt-9", "asked gpt-9, but .* serves scripted"),
        ("Rename the setting", "Hello", "has not been given the task"),
    ],
)
def test_another_model_or_prompt_gives_no_row(set_up, old, new, complaint):
    setup = set_up()
    change = f"UPDATE span_attributes SET value = replace(value, '{old}', '{new}')"
    replay(*folders(setup), "none", change)
    with pytest.raises(SkillbenchError, match=complaint):
        skillbench.import_trace(*folders(setup))
    assert rows(setup.csv) == []


def test_what_changed_since_the_set_up_is_named(serving, tmp_path):
    root, careful = project(tmp_path / "root"), skill(tmp_path)
    with serving() as server:
        options = {"root": root, "endpoint": server.url, "folder": tmp_path / "trials"}
        without, with_skill = folders(skillbench.vscode(skills=[careful], **options))
        replay(without, "none")
        replay(with_skill, "none")
        skill(tmp_path, body="Otherwise.")
        with pytest.raises(SkillbenchError, match="The skill careful has changed"):
            skillbench.import_trace(with_skill)
    assert "Not graded. `skillbench serve` does not answer" in stop(without)
    port = int(server.url.removesuffix("/v1").rpartition(":")[2])
    with serving(port=port, temperature=0.5), pytest.raises(SkillbenchError, match="The pin at"):
        skillbench.import_trace(without)


def test_a_mined_task_hides_its_fix_and_can_run_its_tests(set_up, calc):
    (folder,) = folders(set_up(root=calc.path, tasks=[calc.add]))
    tree = folder / "tree"
    assert git(tree, "rev-list", "--all", "--count") == "1"
    assert {path.name for path in tree.iterdir()}.isdisjoint([".bench", ".claude", "AGENTS.md"])
    assert "a - b" in (tree / "src/calc/__init__.py").read_text()
    assert "Make add add" in (folder / "profile/User/prompts/task.prompt.md").read_text()

    settings = json.loads((folder / "profile/User/settings.json").read_text())
    env = settings["terminal.integrated.env.linux"]
    env["PATH"] = env["PATH"].replace("${env:PATH}", os.defpath)
    done = subprocess.run("python -m pytest -q", shell=True, cwd=tree, env=env, capture_output=True)
    assert b" passed" in done.stdout, done

    # Whatever the agent installs goes into the trial's own copy of the environment.
    write(tree, {"test_where.py": "import sys\ndef test(): print('prefix', sys.prefix)"})
    done = subprocess.run("pytest -s", shell=True, cwd=tree, env=env, capture_output=True)
    assert f"prefix {folder}/environment/1".encode() in done.stdout, done


def test_your_custom_agent_is_pinned_and_must_be_the_one_that_ran(set_up, tmp_path):
    write(tmp_path, {"mine.agent.md": "---\nmodel: GPT-9\ntools: [read]\n---\nOnly ever look.\n"})
    setup = set_up(agent=tmp_path / "mine.agent.md")
    (folder,) = folders(setup)
    agent = header(folder / "profile/User/prompts/skillbench.agent.md")
    (group,) = json.loads((folder / "profile/User/chatLanguageModels.json").read_text())
    (model,) = group["models"]
    assert (agent["model"], agent["tools"]) == (f"{model['name']} ({group['vendor']})", ["read"])
    assert (model["id"], model["maxInputTokens"] + model["maxOutputTokens"]) == ("scripted", 32768)
    replay(folder, "none")
    assert column(rows(skillbench.import_trace(folder)), "outcome", "detail") == [
        ("error", "The model was not sent the custom agent skillbench.")
    ]


def test_instructions_and_forced_skills_go_where_they_are_read(set_up, tmp_path):
    write(tmp_path, {"AGENTS.md": "Be brief.\n"})
    task(tmp_path / "other", files={"workspace/AGENTS.md": "Ours.\n"}, force_skills=True)
    setup = set_up(root=tmp_path / "other", skills=[tmp_path / "AGENTS.md", skill(tmp_path)])
    _, instructed, careful = folders(setup)
    assert (instructed / "tree/AGENTS.md").read_text() == "Ours.\n\nBe brief.\n"
    assert "zebra" in (careful / "profile/User/prompts/task.prompt.md").read_text()


def test_the_statement_is_given_as_it_was_written(set_up, tmp_path):
    task(tmp_path / "other", statement="- Do this.\n- Then that.")
    (folder,) = folders(set_up(root=tmp_path / "other"))
    prompt = (folder / "profile/User/prompts/task.prompt.md").read_text()
    assert prompt.endswith("---\n- Do this.\n- Then that.\n")


def test_a_set_up_that_cannot_work_writes_nothing(set_up, serving, tmp_path):
    root = project(tmp_path / "root")
    with serving(context=4096) as small, scripted() as stranger:
        for options, complaint in [
            ({"folder": root / "trials"}, "would find the answers"),
            ({"folder": tmp_path}, "exists"),
            ({"endpoint": small.url}, "a larger --context"),
            ({"endpoint": stranger.url}, "`skillbench serve` does not answer"),
            ({"repeats": 0}, "`repeats`"),
            ({"repeats": 501}, "over 500 trials"),
            ({"again": root}, "Leave out the other options"),
        ]:
            with pytest.raises(SkillbenchError, match=complaint):
                set_up(root=root, **options)
    assert [path.name for path in root.iterdir()] == [".bench"]


def test_the_command_prints_scripts_that_open_each_trial(serving, tmp_path):
    root, trials = project(tmp_path / "root"), tmp_path / "a 'b' $c"
    with serving() as server:
        done = cli(root, "vscode", "--endpoint", server.url, "--folder", trials)
    line, csv = done.stdout.splitlines()
    opened = subprocess.check_output(line.replace("  #", " echo #"), shell=True, text=True)
    folder = trials / "1"
    expected = (
        f"--user-data-dir {folder}/profile --extensions-dir {folder}/extensions {folder}/tree"
    )
    assert (opened.strip(), rows(Path(csv))) == (expected, [])
