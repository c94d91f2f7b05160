"""A harness of the user's own, and all that can go wrong around one."""

import json
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.agents.external.adapter import SHIPPED, Adapters, HarnessOutput
from skillbench.agents.external.attribution import credit_observed
from skillbench.agents.external.briefing import is_named, is_quoted, is_quoted_whole
from skillbench.agents.external.process import FileChangeTracker
from skillbench.skills.skill import load_skill
from skillbench.storage import cache_dir
from skillbench.tasks.trace import Call

from helpers import COMMAND, cli, column, needs, rows, skill, task, traces, write
from scripted import HANG, rendered, says, scripted, use

RECORDED = Path(__file__).parent.parent / "fixtures/harnesses"
OUTPUTS = {name: Adapters({}).find(name)[1].output for name in SHIPPED}
KEY = "sk-a-key-of-some-length"
TOY = """\
import json, os, subprocess, sys, urllib.request
if "--version" in sys.argv:
    sys.exit(print("Warning: Python 3.0 is old\\ntoy", os.environ.get("VERSION", "1.2.3")))
subprocess.run(os.environ.get("BEFORE", ""), shell=True)
tools = [{"function": {"name": name, "parameters": {"required": [key]}}}
         for name, key in (("bash", "command"), ("skill", "name"))]
messages = [{"role": "user", "content": sys.stdin.read()}]
while True:
    body = {"messages": messages, "temperature": 2, "tools": tools * ("--no-tools" not in sys.argv)}
    url = os.environ["URL"] + "/chat/completions"
    answer = urllib.request.urlopen(url, json.dumps(body).encode())
    messages.append(json.load(answer)["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        sys.exit(int(os.environ.get("EXIT", 0)))
    for call in messages[-1]["tool_calls"]:
        command = json.loads(call["function"]["arguments"]).get("command", "echo It broke")
        said = subprocess.getoutput(command)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": said})
"""
WORK, DONE = use("bash", command="touch done.txt"), says("Done.")


@pytest.fixture
def toy(sandbox, tmp_path, monkeypatch):
    """`score` takes the model's replies, and changes to the toy's adapter and to `[agent]`."""
    monkeypatch.setenv("SKILLBENCH_API_KEY", KEY)
    write(tmp_path, {"bin/toy": f"#!{sys.executable}\n{TOY}".encode()})
    (tmp_path / "bin/toy").chmod(0o755)
    task(tmp_path)

    def configure(env=None, agent=None, others=None, **adapter):
        own = {"program": "bin/toy", "skills": "catalog", "env": {"URL": "{url}"} | (env or {})}
        config = {"harness": {"toy": own | adapter} | (others or {}), "agent": agent or {}}
        write(tmp_path, {".bench/config.toml": tomli_w.dumps(config).encode()})

    def score(*replies, **options):
        model.replies = list(replies)
        given = {"root": tmp_path, "agents": ["toy"], "models": [model.model]}
        return skillbench.score(**given | options)

    with scripted() as model:
        configure()
        yield SimpleNamespace(configure=configure, score=score, model=model)


def running(text):
    return [
        p for p in psutil.process_iter(["cmdline"]) if text in " ".join(p.info["cmdline"] or [])
    ]


def test_two_versions_are_two_arms_beside_a_built_in_agent(toy, tmp_path):
    toy.configure(others={"toy@old": {"extends": "toy", "env": {"VERSION": "0.9.0-beta.1"}}})
    path = toy.score(WORK, DONE, DONE, agents=["toy", "toy@old", "noop"])
    found = rows(path)
    assert column(found, "arm", "agent_version", "outcome", "tool_sequence", "pinned") == [
        ("toy", "1.2.3", "passed", "run finish", "false"),
        ("toy@old", "0.9.0-beta.1", "failed", "finish", "false"),
        ("noop", "", "failed", "", ""),
    ]
    pair, _ = skillbench.compare([path], against="toy@old").pairs
    assert (pair.arm, pair.difference, pair.differs_in) == ("toy", 100, ("harness",))
    assert "touch done.txt" in skillbench.show("job", run=path, arm="toy")
    assert column(
        rows(skillbench.regrade(path, root=tmp_path)), "outcome", "agent_version"
    ) == column(found, "outcome", "agent_version")


def test_its_own_copy_of_the_project_runs_but_cannot_be_read(toy, calc, tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    site = next(tmp_path.glob("own/lib/*/site-packages"))
    write(site, {"calc/__init__.py": "def add(a, b):\n    'The fix.'\n    return a + b"})
    needing = f"#!{tmp_path}/own/bin/python\nimport calc; assert calc.add(1, 2) == 3\n{TOY}"
    write(tmp_path, {"bin/toy": needing.encode()})
    toy.configure(program=str(tmp_path / "bin/toy"))
    (tmp_path / ".bench/config.toml").rename(calc.path / ".bench/config.toml")
    search = f"grep -rs 'The fix' {site} {cache_dir()}/environments/*/calc; echo searched"
    path = toy.score(use("bash", command=search), DONE, root=calc.path, tasks=[calc.add])
    assert [trace["calls"][0]["result"] for trace in traces(path)] == ["searched"]


def test_a_command_cannot_copy_the_fix_from_an_opened_environment(sandbox, calc, tmp_path):
    copy = tmp_path / "tools/agent/lib/python3.12/site-packages/calc/__init__.py"
    write(copy.parent, {copy.name: (calc.path / "src/calc/__init__.py").read_text()})
    write(calc.path, {".bench/config.toml": f"[agent]\nread = ['{tmp_path}/tools']"})
    run = skillbench.score(root=calc.path, tasks=[calc.add], agent_cmd=f"cp {copy} src/calc; true")
    assert column(rows(run), "failure_mode") == [("no edit",)]


@needs("node")
def test_a_node_harness_cannot_read_its_copy_of_the_project(toy, tmp_path):
    script = "#!/usr/bin/env node\nconsole.log('1.0.0', require('fs').readdirSync(%r))"
    copy = tmp_path / "node_modules/toy/node_modules/app"
    write(copy, {"fixed.js": "", "../../cli.js": script % str(copy)})
    (copy / "../../cli.js").chmod(0o755)
    files = {"workspace/package.json": '{"name": "app", "scripts": {"test": "node --test"}}'}
    task(tmp_path, files=files | {"workspace/a.test.js": ""})
    toy.configure(program="node_modules/toy/cli.js")
    assert traces(toy.score())[0]["log"] == "1.0.0 []\n"


def test_it_fixes_a_mined_task(toy, calc):
    toy.configure(program=str(calc.path.parent / "bin/toy"))
    (calc.path.parent / ".bench/config.toml").rename(calc.path / ".bench/config.toml")
    fix = "sed -i 's/a - b/a + b/' src/calc/__init__.py"
    fix += "; python -c 'import calc; print(calc.add(40, 2))'"
    path = toy.score(use("bash", command=fix), DONE, root=calc.path, tasks=[calc.add])
    ((call, _),) = [trace["calls"] for trace in traces(path)]
    assert (rows(path)[0]["outcome"], call["result"], call["changed"]) == (
        "passed",
        "42",
        ["src/calc/__init__.py"],
    )


def test_it_reaches_the_proxy_alone_and_never_sees_the_key(toy, tmp_path):
    look = f"env; python3 -c \"import urllib.request as u; u.urlopen('{toy.model.url}/models')\""
    path = toy.score(use("bash", command=look), says(f"The key is {KEY}."))
    assert "Connection refused" in traces(path)[0]["calls"][0]["result"]
    assert toy.model.headers["Authorization"] == f"Bearer {KEY}"
    assert [
        p for p in path.parent.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()
    ] == []


OVERFLOW = (400, '{"error": {"message": "It exceeds the available context size"}}')
BUSY, JSON = (429, "Wait."), "application/json"
LINGER, LONG = {"BEFORE": "setsid sleep 987 &"}, use("bash", command="sleep 987")


def _slow_fault(body):
    time.sleep(0.7)
    return 500, "Try again."


def _thought(tokens, cut=False):
    whole, _ = rendered("completions", says(cut=True) if cut else use("bash", command="ls"))
    whole["usage"]["completion_tokens_details"] = {"reasoning_tokens": tokens}
    return 200, json.dumps(whole)


@pytest.mark.parametrize(
    ("setup", "replies", "outcome", "mode", "detail"),
    [
        ({"env": {"EXIT": "9"} | LINGER}, [WORK, DONE], "error", "agent crashed", "exit code 9"),
        ({"env": {"URL": "x{url}"}}, [DONE], "error", "agent crashed", "unknown url type"),
        (
            {"env": {"BEFORE": "sleep 987"}, "agent": {"timeout": 0.5}},
            [DONE],
            "error",
            "model not asked",
            "stopped after",
        ),
        ({}, [WORK, (500, "Out of memory")], "error", "engine failed", "Out of memory"),
        ({}, [(200, '{"choices": [')], "error", "engine failed", "Expecting value"),
        ({}, [OVERFLOW], "error", "context too small", "Raise --context"),
        ({}, [use("bash", command="ls"), OVERFLOW], "limit", "prompt too long", ""),
        ({"env": {"EXIT": "1"}}, [says("I", cut=True)], "limit", "reply cut off", ""),
        ({}, [says("", ("bash", "{nonsense"))], "failed", "unreadable reply", ""),
        ({"agent": {"max_steps": 2}}, [use("bash", command="ls")], "limit", "out of steps", "2"),
        (
            {"agent": {"max_output_tokens": 7}},
            [use("bash", command="ls")],
            "limit",
            "out of tokens",
            "",
        ),
        (
            {"agent": {"timeout": 2}},
            [use("bash", command="sleep 987")],
            "limit",
            "agent timed out",
            "",
        ),
        ({"agent": {"timeout": 2}}, [(*BUSY, JSON, 700), LONG], "limit", "agent timed out", ""),
        ({"agent": {"timeout": 2}}, [(*BUSY, JSON, 2500), WORK, DONE], "passed", "", ""),
        ({"agent": {"timeout": 2}}, [_slow_fault, LONG], "error", "engine failed", "again"),
        ({}, [_thought(7, cut=True)], "error", "thinking cut off", "--max-tokens"),
        (
            {"agent": {"max_output_tokens": 7}},
            [_thought(6), DONE],
            "failed",
            "artifact check failed",
            "",
        ),
        ({"agent": {"max_steps": 1}}, [WORK], "passed", "", ""),
    ],
)
def test_only_the_models_own_faults_count_against_it(toy, setup, replies, outcome, mode, detail):
    toy.configure(**setup)
    (row,) = rows(toy.score(*replies))
    assert (row["outcome"], row["failure_mode"]) == (outcome, mode), row["detail"]
    assert detail in row["detail"]
    assert (row["score"] == "") == (outcome == "error")
    assert not running("sleep 987")


def test_an_endpoint_that_never_answers_is_no_time_out_of_the_agents(toy, monkeypatch):
    # No setting shortens these, and four tries would take 40 minutes.
    monkeypatch.setattr("skillbench.models.client.REQUEST_SECONDS", 0)
    monkeypatch.setattr("skillbench.models.client.RETRIES", 0)
    toy.configure(agent={"timeout": 2})
    (row,) = rows(toy.score(HANG))
    assert column([row], "outcome", "failure_mode", "score") == [("error", "engine failed", "")]
    assert "timed out" in row["detail"]


def test_a_skill_counts_once_the_model_has_seen_it(toy, tmp_path):
    given = {"skills": [skill(tmp_path)], "arms": ["careful"]}
    quiet, read = (
        use("bash", command=f"cat .agents/skills/*/SKILL.md {end}") for end in (">copy", "")
    )
    path = toy.score(quiet, read, DONE, **given)
    assert [call["loaded"] for call in traces(path)[0]["calls"]] == [[], ["careful"], []]
    path = toy.score(DONE, force_skills=True, **given)
    assert column(rows(path), "skill_in", "skills_loaded") == [("user", "careful")]


def test_a_skill_that_never_arrives_is_an_error(toy, tmp_path):
    def outcome(*replies, name="careful"):
        path = toy.score(*replies, skills=[tmp_path / name], arms=[name])
        return column(rows(path), "outcome", "detail")[0]

    skill(tmp_path)
    assert outcome(use("skill", name="careful"), WORK, DONE) == (
        "error",
        "The model was not sent the skill careful (It broke).",
    )
    assert outcome(use("skill", skill="careful"), WORK, DONE) == ("passed", "")  # the model's slip
    toy.configure(skills="native", instructions_file="TOY.md")  # but it reads neither
    assert outcome(WORK, DONE)[1].startswith("The model was not sent the skill careful, which")
    write(tmp_path, {"AGENTS.md": "Mind the gap."})
    assert outcome(WORK, DONE, name="AGENTS.md")[0] == "error"


def test_of_commands_side_by_side_the_one_that_writes_is_credited(toy):
    commands = ["cat done.txt", "python3 -V", "echo x >done.txt", "pytest done.txt"]
    path = toy.score(says("", *(("bash", {"command": line}) for line in commands)), DONE)
    assert [call["changed"] for call in traces(path)[0]["calls"]] == [[], [], ["done.txt"], [], []]


def run(command):
    return Call(tool="run", arguments={"command": command})


EDIT_A, EDIT_B = (Call(tool="edit", arguments={"path": path}) for path in ("a.py", "b.py"))
PATCH_A = Call(tool="edit", arguments={"input": "*** Update File: a.py\n*** End Patch"})


@pytest.mark.quick
@pytest.mark.parametrize(
    ("calls", "authors"),
    [
        ([EDIT_A, run("rm a.py"), EDIT_A], [0, 2]),
        ([run("python fix.py"), PATCH_A], [1]),
        ([run("python fix.py"), Call(tool="mcp_format", arguments={"file": "a.py"})], [1]),
        ([run("python fix.py"), Call(tool="task", arguments={"prompt": "Mend:\na.py"})], [1]),
        ([run("python a.py"), run("grep -l x * | xargs sed -i s/x/y/")], [1]),
        ([run("cat a.py"), run("pytest")], [1]),
        ([Call(tool="sql", arguments={"query": "SELECT 1"}), run("pytest")], [1]),
        ([EDIT_B, Call(tool="task")], [1]),
        ([EDIT_B, run("git commit -a")], [1]),
        ([Call(tool="read", arguments={"path": "a.py"})], [1]),  # an `edit` is added
    ],
)
def test_a_change_that_was_seen_always_gets_an_author(calls, authors):
    credited = credit_observed(calls, ["a.py"])
    assert [number for number, call in enumerate(credited) if call.changed] == authors


def test_a_cluster_runs_it(toy, cluster):
    cluster.add_worker()
    path = toy.score(WORK, DONE, scheduler=cluster.address)
    assert column(rows(path), "outcome", "agent_version") == [("passed", "1.2.3")]


def test_a_call_that_lacks_an_argument_did_nothing(toy, tmp_path):
    task(tmp_path, {"calls": "run pytest"})
    assert rows(toy.score(use("bash", cmd="pytest"), DONE))[0]["outcome"] == "failed"


def test_loading_one_placebo_loads_no_other(toy, tmp_path):
    for name in ("first", "second"):
        skill(tmp_path / "set", name, "Think hard. " * 40)
    given = {"skills": [tmp_path / "set"], "placebo": True, "arms": ["placebo"]}
    path = toy.score(use("bash", command="cat .agents/skills/second/*"), DONE, **given)
    assert rows(path)[0]["skills_loaded"] == "second"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("body", "sent", "opening", "whole"),
    [
        ("Fix issue $ARGUMENTS with care.", "1\\tFix issue 12 with care.", True, True),
        ("<!-- For our own eyes. -->\nSee: !`git status`", "See: clean", True, True),
        ("Read first.\nThen write it.", "a.md:1:Read first.", False, False),
        ("Be brief.\n" * 200 + "Be kind.\n" * 200, "Be brief.", True, False),
        ("!!!", "Anything", False, False),
    ],
)
def test_text_is_known_again_as_a_harness_passes_it_on(body, sent, opening, whole):
    assert (is_quoted(body, sent), is_quoted_whole(body, sent)) == (opening, whole)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Skills:\n- careful\n- other", True),
        ("- careful: (file: r1/careful/SKILL.md)", True),
        ("Additional skills available (invoke by name): a, careful, b", True),
        ("- careful: One of the harness's own.", False),
        ("Be careful", False),
    ],
)
def test_a_skill_may_be_listed_by_name_alone(tmp_path, text, found):
    assert is_named(load_skill(skill(tmp_path) / "SKILL.md"), text) == found


def test_smoke_and_triggers_take_it(toy, tmp_path):
    given = {"root": tmp_path, "agent": "toy", "model": toy.model.model}
    toy.model.replies = [use("bash", command="echo hello world >hello.txt"), DONE]
    assert skillbench.smoke(repeats=1, **given).now.tool_sequences == {"run finish": 1}
    write(
        skill(tmp_path),
        {"evals/eval_queries.json": '[{"query": "Fix it", "should_trigger": true}]'},
    )
    toy.model.replies = [use("bash", command="cat .agents/skills/careful/SKILL.md"), DONE]
    assert skillbench.triggers(tmp_path / "careful", **given).skills[0].hits == 1
    with pytest.raises(SkillbenchError, match="never chooses a skill"):
        skillbench.triggers(tmp_path / "careful", **given | {"agent": "aider"})


@needs("llama-server")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process(toy, tiny, tmp_path, how):
    toy.configure({"BEFORE": "sleep 986"})
    command = [*COMMAND, "score", "--agent", "toy", "--model", tiny.name]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        while not running("sleep 986"):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        started = psutil.Process(process.pid).children(recursive=True)
        assert "llama-server" in {child.name() for child in started}
        process.send_signal(how)
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@needs("llama-server")
def test_the_pinned_model_answers_it_and_repeats_itself(toy, tiny):
    toy.configure(others={"plain": {"extends": "toy", "arguments": ["--no-tools"]}})
    path = toy.score(models=[tiny.name], agents=["plain", "toy"], repeats=2, max_tokens=8)
    first, refused, second, _ = rows(path)
    assert (first["pinned"], first["model_sha256"], first["output_tokens"]) == (
        "true",
        tiny.pin.sha256,
        "8",
    )
    assert first["engine"].startswith("llama-server ")
    assert (first["output_sha256"], "false") == (second["output_sha256"], second["cached"])
    assert (refused["outcome"], refused["failure_mode"]) == ("error", "model unsuited")


@pytest.mark.parametrize(
    ("setup", "complaint"),
    [
        (
            {"program": "no-such-toy", "install": "get toy"},
            "not installed. Install it with `get toy`",
        ),
        ({"needs": ["no-such-helper"]}, "needs the program `no-such-helper`"),
        ({"env": {"VERSION": "none"}, "version": ["--no-tools"]}, "did not give its version"),
        ({"read": ["gone"]}, "does not exist"),
        ({"argumnets": []}, "did you mean `arguments`"),
        ({"arguments": ["{modle}"]}, "{modle} is not one of"),
        ({"env": {"URL": "here"}}, "put {url} or {origin} in"),
        ({"files": {"../x": ""}}, "relative path"),
        ({"command_pattern": "("}, "no regular expression"),
        ({"extends": "toy"}, "can't extend 'toy'"),
        ({"extends": "tyo"}, "can't extend 'tyo'"),
    ],
)
def test_a_bad_adapter_stops_the_run_before_it_starts(toy, tmp_path, setup, complaint):
    toy.configure(**setup)
    with pytest.raises(SkillbenchError) as caught:
        toy.score(DONE)
    assert complaint in str(caught.value)
    assert not (tmp_path / "results").exists()


def test_what_the_command_line_says(toy, tmp_path):
    assert "claude-code, codex" in cli(tmp_path, "score", "--agent", "claud", code=2).stderr
    write(tmp_path, {".bench/config.toml": "[sandbox]\nenabled = false"})
    assert "--unsandboxed-shell" in cli(tmp_path, "score", "--agent", "claude", code=2).stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-code", HarnessOutput("Done.")),
        ("codex", HarnessOutput("Done.")),
        ("copilot-cli", HarnessOutput(failed=frozenset(["call_2_0"]))),
        ("opencode", HarnessOutput(failed=frozenset(["call_2_0"]))),
        ("mini-swe-agent", HarnessOutput()),
        ("aider", HarnessOutput()),
    ],
)
def test_recorded_output_is_read_whole_or_cut_off(name, expected):
    output, text = OUTPUTS[name], (RECORDED / f"{name}.txt").read_text()
    assert output.read(text) == expected
    for end in range(0, len(text), 97):
        part = output.read(text[:end])
        assert part.failed <= expected.failed
        assert part.reply in ("", expected.reply)


KEYS = st.sampled_from(["type", "data", "result", "item", "text", "part", "info", "is_error"])
LEAVES = KEYS | st.none() | st.booleans() | st.integers() | st.text(max_size=3)


@given(
    st.lists(
        st.recursive(LEAVES, lambda x: st.lists(x) | st.dictionaries(KEYS, x), max_leaves=8),
        max_size=4,
    )
)
def test_any_output_gives_text_or_nothing(events):
    text = "\n".join(map(json.dumps, events))
    for output in OUTPUTS.values():
        read = output.read(text)
        assert {type(value) for value in (read.reply, read.error, *read.failed)} == {str}


@pytest.mark.quick
def test_the_tracker_sees_contents_and_follows_no_link(tmp_path):
    write(tmp_path, {"tree/same": "x", "tree/gone": "x", "tree/mode": "x", "outside/secret": "x"})
    tree = tmp_path / "tree"
    tracker = FileChangeTracker(tree, ["same"], lambda path: path == "litter")
    write(tree, {"same": "x", "gone": None, "a/new": "x", "litter": "x", "__pycache__/x": "x"})
    (tree / "mode").chmod(0o755)
    (tree / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(tree / "pipe")
    assert tracker.changed() == ["a/new", "gone", "link", "mode"]
    assert tracker.changed() == []


def _answer(text="Done.", read=11, written=7):
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": read, "completion_tokens": written}
    return 200, json.dumps({"choices": [choice], "usage": usage})


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (_answer(read=2050), "the server cut a prompt"),
        (_answer("", written=0), "the answer is empty"),
    ],
)
def test_a_servers_fault_is_not_held_against_a_harness(toy, tmp_path, reply, detail):
    task(tmp_path, statement="Do the job. " * 1000)
    (row,) = rows(toy.score(reply))
    assert (row["outcome"], detail in row["detail"]) == ("error", True)


def test_spent_credit_stops_a_harness_and_costs_no_trial(toy, tmp_path):
    with pytest.raises(SkillbenchError, match="Insufficient credits"):
        toy.score(WORK, (402, '{"error": {"message": "Insufficient credits"}}'))
    (path,) = tmp_path.glob("results/*.csv")
    assert rows(path) == []
    assert column(rows(toy.score(WORK, DONE, resume=path)), "outcome") == [("passed",)]


@pytest.mark.parametrize(
    ("given", "sent", "told"),
    [({}, {"temperature": 2}, "none"), ({"temperature": 0.5, "max_tokens": 99}, None, "99")],
)
def test_on_an_endpoint_it_keeps_its_settings_unless_others_are_given(toy, given, sent, told):
    toy.configure(env={"LIMIT": "{max_tokens}"})
    path = toy.score(use("bash", command="echo ${LIMIT-none}"), DONE, **given)
    (row,), sent = rows(path), sent or given
    assert json.loads(row["sent"]) == sent
    assert toy.model.heard[0].keys() == {"model", "messages", "tools", *sent}
    cells = [str(sent.get(key, "")) for key in ("temperature", "max_tokens")]
    assert [row["temperature"], row["max_tokens"]] == cells
    assert traces(path)[0]["calls"][0]["result"] == told


@pytest.mark.parametrize(("read", "outcome"), [(3900, "error"), (7900, "limit")])
def test_an_overflow_is_the_models_only_if_it_had_the_whole_context(toy, read, outcome):
    first, _ = rendered("completions", use("bash", command="ls"))
    first["usage"]["prompt_tokens"] = read
    path = toy.score((200, json.dumps(first)), OVERFLOW, context=8192, max_tokens=1024)
    assert rows(path)[0]["outcome"] == outcome


def test_a_skill_that_fills_the_context_is_not_held_against_a_harness(toy, tmp_path):
    given = {"skills": [skill(tmp_path)], "arms": ["careful"], "context": 8192}
    found = rows(toy.score(use("bash", command="cat .agents/skills/*/SKILL.md"), OVERFLOW, **given))
    assert column(found, "outcome", "failure_mode") == [("error", "context too small")]
    skill(tmp_path, body="Be careful. " * 2500)
    with pytest.raises(SkillbenchError, match="too long for the context"):
        toy.score(DONE, **given)
