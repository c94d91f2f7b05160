"""The ways in which people name a model on Hugging Face, and the file that each means."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.names import HubName, choose, models_among
from skillbench.models.sources import canonical, short_name

pytestmark = pytest.mark.quick

PAGE = "https://huggingface.co/o/r"
COMMIT = "ab" * 20
SPELLINGS = {
    "hf:o/r": ["o/r", "o/r:latest", "hf.co/o/r", PAGE, f"{PAGE}/", f"{PAGE}/tree/main#files"],
    "hf:o/r:Q4_K_M": [
        *("o/r:Q4_K_M", "o/r:q4_k_m", "hf.co/o/r:Q4_K_M", "huggingface.co/o/r:Q4_K_M"),
        f"{PAGE}/tree/main/Q4_K_M",
    ],
    "hf:o/r/f.gguf": [
        *("o/r/f.gguf", "o/r:f.gguf", "hf://o/r/f.gguf", "hf.co/o/r/f.gguf", "hf.co/o/r:f.gguf"),
        f"{PAGE}/blob/main/f.gguf",
        f"{PAGE}/resolve/main/f.gguf?download=true",
        f"{PAGE}?show_file_info=f.gguf&local-app=ollama",
    ],
    "hf:o/r/a b/f+.gguf": [f"{PAGE}/blob/main/a%20b/f%2B.gguf"],
    "hf:o/r/f-00001-of-00003.gguf": ["o/r/f-00002-of-00003.gguf"],
    f"hf:o/r@{COMMIT}/f.gguf": [f"{PAGE}/resolve/{COMMIT}/f.gguf", f"hf://o/r@{COMMIT}/f.gguf"],
    "hf:o/r@refs%2Fpr%2F1/f.gguf": [
        f"{PAGE}/blob/refs%2Fpr%2F1/f.gguf",
        f"{PAGE}/resolve/refs/pr/1/f.gguf",
    ],
}
FILES = [
    *("README.md", "imatrix.gguf", "mmproj-F16.gguf", "mtp-m-Q8_0.gguf", "m-BF16.gguf"),
    *("m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.q4_k.gguf", "m-UD-Q2_K_XL.gguf"),
    *("Q8_0/m-00002-of-00002.gguf", "Q8_0/m-00001-of-00002.gguf"),
]


@pytest.mark.parametrize("source", SPELLINGS)
def test_each_model_has_one_source(source, tmp_path):
    assert {canonical(text, tmp_path) for text in [source, *SPELLINGS[source]]} == {source}
    assert not any(map(Address.parse, SPELLINGS[source]))  # a link is not taken for an endpoint


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("absent/f.gguf", "does not exist"),
        ("models/sub/f.gguf", "does not exist"),
        ("models/coder", "Unknown model"),
        ("hf:o/r/../../f.gguf", "does not exist"),
        (f"{PAGE}/blob/main/README.md", "Unknown model"),
        ("https://huggingface.co/datasets/o/r", "Unknown model"),
        ("qwen3.5:9b", "NAME@URL for a server such as Ollama"),
    ],
)
def test_what_is_not_on_the_hub_is_not_looked_for_there(model, complaint, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SkillbenchError, match=complaint):
        canonical(model, tmp_path)


@pytest.mark.parametrize(
    ("tag", "file"),
    [
        (None, "m-Q4_K_M.gguf"),
        ("UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        ("Q2_K_XL", "m-UD-Q2_K_XL.gguf"),
        ("Q4_K", "m.q4_k.gguf"),
        ("Q8_0", "Q8_0/m-00001-of-00002.gguf"),
        ("F16", None),
        (".*", None),
    ],
)
def test_a_tag_chooses_as_it_does_in_llama_cpp(tag, file):
    assert choose(models_among(FILES), tag) == file


def test_with_no_q4_k_m_the_default_is_q8_0_and_then_the_first():
    assert choose(["a-F16.gguf", "a-Q8_0.gguf"], None) == "a-Q8_0.gguf"
    assert choose(["a_bf16.gguf", "a_q4_k_m.gguf"], None) == "a_q4_k_m.gguf"
    assert choose(["a-F16.gguf", "a-Q2_K.gguf"], None) == "a-F16.gguf"


PIECES = [*"/:@%?#.- \né", "..", "%2F", "%0A", "blob", "tree", "main", "refs/pr/1", "Q4_0", ".gguf"]


@given(st.sampled_from(["", "hf:", "hf.co/"]), st.lists(st.sampled_from(PIECES), max_size=8))
def test_a_source_is_read_back_from_the_lock_unchanged(prefix, pieces):
    for ending in ("", "/f.gguf", ":Q8_0"):
        if name := HubName.parse(f"{prefix}o/r{''.join(pieces)}{ending}"):
            assert HubName.parse(name.source) == name
            assert "/" not in short_name(name.source)
