"""Blocks of code: whole functions go to their places, and only a whole file replaces a file."""

import ast
import random
from contextlib import suppress
from textwrap import dedent, indent

import pytest

from skillbench.agents.edit.excerpt import Excerpt
from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.replies import EditError, parse_reply

from helpers import tree_of

pytestmark = pytest.mark.quick


def changed(files, reply, shown=None):
    """`shown` has the lines that were shown of the first file, which is the only one shown."""
    path = next(iter(files))
    shown = {path: set(range(files[path].count("\n")) if shown is None else shown)}
    tree = tree_of({name: text.encode() for name, text in files.items()})
    patcher = Patcher(tree, Excerpt("", shown, [], [], True), "")
    changes = patcher.apply(parse_reply(reply, [path]))
    return {name: blob.read().decode() for name, blob in changes.items()}


def edited(text, *blocks, path="a.py", shown=None):
    return changed({path: text}, "Then:\n".join(map(fenced, blocks)), shown).get(path, text)


def fenced(code):
    return f"```\n{code.rstrip()}\n```\n"


def run(text, expression):
    scope = {"__name__": "a"}
    exec(text, scope)
    return eval(expression, scope)


# Python

PARTS = [
    "def plain(x):\n{doc}    return {n}",
    "@cache\n@other(1)\nasync def decorated(x):\n{doc}    return {n}",
    "@overload\ndef over(x: int) -> int: ...\n@overload\ndef over(x: str) -> str: ...\n"
    "def over(x):\n{doc}    return {n}",
    "@show.register\ndef _(x: int):\n{doc}    return {n}",
    "@show.register\ndef _(x: str):\n{doc}    return {n}",
    "@show.register(list)\ndef _(x):\n{doc}    return {n}",
    "@app.get('/a')\ndef route():\n{doc}    return {n}",
    "@app.get('/b')\ndef route():\n{doc}    return {n}",
    "if WIN:\n    def either():\n        return 0\nelse:\n    def either():\n        return {n}",
    "LIMIT = {n}",
    "TABLE['a'] = {n}",
    "first, second = 0, {n}",
    "register('csv', {n})",
    "from os import path{n} as chosen",
]
MEMBERS = [
    "@property\ndef size(self):\n{doc}    return {n}",
    "@size.setter\ndef size(self, value):\n{doc}    self.value = {n}",
    "def plain(self):\n{doc}    return {n}",
    "@classmethod\ndef make(cls):\n{doc}    return {n}",
    "field: int = {n}",
]


@pytest.mark.parametrize("seed", range(60))
def test_whole_definitions_round_trip(seed):
    rng = random.Random(seed)
    parts = rng.sample(PARTS, rng.randint(2, 8))
    classes = {name: [m for m in MEMBERS if rng.random() < 0.7] or MEMBERS for name in "AB"}
    slots = [("", part) for part in parts] + [(c, m) for c in classes for m in classes[c]]
    chosen = rng.sample(slots, rng.randint(1, 4))

    def module(edits):
        def part(owner, text):
            return text.format(doc='    """Hidden."""\n', n=2 if (owner, text) in edits else 1)

        top = ["from lib import *", *(part("", text) for text in parts)]
        for name, members in classes.items():
            top += [
                f'class {name}:\n    """Hidden."""',
                *(indent(part(name, m), "    ") for m in members),
            ]
        return "\n\n".join(top) + "\n"

    reply = ""
    for owner, text in chosen:
        code = text.format(doc="", n=2)
        if owner and (rng.random() < 0.5 or "def" not in code):
            reply += fenced(f"class {owner}:\n{indent(code, '    ')}")
        else:
            reply += f"In class {owner}:\n" * bool(owner) + fenced(
                indent(code, rng.choice(["", "    "]) * bool(owner))
            )
    assert changed({"a.py": module([])}, reply) == {"a.py": module(chosen)}


YEAR = "def year():\n    return datetime(2020, 1, 1).year\n"
DAY = "def day():\n    return datetime.date(2020, 1, 2).day\n"


@pytest.mark.parametrize(
    ("old", "new", "use", "value"),
    [
        ("import datetime", "from datetime import datetime", "datetime(2020, 1, 1).year", 2020),
        ("from datetime import datetime", "import datetime", "datetime.MINYEAR", 1),
        ("import os, time", "from time import time", "time() > 0 and os.sep", "/"),
        ("from math import floor as cut, pi", "from math import ceil as cut", "cut(pi)", 4),
        ("from os.path import join", "from shlex import join, quote", "join([quote('a')])", "a"),
        ("import pickle as codec", "import json as codec", "codec.dumps(1)", "1"),
    ],
)
@pytest.mark.parametrize("shown", [None, [3, 4]])
def test_an_import_can_give_a_name_another_meaning(old, new, use, value, shown):
    function = f"def f():\n    return {use}\n"
    text = edited(
        f"{old}\n\n\n{function}\n\ndef g():\n    pass\n", f"{new}\n\n{function}", shown=shown
    )
    assert run(text, "f()") == value


def test_an_unseen_import_keeps_its_meaning_for_other_functions():
    old = f"import datetime\n{YEAR}{DAY}"
    text = edited(old, f"from datetime import datetime\n{YEAR}", shown=[1, 2])
    assert run(text, "year(), day()") == (2020, 2)


def test_a_guess_at_an_unseen_import_is_passed_over():
    old = "from math import floor\n\ndef f():\n    return 1\n"
    new = "from utils import floor\nimport numpy\n\ndef f():\n    return floor(2.5)"
    assert run(edited(old, new, shown=[2, 3]), "f()") == 2


SHOW = """\
from functools import singledispatch

ROUTES = {}
NAMES = ["a"]


def route(path):
    return lambda function: ROUTES.setdefault(path, function)


class Plugin:
    pass


@singledispatch
def show(x):
    return "any"


@show.register
def _(x: int):
    return "int"


if __name__ == "__main__":
    print(show(1))
"""


@pytest.mark.parametrize(
    ("code", "expression", "value"),
    [
        ("@show.register\ndef _(x: str):\n    return 'str'", "show('')", "str"),
        ("@show.register(str)\ndef _(x):\n    return 'int'", "show('')", "int"),
        ("@show.register\ndef text(x: str):\n    return 'str'", "show('')", "str"),
        (
            "from decimal import Decimal\n@show.register\ndef _(x: Decimal):\n    return 0",
            "show(Decimal())",
            0,
        ),
        ("@route('/up')\ndef health():\n    return 'ok'", "ROUTES['/up']()", "ok"),
        (
            "@route('/a')\ndef _():\n    return 1\n@route('/b')\ndef _():\n    return 2",
            "len(ROUTES)",
            2,
        ),
        ("class Csv(Plugin):\n    pass", "len(Plugin.__subclasses__())", 1),
        ("show.register(str, str.upper)", "show('a')", "A"),
        ("ROUTES['/'] = len", "ROUTES", {"/": len}),
        ("NAMES += ['b']", "NAMES", ["a", "b"]),
        ("for kind in (str, list):\n    show.register(kind, len)", "show([])", 0),
        ("from __future__ import annotations", "bool(annotations)", True),
    ],
)
def test_what_nothing_calls_by_name_is_still_added(code, expression, value):
    text = edited(SHOW, code)
    assert run(text, f"show(1), {expression}") == ("int", value)
    assert text.endswith("    print(show(1))\n")


@pytest.mark.parametrize(
    "example",
    [
        "value = 3.5\nprint(show(value))",
        "show(None)  # raises",
        "import pytest\n\n@pytest.fixture\ndef one():\n    return 1\n\ndef test_it(one): pass",
        "from a import show\nimport os\nassert show(os) == 'some'",
        "'some'",
        "pip install show",
    ],
)
def test_examples_are_left_out(example):
    new = '@singledispatch\ndef show(x):\n    return "some"'
    assert edited(SHOW, new, example) == SHOW.replace('"any"', '"some"')


def test_new_fields_and_overloads_keep_their_order():
    old = "class A:\n    a: int\n    c: int\n    @overload\n    def f(self, x: int): ...\n"
    old += "    def f(self, x):\n        pass\n"
    new = "class A:\n    b: int\n    c: int\n    @overload\n    def f(self, x: str): ..."
    members = [ast.unparse(node) for node in ast.parse(edited(old, new)).body[0].body]
    assert members[:3] == ["a: int", "b: int", "c: int"]
    assert ["x: int" in members[3], "x: str" in members[4], "pass" in members[5]] == [True] * 3


DOCUMENTED = '''\
#!/usr/bin/env python
"""The module."""

import os


class Box:
    """A box."""

    def size(self):
        """How big.

        >>> Box().size()
        """
        # Count it.
        log(os)
        return 1
'''
SIZE = "def size(self):\n    # Count it.\n    log(os)\n    return 2\n"
BOX = f"class Box:\n\n{indent(SIZE, '    ')}"


@pytest.mark.parametrize("code", [SIZE, BOX, f"#!/usr/bin/env python\n\nimport os\n\n\n{BOX}"])
def test_docstrings_that_a_reply_lacks_are_kept(code):
    assert edited(DOCUMENTED, code) == DOCUMENTED.replace("return 1", "return 2")


@pytest.mark.parametrize(
    ("code", "docstring"),
    [
        ("def size(self): return 2", "How big."),
        ('def size(self):\n    """New."""\n    return 2', "New."),
    ],
)
def test_a_docstring_is_the_replys_own_or_else_the_old(code, docstring):
    size = run(edited(DOCUMENTED, code), "Box().size")
    assert (size(), size.__doc__.split("\n")[0]) == (2, docstring)


def test_a_quotation_without_its_docstring_does_not_hide_the_fix():
    old = SIZE.replace("2", "1")
    text = edited(DOCUMENTED, old, old.replace("    log(os)\n", ""))
    assert text == DOCUMENTED.replace("        log(os)\n", "")


LONG = "def f():\n" + "".join(f"    x{n} = {n}\n" for n in range(9))


@pytest.mark.parametrize(
    ("gap", "tail", "shown"),
    [("...", "", [0, 4, 5, 6]), ("# ... as before", "    # rest of the function\n", None)],
)
def test_lines_that_are_elided_or_unseen_stay(gap, tail, shown):
    code = f"def f():\n    {gap}\n    x3 = 3\n    x4 = -4\n    x5 = 5\n{tail}"
    assert edited(LONG, code, shown=shown) == LONG.replace("= 4", "= -4")


@pytest.mark.parametrize("blocks", [["x4 = 4", "x4 = -4"], ["x3 = 3\nx4 = -4\nx5 = 5"]])
def test_a_fragment_replaces_the_lines_that_it_is_like(blocks):
    assert edited(LONG, *blocks) == LONG.replace("= 4", "= -4")


def test_a_function_does_not_replace_its_module():
    old = "import os\nimport plugins\n\ndef f():\n    return os.sep\n\nos.register(f)\n"
    assert edited(old, "import os\nimport re\n\ndef f():\n    return re") == old.replace(
        "plugins\n", "plugins\nimport re\n"
    ).replace("os.sep", "re")


@pytest.mark.parametrize(
    ("given", "kept"), [("abcefg", "abcefg"), ("abg", "abcdefg"), ("abcdef", "abcdefg")]
)
def test_only_a_copy_of_the_module_deletes_a_function(given, kept):
    def module(names, value):
        return "".join(f"def {x}():\n    return {value if x == 'b' else 0}\n" for x in names)

    assert edited(module("abcdefg", 0), module(given, 1)) == module(kept, 1)


def test_a_line_that_a_reply_points_out_is_not_added_again():
    new = "def year():\n    log.clear()\n    return 1\n"
    assert edited(f"log = []\n{YEAR}{DAY}", new, "log.clear()") == f"log = []\n{new}{DAY}"


def test_statements_come_with_a_function_that_has_no_fence():
    reply = "So:\nTEXT = 'str'\n\n@show.register\ndef _(x: str):\n    return TEXT\n\n"
    text = changed({"a.py": SHOW}, reply + "show.register(list, len)\nThat is all.")["a.py"]
    assert run(text, "show(''), show([])") == ("str", 0)


def test_a_module_that_the_fix_imports_is_created():
    reply = "util.py\n" + fenced("TWO = 2")
    reply += "a.py\n" + fenced("from util import TWO\n\ndef f():\n    return TWO")
    reply += "demo.py\n" + fenced("from a import f\nprint(f())")
    files = changed({"a.py": "def f():\n    return 1\n"}, reply)
    assert (sorted(files), files["util.py"]) == (["a.py", "util.py"], "TWO = 2\n")


def test_a_broken_function_beside_a_sound_one_is_reported():
    with pytest.raises(EditError, match="not valid Python"):
        edited(YEAR + DAY, "def year():\n    return 1", "def day():\n    return (")


# Other languages

SOURCES = {
    "a.js": """\
        const fs = require("fs");

        function add(a, b) {
          return a - b;
        }

        const twice = (a) => {
          return a * 3;
        };

        class Box {
          get size() {
            return 4;
          }

          set size(value) {
            this.value = 5;
          }
        }

        module.exports = { add, twice, Box };
        """,
    "a.ts": """\
        import { one } from "./one";

        export function add(a: number, b: number): number {
          return a - b;
        }

        export class Box<T> {
          @logged
          private size(): number {
            return 4;
          }

          other() {}
        }
        """,
    "a.go": """\
        package a

        import (
        \t"fmt"
        )

        // Add adds.
        func Add(a, b int) int {
        \treturn a - b
        }

        func (b *Box) Size() int {
        \treturn 4
        }

        func (c Crate) Size() int {
        \treturn 5
        }
        """,
    "a.rs": """\
        use std::collections::HashMap;

        /// Adds.
        #[inline]
        pub fn add(a: i32, b: i32) -> i32 {
            a - b
        }

        impl Box {
            fn new() -> Self {
                Box(HashMap::new())
            }

            fn size(&self) -> i32 {
                4
            }
        }

        impl Crate {
            fn size(&self) -> i32 {
                5
            }
        }
        """,
}
SOURCES = {path: dedent(text) for path, text in SOURCES.items()}
JS, SUM = SOURCES["a.js"], ("a - b", "a + b")


@pytest.mark.parametrize(
    ("path", "code", "change"),
    [
        (
            "a.js",
            "function add(a, b) {\n  return a + b;\n}\nconst r = add(1, 2);\nconsole.log(r);",
            SUM,
        ),
        ("a.js", "const twice = (a) => {\n  return a * 2;\n};", ("* 3", "* 2")),
        ("a.js", "set size(value) {\n  this.value = 6;\n}", ("5", "6")),
        ("a.js", "class Box {\n  get size() {\n    return 6;\n  }\n  // ...\n}", ("4", "6")),
        ("a.js", "module.exports = { add, twice };", (", Box }", " }")),
        ("a.ts", "function add(a: number, b: number): number {\n  return a + b;\n}", SUM),
        ("a.ts", "  private size(): number {\n    return 6;\n  }", ("4", "6")),
        ("a.go", "package a\n\nfunc Add(a, b int) int {\n\treturn a + b\n}", SUM),
        ("a.go", "func (c Crate) Size() int {\n\treturn 4\n}", ("5", "4")),
        ("a.rs", "pub fn add(a: i32, b: i32) -> i32 {\n    a + b\n}\n#[test]\nfn adds() {}", SUM),
        ("a.rs", "impl Crate {\n    fn size(&self) -> i32 {\n        4\n    }\n}", (" 5", " 4")),
        ("a.rs", "impl Box {\n    fn size(&self) -> i32 {\n        5\n    }\n}", (" 4", " 5")),
    ],
)
def test_a_function_goes_to_its_place(path, code, change):
    assert edited(SOURCES[path], code, path=path) == SOURCES[path].replace(*change)


@pytest.mark.parametrize(
    ("path", "code", "lines"),
    [
        (
            "a.js",
            'const os = require("os");\nconst BASE = os.EOL;\n'
            "function add(a, b) {\n  return plus(a, b);\n}\nfunction plus(a) {\n  return BASE;\n}",
            ['const os = require("os");', "const BASE = os.EOL;", "function plus(a) {"],
        ),
        (
            "a.ts",
            'import { one, two } from "./one";\nfunction add(a: number) {\n  return two;\n}',
            ['import { one, two } from "./one";', "export function add(a: number) {"],
        ),
        (
            "a.go",
            'import (\n\t"fmt"\n\t"math/bits"\n)\nfunc Add(a int) int {\n\treturn bits.Len(a)\n}',
            ["package a", 'import "math/bits"', '\t"fmt"', "\treturn bits.Len(a)"],
        ),
        (
            "a.rs",
            "use std::cmp::max;\nimpl Crate {\n    fn size(&self) -> i32 {\n"
            "        max(1, self.w())\n    }\n    fn w(&self) -> i32 { 1 }\n}",
            ["use std::cmp::max;", "impl Crate {", "    fn w(&self) -> i32 { 1 }"],
        ),
    ],
)
def test_helpers_and_imports_come_along(path, code, lines):
    assert [x for x in edited(SOURCES[path], code, path=path).split("\n") if x in lines] == lines


ROUTES = "const app = make();\napp.get('/a', a);\napp.use(missing);\n"


@pytest.mark.parametrize(
    ("path", "old", "code", "change"),
    [
        ("a.js", ROUTES, "app.get('/b', b);", ("a);\n", "a);\n\napp.get('/b', b);\n")),
        ("a.js", "export function f() {\n  1;\n}\n", "function f() {\n  2;\n}", ("1", "2")),
        ("a.js", "x = {\n  a: () => 1,\n  b() {},\n};\n", "a: () => 2,", ("1", "2")),
        ("a.js", "class A {\n  f() {}\n}\n", "f() {`a\nb`}", ("{}", "{`a\nb`}")),
        (
            "a.js",
            "class A {\n  f() {}\n  g() {}\n}\n",
            "class A {\n  h() {}\n}",
            ("\n}", "\n\n  h() {}\n}"),
        ),
        (
            "a.go",
            'package a\nimport "fmt"\nfunc A() { fmt.X() }\nfunc B() {}\n',
            'import "os"\nfunc A() { os.X() }',
            ("fmt", "os"),
        ),
    ],
)
def test_what_surrounds_a_declaration_stays_sound(path, old, code, change):
    assert edited(old, code, path=path) == old.replace(*change)


@pytest.mark.parametrize(
    "blocks",
    [
        ["  return a - b;", JS.replace(*SUM)],
        ["return a - b;", "return a + b;", JS.replace(*SUM)],
        [JS.replace(*SUM), "npm test", "add(1, 2); // 3"],
        [JS, JS.replace("a - b", "a * b"), JS.replace(*SUM)],
        [JS.replace(*SUM), JS],
        ["// a.js\n" + JS.replace(*SUM)],
        ["return a - b;", "return a + b;"],
        [JS.replace(*SUM).replace("  return a * 3;", "  // ... unchanged")],
        [JS.replace(*SUM).replace("const twice = (a) => {\n  return a * 3;\n};\n\n", "")],
        [JS.replace(*SUM).partition("class")[0]],
    ],
)
def test_only_the_whole_file_replaces_the_file(blocks):
    assert edited(JS, *blocks, path="a.js") == JS.replace(*SUM)


@pytest.mark.parametrize(
    ("path", "text", "fragment"),
    [
        ("a.json", '{\n  "a": 1,\n  "b": 2,\n  "c": 3\n}\n', '{\n  "b": 4\n}'),
        ("a.toml", "[tool]\na = 1\nb = 2\n", "b = 4"),
        ("a.rb", "def a\n  1\nend\n\ndef b\n  2\nend\n\ndef c\n  3\nend\n", "def c\n  4\nend"),
        ("a.txt", "one\n", "npm test"),
        ("a.js", JS, "return b;"),
    ],
)
def test_a_fragment_is_placed_or_refused(path, text, fragment):
    try:
        result = edited(text, fragment, path=path)
    except EditError as error:
        result = str(error)
    assert "rewrites none" in result or (result != text and len(result) == len(text))


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("VERSION.txt", "1.2.3\n", "1.2.4\n"),
        ("a.toml", "[tool]\na = 1\nb = 2\nc = 3\n", "[tool]\na = 1\nc = 3\n"),
        ("a.md", "# Use\n\n```sh\nrun\n```\n\nOld.\n", "# Use\n\n```sh\nrun\n```\n\nNew.\n"),
        ("a.rb", "class A\n@@count = 0\nend\n", "class A\n@@count = 1\nend\n"),
    ],
)
def test_any_text_file_can_be_given_whole(path, old, new):
    assert edited(old, new, path=path) == new


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_code_is_applied_or_refused(seed):
    rng = random.Random(seed)
    path, text = rng.choice([*SOURCES.items(), ("a.py", SHOW), ("a.py", DOCUMENTED)])
    parts = [*text.split("\n\n"), *rng.sample(text.split("\n"), 3), "...", "é = 1"]
    parts += (part.format(doc="", n=1) for part in rng.sample([*PARTS, *MEMBERS], 3))
    blocks = ["\n".join(rng.sample(parts, rng.randint(1, 3))).replace("a", "z", 1) for _ in "ab"]
    with suppress(EditError):
        result = edited(text, *blocks, path=path)
        assert len(result) > len(text) / 2
