"""The true fix as a reply, and the real model's surprise at it."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench.agents.edits.patching import Patcher
from skillbench.agents.edits.replies import parse_reply
from skillbench.agents.excerpt import Excerpt
from skillbench.agents.likelihood import MAX_REPLY, TrueReply, true_reply

from helpers import tree_of


def reply_to(before, after):
    """Each is a file's bytes, or several files by their paths."""
    before, after = (x if isinstance(x, dict) else {"a.py": x} for x in (before, after))
    task = SimpleNamespace(origin=SimpleNamespace(source=sorted({*before, *after})))
    return true_reply(task, SimpleNamespace(visible=tree_of(before), fix=tree_of(after)))


def added(reply):
    return [reply.text[span.start : span.stop] for span in reply.added]


@given(
    st.lists(st.tuples(st.sampled_from(["keep", "change", "insert"]), st.booleans()), max_size=7)
)
def test_the_reply_makes_the_true_fix(steps):
    before = after = ""
    for number, (step, has_blank) in enumerate(steps):
        old, new = f"old_{number} = 1\n    pass\n", f"    néw_{number}\n"
        before += old + "\n" * has_blank
        after += {"keep": old, "change": old.replace("    pass\n", new), "insert": new + old}[step]
        after += "\n" * has_blank
    reply = reply_to(before.encode(), after.encode())
    assert b"".join(added(reply)).count("néw".encode()) == after.count("néw")
    if before != after:
        patcher = Patcher(tree_of({"a.py": before.encode()}), Excerpt("", {}, [], [], True), "")
        changes = patcher.apply(parse_reply(reply.text.decode(), ["a.py"]))
        assert changes["a.py"].read() == after.encode()


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (b"a\nb\n", b"a\n", []),
        (b"a\nb\n", b"a\n\n \nb\n", []),
        (b"a\n", {}, []),
        (b"\0a\n", b"\0b\n", []),
        ({}, b"new\n\nfile", [b"new\n\nfile"]),
        (b"a\r\nb\r\n", b"a\r\n\r\n  c\r\n\r\nb\r\n", [b"  c"]),
        (b"a\n", b"caf\xe9\n", ["café".encode()]),
        (b"old\n" * 900, b"new\n", [b"new"]),
        (b"a\nb\nc\n", b"x" * 2000 + b"\nb\nshort\n", [b"short"]),
    ],
)
def test_what_counts_as_added(before, after, lines):
    assert added(reply_to(before, after)) == lines


def test_a_long_fix_is_cut_after_a_whole_line():
    reply = reply_to({}, {"a.py": "é = 1\n".encode() * 999, "b.py": b"x\n"})
    assert MAX_REPLY - 7 < len(reply.text) <= MAX_REPLY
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
