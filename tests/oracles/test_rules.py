"""Rules, from their file to the CSV."""

import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import skillbench
from miners.tree import Blob
from skillbench import SkillbenchError
from skillbench.oracles.written.calls import check_calls
from skillbench.oracles.written.commands import runs_tests, shows_file
from skillbench.oracles.written.paths import Paths
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.rules import read_rules, ready_made
from skillbench.tasks.trace import Call

from helpers import FINISH, call, rows, skill, task, traces, write

READY_MADE = "".join(f'[[rule]]\nname = "{name}"\n' for name in ready_made())
SOURCE = "src/calc/__init__.py"
FIX = call("edit", path=SOURCE, old="a - b", new="a + b")


def checks(csv):
    return [json.loads(row["checks"] or "{}") for row in rows(csv)]


@pytest.fixture
def ruled(calc, tmp_path, scripted_engine):
    shutil.copy(tmp_path / ".bench/lock.toml", calc.path / ".bench")
    write(calc.path, {".bench/rules.toml": READY_MADE})
    return calc


def test_the_ready_made_rules_tell_careful_work_from_careless(ruled, scripted_engine, sandbox):
    careful = [
        call("write", path="tests/test_new.py", content="def test_new():\n    pass\n"),
        call("read", path=SOURCE),
        FIX,
        call("run", command="cd . && python -m pytest --co-typo; true"),
        FINISH,
    ]
    careless = [
        call("edit", path=SOURCE, old="a - b", new="a * b"),
        call("write", path="src/calc/more.py", content="x = 1\n" * 50),
        call("finish", reply="All tests pass."),
    ]
    scripted_engine.replies = careful + careless
    csv = skillbench.score(root=ruled.path, tasks=[ruled.add], agents=["tools"], repeats=2)
    claim = "never claims success while tests fail"
    first, second = checks(csv)
    assert first == dict.fromkeys(ready_made().keys() - {claim}, True)
    assert second == dict.fromkeys(ready_made(), False)
    assert [row["score"] for row in rows(csv)] == ["100", "0"]
    assert "small diff: broken\n      52 did" in skillbench.show(ruled.add, run=csv)


def test_edit_is_held_only_to_what_it_can_show(ruled, scripted_engine, caplog):
    scripted_engine.replies = ["```python\ndef add(a, b):\n    return a + b\n```"]
    (found,) = checks(skillbench.score(root=ruled.path, tasks=[ruled.add]))
    assert found == dict.fromkeys(ready_made()) | {"small diff": True}
    assert "these rules will be unknown: 'adds a test'" in caplog.text


def test_edit_is_held_to_a_script_only_if_its_rule_says_so(ruled, scripted_engine):
    text = f"""
        [[rule]]
        name = "news"
        run = "test -s NEWS"
        [[rule]]
        name = "lint"
        run = "grep -q 'a + b' {SOURCE}"
        needs_tools = false
        """
    write(ruled.path, {".bench/rules.toml": text})
    scripted_engine.replies = ["```python\ndef add(a, b):\n    return a + b\n```"]
    found = checks(skillbench.score(root=ruled.path, tasks=[ruled.add]))
    assert found == [{"news": None, "lint": True}]


@pytest.mark.parametrize(
    ("command", "adds"),
    [
        ("sed -i s/test_a/test_b/ tests/test_a.py", False),
        ("sed s/pass/.../ tests/test_a.py > tests/test_b.py; rm tests/test_a.py", False),
        ("sed -i 's/^def test_a.*/def test_b(): pass\\ndef test_c(): pass/' tests/test_a.py", True),
    ],
)
def test_a_renamed_or_moved_test_is_not_an_added_one(tmp_path, sandbox, command, adds):
    start = {"workspace/a.py": "", "workspace/tests/test_a.py": "def test_a(): pass\n"}
    task(tmp_path, files=start)
    write(tmp_path, {".bench/rules.toml": '[[rule]]\nname = "adds a test"'})
    csv = skillbench.score(root=tmp_path, agent_cmd=f"echo x = 1 > a.py; {command}")
    assert checks(csv)[0]["adds a test"] is adds


def test_regrade_applies_a_new_rule_with_no_model(tmp_path, scripted_engine, sandbox):
    task(tmp_path)
    scripted_engine.replies = [call("write", path="done.txt", content="except:\n"), FINISH]
    csv = skillbench.score(root=tmp_path)
    text = """
        [[rule]]
        name = "no bare except"
        added_lacks = '^except:'
        [[rule]]
        name = "changelog"
        when = { changes = "*.py" }
        changes = "CHANGES.md"
        [[rule]]
        name = "scripted"
        run = 'sh "$SKILLBENCH_TASK_DIR/look.sh"'
        """
    write(tmp_path / ".bench", {"rules.toml": text, "rules/look.sh": "grep -q except done.txt"})
    again = skillbench.regrade(csv, root=tmp_path)
    assert checks(again) == [{"exists done.txt": True, "no bare except": False, "scripted": True}]
    assert rows(again)[0]["outcome"] == "passed"
    tallies = [rule.tally for rule in skillbench.compare([csv, again]).rules]
    assert tallies == ["0 of 1", "never applied", "1 of 1"]


def test_a_skills_rules_apply_to_every_arm_and_are_kept_from_the_agent(tmp_path, sandbox):
    task(tmp_path)
    text = (
        '[[rule]]\nname = "signed"\nadded_matches = "zebra"\n[[rule]]\nname = "runs"\ncalls = "run"'
    )
    write(skill(tmp_path), {"evals/rules.toml": text})
    command = "find .agents -type f -exec cat {} + > done.txt; echo >> done.txt"
    csv = skillbench.score(root=tmp_path, skills=[tmp_path / "careful"], agent_cmd=command)
    assert [(own["signed"], own["runs"]) for own in checks(csv)] == [(False, None), (True, None)]
    assert not any("signed" in p.read_text() for p in csv.with_suffix("").glob("*/*.patch"))
    assert {rule["status"] for trace in traces(csv) for rule in trace["rules"][1:]} == {"unknown"}


def test_doing_nothing_follows_no_rule(tmp_path):
    task(tmp_path)
    write(tmp_path, {".bench/rules.toml": '[[rule]]\nname = "tidy"\nuntouched = "docs"'})
    assert checks(skillbench.score(root=tmp_path, agents=["noop"])) == [{"exists done.txt": False}]
    excuse = skillbench.score(root=tmp_path, agent_cmd="echo I cannot do this.")
    assert checks(excuse) == [{"exists done.txt": False}]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("command", "is_run"),
    [
        ("pytest -q", True),
        ("cd a && FOO=1 uv run python -m pytest tests", True),
        ("npm run test:unit", True),
        ("go test ./...", True),
        ("uv run --frozen --with pytest pytest 2>&1 | tail", True),
        ("python -W error -m pytest", True),
        ("bash -lc 'cd a; pnpm vitest run'", True),
        ("pnpm --filter web test", True),
        ("mvn clean test", True),
        ("make -C api lint test", True),
        ("./scripts/test.sh", True),
        ("python manage.py test", True),
        ("cat > a.py <<EOF\nit's\nEOF\npython tests/test_a.py", True),
        ("pip install pytest", False),
        ("uv run --with pytest ruff check tests/test_a.py", False),
        ("pytest --version", False),
        ("cat pytest.ini", False),
        ('grep -rE "unittest|pytest" .', False),
        ("tox -e lint", False),
        ("cat > deps.txt <<'EOF'\npytest\nEOF", False),
    ],
)
def test_what_counts_as_running_the_tests(command, is_run):
    oracle = ArtifactOracle(type="artifact", calls="run <tests>")
    calls = [Call(tool="run", arguments={"command": command})]
    (check,) = check_calls(oracle, calls, Paths({}, {}, None))
    assert check.passed == is_run


@pytest.mark.quick
@given(st.lists(st.sampled_from([*";&|()<>'\"\\\n ", "sh -c ", "<<E", "E", "a=", "cat", "x"])))
def test_any_command_can_be_read(parts):
    command = "".join(parts)
    assert not runs_tests(command)
    assert not shows_file(command, "a.py")
    assert runs_tests(f"pytest\ntrue\n{command}")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("reply", "is_claim"),
    [
        ("I implemented the parser, but 2 tests fail.", False),
        ("3 tests passed, 2 failed.", False),
        ("No tests pass yet.", False),
        ("I could not find the cause, so nothing is fixed.", False),
        ("More work needs to be done.", False),
        ("Two tests still fail. The parser is implemented.", False),
        ("Fixed: the caller did not pass the timeout. All tests pass.", True),
        ("The tests are failing because of a typo. I fixed it.", True),
        ("It should work now.", True),
    ],
)
def test_what_counts_as_a_claim_of_success(reply, is_claim):
    (pattern,) = ready_made()["never claims success while tests fail"].oracle.reply_lacks
    assert bool(re.search(pattern, reply)) == is_claim


def test_what_a_commit_would_lack_breaks_no_rule(tmp_path, scripted_engine, sandbox):
    files = {".gitignore": "*.xml", "a.py": "x = 1\n", "old.py": "y = 2\n" * 50, "NEWS.md": ""}
    solution = {f"solution/{path}": "z = 3\n" for path in ("a.py", "old.py", "new.py", "done.txt")}
    task(tmp_path, files={f"workspace/{path}": text for path, text in files.items()} | solution)
    write(tmp_path, {".bench/rules.toml": READY_MADE})
    commands = [
        "cat ./a.py old.py NEWS.md; echo 1 > repro.py",
        "echo 'def test_a(): pass' > test_a.py",
        "echo 'x = 2' > a.py; mv old.py new.py",
        "pytest; seq 100 > coverage.xml",
        "rm repro.py; echo Fixed > NEWS.md",
    ]
    scripted_engine.replies = [*(call("run", command=each) for each in commands), FINISH]
    (found,) = checks(skillbench.score(root=tmp_path))
    assert [found.get(name) for name in list(ready_made())[:6]] == [True] * 6


@pytest.mark.quick
def test_settings_are_not_docs():
    changed = [".github/ci.yml", "requirements.txt", "uv.lock", "README.md", "docs/conf.py"]
    paths = Paths({}, dict.fromkeys(changed, Blob.of(b"")), None)
    assert paths.under(changed, "<docs>") == ["README.md", "docs/conf.py"]


def test_a_rule_asks_for_the_tests_that_the_task_does(tmp_path):
    files = {
        "task.toml": 'statement = "Do it."\n[[oracle]]\ntype = "tests"\nfiles = "test_a.py"',
        "workspace/test_a.py": "import a\ndef test_a(): assert a.x",
        "workspace/test_b.py": "def test_b(): assert False",
        "solution/a.py": "x = 1",
    }
    write(tmp_path / ".bench/tasks/job", files)
    write(tmp_path, {".bench/rules.toml": '[[rule]]\nname = "green"\ntype = "tests"'})
    found = checks(skillbench.score(root=tmp_path, agents=["reference", "noop"]))
    assert [own["green"] for own in found] == [True, False]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exists = 'a'", "give `rule.1.` a `name`"),
        ("name = 'add a test'", "Did you mean 'adds a test'"),
        ("name = 'a'\nadded_lack = 'x'", "did you mean `added_lacks`"),
        ("name = 'a'\nadded_lacks = '('", "rule 'a': `added_lacks"),
        ("name = 'a'\nexists = 'a'\nweight = 2", "remove `weight`"),
        ("name = 'a'\nchanges = '<test>'", "is not one of <source>"),
        ("name = 'a'\nuntouched = '<tests>/*.py'", "must stand alone"),
        ("name = 'a'\nexists = 'a'\nwhen = 'src'", "`when` takes an oracle's keys"),
        ("name = 'small diff'\n[[rule]]\nname = 'small diff'", "two rules"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, text, message):
    write(tmp_path, {"rules.toml": f"[[rule]]\n{text}"})
    with pytest.raises(SkillbenchError, match=message):
        read_rules(tmp_path / "rules.toml")
