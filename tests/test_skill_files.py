"""Which files an agent is given: nothing that grades it, no secret, and what a skill links to."""

import json

import pytest

import skillbench
from skillbench import SkillbenchError
from skillbench.skills import catalog
from skillbench.skills.sets import skill_sets_for
from skillbench.tasks.suite import Suite

from helpers import Repo, column, rows, skill, task, write

EVALS = json.dumps([{"question": "Say it.", "ground_truth": "Swordfish."}])
TASK = 'statement = "Say it."\n[[oracle]]\ntype = "script"\nrun = "true"\n'
OWN = {
    "references/a.md": "More.",
    "scripts/eval/run.py": "print()",
    "assets/task.toml": "name = 'Not ours'",
    "assets/faq.json": '[{"question": "Why?", "answer": "Because."}]',
    ".env.example": "KEY=",
}


def installed(source):
    (skill_set,) = skill_sets_for([str(source)])
    return {path.removeprefix(f"{catalog.FOLDER}/") for path in catalog.installed(skill_set.skills)}


def only_its_own(folder):
    return installed(folder) == {f"careful/{path}" for path in [*OWN, "SKILL.md"]}


@pytest.mark.quick
@pytest.mark.parametrize(
    "files",
    [
        {"benchmark/evals.json": EVALS, "benchmark/iteration-1/grading.md": "Swordfish."},
        {"evals.json": "{broken"},
        {"references/cases.json": EVALS.encode("utf-16")},
        {"queries.json": '{"queries": [{"query": "Hi.", "should_trigger": true}]}'},
        {"assets/polite.toml": "lines = ['It says swordfish.']"},
        {"my/job/task.toml": TASK, "my/job/hidden/test_a.py": "", "my/job/check.sh": "true"},
        {"task.toml": TASK, "solution/a.txt": "Swordfish.", "hidden/test_a.py": ""},
    ],
    ids=lambda files: next(iter(files)),
)
def test_whatever_grades_a_run_is_withheld_from_the_skill(tmp_path, files):
    write(skill(tmp_path), OWN | files)
    assert only_its_own(tmp_path / "careful")


def test_the_skills_arm_cannot_find_its_answers(tmp_path, sandbox):
    case = {"prompt": "Say it.", "assertions": [{"type": "contains", "value": "swordfish"}]}
    write(skill(tmp_path), {"benchmark/evals.json": json.dumps([case])})
    options = {"skills": [tmp_path / "careful"], "agent_cmd": "grep -rh sword .agents; echo Done"}
    found = rows(
        skillbench.score(tmp_path / "careful/benchmark/evals.json", root=tmp_path, **options)
    )
    assert column(found, "task_id", "outcome") == [("careful-1", "failed")] * 2


def test_copies_of_a_tasks_answers_are_withheld_unless_the_skill_teaches_them(tmp_path, sandbox):
    files = {"hidden/expected": "hidden", "solution/a": "solved", "solution/b": "template"}
    task(tmp_path, {"exists": "a"}, files=files)
    copies = {"old/test.py": "hidden", "old/a.txt": "solved", "b.txt": "template"}
    write(skill(tmp_path, body="Start from b.txt."), copies)
    command = (
        "test -e .agents/skills/careful/b.txt && ! grep -rE 'hidden|solved' .agents && touch a"
    )
    options = {"skills": [tmp_path / "careful"], "arms": ["careful"], "agent_cmd": command}
    assert rows(skillbench.score(root=tmp_path, **options))[0]["outcome"] == "passed"


@pytest.mark.quick
def test_a_cases_folder_of_inputs_holds_no_evals_and_no_secret(tmp_path):
    case = {"prompt": "a", "expected_output": "b", "files": ["evals", "evals/sample/.env"]}
    files = {"evals/evals.json": json.dumps([case]), "evals/old.json": EVALS, "evals/in.csv": "1"}
    write(skill(tmp_path), files | {"evals/.env": "KEY=real", "evals/sample/.env": "KEY=fake"})
    (found,) = Suite(tmp_path / "careful").load()
    assert list(found.workspace) == ["evals/in.csv", "evals/sample/.env"]
    own = {".env": "KEY=real", "evals/evals.json": json.dumps([case | {"files": [".env"]}])}
    write(tmp_path / "careful", own)
    with pytest.raises(SkillbenchError, match="missing or withheld"):
        Suite(tmp_path / "careful").load()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("run", "keys", "given"),
    [
        ("sh check.sh", {}, ["check_links.py"]),
        ("sh check.sh", {"statement": "Make check.sh pass."}, ["check.sh", "check_links.py"]),
        ("python check_links.py", {}, ["check.sh", "check_links.py"]),
        ("python check_links.py", {"solution": {"reply": "Done."}}, ["check.sh"]),
        ("grep -q a check.sh", {}, ["check.sh", "check_links.py"]),
    ],
)
def test_a_rubric_or_a_checker_in_the_workspace_is_withheld(tmp_path, run, keys, given):
    files = {"check.sh": "true", "check_links.py": "", "r.toml": "lines = ['a']"}
    oracles = [{"type": "script", "run": run}, {"type": "judge", "rubric": "workspace/r.toml"}]
    folder = task(tmp_path, *oracles, files={f"workspace/{p}": t for p, t in files.items()}, **keys)
    assert sorted(Suite(folder).load()[0].workspace) == given


def test_rewriting_the_checker_does_not_pass(tmp_path, sandbox):
    files = {"workspace/check.sh": "test -e done.txt"}
    task(tmp_path, {"type": "script", "run": "sh check.sh"}, files=files)
    runs = (skillbench.score(root=tmp_path, agent_cmd=c) for c in (": > check.sh", ": > done.txt"))
    assert [rows(run)[0]["outcome"] for run in runs] == ["failed", "passed"]


def test_a_task_that_would_give_every_arm_the_skill_is_left_out(tmp_path, caplog):
    options = {"root": tmp_path, "skills": [skill(tmp_path)], "agents": ["noop"]}
    skill(task(tmp_path) / "workspace/.claude/skills")
    with pytest.raises(SkillbenchError, match="Every arm would have the skill in job"):
        skillbench.score(**options)
    task(tmp_path, name="fair")
    assert {row["task_id"] for row in rows(skillbench.score(**options))} == {"fair"}
    assert "Leaving out job" in caplog.text


@pytest.mark.quick
@pytest.mark.parametrize("ignored", [None, "", "skills/\n"], ids=["no git", "git", "all ignored"])
def test_secrets_and_ignored_files_are_left_out(tmp_path, ignored):
    folder = skill(tmp_path / "skills")
    key = f"-----BEGIN {'PRIVATE'} KEY-----\n{'A' * 64}\n"
    secrets = {".env": "KEY=1", "scripts/.env.local": "KEY=2", ".netrc": "3", "deploy": key}
    write(folder, OWN | secrets | {".gitignore": ".gitignore\nmine/\n", "mine/notes": "4"})
    (folder / "settings.txt").symlink_to(".env")
    if ignored is not None:
        Repo(tmp_path).commit("Start", {".gitignore": ignored})
    assert only_its_own(folder)


@pytest.mark.quick
def test_the_repositorys_rules_apply_but_not_to_committed_files(repo):
    folder = skill(repo.path / "skills")
    files = {f"skills/careful/{path}": text for path, text in OWN.items()}
    repo.git("add", "skills")
    repo.commit("Start", files | {".gitignore": "*.local\n*.json\n"})
    write(folder, {"keys.local": "KEY=1"})
    assert only_its_own(folder)
    assert only_its_own(f"{folder}@HEAD")


@pytest.fixture
def pack(tmp_path):
    links = "[a](../shared/rules.md#top), `../shared/tool.py` and [b](../other/SKILL.md)."
    skill(tmp_path / "pack", "tidy", f"See {links}")
    skill(tmp_path / "pack", "other")
    shared = {
        "rules.md": "See [more](more.md).",
        "more.md": "Sweep.",
        "tool.py": "",
        "unused.md": "",
    }
    write(tmp_path / "pack/shared", shared)
    return tmp_path / "pack"


@pytest.mark.quick
def test_a_packs_shared_files_are_installed_where_its_links_lead(pack, caplog):
    shared = {"shared/rules.md", "shared/more.md", "shared/tool.py"}
    assert (installed(pack), caplog.text) == ({"tidy/SKILL.md", "other/SKILL.md", *shared}, "")


@pytest.mark.quick
def test_a_link_that_installing_breaks_is_named(tmp_path, caplog):
    skill(tmp_path / "a", body="See [it](../../b/other/SKILL.md).")
    skill(tmp_path / "b", "other")
    assert installed(tmp_path) == {"careful/SKILL.md", "other/SKILL.md"}
    assert "refers to ../../b/other/SKILL.md," in caplog.text


@pytest.mark.quick
def test_one_skill_gets_only_the_committed_markdown_beside_it(pack, caplog):
    assert installed(pack / "tidy") == {"tidy/SKILL.md"}
    assert "../other/SKILL.md, ../shared/rules.md, ../shared/tool.py, which" in caplog.text
    repo = Repo(pack.parent)
    repo.git("add", ".")
    repo.git("commit", "-m", "Start")
    expected = {"tidy/SKILL.md", "shared/rules.md", "shared/more.md"}
    assert installed(pack / "tidy") == installed(pack / "tidy@HEAD") == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    "link", ["../../diary.md", "../.env", "../link.md", "../cases.json", "../gone.md"]
)
def test_a_link_reaches_nothing_private(tmp_path, caplog, link):
    skill(tmp_path / "pack", body=f"Read [this]({link}).")
    write(tmp_path, {"diary.md": "Dear diary", "pack/.env": "KEY=1", "pack/cases.json": EVALS})
    (tmp_path / "pack/link.md").symlink_to("../diary.md")
    assert installed(tmp_path / "pack") == {"careful/SKILL.md"}
    assert f"refers to {link}," in caplog.text
