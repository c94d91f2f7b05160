"""The tools agent's paths, forced with a scripted model and run on real trees."""

import json
import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench.agents.tools import formats, protocol
from skillbench.agents.tools.settings import load_tools_settings
from skillbench.agents.tools.window import ContextWindow
from skillbench.models.chat import EngineError
from skillbench.models.template import Message

from helpers import FINISH, call, rows, skill, task, traces, write

DONE = call("write", path="done.txt", content="")


@pytest.fixture
def run(tmp_path, scripted_engine, sandbox):
    def run(*replies, files=None, **options):
        task(tmp_path, files={f"workspace/{path}": text for path, text in (files or {}).items()})
        scripted_engine.replies = list(replies)
        run.csv = skillbench.score(root=tmp_path, **options)
        assert scripted_engine.replies == []
        run.results = [c["result"] for trace in traces(run.csv) for c in trace["calls"]]
        return rows(run.csv)

    return run


def test_it_finds_and_fixes_mined_code(calc, tmp_path, scripted_engine, sandbox):
    shutil.copy(tmp_path / ".bench/lock.toml", calc.path / ".bench")
    test = call("run", command="python -m pytest -q tests/test_calc.py")
    scripted_engine.replies = [
        call("search", text="DEF ADD"),
        test,
        call("edit", path="src/calc/__init__.py", old="a - b", new="a + b"),
        test,
        FINISH,
    ]
    csv = skillbench.score(root=calc.path, tasks=[calc.add], agents=["tools"])
    (row,), (trace,) = rows(csv), traces(csv)
    assert (row["outcome"], row["tool_sequence"]) == ("passed", "search run edit run finish")
    found, red, edit, green, _ = trace["calls"]
    assert found["result"] == "src/calc/__init__.py:1: def add(a, b):"
    assert red["result"].endswith("2 failed, 1 passed in ...s\n[exit code 1]")
    assert green["result"].endswith("[exit code 0]")
    assert (edit["changed"], green["changed"]) == (["src/calc/__init__.py"], [])

    prompt = ""
    for turn in trace["turns"]:
        prompt = prompt[: turn["shared"]] + turn["prompt"]
    assert all(message in prompt for message in scripted_engine.heard[-1])
    assert int(row["prompt_tokens"]) == sum(turn["prompt_tokens"] for turn in trace["turns"])
    assert "== search (" in skillbench.show(calc.add, run=csv)


def test_a_mixed_suite_is_one_arm_with_an_agent_for_each_kind(
    calc, tmp_path, scripted_engine, sandbox
):
    shutil.copy(tmp_path / ".bench/lock.toml", calc.path / ".bench")
    task(calc.path)
    scripted_engine.replies = [DONE, FINISH, "No idea."]
    csv = skillbench.score(root=calc.path, tasks=[calc.add, "job"])
    assert [(row["arm"], row["agent"]) for row in rows(csv)] == [
        ("none", "tools"),
        ("none", "edit"),
    ]
    (arm,) = skillbench.compare(csv).arms
    assert (arm.arm, arm.score) == ("none", 50)
    with pytest.raises(skillbench.SkillbenchError, match="takes only mined tasks"):
        skillbench.score(root=calc.path, tasks=["job"], agents=["edit"])


def test_a_bad_call_gets_an_error_to_recover_from(run):
    bad = [
        ("I will now write the file.", "Reply with one JSON object"),
        (call("delete", path="a"), "must be one of: read, list"),
        (call("skill", name="tdd"), "must be one of"),
        (call("write", path="a"), 'write needs "content"'),
        (call("read", file="a"), "takes no 'file'"),
        (call("read", path=["a"]), "must be a string"),
        (call("read", path="notes.txt"), "Did you mean docs/notes.txt?"),
        (call("read", path="docs"), "not a file"),
        (call("list", path="docs/notes.txt"), "is a file. Read it"),
        (call("read", path="logo.png"), "not a text file"),
        (call("edit", path="docs/notes.txt", old="b", new="c"), "is not in docs/notes.txt"),
        (
            call("edit", path="docs/notes.txt", old="a", new="c"),
            "2 times. Copy whole lines, exactly. It has:\na\na",
        ),
        (call("write", path="logo.png/x", content=""), "File exists"),
        (call("write", path="x" * 300, content=""), "too long"),
        (call("run", command="a\0"), "Give a shell command"),
    ]
    files = {"docs/notes.txt": "a\na\n", "logo.png": b"\0"}
    (row,) = run(*(reply for reply, _ in bad), DONE, FINISH, files=files)
    for (_, message), result in zip(bad, run.results, strict=False):
        assert result.startswith("Error: ")
        assert message in result
    assert row["outcome"] == "passed"


def test_results_say_what_a_small_model_needs_next(run):
    run(
        call("edit", path="a.py", old="", new="def g(): ..."),
        call("read", path="a.py"),
        call("write", path="PLAN.md", content="1. Set\n2. Say "),
        call("search", text="plan.md"),
        FINISH,
        files={"a.py": "def f(): ..."},
    )
    _, appended, written, searched, _ = run.results
    assert appended == "def f(): ...\ndef g(): ..."
    assert written == "Wrote PLAN.md, which has 2 lines and ends with: 1. Set\n2. Say"
    assert "A file has that name: PLAN.md" in searched


def test_a_near_miss_still_gets_a_useful_result(run):
    run(
        call("read", path="a.py", line=9),
        call("search", text="the greet function"),
        call("edit", path="a.py", old="pass", new="return ("),
        call("write", path="b.py", content="def other(): ..."),
        call("edit", path="b.py", old="greet", new="other"),
        call("edit", path="new.txt", old="", new="Hello."),
        FINISH,
        files=dict.fromkeys(["a.py", "b.py"], "def greet():\n    pass\n"),
    )
    read, searched, broken, overwritten, renamed, created, _ = run.results
    assert read == "[It has only 2 lines. From line 1:]\ndef greet():\n    pass"
    assert "some of its words:\na.py:1: def greet():" in searched
    assert broken.endswith("on line 2). It would have had:\ndef greet():\n    return (")
    assert "a.py" not in next(run.csv.with_suffix("").glob("*/*.patch")).read_text()
    assert overwritten.startswith("Error: That would delete greet")
    assert renamed.endswith("Warning: that removed greet.")
    assert created.startswith("Wrote new.txt")


def test_other_quote_marks_and_a_newer_python_pass_but_not_a_wrong_indent(run):
    run(
        call("edit", path="a.py", old="x = '.'", new="x = ','"),
        call("edit", path="a.py", old="", new="type Id = int"),
        call("read", path="a.py"),
        call("write", path="b.py", content="    y = 2"),
        FINISH,
        files={"a.py": 'x = "."\n', "b.py": "y = 1\n"},
    )
    assert run.results[3].startswith("Error: That would give b.py a syntax error (unexpected")
    assert run.results[2] == "x = ','\ntype Id = int"


def test_an_answer_after_nothing_but_failed_calls_earns_nothing(tmp_path, scripted_engine, sandbox):
    oracle = '[[oracle]]\ntype = "artifact"\nuntouched = "a.py"'
    files = {"tasks/job/task.toml": f'statement = "Do the job."\n{oracle}'}
    write(tmp_path / ".bench", files | {"rules.toml": '[[rule]]\nname = "r"\nnever_calls = "run"'})
    scripted_engine.replies = [*[call("read", path="nope")] * 5, call("finish", reply="I can't.")]
    (row,) = rows(skillbench.score(root=tmp_path))
    assert (row["outcome"], row["score"], row["checks"]) == ("limit", "0", "")


def test_a_local_model_is_reminded_of_the_files_the_task_and_the_skills(
    run, tmp_path, scripted_engine
):
    replies = [FINISH, call("read", path="b.py"), FINISH]
    run(*replies, files={"src/a.py": ""}, skills=[skill(tmp_path)])
    bare, skilled, after_error = (heard[-1] for heard in scripted_engine.heard)
    assert bare.endswith("you can read:\nsrc/a.py\n\nThe task:\nDo the job.")
    assert skilled.startswith(f"{bare}\n\nFirst say which skill")
    assert "changed nothing.\nThe task was: Do the job." in after_error


def test_the_grammar_offers_the_real_files_and_not_a_tool_that_was_just_wasted(run, monkeypatch):
    offered, grammar = [], formats.grammar
    monkeypatch.setattr(formats, "grammar", lambda *args: offered.append(args[1]) or grammar(*args))
    run(A, B, A, B, DONE, FINISH, files={"a.py": ""})
    withheld = [{"list", "search"} - set(choices.tools) for choices in offered]
    assert withheld == [set(), set(), set(), {"list"}, {"list", "search"}, set()]
    assert (offered[0].files, offered[-1].files[::2]) == (["a.py", "./a.py"], ["a.py", "done.txt"])


def test_the_grammar_offers_a_skill_until_it_is_loaded_and_then_its_files(
    run, tmp_path, monkeypatch
):
    offered, grammar = [], formats.grammar
    monkeypatch.setattr(formats, "grammar", lambda *args: offered.append(args[1]) or grammar(*args))
    write(folder := skill(tmp_path), {"notes.md": "Notes."})
    replies = [call("skill", name="careful"), A, FINISH]
    run(*replies, files={"a.py": ""}, skills=[folder], arms=["careful"])
    before, _, after = (("skill" in choices.tools, choices.files[2:]) for choices in offered)
    assert (before, after) == ((True, []), (False, [".agents/skills/careful/notes.md"]))


def test_paths_stay_inside_the_tree(run, tmp_path):
    write(tmp_path, {"outside/secret.txt": "hush"})
    secret = tmp_path / "outside/secret.txt"
    links = f"ln -s {secret} file; ln -s {secret.parent} folder; ln -s {secret}2 new; mkfifo pipe"
    escapes = [str(secret), "../support/job.sh", "file", "folder/secret.txt", "new", ".git/config"]
    calls = [call("read", path=path) for path in escapes]
    calls += [call("write", path=path, content="x") for path in escapes]
    calls += [call("list", path="folder"), call("edit", path="file", old="hush", new="x")]
    last = [
        call("search", text="hush"),
        call("read", path="pipe"),
        call("run", command=f"cat {secret}"),
    ]
    run(call("run", command=links), *calls, *last, FINISH)
    assert all("outside the project" in result for result in run.results[1:-4])
    assert not any("hush" in result for result in run.results)
    assert (secret.read_text(), os.listdir(secret.parent)) == ("hush", ["secret.txt"])


def test_files_keep_their_line_endings_and_encoding(run):
    files = {"a.py": b"# coding: latin-1\r\nx = '\xe9'\r\ny = 1\r\nz = 2", "b.txt": b"old\r\n"}
    run(
        call("edit", path="/sandbox/tree/a.py", old="1\nz", new="1\nw = 0\nz"),
        call("write", path="./b.txt", content="new\n"),
        call("run", command="tail -n 4 a.py | cat -A - b.txt"),
        FINISH,
        files=files,
    )
    assert run.results[2].startswith("x = 'M-i'^M$\ny = 1^M$\nw = 0^M$\nz = 2new^M$")


def test_long_output_stays_within_the_context(run, tmp_path, scripted_engine):
    files = {"big.txt": "".join(f"line {n}\n" for n in range(1, 9000))}
    files |= {f"many/{n}.txt": "" for n in range(300)}
    noise = [call("run", command=f"seq {n} 99999") for n in range(1, 6)]
    looks = [call("read", path="big.txt", line=50), call("list"), call("search", text="line")]
    load, skills = call("skill", name="careful"), [skill(tmp_path)]
    replies = [FINISH, load, *looks, *noise, DONE, FINISH]
    _, row = run(*replies, files=files, skills=skills, context=1400)
    assert row["outcome"] == "passed"
    page, listing, found, output = run.results[1:5]
    assert (page[:8], "Read on with" in page, listing) == ("line 50\n", True, "big.txt\nmany/")
    assert (found.endswith("Narrow the search.]"), output.endswith("99999\n[exit code 0]")) == (
        True,
        True,
    )
    last = "".join(scripted_engine.heard[-1])
    assert ("zebra" in last, "Do the job" in last, "line 50" in last) == (True, True, False)


@pytest.mark.quick
def test_a_full_context_keeps_its_start_for_most_turns():
    def measure(messages):
        return sum(len(message.content) for message in messages)

    chat = SimpleNamespace(measure=measure, settings=SimpleNamespace(prompt_room=8000))
    window = ContextWindow(chat, [Message("user", "Do it.")])
    last, rewrites = [], 0
    for step in range(30):  # about half of them overflow
        window.add(Message("assistant", f"read {step}"), [Message("user", "x" * 500)], False)
        messages = window.messages()
        assert measure(messages) <= 8000
        rewrites += messages[: len(last)] != last
        last = messages
    assert 1 <= rewrites <= 4


A, B = call("list"), call("search", text="x")


@pytest.mark.parametrize(
    ("replies", "config", "failure_mode"),
    [
        ([A] * 6, "", "stuck in a loop"),
        ([A, B, A, A, B, A, B], "", "stuck in a loop"),
        ([A, B], "max_steps = 2", "out of steps"),
        ([A, B], "max_output_tokens = 20", "out of tokens"),
        ([call("run", command="sleep 600")], "timeout = 1", "agent timed out"),
        ([call("run", command="touch $(seq 2001)")], "", "edit too large"),
    ],
)
def test_limits(run, tmp_path, replies, config, failure_mode):
    write(tmp_path, {".bench/config.toml": f"[agent]\n{config}"})
    (row,) = run(*replies)
    assert (row["outcome"], row["failure_mode"]) == ("limit", failure_mode)


@pytest.mark.parametrize(("work", "config"), [([A] * 5, ""), ([A, B], "max_steps = 3")])
def test_the_last_turn_is_for_an_answer(run, tmp_path, scripted_engine, monkeypatch, work, config):
    offered, grammar = [], formats.grammar
    monkeypatch.setattr(formats, "grammar", lambda *args: offered.append(args[1]) or grammar(*args))
    write(tmp_path, {".bench/config.toml": f"[agent]\n{config}"})
    (row,) = run(*work, call("finish", reply="I found nothing."))
    assert [choices.tools == ["finish"] for choices in offered] == [False] * len(work) + [True]
    assert "one call left" in scripted_engine.heard[-1][-1]
    assert (row["outcome"], traces(run.csv)[0]["reply"]) == ("limit", "I found nothing.")


def test_it_is_warned_of_a_loop_and_progress_is_none(run, scripted_engine):
    grow = call("run", command="echo x >> log; wc -l log")
    (row,) = run(A, A, grow, grow, grow, DONE, FINISH)
    assert row["outcome"] == "passed"
    assert ["done this before" in heard[-1] for heard in scripted_engine.heard[1:5]] == [0, 1, 0, 0]


def test_a_slow_command_or_a_cut_off_call_is_not_the_end(run, tmp_path, scripted_engine):
    write(tmp_path, {".bench/config.toml": "[agent]\ncommand_timeout = 1"})
    scripted_engine.stop = "length"
    (row,) = run(call("run", command="sleep 600"), '{"tool": "write", "pa', DONE, FINISH)
    assert (row["outcome"], run.results[0]) == ("passed", "[stopped after 1s]")
    assert "cut off" in run.results[1]


def test_a_failing_engine_is_an_error(run):
    (row,) = run(DONE, EngineError("llama_decode returned -1"))
    assert (row["outcome"], row["score"]) == ("error", "")


def test_with_no_sandbox_there_is_no_shell_without_consent(run, tmp_path):
    write(tmp_path, {".bench/config.toml": "[sandbox]\nenabled = false"})
    touch = call("run", command="touch done.txt")
    (without,), (consenting,) = run(touch, FINISH), run(touch, FINISH, unsandboxed_shell=True)
    assert (without["outcome"], consenting["outcome"]) == ("failed", "passed")
    assert without["agent_sha256"] != consenting["agent_sha256"]


@pytest.mark.parametrize(
    "load",
    [
        call("skill", name="careful"),
        call("read", path=".agents/skills/careful/SKILL.md"),
        call("run", command="cat .agents/skills/*/SKILL.md"),
    ],
    ids=lambda load: load["tool"],
)
def test_a_skill_is_loaded_on_demand_with_its_files(run, tmp_path, scripted_engine, load):
    folder = skill(tmp_path)
    write(folder, {"scripts/go.sh": "touch done.txt .agents/skills/careful/log; echo >> $0"})
    script = call("run", command="sh .agents/skills/careful/scripts/go.sh")
    bare, skilled = run(FINISH, call("search", text="zebra"), load, script, FINISH, skills=[folder])
    assert (bare["skills_loaded"], skilled["skills_loaded"]) == ("", "careful")
    assert (skilled["outcome"], skilled["skill_in"]) == ("passed", "catalog")
    none, first, searched, loaded, _ = map("".join, scripted_engine.heard)
    assert "skill" not in none
    assert "<description>Fix bugs.</description>" in first
    assert ("says the zebra" in searched, "says the zebra" in loaded) == (False, True)
    assert "<file>.agents/skills/careful/scripts/go.sh</file>" in loaded or load["tool"] == "run"
    assert "not graded ==\n.agents/skills/careful/log" in skillbench.show("job", run=run.csv)
    assert [t["calls"][2]["changed"] for t in traces(run.csv) if t["arm"] == "careful"] == [
        ["done.txt"]
    ]


def test_forcing_tells_never_loaded_from_no_help(run, tmp_path, scripted_engine):
    folder = skill(tmp_path)
    _, ignored = run(FINISH, FINISH, skills=[folder])
    result = skillbench.compare(run.csv)
    assert (result.pickups[0].loaded, result.pickups[0].trials) == (0, 1)
    assert any("never loaded a skill" in note for note in result.notes)
    _, forced = run(FINISH, FINISH, skills=[folder], force_skills=True, no_cache=True)
    assert (forced["skills_loaded"], forced["skill_in"]) == ("careful", "system")
    assert ["zebra" in heard[0] for heard in scripted_engine.heard] == [False, False, False, True]
    assert forced["skills_sha256"] != ignored["skills_sha256"]


def test_placebo_and_ablation_are_paired_with_their_set(tmp_path, scripted_engine, sandbox):
    task(tmp_path)
    skill(tmp_path / "set", "vital", "Write done.txt. " * 20)
    skill(tmp_path / "set", "idle")
    scripted_engine.replies = lambda heard: (
        DONE if "done.txt" in heard[0] and not heard[2:] else FINISH
    )
    options = {"force_skills": True, "placebo": True, "ablate": True}
    result = skillbench.compare(
        skillbench.score(root=tmp_path, skills=[tmp_path / "set"], **options)
    )
    assert {(pair.arm, pair.against): pair.difference for pair in result.pairs} == {
        ("set", "none"): 100,
        ("placebo", "none"): 0,
        ("set", "placebo"): 100,
        ("set-without-idle", "set"): 0,
        ("set-without-vital", "set"): -100,
    }
    moved = result.moves[-1]
    assert (moved.arm, moved.check, moved.was, moved.now) == (
        "set-without-vital",
        "exists done.txt",
        1,
        0,
    )


def test_a_changed_harness_is_another_arm(run, tmp_path, scripted_engine):
    files = {
        "terse.toml": "system = 'Be {terse}.'\n[descriptions]\nread = 'Peeks.'",
        "critic.agent.md": "---\ntools: ['read', 'search', 'github/*']\n---\nOnly look.",
    }
    write(tmp_path, files)
    agents = ["tools", *(tmp_path / name for name in files)]
    found = run(*[DONE, FINISH] * 3, agents=agents)
    assert [(row["arm"], row["outcome"]) for row in found] == [
        ("tools", "passed"),
        ("terse", "passed"),
        ("critic", "failed"),
    ]
    assert len({row["agent_sha256"] for row in found}) == 3
    _, terse, critic = (heard[0] for heard in scripted_engine.heard[::2])
    assert (terse.startswith("Be {terse}.\n\n- read: Peeks."), "- list" in terse) == (True, True)
    assert (critic.endswith("Only look."), "- write" in critic) == (True, False)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("header", "tools"),
    [
        ("", "edit list read run search write"),
        ("---\ntools: []\n---\n", ""),
        ("---\ntools: Read, Grep, Bash(git:*)\n---\n", "read run search"),
        ("---\ntools: [edit/editFiles, execute/*, jira/search]\n---\n", "edit run write"),
    ],
)
def test_a_custom_agents_tools(tmp_path, header, tools):
    write(tmp_path, {"a.agent.md": f"{header}Work.".encode("utf-16")})
    name, harness = load_tools_settings(tmp_path / "a.agent.md")
    assert (name, harness.instructions, sorted(harness.tools)) == ("a", "Work.", tools.split())


@pytest.mark.quick
@given(st.text(), st.text(alphabet='{}[]":,\\ a1', max_size=20), st.booleans())
def test_a_call_is_read_back_whole_and_noise_is_refused(content, noise, escaped):
    sent = json.dumps(call("write", path="a", content=content), ensure_ascii=escaped)
    name, arguments = formats.parse(f"Sure:\n```json\n{sent}\n```{noise}")
    assert protocol.checked(name, arguments, ["write"]) == {"path": "a", "content": content}
    with pytest.raises(protocol.ToolError):
        protocol.checked(*formats.parse(noise), ["write"])
