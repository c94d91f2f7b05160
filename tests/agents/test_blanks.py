"""The reply that `edit` begins for the model, and the edit made from what the model adds."""

from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from skillbench.agents.edit.blanks import blanks, changes_from, openings, where
from skillbench.agents.edit.excerpt import choose_excerpt
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.places import changed_files
from skillbench.agents.edit.prompt import hunks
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


LINES = st.lists(st.sampled_from(["a", " b", "    c", "\td", "", "```", "é"]), min_size=1)


@given(LINES, LINES, st.sampled_from(["\n", "\r\n"]))
def test_writing_the_true_lines_makes_the_true_fix(old, new, newline):
    before, after = ("".join(line + newline for line in lines) for lines in (old, new))
    places, written = places_of(before, after), []
    assume(places and [*filter(None, old)] != [*filter(None, new)])
    for place, opening, blank in zip(places, openings(places), blanks(places), strict=True):
        given, true = blank.before.removeprefix(opening), "\n".join(place.new)
        assert true.startswith(given)
        assert not given.strip()  # no word of the answer
        written.append(true.removeprefix(given) + "\n````\nThat is all.")
    # A change to blank lines alone is no place.
    assert edited(before, after, *written).split() == after.split()
    if "" not in old + new:
        assert edited(before, after, *written) == after


STATEMENTS = st.lists(st.sampled_from(["a = 1", "b()", "c = 2", "()"]), min_size=1, max_size=30)


@given(STATEMENTS, STATEMENTS)
def test_a_whole_reply_that_completes_the_hunks_makes_the_true_fix(old, new):
    assume(old != new)
    before, after = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
    excerpt = choose_excerpt(tree(before), tree(after), ["a.py"], 9000)
    begun = zip(hunks(excerpt.places), excerpt.places, strict=True)
    reply = "".join(start + "".join(f"+{x}\n" for x in place.new) for start, place in begun)
    changes = Patcher(tree(before), excerpt, "").apply(parse_reply(reply, ["a.py"]))
    assert changes["a.py"].text() == after


@pytest.mark.parametrize(
    ("before", "after", "written", "result"),
    [
        ("if a:\n    b\n", "if a:\n    c\n", " d\n    e\n```\nSo.", "if a:\n    d\n    e\n"),
        ("a\n\nz\n", "b\n\nz\n", "c\nz\nmore\n", "c\n\nz\n"),
        ("a\nz\n", "a\nb\nz\n", "a\nc\n```", "a\nc\nz\n"),
        ("a\n", "a\n\n\ndef b(): ...\n", "def c(): ...```", "a\n\n\ndef c(): ...\n"),
        ("a\n", "b\n", "a\n```", None),
        ("if a:\n  z\n", "if a:\n  b\n  z\n", " if a:\n    c\n```", "if a:\n  c\n  z\n"),
        ("if a:\n\tb\n", "if a:\n\tc\n", "    d\n", "if a:\n\td\n"),
        ('a\n\nclass B:\n  """B."""\n', "b\n", "c\n", "c\n"),
    ],
    ids=["more", "line below", "line above", "blanks", "copy", "header", "tab", "lost docstring"],
)
def test_what_is_written_becomes_the_edit(before, after, written, result):
    assert edited(before, after, written) == result


def test_a_deletion_is_not_given_away():
    assert where(places_of("a\nb\nc\nd\n", "a\nb\nd\n")).endswith("```python\nb\nc\n```")


def test_a_blank_ends_once_the_line_below_is_copied():
    (blank,) = blanks(places_of("a\nz\n", "b\nb\nz\n"))
    assert [blank.end(text) for text in ("c\n", "c\nz", "c\nz\n")] == [None, None, 4]


def test_a_docstring_inside_a_place_is_kept():
    before = 'def f(a):\n    """Says why."""\n    return a\n'
    after = before.replace("(a)", "(b)").replace("return a", "return b")
    assert edited(before, after, "def f(b):\n    return b\n") == after


def test_a_copy_is_refused_unless_another_place_could_hold_the_fix():
    (only,) = blanks(places_of("a = 1\nz\n", "a = 2\nz\n"))
    copies = ["a = 1\n", "a  = 1 \n\n", "a = 1\nz\n", "# Why.\na = 1  # so\n", "assert b\na = 1\n"]
    assert all(map(only.is_refused, copies))
    assert not any(map(only.is_refused, ["a = 3\n", "b = 2\na = 1\n"]))
    (spaces,) = blanks(places_of("a = 'b  c'\n", "a = 'b c'\n"))
    assert not spaces.is_refused("a = 'b c'\n")
    first, _ = blanks(places_of("a\nk\nl\nm\nb\n", "c\nk\nl\nm\nd\n"))
    assert not first.is_refused("a\n")


@pytest.mark.parametrize(
    ("true", "line"),
    [
        ("b = 1", "b = 2\n"),
        ("b = 1", "# Why.\n\nb = '('  # (see:\n"),
        ("return b", "import c\nassert c\nd = c.e\nreturn d\n"),
        ("b = 1", "c = f(\n    1,\n)\n"),
        ("b = 1", "b = '" + "\\d" * 60 + "\n"),
        ("if b:", "if c:\n"),
        ("b = f(", "b = g(\n"),
    ],
)
def test_where_one_line_is_asked_for_the_blank_ends_with_it(true, line):
    (blank,) = blanks(places_of("a\nz\n", f"{true}\nz\n"))
    ends = [blank.end(line[:length]) for length in range(len(line) + 1)]
    assert ends == [None] * len(line) + [len(line)]


def test_a_block_that_is_written_for_one_line_may_have_several():
    (blank,) = blanks(places_of("a\nz\n", "b = 1\nz\n"))
    block = "if c:  # so\n    d = 1\n    e = 2\n"
    assert {blank.end(block[:length]) for length in range(len(block) + 1)} == {None}
    assert blank.end(block + "```") == len(block)


def test_a_bracket_in_a_comment_opens_nothing():
    (blank,) = blanks([replace(place, path="a.js") for place in places_of("a\nz\n", "b\nz\n")])
    assert blank.end("c; // (see\n") == len("c; // (see\n")


def test_a_further_try_changes_code_and_not_a_comment():
    (blank,) = blanks(places_of("a\n", "b\n"))
    texts = ["", "# Wh", "# Why.\n", "a = '#", "a = '#'", "a  #"]
    assert [text for text in texts if blank.ends_in_comment(text)] == ["# Wh", "a = '#", "a  #"]


@pytest.mark.parametrize(
    ("path", "text", "places"),
    [
        ("a.rs", "let a = b\n    * old;\n", 2),
        ("a.go", "//go:embed old.txt\n", 2),
        ("a.py", 'A = """\n# old\n"""\n', 2),
        ("a.js", "/*\n * it's old\n */\n", 1),
        ("a.py", "# it's old\n", 1),
    ],
)
def test_only_a_real_comment_gets_no_place(path, text, places):
    before = text + "k\nl\nm\nn\nold\n"
    trees = (tree_of({path: side}) for side in (before, before.replace("old", "new")))
    assert len(changed_files(*trees, [path])[0].places) == places
