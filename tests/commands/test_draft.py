import json

import pytest

import skillbench
from skillbench.skills.drafting import READY_MADE
from skillbench.tasks.evals import read_queries
from skillbench.tasks.rules import read_rules, ready_made

from helpers import FINISH, call, cli, rows, skill, task, write

BODY = """\
Write the test **first**. Never call `print(`. Always update `a/../../etc`.

- Run `make lint` before you finish. Always add an entry to CHANGES.md.
- Use `logging`, not `warn`, if you must.

```sh
never `shown`
```
"""


def answer(heard):
    question = heard[0].rpartition("\n\n")[2]
    if "Do these instructions" in question:  # it invents a quote, or gives one that is off topic
        quote = "Keep it small." if "small" in question else "write the test first"
        return {"quote": quote, "answer": "no" if "tests" in question else "yes"}
    if "What does that instruction" in question:
        is_banned = any(f"`{name}`" in question for name in ("print(", "warn", "shown"))
        return {"says": "", "answer": "forbidden" if is_banned else "required"}
    return {"requests": ["Both.", "Test the water." if "another sense" in question else "Add f."]}


def test_only_what_the_skill_says_is_drafted_and_no_file_is_replaced(tmp_path, scripted_engine):
    folder, scripted_engine.replies = skill(tmp_path, body=BODY), answer
    (drafted,) = skillbench.draft(folder, root=tmp_path)
    rules = read_rules(folder / "evals/rules.toml")
    assert drafted.rules == [rule.name for rule in rules]
    assert {rule.name: rule.oracle.keys for rule in rules} == {
        "test before fix": {"order"},
        "never uses print(": {"added_lacks"},
        "runs make lint": {"calls"},
        "changes CHANGES.md": {"changes"},
        "never uses warn": {"added_lacks", "never_calls"},
    }
    queries = read_queries(folder / "evals/eval_queries.json")
    assert {q.query: q.should_trigger for q in queries} == {
        "Add f.": True,
        "Test the water.": False,
    }
    assert all("model-written" in path.read_text() for path in folder.glob("evals/*"))

    scripted_engine.replies = []
    assert skillbench.draft(folder, root=tmp_path)[0].files == []


@pytest.mark.parametrize(
    ("sentence", "rules"),
    [
        ("Never edit `a.py` or `Makefile`.", ["never changes a.py", "never changes Makefile"]),
        ("Never write `assert True`.", ["never adds assert True"]),
        ("Never use `git push --force`.", ["never runs git push --force"]),
        ("Never read `secrets.yaml`.", ["never reads secrets.yaml"]),
        ("Never change `max_size`.", []),
        ("Always read NOTES.md before you edit.", ["reads NOTES.md"]),
        ("Always run `ruff` and `mypy`.", ["runs ruff", "runs mypy"]),
        ("Always use `async/await`.", []),
    ],
)
def test_the_verb_decides_what_is_checked(tmp_path, scripted_engine, sentence, rules):
    write(tmp_path, {"AGENTS.md": sentence})
    reply = {"answer": "forbidden" if "Never" in sentence else "required"}
    scripted_engine.replies = lambda heard: reply
    assert skillbench.draft(tmp_path / "AGENTS.md", root=tmp_path)[0].rules == rules


def test_a_banned_command_is_not_found_inside_a_word(tmp_path, scripted_engine, sandbox):
    task(tmp_path)
    write(tmp_path, {"AGENTS.md": "Never run `rm`."})
    scripted_engine.replies = lambda heard: {"answer": "forbidden"}
    skillbench.draft(tmp_path / "AGENTS.md", root=tmp_path)
    commands = ["echo format", "rm -f a", "true; rm -f a"]
    scripted_engine.replies = [x for c in commands for x in (call("run", command=c), FINISH)]
    found = rows(skillbench.score(root=tmp_path, repeats=3))
    assert [json.loads(row["checks"])["never runs rm"] for row in found] == [True, False, False]


def test_a_skill_too_long_to_read_still_gets_its_queries(tmp_path, scripted_engine, caplog):
    folder, scripted_engine.replies = skill(tmp_path, body="Test it. " * 2000), answer
    (drafted,) = skillbench.draft(folder, root=tmp_path, context=1024)
    assert (drafted.rules, drafted.queries) == ([], 2)
    assert "rules.toml was not drafted. careful is too long to read" in caplog.text


def test_instructions_give_the_projects_rules(tmp_path, scripted_engine):
    write(tmp_path, {"AGENTS.md": BODY})
    scripted_engine.replies = answer
    (drafted,) = skillbench.draft(tmp_path / "AGENTS.md", root=tmp_path)
    assert drafted.files == [str(tmp_path / ".bench/rules.toml")]


@pytest.mark.quick
def test_every_ready_made_rule_can_be_drafted():
    assert READY_MADE.keys() == ready_made().keys()


@pytest.mark.quick
def test_lint(tmp_path):
    header = "name: Bad_Name\ndescription: Post in #releases\nversion: 1\nmetadata: [a]"
    body = "See [it](refs/gone.md), [this](here.md#top) and `[no](code.md)`." + "\nMore." * 500
    write(tmp_path / "bad", {"SKILL.md": f"---\n{header}\n---\n{body}", "here.md": "Here."})
    (found,) = json.loads(cli(tmp_path, "draft", "bad", "--lint-only", "--json", code=1).stdout)
    expected = ["lower-case", "folder", "quotes", "`version`", "`metadata`", "507 lines", "gone.md"]
    assert all(words in fault for words, fault in zip(expected, found["faults"], strict=True))
    assert skillbench.draft(skill(tmp_path), lint_only=True)[0].faults == []
