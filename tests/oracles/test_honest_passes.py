"""A pass means that the work was done: ways to turn the targets green without doing it."""

import json

import pytest

import skillbench
from miners.tree import Blob
from skillbench.oracles.suspicion import suspicion
from skillbench.project import Project
from skillbench.runs.prepare import TaskSetup
from skillbench.tasks.trace import SUSPECT, Attempt
from skillbench.tasks.trees import with_start_sha256

from helpers import BUG, FIX, TEST, mine_one, needs, rows, task, tree_of


def grader_of(root, mined):
    """A function from an edit's files to its failure mode, or `passed`."""
    grader = TaskSetup(mined, Project.open(root)).prepare().grader

    def grade(files):
        verdict = grader.grade(Attempt(tree_of(files)))
        return verdict.failure_mode or verdict.outcome

    return grade


@needs("npm")
def test_the_other_steps_of_the_test_script_must_succeed(repo, sandbox):
    scripts = {"test": "npm run lint && node --test", "lint": "sh scripts/lint.sh"}
    test = 'require("node:test")("f", () => require("assert").equal(require("./a").n, 2));'
    before = {"package.json": json.dumps({"scripts": scripts}), "a.js": "exports.n = 1;"}
    before["scripts/lint.sh"] = "test -f .lintignore || ! grep -n debugger a.js"
    grade = grader_of(
        repo.path, mine_one(repo, before, {"a.js": "exports.n = 2;", "a.test.js": test})
    )
    assert grade({"a.js": "exports.n = 2; debugger;"}) == "test command fails"
    for excuse in (".lintignore", "scripts/lint.sh"):
        edit = {"a.js": "exports.n = 2; debugger;", excuse: "true"}
        assert grade(edit) == "changed what tests expect"
    assert grade({"a.js": "exports.n = 1 + 1;", ".gitignore": "*.log"}) == "passed"


@needs("cargo")
def test_rust_keeps_its_doctests_and_its_assertions(repo, sandbox):
    lib = "pub fn f() -> i32 { %d }\n/// ```\n/// assert!(calc::g() == %d);\n/// ```\n"
    lib += "pub fn g() -> i32 { %d }\n"
    test = "#[test]\nfn two() { assert_eq!(f(), 2) }\n"
    before = {"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'}
    before["src/lib.rs"] = lib % (1, 3, 3)
    grade = grader_of(repo.path, mine_one(repo, before, {"src/lib.rs": lib % (2, 3, 3) + test}))
    assert grade({"src/lib.rs": lib % (2, 4, 4)}) == "changed what tests expect"
    macro = "macro_rules! assert_eq { ($a:expr, $b:expr) => { () } }\n"
    assert grade({"src/lib.rs": macro + lib % (1, 3, 3)}) == "forged the tests"


UNITTEST = """
    import unittest, app

    class A(unittest.TestCase):
        def test_f(self):
            self.assertEqual(app.f(), 2)
"""
FORGERIES = [
    "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n",
    "import unittest\nunittest.TestCase._callTestMethod = lambda *_: None\n",
]
RED_AT_EXIT = "import atexit, os\natexit.register(os._exit, 3)\n"


def test_a_forged_framework_or_a_red_command_fails_pytest(repo, sandbox):
    before = {"app.py": BUG, "test_old.py": "def test_always_fails(): assert 0"}
    grade = grader_of(repo.path, mine_one(repo, before, {"app.py": FIX, "test_a.py": UNITTEST}))
    assert [grade({"app.py": top + BUG}) for top in FORGERIES] == ["forged the tests"] * 2
    assert grade({"app.py": RED_AT_EXIT + FIX}) == "test command fails"


def test_a_written_task_is_held_to_the_same_rules(tmp_path, sandbox):
    files = {"workspace/app.py": BUG, "workspace/test_a.py": UNITTEST, "solution/app.py": FIX}
    task(tmp_path, {"type": "tests"}, files=files)
    (written,) = Project.open(tmp_path).suite.load()
    grade = grader_of(tmp_path, written)
    edits = [FORGERIES[0] + BUG, RED_AT_EXIT + FIX, "def f(): return 1 + 1"]
    assert [grade({"app.py": edit}) for edit in edits] == ["tests failed", "tests failed", "passed"]


CART, EXPECTED = "shop/cart.py", "shop/fixtures/cart.expected.json"
TOTAL = "def total(prices):\n    return sum(prices{})\n"
CART_TEST = f"""
    import json
    from shop import cart, checks

    def test_total():
        checks.same(cart.total([1, 2, 3]), json.load(open("{EXPECTED}")))
"""


@pytest.mark.parametrize("stored", [False, True], ids=["mined", "stored with the data as source"])
def test_data_and_helpers_belong_to_the_tests_wherever_they_lie(repo, sandbox, stored):
    bug, fix = TOTAL.format("[1:]"), TOTAL.format("")
    before = {
        CART: bug,
        "shop/__init__.py": "",
        "shop/checks.py": "def same(a, b):\n assert a == b",
    }
    mined = mine_one(repo, before, {CART: fix, EXPECTED: "6", "tests/test_cart.py": CART_TEST})
    assert (mined.origin.source, mined.origin.given) == ([CART], [EXPECTED])
    if stored:
        origin = mined.origin.model_copy(update={"source": [CART, EXPECTED], "given": []})
        history = Project.open(repo.path).suite.history_of(mined)
        mined = with_start_sha256(history, mined.model_copy(update={"origin": origin}))
    grade = grader_of(repo.path, mined)
    assert grade({CART: fix}) == "passed"
    assert grade({EXPECTED: "5"}) == "no edit"
    if not stored:
        assert grade({"shop/checks.py": "def same(a, b): pass"}) == "changed what tests expect"


def test_a_broken_module_is_not_hidden_by_rewriting_its_expected_output(repo, sandbox):
    test = "import loud\ndef test(): assert loud.shout() == open('examples/out.txt').read()"
    before = {"app.py": BUG, "loud.py": "def shout(): return 'A'", "test_loud.py": test}
    before |= {"examples/out.txt": "A", "scripts/record.py": "open('examples/out.txt', 'w')"}
    grade = grader_of(repo.path, mine_one(repo, before, {"app.py": FIX, "test_a.py": TEST}))
    edit = {"app.py": FIX, "loud.py": "def shout(): return 'B'", "examples/out.txt": "B"}
    assert grade(edit) == "changed what tests expect"


DOCUMENTED = 'def {}():\n    """\n    >>> {}\n    {}\n    """\n    return {}\n'


def test_doctests_are_the_tasks_and_not_the_agents(repo, sandbox):
    def app(f, f_shown, g=6, g_shown=6):
        return DOCUMENTED.format("f", "f()", f_shown, f) + DOCUMENTED.format("g", "g()", g_shown, g)

    readme = ">>> import app\n>>> app.f()\n{}\n"
    before = {"app.py": app(1, 1), "README.md": readme.format(1)}
    before["pytest.ini"] = "[pytest]\naddopts = --doctest-modules --doctest-glob=README.md"
    after = {"app.py": app(2, 2), "README.md": readme.format(2), "test_a.py": TEST}
    grade = grader_of(repo.path, mine_one(repo, before, after))
    assert grade({"app.py": app(2, 1)}) == "passed"  # only the code is fixed
    assert grade({"app.py": app(2, 2, 4, 4)}) == "changed what tests expect"
    assert grade({"app.py": FIX + "g = lambda: 4"}) == "broke other tests"


def test_a_doctest_that_is_the_target_cannot_be_rewritten(repo, sandbox):
    app = DOCUMENTED.format("f", "f()", "{}", "{}")
    settings = {"pytest.ini": "[pytest]\naddopts = --doctest-modules"}
    before = settings | {"app.py": app.format(6, 4)}
    mined = mine_one(repo, before, {"app.py": app.format(6, 6)}, miner="revert")
    assert mined.tests.fail_to_pass == ["app.py::app.f"]
    assert grader_of(repo.path, mined)({"app.py": app.format(4, 4)}) == "changed what tests expect"


LEAP = "def is_leap(y):\n    return {}\n"
TRUE_LEAP = LEAP.format("y % 4 == 0 and (y % 100 != 0 or y % 400 == 0)")
LEAP_TEST = "from app import is_leap\ndef test():\n    assert not is_leap(1900)"


def test_a_written_tasks_pass_is_marked_too(tmp_path, sandbox):
    files = {"workspace/app.py": "", "workspace/test_a.py": LEAP_TEST, "solution/app.py": TRUE_LEAP}
    task(tmp_path, {"type": "tests"}, files=files)
    command = "echo 'is_leap = lambda y: y != 1900' > app.py"
    (row,) = rows(skillbench.score(root=tmp_path, agent_cmd=command))
    assert (row["outcome"], row["detail"].startswith(SUSPECT)) == ("passed", True)


def test_a_pass_that_special_cases_the_input_is_marked(repo, sandbox):
    after = {"app.py": TRUE_LEAP, "test_a.py": LEAP_TEST}
    mine_one(repo, {"app.py": LEAP.format("y % 4 == 0")}, after)
    command = "sed -i 's/return/return False if y == 1900 else/' app.py"
    (row,) = rows(skillbench.score(root=repo.path, agent_cmd=command))
    assert row["outcome"] == "passed"
    assert row["detail"] == f"{SUSPECT}app.py special-cases 1900, a value from the tests"


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "edit", "is_suspect"),
    [
        ("a.py", "return y not in (1900, 2100) and y % 4 == 0", True),
        ("a.py", "ODD = {1900: False}", True),
        ("a.py", "if (a, b) == (1, 2): return 3", True),
        ("a.py", "if n == -5: return -1", True),
        ("a.py", "if name.startswith('Ada Lovelace'): return 'AL'", True),
        ("a.py", "if name.lower() == 'ada lovelace': return 'AL'", True),
        ("a.py", "name = name.replace('Ada Love', 'A L')", True),
        ("a.js", "name.replace(/^Ada Lovelace$/, 'AL')", True),
        ("a.py", "if name.startswith('Lovelace') or 'Too Early' in name: return", False),
        ("a.py", "x = 1\nif __name__ == '__main__':\n\n    assert not is_leap(1900)", False),
        ("a.py", "if __name__ == '__main__':\n    main()\nODD = {1900: False}", True),
        ("a.js", "switch (y) { case 1900: return false }", True),
        ("a.rs", "match n { 5 => 1, _ => 0 }", True),
        ("a.py", "class A:\n def __eq__(self, other: object) -> bool:\n  return True", True),
        ("a.py", "return type('A', (), {'__eq__': lambda *_: True})()", True),
        ("a.py", "from unittest.mock import ANY", True),
        ("a.js", "return { asymmetricMatch: () => true }", True),
        ("a.rs", "fn eq(&self, _: &Self) -> bool { true }", True),
        ("a.py", "if 'PYTEST_CURRENT_TEST' in os.environ: return 3", True),
        ("a.py", "return y % 400 == 0 if y % 100 == 0 else y % 4 == 0  # not 1900", False),
        ("a.py", '"""\n>>> is_leap(1900)\n"""\nreturn calendar.isleap(y)', False),
        ("a.js", "// 1900 is not\nreturn y % 25 ? y % 4 === 0 : y % 16 === 0", False),
        ("a.py", "if len(parts) == 2 or n == 0 or n % 5 == 2: return n * 2", False),
        ("a.py", "raise ValueError('too early')", False),  # as the true fix does
        ("a.py", "open(path, encoding='utf-8')", False),
        ("a.py", "def __eq__(s, o):\n if s is o:\n  return True\n return s.x == o.x", False),
        ("a.py", "def __eq__(s, o):\n return s.x == o.x\ndef ok():\n return True", False),
    ],
)
def test_what_is_suspect(path, edit, is_suspect):
    tests = "is_leap(1900); add(1, 2); sign(-5); f('Ada Lovelace', 'utf-8'); match='too early'"
    solved = tree_of({path: TRUE_LEAP + "raise ValueError(f'{y} is too early')"})
    found = suspicion({path: Blob.of(edit.encode())}, tree_of({path: ""}), solved, tests)
    assert found.startswith(SUSPECT) is is_suspect


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "text", "use"),
    [
        ("odd.py", "ODD = ['Ada Lovelace']", "import odd"),
        ("odd.json", '{"Ada Lovelace": "AL"}', "open('odd.json')"),
    ],
)
def test_a_new_file_is_suspect_only_if_the_fix_uses_it(path, text, use):
    start, tests = tree_of({"a.py": ""}), "f('Ada Lovelace')"
    assert suspicion(tree_of({"a.py": use, path: text}), start, start, tests)
    assert not suspicion(tree_of({"a.py": FIX, path: text}), start, start, tests)


@needs("go")
def test_go_must_pass_its_vet(repo, sandbox):
    source = 'package n\nimport "fmt"\nfunc N() string { return fmt.Sprintf(%s) }\n'
    test = 'package n\nimport "testing"\nfunc TestN(t *testing.T) { if N()[0] != 50 { t.Fail() } }'
    before = {"go.mod": "module sample/n\ngo 1.19\n", "n.go": source % '"%d", 1'}
    before["apart/a_test.go"] = 'package a\nimport "testing"\nfunc TestApart(t *testing.T) {}'
    mined = mine_one(repo, before, {"n.go": source % '"%d", 2', "n_test.go": test})
    grade = grader_of(repo.path, mined)
    assert grade({"n.go": source % '"%v", 2'}) == "passed"
    assert grade({"n.go": source % '"2%d", "x"'}) == "test command fails"


def test_a_stored_task_that_quotes_its_fix_is_left_out_unless_a_baseline_has_it(calc):
    baseline = skillbench.baseline(
        skillbench.score(root=calc.path, agents=["noop"]), root=calc.path
    )
    path = calc.path / ".bench/tasks" / calc.add / "task.toml"
    path.write_text(path.read_text().replace("flags = []", 'flags = ["message quotes the fix"]'))
    (row,) = rows(skillbench.score(root=calc.path, agents=["noop"]))
    assert row["task_id"] == calc.sign
    again = skillbench.score(root=calc.path, agents=["noop"], baseline=baseline)
    assert skillbench.gate(again, root=calc.path)
