import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.models.address import Address

from helpers import FINISH, call, column, rows, skill, task, traces, write
from scripted import says, scripted

KEY = "sk-very-secret"
FIX = "```python\ndef add(a, b):\n    return a + b\n```"


def said(content, reason="stop", **more):
    choice = {"message": {"content": content, **more}, "finish_reason": reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}


@pytest.fixture
def server(monkeypatch):
    """Each of `replies` is a status, a body and perhaps headers. The last is given again."""
    state = SimpleNamespace(replies=[], heard=[], models=["coder"])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Bearer {KEY}":
                self.send(401, {"error": f"Wrong key: {self.headers['Authorization']}"})
            else:
                self.send(200, {"data": [{"id": name} for name in state.models]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.heard.append(SimpleNamespace(**body, at=time.monotonic(), headers=self.headers))
            if reply := state.replies.pop(0) if state.replies[1:] else state.replies[0]:
                self.send(*reply)
            else:
                self.rfile.read(1)  # says nothing until the client hangs up

        def send(self, status, body, headers=(("Retry-After-Ms", "1"),)):
            self.send_response(status)
            for header in [("Content-Type", "application/json"), *headers]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    monkeypatch.setenv("SKILLBENCH_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        state.url, state.stop = f"http://127.0.0.1:{http.server_port}/v1", http.server_close
        yield state
        http.shutdown()


def test_an_endpoint_edits_and_is_never_cached(calc, server, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "not-for-this-host")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: not-for-this-host")
    server.replies = [said("No edit.", "length"), said(f"<think>\nA plus.\n</think>\n\n{FIX}")]
    given = {"root": calc.path, "tasks": [calc.add], "models": [server.url], "max_tokens": 99}
    path = skillbench.score(**given, skills=[skill(tmp_path)])
    assert column(rows(path), "outcome", "model", "pinned", "model_sha256", "output_tokens") == [
        ("limit", "coder", "false", "", "7"),
        ("passed", "coder", "false", "", "7"),
    ]
    assert {trace["turns"][0]["thinking"] for trace in traces(path)} == {"", "A plus."}
    bare, skilled = server.heard
    assert ("zebra" in str(bare.messages), "zebra" in str(skilled.messages)) == (False, True)
    assert (bare.model, bare.max_tokens, bare.temperature, bare.seed) == (
        "coder",
        99,
        0,
        skilled.seed,
    )
    assert "not-for-this-host" not in str(bare.headers)
    assert not (calc.path / ".bench/lock.toml").exists()
    assert skillbench.cache().trials == 0
    assert "Not pinned" in str(skillbench.compare([path]).notes)
    skillbench.baseline(path, root=calc.path)
    assert "not pinned" in str(skillbench.gate(path, root=calc.path).arms[0].notes)
    with pytest.raises(SkillbenchError, match="coder is an endpoint"):
        skillbench.score(**given, fix_bits=True)


def test_tools_and_the_judge(server, tmp_path, sandbox):
    task(tmp_path, {"exists": "done.txt"}, {"type": "judge", "rubric": ["It is done."]})
    steps = [call("write", path="done.txt", content="Yes."), FINISH]
    steps += [{"evidence": "done.txt", "answer": "yes"}]
    server.replies = [said(f"Here:\n```json\n{json.dumps(step)}\n```") for step in steps]
    model, server.models = f"org/other:7b@{server.url}", ["coder", "org/other:7b"]
    path = skillbench.score(root=tmp_path, models=[model], judge=model)
    assert column(rows(path), "outcome", "tool_sequence", "judge") == [
        ("passed", "write finish", model)
    ]
    assert column(rows(skillbench.regrade(path, root=tmp_path)), "outcome") == [("passed",)]


def test_it_waits_as_told_and_learns_the_name_for_the_length(server, tmp_path):
    task(tmp_path)
    use_other = {"error": {"message": "Use 'max_completion_tokens' instead."}}
    steps = [said(json.dumps(step)) for step in (call("list"), FINISH)]
    server.replies = [(400, use_other), (429, {}, [("Retry-After", "2")]), *steps]
    write(tmp_path, {".bench/config.toml": "[agent]\ntimeout = 2"})  # of which waiting takes none
    (row,) = rows(skillbench.score(root=tmp_path, models=[server.url]))
    _, refused, again, last = server.heard
    assert again.at - refused.at >= 2
    assert (row["tool_sequence"], last.max_completion_tokens) == ("list finish", 1024)


def test_an_agent_that_runs_out_of_time_is_no_error(server, tmp_path):
    task(tmp_path)
    write(tmp_path, {".bench/config.toml": "[agent]\ntimeout = 0.0001"})
    server.replies = [said(json.dumps(FINISH))]
    found = rows(skillbench.score(root=tmp_path, models=[server.url]))
    assert column(found, "outcome", "failure_mode") == [("limit", "agent timed out")]


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        ((500, {"error": f"Down. Your key is {KEY}."}), 4),
        ((400, {"error": "The context is too small."}), 1),
        ((200, b"<html>A proxy's page</html>"), 1),
        ((200, {"error": KEY}), 1),
        ((200, {"choices": []}), 1),
        (said("Half a", "abort"), 1),
        (said([KEY]), 1),
        ((200, {"choices": [{"message": {"content": None}}]}), 1),
        ((200, {"choices": [{"finish_reason": "stop"}]}), 1),
        ((200, {"choices": [{"delta": {"content": "Half a"}, "finish_reason": "stop"}]}), 1),
        ((200, {"choices": [{"message": None}], "usage": {"completion_tokens": 7}}), 1),
        ((200, b"[" * 100_000), 1),
    ],
)
def test_a_failed_request_is_an_error_that_keeps_the_key(server, tmp_path, caplog, reply, tries):
    caplog.set_level("INFO", "skillbench")
    task(tmp_path)
    server.replies = [reply]
    path = skillbench.score(root=tmp_path, models=[server.url])
    assert column(rows(path), "outcome", "score", "failure_mode") == [
        ("error", "", "engine failed")
    ]
    assert len(server.heard) == tries
    assert KEY not in f"{path.read_text()}{traces(path)}{caplog.text}"


def test_a_server_that_never_answers_is_an_error(server, tmp_path, monkeypatch):
    monkeypatch.setattr("skillbench.models.client.REQUEST_SECONDS", 0)  # or a try takes 10 minutes
    task(tmp_path)
    write(tmp_path, {".bench/config.toml": "[agent]\ntimeout = 0.3"})
    server.replies = [None]
    found = rows(skillbench.score(root=tmp_path, models=[server.url]))
    assert column(found, "outcome", "score", "failure_mode") == [("error", "", "engine failed")]
    assert len(server.heard) == 4


def test_a_response_cut_short_is_asked_for_again(server, tmp_path):
    task(tmp_path)
    cut_short = (200, b'{"choices": [', [("Content-Length", "999")])
    server.replies = [cut_short, said(json.dumps(FINISH), reason=None)]
    (row,) = rows(skillbench.score(root=tmp_path, models=[server.url]))
    assert (row["tool_sequence"], len(server.heard)) == ("finish", 2)


def test_a_server_that_goes_bad_ends_the_run(server, tmp_path):
    task(tmp_path, max_steps=1)
    server.replies = [said(None, reasoning="Hm."), (403, {"error": "Not this prompt."})]
    with pytest.raises(SkillbenchError, match="5 in a row"):
        skillbench.score(root=tmp_path, models=[server.url], repeats=9)
    (path,) = tmp_path.glob("results/*.csv")
    assert column(rows(path), "outcome") == [("limit",)] + [("error",)] * 4


def test_a_wrong_set_up_stops_the_run(server, tmp_path, monkeypatch):
    def complaint(model):
        with pytest.raises(SkillbenchError) as raised:
            skillbench.score(root=tmp_path, models=[model])
        assert "secret" not in str(raised.value)
        return str(raised.value)

    task(tmp_path)
    server.models = ["one", "two"]
    assert "has one, two. Name one" in complaint(server.url)
    for wrong in (server.url.replace("//", "//me:secret@"), f"{server.url}?key=secret"):
        assert "A key goes in SKILLBENCH_API_KEY" in complaint(f"one@{wrong}")
    assert not (tmp_path / "results").exists()
    server.replies = [(403, {"error": KEY})]
    assert "Set SKILLBENCH_API_KEY to" in complaint(f"one@{server.url}")
    monkeypatch.setenv("SKILLBENCH_API_KEY_127_0_0_1", "an-old-secret")
    assert "Set SKILLBENCH_API_KEY_127_0_0_1" in complaint(server.url)
    server.stop()
    assert "Start it" in complaint(server.url)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("http://127.0.0.1:1234", Address("http://127.0.0.1:1234/v1", None)),
        ("a/b@4bit@http://[::1]/api/chat/completions/", Address("http://[::1]/api", "a/b@4bit")),
        ("https://huggingface.co/owner/repo/resolve/main/model.gguf", None),
        ("smollm2-135m", None),
    ],
)
def test_addresses(text, address):
    assert Address.parse(text) == address


@pytest.mark.quick
@given(st.lists(st.sampled_from([*"@:/[]?#a1. \n", "http://", "/v1"]), max_size=12).map("".join))
def test_an_address_is_refused_or_reads_back_the_same(text):
    try:
        found = Address.parse(f"m@http://{text}")
    except SkillbenchError:
        return
    assert Address.parse(f"{found.model}@{found.url}") == found


# A server's faults that look like answers


def answer(content=FINISH, reason="stop", read=11, written=7, **more):
    status, body = said(content if isinstance(content, str) else json.dumps(content), reason)
    return status, body | {"usage": {"prompt_tokens": read, "completion_tokens": written}} | more


PROSE = "Check each operator against the test that fails, and then change one line. " * 260


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (answer(read=2050), "error"),
        (answer(read=1500), "error"),
        (answer(read=3072), "error"),
        (answer("{", "length", read=4000, written=96), "error"),
        (answer("{", "length", read=4000, written=256), "error"),  # a context of no usual size
        (answer(PROSE[:4000], "length", read=4000, written=1020), "limit"),
        (answer(read=3900), "failed"),
        (answer(read=4096), "failed"),
        (answer(read=0), "failed"),  # some servers leave out what they had cached
        (answer(PROSE[:4000], "length", read=4096, written=1024), "limit"),
    ],
)
def test_a_server_whose_context_is_too_small(server, tmp_path, reply, outcome):
    task(tmp_path, statement=PROSE, max_steps=1)  # about 3,900 tokens
    server.replies = [reply]
    (row,) = rows(skillbench.score(root=tmp_path, models=[server.url], context=16384))
    assert (row["outcome"], "OLLAMA_CONTEXT_LENGTH" in row["detail"]) == (
        outcome,
        outcome == "error",
    )


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (answer("", written=0), "error"),
        (answer("\n", "length", written=0), "error"),
        (answer("", usage=None), "error"),
        (answer("You exceeded your current quota.", written=0), "error"),
        (answer("{", "insufficient_system_resource"), "error"),
        (answer("{", "aborted"), "error"),
        (answer("You exceeded your current quota."), "failed"),
        (answer("", written=1), "limit"),
        (answer(written=0), "failed"),
    ],
)
def test_a_bad_answer_counts_only_if_it_is_the_models_own(server, tmp_path, reply, outcome):
    task(tmp_path, max_steps=1)
    server.replies = [reply]
    assert rows(skillbench.score(root=tmp_path, models=[server.url]))[0]["outcome"] == outcome


@pytest.mark.parametrize("count", [-5, 10**30, float("inf"), float("nan"), "many", [1]])
def test_nonsense_from_a_server_leaves_the_csv_readable(server, tmp_path, count):
    task(tmp_path)
    server.replies = [answer(read=count, written=count, model="=a,\n\ud800" * 50_000)]
    (row,) = skillbench.load(skillbench.score(root=tmp_path, models=[server.url])).itertuples()
    assert (row.outcome, str(row.prompt_tokens), str(row.output_tokens)) == ("failed", "nan", "nan")


@pytest.mark.parametrize(
    ("listed", "asked", "answered", "complaint"),
    [
        (["small"], "big", "big", "has only small, and not big"),
        (["small", "big"], "big", "small", "small answered in place of big"),
        ([], "gpt-4o", "gpt-4o-mini", "gpt-4o-mini answered in place of gpt-4o"),
        ([], "qwen3:8b", "qwen3:4b", "in place of"),
        ([], "coder-q8_0", "coder-q4_k_m", "in place of"),
        ([], "sonnet-4", "sonnet-4-5", "in place of"),
    ],
)
def test_the_wrong_model_is_refused(server, tmp_path, listed, asked, answered, complaint):
    task(tmp_path)
    server.models, server.replies = listed, [answer(model=answered)]
    with pytest.raises(SkillbenchError, match=complaint):
        skillbench.score(root=tmp_path, models=[f"{asked}@{server.url}"])
    assert not any(map(rows, tmp_path.glob("results/*.csv")))


@pytest.mark.parametrize(
    ("listed", "asked", "answered"),
    [
        (["gpt-4o", "gpt-4o-2024-08-06"], "gpt-4o", "gpt-4o-2024-08-06"),
        (["qwen3:latest"], "qwen3", "qwen3:latest"),
        (["/models/Coder-7B-Q4_K_M.gguf"], "coder:7b", "Coder-7B-Q4_K_M.gguf"),
        (["coder-7b-UD-IQ2_XXS"], "coder:7b", "coder-7b-UD-IQ2_XXS"),
        (["coder", "other"], "coder", "coder:2"),
        (["team-default", "other"], "team-default", "coder"),
    ],
)
def test_rows_say_who_answered(server, tmp_path, listed, asked, answered):
    task(tmp_path)
    server.models, server.replies = listed, [answer(model=answered)]
    path = skillbench.score(root=tmp_path, models=[f"{asked}@{server.url}"])
    assert column(rows(path), "model", "answered_by") == [(asked, answered)]


def test_an_alias_that_changes_its_model_stops_the_run(server, tmp_path):
    task(tmp_path)
    server.replies = [answer(model="big"), answer(model="small")]
    with pytest.raises(SkillbenchError, match="small answered in place of coder"):
        skillbench.score(root=tmp_path, models=[server.url], repeats=2)


def test_a_run_is_not_resumed_on_another_server(server, tmp_path):
    task(tmp_path)
    server.replies = [(400, {"error": "No."})]
    path = skillbench.score(root=tmp_path, models=[server.url])
    with scripted() as other, pytest.raises(SkillbenchError, match=f"were at {server.url}"):
        skillbench.score(root=tmp_path, resume=path, models=[other.model])
    server.replies = [answer()]
    skillbench.score(root=tmp_path, resume=path, models=[f"coder@{server.url}"])
    assert column(rows(path), "outcome") == [("failed",)]


# Where a key goes


@pytest.mark.parametrize("second", ["models", "judge"])
def test_a_key_goes_to_one_host(server, tmp_path, monkeypatch, second):
    task(tmp_path, {"type": "judge", "rubric": ["It is done."]})
    server.replies = [answer()]
    with scripted() as other:
        other.replies = [says(json.dumps(FINISH | {"evidence": "", "answer": "no"}))]
        name = other.model.replace("127.0.0.1", "localhost")
        given = {
            "models": [server.url, name] if second == "models" else [server.url],
            "judge": name,
        }
        with pytest.raises(SkillbenchError, match=r"both 127\.0\.0\.1 and localhost"):
            skillbench.score(root=tmp_path, **given)
        assert server.heard == other.heard == []
        monkeypatch.setenv("SKILLBENCH_API_KEY_LOCALHOST", "")
        skillbench.score(root=tmp_path, **given)
    assert (KEY in str(server.heard[0].headers), KEY in str(other.headers)) == (True, False)


@pytest.mark.quick
@pytest.mark.parametrize("host", ["gpu.invalid", "192.0.2.1", "127.0.0.1.invalid", "[2001:db8::1]"])
def test_a_key_is_in_the_clear_only_on_loopback(monkeypatch, host):
    monkeypatch.setenv("SKILLBENCH_API_KEY", KEY)
    for url in (f"https://{host}", "http://localhost:1", "http://[::1]", "http://127.0.0.2"):
        assert Address.parse(url).key() == KEY
    plain = Address.parse(f"HTTP://{host}:8000")
    with pytest.raises(SkillbenchError, match="unencrypted"):
        plain.key()
    monkeypatch.setenv(plain.own_variable, "")
    assert plain.key() == ""


def test_neither_a_redirect_nor_a_proxy_gets_a_request(server, tmp_path, monkeypatch):
    task(tmp_path)
    with scripted() as other:
        other.replies = [says(json.dumps(FINISH))]
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        server.replies = [(307, {}, [("Location", f"{other.url}/chat/completions")])]
        with pytest.raises(SkillbenchError, match=f"redirects to {other.url}"):
            skillbench.score(root=tmp_path, models=[server.url])
    assert (len(server.heard), other.heard) == (1, [])
