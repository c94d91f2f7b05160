"""Long files with many changes are compared without difflib, which takes quadratic time."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench import diffs
from skillbench.agents.document import Document
from skillbench.agents.edit.excerpt import choose_excerpt

from helpers import tree_of

pytestmark = pytest.mark.quick

LINES = st.lists(st.sampled_from(["a", "b", "", "\0", "c\r", "\ud800"]), max_size=12)


@given(LINES, LINES)
def test_the_steps_rebuild_both_files(old, new):
    with patch.object(diffs, "MAX_DIFFLIB_WORK", 0):
        steps = diffs.opcodes(old, new)
    assert [line for _, a, b, _, _ in steps for line in old[a:b]] == old
    assert [line for _, _, _, c, d in steps for line in new[c:d]] == new
    for tag, a, b, c, d in steps:
        assert tag != "equal" or old[a:b] == new[c:d]
        assert (tag == "insert", tag == "delete") == (a == b, c == d)


def test_a_long_file_with_a_quarter_of_its_lines_changed(monkeypatch):
    monkeypatch.setattr("difflib.SequenceMatcher.find_longest_match", None)
    old = [f"row {n}" for n in range(20_000)]
    new = [line if n % 4 else f"new {n}" for n, line in enumerate(old)]
    document = Document("".join(f"{line}\r\n" for line in old).encode())
    before, after = (tree_of({"a.txt": "\n".join(lines)}) for lines in (old, new))
    document.rewrite(new)
    assert document.origins == [n if n % 4 else None for n in range(20_000)]
    assert "row 0\n" in choose_excerpt(before, after, ["a.txt"], 4000).text
