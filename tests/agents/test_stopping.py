"""When the `edit` agent stops a reply early."""

from types import SimpleNamespace

import pytest

from miners.tree import Blob
from skillbench.agents.edit.excerpt import choose_excerpt
from skillbench.agents.edit.prompt import EditPrompt
from skillbench.agents.edit.stopping import reason_to_stop

pytestmark = pytest.mark.quick

ADD = "def add(a, b):\n    check(a)\n    return a - b\n"
SIZE = "class Box:\n    def size(self):\n        return self.width\n"
FIXED = ADD.replace("-", "+")
PATCH = "```\n<<<<<<< SEARCH\n    return a - b\n=======\n    return a + b\n>>>>>>> REPLACE\n```\n"
DIFF = "```diff\n-    return a - b\n+    return a + b\n```\n"
MORE = "\nThat is all.\n"


def block(code):
    return f"```python\n{code}```\n"


def heard(reply, fixes=None, kind="fix", statement=""):
    """The reply as far as it gets, and why it is stopped there."""
    before = {"sums.py": Blob.of(ADD.encode()), "box.py": Blob.of(SIZE.encode())}
    after = {path: Blob.of(text.encode()) for path, text in (fixes or {"sums.py": FIXED}).items()}
    excerpt = choose_excerpt(before, after, list(after), 5000)
    task, trees = SimpleNamespace(kind=kind, statement=statement), SimpleNamespace(visible=before)
    prompt = EditPrompt(task, trees, statement + excerpt.text, "", excerpt)
    for end in range(len(reply) + 1):
        if reason := reason_to_stop(prompt, reply[:end]):
            return reply[:end], reason
    return reply, None


@pytest.mark.parametrize("edit", [DIFF, PATCH, block(ADD) + DIFF], ids=range(3))
def test_a_reply_ends_with_the_block_that_changes_the_last_place(edit):
    assert heard(edit + MORE) == (edit, "end")


def test_every_place_is_waited_for():
    fixes = {"sums.py": FIXED, "box.py": SIZE.replace("width", "width * 2")}
    edit = DIFF + "```diff\n-        return self.width\n+        return self.width * 2\n```\n"
    assert heard(edit + MORE, fixes) == (edit, "end")


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (block(FIXED), {}),
        (DIFF.replace("a - b", "a / b"), {}),
        (DIFF, {"kind": "test"}),
        (DIFF, {"fixes": {"sums.py": FIXED, "new.py": "x = 1\n"}}),
    ],
    ids=["a whole function", "a diff that fits nowhere", "a new test", "a file to come"],
)
def test_what_may_have_more_to_it_is_not_cut(reply, options):
    assert heard(reply + MORE, **options) == (reply + MORE, None)


def test_a_loop_is_stopped_unless_it_is_a_copy():
    table = "    (0, 0, 0, 0),\n" * 60
    text, reason = heard(table)
    assert (reason, 400 <= len(text) < 500) == ("loop", True)
    assert heard(table, statement=table.replace("    ", "\t")) == (table, None)
