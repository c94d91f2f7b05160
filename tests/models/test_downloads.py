"""Downloading and converting, from a hub on loopback whose models are tiny and made up."""

import hashlib
import json
import re
import shutil
import subprocess
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import gguf
import numpy as np
import pytest
from huggingface_hub import constants
from miniatures import TEMPLATE, engine_for, write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models import convert, sources
from skillbench.models.hub import find
from skillbench.models.lock import LOCK
from skillbench.models.memory import needed_bytes
from skillbench.models.pinning import checked_models
from skillbench.models.recipes import RECIPES
from skillbench.models.template import Message
from skillbench.models.vocabulary import Vocabulary
from skillbench.storage import file_sha256

from helpers import cli, needs

REVISION, OLDER = "ab" * 20, "cd" * 20
QWEN = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf"
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
SHARDS = [f"{SMOLLM3}/model-0000{number}-of-00002.safetensors" for number in (1, 2)]

# Printable ASCII, a space, a token that a merge makes, and one that none does.
TOKENS = [*map(chr, range(33, 127)), "Ġ", "ab", "word"]
ADDED = {"<|im_end|>": True, "<think>": False}  # whether each is special
CONFIG = {
    "vocab_size": len(TOKENS) + len(ADDED),
    "max_position_embeddings": 1024,
    "num_hidden_layers": 4,
    "no_rope_layers": [1, 1, 1, 0],
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-6,
    "rope_theta": 5e6,
    "bos_token_id": len(TOKENS),
    "eos_token_id": len(TOKENS),
}
LAYER = dict.fromkeys(["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"], (256, 256))
LAYER |= dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (256, 256))
LAYER |= dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (64, 256))
LAYER |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (256,))
SHAPES = {"embed_tokens": (CONFIG["vocab_size"], 256), "norm": (256,)}
SHAPES |= {f"layers.{n}.{name}": shape for n in range(4) for name, shape in LAYER.items()}


@pytest.fixture(scope="module")
def weights():
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) / 16 for name, shape in SHAPES.items()}


def safetensors(weights):
    header, data = {}, b""
    for name, values in weights.items():
        bfloat16 = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        place = [len(data), len(data) + len(bfloat16)]
        header[f"model.{name}.weight"] = {
            "dtype": "BF16",
            "shape": values.shape,
            "data_offsets": place,
        }
        data += bfloat16
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.fixture
def hub(weights, tmp_path, monkeypatch):
    """It serves `files`, or answers with a status in place of one. `hashes` overrides the truth.

    `older` has the files of the commit before, and `codes` the hub's word for each refusal.
    """
    added = enumerate(ADDED.items(), len(TOKENS))
    tokenizer = {
        "model": {"vocab": {text: n for n, text in enumerate(TOKENS)}, "merges": [["a", "b"]]},
        "added_tokens": [{"id": n, "content": text, "special": flag} for n, (text, flag) in added],
    }
    tensors = list(weights.items())
    files = {
        f"{SMOLLM3}/config.json": json.dumps(CONFIG).encode(),
        f"{SMOLLM3}/tokenizer.json": json.dumps(tokenizer).encode(),
        f"{SMOLLM3}/chat_template.jinja": TEMPLATE.encode(),
        SHARDS[0]: safetensors(dict(tensors[::2])),
        SHARDS[1]: safetensors(dict(tensors[1::2])),
    }
    state = SimpleNamespace(
        files=files, older={}, hashes={}, codes={}, sent=[], clients=set(), cache=tmp_path / "cache"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = unquote(self.path[1:].partition("?")[0])
            commit, tree = (OLDER, state.older) if OLDER in path else (REVISION, files)
            name = re.sub(rf"/(resolve|revision)/(main|{commit})", "", path)
            found = tree.get(name, 404)
            repo = name.removeprefix("api/models/")
            if inside := [file.split("/", 2)[2] for file in tree if file.startswith(f"{repo}/")]:
                listed = [{"rfilename": file} for file in inside]
                found = json.dumps({"id": repo, "sha": commit, "siblings": listed}).encode()
            state.clients.add(self.headers["User-Agent"])
            status, data = (found, b"") if isinstance(found, int) else (200, found)
            self.send_response(status)
            self.send_header("Content-Length", len(data))
            self.send_header("ETag", state.hashes.get(name, hashlib.sha256(data).hexdigest()))
            self.send_header("X-Repo-Commit", commit)
            if name in state.codes:
                self.send_header("X-Error-Code", state.codes[name])
            self.end_headers()
            return name, data

        def do_GET(self):
            name, data = self.do_HEAD()
            state.sent.append(name)
            self.wfile.write(data)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("SKILLBENCH_CACHE", str(state.cache))
        # The hub's client reads its variables once, when it is imported.
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "huggingface"))
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield state
        server.shutdown()


@pytest.fixture
def miniature(tmp_path):
    write_miniature("llama", tmp_path / "mini.gguf")
    return (tmp_path / "mini.gguf").read_bytes()


def pins(root):
    return tomllib.loads((root / LOCK).read_text())["models"]


def converted_files(hub):
    return [path.name for path in (hub.cache / "models/smollm3-3b").iterdir()]


@pytest.mark.quick
def test_the_hub_is_not_told_which_agent_runs_us(hub, miniature, tmp_path, monkeypatch):
    monkeypatch.setenv("AI_AGENT", "some-agent")
    hub.files[QWEN] = miniature
    skillbench.pin("qwen3.5-4b", root=tmp_path)
    assert hub.clients
    assert not any("agent/" in client for client in hub.clients)


@pytest.mark.quick
def test_downloads_are_checked_against_the_hubs_hash(hub, miniature, tmp_path):
    sha256 = hashlib.sha256(miniature).hexdigest()
    hub.files[QWEN], hub.hashes[QWEN] = b"GGUF, damaged", sha256
    with pytest.raises(SkillbenchError, match="but the hub says"):
        skillbench.pin("qwen3.5-4b", root=tmp_path)
    hub.files[QWEN] = miniature
    pin = skillbench.pin("qwen3.5-4b", root=tmp_path).pin
    assert (pin.sha256, pin.revision) == (sha256, REVISION)
    hub.files.clear()
    assert skillbench.pin("qwen3.5-4b", root=tmp_path).pin == pin


@pytest.mark.quick
def test_a_file_in_the_hubs_cache_is_pinned_offline_unless_damaged(hub, miniature, tmp_path):
    hub.files[QWEN] = miniature
    path = sources.fetch("qwen3.5-4b", None, tmp_path).path
    hub.files.clear()
    cli(tmp_path, "pin", "qwen3.5-4b", env={"HF_HUB_OFFLINE": "1"})
    entry = pins(tmp_path)["qwen3.5-4b"]
    assert (entry["sha256"], entry["revision"]) == (file_sha256(path), REVISION)
    path.resolve().chmod(0o644)
    path.write_bytes(miniature[:-1] + b"!")
    with pytest.raises(SkillbenchError, match="damaged copy was deleted"):
        skillbench.pin("qwen3.5-4b", root=tmp_path / "another")


@pytest.mark.quick
def test_the_hubs_own_cache_serves_offline_beside_ours(hub, miniature, tmp_path, monkeypatch):
    hub.files[QWEN] = miniature
    sources.fetch("qwen3.5-4b", None, tmp_path)
    (hub.cache / "hub").rename(constants.HF_HUB_CACHE)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert skillbench.pin("qwen3.5-4b", root=tmp_path).path.read_bytes() == miniature


@pytest.mark.quick
def test_offline_a_model_is_converted_from_the_hubs_cache(hub, tmp_path, monkeypatch):
    first = file_sha256(sources.fetch("smollm3-3b", None, tmp_path).path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for gone in ("models", "hub"):  # either is enough
        shutil.rmtree(hub.cache / gone)
        again = sources.fetch("smollm3-3b", None, tmp_path)
        assert (file_sha256(again.path), again.revision) == (first, REVISION)


@pytest.mark.quick
@pytest.mark.parametrize("status", [401, 403, 404])
def test_the_3b_stands_in_when_the_hub_refuses_the_default(hub, tmp_path, caplog, status):
    hub.files[QWEN] = status
    (model,) = checked_models([], {}, tmp_path)
    assert [model.name] == list(pins(tmp_path)) == ["smollm3-3b"]
    assert "the hub refuses the default, qwen3.5-4b. Pinning smollm3-3b instead" in caplog.text


@pytest.mark.quick
@pytest.mark.parametrize("failure", [429, 500, 503, "offline"])
def test_a_passing_failure_stops_the_run_and_pins_nothing(hub, tmp_path, monkeypatch, failure):
    hub.files[QWEN] = failure
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", failure == "offline")
    with pytest.raises(SkillbenchError, match=r"Can't download Qwen3\.5.* Nothing was pinned"):
        checked_models([], {}, tmp_path)
    assert not (tmp_path / LOCK).exists()
    assert hub.sent == []


@pytest.mark.quick
def test_the_stand_in_never_replaces_a_pin(hub, miniature, tmp_path):
    hub.files[QWEN] = miniature
    checked_models([], {}, tmp_path)
    hub.files[QWEN] = 403
    shutil.rmtree(hub.cache / "hub")
    with pytest.raises(SkillbenchError, match=r"Can't download Qwen3\.5"):
        checked_models([], {}, tmp_path)
    assert list(pins(tmp_path)) == ["qwen3.5-4b"]


@pytest.mark.quick
def test_a_converted_model_has_the_publishers_weights_and_tokens(hub, weights, tmp_path):
    model = skillbench.pin("smollm3-3b", root=tmp_path, max_tokens=2)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model.path).tensors}
    assert len(tensors) == len(weights)
    in_pairs = np.arange(64).reshape(2, 32).T.ravel()  # the rows of one head
    for name, kind, expected in [
        ("token_embd", "Q6_K", weights["embed_tokens"]),
        ("output_norm", "F32", weights["norm"]),
        ("blk.0.attn_k", "Q4_K", weights["layers.0.self_attn.k_proj"][in_pairs]),
        ("blk.1.ffn_down", "Q4_K", weights["layers.1.mlp.down_proj"]),
        ("blk.3.attn_v", "Q6_K", weights["layers.3.self_attn.v_proj"]),
    ]:
        tensor = tensors[f"{name}.weight"]
        error = gguf.dequantize(tensor.data, tensor.tensor_type) - expected
        assert tensor.tensor_type.name == kind
        assert np.linalg.norm(error) < 0.08 * np.linalg.norm(expected), name
    with closing(Vocabulary(model)) as vocabulary:
        tokens = vocabulary.encode("word,abc<think><|im_end|>")
        assert list(map(vocabulary.piece, tokens)) == b"word , ab c <think> <|im_end|>".split()
        assert vocabulary.is_end(tokens[-1])
    with engine_for(model) as engine:
        turn = engine.complete([Message("user", "word")], seed=0, timeout=60).turn
    assert (turn.prompt, turn.output_tokens) == ("[user]word[assistant]", 2)


@pytest.mark.quick
def test_a_lock_holds_on_another_machine_but_not_for_a_damaged_file(hub, tmp_path, monkeypatch):
    pinned = skillbench.pin("smollm3-3b", root=tmp_path)
    monkeypatch.setenv("SKILLBENCH_CACHE", str(tmp_path / "elsewhere"))
    monkeypatch.setattr(convert, "model_threads", lambda: 3)
    monkeypatch.setattr(convert, "WEIGHTS_AT_ONCE", 5000)
    path = skillbench.pin(check=True, root=tmp_path).path
    assert path != pinned.path
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(SkillbenchError, match="The weights of smollm3-3b changed"):
        checked_models([], {}, tmp_path)


def test_the_135m_converts_to_the_bytes_that_the_first_release_pinned(tmp_path):
    recipe, revision = RECIPES["smollm2-135m"], "12fd25f77366fa6b3b4b768ec3050bf629380bac"
    files = {name: find(recipe.repo, name, revision).download() for name in recipe.files}
    convert.to_gguf(recipe, files, tmp_path / "again.gguf")
    assert file_sha256(tmp_path / "again.gguf").startswith("e4be95235d5ee036e10c2157ed799549")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"no_rope_layers": [1, 0, 1, 0]}, "no_rope_layers"),
        ({"rope_scaling": {"factor": 2}}, "rope_scaling"),
        ({"vocab_size": 500}, "vocab_size"),
        ({"num_hidden_layers": 3}, "unknown tensor"),
        ({"rope_theta": None}, "NoneType"),
    ],
)
def test_a_revision_that_would_convert_wrongly_is_refused(hub, tmp_path, change, cause):
    hub.files[f"{SMOLLM3}/config.json"] = json.dumps(CONFIG | change).encode()
    with pytest.raises(SkillbenchError, match=f"can't be converted: .*{cause}"):
        skillbench.pin("smollm3-3b", root=tmp_path)
    assert converted_files(hub) == []


@pytest.mark.quick
def test_too_little_disk_is_refused_before_any_download(hub, tmp_path, monkeypatch):
    disk = SimpleNamespace(free=sum(map(len, hub.files.values())) + 1000)  # none for the GGUF
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    with pytest.raises(SkillbenchError, match=r"smollm3-3b needs .* GB of disk at"):
        skillbench.pin("smollm3-3b", root=tmp_path)
    assert hub.sent == []
    disk.free *= 2
    sources.fetch("smollm3-3b", None, tmp_path).path.unlink()
    disk.free //= 4  # enough, since the downloads are there
    assert sources.fetch("smollm3-3b", None, tmp_path).path.exists()


@pytest.mark.quick
def test_an_interrupted_conversion_leaves_nothing_behind(hub, tmp_path, monkeypatch):
    def interrupt(rows, kind):
        assert len(converted_files(hub)) == 1
        raise KeyboardInterrupt

    left_by_a_kill = hub.cache / "models/smollm3-3b/.0123.tmp"
    left_by_a_kill.parent.mkdir(parents=True)
    left_by_a_kill.touch()
    monkeypatch.setattr(convert, "quantize", interrupt)
    with pytest.raises(KeyboardInterrupt):
        skillbench.pin("smollm3-3b", root=tmp_path)
    assert converted_files(hub) == []
    assert not (tmp_path / LOCK).exists()


@pytest.mark.quick
def test_two_callers_at_once_convert_a_model_once(hub, tmp_path, caplog):
    caplog.set_level("INFO", "skillbench")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: sources.fetch("smollm3-3b", None, tmp_path), range(2))
    assert first == second
    assert converted_files(hub) == [f"{REVISION}.gguf"]
    assert caplog.text.count("Converting smollm3-3b") == 1


@pytest.mark.quick
def test_a_tag_is_settled_once_and_then_needs_no_hub(hub, miniature, tmp_path):
    others = ["m-Q8_0.gguf", "mmproj-Q4_K_M.gguf", "README.md"]
    hub.files |= {f"o/m-GGUF/{name}": b"unwanted" for name in others}
    hub.files["o/m-GGUF/m-UD-Q4_K_M.gguf"] = miniature
    first = skillbench.pin("o/m-GGUF:q4_k_m", root=tmp_path)
    entry = pins(tmp_path)["m-Q4_K_M"]
    assert (entry["source"], entry["file"]) == ("hf:o/m-GGUF:Q4_K_M", "m-UD-Q4_K_M.gguf")

    hub.files["o/m-GGUF/m-Q4_K_M.gguf"] = miniature[:-1] + b"!"  # which the tag now means
    assert checked_models(["hf.co/o/m-GGUF:Q4_K_M"], {}, tmp_path) == [first]
    assert skillbench.pin("m-Q4_K_M", root=tmp_path) == first
    newest = skillbench.pin("m-Q4_K_M", update=True, root=tmp_path)
    assert (newest.pin.file, newest.path.read_bytes()[-1:]) == ("m-Q4_K_M.gguf", b"!")

    hub.files.clear()
    assert checked_models([], {}, tmp_path) == [newest]
    assert sources.fetch("hf:o/m-GGUF", None, tmp_path).path == newest.path


@pytest.mark.quick
def test_offline_a_repository_does_not_mean_whichever_file_is_cached(hub, tmp_path):
    hub.files["o/r/m-Q2_K.gguf"] = b"GGUF"
    assert sources.fetch("hf:o/r", None, tmp_path).file == "m-Q2_K.gguf"
    hub.files.clear()
    assert sources.fetch("hf:o/r:Q2_K", None, tmp_path).file == "m-Q2_K.gguf"
    with pytest.raises(SkillbenchError, match="Can't download the list of files from o/r"):
        sources.fetch("hf:o/r", None, tmp_path)


@pytest.mark.quick
@pytest.mark.parametrize("link", ["resolve/{}/m.gguf", "tree/{}"])
def test_a_link_to_a_commit_stays_at_that_commit(hub, miniature, tmp_path, link):
    hub.files["o/r/m.gguf"], hub.older["o/r/m.gguf"] = b"newer", miniature
    link = f"https://huggingface.co/o/r/{link.format(OLDER)}"
    for update in (False, True):
        model = skillbench.pin(link, update=update, root=tmp_path)
        assert (model.pin.revision, model.path.read_bytes()) == (OLDER, miniature)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("o/gated", r"is gated\)\. Ask for access at https://huggingface.co/o/gated, then run `hf"),
        ("o/denied/m.gguf", "the repository is gated"),
        ("o/private", "no such repository, or it is private.*HF_TOKEN"),
        ("o/r/typo.gguf", r"typo\.gguf from o/r \(it has no such file"),
        ("o/r@nowhere/m.gguf", "no such commit or branch"),
        ("o/r:Q5_K_M", r"no GGUF for Q5_K_M\. It has: m-Q8_0\.gguf\.$"),
        (SMOLLM3, "has no model in the GGUF format"),
    ],
)
def test_a_refusal_gives_its_cause_and_remedy(hub, tmp_path, model, complaint):
    hub.files["o/r/m-Q8_0.gguf"] = b"GGUF"
    for name, status, code in [
        ("o/gated/m.gguf", 401, "GatedRepo"),  # with no token
        ("o/denied/m.gguf", 403, "GatedRepo"),
        ("api/models/o/private", 401, "RepoNotFound"),
        ("o/r/typo.gguf", 404, "EntryNotFound"),
        ("o/r/resolve/nowhere/m.gguf", 404, "RevisionNotFound"),
    ]:
        hub.codes[name] = code
        if status != 404:
            hub.files[name] = status
    with pytest.raises(SkillbenchError, match=complaint):
        skillbench.pin(model, root=tmp_path)
    assert not (tmp_path / LOCK).exists()


@pytest.fixture
def split(tmp_path, monkeypatch):
    """The three parts of a miniature."""
    monkeypatch.setattr(gguf, "GGUFWriter", partial(gguf.GGUFWriter, split_max_tensors=7))
    write_miniature("llama", tmp_path / "m-F32.gguf")
    return sorted(tmp_path.glob("m-F32-*-of-00003.gguf"))


@pytest.mark.quick
def test_every_part_on_disk_is_pinned_and_checked(split, tmp_path):
    model = skillbench.pin(split[1], root=tmp_path)
    assert (model.name, model.path) == ("m-F32", split[0])
    assert pins(tmp_path)["m-F32"]["parts"] == list(map(file_sha256, split))
    assert checked_models([str(split[2])], {}, tmp_path) == [model]

    before = needed_bytes(model)
    split[2].write_bytes(split[2].read_bytes() + bytes(32))
    assert needed_bytes(model) == before + 32
    with pytest.raises(SkillbenchError, match=f"changed: {split[2]} has sha256"):
        checked_models([], {}, tmp_path)
    assert skillbench.pin("m-F32", root=tmp_path).pin.pin_sha256 != model.pin.pin_sha256
    split[1].unlink()
    with pytest.raises(SkillbenchError, match=f"{split[1]} is missing. Put all 3 parts"):
        checked_models([], {}, tmp_path)


@pytest.mark.quick
def test_every_part_on_the_hub_needs_room_and_its_hash(hub, split, tmp_path, monkeypatch):
    published = {f"o/r/F32/{part.name}": part.read_bytes() for part in split}
    hub.files |= published
    disk = SimpleNamespace(free=sum(map(len, published.values())) - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    with pytest.raises(SkillbenchError, match="of disk at"):
        skillbench.pin("o/r:F32", root=tmp_path)
    assert published.keys().isdisjoint(hub.sent)
    disk.free *= 9
    hub.hashes[list(published)[-1]] = "0" * 64
    with pytest.raises(SkillbenchError, match=r"00003-of-00003\.gguf from o/r has the hash"):
        skillbench.pin("o/r:F32", root=tmp_path)
    hub.hashes.clear()
    assert skillbench.pin("o/r:F32", root=tmp_path).pin.parts == list(map(file_sha256, split))


@needs("llama-gguf-split")
def test_the_real_model_says_the_same_once_split(tiny, hub, tmp_path):
    command = ["llama-gguf-split", "--split-max-size", "60M", tiny.path, tmp_path / "s-Q8_0"]
    subprocess.run(command, check=True, capture_output=True)
    hub.files |= {f"o/r/{part.name}": part.read_bytes() for part in tmp_path.glob("s-*.gguf")}
    model = skillbench.pin("hf.co/o/r", root=tmp_path, max_tokens=16, temperature=0)
    assert len(model.pin.parts) == 3
    replies = set()
    for each in (tiny, model):
        with engine_for(each) as engine:
            replies.add(engine.complete([Message("user", "Name a fruit.")], 0, 60).turn.reply)
    assert len(replies) == 1
    assert replies != {""}
