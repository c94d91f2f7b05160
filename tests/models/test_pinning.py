import shutil
import tomllib

import pytest
from miniatures import TEMPLATE, write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models.pinning import checked_models
from skillbench.storage import file_sha256

from helpers import cli, rows, write


def lock_of(root):
    return tomllib.loads((root / ".bench/lock.toml").read_text())


@pytest.fixture
def local(tiny, tmp_path):
    return shutil.copy(tiny.path, tmp_path / "local.gguf")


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
    write(tmp_path, {"chat.jinja": "{% for m in messages %}{{ m.content }} {% endfor %}"})
    with pytest.raises(SkillbenchError, match="not the one in the lock"):
        checked_models([], {}, tmp_path)


def test_an_engine_that_cannot_load_leaves_the_rest_working(local, calc, tmp_path):
    write(tmp_path, {"broken/llama_cpp.py": "import os; os.abort()"})
    env = {"PYTHONPATH": str(tmp_path / "broken")}
    assert "can't run" in cli(calc.path, "score", "--model", local, env=env, code=2).stderr
    assert len(rows(cli(calc.path, "score", "--agent", "noop", "--task", calc.add, env=env))) == 1


@pytest.mark.quick
def test_pin_says_when_thinking_has_no_switch(tmp_path, caplog):
    write_miniature("llama", tmp_path / "plain.gguf")
    write_miniature("llama", tmp_path / "always.gguf", template=TEMPLATE + "<think>")
    skillbench.pin(tmp_path / "plain.gguf", root=tmp_path)
    skillbench.pin(tmp_path / "always.gguf", thinking=True, thinking_tokens=8, root=tmp_path)
    assert not caplog.text
    skillbench.pin("plain", thinking=True, thinking_tokens=8, root=tmp_path)
    assert "`thinking` can't make plain think" in caplog.text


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
