import json
import shutil
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.agents.external.attribution import READERS, Attribution, mentions, writing_parts
from skillbench.integrations.otel.calls import MissingSpan, calls_in
from skillbench.integrations.otel.conversation import conversations_in
from skillbench.integrations.otel.spans import Telemetry
from skillbench.integrations.records import contents_of
from skillbench.oracles.review import ReviewGrader
from skillbench.tasks.trace import Attempt, Call, Transcript, Turn

from helpers import cli, column, rows, task, traces, write
from recordings import (
    FIXTURES,
    PLANNING,
    RENAMED,
    TASK,
    TOO_MANY_FILES,
    database,
    project,
    records,
    saved,
)

COPILOT, OTLP = FIXTURES / "copilot.jsonl", FIXTURES / "vscode-otlp.jsonl"
STATEMENT = "Rename the setting `timeout` to `timeout_seconds` everywhere in this project."
START = {name: text.replace("timeout_seconds", "timeout") for name, text in RENAMED.items()}
del START["PLAN.md"]
ARGUMENTS = "gen_ai.tool.call.arguments"
fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def grade(tmp_path):
    write(project(tmp_path) / "left", RENAMED)
    return partial(skillbench.import_trace, task=TASK, workspace=tmp_path / "left", root=tmp_path)


def verdict(csv):
    (row,) = rows(csv)
    return row["failure_mode"] or row["outcome"]


def job(root, *oracles):
    files = {f"workspace/{name}": text for name, text in START.items()}
    task(root, *oracles, files=files, statement=STATEMENT)
    return "job"


def with_calls(path, **changes):
    """Copilot's trace, in which `call_N` had another tool and arguments."""
    found = records("copilot.jsonl")
    for attributes in (record.get("attributes", {}) for record in found):
        if change := changes.get(attributes.get("gen_ai.tool.call.id")):
            attributes |= {"gen_ai.tool.name": change[0], ARGUMENTS: json.dumps(change[1])}
    return saved(path, found)


def read(path):
    """All that is made of a file."""
    return [
        (
            conversation.harness,
            conversation.turns(),
            conversation.setback(False),
            calls_in(conversation, [], "/w"),
        )
        for conversation in conversations_in(Telemetry([path]))
    ]


@pytest.mark.parametrize(
    ("file", "harness", "sequence"),
    [
        (COPILOT, ("copilot-cli", "1.0.102"), "skill task search read read write edit run run"),
        (
            OTLP,
            ("vscode", "0.67.0"),
            "read runSubagent search read read invalid edit write edit run",
        ),
    ],
)
def test_a_real_trace_becomes_a_row(grade, file, harness, sequence):
    csv = grade(file, skill=PLANNING)
    (row,), (trace,) = rows(csv), traces(csv)
    assert column([row], "outcome", "arm", "skills_loaded") == [("passed", "planning", "planning")]
    assert column([row], "agent", "agent_version", "model", "pinned") == [
        (*harness, "scripted", "false")
    ]
    assert row["tool_sequence"] == sequence
    # Eight turns and a subagent's two, and not their totals as well.
    assert (row["prompt_tokens"], row["output_tokens"]) == ("12900", "129")
    assert trace["reply"] == "I renamed it in all three files."
    changed = [call["changed"] for call in trace["calls"] if call["changed"]]
    assert changed == [["PLAN.md"], ["app.toml"], ["README.md", "client.py"]]
    failed = {call["arguments"].get("path") for call in trace["calls"] if not call["ok"]}
    # VS Code's span calls its first edit of app.toml a success, though it matched nothing.
    assert failed == ({"missing.txt"} if file == COPILOT else {"missing.txt", "app.toml", None})


@pytest.mark.quick
def test_the_fixed_file_exporter_reads_as_otlp_does(tmp_path):
    """Its lines are as VS Code's source writes them."""

    def pair(nanoseconds):
        return divmod(int(nanoseconds), 10**9)

    spans = [
        {key: span[key] for key in ("traceId", "spanId", "name", "status")}
        | (
            {"parentSpanContext": {"spanId": span["parentSpanId"]}}
            if "parentSpanId" in span
            else {}
        )
        | {f"{side}Time": pair(span[f"{side}TimeUnixNano"]) for side in ("start", "end")}
        | {"attributes": {a["key"]: next(iter(a["value"].values())) for a in span["attributes"]}}
        | {"resource": {"attributes": {"service.name": "copilot-chat"}}}
        for record in records("vscode-otlp.jsonl")
        for batch in record.get("resourceSpans", [])
        for span in batch["scopeSpans"][0]["spans"]
    ]
    assert read(saved(tmp_path / "file.jsonl", spans)) == read(OTLP)


@pytest.mark.quick
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: (text + "\n" + text).encode(),
        lambda text: "\n".join(reversed(text.splitlines())).encode(),
        lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=1).encode(),
        lambda text: (text + '{"resourceMetrics": "\N{SNOWMAN}').encode()[:-1],
    ],
    ids=["windows", "utf-16", "twice", "reversed", "a list", "torn after the end"],
)
@pytest.mark.parametrize("file", [COPILOT, OTLP], ids=["copilot", "otlp"])
def test_however_it_was_saved(tmp_path, file, save):
    write(tmp_path, {"trace": save(file.read_text())})
    assert read(tmp_path / "trace") == read(file)


def test_the_wrong_order_fails(grade, tmp_path):
    file = database(tmp_path / "agent-traces.db", "vscode-none.sql")
    assert column(rows(grade(file)), "outcome", "score", "detail") == [
        ("failed", "75", "the plan comes first")
    ]


@pytest.mark.parametrize("file", [COPILOT, OTLP], ids=["copilot", "otlp"])
@fuzz
@given(share=st.floats(0, 1))
def test_a_trace_that_is_cut_off_is_never_whole(tmp_path, file, share):
    data = file.read_bytes()
    end = data.index(b"\n", data.rindex(b'"name":"invoke_agent'))
    write(tmp_path, {"cut": data[: int(share * (end - 1))]})
    with suppress(SkillbenchError):
        for conversation in conversations_in(Telemetry([tmp_path / "cut"])):
            assert conversation.setback(has_stopped=False).failure_mode == "trace cut off"


def test_work_that_did_not_end_is_an_error(grade, tmp_path):
    whole = records("copilot.jsonl")
    unplanned = [record for record in whole if record["name"] != "execute_tool create"]
    failed = grade(FIXTURES / "copilot-failed.jsonl", conversation="bc08")
    assert column(rows(failed), "score", "detail") == [("", "Session error: 400 scripted failure")]
    assert verdict(grade(saved(tmp_path / "cut", whole[:-2]))) == "trace cut off"
    assert verdict(grade(saved(tmp_path / "lost", unplanned))) == "trace incomplete"
    # VS Code writes no span for a request that failed, and calls the agent's a success.
    assert verdict(grade(database(tmp_path / "db", "vscode-failed.sql"))) == "agent stopped early"


@pytest.mark.parametrize("name", ["copilot-no-content.jsonl", "vscode-planning.jsonl"])
@pytest.mark.parametrize(
    ("oracle", "expected"),
    [
        ({"file": "app.toml", "key": "timeout_seconds"}, "passed"),
        ({"type": "script", "run": "test ! -e PLAN.md"}, "script failed"),
        ({"never_calls": "run sed*"}, "content not captured"),
        ({"reply_lacks": "renamed"}, "content not captured"),
        ({"type": "script", "run": '! grep sed "$SKILLBENCH_TRACE_FILE"'}, "content not captured"),
    ],
)
def test_without_content_only_the_files_are_graded(grade, tmp_path, name, oracle, expected):
    csv = grade(FIXTURES / name, task=job(tmp_path, oracle))
    assert verdict(csv) == expected
    assert " write edit run" in rows(csv)[0]["tool_sequence"]
    assert int(rows(csv)[0]["prompt_tokens"]) >= 6000


def test_regrading_remembers_that_there_was_no_content(grade, tmp_path):
    csv = grade(FIXTURES / "copilot-no-content.jsonl", task=job(tmp_path, {"exists": "PLAN.md"}))
    job(tmp_path, {"never_calls": "run sed*"})
    again = skillbench.regrade(csv, root=tmp_path)
    assert (verdict(csv), verdict(again)) == ("passed", "content not captured")


@pytest.mark.quick
def test_a_review_is_not_failed_for_a_reply_that_was_not_captured():
    grader = ReviewGrader(SimpleNamespace(review=SimpleNamespace(faults=[])))
    said = [Transcript(turns=[Turn(prompt=prompt, reply="")]) for prompt in ("Review it.", "")]
    assert [grader.grade(Attempt(transcript=each)).outcome for each in said] == ["failed", "error"]


def test_arguments_that_were_truncated_are_no_content(grade, tmp_path):
    found = records("copilot.jsonl")
    edit = next(record for record in found if record["name"] == "execute_tool edit")
    edit["attributes"][ARGUMENTS] = '{"path":"/home/us...[truncated]'
    assert verdict(grade(saved(tmp_path / "trace", found))) == "content not captured"


def bash(command):
    return "bash", {"command": command}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"call_4": bash("cat app.toml 2>&1 | grep '>' && pytest app.toml")}, "passed"),
        ({"call_4": bash("sed -i s/30/30/ app.toml")}, "order of changes unknown"),
        ({"call_4": bash("touch *.toml")}, "order of changes unknown"),
        ({"call_9": bash("sed -i s/30/30/ app.toml")}, "passed"),
        ({"call_6": bash("echo 1 > PLAN.md")}, "passed"),
        ({"call_6": bash("cat > PLAN.md <<'EOF'\nsed -i x app.toml\nEOF\nls")}, "passed"),
        ({"call_6": bash('printf "app.toml; then > client.py" >> PLAN.md')}, "passed"),
        ({"call_6": bash("echo $(rm app.toml) > PLAN.md")}, "order of changes unknown"),
        ({"call_6": bash("ls"), "call_9": bash("echo 1 > PLAN.md")}, "artifact check failed"),
        ({"call_6": bash("python plan.py")}, "order of changes unknown"),
        (
            {"call_4": ("apply_patch", {"input": "*** Update File: app.toml\n*** End Patch"})},
            "artifact check failed",
        ),
    ],
)
def test_a_command_is_blamed_only_where_that_is_safe(grade, tmp_path, changes, expected):
    assert verdict(grade(with_calls(tmp_path / "trace", **changes))) == expected


PLAN, SWEEP = "echo 1 > PLAN.md", "grep -rl timeout . | xargs sed -i s/a/b/"
PEEK = """python -c 'print(open("app.toml").read())'"""
SCRIPTED = """python -c 'Path("{}").write_text("")'"""


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ([PLAN, SWEEP], "passed"),
        ([PLAN, "python fix.py", PEEK], "passed"),
        (["find . -exec grep timeout {} +", PLAN, SWEEP], "passed"),
        ([*map(SCRIPTED.format, ["PLAN.md", "app.toml"])], "passed"),
        ([SWEEP, PLAN], "artifact check failed"),
        ([SWEEP, PLAN, "git add app.toml"], "artifact check failed"),
        ([SWEEP, PLAN, "sed -i s/a/b/ app.toml"], "order of changes unknown"),
        (["python fix.py", PLAN, PEEK], "order of changes unknown"),
    ],
)
def test_to_name_a_file_is_not_to_have_changed_it(grade, tmp_path, commands, expected):
    calls = {f"call_{n}": bash(line) for n, line in enumerate([*commands, "ls", "ls"][:4], start=6)}
    assert verdict(grade(with_calls(tmp_path / "trace", **calls))) == expected


@pytest.mark.quick
def test_a_redirection_changes_only_its_own_file():
    call = Call(tool="run", arguments={"command": 'echo 1 > "my plan.md"'})
    found = Attribution.of([call], changed=["my plan.md", "other"], at_start=[])
    assert (found.calls[0].changed, found.unexplained) == (["my plan.md"], ["other"])


def chats(found):
    """The attributes of each call to the model, in order."""
    spans = (record for record in found if record["name"].startswith("chat"))
    return [span["attributes"] for span in sorted(spans, key=lambda span: span["startTime"])]


@pytest.mark.parametrize(
    ("path", "result"),
    [
        ("/home/user/project/app.toml", "No changes made: old_str and new_str are the same"),
        ("/home/user/project/node_modules/app.toml", "Updated."),
        ("/made/up/app.toml", "Updated."),
    ],
)
def test_an_edit_that_came_to_nothing_is_the_models_failure(grade, tmp_path, path, result):
    idle = {f"call_{n}": bash("ls") for n in (4, 5, 6, 8, 9)}
    with_calls(tmp_path / "trace", call_7=("edit", {"path": path}), **idle)
    found = records(tmp_path / "trace")
    edit = next(record for record in found if record["name"] == "execute_tool edit")
    edit["attributes"]["gen_ai.tool.call.result"] = result
    system = [{"type": "text", "content": "* Current working directory: /home/user/project\n"}]
    chats(found)[0]["gen_ai.system_instructions"] = json.dumps(system)
    write(untouched := tmp_path / "untouched", START)
    csv = grade(saved(tmp_path / "trace", found), workspace=untouched)
    assert column(rows(csv), "outcome", "score") == [("failed", "0")]


DONE = {"type": "tool_call", "name": "task_complete", "arguments": {"summary": "I renamed it."}}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (None, "artifact check failed"),
        (json.dumps([{"parts": [DONE]}]), "passed"),
        ('[{"parts": [...[truncated]', "content not captured"),
    ],
    ids=["an empty reply", "autopilot", "truncated"],
)
def test_how_the_last_reply_is_recorded(grade, tmp_path, output, expected):
    found = records("copilot.jsonl")
    chats(found)[-1]["gen_ai.output.messages"] = output
    if expected == "passed":
        end = max(record["endTime"] for record in found if "endTime" in record)
        names = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "task_complete"}
        times = {"startTime": end, "endTime": end}
        found.append(found[0] | times | {"spanId": "last", "attributes": names})
    name = job(tmp_path, {"reply_contains": ["renamed"]})
    assert verdict(grade(saved(tmp_path / "trace", found), task=name)) == expected


@pytest.mark.parametrize(
    ("message", "turn", "expected"),
    [
        ("400 request exceeds the available context size", -1, ("limit", "prompt too long")),
        ("400 request exceeds the available context size", 0, ("error", "agent crashed")),
        ("500 Failed to parse tool call arguments", -1, ("failed", "unreadable reply")),
        ("502 Connection refused", -1, ("error", "agent crashed")),
    ],
)
def test_a_refusal_that_the_model_brought_about_counts(grade, tmp_path, message, turn, expected):
    found = records("copilot.jsonl")
    chats(found)[turn]["error.type"] = "ModelCallError"
    agent = [record for record in found if record["name"].startswith("invoke_agent")][-1]
    agent["status"] = {"code": 2, "message": f"Session error: {message}"}
    csv = grade(saved(tmp_path / "trace", found), task=job(tmp_path))
    assert column(rows(csv), "outcome", "failure_mode") == [expected]


def test_a_folder_full_of_other_things_is_not_the_models_limit(grade, tmp_path):
    write(tmp_path / "left", TOO_MANY_FILES)
    (row,) = rows(grade(COPILOT))
    assert row["failure_mode"] == "workspace does not match"
    assert "files changed" in row["detail"]


@given(st.lists(st.sampled_from(["cat", "a", ">", "<<a", "'", '"', ";", "|", "\n", "$(", " "])))
def test_no_start_of_a_command_hides_a_later_write(words):
    command = "".join(words) + "\na\nrm secret"
    assert any(mentions(part, "secret") for part in writing_parts(command, READERS))


@pytest.mark.quick
def test_a_command_that_was_skipped_changed_nothing():
    skipped = Call(tool="run", arguments={"command": "rm a"}, result="The user chose to skip it")
    tests = Call(tool="run", arguments={"command": "python -m pytest"})
    found = Attribution.of([skipped, tests], changed=["a", "report.xml"], at_start=["a"])
    assert found.unexplained == ["a"]
    assert [call.changed for call in found.calls] == [[], ["report.xml"]]


def test_only_the_agents_own_work_is_graded(grade, tmp_path):
    file = with_calls(tmp_path / "trace", call_8=bash("ls"))
    assert rows(grade(file))[0]["detail"].startswith("No call changed README.md, client.py.")
    write(untouched := tmp_path / "untouched", START)
    assert "isn't there" in rows(grade(COPILOT, workspace=untouched))[0]["detail"]
    undone = with_calls(tmp_path / "trace", call_9=bash("git stash -u"))
    assert verdict(grade(undone, workspace=untouched)) == "artifact check failed"

    shutil.copytree(PLANNING, tmp_path / "left/.github/skills/planning")
    write(tmp_path / "left", {".DS_Store": "", ".vscode/settings.json": "{}"})
    csv = grade(COPILOT, task=job(tmp_path, {"touches": list(RENAMED)}), skill=PLANNING)
    assert verdict(csv) == "passed"
    meant = with_calls(tmp_path / "trace", call_9=bash("echo {} > .vscode/settings.json"))
    assert verdict(grade(meant, task="job", skill=PLANNING)) == "artifact check failed"


def test_a_skill_that_never_reached_the_model_is_no_arm(grade, caplog):
    assert verdict(grade(COPILOT, skill=PLANNING.with_name("tdd"))) == "prompt not delivered"
    assert "loaded planning, which its arm doesn't have" in caplog.text


def test_without_content_copilot_still_says_which_skills_it_had(grade, tmp_path):
    found, name = records("copilot-no-content.jsonl"), job(tmp_path, {"exists": "PLAN.md"})
    agent = [record for record in found if record["name"].startswith("invoke_agent")][-1]
    agent["attributes"]["github.copilot.context.skills"] = '["planning"]'
    file, skills = saved(tmp_path / "trace", found), [PLANNING, PLANNING.with_name("tdd")]
    verdicts = [verdict(grade(file, task=name, skill=skill)) for skill in skills]
    assert verdicts == ["passed", "prompt not delivered"]


def test_a_run_of_score_takes_no_import(grade, tmp_path):
    csv = skillbench.score(root=tmp_path, agents=["noop"])
    before = csv.read_bytes()
    with pytest.raises(SkillbenchError, match="is not from an import"):
        grade(COPILOT, into=csv, arm="mine")
    assert csv.read_bytes() == before


def test_the_conversation_is_chosen_by_the_statement(grade, tmp_path):
    first, other = COPILOT.read_text(), (FIXTURES / "copilot-failed.jsonl").read_text()
    second = first.replace("d9ed6550", "00000000").replace("6f56dc43", "11111111")
    write(tmp_path, {"two": (other + first).encode(), "three": (other + first + second).encode()})
    with pytest.raises(SkillbenchError, match=r"3 conversations, 2 may be.*6f56dc43.*11111111"):
        grade(tmp_path / "three")
    with pytest.raises(SkillbenchError, match="1 conversation, none may be of plan-then-rename"):
        grade(FIXTURES / "copilot-failed.jsonl")

    csv = grade(tmp_path / "two")
    for name in ("6f56", "1111", "1111"):
        grade(tmp_path / "three", conversation=name, into=csv)
    assert column(rows(csv), "repeat", "outcome") == [("1", "passed"), ("2", "passed")]
    grade(COPILOT)
    assert skillbench.load(tmp_path / "results")["superseded"].sum() == 1


def test_a_run_takes_only_what_is_comparable(grade, tmp_path):
    csv = grade(saved(tmp_path / "cut", records("copilot.jsonl")[:-2]))
    grade(COPILOT, into=csv)
    with pytest.raises(SkillbenchError, match="already in the run, as none"):
        grade(COPILOT, into=csv, skill=PLANNING)
    with pytest.raises(SkillbenchError, match="the arm none now has another agent"):
        grade(OTLP, into=csv)
    grade(OTLP, into=csv, arm="=editor")
    grade(OTLP, into=csv, arm="=editor")
    assert column(rows(csv), "arm", "outcome") == [("none", "passed"), ("'=editor", "passed")]
    write(tmp_path / ".bench/tasks" / TASK, {"workspace/new.txt": ""})
    with pytest.raises(SkillbenchError, match="the task plan-then-rename has changed"):
        grade(FIXTURES / "copilot-no-content.jsonl", into=csv)


SPAN = {"traceId": "t", "spanId": "s", "startTime": [1, 0], "endTime": [2, 0]}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "holds no call to a model"),
        (b"{}\n{}\n", "holds no call to a model"),
        (b'{"spanId": "a', "not JSON, or is cut short"),
        (b'{}\n{"spanId": "a\n{}\n', "not JSON.*line 2"),
        (b"{}\n" + b"[" * 100_000, "nested too deeply"),
        (b'{}\n{"resourceSpans": [7]}', "line 2 is not OpenTelemetry"),
        (json.dumps(SPAN | {"endTime": [1e30, 0]}).encode(), "line 1: `end`"),
        (b"SQLite format 3\0" + bytes(200), "can't be read as VS Code's agent-traces.db"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_and_leaves_no_run(grade, tmp_path, content, complaint):
    write(tmp_path, {"trace": content})
    with pytest.raises(SkillbenchError, match=complaint):
        grade(tmp_path / "trace")
    assert not (tmp_path / "results").exists()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["parts", "type", "node", "text", "key", "path"]), inner)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("name", ["copilot.jsonl", "vscode-otlp.jsonl", "vscode-none.jsonl"])
@fuzz
@given(route=st.lists(st.integers(0, 99), min_size=2, max_size=10), value=JSON, flat=st.booleans())
def test_no_value_anywhere_crashes_the_reader(tmp_path, name, route, value, flat):
    found = node = records(name)
    for step in route:
        if isinstance(node, list | dict) and node:
            parent, key = (
                node,
                [*(node if isinstance(node, dict) else range(len(node)))][step % len(node)],
            )
            node = parent[key]
    parent[key] = json.dumps(value) if flat else value
    with suppress(SkillbenchError, MissingSpan):
        for _, turns, _, calls in read(saved(tmp_path / "trace", found)):
            assert all(record.model_dump_json().encode() for record in [*turns, *calls])


def test_from_the_command_line(grade, tmp_path):
    flags = ["--task", TASK, "--workspace", "left"]
    assert verdict(cli(tmp_path, "import", FIXTURES / "vscode-otlp.jsonl", *flags)) == "passed"
    done = cli(tmp_path, "import", FIXTURES / "vscode-none.jsonl", "--task", TASK, code=2)
    assert "needs --task, and --workspace" in done.stderr


@pytest.mark.quick
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.jsonl")), ids=lambda path: path.stem)
def test_import_tells_a_trace_from_its_first_record(path):
    assert contents_of(path) == "traces"
