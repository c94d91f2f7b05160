import json
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import closing
from itertools import product
from unittest.mock import Mock

import openai
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import TOOL_TEMPLATE, write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.apis import (
    CHAT,
    MESSAGES,
    RESPONSES,
    Answer,
    Exchange,
    event_data,
    split_events,
)
from skillbench.models.client import ApiClient
from skillbench.models.lock import Settings
from skillbench.models.proxy import Proxy
from skillbench.models.upstream import Upstream

from helpers import COMMAND, cli, needs
from scripted import READ, WRITTEN, rendered, says, scripted, use

HELLO = [{"role": "user", "content": "Tell a story."}]
NAMES = st.text("abc_", min_size=1, max_size=5)
USES = st.lists(st.tuples(NAMES, st.dictionaries(NAMES, st.text(max_size=9))), max_size=3)


def post(url, body, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def entries(log, count):
    """A line is written once its answer has been sent."""
    deadline = time.monotonic() + 30
    while len(lines := log.read_text().splitlines()) < count:
        assert time.monotonic() < deadline, lines
        time.sleep(0.01)
    return list(map(json.loads, lines))


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=lambda p: p.path[1:])
@given(text=st.text(max_size=20), uses=USES, cut=st.booleans(), size=st.integers(1, 300))
def test_an_answer_is_read_whole_or_in_any_pieces(api, text, uses, cut, size):
    whole, events = rendered(api.path.rpartition("/")[2], says(text, *uses, cut=cut))
    data = "".join(
        f"data: {json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in events if e != "[DONE]"
    ).encode()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    for source in ([whole], map(event_data, split_events(pieces))):
        answer = Answer()
        for event in source:
            api.add(answer, event)
        assert (answer.text, answer.stop) == (text, "length" if cut else "end")
        assert [(use.name, use.parsed()) for use in answer.uses.values()] == uses
        assert (answer.prompt_tokens, answer.output_tokens) == (READ, WRITTEN)


@pytest.fixture
def fronted(tmp_path):
    """`serve`, in front of a scripted endpoint."""
    with scripted() as model:
        model.log, model.replies = tmp_path / "log.jsonl", [use("grep", text="x")]
        with skillbench.serve(
            model.model, port=0, log=model.log, max_tokens=99, root=tmp_path
        ) as server:
            yield server, model


@pytest.mark.quick
def test_an_endpoint_gets_a_request_as_it_came_but_for_the_settings_given(fronted):
    server, model = fronted
    wild = {"temperature": 2, "top_p": 0.1, "logit_bias": {"1": 9}, "seed": -1}
    with openai.OpenAI(base_url=server.url, api_key="any") as client:
        stream = client.chat.completions.create(
            model="x", messages=HELLO, max_tokens=5000, stream=True, **wild
        )
        assert all(chunk.choices for chunk in stream)  # it did not ask for the usage
        assert client.models.list().data[0].skillbench["max_tokens"] == "99"
    (heard,), (entry,) = model.heard, entries(model.log, 1)
    assert heard.items() >= (wild | {"model": "coder", "max_tokens": 99}).items()
    assert (entry["tools"], entry["prompt_tokens"], entry["ending"]) == (["grep"], READ, "answered")


@pytest.mark.quick
def test_our_own_server_gets_the_pins_sampling_and_no_other():
    wild = {"temperature": 2, "logit_bias": {"1": 9}, "seed": -1, "max_completion_tokens": 5000}
    with (
        scripted() as model,
        closing(ApiClient(Address(model.url, None), key="", is_ours=True)) as link,
    ):
        model.replies, body = [says("Hello.")], {"messages": HELLO, **wild}
        exchange = Exchange(CHAT.prompt(body))
        Upstream(link, "coder", Settings(max_tokens=99), seed=7).ask(CHAT, body, exchange)
    pinned = {"temperature": 0, "top_p": 0.95, "seed": 7, "max_tokens": 99}
    assert model.heard == [{"model": "coder", "messages": HELLO, **pinned}]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("route", "body", "headers", "status"),
    [
        ("embeddings", {}, {}, 404),
        ("messages", b"\x1f\x8b", {}, 400),
        ("messages", b"[" * 100_000, {}, 400),
        ("responses", {"input": [7]}, {}, 400),
        ("chat/completions", {"messages": [{"role": {}}, {"role": {"a": 1}}]}, {}, 400),
        ("chat/completions", b"", {"Content-Length": str(2**30)}, 413),
        ("chat/completions", {"messages": HELLO}, {"Origin": "https://example.com"}, 403),
        ("chat/completions", {"messages": HELLO}, {"Host": "example.com"}, 403),
    ],
)
def test_a_bad_request_never_reaches_the_model(fronted, route, body, headers, status):
    server, model = fronted
    found, text = post(f"{server.url}/{route}", body, **headers)
    assert (found, model.heard) == (status, [])
    assert json.loads(text)["error"]["message"]


@pytest.mark.quick
@pytest.mark.parametrize("key", ["delta", "message"])
def test_a_stream_that_breaks_off_ends_in_an_error(fronted, key):
    server, model = fronted
    event = json.dumps({"choices": [{key: {"content": "I"}}]})
    model.replies = [(200, f"data: {event}\n\n", "text/event-stream")]
    _, text = post(f"{server.url}/chat/completions", {"messages": HELLO, "stream": True})
    assert "broke off" in text.partition("event: error")[2]
    assert entries(model.log, 1)[0]["ending"] == "failed"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("choice", "ending"),
    [
        ({"message": {"content": "Half a"}, "finish_reason": None}, "failed"),
        ({"message": {"content": None}, "finish_reason": "stop"}, "answered"),
    ],
)
def test_only_a_finish_reason_ends_a_harnesss_answer(fronted, choice, ending):
    server, model = fronted
    model.replies = [(200, json.dumps({"choices": [choice]}))]
    post(f"{server.url}/chat/completions", {"messages": HELLO})
    assert entries(model.log, 1)[0]["ending"] == ending


@pytest.mark.quick
def test_a_reply_that_reaches_its_cap_was_cut_off_whatever_the_server_says(fronted):
    server, model = fronted
    for limit in (WRITTEN + 1, WRITTEN):
        post(server.url + RESPONSES.path, {"input": HELLO, "max_output_tokens": limit})
    assert [entry["stop"] for entry in entries(model.log, 2)] == ["end", "length"]


@pytest.mark.quick
def test_the_name_for_the_length_is_learnt_once(fronted):
    server, model = fronted
    model.replies = [(400, '{"error": {"message": "Use max_completion_tokens"}}'), says("Hello.")]
    for _ in range(2):
        assert post(f"{server.url}/chat/completions", {"messages": HELLO})[0] == 200
    assert [body.get("max_completion_tokens") for body in model.heard] == [None, 99, 99]


@pytest.mark.quick
def test_tokens_are_counted_by_the_server(fronted):
    server, _ = fronted
    status, text = post(f"{server.url}/messages/count_tokens", {"messages": HELLO})
    assert (status, json.loads(text)) == (200, {"input_tokens": READ})


@pytest.mark.parametrize("stream", [True, False])
def test_a_slow_answer_keeps_the_line_open(stream):
    with (
        scripted() as model,
        closing(ApiClient(Address(model.url, None), key="")) as link,
        Proxy(keep_alive_seconds=0.05) as proxy,
        proxy.serving(Upstream(link, "coder", Settings(), seed=1), listener=Mock(), card={}),
        openai.OpenAI(base_url=proxy.origin, api_key="any", timeout=1, max_retries=0) as client,
    ):
        model.replies = [(429, "Wait.", "text/plain", 1500), says("Late.")]
        answer = client.chat.completions.create(model="x", messages=HELLO, stream=stream)
        parts = [c.choices[0].delta for c in answer] if stream else [answer.choices[0].message]
    assert "".join(part.content or "" for part in parts) == "Late."


def test_what_stops_it_from_starting(tiny, tmp_path):
    def complaint(*arguments, **env):
        return cli(tmp_path, "serve", *arguments, env=env, code=2).stderr

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert f"Port {port} can't be opened" in complaint("--port", port)
    with socket.socket() as dead:  # holds the port, and takes no call
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}/v1"
        assert "Start it, or check the URL" in complaint("--port", 0, "--model", url)
    missing = complaint("--port", 0, "--model", tiny.name, SKILLBENCH_LLAMA_SERVER="no-such")
    assert "no-such is not installed. Correct SKILLBENCH_LLAMA_SERVER" in missing


@needs("llama-server")
def test_the_real_model_says_the_same_in_each_api(tiny, tmp_path):
    log, replies = tmp_path / "log.jsonl", set()
    with skillbench.serve(tiny.name, port=0, log=log, max_tokens=6, root=tmp_path) as server:
        for api, stream in product((CHAT, RESPONSES, MESSAGES), (False, True)):
            body = {api.history_key: HELLO, "temperature": 5, "stream": stream}
            status, text = post(server.url + api.path, body)
            assert status == 200, text
            answer = Answer()
            for event in (
                map(event_data, split_events([text.encode()])) if stream else [json.loads(text)]
            ):
                api.add(answer, event)
            replies.add(answer.text)
        found = entries(log, 6)
        assert {(entry["output_tokens"], entry["stop"]) for entry in found} == {(6, "length")}
        assert len({entry["prompt_tokens"] for entry in found}) == len(replies) == 1

        tools = [{"type": "function", "function": {"name": "grep"}}]
        status, text = post(server.url + CHAT.path, {"messages": HELLO, "tools": tools})
        assert (status, "leaves out the harness's tools" in text) == (400, True)
        post(server.url + CHAT.path, {"messages": [{"role": "user", "content": "1 " * 9000}]})
        assert entries(log, 7)[-1]["ending"] == "overflow"


@needs("llama-server")
def test_a_strict_template_is_given_every_system_message(tmp_path):
    write_miniature("mamba", tmp_path / "m.gguf", TOOL_TEMPLATE, 5120, is_ascii=True)
    roles = ("system", "system", "user", "system")
    given = {"port": 0, "log": tmp_path / "log", "max_tokens": 1, "root": tmp_path}
    with skillbench.serve(tmp_path / "m.gguf", **given) as server:
        for api, letter in zip((CHAT, RESPONSES, MESSAGES), "xyz", strict=True):
            history = [{"role": role, "content": letter * 1000} for role in roles]  # a token each
            status, text = post(server.url + api.path, {api.history_key: history})
            assert status == 200, text
        assert [entry["prompt_tokens"] // 1000 for entry in entries(given["log"], 3)] == [4, 4, 4]
    with pytest.raises(SkillbenchError, match="only the 5,120 tokens"):
        skillbench.serve(tmp_path / "m.gguf", context=8192, **given).__enter__()


@needs("llama-server")
@pytest.mark.parametrize(("victim", "code"), [("skillbench", 130), ("llama-server", 2)])
def test_it_ends_with_its_server(tiny, tmp_path, victim, code):
    command = [*COMMAND, "serve", "--port", "0", "--model", tiny.name]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as run:
        assert run.stdout.readline().startswith("http://127.0.0.1:")
        (server,) = psutil.Process(run.pid).children()
        if victim == "skillbench":
            run.send_signal(signal.SIGINT)
        else:
            server.kill()
        said = run.stderr.read()
    assert (run.returncode, server.is_running()) == (code, False)
    assert ("llama-server ended with code -9" in said) == (code == 2)
