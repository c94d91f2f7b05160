"""Reading hand-written tasks, rubrics and a skill's evals."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from skillbench import SkillbenchError
from skillbench.tasks.suite import Suite

from helpers import FINISH, rows, skill, task, write

HEAD = 'statement = "Do it."\n[[oracle]]\n'
ARTIFACT = HEAD + 'type = "artifact"\n'
JUDGE = HEAD + 'type = "judge"\nrubric = "r.toml"\n'


@pytest.mark.quick
@pytest.mark.parametrize(
    ("files", "message"),
    [
        ('statement = "a\n', r"task.toml can't be parsed: .*line 1"),
        ('statement = " "', r"`statement`: it is empty; add the missing key `oracle`"),
        (HEAD + 'exists = "a"', r"missing key `oracle\[1\].type`"),
        (HEAD + 'type = "test"', r"`oracle\[1\].type` must be one of 'tests', 'artifact'"),
        (ARTIFACT + 'exist = "a"', r"unknown key `oracle\[1\].exist` \(did you mean `exists`"),
        (ARTIFACT, r"`oracle\[1\]`: it checks nothing"),
        (ARTIFACT + "exists = []", "it checks nothing"),
        (ARTIFACT + 'exists = "../a"', r"`oracle\[1\].exists\[1\]`: '../a' is not a path inside"),
        (ARTIFACT + 'matches = "a"', "`file` goes with"),
        (ARTIFACT + 'reply_matches = "("', r"reply_matches\[1\]`: '\(' is not a regular"),
        (ARTIFACT + 'file = "a.ini"\nkey = "a"', "ends in .json"),
        (ARTIFACT + 'order = ["plan", "edit"]', "'plan' is not one of list"),
        (ARTIFACT + 'exists = "a"\nweight = 0', "a `weight` above 0"),
        (ARTIFACT + 'exists = "a"\nweight = -1', r"`oracle\[1\].weight`"),
        (HEAD + 'type = "script"', r"missing key `oracle\[1\].run`"),
        (HEAD + 'type = "script"\nrun = "if x"', r"`oracle\[1\].run`: it is not valid for /bin/sh"),
        (HEAD + 'type = "tests"', r"`oracle\[1\]` finds no test file"),
        ("version = 2\n" + ARTIFACT, "format version 2"),
        (JUDGE, r"`oracle\[1\].rubric` names no file"),
        ({"r.toml": "line = ['a']"}, r"r.toml: .*unknown key `line` \(did you mean `lines`"),
        ({"r.toml": "lines = [\n'a' 'b']"}, r"r.toml can't be parsed: .*line 2"),
        (
            {"r.toml": "lines = ['a']\n[[example]]\nstatement = 'b'\nanswers = []"},
            r"r.toml: `example\[1\].answers` needs one answer",
        ),
    ],
    ids=range(22),
)
def test_a_malformed_task_names_the_file_and_the_place(tmp_path, files, message):
    files = {"task.toml": files} if isinstance(files, str) else {"task.toml": JUDGE, **files}
    write(tmp_path / "job", files)
    with pytest.raises(SkillbenchError, match=message) as raised:
        Suite(tmp_path).load()
    assert str(tmp_path / "job") in str(raised.value)


KEYS = [
    "exists",
    "file",
    "matches",
    "key",
    "equals",
    "touches",
    "order",
    "rubric",
    "run",
    "files",
    "ids",
    "weight",
    "name",
    "new",
]
VALUES = st.recursive(
    st.sampled_from(["a", "a.json", "read", "", "[", "/", "\0", 1, -1, True, 0.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("lines"), inner),
    max_leaves=3,
)


@given(
    st.sampled_from(["artifact", "script", "judge", "tests"]),
    st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2),
)
def test_any_oracle_loads_or_is_refused_by_name(kind, keys):
    with tempfile.TemporaryDirectory() as root:
        folder = task(Path(root), {"type": kind, **keys}, files={"hidden/test_a.py": ""})
        try:
            outcome = Suite(folder).load()[0].file.oracle[0].type
        except SkillbenchError as error:
            outcome = kind if "oracle" in str(error) and "task.toml" in str(error) else error
    assert outcome == kind


@pytest.mark.quick
def test_the_hash_covers_what_can_change_a_score(tmp_path):
    def sha256(**files):
        folder = task(tmp_path, {"type": "judge", "rubric": "../r.toml"}, files=files)
        return Suite(folder).load()[0].sha256

    write(tmp_path, {".bench/tasks/r.toml": "lines = ['a']"})
    hashes = [sha256(**{f"{part}/a": ""}) for part in ("workspace", "hidden", "bin")]
    assert sha256(**{"solution/a": ""}) == hashes[-1]
    write(tmp_path, {".bench/tasks/r.toml": "lines = ['b']"})
    assert len({*hashes, sha256()}) == 4


@pytest.mark.parametrize("spelling", ["expectations", "assertions"])
def test_a_skills_own_evals_run_as_they_are(tmp_path, scripted_engine, spelling):
    cases = [
        {"id": 1, "prompt": "Sum it.", "files": ["evals/files/a.csv"], spelling: ["It says 3."]},
        {
            "id": "b/c",
            "prompt": "Hi.",
            "expected_output": "A hello.",
            "force_skill_invocation": True,
        },
        {"id": 3, "prompt": "Not this.", "should_trigger": False, "their_own_key": 1},
    ]
    evals = json.dumps({"skill_name": "careful", "evals": cases}).encode("utf-8-sig")
    write(skill(tmp_path), {"evals/evals.json": evals, "evals/files/a.csv": "1,2"})
    yes = {"evidence": "", "answer": "yes"}
    scripted_engine.replies = lambda heard: yes if heard[0].startswith("You grade") else FINISH
    found = rows(skillbench.score(root=tmp_path, skills=[tmp_path / "careful"]))
    assert [(row["task_id"], row["checks"], row["skills_loaded"]) for row in found[1::2]] == [
        ("careful-1", '{"It says 3.": true}', ""),
        ("careful-b_c", '{"The result fits this description: A hello.": true}', "careful"),
    ]
    assert scripted_engine.heard[0][1].endswith("task:\nSum it.\n\nInput files: evals/files/a.csv")
    assert list(Suite(tmp_path / "careful/evals/evals.json").load()[0].workspace) == [
        "evals/files/a.csv"
    ]
