import pytest
from hypothesis import given
from hypothesis import strategies as st

from miners.messages import clean, quotes_fix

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


@pytest.mark.parametrize(
    ("message", "line", "expected"),
    [
        ("Use `max(0, n-1)` for the index", "    return max(0, n - 1)", True),
        ("It should `return a + b`", "return a + b", True),
        ("Clamp the index", "return max(0, n - 1)", False),
        ("Add parse_date(text)", "def parse_date(text):", False),
        ("Clamp the index at zero", "Clamp the index at zero", False),  # a docstring's line
    ],
)
def test_quoting_the_fix(message, line, expected):
    assert quotes_fix(message, [line]) is expected
