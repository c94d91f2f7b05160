"""A real Ollama, with its default context, on the real 135M model."""

import json
import os
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest

from skillbench import SkillbenchError
from skillbench.models.apis import ToolUse
from skillbench.models.chat import ContextOverflow
from skillbench.models.template import Message
from skillbench.runs.models import Models

from helpers import needs

pytestmark = needs("ollama")

CHAT = """\
{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}\
{{ range .ToolCalls }}<tool_call>{{ .Function.Name }} {{ .Function.Arguments }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ if .Think }}<think>{{ end }}"""
TEMPLATES = {"chat": CHAT, "bare": "{{ .Prompt }}"}
HELLO = [Message("user", "Hello.")]


@pytest.fixture(scope="module")
def ollama(tiny, tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    env = {"HOME": str(home), "PATH": os.defpath, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_CONTEXT_LENGTH"] = "4096"  # the default, unless there is a large GPU
    program, given = shutil.which("ollama"), {"env": env, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "serve"], stdout=subprocess.DEVNULL, **given) as server:
        try:
            while subprocess.run([program, "list"], **given).returncode:
                assert server.poll() is None
                time.sleep(0.05)
            for name, text in TEMPLATES.items():
                lines = f'FROM {tiny.path}\nPARAMETER num_thread 1\nTEMPLATE """{text}"""'
                (home / name).write_text(lines)
                subprocess.run([program, "create", name, "-f", home / name], check=True, **given)
            yield f"http://{host}"
        finally:
            server.terminate()


@pytest.fixture
def load(ollama, tmp_path):
    with Models(tmp_path) as models:

        def model(name="chat", **settings):
            return models.load([f"{name}@{ollama}"], {"max_tokens": 2} | settings)[0]

        yield SimpleNamespace(model=model, served=models.served)


def test_it_gets_our_context_and_does_not_think_unasked(load):
    model = load.model()
    turn = model.chat.complete(HELLO, 1, 600).turn
    assert (bool(turn.reply), turn.thinking, turn.output_tokens) == (True, "", 2)
    (running,) = model.chat.client.fetch(f"{model.chat.server.root}/api/ps")["models"]
    assert running["context_length"] == turn.sent["num_ctx"] == 8192
    assert model.engine.startswith("ollama 0.")


def test_calls_results_and_thinking_go_back_in_its_own_form(load):
    chat, tool = load.model().chat, {"type": "function", "function": {"name": "read"}}
    use = ToolUse("1", "read", json.dumps({"path": "a.txt"}))
    messages = [
        Message("user", "Hello.", tools=[tool]),
        Message("assistant", "", calls=[use], echo={"reasoning": "Look."}),
        Message("tool", "Found.", call_id="1"),
    ]
    encode, sent = chat.server.api.encode, []
    chat.server.api.encode = lambda request: sent.append(encode(request)) or sent[0]
    chat.complete(messages, 1, 600)
    found = chat.client.fetch(chat.server.api.path, sent[0] | {"_debug_render_only": True})
    prompt = found["_debug_info"]["rendered_template"]
    assert '<think>Look.</think><tool_call>read {"path":"a.txt"}' in prompt
    assert "tool\nFound." in prompt


def test_a_prompt_that_does_not_fit_is_never_cut(load):
    digits = Message("user", "1" * 9000)  # a token each, which is more than we estimate
    with pytest.raises(ContextOverflow):
        load.model().chat.complete([digits, Message("assistant", "Yes."), *HELLO], 1, 600)


def test_what_it_would_do_silently_is_refused(load):
    for name, settings, complaint in [
        ("bare", {}, "no chat template"),
        ("chat", {"context": 16384}, "only the 8,192 tokens"),
        ("absent", {}, "ollama pull absent"),
    ]:
        with pytest.raises(SkillbenchError, match=complaint):
            load.model(name, **settings)
    with pytest.raises(SkillbenchError, match="OLLAMA_CONTEXT_LENGTH=65536"):
        load.served(load.model())
    assert load.served(load.model(context=4096))[0].chat.settings.context == 4096
