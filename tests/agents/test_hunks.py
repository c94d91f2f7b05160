"""The diff that `edit` begins for the model, and the edit made from what the model adds."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from skillbench.agents.edit.excerpt import choose_excerpt
from skillbench.agents.edit.hunks import blanks, changes_from, openings
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.places import changed_files
from skillbench.agents.edit.replies import parse_reply

from helpers import tree_of

pytestmark = pytest.mark.quick


def tree(text):
    return tree_of({"a.py": text.encode()})


def places_of(before, after):
    files = changed_files(tree(before), tree(after), ["a.py"])
    return [place for file in files for place in file.places]


def edited(before, after, *written):
    """The file once the model has gone on from each blank with this text."""
    places = places_of(before, after)
    texts = [text[: blank.end(text)] for text, blank in zip(written, blanks(places), strict=True)]
    changes = changes_from(texts, places, tree(before))
    return changes["a.py"].read().decode() if changes else None


LINES = st.lists(st.sampled_from(["a", " b", "    c", "\td", "+e", "-f", "é"]), min_size=1)


@given(LINES, LINES, st.sampled_from(["\n", "\r\n"]))
def test_writing_the_true_lines_makes_the_true_fix(old, new, newline):
    before, after = ("".join(line + newline for line in lines) for lines in (old, new))
    places, written = places_of(before, after), []
    for place, opening, blank in zip(places, openings(places), blanks(places), strict=True):
        begun = blank.before.removeprefix("```diff\n")
        hunk = opening + "".join(f"+{line}\n" for line in place.new)
        assert hunk.startswith(begun)
        assert not begun.removeprefix(opening).strip("+ \t\n")  # no word of the answer
        written.append(hunk.removeprefix(begun) + "```\nThat is all.")
    assert edited(before, after, *written) == (after if old != new else None)


STATEMENTS = st.lists(st.sampled_from(["a = 1", "b()", "c = 2", "()"]), min_size=1, max_size=30)


@given(STATEMENTS, STATEMENTS)
def test_a_whole_reply_that_completes_the_hunks_makes_the_true_fix(old, new):
    assume(old != new)
    before, after = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
    excerpt = choose_excerpt(tree(before), tree(after), ["a.py"], 9000)
    hunks = zip(openings(excerpt.places, numbered=True), excerpt.places, strict=True)
    reply = "".join(start + "".join(f"+{x}\n" for x in place.new) for start, place in hunks)
    changes = Patcher(tree(before), excerpt, "").apply(parse_reply(reply, ["a.py"]))
    assert changes["a.py"].text() == after


@pytest.mark.parametrize(
    ("before", "after", "written", "result"),
    [
        ("if a:\n    b\n", "if a:\n    c\n", " d\n+    e\n f\n", "if a:\n    d\n    e\n"),
        ("a\n", "b\n", " if c:\n+     d\n", "if c:\n    d\n"),
        ("a\n", "a\n\n\ndef b(): ...\n", "def c(): ...", "a\n\n\ndef c(): ...\n"),
        ("a\n", "b\n", "a\n```", None),
    ],
    ids=["more lines", "a space after each plus", "blank lines are given", "a copy"],
)
def test_what_is_written_becomes_the_edit(before, after, written, result):
    assert edited(before, after, written) == result


def test_a_deletion_is_not_given_away():
    (opening,) = openings(places_of("a\nb\nc\nd\n", "a\nb\nd\n"))
    assert opening.endswith(" a\n-b\n-c\n")


def test_a_docstring_inside_a_place_is_kept():
    before = 'def f(a):\n    """Says why."""\n    return a\n'
    after = before.replace("(a)", "(b)").replace("return a", "return b")
    assert edited(before, after, "def f(b):\n+    return b\n") == after
