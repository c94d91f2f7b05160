"""The true fix as a reply, and the way from a model's surprise at it to the gate."""

import os
import subprocess
from pathlib import Path

import pytest

import skillbench
from skillbench.agents.edit.fix_bits import MAX_REPLY, TrueReply, true_reply
from skillbench.agents.edit.places import changed_files
from skillbench.models.chat import Filled
from skillbench.models.engine import Engine
from skillbench.tasks.trace import Turn

from helpers import rows, skill, tree_of, write


def reply_to(before, after):
    """Each is a file's bytes, or several files by their paths."""
    before, after = (x if isinstance(x, dict) else {"a.py": x} for x in (before, after))
    files = changed_files(tree_of(before), tree_of(after), sorted(after))
    return true_reply([place for file in files for place in file.places])


def added(reply):
    return [reply.text[span.start : span.stop] for span in reply.added]


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (b"a\nb\n", b"a\n", [b"a"]),
        (b"a\nb\n", b"a\n\n \nb\n", []),
        (b"a\n", {}, []),
        (b"\0a\n", b"\0b\n", []),
        ({}, b"new\n\nfile", [b"new", b"file"]),
        (b"a\r\nb\r\n", b"a\r\n\r\n  c\r\n\r\nb\r\n", [b"  c"]),
        (b"a\n", b"caf\xe9\n", ["café".encode()]),
        (b"old\n" * 900, b"new\n", [b"new"]),
    ],
)
def test_what_counts_as_added(before, after, lines):
    assert added(reply_to(before, after)) == lines


def test_a_long_fix_is_cut_after_a_whole_line():
    reply = reply_to({}, {"a.py": "é = 1\n".encode() * 999, "b.py": b"x\n"})
    assert MAX_REPLY - 8 < len(reply.text) <= MAX_REPLY
    assert set(b"\n".join(added(reply)).decode().split("\n")) == {"é = 1"}


@pytest.mark.parametrize(
    "tokens",
    [
        [(b"==", 50), (b"\n", 50), (b"  ", 2), (b"f(", 4), (b")", 4), (b"\n", 50), (b">>", 50)],
        [(b"==", 50), (b"\n  ", 2), (b"f(", 4), (b")\n", 4), (b">>", 50)],
        [(b"==\n  ", 4), (b"f", 5), (b"()\n>>", 6)],
    ],
    ids=["at the edges", "joined to line breaks", "joined to other text"],
)
def test_tokenizers_compare_wherever_they_cut(tokens):
    assert TrueReply(b"==\n  f()\n>>", [range(3, 8)]).bits_per_byte(tokens) == 2


def test_the_fix_follows_the_very_prompt_that_the_agent_gets(calc, tiny, tmp_path, monkeypatch):
    def surprise(self, messages, reply, timeout):
        asked.append(messages)
        return [(bytes([byte]), 3.0) for byte in reply.encode()]

    def fill(self, messages, *rest):
        heard.append(messages)
        return Filled(Turn(prompt="", reply=""), "end", [])

    monkeypatch.setattr(Engine, "surprise", surprise)
    monkeypatch.setattr(Engine, "fill", fill)
    skillbench.pin(tiny.name, root=calc.path, temperature=0)
    asked, heard = [], []
    given = {"tasks": [calc.add], "skills": [skill(tmp_path)], "variants": 1}
    csv = skillbench.score(root=calc.path, fix_bits=True, **given)
    assert (asked, len(set(map(repr, asked)))) == (heard, 4)
    assert {row["fix_bits"] for row in rows(csv)} == {"3.0000"}


def test_a_quick_run_of_the_real_model_from_score_to_gate(calc, tiny, tmp_path):
    hint = skill(tmp_path, body="Write `    return a + b`, or:\n\n    if x < 0:\n        return -1")
    csv = skillbench.score(root=calc.path, models=[tiny.name], skills=[hint], fix_bits_only=True)
    (pair,) = skillbench.compare(csv).fix_bits
    assert (pair.wins, pair.losses) == (2, 0)
    assert "#1: ungraded, fix_bits 0." in skillbench.show(calc.add, run=csv)
    skillbench.baseline(csv, root=calc.path)
    for limit, reason in ((None, "only fix_bits"), (5, "from 2 clusters")):
        gate = skillbench.gate(csv, root=calc.path, max_bits_growth=limit)
        assert (gate.exit_code, reason in gate.arms[0].reasons[0]) == (3, True)


@pytest.mark.parametrize("limit", ["", "2.5"])
def test_the_action_passes_its_limit_on(tmp_path, limit):
    write(tmp_path, {"skillbench": '#!/bin/sh\necho "$*" >> calls\necho run.csv'})
    (tmp_path / "skillbench").chmod(0o755)
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "MAX_BITS_GROWTH": limit}
    subprocess.run([Path(__file__).parents[2] / "action/run.sh"], cwd=tmp_path, env=env, check=True)
    score, gate, _ = (tmp_path / "calls").read_text().splitlines()
    assert score.endswith("--fix-bits") == gate.endswith("--max-bits-growth=2.5") == bool(limit)
