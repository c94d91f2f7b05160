"""A skill's `evals.json`, in the shapes that public collections give it."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillbench import SkillbenchError
from skillbench.oracles.written.grader import WrittenGrader
from skillbench.tasks.evals import read_evals, read_queries
from skillbench.tasks.suite import Suite
from skillbench.tasks.trace import Attempt, Transcript

from helpers import tree_of, write

pytestmark = pytest.mark.quick

GOOD = {"id": "good", "prompt": "Hi.", "assertions": ["It greets."]}


def saved(folder, data):
    write(folder, {"mailer/evals/evals.json": json.dumps(data)})
    return Path(folder, "mailer/evals/evals.json")


def load(folder, data):
    return Suite(saved(folder, data)).load()


def score(task, reply, files=None):
    attempt = Attempt(tree_of(files or {}), Transcript(reply=reply))
    return WrittenGrader(task, None, None).grade(attempt).score


@pytest.mark.parametrize(
    "data",
    [
        [{"question": "Hi.", "ground_truth": "A hello.", "expected_behavior": ["It greets."]}],
        {"question": "Hi.", "ground_truth": "A hello.", "expected_behavior": "It greets."},
        {
            "input": "Hi.",
            "expected": "A hello.",
            "assert": [{"type": "llm-rubric", "value": "It greets."}],
        },
        {"cases": [{"task": "Hi.", "expected_output": "A hello.", "assertions": ["It greets."]}]},
        {
            "evals": [
                {"prompt": None, "query": "Hi.", "expected": "A hello.", "files": None}
                | {"expectations": [{"name": "check-1", "type": "tone", "text": "It greets."}]}
            ]
        },
    ],
)
def test_each_spelling_gives_the_same_task(tmp_path, data):
    (task,) = load(tmp_path, data)
    (rubric,) = task.rubrics
    assert (task.id, task.statement, rubric.lines) == ("mailer-1", "Hi.", ["It greets."])
    assert rubric.context == "A good result: A hello."


@pytest.mark.parametrize("files", [[{"path": "src/a.py", "content": "1"}], {"./src/a.py": "1"}])
def test_files_may_be_spelt_out(tmp_path, files):
    (task,) = load(tmp_path, [GOOD | {"files": files}])
    assert task.workspace == tree_of({"src/a.py": "1"})


@pytest.mark.parametrize(
    ("assertion", "right", "wrong"),
    [
        ({"name": "check-1", "type": "not_contains", "value": "force-push"}, "Pull.", "force-push"),
        ({"type": "contains", "value": "a.b()"}, "Call a.b().", "Call axb()."),
        ({"type": "contains", "text": "hello"}, "hello", "Hello"),
        ({"type": "contains", "value": "hello", "case_sensitive": False}, "Hello", "Hi"),
        ({"type": "contains_phrase", "text": "It names the tool", "phrase": "jq"}, "jq", "awk"),
        ({"type": "contains_all", "values": ["a", "b"]}, "b\na", "a"),
        ({"type": "contains-any", "value": ["a", "b"]}, "b", "c"),
        ({"type": "notContains", "value": ["a", "b"]}, "c", "b"),
        ({"type": "not_contains_pattern", "text": "No key", "pattern": r"k-\d+"}, "k-", "k-12"),
        ({"type": "regex", "pattern": "(?i)^fix", "target": "output"}, "Fix it", "A fix"),
        ({"type": "equals", "value": 42}, "42\n", "42\n43"),
    ],
)
def test_a_typed_assertion_is_checked_as_typed(tmp_path, assertion, right, wrong):
    (task,) = load(tmp_path, [GOOD | {"assertions": [assertion]}])
    assert (task.rubrics, score(task, right), score(task, wrong)) == ([], 100, 0)


def test_typed_assertions_on_files(tmp_path):
    assertions = [
        {"type": "file_exists", "path": "out.md"},
        {"type": "file_contains", "path": "out.md", "value": "Hi"},
    ]
    (task,) = load(tmp_path, [GOOD | {"assertions": assertions}])
    works = [{"out.md": "Hi"}, {"out.md": ""}, {}]
    assert [score(task, "Hi", files) for files in works] == [100, 50, 0]


def test_each_check_has_the_same_share_but_loading_the_skill_has_none(tmp_path):
    loading = ["The agent read mailer/SKILL.md first.", "Invokes the mailer skill."]
    lines = ["It greets.", "It says to use the printer skill."]
    typed = {"type": "contains", "value": "Hi"}
    (task,) = load(tmp_path, [GOOD | {"assertions": [*loading, *lines, typed]}])
    assert [oracle.weight for oracle in task.file.oracle] == [2, 0, 1]
    assert [rubric.lines for rubric in task.rubrics] == [lines, loading]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"id": 1}, "missing key `prompt`"),
        ("Hi.", "must be a table"),
        ({"prompt": "a"}, "has no `expected_output`"),
        ({"files": ["../x"]}, "`files` names ../x, outside"),
        ({"files": [{"path": "/etc/x", "content": ""}]}, "`files` names /etc/x, outside"),
        ({"files": ["x"]}, "`files` names x, which is missing"),
        ({"files": {"a": "", "a/b": ""}}, "a as a file and as a folder"),
        ({"assertions": [{"name": "check-1"}]}, r"`assertions\[1\]` needs a `text`"),
        ({"assertions": [{"type": "max_words", "name": "Is short", "value": 5}]}, "'max_words'"),
        ({"assertions": [{"type": "must_not_include", "text": "force push"}]}, "as it is written"),
        ({"assertions": [{"name": "check one", "type": "x", "command": "a"}]}, "as it is written"),
        ({"assertions": [{"name": "no force", "not_contains": "force"}]}, "as it is written"),
        ({"assertions": [{"type": "contains", "value": "a", "expected": False}]}, "one `value`"),
        ({"assertions": [{"type": "regex", "value": "("}]}, "not a regular expression"),
        ({"assertions": [{"type": "contains", "value": "a", "negate": True}]}, "key `negate`"),
    ],
)
def test_a_bad_case_is_named_and_the_rest_go_on(tmp_path, caplog, case, message):
    if isinstance(case, dict) and case.keys() & {"files", "assertions"}:
        case = {"prompt": "a", "expected_output": "b"} | case
    with pytest.raises(SkillbenchError, match=f"evals.json, case 1.*{message}"):
        load(tmp_path, [case])
    assert [task.id for task in load(tmp_path, [GOOD, case, GOOD])] == ["mailer-good"]
    assert "evals.json, case 2" in caplog.text
    assert "case 3 has the `id` of an earlier case" in caplog.text


def test_the_expected_skill_makes_a_case_a_trigger_query(tmp_path):
    cases = [{"question": str(name), "expected_skill": name} for name in ("mailer", "other", None)]
    found = read_queries(saved(tmp_path, [*cases, GOOD]))
    assert [query.should_trigger for query in found] == [True, False, False]


VALUES = st.recursive(
    st.sampled_from(
        ["a", "a b", "", "(", "contains", "file_exists", "\0", "\ud800", 1, True, None]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "value", "path", "content", "text"]), inner)
    ),
    max_leaves=5,
)
KEYS = ["id", "prompt", "files", "assertions", "ground_truth", "must_not", "expected_skill"]


@settings(derandomize=True, max_examples=100)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_no_case_can_stop_another(keys):
    with tempfile.TemporaryDirectory() as folder:
        first, *others = read_evals(saved(folder, [GOOD, GOOD | {"id": 2} | keys]))
    assert first.id == "mailer-good"
    assert all(task.sha256 for task in others)


@settings(derandomize=True, max_examples=50)
@given(st.text("a.*(\\\n^ ", min_size=1, max_size=3), st.text("a.*(\\\n^ ", max_size=6))
def test_contains_means_what_pythons_in_does(value, reply):
    assertions = [{"type": "contains", "value": value}]
    with tempfile.TemporaryDirectory() as folder:
        (task,) = read_evals(saved(folder, [GOOD | {"assertions": assertions}]))
    assert score(task, reply) == 100 * (value in reply)
