"""Which code the `edit` agent shows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench.agents.edit.excerpt import choose_excerpt

from helpers import tree_of

pytestmark = pytest.mark.quick

FUNCTIONS = "".join(f"def f{n}(x):\n    x += {n}\n    return x\n\n\n" for n in range(1000))


def excerpt(before, after, room=4000):
    return choose_excerpt(tree_of({"a.py": before}), tree_of({"a.py": after}), ["a.py"], room)


def test_one_function_out_of_five_thousand_lines():
    found = excerpt(FUNCTIONS, FUNCTIONS.replace("+= 700\n", "-= 700\n"))
    assert found.text == "a.py\n```python\ndef f700(x):\n    x += 700\n    return x\n```"
    assert found.complete


def test_a_long_function_is_shown_by_its_headings_and_the_lines_near_the_fault():
    long = 'class A:\n    def f(self):\n        """Says why."""\n'
    long += "".join(f"        x = {n}\n" for n in range(5000))
    found = excerpt(long, long.replace("x = 2500\n", "x = -1\n"))
    near = "".join(f"        x = {n}\n" for n in range(2492, 2509))
    assert found.text == f"a.py\n```python\nclass A:\n    def f(self):\n        ...\n{near}```"


def test_docstrings_and_changes_to_comments_are_left_out():
    before = 'def f(x):\n    """Old."""\n    return x\n\n\ndef g():\n    # Old.\n    return 1\n'
    found = excerpt(before, before.replace("Old", "New").replace("return x", "return -x"))
    assert found.text == "a.py\n```python\ndef f(x):\n    return x\n```"
    assert len(excerpt(before, before.replace("Old", "New")).places) == 2


def test_a_new_file_is_named_but_not_shown():
    found = choose_excerpt({}, tree_of({"b.py": "answer = 42\n"}), ["b.py"], 4000)
    assert found.text == "b.py is empty or does not exist yet."


@settings(max_examples=20)
@given(st.sets(st.integers(0, 199), min_size=1, max_size=60), st.integers(100, 5000))
def test_it_fits_and_never_shows_the_fix(changed, room):
    before = after = FUNCTIONS[: FUNCTIONS.index("def f200(")]
    for number in changed:
        after = after.replace(f"+= {number}\n", f"-= {number}\n")
    found = excerpt(before, after, room)
    assert len(found.text) <= room
    assert "-=" not in found.text
    assert found.complete is all(f"+= {number}\n" in found.text for number in changed)
