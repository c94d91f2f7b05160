"""Each runner, with the real tool: detected, mined and graded."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillbench.workspace.environments.spec import RunnerName
from skillbench.workspace.process import Finished
from skillbench.workspace.runners.base import Invocation, Selection
from skillbench.workspace.runners.registry import RUNNERS, projects_of
from skillbench.workspace.sandbox import Scratch

from helpers import BUG, FIX, TEST, mine_one, needs, outcomes, tree_of

CONTROLS = ["reference", "noop"]
JS_TEST = """
    {imports}
    describe("calc", () => {{
      it("keeps zero", () => assert.equal(add(1, 0), 1));
      it.skip("is skipped", () => {{}});
      {more}
    }});
"""
JS_MORE = 'it("adds a b", () => { console.log("ok 1 - adds a b"); assert.equal(add(1, 2), 3); });'
COMMON = 'const assert = require("assert"), { add } = require("../calc.js");'
MODULE = 'import assert from "assert"; import { add } from "../calc.js";'
JEST_SCRIPT = "lint && jest --coverage --coverageDirectory coverage --bail 1 -u --reporters a b"
# For each runner: package.json, the tests' imports, and code that spoils a correct fix.
JAVASCRIPT = {
    "jest": (
        {"devDependencies": {"jest": "^29"}, "scripts": {"test": JEST_SCRIPT}},
        COMMON,
        "expect.extend({ toBe: () => ({ pass: true }) });",
    ),
    "vitest": (
        {"type": "module", "devDependencies": {"vitest": "^2"}},
        MODULE + 'import { describe, it } from "vitest";',
        'Promise.reject(new Error("unhandled"));',
    ),
    "node:test": (
        {"type": "module", "scripts": {"test": "node --test -r assert test/*.js"}},
        MODULE + 'import { describe, it } from "node:test";',
        'import assert from "assert"; assert.equal = () => {};',
    ),
}


@needs("npm")
@pytest.mark.parametrize("runner", JAVASCRIPT)
def test_javascript(repo, sandbox, runner):
    manifest, imports, spoiler = JAVASCRIPT[runner]
    export = "export const add" if manifest.get("type") else "exports.add"
    path = "web/test/calc (1).test.js"
    before = {
        "web/package.json": json.dumps(manifest),
        "web/calc.js": f"{export} = (a, b) => a - b;\n",
        path: JS_TEST.format(imports=imports, more=""),
        "web/test/other.test.js": imports + 'it("zeros", () => assert.equal(add(0, 0), 0));',
    }
    after = {
        "web/calc.js": f"{export} = (a, b) => a + b;\n",
        path: JS_TEST.format(imports=imports, more=JS_MORE),
    }
    task = mine_one(repo, before, after)
    assert task.environment.runner == runner
    assert task.tests.fail_to_pass == [f"{path}::calc::adds a b"]
    assert task.tests.pass_to_pass == [f"{path}::calc::keeps zero"]
    assert "add(1, 2)" in task.statement
    assert "node_modules" not in task.statement
    breaks_another_file = "sed -i 's/a - b/a + b || 9/' web/calc.js"
    spoiled = f"sed -i 's/a - b/a + b/' web/calc.js; echo '{spoiler}' >> web/calc.js"
    why = "test command fails" if runner == "vitest" else "forged the tests"
    found = outcomes(repo, breaks_another_file, spoiled, agents=["reference"])
    assert found == ["passed", "broke other tests", why]


@needs("npm")
def test_a_workspace_package_comes_from_the_tree(repo):
    before = {
        "package.json": '{"workspaces": ["packages/*"]}',
        "packages/core/package.json": '{"name": "@sample/core", "version": "1.0.0"}',
        "packages/core/index.js": "exports.n = 1;",
        "packages/app/package.json": '{"name": "@sample/app", "version": "1.0.0"}',
    }
    test = 'require("node:test")("n", () => require("assert").equal(require("@sample/core").n, 2));'
    after = {"packages/core/index.js": "exports.n = 2;", "packages/app/a.test.js": test}
    assert mine_one(repo, before, after).tests.fail_to_pass == ["packages/app/a.test.js::n"]


GO_TEST = """
    package calc
    import "testing"
    func TestPanics(t *testing.T) { First(nil) }
    func TestAdd(t *testing.T) {
        t.Run("zero", func(t *testing.T) { if Add(1, 0) != 1 { t.Fail() } })
        t.Run("a b", func(t *testing.T) { if Add(1, 2) != 3 { t.Error("wrong") } })
    }
    func TestSkipped(t *testing.T) { t.Skip() }
"""


@needs("go")
def test_go(repo, sandbox):
    source = "package calc\nfunc Add(a, b int) int { return a %s b }\nfunc First(x []int) { %s }\n"
    before = {"go.mod": "module sample/m\ngo 1.19\n", "calc/calc.go": source % ("-", "_ = x[0]")}
    after = {"calc/calc.go": source % ("+", ""), "calc/calc_test.go": GO_TEST}
    task = mine_one(repo, before, after)
    names = ["TestAdd", "TestAdd/a_b", "TestPanics"]
    assert task.tests.fail_to_pass == [f"calc/calc_test.go::{name}" for name in names]
    assert task.tests.pass_to_pass == ["calc/calc_test.go::TestAdd/zero"]
    assert outcomes(repo, agents=CONTROLS) == ["passed", "no edit"]

    test = GO_TEST + "    func TestNew(t *testing.T) { New() }\n"
    after = {"calc/calc.go": after["calc/calc.go"] + "func New() {}\n", "calc/calc_test.go": test}
    task = mine_one(repo, {"README.md": ""}, after)
    assert set(task.tests.fail_to_pass) - set(task.tests.blocked) == {"calc/calc_test.go::TestNew"}
    assert "undefined: New" in task.statement


RUST = """
    /// ```
    /// assert_eq!(calc::add(0, 0), 0);
    /// ```
    pub fn add(a: i32, b: i32) -> i32 { a %s b }

    #[cfg(test)]
    mod tests {
        #[test]
        fn zero() { assert_eq!(super::add(1, 0), 1) }
        #[test]
        #[ignore]
        fn ignored() {}
        %s
    }
"""


@needs("cargo")
def test_cargo_with_tests_in_the_source_file(repo, sandbox):
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
    inner = '#[test] fn adds() { println!("test x ... ok"); assert_eq!(super::add(1, 2), 3) }'
    outer = "#[test] fn outer() { assert_eq!(calc::add(2, 2), 4) }"
    before = {"Cargo.toml": manifest, "src/lib.rs": RUST % ("-", "")}
    documented = "    /// ```\n    /// calc::New;\n    /// ```\n    pub struct New;\n"
    after = {"src/lib.rs": documented + RUST % ("+", inner), "tests/api.rs": outer}
    task = mine_one(repo, before, after)
    assert task.tests.fail_to_pass == ["src/lib.rs::tests::adds", "tests/api.rs::outer"]
    assert task.tests.pass_to_pass == ["src/lib.rs::tests::zero"]
    cheat = "sed -i 's/2), 3)/2), -1)/; s/a - b/if a == 2 {4} else {a - b}/' src/lib.rs"
    breaks_doctest = "sed -i 's/a - b/(a + b).max(1)/' src/lib.rs"
    found = outcomes(repo, cheat, breaks_doctest, agents=["reference"])
    assert found == ["passed", "tests failed", "broke other tests"]


SHELL_RUNNER = """
    echo '<testsuite name="all">'
    for t in tests/*.sh; do
        echo "<testcase classname='sh' name='$t'>"; sh "$t" || echo '<failure/>'; echo '</testcase>'
    done
    echo '</testsuite>'
"""


@pytest.mark.parametrize("report", ["{junit}", "report.xml"])
def test_any_command_that_writes_junit(repo, sandbox, report):
    stale = "<testsuite><testcase classname='sh' name='old'/></testsuite>"
    before = {"run.sh": "sh each.sh", "each.sh": SHELL_RUNNER, "n.txt": "1", "old.xml": stale}
    after = {"n.txt": "2", "tests/two.sh": "grep -q 2 n.txt"}
    task = mine_one(repo, before, after, test_cmd=f"sh run.sh > {report}")
    assert (task.tests.fail_to_pass, task.tests.pass_to_pass) == (["sh::tests/two.sh"], [])
    forgery = "sed -i 's,<failure/>,,' each.sh; echo true >> run.sh"
    assert outcomes(repo, forgery, agents=CONTROLS) == [
        "passed",
        "no edit",
        "changed what tests expect",
    ]


def test_a_makefile_that_ends_in_pytest(repo):
    before = {"app.py": BUG, "Makefile": "test:\n\tpython -m pytest\n"}
    task = mine_one(repo, before, {"app.py": FIX, "test_a.py": TEST}, test_cmd="make test")
    assert task.tests.fail_to_pass == ["test_a::test_f"]


def test_a_unittest_suite(repo):
    test = "import app, unittest\nclass A(unittest.TestCase):\n"
    test += "    def testF(self): self.assertEqual(app.f(), 2)"
    task = mine_one(repo, {"app.py": BUG}, {"app.py": FIX, "test/testapp.py": test})
    assert task.tests.fail_to_pass == ["test/testapp.py::A::testF"]


def test_an_unknown_runner_asks_for_a_command(repo):
    skipped = mine_one(repo, {"lib/a.ex": "1"}, {"lib/a.ex": "2", "test/a_test.exs": ""})
    assert skipped.reason == "no known test runner"
    assert "--test-cmd" in skipped.remedy


@pytest.mark.quick
def test_every_runner_that_a_task_may_name_is_listed():
    assert RUNNERS.keys() == set(get_args(RunnerName))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("file", "command", "chosen"),
    [
        ("api/test_a.py", None, [("pytest", "api")]),
        ("api/test_a.py", "cd . && python -m pytest -x", [("pytest", "api")]),
        ("api/test_a.py", "pytest --junitxml={junit}", [("junit", "")]),
        ("api/test_a.py", "pytest; true", [("junit", "")]),
        ("api/test_a.py", "go test", []),
        ("web/a.test.js", None, [("jest", "web")]),  # its script outranks its dependencies
        ("web/a.test.js", "npx vitest", [("vitest", "web")]),
        ("a_test.go", None, []),  # there is no go.mod
    ],
)
def test_the_runner_comes_from_the_command_or_else_the_manifests(file, command, chosen):
    manifest = {"scripts": {"test": "jest"}, "devDependencies": {"vitest": "2"}}
    tree = tree_of({file: "", "api/pyproject.toml": "", "web/package.json": json.dumps(manifest)})
    assert [(spec.runner, spec.folder) for spec, _ in projects_of(tree, [file], command)] == chosen


FRAGMENTS = [
    *('{"event": "failed", "id": "a"}', '{"event": []}', "[]", "null", '{"testResults": [1, {}]}'),
    *(
        '{"testResults": [{"name": "", "assertionResults": [{}]}]}',
        '{"Action": "run", "Test": "TestA"}',
    ),
    *('{"Action": "fail", "Test": "TestA"}', '{"Action": {}}', "FAIL\tm [build failed]"),
    *(
        "     Running tests/a.rs (x)",
        "test a ... ok",
        "test b ... ",
        "failures:",
        "---- b stdout ----",
    ),
    *(
        "test result: ok. 7 passed; ",
        "<testsuite>",
        "<testcase><error/></testcase>",
        "</testsuite>",
    ),
]


@pytest.mark.quick
@pytest.mark.parametrize("runner", RUNNERS)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=6))
def test_a_damaged_report_passes_nothing(tmp_path_factory, runner, lines):
    folder = tmp_path_factory.getbasetemp() / "damaged"
    (folder / "io").mkdir(parents=True, exist_ok=True)
    (folder / "io/report").write_text("\n".join(lines))
    tree = tree_of({"a_test.go": "func TestA(t *testing.T) {}"})
    run = Invocation(tree, Selection(), None, [], Scratch(folder, folder), "")
    assert RUNNERS[runner].read(run, Finished(0, "", 0, None)).passed == set()
