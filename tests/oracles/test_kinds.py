"""The `test`, `review` and `refactor` kinds: mined, and then answered well and badly."""

import ast
import itertools
from textwrap import dedent
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench.config import Config
from skillbench.mining.rewrites import rewrites_of
from skillbench.oracles.graders import grader_for
from skillbench.oracles.regressions import SuiteTimeLimit
from skillbench.tasks.suite import Suite
from skillbench.tasks.trace import Attempt, Transcript
from skillbench.tasks.trees import Trees
from skillbench.workspace.host import Host
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed

from helpers import Repo, outcomes, rows, tree_of
from scripted import says, scripted

FILLER = "".join(
    f'def {name}(x):\n    """About {name}."""\n\n    y = x + 1\n    y *= 2\n    y -= 3\n'
    f"    y += 4\n    return max(x, y)\n\n\n"
    for name in ("one", "two", "three", "four")
)
BUGGY = "def price(n):\n    total = n * 2\n    return total\n"
FIXED = (
    "def price(n):\n    # A refund is never paid out\n    total = abs(n) * 2\n    return total\n"
)
FREE = "\n\ndef free():\n    return 0\n"
SPLIT = FIXED.replace("abs(n) * 2", "_double(abs(n))") + "\n\ndef _double(n):\n    return n * 2\n"
OLD_TEST = "import shop\n\ndef test_old():\n    assert shop.price(1) == 2 and shop.one(1) == 5\n"
NEW_TEST = "\ndef test_new():\n    assert shop.price(-1) == 2\n"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("shop"))
    repo.commit("Start", {"shop.py": FILLER + BUGGY, "tests/test_shop.py": OLD_TEST})
    files = {
        "shop.py": FILLER + FIXED + FREE,
        "tests/test_shop.py": OLD_TEST + NEW_TEST + "shop.free",
    }
    fix = repo.commit("Fix negative prices", files | {"CHANGES.md": "Negative prices\n"})[:10]
    split = repo.commit("Extract doubling", {"shop.py": FILLER + SPLIT + FREE})[:10]
    mined = skillbench.mine(repo.path, kinds=["test", "review", "refactor"], root=repo.path)
    names = {"refactor": f"refactor-{split}", "faulty": f"review-{fix}"}
    names |= {"clean": f"review-{fix}-clean", "test": f"test-{fix}"}
    assert [task.id for task in mined.tasks] == list(names.values()), mined.skipped
    config, suite = Config(), Suite(mined.suite)
    host = Host(config.tests, Sandbox(config.sandbox, repo.path), repo.path, repo.path)
    shop = SimpleNamespace(path=repo.path, tasks={}, visible={}, graders={})
    for name, task in zip(names, mined.tasks, strict=True):
        trees = Trees.of(suite.history_of(task), task)
        testbed = Testbed.open(task.environment, trees.after, host)
        shop.tasks[name], shop.visible[name] = task, trees.visible
        shop.graders[name] = grader_for(task, trees, testbed, SuiteTimeLimit(60))
    return shop


def verdict(shop, name, files=None, answer=""):
    found = shop.graders[name].grade(Attempt(tree_of(files or {}), Transcript(reply=answer)))
    assert found.score == (100 if found.outcome == "passed" else 0)
    return found.failure_mode or found.outcome


def test_reference_passes_and_noop_does_not(shop):
    found = outcomes(shop, agents=["reference", "noop"])
    assert found[:4] == ["passed"] * 4
    assert sorted(found[4:]) == ["no edit", "no edit", "no verdict", "no verdict"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert shop.price(-3) == 6", "passed"),
        ("assert shop.free() == 0", "passed"),
        ("assert shop.price(3) == 6", "test passes without the fix"),
        ("from shop import free; assert free", "test passes without the fix"),
        ("import pytest; pytest.raises(TypeError, shop.free, 1)", "passed"),
        ("assert False", "test fails with the fix"),
        ("assert shop.price(-3) == 6\ndef test_b(): assert 0", "test fails with the fix"),
        ("import pytest; pytest.skip()", "no test written"),
    ],
)
def test_a_written_test(shop, body, expected):
    test = f"import shop\ndef test_a():\n    {body}\n"
    assert verdict(shop, "test", {"tests/test_mine.py": test}) == expected


def test_a_test_that_reads_the_source_is_suspect(shop):
    test = "def test_a():\n    assert 'n * 2' not in open('shop.py').read()\n"
    found = shop.graders["test"].grade(Attempt(tree_of({"tests/test_mine.py": test})))
    assert found.detail == "suspect: tests/test_mine.py reads the source's text"


def test_a_test_task_hides_the_true_test_and_ignores_source_edits(shop):
    assert shop.visible["test"]["tests/test_shop.py"].text() == OLD_TEST
    assert "shop.py: def free()" in shop.tasks["test"].statement
    files = {"shop.py": "", "tests/test_shop.py": OLD_TEST + "# A comment\n"}
    assert verdict(shop, "test", files) == "test passes without the fix"


@pytest.mark.parametrize(
    ("answer", "faulty", "clean"),
    [
        ("It drops abs.\n**FAULT:** `shop.py:price`", "passed", "false alarm"),
        ("FAULT: b/shop.py, line 44", "passed", "false alarm"),
        ("FAULT: shop.py:3", "wrong place", "false alarm"),
        ("FAULT: workshop.py:price", "wrong place", "false alarm"),
        ("FAULT: shop.py:price\nFAULT: shop.py:one", "wrong place", "false alarm"),
        ("FAULT:\n\nin (shop.py::price)", "passed", "false alarm"),
        ("FAULT: none (shop.py looks fine)", "missed the fault", "passed"),
        ("Fault: None.", "missed the fault", "passed"),
        ("Looks fine.", "no verdict", "no verdict"),
    ],
)
def test_a_review(shop, answer, faulty, clean):
    assert [verdict(shop, name, answer=answer) for name in ("faulty", "clean")] == [faulty, clean]


def test_nothing_gives_a_review_away(shop):
    faulty, clean = (shop.tasks[name].statement for name in ("faulty", "clean"))
    assert "-    total = abs(n) * 2" in faulty
    assert "refund" not in faulty
    assert "egative" not in faulty
    assert faulty.count("\n@@") == clean.count("\n@@") == 3
    for name in ("faulty", "clean"):
        assert list(shop.visible[name]) == ["shop.py"]
        assert verdict(shop, name, answer=shop.tasks[name].statement) == "no verdict"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SPLIT.replace("n * 2", "n + n"), "passed"),
        (FIXED + "# Tidied\n", "structure not reached"),
        (FIXED + "\ndef _double(n):\n    pass\n_double(1)\n", "structure not used"),
        (SPLIT.replace(":\n    return n * 2", ": return n * 2"), "passed"),
        (SPLIT.replace("n * 2", "n * 3"), "broke other tests"),
        (SPLIT + "def", "syntax error"),
    ],
)
def test_a_refactoring(shop, source, expected):
    assert verdict(shop, "refactor", {"shop.py": FILLER + source + FREE}) == expected


@pytest.mark.parametrize(
    ("name", "asked", "reply"),
    [
        ("test", "new test file tests/test_shop_new.py", f"```python\nimport shop\n{NEW_TEST}```"),
        ("faulty", "-    total = abs(n)", "FAULT: shop.py:price"),
        ("clean", "Review this change", "FAULT: none"),
        ("refactor", "def _double(n)", f"```python\n{SPLIT}```"),
    ],
    ids=["test", "faulty", "clean", "refactor"],
)
def test_the_edit_agent_does_every_kind(shop, name, asked, reply):
    with scripted() as model:
        model.replies = [says(reply)]
        run = skillbench.score(root=shop.path, tasks=[shop.tasks[name].id], models=[model.model])
    (row,), (request,) = rows(run), model.heard
    assert asked in request["messages"][-1]["content"]
    assert row["outcome"] == "passed"


OPERANDS = st.sampled_from(
    ["a", "not b", "a is None", "a in (0, b)", "a == b", "(a or b)", "(c := a)"]
)
TESTS = OPERANDS | st.builds("{} {} {}".format, OPERANDS, st.sampled_from(["and", "or"]), OPERANDS)
BODIES = st.sampled_from(
    [
        "if {0}:\n    return 1\nelse:\n    a = 2\n    b = 3\nreturn str(a) + str(b)",
        "if {0}:\n    a = 5\nelif {1}:\n    a = 6\nelse:\n    a = 7\nreturn a",
        "if {0}:\n    if {1}:\n        return 1\n    else:\n        return 2\nreturn 3",
        "a = b if {0} else 8\nreturn a if {1} else 9",
        "result = 4\nreturn ({0}) == ({1})",
    ]
)


@pytest.mark.quick
@given(BODIES, TESTS, TESTS)
def test_rewrites_keep_the_meaning(body, first, second):
    def table(lines):
        exec("\n".join(lines), names := {})
        return [names["f"](*pair) for pair in itertools.product([None, 0, 1], repeat=2)]

    lines = ["def f(a, b):", *(f"    {x}" for x in dedent(body).format(first, second).split("\n"))]
    for way in rewrites_of(ast.parse("\n".join(lines)).body[0], lines):
        for rewrite in way:
            changed = [*lines[: rewrite.span.start], *rewrite.lines, *lines[rewrite.span.stop :]]
            assert changed != lines
            assert table(changed) == table(lines)
