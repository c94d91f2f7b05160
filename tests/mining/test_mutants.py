"""`mine --miner mutate`, with real test runners."""

import json
import shutil
from types import SimpleNamespace

import pytest

import skillbench
from skillbench import SkillbenchError
from skillbench.mining.mutants import nearby
from skillbench.mining.mutants.statement import Example
from skillbench.tasks.suite import Suite
from skillbench.tasks.trees import Trees
from skillbench.workspace.testbed import Testbed

from helpers import BUG, FIX, TEST, Repo, cli, git, needs, outcomes, write

SHOP = (
    b"\xef\xbb\xbfdef is_free(price):\r\n\treturn price is None\r\n\r\n"
    b"def is_listed(name):\r\n\treturn name in 'caf\xc3\xa9'\r\n\r\n"
    b"def unused(price):\r\n\treturn price is None"
)
SHOP_TESTS = """
    import pytest
    import shop

    @pytest.mark.parametrize("price, free", [(None, True), (1, False), (2, False), (3, False)])
    def test_free(price, free):
        '''Prose.'''
        assert shop.is_free(price) == free

    def test_listed():
        assert shop.is_listed("c")
"""


def mutate(repo, **options):
    return skillbench.mine(repo.path, miner="mutate", root=repo.path, **options)


def files_of(repo):
    return {path.parent.name: path.read_bytes() for path in repo.path.glob(".bench/tasks/*/*")}


@pytest.fixture(scope="module")
def mined_shop(tmp_path_factory):
    """One commit, which gives no task of its own, mined plainly."""
    repo = Repo(tmp_path_factory.mktemp("shop"))
    repo.commit("Start", {"shop.py": SHOP, "test_shop.py": SHOP_TESTS})
    mined = skillbench.mine(repo.path, root=repo.path)
    return SimpleNamespace(path=repo.path, mined=mined)


@pytest.fixture
def shop(mined_shop, tmp_path):
    repo = Repo(shutil.copytree(mined_shop.path, tmp_path / "shop"))
    repo.free, repo.listed = mined_shop.mined.tasks
    return repo


@pytest.fixture
def runs(monkeypatch):
    """The selections of the test runs that are made."""
    made, test = [], Testbed.test

    def counted(self, tree, selection, *more):
        made.append(selection)
        return test(self, tree, selection, *more)

    monkeypatch.setattr(Testbed, "test", counted)
    return made


def test_a_mutant_is_one_changed_line_with_a_short_statement(mined_shop):
    mined = mined_shop.mined.to_json()
    found = [(task["miner"], task["cluster"]) for task in mined["tasks"]]
    assert found == [("mutate", "shop.py::is_free"), ("mutate", "shop.py::is_listed")]
    assert [(item["function"], item["reason"]) for item in mined["skipped_functions"]] == [
        ("shop.py::unused", "no test runs it")
    ]
    task = mined_shop.mined.tasks[0]
    assert (len(task.tests.fail_to_pass), task.tests.pass_to_pass) == (3, [])
    assert task.statement == (
        "Fix the source code so that this test in test_shop.py passes.\n\n"
        "```python\n# price = 1, free = False\ndef test_free(price, free):\n"
        "    assert shop.is_free(price) == free\n```\n\n```\nassert True == False\n```\n"
    )
    trees = Trees.of(Suite(mined_shop.mined.suite).history_of(task), task)
    assert trees.visible["shop.py"].read() == SHOP.replace(b"is None", b"is not None", 1)


def test_a_mutant_is_graded_by_all_its_tests_and_its_history_hides_the_answer(shop):
    (left_out,) = {"None-True", "1-False", "2-False", "3-False"} - {
        test.partition("[")[2][:-1] for test in shop.free.tests.fail_to_pass
    }
    price = left_out.partition("-")[0]
    half_right = f"sed -i 's/price is not None/(price is None) != (price == {price})/' shop.py"
    from_history = "git checkout $(git rev-list --all | tail -1) -- shop.py"
    found = outcomes(shop, half_right, from_history, agents=["reference"], tasks=[shop.free.id])
    assert found == ["passed", "broke other tests", "no edit"]


def test_the_commands_say_which_miner_made_a_task(shop):
    assert "2 mutants of 2 functions" in cli(shop.path, "mine", "--mutants=2").stdout
    suite = shop.path / ".bench/tasks"
    assert skillbench.show(suite=suite).count(" mutate ") == 2
    shown = skillbench.show("mutant-is_free", suite=suite)
    assert "comparison fault planted in shop.py::is_free" in shown
    assert "+\treturn price is None" in shown
    assert len(Suite(suite).runnable()) == 2


def test_mining_again_keeps_the_suite_as_it_is(shop, runs):
    shutil.rmtree(shop.path / ".bench/tasks" / shop.listed.id)
    before = files_of(shop)
    more = b"\r\ndef is_gone(x):\r\n\treturn x is None\r\ndef weak(x):\r\n\treturn x is None\r\n"
    test = "import shop\ndef test_more():\n    shop.weak(1)\n    assert shop.is_gone(None)\n"
    shop.commit("Add more", {"shop.py": SHOP + more, "test_more.py": test})
    assert mutate(shop, mutants=2).tasks == [shop.free]
    assert (files_of(shop), runs) == (before, [])

    mined = mutate(shop)
    assert [task.cluster for task in mined.tasks] == ["shop.py::is_free", "shop.py::is_gone"]
    assert mined.skipped_functions["shop.py::weak"].reason == "no test notices its faults"
    assert before.items() < (after := files_of(shop)).items()
    runs.clear()
    assert mutate(shop) == mined
    assert (files_of(shop), runs) == (after, [])


def test_a_function_that_is_moved_or_renamed_gets_no_second_cluster(shop, runs):
    code = (
        SHOP.partition(b"def unused")[0].replace(b"is_free", b"is_gratis").replace(b" in ", b" == ")
    )
    shop.commit("Move it", {"shop.py": None, "store.py": code})
    assert (mutate(shop).tasks, runs) == ([shop.free, shop.listed], [])


def test_a_doctest_is_shown_without_the_function_that_it_is_in(repo):
    code = 'def f(a):\n    """Prose.\n\n    >>> f(None)\n    True\n    """\n    return a is None\n'
    settings = "[pytest]\naddopts = --doctest-modules\n"
    repo.commit("Start", {"app.py": code, "pytest.ini": settings, "test_a.py": ""})
    (task,) = mutate(repo, mutants=1).tasks
    assert task.statement.endswith("```\n>>> f(None)\nExpected:\n    True\nGot:\n    False\n```\n")
    assert "return" not in task.statement


def test_a_shallow_clone_gets_the_same_faults_when_their_commit_is_gone(shop, tmp_path, caplog):
    git(shop.path, "add", ".bench")
    head = shop.commit("Keep the suite", {"README.md": ""})
    git(tmp_path, "clone", "--depth=1", shop.path.as_uri(), "shallow")
    shallow = SimpleNamespace(path=tmp_path / "shallow")
    assert mutate(shallow, mutants=2).tasks == [shop.free, shop.listed]
    assert "lacks the commit" in caplog.text
    (first, _) = mutate(shallow, mutants=2, force=True).tasks
    assert (first.commit, first.origin.mutation) == (head, shop.free.origin.mutation)


def test_faults_that_hang_break_an_import_or_fail_by_chance_are_not_kept(repo):
    code = """
        def is_done(x):
            return x is None
        def is_set(x):
            return x is None
        def is_lucky(x):
            return x is None
        def is_second(x):
            return x is None
        assert is_set(None)
    """
    tests = """
        import random
        import app
        seen = []
        def test_hangs():
            while not app.is_done(None):
                pass
        def test_set():
            assert app.is_set(None)
        def test_by_chance():
            assert app.is_lucky(None) or random.random() < 0.7
        def test_first():
            seen.append(1)
        def test_second():
            assert app.is_second(None) and seen
    """
    repo.commit("Start", {"app.py": code, "test_app.py": tests})
    mined = mutate(repo, jobs=1)
    assert mined.tasks == []
    assert "For 4 of 4 functions, no test notices its faults" in mined.advice


def test_a_function_gets_more_mutants_only_when_functions_run_out(repo, cluster, tmp_path):
    code = "def f(a, b):\n    return a - b\ndef g(a):\n    return a is None\n"
    test = "from app import *\ndef test():\n    assert f(5, 3) == 2 and g(None)\n"
    files = {"pyproject.toml": "", "app.py": code.replace("- b", "- b * 1"), "test_app.py": test}
    repo.commit("Start", {f"one/{path}": text for path, text in files.items()} | {"two/b.py": BUG})
    local = mutate(repo, mutants=3, paths=["one"], jobs=2, suite=tmp_path / "local")
    assert [task.cluster[-1] for task in local.tasks] == ["f", "f", "g"]
    assert local.tasks[0].origin.mutation != local.tasks[1].origin.mutation
    assert local.tasks[0].tests.fail_to_pass == ["one/test_app.py::test"]
    cluster.add_worker()
    given = {"suite": tmp_path / "remote", "scheduler": cluster.address}
    (remote,) = mutate(repo, mutants=1, paths=["one"], **given).tasks
    assert remote in local.tasks


def test_mining_stops_early_where_no_test_can_run(repo, runs, monkeypatch):
    monkeypatch.setattr(nearby, "MAX_BROKEN", 1)
    for n in range(3):
        write(repo.path, {f"m{n}.py": FIX, f"test_m{n}.py": f"from m{n} import f"})
    repo.git("add", ".")
    repo.commit("Start", {".bench/config.toml": '[tests]\nsetup = "false"\n'})
    mined = mutate(repo, jobs=1)
    assert "the set-up command fails" in mined.advice
    assert (len(mined.skipped_functions), len(runs)) == (3, 2)


def test_exports_take_mutants_or_say_why_not(shop, tmp_path):
    with pytest.raises(SkillbenchError, match="and a mutant doesn't"):
        skillbench.export_swebench(tmp_path / "out.jsonl", root=shop.path)
    out = skillbench.export_harbor(tmp_path / "harbor", root=shop.path) / shop.free.id
    assert len(json.loads((out / "tests/request.json").read_text())["tests"]) == 5
    assert b"price is not None" in (out / "environment/tree.tar").read_bytes()


PROJECTS = {
    "npm": {
        "package.json": "{}",
        "calc.js": "exports.same = (a) => a === 2;\n",
        "calc.test.js": """
            const test = require("node:test"), assert = require("assert");
            test("two", () => {
              if (!require("./calc").same(2)) throw new Error("Expected two");
            });
        """,
    },
    "go": {
        "go.mod": "module m\ngo 1.19\n",
        "calc.go": "package m\nfunc same(a int) bool { return a == 2 }\n",
        "calc_test.go": """
            package m
            import "testing"
            func TestTwo(t *testing.T) { if !same(2) { t.Error("not two") } }
        """,
    },
    "cargo": {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n',
        "src/lib.rs": """
            pub fn same(a: u8) -> bool { a == 2 }

            #[cfg(test)]
            mod tests {
                #[test]
                fn two() { assert_eq!(super::same(2), true) }
            }
        """,
    },
}


@pytest.mark.parametrize(
    ("program", "error"),
    [
        pytest.param("npm", "Expected two\n```", marks=needs("npm")),
        pytest.param("go", "not two", marks=needs("go")),
        pytest.param("cargo", "left: ", marks=needs("cargo")),
    ],
)
def test_other_languages(repo, sandbox, program, error):
    repo.commit("Start", PROJECTS[program])
    (task,) = mutate(repo, mutants=1).tasks
    assert task.cluster.endswith("same")
    assert "same(2)" in task.statement
    assert error in task.statement
    assert len(task.statement) < 300
    assert outcomes(repo, agents=["reference"]) == ["passed"]


@pytest.mark.quick
def test_a_diff_from_jest_keeps_both_its_sides():
    gist = 'Error: not equal\n- Expected  - 1\n+ Received  + 1\n-   "b": 3,\n+   "b": 4,\n'
    output = gist.replace("+ 1\n", '+ 1\n\n  Object {\n    "a": 1,\n') + "  }\n    at f (a.js:1:2)"
    assert Example("a.test.js::f", "", "", output).statement.endswith(f"```\n{gist}```\n")


def test_a_command_that_writes_junit(repo):
    repo.commit("Start", {"app.py": FIX, "test_a.py": TEST})
    (task,) = mutate(repo, mutants=1, test_cmd="python -m pytest --junitxml={junit} {files}").tasks
    assert task.tests.fail_to_pass == ["test_a::test_f"]
    assert "assert f() == 2" in task.statement


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"miner": "mutate", "commits": ["HEAD"]}, "--commit makes no mutants"),
        ({"miner": "mutate", "kinds": ["review"]}, "--kind review makes no mutants"),
        ({"mutants": 5, "statement": "message"}, "--statement message makes no mutants"),
        ({"mutants": 5, "miner": "revert"}, "--miner revert makes no mutants"),
        ({"mutants": -1}, "must be from 0 to 10,000"),
        ({"miner": "mutants"}, "one of replay, revert, mutate"),
    ],
)
def test_options_that_contradict_each_other(tmp_path, options, message):
    with pytest.raises(SkillbenchError, match=message):
        skillbench.mine(tmp_path, root=tmp_path, **options)
