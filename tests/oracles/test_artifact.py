"""Each key of the `artifact` oracle, passing and failing."""

import json

import pytest

from skillbench.oracles.base import Submission
from skillbench.oracles.written.artifact import check_artifacts
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.trace import Call, Transcript
from skillbench.tasks.written import TaskFile, WrittenTask

from helpers import tree_of

SUBMISSION = Submission(
    WrittenTask(
        "job", TaskFile.model_construct(), tree_of({"kept.txt": "", "gone.txt": "", "app.toml": ""})
    ),
    tree_of(
        {
            "PLAN.md": b"\xef\xbb\xbf1. Think\r\n2. Act\r\n",
            "app.toml": "[net]\nretries = 5\nfast = true\nday = 2026-01-02\n",
            "conf/a.json": '{"a.b": [1, {"c": null}]}',
            "conf/b.yml": "on:\n  404: [x]\n",
            "conf/two.yaml": "a: 1\n---\nb: !Ref {c: !Sub d}",
            "conf/odd.yaml": "a: !!bool maybe",
            "conf/bad.json": "{",
        }
    )
    | {"gone.txt": None},
    Transcript(
        reply="All done.",
        calls=[
            Call(tool="write", arguments={"path": "x"}, ok=False),
            Call(tool="read", arguments={"path": "SKILL.md"}, loaded=["tdd"]),
            Call(tool="write", arguments={"path": "./PLAN.md"}, changed=["PLAN.md"]),
            Call(tool="run", arguments={"command": "sed -i s/3/5/ app.toml"}, changed=["app.toml"]),
        ],
    ),
    testbed=None,
)
TOML, TOUCHED = {"file": "app.toml"}, ["PLAN.md", "app.toml", "conf", "gone.txt"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"exists": "conf/*.yml"}, {"exists": "gone.txt"}),
        ({"exists": "**/PLAN.md"}, {"exists": "plan.md"}),
        ({"absent": "gone.txt"}, {"absent": "conf"}),
        ({"file": "PLAN.md", "matches": r"\A1\. Think$"}, {"file": "PLAN.md", "matches": "^Act"}),
        ({"file": "*.md", "contains": "2. Act"}, {"file": "*.md", "contains": "2..Act"}),
        ({"file": "PLAN.md", "lacks": "TODO"}, {"file": "*", "lacks": "Think"}),
        ({"file": "kept.txt", "lacks": "."}, {"file": "gone.txt", "lacks": "."}),
        (TOML | {"key": "net.retries", "equals": 5}, TOML | {"key": "net.retries", "equals": "5"}),
        (TOML | {"key": "net.fast", "equals": True}, TOML | {"key": "net.fast", "equals": 1}),
        (TOML | {"key": "net.day", "equals": "2026-01-02"}, TOML | {"key": "net.fast.x"}),
        ({"file": "*.json", "key": ["a.b", 1, "c"]}, {"file": "conf/bad.json", "key": "a"}),
        ({"file": "*.yml", "key": "on.404", "equals": ["x"]}, {"file": "*.yml", "key": "on.404.1"}),
        ({"touches": TOUCHED}, {"touches": TOUCHED[:-1]}),
        ({"untouched": "kept.txt"}, {"touches": [*TOUCHED, "kept.txt"]}),
        ({"untouched": "tests"}, {"untouched": "gone.txt"}),
        ({"changes": "conf"}, {"changes": "kept.txt"}),
        ({"only_changes": TOUCHED}, {"only_changes": "<docs>"}),
        ({"added_matches": "Think\\n2"}, {"added_to": "conf", "added_matches": "Think"}),
        ({"added_to": "*.md", "added_lacks": "net"}, {"added_lacks": r"^\[net"}),
        ({"max_diff_lines": 14}, {"max_diff_lines": 13}),
        ({"after_last_change": "run sed *"}, {"after_last_change": "write"}),
        ({"reply_contains": "done"}, {"reply_contains": "Done"}),
        ({"reply_matches": "(?i)DONE"}, {"reply_lacks": "done"}),
        ({"calls": "write PLAN.md"}, {"calls": "write x"}),
        ({"calls": "skill tdd"}, {"never_calls": "skill"}),
        ({"never_calls": "run *pytest*"}, {"never_calls": "run sed *"}),
        ({"order": ["write PLAN.md", "change *.toml"]}, {"order": ["run", "edit|write"]}),
        ({"order": ["change PLAN.md", "change"]}, {"order": ["change app.toml", "change"]}),
        ({"sequence": ["read", "change", "change"]}, {"sequence": ["run", "write"]}),
        ({"file": "conf/two.yaml", "key": "b.c"}, {"file": "conf/odd.yaml", "key": "a"}),
        ({"order": ["skill", "write", "run"]}, {"order": ["write", "edit"]}),
    ],
    ids=json.dumps,
)
def test_artifacts(right, wrong):
    oracles = (ArtifactOracle(type="artifact", **keys) for keys in (right, wrong))
    passed, failed = (check for oracle in oracles for check in check_artifacts(oracle, SUBMISSION))
    assert (passed.passed, failed.passed, bool(failed.evidence)) == (True, False, True)
