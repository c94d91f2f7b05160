"""Hosted models and LM Studio, as servers on loopback that give their documented replies."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from email.utils import formatdate

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.agents.edit.calls import as_text
from skillbench.agents.edit.replies import parse_reply
from skillbench.errors import TrialError
from skillbench.models.address import SERVICES, Address
from skillbench.models.apis import (
    CHAT,
    MESSAGES,
    Answer,
    Exchange,
    ToolUse,
    event_data,
    split_events,
)
from skillbench.models.endpoint import Endpoint
from skillbench.models.lock import Settings
from skillbench.models.parameters import settings_in
from skillbench.models.refusals import Refusal
from skillbench.models.template import Message
from skillbench.models.usage import metered
from skillbench.oracles.base import Undecided
from skillbench.oracles.written.evidence import JudgeInput
from skillbench.runs.models import Models
from skillbench.tasks.trace import Turn, Usage

from helpers import FINISH, column, rows, task, traces
from scripted import HANG, rendered, says, scripted

KEY = "a-key-of-some-length"
HELLO = [Message("user", "Hello.")]
FIX = "```python\ndef add(a, b):\n    return a + b\n```"
YES = json.dumps({"evidence": "It does.", "answer": "yes"})
quick = pytest.mark.quick


def reply(body, status=200, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return status, json.dumps(body), "application/json", None, named


def answer(content="Hi.", reason="stop", usage=None, top=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason}
    usage = {"prompt_tokens": 11, "completion_tokens": 7} | (usage or {})
    return reply({"choices": [choice], "usage": usage} | (top or {}))


def tool_call(name, arguments, **more):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{name}", "type": "function", "function": function, **more}


def openai_error(status, message, code=None, param=None):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    return reply({"error": error}, status)


def anthropic_error(status, kind, message, **more):
    return reply({"type": "error", "error": {"type": kind, "message": message, **more}}, status)


def gemini_error(status, message, *details):
    return reply([{"error": {"code": status, "message": message, "details": details}}], status)


def gemini_quota(period, delay):
    quota = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    message = "You exceeded your current quota, please check your plan and billing details."
    return gemini_error(429, message, {"violations": [quota]}, {"retryDelay": delay})


def openrouter_error(code, message, status=None, **metadata):
    error = {"code": code, "message": message, "metadata": metadata}
    return reply({"error": error, "user_id": "user_1"}, status or code)


def thinker(tokens, content="Hi.", shown="counted"):
    """It thinks for so many tokens, under the one cap."""

    def respond(body):
        limit = body.get("max_tokens") or body["max_completion_tokens"]
        is_cut, thought = limit < tokens + 7, min(tokens, limit)
        text, usage = "" if is_cut else content, {"completion_tokens": min(tokens + 7, limit)}
        more = {"reasoning_content": "Hmm " * thought} if shown == "apart" else {}
        if shown == "inline":
            text = f"<think>{'Hmm ' * thought}{'' if is_cut else '</think>'}{text}"
        elif shown == "counted":
            usage["completion_tokens_details"] = {"reasoning_tokens": thought}
        elif shown == "in the total":
            written = usage["completion_tokens"]
            usage = {"completion_tokens": written - thought, "total_tokens": 11 + written}
            if is_cut:
                usage = {"prompt_tokens": 11, "total_tokens": 11 + written}
                return reply({"choices": [{"finish_reason": "length"}], "usage": usage})
        return answer(text, "length" if is_cut else "stop", usage, **more)

    return respond


@pytest.fixture
def server(monkeypatch):
    """`connect` takes settings, and `ask` gives a reply to a greeting."""
    monkeypatch.setenv("SKILLBENCH_API_KEY", KEY)
    monkeypatch.setattr("skillbench.models.pacing.FIRST_PAUSE", 0.001)
    with scripted() as state, ExitStack() as stack:

        def connect(**settings):
            endpoint = Endpoint(Address.parse(state.model), Settings(**settings))
            return stack.enter_context(closing(endpoint))

        state.connect, state.ask = connect, lambda chat: chat.complete(HELLO, 5, 60)
        yield state


# Settings that a model refuses

SAMPLING = {"temperature": 0.5, "top_p": 0.95, "seed": 5, "max_tokens": 1024}
NO_TEMPERATURE = anthropic_error(400, "invalid_request_error", "`temperature` is deprecated.")
REFUSALS = {
    "OpenAI": {
        "max_tokens": openai_error(400, "'max_tokens' is not supported. Use max_completion_tokens"),
        "temperature": openai_error(400, "Unsupported value: 0.5", param="temperature"),
        "top_p": openai_error(400, "Unsupported parameter: 'top_p' is not supported."),
    },
    "Anthropic": {
        "top_p": anthropic_error(400, "x", "`temperature` and `top_p` cannot both be specified.")
    },
    "Gemini": {"seed": gemini_error(400, 'Invalid JSON payload received. Unknown name "seed"')},
    "OpenRouter": {
        "temperature": openrouter_error(400, "Provider returned error", 200, raw=NO_TEMPERATURE[1])
    },
    "Mistral": {
        "seed": reply({"detail": [{"loc": ["body", "seed"], "input": ["temperature"]}]}, 422)
    },
    "Bedrock": {"top_p": reply({"message": "This model doesn't support the topP field."}, 400)},
    "a low cap": {"max_tokens": openai_error(400, "max_tokens is too large: 1024.")},
}


def refusing(refusals, otherwise):
    return lambda body: next((no for key, no in refusals.items() if key in body), otherwise)


@quick
@pytest.mark.parametrize("provider", REFUSALS)
def test_a_refused_setting_is_left_out_from_then_on(server, provider):
    refusals, chat = REFUSALS[provider], server.connect(temperature=0.5)
    server.replies = [refusing(refusals, answer())]
    first, second = server.ask(chat).turn, server.ask(chat).turn
    expected = {key: value for key, value in SAMPLING.items() if key not in refusals}
    expected |= {"max_completion_tokens": 1024} if provider == "OpenAI" else {}
    assert first.sent == second.sent == settings_in(server.heard[-1]) == expected
    assert (len(server.heard), second.seed) == (len(refusals) + 2, expected.get("seed"))


@quick
def test_nothing_is_learnt_from_a_request_that_fails_anyway(server):
    chat = server.connect()
    server.replies = [openai_error(400, "This prompt about a seed is not allowed.")]
    with pytest.raises(TrialError, match="not allowed"):
        server.ask(chat)
    server.replies = [answer()]
    assert server.ask(chat).turn.sent["seed"] == 5


@quick
def test_a_setting_that_was_taken_before_is_left_out_of_one_request_alone(server):
    chat, too_large = server.connect(), openai_error(400, "max_completion_tokens is too large.")
    server.replies = [REFUSALS["OpenAI"]["max_tokens"], answer(), too_large, answer()]
    limits = [server.ask(chat).turn.sent.get("max_completion_tokens") for _ in range(3)]
    assert limits == [1024, None, 1024]


@quick
def test_thinking_stays_if_it_cannot_go_with_the_temperature(server):
    no = anthropic_error(400, "x", "`temperature` may only be set to 1 when thinking is enabled.")
    server.replies = [no, answer()]
    sent = server.ask(server.connect(thinking=True)).turn.sent
    assert sent.keys() & {"temperature", "reasoning_effort"} == {"reasoning_effort"}


def test_rows_say_what_was_sent_and_billed_for_agent_and_judge(server, tmp_path, caplog):
    task(tmp_path, {"type": "judge", "rubric": ["It is done."]})
    usage = {"cost": 0.00004, "prompt_tokens_details": {"cached_tokens": 3}}
    both = json.dumps(FINISH | json.loads(YES))
    done = answer(json.dumps(FINISH), usage=usage, top={"model": "coder", "provider": "Fast"})
    server.replies = [NO_TEMPERATURE, done, refusing(REFUSALS["OpenRouter"], answer(both))]
    (row,) = rows(skillbench.score(root=tmp_path, models=[server.model], judge=server.model))
    assert column([row], "outcome", "temperature", "answered_by") == [
        ("passed", "", "coder via Fast")
    ]
    assert json.loads(row["sent"]) == settings_in(server.heard[1])
    assert column([row], "cost", "cached_tokens", "judge_prompt_tokens", "judge_cost") == [
        ("0.00004", "3", "11", "")
    ]
    assert "coder refuses `temperature`" in caplog.text


def test_a_trial_that_fails_keeps_what_it_had_spent(server, tmp_path):
    task(tmp_path)
    server.replies = [answer('{"tool": "list"}', usage={"cost": 0.5}), openai_error(400, "No.")]
    found = rows(skillbench.score(root=tmp_path, models=[server.model]))
    assert column(found, "outcome", "prompt_tokens", "cost") == [("error", "11", "0.5")]


@quick
@pytest.mark.parametrize(
    ("usage", "billed"),
    [
        ({"total_tokens": 118}, {"output_tokens": 107}),  # Gemini
        ({"prompt_cache_hit_tokens": 4}, {"cached_tokens": 4}),  # DeepSeek
        ({"cost": 1, "cost_details": {"upstream_inference_cost": 19}}, {"cost": 1}),
        (
            {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 9}},
            {"cost": 10},
        ),
        ({"cost": float("nan")}, {}),
    ],
)
def test_all_that_is_billed_is_counted(usage, billed):
    CHAT.add(found := Answer(), json.loads(answer(usage=usage)[1]))
    assert found.usage == Usage(**{"prompt_tokens": 11, "output_tokens": 7} | billed)


# Where the answer is


@quick
def test_content_may_be_in_parts(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    server.replies = [answer([thought, *({"type": "text", "text": x} for x in ("Hel", "lo."))])]
    turn = server.ask(server.connect()).turn
    assert (turn.thinking, turn.reply) == ("Hmm.", "Hello.")


def test_an_edit_counts_wherever_the_server_put_it(calc, server):
    edit = {"path": "calc/__init__.py", "old_string": "a - b", "new_string": "a + b"}
    server.replies = [
        answer(None, reasoning_content=FIX),
        answer(None, "tool_calls", tool_calls=[tool_call("edit", edit)]),
        answer("I can't.", reasoning_content=FIX),
    ]
    path = skillbench.score(root=calc.path, tasks=[calc.add], models=[server.model], repeats=3)
    assert column(rows(path), "outcome") == [("passed",), ("passed",), ("failed",)]


@quick
@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ({"input": "*** Begin Patch\n*** Update File: a.py\n@@\n-x = 1\n+x = 2\n*** End Patch"}, 1),
        ({"filePath": "a.py", "oldString": "x = 1\n", "newString": "x = 2\n"}, 1),
        ({"file_path": "a.py", "content": "y = 1\nx = 2\n"}, 1),
        ({"path": "a.py", "query": "x = 2"}, 0),
    ],
)
def test_each_usual_call_is_read_as_an_edit(arguments, written):
    edits = parse_reply(as_text([ToolUse("1", "tool", json.dumps(arguments))]), ["a.py"])
    assert [(edit.path, "x = 2" in str(edit)) for edit in edits] == [("a.py", True)] * written


@quick
def test_calls_streamed_under_one_index_stay_apart():
    found = Answer()
    for name in ("read", "list"):
        CHAT.add(found, {"choices": [{"delta": {"tool_calls": [tool_call(name, {}, index=0)]}}]})
    assert [(use.name, use.parsed()) for use in found.uses.values()] == [("read", {}), ("list", {})]


def test_tools_sends_thinking_and_signatures_back_unless_refused(server, tmp_path):
    task(tmp_path)
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    thought = {"reasoning_content": "Look.", "reasoning_details": [{"data": "c2VjcmV0"}]}
    server.replies = [
        answer(None, tool_calls=[tool_call("list", {}, **signature)], **thought),
        openai_error(400, "messages.2: property 'reasoning_content' is unsupported"),
        answer(None, reasoning=f"<tool_call>{json.dumps(FINISH)}</tool_call>"),
    ]
    path = skillbench.score(root=tmp_path, models=[server.model])
    first, second = (body["messages"][2] for body in server.heard[1:])
    assert first.items() >= thought.items()
    assert first["tool_calls"][0].items() >= signature.items()
    assert first.keys() - second.keys() == {"reasoning_content"}
    assert [call["tool"] for call in traces(path)[0]["calls"]] == ["list", "finish"]


# Thinking


@quick
@pytest.mark.parametrize("shown", ["counted", "in the total", "apart", "inline", "not at all"])
def test_thinking_that_uses_up_the_reply_gets_more_room(server, shown):
    server.replies, chat = [thinker(6000, shown=shown)], server.connect()
    with metered() as meter:
        first = server.ask(chat)
    server.ask(chat)
    assert (first.stop, first.turn.reply) == ("end", "Hi.")
    assert first.turn.thinking_tokens == pytest.approx(6000, abs=10)
    assert [body["max_tokens"] - 1024 for body in server.heard] == [0, 4096, 16384, 16384]
    assert meter.usage.output_tokens == 1024 + 5120 + 6007


@quick
@pytest.mark.parametrize(
    ("settings", "card", "tries", "remedy"),
    [
        ({}, {}, 4, "--thinking-tokens"),
        ({"thinking_tokens": 2000}, {}, 1, "--thinking-tokens"),
        ({}, {"max_model_len": 8192}, 3, "the server's context"),
        ({}, {"meta": {"n_ctx": 4096}}, 2, "the server's context"),
    ],
)
def test_thinking_that_never_ends_is_an_error(server, settings, card, tries, remedy):
    server.pages["/v1/models"] = reply({"data": [{"id": "coder", **card}]})
    server.replies = [thinker(10**6)]
    with pytest.raises(TrialError, match=f"Raise {remedy}") as raised:
        server.ask(server.connect(**settings))
    assert (raised.value.failure_mode, len(server.heard)) == ("thinking cut off", tries)
    assert server.heard[-1]["max_tokens"] < card.get("max_model_len", 40_000)


@quick
def test_an_answer_that_had_all_its_room_is_cut_off(server):
    usage = {"completion_tokens": 5120, "completion_tokens_details": {"reasoning_tokens": 900}}
    server.replies, chat = [thinker(10), answer("word " * 4220, "length", usage)], server.connect()
    assert [server.ask(chat).stop for _ in range(2)] == ["end", "length"]
    assert len(server.heard) == 2


@quick
@pytest.mark.parametrize(("thought", "said"), [(0, 2000), (100, 6000)])
def test_room_that_other_requests_needed_saves_no_answer(server, thought, said):
    def at_length(body):
        written = min(thought + said, body["max_tokens"])
        usage = {"completion_tokens": written, "reasoning_tokens": thought}
        return answer("word " * written, "length" if written < thought + said else "stop", usage)

    chat, stops = server.connect(), []
    for respond in (at_length, thinker(6000), at_length):
        server.replies = [respond]
        stops.append(server.ask(chat).stop)
    assert stops == ["length", "end", "length"]


@quick
def test_the_switch_is_sent_if_chosen_and_a_model_may_refuse_it(server):
    mandatory = openrouter_error(400, "Reasoning is mandatory and cannot be disabled.")
    server.replies, chat = [mandatory, answer()], server.connect(thinking=False)
    assert server.ask(chat).turn.sent["chat_template_kwargs"]["enable_thinking"] is False
    assert [body.get("reasoning_effort") for body in server.heard] == ["none", None]
    assert chat.sha256 != server.connect().sha256


# The judge


@quick
def test_a_judge_gets_room_to_think_and_to_read(server, tmp_path):
    def judged(size):
        return judge.answer("It greets.", "", JudgeInput("Greet.", "Hello, world. " * size)).passed

    server.pages["/v1/models"] = reply({"data": [{"id": "coder", "context_length": 65536}]})
    server.replies = [thinker(3000, YES)]
    with Models(tmp_path) as models:
        judge = models.judge(server.model)
        assert judged(1)
        assert judged(2000)
        assert str(server.heard[-1]).count("Hello, world.") == 2000
        server.replies = [openai_error(400, "Too long.", "context_length_exceeded")]
        for size, why in ((2000, "Too long"), (20_000, "has 65,536")):
            with pytest.raises(Undecided, match=why) as raised:
                judged(size)
            assert raised.value.failure_mode == "too long to judge"


# Errors and rate limits

SOON = "Rate limit reached on tokens per min (TPM), for your context length. Try again in 2ms."
PASSING = {
    "OpenAI": openai_error(429, SOON, "rate_limit_exceeded"),
    "Anthropic": anthropic_error(429, "rate_limit_error", "This would exceed your rate limit."),
    "Anthropic, overloaded": anthropic_error(529, "overloaded_error", "Overloaded"),
    "Gemini": gemini_quota("Minute", "0.002s"),
    "Gemini, overloaded": gemini_error(503, "The model is overloaded. Please try again later."),
    "OpenRouter": openrouter_error(429, "Rate limit exceeded: free-models-per-min."),
    "OpenRouter, in a 200": openrouter_error(429, "Provider returned error", 200),
    "OpenRouter, in a choice": reply({"choices": [{"error": {"code": 429, "message": "Wait."}}]}),
    "a rolling day": reply({"error": "Limit on tokens per day"}, 429, Retry_After="0.002"),
}
LASTING = {
    "OpenAI": openai_error(429, "You exceeded your current quota.", "insufficient_quota"),
    "Anthropic": anthropic_error(400, "invalid_request_error", "Your credit balance is too low."),
    "Anthropic's cap": anthropic_error(429, "x", "No.", details=["enforced_spend_limit_reached"]),
    "Gemini": gemini_quota("Day", "0.002s"),
    "OpenRouter": openrouter_error(402, "This requires more credits, or fewer max_tokens."),
    "OpenRouter, free": openrouter_error(429, "Rate limit exceeded: free-models-per-day", 200),
    "an hour's wait": reply({"error": "Wait."}, 429, Retry_After="3600"),
}


@quick
@pytest.mark.parametrize("name", PASSING)
def test_a_rate_limit_is_waited_out(server, name):
    server.replies = [*[PASSING[name]] * 6, answer()]
    assert server.ask(server.connect()).turn.reply == "Hi."


@quick
@pytest.mark.parametrize("name", LASTING)
def test_a_spent_quota_stops_the_run_and_every_later_request(server, name):
    server.replies, chat = [answer(), LASTING[name], answer()], server.connect()
    server.ask(chat)
    for _ in range(2):
        with pytest.raises(SkillbenchError, match="when the account's limit allows") as raised:
            server.ask(chat)
        assert not isinstance(raised.value, TrialError)
    assert len(server.heard) == 2


@quick
def test_a_limit_that_never_lifts_stops_the_run(server, monkeypatch):
    monkeypatch.setattr("skillbench.models.pacing.MAX_PAUSES", 5)
    server.replies = [PASSING["Anthropic"]]
    with pytest.raises(SkillbenchError, match="exceed your rate limit"):
        server.ask(server.connect())
    assert len(server.heard) == 6


@quick
@pytest.mark.parametrize(
    ("refusal", "tries"),
    [
        (openai_error(429, "Request too large for coder: Limit 30000, Requested 40000."), 1),
        (openrouter_error(403, "Flagged.", flagged_input="raise InsufficientBalance"), 1),
        (reply({"error": "error parsing tool call: raw='Insufficient balance'"}, 500), 1),
        (openrouter_error(502, "Provider returned error", 200), 4),
    ],
)
def test_other_errors_cost_one_trial(server, refusal, tries):
    server.replies = [refusal]
    with pytest.raises(TrialError):
        server.ask(server.connect())
    assert len(server.heard) == tries


@quick
def test_the_delay_is_read_wherever_it_is():
    later = time.time() + 600
    for refusal in [
        Refusal(429, "", {"retry-after": formatdate(later, usegmt=True)}),
        Refusal(429, "Please try again in 9m59.5s.", {"retry-after": "nan"}),
        Refusal(429, gemini_quota("Minute", "600s")[1]),
        Refusal(429, json.dumps({"headers": {"X-RateLimit-Reset": f"{later * 1000:.0f}"}})),
        Refusal(429, "", {"x-ratelimit-reset": f"{later * 1000:.0f}"}),
    ]:
        assert refusal.delay == pytest.approx(600, abs=60)


JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters(), max_size=9),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["error", "code", "message", "type"]), inner)
    ),
    max_leaves=8,
)


@quick
@given(JSON, st.text(max_size=9))
def test_any_error_can_be_read_and_any_request_recorded(data, header):
    refusal = Refusal.inside({"error": data or 1})
    assert refusal.status == 200 or 400 <= refusal.status < 600
    refusal.headers = {"retry-after": header}
    assert str(refusal)
    assert (refusal.delay or 0) >= 0
    turn = Turn(prompt="", reply="", sent=settings_in({"setting": data}))
    assert Turn.model_validate_json(turn.model_dump_json()) == turn


@quick
def test_threads_share_one_back_off_which_is_in_no_ones_time(server):
    together, refused_at, asked_at = threading.Barrier(6, timeout=30), [], []

    def for_a_second(body):
        together.wait()
        refused_at.append(time.monotonic())
        return reply({}, 429, Retry_After="1")

    def for_a_moment(body):
        together.wait()
        time.sleep(0.3)
        return reply({}, 429)

    def respond(body):
        asked_at.append(time.monotonic())
        return answer()

    server.replies, chat = [for_a_second, *[for_a_moment] * 5, respond], server.connect()
    started = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        turns = [each.turn for each in pool.map(server.ask, [chat] * 6)]
    assert [turn.reply for turn in turns] == ["Hi."] * 6
    assert (len(server.heard), min(asked_at) - refused_at[0] >= 1) == (12, True)
    assert max(turn.seconds for turn in turns) <= time.monotonic() - started - 1


@quick
@pytest.mark.parametrize("waits_for", [HANG, reply({}, 429, Retry_After="600")])
def test_cancelling_frees_a_thread_that_waits(server, waits_for):
    def cancel_soon(body):
        threading.Timer(0.05, chat.client.cancel).start()
        return waits_for

    server.replies, chat = [cancel_soon], server.connect()
    with pytest.raises(KeyboardInterrupt):
        server.ask(chat)


# A harness's requests


@quick
def test_a_harnesss_request_goes_on_whole_and_is_retried_until_the_model_begins(server, tmp_path):
    start, *_ = rendered("messages", says("Hi."))[1]
    overloaded = json.loads(PASSING["Anthropic, overloaded"][1])
    events = "".join(f"data: {json.dumps(event)}\n\n" for event in (start, overloaded))
    server.replies = [(200, events, "text/event-stream"), says("Hi.")]
    own = {"thinking": {"type": "adaptive"}, "max_tokens": 32000, "prompt_cache_key": "k"}
    body = {"messages": [{"role": "user", "content": "Hello."}], "stream": True, **own}
    headers = {"anthropic-beta": "b", "User-Agent": "harness/1", "OpenAI-Organization": "other"}
    with (
        skillbench.serve(server.model, port=0, root=tmp_path) as proxy,
        openai.OpenAI(base_url=proxy.url, api_key="any") as client,
    ):
        text = client.post("/messages", body=body, options={"headers": headers}, cast_to=str)
    assert (text.count("event: message_start"), "error" in text) == (1, False)
    assert server.heard == [body | {"model": "coder"}] * 2
    assert [server.headers.get_all(name) for name in headers] == [["b"], ["harness/1"], None]


@quick
def test_a_stream_that_nobody_watches_is_retried_at_any_point(server):
    *begun, _, _ = rendered("messages", says("Lost."))[1]
    overloaded = json.loads(PASSING["Anthropic, overloaded"][1])
    events = "".join(f"data: {json.dumps(event)}\n\n" for event in (*begun, overloaded))
    server.replies, passed_on = [(200, events, "text/event-stream"), says("Hi")], []
    body = {"messages": [{"role": "user", "content": "Hello."}], "stream": True}
    upstream = replace(server.connect().upstream(1, 60), is_watched=False)
    upstream.ask(MESSAGES, body, Exchange(MESSAGES.prompt(body)), forward=passed_on.append)
    found = map(event_data, split_events(text.encode() for text in passed_on))
    assert list(filter(None, found)) == rendered("messages", says("Hi"))[1]


# Keys


@quick
def test_anthropic_takes_its_key_in_its_own_header_outside_chat_completions(server):
    def models(headers):
        if headers["Authorization"] or headers["x-api-key"] != KEY:
            return anthropic_error(401, "authentication_error", "Invalid bearer token")
        return reply({"data": [{"id": "coder"}] * bool(headers["anthropic-version"])})

    server.pages["/v1/models"], server.replies = models, [says("Hi.")]
    chat = server.connect()
    server.ask(chat)
    assert (chat.client.listed, server.headers["Authorization"]) == (["coder"], f"Bearer {KEY}")
    body = {"messages": [{"role": "user", "content": "Hello."}], "max_tokens": 9}
    chat.upstream(1, 60).ask(MESSAGES, body, Exchange(MESSAGES.prompt(body)))
    assert (server.headers["Authorization"], server.headers["x-api-key"]) == (None, KEY)


@quick
def test_only_a_refused_chat_shows_that_a_key_is_wrong(server):
    server.pages["/v1/models"] = openai_error(401, "Missing scopes: api.model.read.")
    server.replies = [answer(), gemini_error(400, "Please pass a valid API key")]
    assert server.ask(server.connect()).turn.reply == "Hi."
    with pytest.raises(SkillbenchError, match="Set SKILLBENCH_API_KEY to a key"):
        server.ask(server.connect())


@quick
def test_a_services_key_goes_to_its_own_host_alone(monkeypatch):
    """Nothing here connects."""
    monkeypatch.delenv("SKILLBENCH_API_KEY", raising=False)
    for service in SERVICES.values():
        monkeypatch.setenv(service.variable, f"{service.key_prefix}1")
    for host, service in SERVICES.items():
        own = Address.parse(f"https://{host}")
        assert (own.key(), own.url) == (f"{service.key_prefix}1", f"https://{host}{service.path}")
        for url in (f"http://{host}", f"https://{host}.invalid", "http://127.0.0.1"):
            assert Address.parse(url).key() == ""
    monkeypatch.setenv("SKILLBENCH_API_KEY", "sk-ant-1")
    gateway = Address.parse("https://gateway.invalid")
    with pytest.raises(SkillbenchError, match=r"one of api\.anthropic\.com's"):
        gateway.key()
    monkeypatch.setenv(gateway.own_variable, "sk-ant-1")
    assert gateway.key() == "sk-ant-1"


# LM Studio


@quick
def test_lm_studios_context_is_checked_once_it_has_loaded_the_model(server, tmp_path):
    def loaded(headers):
        copies = [{"id": "coder", "config": {"context_length": 4096}}] * bool(server.heard)
        return reply({"models": [{"key": "coder", "loaded_instances": copies}]})

    listing = reply({"data": [{"id": "coder", "owned_by": "organization_owner"}]})
    server.pages, server.replies = {"/v1/models": listing, "/api/v1/models": loaded}, [answer(YES)]
    with Models(tmp_path) as models:
        with pytest.raises(SkillbenchError, match="lms load coder --context-length 8192"):
            models.load([server.model], {})
        models.load([server.model], {"context": 4096})
        with pytest.raises(Undecided, match="has 4,096"):
            models.judge(server.model).answer("It greets.", "", JudgeInput("Hello. " * 2000))
        server.pages["/api/v1/models"] = reply({"error": "Unexpected endpoint or method."})
        assert models.load([server.model], {})
