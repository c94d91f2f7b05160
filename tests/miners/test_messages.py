import pytest
from hypothesis import given
from hypothesis import strategies as st

from miners.code import added_lines
from miners.messages import clean, without_quotations

pytestmark = pytest.mark.quick

BOILERPLATE = [
    "Merge pull request #12 from someone/branch",
    "Merge branch 'main' into topic",
    "Signed-off-by: test <test@localhost>",
    "Co-authored-by: test <test@localhost>",
    "Change-Id: I0123",
    "Closes #3, #4",
    "(cherry picked from commit 0123abc)",
    "- [x] I ran the tests",
    "<!-- Describe\nthe change -->",
    "Update changelog",
]


@given(st.lists(st.sampled_from(BOILERPLATE)), st.sampled_from(["\n", "\n\n", "\r\n"]))
def test_boilerplate_goes_in_any_order(lines, separator):
    assert clean([separator.join([*lines, "Round half up (#7)", *lines])]) == "Round half up"


def test_prose_that_resembles_boilerplate_stays():
    message = "Merge overlapping ranges\n\nNote: empty ranges vanish.\nFixes #3 by sorting first."
    assert clean([message]) == message


def test_a_merge_does_not_repeat_its_branch():
    assert clean(["Round up (#1)", "Round up", "Handle zero"]) == "Round up\n\nHandle zero"


@given(st.text(), st.text())
def test_cleaning_keeps_the_prose_and_adds_nothing(before, after):
    message = f"{before}\nRound half up\n{after}"
    cleaned = clean([message])
    assert "Round half up" in cleaned.splitlines()
    assert len(cleaned) <= len(message)


LEAP = "return y % 4 == 0 and (y % 100 != 0 or y % 400 == 0)"


@pytest.mark.parametrize(
    ("message", "line", "expected"),
    [
        ("Use `max(0, n-1)` for it", "    return max(0, n - 1)  # clamp", "Use `[...]` for it"),
        ("It should return a + b.", "return a + b;", "It should [...]."),
        ("Also check y % 400 == 0", f"{LEAP[:-1]} or z)", "Also check [...]"),
        ("Add `y % 100 != 0 or y % 400 == 0`", LEAP, "Add `[...]`"),
        ("Call s.strip('/')", 'path = s.strip("/")', "Call [...]"),
        (f"Leap years\n\n-old\n+    {LEAP}", LEAP, "Leap years\n\n-old\n+    [...]"),
        ("`is_old(y)` is wrong", "return is_old(y) or y", None),  # it was there before
        ("Clamp the index", "return max(0, n - 1)", None),
        ("Add parse_date(text)", "def parse_date(text):", None),
        ("Clamp it (at zero)", '"""Index.\n\nClamp it (at zero)\n"""', None),
    ],
)
def test_a_quotation_of_the_fix_is_cut(message, line, expected):
    old = "return is_old(y)"
    assert without_quotations(message, added_lines("a.py", old, line), old) == (expected or message)
