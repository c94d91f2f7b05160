"""The `tools` agent, with calls in a model's own format."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench.agents.tools import formats, protocol
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.agents.tools.settings import ToolsSettings
from skillbench.config import AgentSettings
from skillbench.models.engine import Engine
from skillbench.models.template import ChatTemplate, Message

from helpers import FINISH, call, rows, skill, task, traces, write
from scripted import says, scripted, use

DONE = {"path": "done.txt", "content": ""}
TEMPLATE = """\
{% if tools %}<|im_start|>system
{{ tools | tojson }}
Call one as <tool_call>FORM</tool_call><|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
FORMS = {"json": '{"name": NAME, "arguments": {}}', "xml": "<function=NAME><parameter=KEY>"}


@pytest.fixture
def server(tmp_path, sandbox):
    task(tmp_path)
    with scripted() as server:
        server.run = lambda: skillbench.score(root=tmp_path, models=[server.model])
        yield server


def test_an_endpoint_is_sent_tools_and_each_call_gets_its_result(server):
    calls = [("write", DONE), ("read", "{broken"), ("list", {"path": None})]
    server.replies = [says("Here goes.", *calls), says("It is written.")]
    csv = server.run()
    (row,), (trace,) = rows(csv), traces(csv)
    assert (row["outcome"], row["tool_sequence"]) == ("passed", "write invalid list finish")
    assert trace["reply"] == "It is written."
    assert [each["turn"] for each in trace["calls"]] == [None, 0, 0, 1]
    assert server.heard[0]["tools"][3]["function"]["parameters"]["required"] == ["path", "content"]
    _, _, said, *results = server.heard[1]["messages"]
    assert [c["id"] for c in said["tool_calls"]] == [result["tool_call_id"] for result in results]
    assert said["tool_calls"][1]["function"]["arguments"] == "{}"
    assert results[2]["content"] == "done.txt"


def test_an_endpoint_is_asked_nothing_that_it_could_answer_without_a_call(server, tmp_path):
    server.replies = [says("Done."), says("Done.")]
    skillbench.score(root=tmp_path, models=[server.model], skills=[skill(tmp_path)])
    assert [heard["messages"][1]["content"] for heard in server.heard] == ["Do the job."] * 2


def test_a_call_that_the_server_left_in_the_text_is_still_a_call(server):
    tagged = f"<tool_call>{json.dumps({'name': 'write', 'arguments': DONE})}</tool_call>"
    garbled = (400, '{"error": {"message": "Failed to parse tool call"}}')
    server.replies = [says(tagged[:30]), garbled, says(tagged), use("finish", reply="Done.")]
    (row,) = rows(server.run())
    assert (row["outcome"], row["tool_sequence"]) == ("passed", "invalid invalid write finish")


def test_a_server_that_refuses_tools_gets_json(server):
    refusal = (400, '{"error": {"message": "coder does not support tools"}}')
    server.replies = [refusal, says(json.dumps(call("write", **DONE))), says(json.dumps(FINISH))]
    (row,) = rows(server.run())
    assert (row["outcome"], row["tool_sequence"]) == ("passed", "write finish")
    assert ["tools" in request for request in server.heard] == [True, False, False]


def test_a_model_whose_server_drops_the_tools_can_still_call_them(server):
    server.replies = [says(json.dumps(call("write", **DONE))), says("Done.")]
    assert rows(server.run())[0]["outcome"] == "passed"
    system, _, _, result = server.heard[1]["messages"]
    assert ("write(path, content)" in system["content"], result["role"]) == (True, "user")


@pytest.mark.quick
def test_a_templates_format_is_recognised():
    sources = [TEMPLATE.replace("FORM", form) for form in (*FORMS.values(), "")]
    sources.append(sources[0].replace("tools | tojson", "''"))
    assert [ChatTemplate(source).call_format for source in sources] == ["json", "xml", None, None]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("own", "given", "used"),
    [
        ("xml", {}, "xml"),
        (None, {}, None),
        ("json", {"calls": "json"}, None),
        ("json", {"system": "Reply in JSON."}, None),
    ],
)
def test_a_model_makes_its_own_calls_if_it_can(own, given, used):
    chat = SimpleNamespace(call_format=own)
    assert ToolsAgent("tools", ToolsSettings(**given), chat, AgentSettings()).call_format == used


@pytest.mark.parametrize("name", FORMS)
def test_the_real_model_is_held_to_the_format(tiny, tmp_path, name):
    write(tmp_path, {"chat.jinja": TEMPLATE.replace("FORM", FORMS[name])})
    model = skillbench.pin(
        tiny.name, root=tmp_path, chat_template=tmp_path / "chat.jinja", temperature=0
    )
    grammar = formats.grammar(name, formats.Choices(["skill"], ["tdd"]))
    asked = [Message("user", "Load tdd.", protocol.schemas(["skill"], {}, ["tdd"]))]
    engine = Engine(model)
    try:
        turn = engine.complete(
            asked, 1, 600, grammar.replace(f",{formats.MAX_THOUGHT}}}", ",12}")
        ).turn
    finally:
        engine.close()
    assert ('"enum": ["tdd"]' in turn.prompt, engine.call_format) == (True, name)
    assert formats.parse(turn.reply) == ("skill", {"name": "tdd"})


@pytest.mark.quick
@given(st.lists(st.sampled_from([*' \n"{}<>a\\', '{"tool": "x"}', "<tool_call>", "</function>"])))
def test_content_is_read_back_whole_from_each_format(pieces):
    arguments = {"path": "a", "content": "".join(pieces)}
    keys = "".join(f"<parameter={k}>\n{text}\n</parameter>\n" for k, text in arguments.items())
    forms = [
        json.dumps({"name": "write", "arguments": arguments}),
        f"<function=write>\n{keys}</function>",
    ]
    for form in forms:
        reply = f"I use {{braces}}.\n<tool_call>\n{form}\n</tool_call>"
        assert formats.parse(reply, may_be_prose=True) == ("write", arguments)
