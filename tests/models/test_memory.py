from types import SimpleNamespace

import psutil
import pytest
from miniatures import engine_for, write_miniature

import skillbench
from skillbench import SkillbenchError
from skillbench.models.memory import WORKING_BYTES, available_bytes
from skillbench.models.template import Message
from skillbench.storage import MB

from helpers import write

pytestmark = pytest.mark.quick

HELLO = [Message("user", "Hello.")]
V2 = {
    "memory.max": "1000\n",
    "memory.current": "900\n",
    "memory.stat": "anon 100\nfile 700\nshmem 200\nactive_file 200\ninactive_file 300\n",
}
V1 = {
    "memory/memory.limit_in_bytes": "1000\n",
    "memory/memory.usage_in_bytes": "900\n",
    "memory/memory.stat": "active_file 1\ntotal_active_file 200\ntotal_inactive_file 300\n",
}


@pytest.fixture
def machine(monkeypatch):
    memory = SimpleNamespace(total=2**40, available=5000, free=0)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    swap = SimpleNamespace(free=0)
    monkeypatch.setattr(psutil, "swap_memory", lambda: swap)
    return SimpleNamespace(memory=memory, swap=swap)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", V2, 600),
        ("0::/", V2 | {"memory.max": "max\n"}, 5000),
        ("0::/job", V2 | {f"job/{name}": "max\n" for name in V2}, 600),
        (
            "0::/job",
            V2 | {f"job/{name}": text.replace("1000", "800") for name, text in V2.items()},
            400,
        ),
        ("3:cpu:/\n2:memory:/docker/unseen\n0::/", V1, 600),
        ("2:memory:/", V1 | {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 5000),
        ("nonsense", {}, 5000),
    ],
)
def test_a_containers_limit_counts_but_its_cached_files_do_not(
    machine, tmp_path, membership, files, expected
):
    write(tmp_path, {"proc/self/cgroup": membership})
    write(tmp_path / "sys/fs/cgroup", files)
    assert available_bytes(tmp_path) == expected


def test_swap_makes_room_only_within_the_real_memory(machine, tmp_path):
    machine.memory.total, machine.swap.free = 8000, 1000
    assert available_bytes(tmp_path) == 6000
    machine.swap.free = 9000
    assert available_bytes(tmp_path) == 8000


@pytest.mark.parametrize(("architecture", "attention_layers"), [("llama", 2), ("qwen35", 1)])
def test_a_model_is_refused_only_if_it_cannot_fit(
    machine, tmp_path, architecture, attention_layers
):
    write_miniature(architecture, tmp_path / "mini.gguf")
    model = skillbench.pin(tmp_path / "mini.gguf", root=tmp_path, max_tokens=2)
    per_token = attention_layers * 2 * 64 * 2  # keys and values of 64 numbers, in two bytes each
    machine.memory.available = WORKING_BYTES + model.path.stat().st_size + 20_000 * per_token
    refusal = "mini needs .* GB of memory with a context of 65536, .* pass --context 16384"
    with engine_for(model, context=65536) as engine, pytest.raises(SkillbenchError, match=refusal):
        engine.complete(HELLO, seed=0, timeout=60)
    with engine_for(model, context=16384) as engine:
        assert engine.complete(HELLO, seed=0, timeout=60).turn.output_tokens == 2
    machine.memory.available = MB
    with engine_for(model) as engine, pytest.raises(SkillbenchError, match="pin a smaller model"):
        engine.complete(HELLO, seed=0, timeout=60)
