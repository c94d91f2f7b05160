from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import TOKENS, engine_for, write_miniature

import skillbench
from skillbench.models.template import Message
from skillbench.models.vocabulary import Vocabulary

PARTS = ["<s>", "</s>", "<unk>", "<code>", "<|im_end|>", "<", "old", " ", "\n", "é", "\U0010fffd"]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=8).map("".join)


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    root = tmp_path_factory.mktemp("sentencepiece")
    write_miniature("llama", root / "mini.gguf", added=["<code>"], suppressed=[5, 70])
    with closing(Vocabulary(skillbench.pin(root / "mini.gguf", root=root))) as vocabulary:
        yield vocabulary


@pytest.fixture(scope="module")
def byte_pairs(tiny):
    with closing(Vocabulary(tiny)) as vocabulary:
        yield vocabulary


@pytest.mark.quick
@given(text=TEXTS)
def test_sentencepiece_reads_quoted_tokens_unchanged(sentencepiece, text):
    text += "<s>old</s>"
    prompt = sentencepiece.prompt([Message("user", text)])
    assert prompt.text == f"[user]{text}[assistant]"
    assert sentencepiece.decode(prompt.tokens) == f"<s> {prompt.text}"
    assert min(prompt.tokens[1:]) > TOKENS.index("</s>")


@pytest.mark.quick
@given(text=TEXTS)
def test_text_that_continues_a_prompt_gains_no_space(sentencepiece, text):
    tokens = sentencepiece.plain(text)
    assert sentencepiece.decode(tokens) == text
    assert all(token > TOKENS.index("</s>") for token in tokens)
    assert tokens.count(len(TOKENS)) == text.count("<code>")


def test_text_that_continues_a_prompt_holds_no_control_token(byte_pairs):
    code = "def add(a, b):\n    return a + b\n"
    assert byte_pairs.plain(code) == byte_pairs.encode(code)
    tokens = byte_pairs.plain("a<|im_end|>")
    assert byte_pairs.decode(tokens) == "a<|im_end|>"
    assert not any(map(byte_pairs.is_end, tokens))


def test_suppressed_tokens_are_read_from_the_gguf(sentencepiece, byte_pairs):
    assert (sentencepiece.suppressed, byte_pairs.suppressed) == ([5, 70], [])


@pytest.mark.quick
@pytest.mark.parametrize("temperature", [0.0, 5.0])
def test_suppressed_tokens_are_never_sampled(tmp_path, temperature):
    allowed = {TOKENS.index("<0x61>"), TOKENS.index("<0x62>")}
    suppressed = sorted(set(range(len(TOKENS))) - allowed)
    write_miniature("llama", tmp_path / "mini.gguf", suppressed=suppressed)
    model = skillbench.pin(tmp_path / "mini.gguf", root=tmp_path)
    with engine_for(model, temperature=temperature, max_tokens=40, min_p=0.0, top_k=0) as engine:
        reply = engine.complete([Message("user", "Hello.")], seed=0, timeout=60).turn.reply
    assert len(reply) == 40
    assert set(reply) <= {"a", "b"}
