"""A model's thinking is no part of its answer, whatever its family's markers."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from miniatures import engine_for

import skillbench
from skillbench.models.sampling import Sampler
from skillbench.models.template import Message
from skillbench.models.thinking import ReplyBuffer, split_thinking

from helpers import FINISH, call, rows, task, traces
from scripted import says, scripted

FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"
FORMATS = [
    "<think>\nTHOUGHT\n</think>\n\nANSWER",
    "THOUGHT</think>ANSWER",
    "THOUGHT\n</think>\nANSWER",
    f"<|channel|>analysis<|message|>THOUGHT{FINAL}ANSWER<|return|>",
    "<|channel|>analysis<|message|>THOUGHT<|end|><|start|>assistant"
    "<|channel|>final <|constrain|>json<|message|>ANSWER",
    f"THOUGHT{FINAL}ANSWER",
    "analysisTHOUGHTassistantfinalANSWER",
    "<|channel>thought\nTHOUGHT<channel|>ANSWER",
    "[THINK]THOUGHT[/THINK]ANSWER",
    "<seed:think>THOUGHT</seed:think>ANSWER",
    "THOUGHT</mm:think>ANSWER",
    "<thinking>THOUGHT</thinking>ANSWER",
    "◁think▷THOUGHT◁/think▷ANSWER",
    "<|START_THINKING|>THOUGHT<|END_THINKING|><|START_RESPONSE|>ANSWER<|END_RESPONSE|>",
    "THOUGHT<|close|>think<|sep|><|open|>response<|sep|>ANSWER<|close|>response<|sep|>",
    "THOUGHT\n[BEGIN FINAL RESPONSE]\nANSWER[END FINAL RESPONSE]",
]
DRAFT, REAL = (json.dumps(call("write", path=p, content="x")) for p in ("draft.txt", "done.txt"))


def filled(form, thought, answer):
    return form.replace("THOUGHT", thought).replace("ANSWER", answer)


@pytest.mark.quick
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("thought", "answer"),
    [(f"Maybe {DRAFT}", REAL), (DRAFT[:-3], REAL), ("```\nx = 1\n```", "```\nx = 2\n```")],
)
def test_each_familys_thinking_is_taken_out(form, thought, answer):
    assert split_thinking(filled(form, thought, answer)) == (thought, answer)


@pytest.mark.quick
@pytest.mark.parametrize(
    "answer",
    [
        json.dumps(call("write", path="a.py", content='END = "</think>"')),
        "```python\n# up to </think>\ntext.split('</think>')\n```",
        "Split at `</think>`, or at '[/THINK]'.",
        "analysis of the bug: it subtracts.",
    ],
)
def test_a_marker_that_the_answer_quotes_stays(answer):
    assert split_thinking(answer) == ("", answer)
    assert split_thinking(f"Hm.</think>{answer}") == ("Hm.", answer)


@pytest.mark.quick
def test_the_end_of_an_answer_that_the_template_opened_is_taken_out():
    assert split_thinking("Yes.<|close|>response<|sep|><|close|>message<|sep|>") == ("", "Yes.")


@pytest.mark.quick
def test_a_marker_copied_from_the_prompt_stays():
    edit = "<<<<<<< SEARCH\nx = 1  # after </think>\n=======\nx = 2\n>>>>>>> REPLACE"
    assert split_thinking(edit, prompt="x = 1  # after </think>") == ("", edit)
    assert split_thinking(f"Hm.</think>{REAL}", prompt="</think>") == ("Hm.", REAL)


def test_an_endpoints_draft_call_is_not_run(tmp_path):
    task(tmp_path, {"exists": "done.txt"}, {"absent": "draft.txt"})
    with scripted() as model:
        model.replies = [says(f"Maybe {DRAFT}</think>{REAL}"), says(json.dumps(FINISH))]
        path = skillbench.score(root=tmp_path, models=[model.model])
    assert rows(path)[0]["outcome"] == "passed"
    assert traces(path)[0]["turns"][0]["thinking"] == f"Maybe {DRAFT}"


@pytest.mark.parametrize("form", [FORMATS[1], FORMATS[4], FORMATS[7], FORMATS[8], FORMATS[13]])
def test_in_this_process(tiny, monkeypatch, form):
    with engine_for(tiny, thinking=True, thinking_tokens=99, max_tokens=99) as engine:
        tokens = engine.vocabulary.encode(filled(form, "Hm.", "Yes.") + "<|im_end|>")
        monkeypatch.setattr(Sampler, "propose", lambda *_: tokens.pop(0))
        turn = engine.complete([Message("user", "Well?")], 1, 600).turn
    assert (turn.thinking, turn.reply) == ("Hm.", "Yes.")


@pytest.mark.quick
@given(
    st.sampled_from(
        [
            ("<think>\n", "hmm é</think>"),
            ("", "<think>hmm é</think>"),
            ("", f"<|channel|>analysis<|message|>hmm é{FINAL}"),
            ("<|START_THINKING|>", "hmm é<|END_THINKING|>"),
        ]
    ),
    st.sets(st.integers(1, 99)),
)
def test_thinking_is_kept_out_of_the_answer_however_it_is_tokenized(case, cuts):
    text, reply = f"{case[1]}answer é".encode(), ReplyBuffer(f"assistant\n{case[0]}", 999)
    forced = [reply.add(text[a:b]) for a, b in pairwise([0, *sorted(cuts), 999]) if text[a:b]]
    assert (reply.thinking, reply.answer, any(forced)) == ("hmm é", "answer é", False)


@pytest.mark.quick
def test_a_grammar_waits_for_the_final_channel():
    reply = ReplyBuffer("<|start|>assistant", thinking_cap=99)
    for piece in re.findall(rb"<\|\w+\|>|\w+", f"<|channel|>analysis<|message|>Hm{FINAL}".encode()):
        assert not reply.is_answer(piece)
        reply.add(piece)
    assert reply.is_answer(b"{")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("first", "forced"),
    [
        (b"<think>", "\n</think>\n\n"),
        (b"<|channel|>", f"analysis<|message|>{FINAL}"),
        (b"<|channel>", "thought\n<channel|>"),
    ],
)
def test_a_model_that_thinks_when_told_not_to_is_stopped(first, forced):
    assert ReplyBuffer("assistant\n", thinking_cap=0).add(first) == forced
