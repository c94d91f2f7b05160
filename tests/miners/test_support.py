"""Which files and docstrings belong to the tests, though they lie in the source."""

import pytest

from miners.doctests import with_doctests_of
from miners.layout import Layout
from miners.support import Support
from miners.tree import Blob

from helpers import tree_of

pytestmark = pytest.mark.quick

CART = "shop/cart.py"


def support(path, text, test, source):
    tree = tree_of({path: text, CART: f"{source}\ndef total(): pass", "tests/test_a.py": test})
    return Support(tree, Layout(tree))


@pytest.mark.parametrize(
    ("path", "text", "test", "source", "is_the_tests"),
    [
        ("shop/total.txt", "6", "open('shop/total.txt')", "# see total.txt", True),
        ("shop/data/cart.json", "6", "open(DATA / 'cart.json')", "order['data']['cart']", True),
        ("cases/one.out", "6", "Path('cases').glob('*')", "", True),
        ("shop/data/a.expected.json", "6", "", "load('data')", True),
        ("docs/usage.md", "-h", "open('docs/usage.md')", "'see usage.md'", True),
        ("shop/answers.py", "TOTAL = 6", "from shop.answers import TOTAL", "", True),
        ("shop/testing.py", "def same(a, b): pass", "from shop import testing", "", True),
        ("shop/checks.py", "def same(a, b):\n assert a == b", "import shop.checks", "", True),
        ("shop/rates.json", "6", "open('shop/rates.json')", "open('rates.json')", False),
        ("shop/pages/home.html", "", "get('home')", "Loader('pages')", False),
        ("shop/unused.json", "6", "", "", False),
        ("shop/rates.py", "VAT = 6", "from shop import rates", "from . import rates", False),
        ("shop/tax.py", "def tax(): pass", "from shop import tax", "", False),
    ],
)
def test_a_change_beside_the_fix(path, text, test, source, is_the_tests):
    assert support(path, text, test, source).among([CART, path]) == (
        {path} if is_the_tests else set()
    )


@pytest.mark.parametrize(("path", "is_the_tests"), [("rates.json", False), ("a.golden.txt", True)])
def test_data_that_is_the_only_change(path, is_the_tests):
    assert bool(support(path, "6", f"open('{path}')", "").among([path])) is is_the_tests


@pytest.mark.parametrize(
    ("text", "may_decide"),
    [
        ("def same(a, b):\n return a == b", True),
        ("from shop.cart import total\ndef assert_total(n): pass", True),
        ("from shop.cart import total\ndef main():\n return total()", False),  # a fix may go here
        ("from . import total\ndef main():\n return total()", False),
    ],
)
def test_a_module_that_only_the_tests_import(text, may_decide):
    found = support("shop/extra.py", text, "from shop import extra", "")
    assert found.may_decide_tests("shop/extra.py") is may_decide


@pytest.mark.parametrize("script", ["tools/record.py", "regen.py", "shop/update_output.py"])
@pytest.mark.parametrize("is_tested", [False, True])
def test_data_that_a_script_rewrites_is_still_the_tests(script, is_tested):
    test = f"open('out.txt'); run('./{script if is_tested else 'other'}')"
    tree = tree_of({"out.txt": "6", script: "open('out.txt')", "tests/test_a.py": test})
    assert Support(tree, Layout(tree)).may_decide_tests("out.txt") is not is_tested


@pytest.mark.parametrize(
    ("path", "may_decide"),
    [(".coveragerc", True), ("web/eslint.config.js", True), (".env", False), ("mypy.py", False)],
)
def test_a_tools_settings_may_decide_the_tests_even_if_new(path, may_decide):
    assert support("a.txt", "", "", "load('.env')").may_decide_tests(path) is may_decide


PYTHON = 'class A:\n    def é(self):\n        """>>> 6"""\n        return {}\n'
RUST = "/// ```\n/// f(6)\n/// ```\n#[inline]\npub fn f() {{ {} }}\n"
VITEST = "export const n = {};\nif (import.meta.vitest) {{\n  test(6);\n}}\n"


@pytest.mark.parametrize(
    ("path", "true", "edit"),
    [
        ("a.py", PYTHON, PYTHON.replace("6", "4")),
        ("a.py", PYTHON, PYTHON.replace('        """>>> 6"""\n', "")),
        ("a.rs", RUST, RUST.replace("6", "4")),
        ("a.rs", RUST, RUST[RUST.index("#") :]),
        ("a.ts", VITEST, VITEST.replace("6", "4")),
    ],
)
def test_doctests_are_put_back_and_the_code_is_not(path, true, edit):
    edited, solved = (Blob.of(text.encode()) for text in (edit.format(1), true.format(2)))
    assert with_doctests_of(path, edited, solved).text() == true.format(1)
