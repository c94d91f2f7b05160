"""The real harnesses, in the real sandbox, on a model that follows a script."""

import json
import os
import shutil
from pathlib import Path

import pytest

import skillbench
from skillbench.agents.external.adapter import SHIPPED, Adapters

from helpers import column, rows, skill, task, traces, write
from scripted import READ, WRITTEN, says, scripted, use

IN_CI = ("copilot-cli", "claude-code", "codex", "opencode")
APP, GONE = "/sandbox/tree/app.py", "/sandbox/tree/gone.py"
LOAD, EDIT = "cat .agents/skills/careful/SKILL.md", "sed -i s/1/2/ app.py"
CHECK = "python -c 'import app, pytest; print(app.x * 21)'; exit 3"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def block(command):
    return says(f"Done.\n```mswea_bash_command\n{command}\n```")


# Each loads the skill, edits a file, and runs a command that fails. Some also make a bad call.
SCRIPTS = {
    "copilot-cli": [
        use("skill", skill="careful"),
        use("view", path=GONE),
        use("edit", path=APP, old_str="1", new_str="2"),
        use("bash", command=CHECK, description="Check"),
        says("Done."),
    ],
    "claude-code": [
        use("Skill", skill="careful"),
        says("", ("Read", {"file_path": GONE}), ("Read", {"file_path": APP})),
        use("Edit", file_path=APP, old_string="1", new_string="2"),
        use("Bash", command=CHECK),
        says("Done."),
    ],
    "opencode": [
        use("skill", name="careful"),
        says("", ("read", {"filePath": GONE}), ("read", {"filePath": APP})),
        use("edit", filePath=APP, oldString="1", newString="2"),
        use("bash", command=CHECK),
        says("Done."),
    ],
    "codex": [*(use("exec_command", cmd=line) for line in (LOAD, EDIT, CHECK)), says("Done.")],
    "mini-swe-agent": [says("Hm."), *map(block, [LOAD, EDIT, CHECK, SUBMIT])],
    "mini-swe-agent-tools": [
        *(use("bash", command=line) for line in (LOAD, EDIT, CHECK)),
        says("Done.", ("bash", {"command": SUBMIT})),
    ],
    "aider": [says("Please add app.py to the chat."), says("Done.\n\napp.py\n```\nx = 2\n```")],
}
CALLS = {
    "copilot-cli": "skill !read edit run finish",
    "claude-code": "skill !read read edit run finish",
    "opencode": "skill !read read edit run finish",
    "codex": "run run run finish",
    "mini-swe-agent": "!invalid run run run finish",
    "mini-swe-agent-tools": "run run run finish",
    "aider": "edit finish",
}
OWN_SETTINGS = {"claude-code": {"thinking"}, "codex": {"prompt_cache_key"}}


def harnesses(*names):
    def case(name):
        adapter = Adapters({}).find(name)[1]
        is_missing = not all(map(shutil.which, [adapter.program, *adapter.needs]))
        is_missing &= not ("CI" in os.environ and name in IN_CI)
        return pytest.param(name, marks=pytest.mark.skipif(is_missing, reason="not installed"))

    return pytest.mark.parametrize("name", list(map(case, names)))


@pytest.fixture
def model(sandbox):
    with scripted() as state:
        yield state


@harnesses(*SHIPPED)
def test_it_loads_a_skill_and_edits_a_file(name, model, tmp_path):
    order = (
        [] if name == "aider" else [{"order": ["skill careful", "change app.py", "run *exit 3"]}]
    )
    files = {
        "workspace/app.py": "x = 1\n",
        "workspace/.opencode/notes.txt": "OpenCode adds to this folder.",
        "hidden/test_app.py": "import app\ndef test_x():\n    assert app.x == 2\n",
    }
    task(tmp_path, {"type": "tests"}, *order, files=files)
    model.replies = list(SCRIPTS[name])
    given = {"agents": [name], "models": [model.model], "context": 64_000, "arms": ["careful"]}
    path = skillbench.score(root=tmp_path, skills=[skill(tmp_path)], **given)
    (row,), (trace,) = rows(path), traces(path)
    if folder := os.environ.get("SKILLBENCH_RECORD"):
        Path(folder, f"{name}.txt").write_text(trace["log"])

    turns = len(SCRIPTS[name])
    assert column([row], "outcome", "setback", "skills_loaded", "agent") == [
        ("passed", "", "careful", name)
    ], row["detail"]
    assert (row["prompt_tokens"], row["output_tokens"]) == (str(READ * turns), str(WRITTEN * turns))
    assert row["agent_version"].count(".") == 2
    assert " ".join("!" * (not c["ok"]) + c["tool"] for c in trace["calls"]) == CALLS[name]
    assert [call["changed"] for call in trace["calls"] if call["changed"]] == [["app.py"]]
    assert trace["reply"].startswith("Done.")
    assert name == "aider" or "42" in trace["calls"][-2]["result"]
    (patch,) = path.with_suffix("").glob("*/*.patch")
    assert patch.read_text().count("diff --git") == 1
    assert {body["model"] for body in model.heard} == {"coder"}
    assert json.loads(row["sent"]).keys() >= OWN_SETTINGS.get(name, set())
    assert name != "claude-code" or int(row["max_tokens"]) == model.heard[-1]["max_tokens"] > 16_000


@harnesses(*sorted(SHIPPED.keys() - {"mini-swe-agent-tools"}))
def test_it_gets_the_custom_agent_and_instructions_and_none_of_the_users(
    name, model, tmp_path, monkeypatch
):
    for folder in (".agents", ".claude", ".copilot"):
        skill(tmp_path / "home" / folder / "skills", "private-habit")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    terse = "---\nname: Terse One\nmodel: another\n---\nSay {url} as little as a stone.\n"
    write(tmp_path, {"terse.agent.md": terse, "AGENTS.md": "Mind the gap in the hedge.\n"})
    task(tmp_path, {"reply_contains": "Done"}, statement="/help with $(this) `job` {home}")
    model.replies = SCRIPTS[name][-1:]
    given = {"agents": [f"{name}:{tmp_path}/terse.agent.md"], "arms": ["AGENTS.md"]}
    path = skillbench.score(
        root=tmp_path,
        models=[model.model],
        context=64_000,
        skills=[tmp_path / "AGENTS.md"],
        **given,
    )
    assert column(rows(path), "outcome", "agent", "detail") == [("passed", f"{name}:terse", "")]
    heard = str(model.heard)
    for text in ("Say {url} as little as", "gap in the hedge", "/help with $(this) `job` {home}"):
        assert text in heard
    assert "private-habit" not in heard


@harnesses("claude-code")
def test_a_skill_of_its_own_does_not_stand_in_for_the_arms(name, model, tmp_path):
    task(tmp_path, {"calls": "skill code-review"})
    review = skill(tmp_path, "code-review", "Review $ARGUMENTS with care.")
    model.replies = [use("Skill", skill="code-review", args="it"), says("Done.")] * 2
    path = skillbench.score(
        root=tmp_path, agents=[name], models=[model.model], skills=[review], context=64_000
    )
    assert column(rows(path), "outcome", "skills_loaded") == [
        ("failed", ""),
        ("passed", "code-review"),
    ]


@harnesses("codex")
def test_descriptions_that_are_left_out_draw_a_warning(name, model, tmp_path, caplog):
    task(tmp_path)
    model.replies = [says("Done.")]
    given = {
        "agents": [name],
        "models": [model.model],
        "skills": [skill(tmp_path)],
        "arms": ["careful"],
    }
    for flags, warns in (("[]", True), ('["--disable", "omit_skill_descriptions"]', False)):
        write(tmp_path, {".bench/config.toml": f"[harness.codex]\nextra_arguments = {flags}"})
        caplog.clear()
        assert (
            rows(skillbench.score(root=tmp_path, context=64_000, **given))[0]["outcome"] == "failed"
        )
        assert ("but no description" in caplog.text) == warns
