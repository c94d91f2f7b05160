"""No speed-up may change a logit, on any kind of model.

Neither logits nor batches show in a reply, so the `watch` fixture records them as they pass.
"""

import random
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from miniatures import ARCHITECTURES, TEMPLATE, write_miniature

import skillbench
from skillbench.agents.tools import formats
from skillbench.models.chat import Blank, EngineError
from skillbench.models.context import MAX_SNAPSHOT_BYTES, Context
from skillbench.models.engine import Engine
from skillbench.models.grammar import literal
from skillbench.models.sampling import Sampler
from skillbench.models.template import Message

CHUNK = 16


def text(seed, size):
    return "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=size))


def asked(*parts):
    return [Message("user", "".join(parts))]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("miniature") / f"{request.param}.gguf"
    write_miniature(request.param, path)
    return skillbench.pin(path, root=path.parent, max_tokens=24, chunk_tokens=CHUNK)


@pytest.fixture
def batches():
    """The size of each batch that has been fed."""
    return []


@pytest.fixture
def engine_for(batches):
    """Makes engines for which time passes by a second a token."""

    def make(model, template=TEMPLATE, max_snapshot_bytes=MAX_SNAPSHOT_BYTES, **changes):
        settings = model.pin.settings.model_copy(update=changes)
        pin = model.pin.model_copy(update={"settings": settings})
        model = replace(model, pin=pin, chat_template=template)
        engine = Engine(model, clock=lambda: sum(batches), max_snapshot_bytes=max_snapshot_bytes)
        return closing(engine)

    return make


@pytest.fixture
def watch(batches, monkeypatch):
    """Runs a completion, and tells which logits it saw and which batches it fed."""
    monkeypatch.setenv("SKILLBENCH_THREADS", "1")
    logits, feed, propose = [], Context.feed, Sampler.propose
    pauses = []  # seconds to add to the next batches

    def feeding(context, tokens, outputs=0):
        batches.append(len(tokens) + (pauses.pop(0) if pauses else 0))
        feed(context, tokens, outputs)

    def proposing(sampler, row):
        logits.append(row.copy())
        return propose(sampler, row)

    monkeypatch.setattr(Context, "feed", feeding)
    monkeypatch.setattr(Sampler, "propose", proposing)

    def complete(engine, messages, grammar=None, seed=1, timeout=10_000, pause=0):
        engine.load()
        pauses[:] = [pause]
        logits.clear()
        start = len(batches)
        completion = engine.complete(messages, seed, timeout, grammar)
        return SimpleNamespace(**vars(completion), logits=np.array(logits), batches=batches[start:])

    return complete


def test_neither_reuse_nor_order_changes_a_logit_or_a_cost(model, engine_for, watch, monkeypatch):
    parts = [text(seed, size) for seed, size in enumerate([150, 97, 64, 30, 7])]
    chosen = random.Random(1)
    prompts = [asked(*chosen.choices(parts[:2]), *chosen.choices(parts, k=2)) for _ in range(8)]

    def results(order):
        with engine_for(model, temperature=0.3) as engine:
            for index in order:
                run = watch(engine, prompts[index])
                bits = engine.surprise(prompts[index], "so it is", 10_000)
                yield index, (run.turn, run.logits.tobytes(), bits), sum(run.batches)

    monkeypatch.setenv("SKILLBENCH_REUSE", "0")
    cold = list(results(range(8)))
    monkeypatch.setenv("SKILLBENCH_REUSE", "1")
    monkeypatch.setenv("SKILLBENCH_THREADS", "2")
    warm = list(results(chosen.choices(range(8), k=24)))
    assert all(found == cold[index][1] for index, found, _ in warm)
    assert sum(fed for *_, fed in warm) < 0.9 * sum(cold[index][2] for index, *_ in warm)


def test_arms_and_turns_read_only_what_is_new(model, engine_for, watch):
    task, ask = text(1, 400), text(2, 12)
    with engine_for(model, max_tokens=1) as engine:
        assert sum(watch(engine, asked(task, ask)).batches) > 400
        for skill in (text(3, 100), text(4, 100)):
            assert sum(watch(engine, asked(task, skill, ask)).batches) < 100 + 3 * CHUNK
        more = [Message("assistant", "Yes."), Message("user", "Again.")]
        turn = watch(engine, asked(task, skill, ask) + more)
        assert turn.turn.seconds == sum(turn.batches) < 4 * CHUNK  # the first turn paid the rest


@pytest.mark.parametrize("timeout", [1_000, 100_000], ids=["that ends a call", "that doesn't"])
def test_a_pause_is_not_charged_to_later_trials(model, engine_for, watch, timeout):
    with engine_for(model, max_tokens=1) as engine:
        watch(engine, asked(text(1, 200), "a"), timeout=timeout, pause=5_000)
        assert watch(engine, asked(text(1, 200), "b")).turn.seconds < 300


def test_a_prefix_that_recurs_is_kept_within_a_limit(model, engine_for, watch):
    if model.name == "gemma3":
        pytest.skip("a sliding window can't be copied exactly")
    skills = [text(1, 300), text(2, 300)]

    def third_task(**limit):
        with engine_for(model, max_tokens=1, **limit) as engine:
            runs = [watch(engine, asked(s, text(task, 80))) for task in (3, 4, 5) for s in skills]
        return [sum(run.batches) for run in runs[-2:]]

    assert max(third_task()) < 80 + 2 * CHUNK
    assert min(third_task(max_snapshot_bytes=1000)) > 380


def test_drafts_save_batches_and_leave_no_trace_when_wrong(model, engine_for, watch):
    code = text(1, 120)
    grammar = "root ::= " + literal(code[:50] + "EDIT" + code[60:])

    def run(draft_tokens):
        with engine_for(model, max_tokens=200, draft_tokens=draft_tokens) as engine:
            return watch(engine, asked(code), grammar)

    plain, drafted = run(0), run(15)
    assert drafted.turn.reply == plain.turn.reply
    assert len(drafted.batches) < len(plain.batches) / 2
    assert sum(drafted.batches) > sum(plain.batches)  # so some were wrong
    assert np.abs(drafted.logits - plain.logits).max() < 0.05 < plain.logits.std(axis=0).min()


@pytest.mark.parametrize("thinking", [False, True])
def test_drafts_do_not_bias_sampling(model, engine_for, watch, thinking):
    template = TEMPLATE + "<think>" * thinking
    settings = {"temperature": 1.0, "max_tokens": 60, "thinking": thinking, "thinking_tokens": 30}

    def run(draft_tokens, seed):
        with engine_for(model, template, draft_tokens=draft_tokens, **settings) as engine:
            return watch(engine, asked("abaabbab" * 4), "root ::= [ab]{50}", seed)

    plain, drafted = run(0, 1), run(15, 1)
    assert (drafted.turn.thinking, drafted.turn.reply) == (plain.turn.thinking, plain.turn.reply)
    assert drafted.batches != plain.batches
    assert run(15, 2).turn.reply != plain.turn.reply


def test_a_draft_stays_within_the_context(model, engine_for, watch):
    code = text(1, 140)
    with engine_for(model, context=256, max_tokens=93) as engine:
        assert engine.measure(asked(code, "....")) == engine.settings.prompt_room
        run = watch(engine, asked(code, "...."), "root ::= " + literal(code))
    assert (run.stop, run.turn.reply) == ("length", code[:93])


def test_a_timeout_or_a_failure_leaves_the_next_reply_alone(model, engine_for, watch):
    messages = asked(text(1, 200))

    def fail(answer):
        raise EngineError("It failed.")

    with engine_for(model) as engine:
        assert watch(engine, messages, timeout=100).stop == "time"
        first = watch(engine, messages)
        assert watch(engine, messages, timeout=100).stop == "time"  # though it is all there now
        with pytest.raises(EngineError):
            engine.complete(asked(text(1, 100), text(2, 100)), 1, 10_000, 'root ::= "a"', fail)
        again = watch(engine, messages)
    assert np.array_equal(again.logits, first.logits)
    assert again.batches == first.batches  # nothing that was held is trusted


def test_surprise_agrees_with_the_logits_of_generation(model, engine_for, watch):
    reply = " " + text(1, 70)  # SentencePiece adds this space
    with engine_for(model, max_tokens=99) as engine:
        pieces, bits = zip(*engine.surprise(asked("?"), reply[1:], 10_000), strict=True)
        tokens = engine.vocabulary.encode(reply[1:])
        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in tokens)
        odds = np.exp(watch(engine, asked("?"), grammar).logits[:-1])
    assert b"".join(pieces).decode() == reply[1:]
    expected = -np.log2(odds[range(len(tokens)), tokens] / odds.sum(axis=1))
    assert bits == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("temperature", [0, 1.5])
def test_even_random_weights_keep_to_a_grammar(model, engine_for, watch, temperature):
    grammar = formats.grammar(None, formats.Choices(["skill"], ["café", "tdd"])).replace(
        "{0,400}", "{0,9}"
    )
    with engine_for(model, temperature=temperature, max_tokens=150) as engine:
        run = watch(engine, asked("?"), grammar)
    assert run.stop == "end"
    assert formats.parse(run.turn.reply) in [("skill", {"name": n}) for n in ("café", "tdd")]


def test_a_filled_reply_depends_on_no_other_and_repeats_read_no_prompt(
    model, engine_for, batches, monkeypatch
):
    task = text(1, 150)
    prompts = [asked(task, text(2, 20)), asked(task, text(3, 30))]
    blanks = [Blank(before, lambda text: 3 if text[3:] else None, 99) for before in ("a", "bc")]
    trials = [(arm, seed) for arm in range(2) for seed in range(5)]

    def results(order):
        with engine_for(model, temperature=0.3, top_k=2) as engine:
            engine.load()
            for arm, seed in order:
                start = len(batches)
                filled = engine.fill(prompts[arm], blanks, seed, 10_000, shared=task)
                yield (arm, seed), (filled, sum(batches[start:]))

    monkeypatch.setenv("SKILLBENCH_REUSE", "0")
    cold = dict(results(trials))
    monkeypatch.setenv("SKILLBENCH_REUSE", "1")
    for order in (random.Random(1).sample(trials, len(trials)), trials):
        warm = dict(results(order))
        assert all(warm[trial][0] == cold[trial][0] for trial in trials)
    assert len({tuple(filled.texts) for filled, _ in cold.values()}) > 2
    assert all(warm[trial][1] < len(task) for trial in trials[1:])


@pytest.mark.parametrize("temperature", [0, 0.3])
def test_a_refused_text_is_replaced_by_another(model, engine_for, temperature):
    def written(*refused):
        blank = Blank("a", lambda text: 3 if text[3:] else None, 99, refused.__contains__)
        return engine.fill(asked(text(1, 20)), [blank], 1, 10_000).texts[0]

    with engine_for(model, temperature=temperature) as engine:
        first = written()
        assert written("absent") == first != written(first)


def test_a_model_that_cannot_rewind_keeps_its_first_text(model, engine_for, monkeypatch):
    def written(is_refused):
        blank = Blank("a", lambda text: 3 if text[3:] else None, 99, lambda _: is_refused)
        return engine.fill(asked(text(1, 20)), [blank], 1, 10_000).texts

    def without_rewinding(context, *arguments, **options):
        start(context, *arguments, **options)
        context.rewinds = "never"

    start = Context.__init__
    monkeypatch.setattr(Context, "__init__", without_rewinding)
    with engine_for(model) as engine:
        assert written(True) == written(False)
