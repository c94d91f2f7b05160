"""From a reply's text to the bytes of a file."""

import difflib
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from skillbench.agents.edit.excerpt import Excerpt
from skillbench.agents.edit.new_test import as_test_file
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.replies import EditError, parse_reply

from helpers import tree_of

pytestmark = pytest.mark.quick

PATH = "src/pkg/shop.py"
SHOP = '''\
"""A shop."""

import math

RATE = 2


def total(prices):
    return max(prices)


class Cart:
    def __init__(self):
        self.items = []

    @property
    def size(self):
        return 0

    @size.setter
    def size(self, value):
        raise TypeError

    def total(self):
        return 0
'''
FIXED = SHOP.replace("max(", "sum(")


def apply(reply, text=SHOP, shown=None, statement="", created=()):
    data = text if isinstance(text, bytes) else text.encode()
    shown = set(range(len(data.splitlines())) if shown is None else shown)
    excerpt = Excerpt("", {PATH: shown}, list(created), [], True)
    patcher = Patcher(tree_of({PATH: data}), excerpt, statement)
    changes = patcher.apply(parse_reply(reply, [PATH, *created]))
    return {path: blob and blob.read() for path, blob in changes.items()}


def edited(reply, **options):
    return apply(dedent(reply), **options)[PATH].decode()


def block(old, new, path=""):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def code(text):
    return f"```python\n{text}\n```\n"


NEW, OLD = (
    "def total(prices):\n    return sum(prices)",
    "def total(prices):\n    return max(prices)",
)
HUNK = " def total(prices):\n-    return max(prices)\n+    return sum(prices)\n"
FORMS = {
    "function": code(NEW),
    "no fence": f"Here it is.\n\n{NEW}\n\nThat adds them up.",
    "fence left open": f"```python\n{NEW}",
    "old then new": f"It was\n{code(OLD)}and should be\n{code(NEW)}",
    "new then old": f"Use\n{code(NEW)}instead of\n{code(OLD)}",
    "with an example": code(f"{NEW}\n\nfrom pkg.shop import total\nx = total([1])\nprint(x)"),
    "with a test": code(f"import pytest\n\n{NEW}\n\ndef test_total():\n    assert total([1])"),
    "whole file": code(FIXED),
    "block": block("    return max(prices)", "    return sum(prices)", PATH),
    "block in a fence": code(block("    return max(prices)", "    return sum(prices)", "shop.py")),
    "block not indented": block("return max(prices)", "return sum(prices)"),
    "block within a line": block("max(prices)", "sum(prices)", "/home/user/src/pkg/shop.py"),
    "diff": f"```diff\n--- a/{PATH}\n+++ b/{PATH}\n@@ -8,2 +8,2 @@\n{HUNK}```\n- Sums them up",
    "diff miscounted": f"--- shop.py\n+++ shop.py\n@@ -1,7 +1,9 @@\n{HUNK}\nThat is all.",
    "worded blocks": f"SEARCH:\n{code(OLD)}\nREPLACE:\n{code(NEW)}",
    "in a list": "1. Do this:\n" + indent(f"```diff\n@@\n{HUNK}```", "   "),
    "two forms at once": f"```diff\n{HUNK}```\nOr:\n{block(OLD, NEW)}",
    "then a stub": code(NEW) + code("def total(prices): ..."),
    "diff, context not marked": f"```diff\n--- a/{PATH}\n+++ b/{PATH}\n{HUNK[1:]}```",
    "diff, then a rule": f"@@\n{HUNK}\n---\n- Uses `sum`",
    "diff with a gap": f"```diff\n import math\n...\n{HUNK}```",
    "diff called Python": code(HUNK),
    "diff with no header or fence": f"Change it so:\n{HUNK}That sums them.",
    "then a line pointed out": code(NEW) + "The key is\n" + code("return sum(prices)"),
    "diff with no header": f"```diff\n{HUNK}```",
}


@pytest.mark.parametrize("reply", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_file(reply):
    assert apply(reply) == {PATH: FIXED.encode()}


@pytest.mark.parametrize("reply", [FORMS["function"], FORMS["block"], FORMS["diff"]])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n", 3).encode(),
        lambda text: text.rstrip().encode("utf-8-sig"),
        lambda text: ("# coding: latin-1\n# café\n\f\n" + text).encode("latin-1"),
    ],
    ids=["crlf", "mixed", "bom and no final newline", "latin-1 and a form feed"],
)
def test_untouched_bytes_stay(reply, save):
    assert apply(reply, save(SHOP)) == {PATH: save(FIXED)}


@pytest.mark.parametrize(
    "reply",
    [
        "def total(self):\n    return 1",
        "    def total(self):\n        return 1",
        "class Cart:\n    def __init__(self): ...\n    def total(self):\n        return 1",
    ],
)
def test_a_method_at_any_depth(reply):
    assert edited(code(reply)) == SHOP.removesuffix("0\n") + "1\n"


def test_a_setter_does_not_replace_its_getter():
    reply = code("@size.setter\ndef size(self, value):\n    pass")
    assert edited(reply) == SHOP.replace("raise TypeError", "pass")


def test_a_strings_value_survives_reindenting():
    scope = {}
    exec(apply(code('def total(self):\n    return """a\nb"""'))[PATH], scope)
    assert scope["Cart"]().total() == "a\nb"


def test_helpers_constants_and_imports_come_along():
    reply = """
        ```python
        import re
        DIGITS = re.compile("[0-9]+")
        RATE = 3

        def parse(text):
            return int(DIGITS.search(text)[0])

        def total(prices):
            return RATE * sum(map(parse, prices))
        ```
    """
    scope = {}
    exec(edited(reply), scope)
    assert scope["total"](["$1", "$2"]) == 9


def test_a_new_function_is_added_if_the_task_names_it():
    reply = code("def cheapest(prices):\n    return min(prices)")
    assert edited(reply, statement="Add `cheapest`").endswith("    return min(prices)\n")


TWINS = "".join(f"class {name}:\n    def run(self):\n        return 1\n" for name in "AB")


def test_namesakes_go_to_the_class_that_the_reply_names():
    helped = "def run(self):\n    return self.help()\n\ndef help(self):\n    return 4"
    reply = f"In class B:\n{code(helped)}File: {PATH}, in class A\n"
    scope = {}
    exec(apply(reply + code("def run(self):\n    return 3"), TWINS)[PATH], scope)
    assert (scope["A"]().run(), scope["B"]().run(), hasattr(scope["A"], "help")) == (3, 4, False)


def test_a_new_accessor_joins_its_property():
    deleter = "    @size.deleter\n    def size(self):\n        pass"
    assert apply(code(deleter)) == {PATH: f"{SHOP}\n{deleter}\n".encode()}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("from math import floor as f\n\ndef g(x):\n    return f(x)\n", ("floor", "ceil")),
        ("TABLE = {}\nTABLE['a'] = 1\n", ("1", "2")),
    ],
)
def test_a_small_file_can_be_given_whole(old, new):
    assert apply(code(old.replace(*new)), old) == {PATH: old.replace(*new).encode()}


@pytest.mark.parametrize(
    "imports", ["import xml.sax", "try:\n    import xml.sax as sax\nexcept ImportError:\n    pass"]
)
def test_imports_that_are_easy_to_miss(imports):
    name = "sax" if " as " in imports else "xml.sax"
    reply = code(f"{imports}\n\ndef total(prices):\n    return {name}.parse(prices)")
    assert imports in apply(reply, SHOP.replace("math", "xml.dom"))[PATH].decode()


def test_an_inner_function():
    old = "def outer():\n    def inner(x):\n        return x\n    return inner\n"
    new = old.replace("return x", "return -x").encode()
    assert apply(code("def inner(x):\n    return -x"), old) == {PATH: new}


def test_a_block_whose_first_line_lost_its_indent():
    reply = block("def total(self):\n        return 0", "def total(self):\n        return 1")
    assert apply(reply) == {PATH: SHOP.removesuffix("0\n").encode() + b"1\n"}


def test_a_new_file():
    reply = f"**pkg/tax.py**\n{code('assert RATE == 1')}{code('RATE = 1')}"
    assert apply(reply, created=["src/pkg/tax.py"]) == {"src/pkg/tax.py": b"RATE = 1\n"}


def test_lines_that_were_shown_win_a_tie():
    reply = block("        return 0", "        return 1")
    assert apply(reply, shown=[23, 24]) == {PATH: SHOP.removesuffix("0\n").encode() + b"1\n"}


@pytest.mark.parametrize(
    ("reply", "failure_mode"),
    [
        ("I can't.", "unreadable edit"),
        (code("def other():\n    pass"), "unreadable edit"),
        (code("def total(prices):\n    return ("), "syntax error"),
        (block("absent", "x"), "edit does not apply"),
        (block("        return 0", "        return 1"), "edit does not apply"),
        (block("", "x", "../outside.py"), "edit does not apply"),
        (block("", "x", "/etc/outside.py"), "edit does not apply"),
        (block("", "x", ".git/hooks/x.py"), "edit does not apply"),
    ],
)
def test_replies_that_cannot_be_used(reply, failure_mode):
    with pytest.raises(EditError) as caught:
        apply(reply)
    assert caught.value.failure_mode == failure_mode


@given(st.lists(st.sampled_from(["a", "  b", "", "c = 1", "- d"]), min_size=1), st.data())
def test_any_true_diff_applies(old, data):
    new = data.draw(st.lists(st.sampled_from(["a", "  b", "", "x", "+ e"]), min_size=1))
    diff = "\n".join(difflib.unified_diff(old, new, PATH, PATH, lineterm=""))
    if old != new:
        changes = apply(f"```diff\n{diff}\n```", "\n".join(old) + "\n")
        assert changes == {PATH: ("\n".join(new) + "\n").encode()}


PIECES = sorted({line for reply in FORMS.values() for line in reply.split("\n")})


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=20))
def test_any_reply_is_applied_or_refused(lines):
    try:
        paths = list(apply("\n".join(lines)))
    except EditError:
        return
    assert not any(path.startswith("/") or ".." in path.split("/") for path in paths)


STATEMENTS = [
    *("from os import *", "import os.path as p", "from . import a", "a, b = 1, 2", "x: int"),
    *("class Cart: ...", "@wraps(f)\nasync def total(): ...", "def size(self): ...", "é = 1"),
    *("if a:\n    from b import *", "try:\n    import c\nexcept E:\n    c = 0", "del RATE"),
]


@given(st.lists(st.sampled_from(STATEMENTS), max_size=5))
@example(["from os import *"])
def test_any_statements_may_come_with_a_rewrite(extra):
    reply = code("\n".join([*extra, "def total(prices):\n    return sum(prices)"]))
    assert b"return sum(prices)" in apply(reply, statement="Use *, p and é")[PATH]


TEST = "from shop import total\ndef test_total():\n    assert total([1, 2]) == 3"
TEST_DIFF = f"--- /dev/null\n+++ b/test_shop_new.py\n@@ -0,0 +1,3 @@\n{indent(TEST, '+')}\n"


@pytest.mark.parametrize(
    "reply",
    [
        code(OLD) + code(TEST),
        TEST_DIFF,
        block("", TEST),
        code(TEST) + FORMS["diff"],
        "".join(map(code, TEST.split("\n", 1))),
    ],
)
def test_a_new_test_file_in_any_form(reply):
    task = SimpleNamespace(
        origin=SimpleNamespace(tests=["test_shop.py"]),
        tests=SimpleNamespace(fail_to_pass=[]),
        environment=SimpleNamespace(language="python"),
    )
    layout = SimpleNamespace(test_modules=[], is_test_module=lambda path: True)
    trees = SimpleNamespace(visible=tree_of({PATH: SHOP}), layout=layout)
    changes = as_test_file(parse_reply(reply, [PATH]), task, trees)
    assert changes == tree_of({"test_shop_new.py": f"{TEST}\n"})
