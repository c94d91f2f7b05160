"""Which functions get a fault, what the faults look like, and how a failing test is shown."""

import ast
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from miners.layout import Layout
from miners.mutate.choice import copy_of, functions_in, recent_first
from miners.mutate.excerpts import excerpt_of
from miners.mutate.faults import faults_of
from miners.mutate.syntax import parse
from miners.tree import Blob
from skillbench.tasks.suite import open_history

from helpers import tree_of

pytestmark = pytest.mark.quick

SAMPLES = {
    "a.py": '''
        class Cart:
            @cached(1 + 1)
            def total(self, rate: Literal[1], extra=0) -> int | None:
                """KEEP 1 + 1."""
                # KEEP 1 + 1
                assert rate > 0, "KEEP"
                amount: Literal[7] = sum(self.prices) * rate
                if amount >= 100 and not self.closed:
                    amount -= min(extra, 5)
                    self.log(amount)
                return round(amount, ndigits=2) if extra else "sum: " + self.name
    ''',
    "a.js": """
        export const total = (prices, rate) => {
          // KEEP 1 + 1
          let sum = prices.reduce((a, b) => a + b, 0);
          if (sum >= 100 && !prices.closed) { sum -= Math.min(rate, 5); }
          return sum ? sum * rate : fallback(prices, rate);
        };
        class Cart { get size() { return this.items.length - 1; } }
        exports.half = function (n) { return n / 2; };
    """,
    "a.tsx": """
        export function Badge(count: number, most: number): Size<3> {
          const kind: 1 | 2 = count > most ? 1 : 2;
          return <b hidden={count === 0}>KEEP 1 + 1 {kind}</b>;
        }
    """,
    "a.go": """
        package a

        func (s *Stack[T]) Take(from, to int) []T {
        \t// KEEP 1 + 1
        \tif from < 0 || !s.open {
        \t\treturn nil
        \t}
        \ts.taken++
        \ts.last = from
        \treturn s.items[from : to+1]
        }
    """,
    "a.rs": """
        impl<T> Stack<T> {
            /// KEEP 1 + 1
            pub fn take(&mut self, from: usize, to: usize) -> usize {
                debug_assert!(from < 9, "KEEP");
                if self.items.is_empty() && !self.open { return 0; }
                self.taken += 1;
                (from..to).len().min(3)
            }
        }
        #[cfg(test)]
        mod tests {
            fn helper() -> u8 { 1 + 1 } // KEEP
        }
        #[tokio::test]
        async fn alone() { let _ = 1 + 1; } // KEEP
    """,
}
SLIPS = {
    "a.py": [
        "if amount > 100 and not self.closed:",
        "if amount >= 100 or not self.closed:",
        "if amount >= 100 and self.closed:",
        "if amount >= 100:",
        "if amount >= 1000 and not self.closed:",
        "amount += min(extra, 5)",
        "amount -= max(extra, 5)",
        "amount -= min(rate, 5)",
        "amount: Literal[7] = self.prices * rate",
        'return round(amount) if extra else "sum: " + self.name',
        'return round(amount, ndigits=2) if extra else self.name + "sum: "',
        "self.log(amount) amount -= min(extra, 5)",
        "",
    ],
    "a.js": [
        "let sum = prices.reduce((a, b) => a - b, 0);",
        "return sum ? sum * rate : fallback(rate, prices);",
        "return sum ? fallback(prices, rate) : sum * rate;",
        "class Cart { get size() { return this.items.length; } }",
    ],
    "a.tsx": [
        "const kind: 1 | 2 = count >= most ? 1 : 2;",
        "return <b hidden={count !== 0}>KEEP 1 + 1 {kind}</b>;",
    ],
    "a.go": [
        "if from < 0 || s.open {",
        "s.taken--",
        "s.last = to",
        "return s.items[from : to]",
        "",
    ],
    "a.rs": ["(from..=to).len().min(3)", "(from..to).len().max(3)", "self.taken -= 1;", ""],
}
NAMES = {
    "a.py": ["Cart.total"],
    "a.js": ["total", "Cart.size", "exports.half"],
    "a.tsx": ["Badge"],
    "a.go": ["Stack.Take"],
    "a.rs": ["Stack.take"],
}


def source_of(path, text):
    return parse(path, tree_of({path: text})[path])


def all_faults(source, seed=0):
    return [fault for name in source.functions for fault in faults_of(source, name, seed)]


def planted(source, fault):
    lines = source.data.splitlines()
    lines[fault.start : fault.stop] = (line.encode() for line in fault.lines)
    return b"\n".join(lines) + b"\n"


@pytest.mark.parametrize("path", SAMPLES)
def test_faults_are_slips_in_code_and_leave_the_rest_alone(path):
    source = source_of(path, SAMPLES[path])
    assert list(source.functions) == NAMES[path]
    faults = all_faults(source)
    assert set(SLIPS[path]) - {" ".join(map(str.strip, fault.lines)) for fault in faults} == set()
    kept = [b"KEEP 1 + 1", b"@cached(1 + 1)", b"rate > 0", b"from < 9", b"1 + 1 }", b"_ = 1 + 1"]
    kept += [b"Literal[1], extra=0", b"Literal[7]", b"Size<3>", b"kind: 1 | 2"]
    for fault in faults:
        data = planted(source, fault)
        assert not parse(path, Blob.of(data)).root.has_error, fault
        assert [data.count(text) for text in kept] == [source.data.count(text) for text in kept]


def test_no_fault_looks_planted():
    text = """
        def f(self, x, name):
            name = name.strip()
            while True:
                if not x or isinstance(x, str):
                    return x[-1] + 1, x * 2, "a" + name
    """
    found = "\n".join(line for fault in all_faults(source_of("a.py", text)) for line in fault.lines)
    for sign in ["not not", "-0", "+ 0", "* 1", '"a" -', "name = name\n", "False", "isinstance(x)"]:
        assert sign not in found + "\n"


def test_the_order_depends_on_the_seed_and_the_function_alone():
    def order(text, seed):
        return [fault.lines for fault in faults_of(source_of("a.py", text), "Cart.total", seed)]

    text = dedent(SAMPLES["a.py"])
    assert order(text, 1) == order("def other(x):\n    return x + 1\n" + text, 1)
    assert order(text, 1) != order(text, 2)


def test_even_a_getter_can_go_wrong():
    text = "class A:\n  def x(self): return self._x\n  def y(self): return self._y\n"
    (fault,) = faults_of(source_of("a.py", text), "A.x", 0)
    assert fault.lines == ("  def x(self): return self._y",)


FORMS = [
    *("{} + {}", "({} and {})", "(not {})", "({} in {})", "f({}, k={})", "({} if a else {})"),
    *("min({}, {})", "a[{}:{}]", "(-{})", "({}).strip()", "f(*{})", "[{} for a in b if {}]"),
    *("(lambda: {})", "f(\n  {},\n  k={},  # why\n)", "f(x for x in {})", "f(k={}, **{})"),
    "f'{{a!r}}'",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "0", "1", "True", "self.c", "self.d", "'é'"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=5,
)


@settings(max_examples=60)
@given(EXPRESSIONS, EXPRESSIONS)
def test_every_fault_in_python_still_parses_and_differs(one, other):
    text = f"def f(self, a, b):\n    a = {one}\n    b += a\n    if {other}:\n        return g(a)\n"
    source = source_of("a.py", text.encode())
    for fault in all_faults(source):
        assert ast.dump(ast.parse(planted(source, fault))) != ast.dump(ast.parse(text))


@settings(max_examples=60)
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 400), st.binary(max_size=3))
def test_damaged_files_are_read_without_a_crash(path, place, junk):
    data = dedent(SAMPLES[path]).encode()
    source = source_of(path, data[:place] + junk + data[place + 2 :])
    assert all(f.start < f.stop <= len(source.data.splitlines()) for f in all_faults(source))


def test_files_that_are_too_deep_or_too_large_are_left_alone():
    deep = "def f(a):\n    return " + "(" * 3000 + "a + 1" + ")" * 3000 + "\n"
    assert all_faults(source_of("a.py", deep)) == []
    assert source_of("a.py", "x = 1\n" * 200_000) is None


def test_recent_functions_come_first_and_foreign_code_never(repo):
    def function(name, body="x + 1"):
        return f"def {name}(x):\n    return {body}\n"

    others = ["tests/util.py", "lib/vendor/v.py", "api_pb2.py", "docs/conf.py", "schema/s.py"]
    first = dict.fromkeys(others, function("f")) | {
        ".gitattributes": "schema/** linguist-generated\n",
        "made.py": "# Generated by a tool. DO NOT EDIT.\n" + function("f"),
        "app.py": function("a") + function("b") + function("c"),
        "old/app.py.orig": function("c"),
        "dist/all.py": function("b").replace("    ", "  "),
    }
    repo.commit("Start", first)
    repo.commit("Change b", {"app.py": function("a") + function("b", "x") + function("c")})
    repo.commit("Change a", {"app.py": function("c") + function("b", "x") + function("a", "x")})
    history = open_history(repo.path)
    tree = history.tree(history.commit().id)
    found = recent_first(functions_in(tree), history, list(history.first_parents()), seed=0)
    assert [each.cluster for each in found] == ["app.py::a", "app.py::b", "app.py::c"]
    copies = [copy_of(name, function(name).encode(), "app.py", tree) for name in "abc"]
    assert copies == [None, "dist/all.py", "old/app.py.orig"]


def test_a_build_without_types_is_a_copy():
    code = (
        "function half(n: number): number {\n  const m: number = n;\n  log(m);\n  return m / 2;\n}"
    )
    built = code.replace(": number", "")
    tree = tree_of({"src/a.ts": code, "b/a.js": built.replace("half", "f"), "lib/a.js": built})
    assert copy_of("half", code.encode(), "src/a.ts", tree) == "lib/a.js"


TABLE = """
    class TestA:
        @pytest.mark.parametrize("text, want", [("a\\n", 1), ([], {2}), pytest.param(3, 4, id="x")])
        def test_a(self, text, want):
            '''Prose.'''
            # More prose.
            assert f(text) == want
"""


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("a\\n-1", "text = 'a\\n', want = 1"),
        ("text1-want1", "text = [], want = {2}"),
        ("x", "text = 3, want = 4"),
        ("other", "case: other"),
    ],
)
def test_a_parametrized_test_is_shown_with_its_failing_row(case, values):
    tree = tree_of({"test_a.py": TABLE})
    _, text = excerpt_of(f"test_a.py::TestA::test_a[{case}]", "", tree, Layout(tree))
    assert text == f"# {values}\ndef test_a(self, text, want):\n    assert f(text) == want"


def test_a_string_in_a_test_is_shown_as_it_is():
    code = b"class TestA:\n  def test_a(self):\n\n    assert f('''a\n\n  # b ''')\n"
    tree = tree_of({"test_a.py": code})
    _, text = excerpt_of("test_a.py::TestA::test_a", "", tree, Layout(tree))
    assert text == "def test_a(self):\n  assert f('''a\n\n  # b ''')"


def test_the_code_under_test_is_never_taken_for_its_test():
    def module(name):
        test = f"#[test]\nfn same() {{ {name}(); }}\n"
        return f"fn same() {{ 1 - 2; }}\n#[cfg(test)]\nmod tests {{\n{test}}}\n"

    files = {f"src/{name}.rs": module(name) for name in ("lexer", "lib", "parser")}
    tree = tree_of(files | {"a.py": "def f():\n    '>>> f()'\n    return 1\n"})
    tests = ["src/lib.rs::parser::tests::same", "src/lib.rs::tests::same", "a.py::a.f"]
    assert [excerpt_of(test, "at src/lexer.rs:1", tree, Layout(tree)) for test in tests] == [
        ("src/parser.rs", "fn same() { parser(); }"),
        ("src/lib.rs", "fn same() { lib(); }"),
        ("", ""),
    ]


def test_a_test_is_found_by_a_title_with_placeholders():
    each = 'it.each([1, 2])("clamps %i [low]", (n) => f(n))'
    tree = tree_of({"a.test.ts": f'it("clamps", () => g());\n{each}\n'})
    _, text = excerpt_of("a.test.ts::f::clamps 2 [low]", "", tree, Layout(tree))
    assert text == f"// case: clamps 2 [low]\n{each}"


def test_a_long_test_is_cut_down_to_its_failing_check():
    checks = "".join(f"    assert cart.total({n}) == {n}\n" for n in range(20))
    tree = tree_of({"test_a.py": f"def test_a():\n    cart = Cart()\n{checks}"})
    _, text = excerpt_of("test_a.py::test_a", "test_a.py:10: in test_a", tree, Layout(tree))
    assert text == "def test_a():\n    cart = Cart()\n    assert cart.total(7) == 7"
