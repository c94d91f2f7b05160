import hashlib
import re
import shutil
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from miniatures import write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models import convert
from skillbench.models.pinning import checked_models
from skillbench.models.sources import canonical, download
from skillbench.storage import file_sha256

from helpers import cli, rows, write

REVISION = "ab" * 20


def lock_of(root):
    return tomllib.loads((root / ".bench/lock.toml").read_text())


@pytest.fixture
def local(tiny, tmp_path):
    return shutil.copy(tiny.path, tmp_path / "local.gguf")


@pytest.fixture
def fake_hub(tmp_path):
    """A hub on loopback that serves `files`: URL path -> (bytes, the sha256 it claims)."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data, sha256 = files.get(self.path.replace(REVISION, "main"), (b"", None))
            self.send_response(200 if sha256 else 404)
            self.send_header("Content-Length", len(data))
            self.send_header("ETag", f'"{sha256}"')
            self.send_header("X-Repo-Commit", REVISION)
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cache = tmp_path / "cache"
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        env |= {"SKILLBENCH_CACHE": str(cache), "HF_HOME": str(tmp_path / "hf")}
        yield SimpleNamespace(files=files, env=env, cache=cache)
        server.shutdown()


def test_the_lock_records_the_pin(local, tmp_path):
    cli(tmp_path, "pin", "local.gguf", "--temperature", "0.5")
    lock = lock_of(tmp_path)
    entry = lock["models"][lock["default"]]
    assert (entry["source"], entry["sha256"]) == ("./local.gguf", file_sha256(local))
    assert entry["engine"].startswith("llama-cpp-python 0.")
    assert (entry["settings"]["temperature"], entry["settings"]["thinking"]) == (0.5, False)


def test_flags_override_one_run_and_change_its_pin(local, tmp_path):
    pinned = skillbench.pin(local, root=tmp_path)
    before = lock_of(tmp_path)
    (model,) = checked_models([], {"temperature": 0.7}, tmp_path)
    assert model.pin.settings.temperature == 0.7
    assert model.pin.pin_sha256 != pinned.pin.pin_sha256
    assert lock_of(tmp_path) == before


def test_changed_weights_stop_the_run_until_pinned_again(local, calc):
    cli(calc.path, "pin", local, "--context", "2048")
    with local.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x01")
    assert "The weights of local changed" in cli(calc.path, "score", code=2).stderr
    assert len(list((calc.path / "results").iterdir())) == 1  # the one that was committed
    skillbench.pin("local", root=calc.path)
    (model,) = checked_models([local.as_posix()], {}, calc.path)
    assert (model.pin.sha256, model.pin.settings.context) == (file_sha256(local), 2048)


def test_another_engine_is_announced_and_recorded(local, tmp_path, caplog):
    engine = skillbench.pin(local, root=tmp_path).pin.engine
    lock = tmp_path / ".bench/lock.toml"
    lock.write_text(lock.read_text().replace(engine, "llama-cpp-python 0.1.0"))
    assert checked_models([], {}, tmp_path)[0].pin.engine == engine
    assert "pinned with llama-cpp-python 0.1.0" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"<html>", "is not a GGUF file"),
        (lambda data: data[:200], "can't be loaded"),
        (lambda data: data[: len(data) // 2], "can't be loaded"),
        (lambda data: data.replace(b".chat_template", b".chat_templatx", 1), "no chat template"),
    ],
    ids=["web page", "header cut", "weights cut", "no template"],
)
def test_broken_files_are_refused_and_not_pinned(local, tmp_path, damage, message):
    local.write_bytes(damage(local.read_bytes()))
    assert message in cli(tmp_path, "pin", local, code=2).stderr
    assert not (tmp_path / ".bench").exists()


def test_a_template_file_is_pinned_too(local, tmp_path):
    write(tmp_path, {"chat.jinja": "{% for m in messages %}{{ m.content }}{% endfor %}"})
    skillbench.pin(local, chat_template=tmp_path / "chat.jinja", root=tmp_path)
    assert checked_models([], {}, tmp_path)[0].chat_template.endswith("{% endfor %}")
    write(tmp_path, {"chat.jinja": "{{ messages }}"})
    with pytest.raises(SkillbenchError, match="not the one in the lock"):
        checked_models([], {}, tmp_path)


def test_an_engine_that_cannot_load_leaves_the_rest_working(local, calc, tmp_path):
    write(tmp_path, {"broken/llama_cpp.py": "import os; os.abort()"})
    env = {"PYTHONPATH": str(tmp_path / "broken")}
    assert "can't run" in cli(calc.path, "score", "--model", local, env=env, code=2).stderr
    assert len(rows(cli(calc.path, "score", "--agent", "noop", "--task", calc.add, env=env))) == 1


@pytest.mark.quick
@pytest.mark.parametrize(
    "model",
    ["o/r/f.gguf", "o/r:f.gguf", "hf://o/r/f.gguf", "https://huggingface.co/o/r/blob/main/f.gguf"],
)
def test_ways_to_name_a_file_on_the_hub(model, tmp_path):
    assert canonical(model, tmp_path) == "hf:o/r/f.gguf"


def test_downloads_are_checked_against_the_hubs_hash(tiny, fake_hub, tmp_path):
    url = "/unsloth/Qwen3.5-4B-GGUF/resolve/main/Qwen3.5-4B-Q4_K_M.gguf"
    fake_hub.files[url] = (b"GGUF, damaged", hashlib.sha256(b"GGUF").hexdigest())
    assert "but the hub says" in cli(tmp_path, "pin", "qwen3.5-4b", env=fake_hub.env, code=2).stderr
    fake_hub.files[url] = (tiny.path.read_bytes(), tiny.pin.sha256)
    cli(tmp_path, "pin", "qwen3.5-4b", env=fake_hub.env)
    entry = lock_of(tmp_path)["models"]["qwen3.5-4b"]
    assert (entry["sha256"], entry["revision"]) == (tiny.pin.sha256, REVISION)
    fake_hub.files.clear()
    assert tiny.pin.sha256 in cli(tmp_path, "pin", "qwen3.5-4b", env=fake_hub.env).stdout


def test_the_fallback_is_announced_and_never_replaces_a_pin(tiny, calc, fake_hub):
    stand_in = fake_hub.cache / "models/smollm2-360m" / f"{REVISION}.gguf"
    stand_in.parent.mkdir(parents=True)
    stand_in.symlink_to(tiny.path)
    score = ["score", "--task", calc.add, "--max-tokens", "1"]
    done = cli(calc.path, *score, env=fake_hub.env)
    assert "qwen3.5-4b, can't be downloaded. Pinning smollm2-360m" in done.stderr
    assert rows(done)[0]["model"] == lock_of(calc.path)["default"] == "smollm2-360m"

    lock = calc.path / ".bench/lock.toml"
    lock.write_text(re.sub('"?smollm2-360m"?', '"qwen3.5-4b"', lock.read_text()))
    assert "Can't download Qwen3.5" in cli(calc.path, *score, env=fake_hub.env, code=2).stderr
    assert list(lock_of(calc.path)["models"]) == ["qwen3.5-4b"]


def test_conversion_gives_the_same_bytes_again(tiny, tmp_path):
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    files = {name: download(repo, name, tiny.pin.revision).path for name in convert.INPUTS}
    convert.smollm_to_gguf(files, tiny.name, tmp_path / "again.gguf")
    assert file_sha256(tmp_path / "again.gguf") == tiny.pin.sha256


def test_weights_are_tried_once_for_each_engine(tmp_path, monkeypatch):
    write_miniature("llama", tmp_path / "mini.gguf")
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "cache"))

    def check():
        (model,) = checked_models([str(tmp_path / "mini.gguf")], {}, tmp_path)
        return model

    first = check()
    (cached,) = (tmp_path / "cache/probes").iterdir()
    cached.write_text(cached.read_text()[:50])
    assert check() == first
    cached.write_text(cached.read_text().replace(first.backend, "from-the-cache"))
    assert check().backend == "from-the-cache"
    monkeypatch.setenv("GGML_SOME_SWITCH", "1")
    switched = check()
    assert switched.backend == first.backend
    assert switched.build != first.build
