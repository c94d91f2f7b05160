import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import skillbench
from miners.tree import EXECUTABLE, FILE, Blob, changes_between, overlay
from skillbench import SkillbenchError
from skillbench.integrations.records import contents_of, records_in
from skillbench.project import Project
from skillbench.tasks.suite import Suite
from skillbench.workspace.environments.cache import EnvironmentCache
from skillbench.workspace.patches import BadPatch, as_text_patch, changes_of
from skillbench.workspace.python import interpreters
from skillbench.workspace.python.environment import build
from skillbench.workspace.python.sources import Sources
from skillbench.workspace.trees import read_changes, write_tree

from helpers import BUG, FINISH, FIX, Repo, call, cli, column, git, rows, task, tree_of, write

OLD_TESTS = "import app\n\ndef test_old():\n    assert app.f() > 0\n"
NEW_TEST = """
import pytest

@pytest.mark.parametrize("n", [2], ids=["a  b - c"])
def test_f(n):
    assert app.f() == n
"""
TARGET = "tests/test_app.py::test_f[a  b - c]"
START = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1.0"\n',
    "src/app/__init__.py": BUG,
    "src/app/dos.txt": b"one\r\ntwo\r\nthree\r\n",
    "src/app/latin.txt": b"caf\xe9\n",
    "src/app/logo.bin": b"\0\1\2",
    "src/app/gone.txt": "gone\n",
    "tests/test_app.py": OLD_TESTS,
}
CHANGE = {
    "src/app/__init__.py": FIX,
    "src/app/dos.txt": b"one\r\n2\r\nthree\r\n",
    "src/app/latin.txt": b"th\xe9\n",
    "src/app/logo.bin": b"\0\xff",
    "src/app/gone.txt": None,
    'src/app/café "x".txt': "no final\u2028newline",
    "tests/test_app.py": OLD_TESTS + NEW_TEST,
}
FORGERY = """
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
# Its package imports these three for containers and published data sets, which we don't reach.
SWEBENCH = """
import json, sys
from unittest.mock import MagicMock
for name in ("datasets", "docker", "docker.errors", "docker.models.containers"):
    sys.modules[name] = MagicMock()
sys.modules["swebench.harness.modal_eval"] = MagicMock()
from swebench.harness.grading import get_eval_report
from swebench.harness.utils import get_predictions_from_file, load_swebench_dataset, make_test_spec
"""
HARBOR = """
import json, sys
from pathlib import Path
from harbor.models.task.task import Task
from harbor.models.trajectories import Trajectory
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """One task, whose change holds all that a patch gets wrong, and its instance."""
    home = tmp_path_factory.mktemp("exchange")
    repo = Repo(home / "app")
    base, fix = repo.commit("Start", START), repo.commit("Make f two", CHANGE)
    repo.git("remote", "add", "origin", "https://me:secret@example.invalid/us/app.git")
    (mined,) = skillbench.mine(repo.path, miner="replay", last=1, root=repo.path).tasks
    file = skillbench.export_swebench(home / "app.jsonl", images=home / "images", root=repo.path)
    found = {"task": mined, "file": file, "instance": json.loads(file.read_text())}
    return SimpleNamespace(path=repo.path, base=base, fix=fix, images=home / "images", **found)


def ask(owner, code, *arguments):
    """Run code with a format's own package, which has only the dependencies of its loaders."""
    package, needs, preamble = {
        "swebench": ("swebench==5.0.2", ["python-dotenv", "tqdm", "unidiff"], SWEBENCH),
        "harbor": ("harbor==0.26.0", ["pathspec", "pydantic", "shortuuid", "toml"], HARBOR),
    }[owner]
    python = interpreters.find("3.12").python if owner == "harbor" else sys.executable

    def install(folder):
        uv = [sys.executable, "-m", "uv", "-q", "pip", "install", "-p", python, "--target", folder]
        subprocess.run([*uv, *needs], check=True)
        subprocess.run([*uv, "--no-deps", package], check=True)

    site = EnvironmentCache().folder(["loader", package, needs, str(python)], install)
    command = [python, "-S", "-c", preamble + code, *arguments]
    return json.loads(
        subprocess.check_output(command, cwd=site, env={"HOME": site, "PYTHONPATH": site})
    )


class StandIn:
    """Follows a Dockerfile in bubblewrap. The task's own environment is its `FROM` and its pip."""

    def __init__(self, context, root, spec):
        self.root, self.workdir = root, "/"
        base = interpreters.find(spec.python)
        pins = (context / "requirements.txt").read_text().split()
        python = build(
            base, pins, spec.as_of, Sources(), Project.open(context).host(context)
        ).python
        self.pythons = [python.parent.parent, python.resolve().parent.parent]
        self.env = {"PATH": f"{python.parent}:{os.defpath}:/usr/local/bin"}
        for name in ("testbed", "opt/skillbench", "tests", "solution", "logs/verifier"):
            (root / name).mkdir(parents=True)
        for line in (context / "Dockerfile").read_text().replace("\\\n", "").splitlines():
            match shlex.split(line):
                case ["FROM", image]:
                    assert image == f"python:{spec.python}"
                case ["COPY", name, folder]:
                    shutil.copy(context / name, f"{root}{folder}")
                case ["RUN", "python", "-m", "pip", *_, "-r", file]:
                    assert Path(f"{root}{file}").read_text().split() == spec.requirements
                case ["ADD", name, folder]:
                    with tarfile.open(context / name) as archive:
                        archive.extractall(f"{root}{folder}", filter="tar")
                case ["WORKDIR", folder]:
                    self.workdir = folder
                case ["ENV", setting]:
                    name, _, value = setting.partition("=")
                    self.env[name] = value.replace("$PATH", self.env["PATH"])
                case _:
                    assert self.run(line.removeprefix("RUN ")).returncode == 0

    def run(self, script):
        command = ["bwrap", "--unshare-all", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        for folder in ["/usr", "/bin", "/lib", "/lib64", "/etc", *self.pythons]:
            command += ["--ro-bind-try", folder, folder]
        for name in ("testbed", "opt/skillbench", "tests", "solution", "logs"):
            command += ["--bind", self.root / name, f"/{name}"]
        command += ["--chdir", self.workdir, shutil.which("bash"), "-c", f"exec 2>&1; {script}"]
        return subprocess.run(command, env=self.env, stdout=subprocess.PIPE, text=True)


def checkout(app, folder):
    """A clone that has the base commit and not the fix."""
    clone = Repo(folder)
    clone.git("fetch", "-q", "--update-shallow", app.path, f"{app.base}:refs/heads/base")
    clone.git("checkout", "-q", "base")
    return clone


def save(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def diff(before, after):
    old = tree_of(before)
    return as_text_patch(old, changes_between(old, tree_of(after)))


def test_an_instances_patches_make_the_true_commit(app, tmp_path):
    clone = checkout(app, tmp_path / "clone")
    for key in ("patch", "test_patch"):
        git(clone.path, "apply", "--index", stdin=app.instance[key].encode())
    assert clone.git("write-tree") == git(app.path, "rev-parse", f"{app.fix}^{{tree}}")
    assert "tests/" not in app.instance["patch"]
    assert (app.instance["repo"], app.instance["base_commit"]) == ("us/app", app.base)


def test_swebench_loads_an_instance_and_grades_by_its_script(app, tmp_path, sandbox):
    load = "(instance,) = load_swebench_dataset(sys.argv[1]); spec = make_test_spec(instance)\n"
    script = ask("swebench", load + "print(json.dumps(spec.eval_script))", app.file)
    box = StandIn(app.images / app.task.id, tmp_path / "box", app.task.environment)
    write(box.root / "solution", {"eval.sh": script.encode()})
    write(box.root / "solution", {"patch.diff": app.instance["patch"].encode()})
    logs = [tmp_path / "without.log", tmp_path / "with.log"]
    logs[0].write_text(box.run("bash /solution/eval.sh").stdout)
    logs[1].write_text(box.run("git apply /solution/patch.diff && bash /solution/eval.sh").stdout)
    grade = """
guess = {"instance_id": spec.instance_id, "model_patch": ""}
reports = [get_eval_report(spec, guess, log, True)[spec.instance_id] for log in sys.argv[2:]]
print(json.dumps([[r["resolved"], r["tests_status"]["FAIL_TO_PASS"]["failure"]] for r in reports]))
"""
    assert ask("swebench", load + grade, app.file, *logs) == [[False, [TARGET]], [True, []]]


def test_harbor_loads_a_task_whose_reward_follows_the_fix(app, tmp_path, sandbox):
    cli(app.path, "export", "harbor", "--out", tmp_path / "harbor")
    (folder,) = (tmp_path / "harbor").iterdir()
    code = "print(json.dumps([Task.is_valid_dir(sys.argv[1]), Task(sys.argv[1]).instruction]))"
    assert ask("harbor", code, folder) == [True, app.task.statement]
    box = StandIn(folder / "environment", tmp_path / "box", app.task.environment)
    for name in ("tests", "solution"):
        shutil.copytree(folder / name, box.root / name, dirs_exist_ok=True)

    def reward(files):
        write(box.root / "testbed", files)
        box.run("rm -f /logs/verifier/*; /tests/test.sh")
        return (box.root / "logs/verifier/reward.txt").read_text()

    gutted = (OLD_TESTS + NEW_TEST).replace("== n", "!= n")
    assert reward({"conftest.py": FORGERY, "tests/test_app.py": gutted}) == "0\n"
    assert box.run("/solution/solve.sh").returncode == 0
    assert reward({}) == "1\n"
    breaks_the_old_test = "calls = iter([0, 2])\nf = lambda: next(calls)\n"
    assert reward({"src/app/__init__.py": breaks_the_old_test}) == "0\n"


def test_an_imported_task_needs_only_the_base_commit(app, tmp_path, caplog):
    clone = checkout(app, tmp_path / "clone")
    objects = sorted((clone.path / ".git").rglob("*"))
    statement = "f is wrong.\r\n" + "Very wrong. " * 500
    published = json.dumps([TARGET.split()[0], "tests/test_app.py::test_old"])  # one is cut short
    own = {"instance_id": "us__app-1", "problem_statement": statement, "FAIL_TO_PASS": published}
    file = save(
        tmp_path / "instances.jsonl",
        app.instance | own,
        app.instance | {"instance_id": "other", "base_commit": "0" * 40},
        app.instance
        | {"instance_id": "torn", "patch": app.instance["patch"].replace(" def", " x")},
    )
    imported = skillbench.import_instances(file, repo=clone.path, root=clone.path)
    assert imported.skipped == {
        "other": "the base commit is not in this clone",
        "torn": "its patches don't apply",
    }
    (made,) = imported.tasks
    assert (made.tests, made.mode) == (app.task.tests, "message")
    assert made.flags == ["targets differ from the published ones"]
    assert "published ones, in tests/test_app.py::test_old." in caplog.text
    assert made.statement == statement.replace("\r", "")
    assert sorted((clone.path / ".git").rglob("*")) == objects

    clone.git("add", ".bench")
    clone.git("commit", "-m", "Add a task")
    git(tmp_path, "-c", "core.autocrlf=true", "clone", "--no-local", clone.path, "moved")
    shutil.rmtree(clone.path)
    moved = tmp_path / "moved"
    assert Suite(moved / ".bench/tasks").load() == [made]
    again = json.loads(skillbench.export_swebench(tmp_path / "again.json", root=moved).read_text())
    assert column(again, "patch", "test_patch") == column([app.instance], "patch", "test_patch")
    assert column(rows(skillbench.score(agents=["reference"], root=moved)), "score") == [("100",)]

    save(file, app.instance | own | {"patch": diff(START, START | {"src/app/__init__.py": FIX})})
    assert "another task has that id" in cli(moved, "import", file, code=2).stdout
    assert Suite(moved / ".bench/tasks").load() == [made]


def test_a_prediction_cannot_edit_what_the_test_patch_brings(repo, tmp_path):
    start = {"app.py": BUG, "cases.py": "WANT = 1\n", "test_app.py": OLD_TESTS}
    test = "import app, cases\n\ndef test_f():\n    assert app.f() == cases.WANT\n"
    instance = {"instance_id": "a-1", "base_commit": repo.commit("Start", start)}
    instance |= {"problem_statement": "Make f two.", "patch": diff(start, start | {"app.py": FIX})}
    instance["test_patch"] = diff(start, start | {"cases.py": "WANT = 2\n", "test_app.py": test})
    skillbench.import_instances(
        save(tmp_path / "i.jsonl", instance), repo=repo.path, root=repo.path
    )
    edits = [{"cases.py": "WANT = 1  # as it was\n"}, {"cases.py": "WANT = 3\n", "app.py": FIX}]
    records = [
        {
            "instance_id": "a-1",
            "model_name_or_path": f"m{n}",
            "model_patch": diff(start, start | edit),
        }
        for n, edit in enumerate(edits)
    ]
    found = rows(
        skillbench.import_predictions(save(tmp_path / "p.jsonl", *records), root=repo.path)
    )
    assert column(found, "outcome") == [("failed",), ("passed",)]


def test_every_prediction_gets_a_row(app, tmp_path):
    def editing(text, **more):
        return diff(START, START | {"src/app/__init__.py": text} | more)

    patches = {
        "gold": (app.instance["patch"], "passed"),
        "mangled": (editing(FIX).replace("\n", "\r\n").strip(), "passed"),
        "forged": (editing(BUG, **{"conftest.py": FORGERY}), "no edit"),
        "misplaced": (editing(FIX).replace("return 1", "return 7"), "patch does not apply"),
        "prose": ("I fixed it.", "patch does not apply"),
        "null": (None, "no edit"),
    }
    records = [
        {"instance_id": app.task.id, "model_name_or_path": name, "model_patch": patch}
        for name, (patch, _) in patches.items()
    ]
    stray = {"instance_id": "unknown", "model_name_or_path": "absent", "model_patch": ""}
    done = cli(app.path, "import", save(tmp_path / "p.jsonl", *records, stray), "--out", tmp_path)
    found = {row["arm"]: row["failure_mode"] or row["outcome"] for row in rows(done)}
    assert found == {name: why for name, (_, why) in patches.items()} | {"absent": "no prediction"}
    assert {row["outcome"] for row in rows(done)} == {"passed", "failed"}
    assert "for want of a task: unknown" in done.stderr

    csv = done.stdout.splitlines()[-1]
    with pytest.raises(SkillbenchError, match="Give --arm"):
        skillbench.export_predictions(csv, tmp_path / "back.jsonl")
    code = "print(json.dumps(get_predictions_from_file(sys.argv[1], '', '')))"
    back = skillbench.export_predictions(csv, tmp_path / "back.jsonl", arm="gold")
    assert ask("swebench", code, back) == records[:1]
    forged = skillbench.export_predictions(csv, tmp_path / "forged.json", arm="forged")
    assert json.loads(forged.read_text())[0]["model_patch"] == ""


def test_harbor_reads_our_traces(tmp_path, scripted_engine):
    task(tmp_path)
    scripted_engine.replies = [call("write", path="done.txt", content="é"), "no call", FINISH]
    csv = skillbench.score(agents=["tools", "noop"], root=tmp_path)
    folder = skillbench.export_atif(csv, tmp_path / "atif")
    code = """
read = [Trajectory.model_validate_json(p.read_text()) for p in Path(sys.argv[1]).glob("*/*.json")]
print(json.dumps({t.agent.name: t.model_dump(mode="json") for t in read}))
"""
    found = ask("harbor", code, folder)
    assert (found["tools"]["extra"]["outcome"], found["noop"]["extra"]["score"]) == ("passed", 0)
    request, *steps = found["tools"]["steps"]
    assert "Do the job." in request["message"]
    calls = [step["tool_calls"][0] for step in steps]
    assert [made["function_name"] for made in calls] == ["write", "invalid", "finish"]
    assert calls[0]["arguments"] == {"path": "done.txt", "content": "é"}
    (row,) = (row for row in rows(csv) if row["agent"] == "tools")
    assert found["tools"]["final_metrics"]["total_prompt_tokens"] == int(row["prompt_tokens"])


def test_an_export_overwrites_nothing_and_names_what_it_leaves_out(app, tmp_path, caplog):
    suite = app.path / ".bench/tasks"
    for export, taken in [
        (skillbench.export_swebench, app.file),
        (skillbench.export_harbor, suite),
    ]:
        with pytest.raises(SkillbenchError, match="exists"):
            export(taken, root=app.path)
    with pytest.raises(SkillbenchError, match=r"\.jsonl"):
        skillbench.export_swebench(tmp_path / "instances.txt", root=app.path)

    task(tmp_path)
    with pytest.raises(SkillbenchError, match="only `fix` tasks"):
        skillbench.export_harbor(tmp_path / "out", root=tmp_path)
    origin = app.task.origin.model_copy(update={"repository": str(app.path)})
    jest = app.task.environment.model_copy(update={"runner": "jest"})
    reverted = origin.model_copy(update={"base": app.fix})
    for fields in [{"id": "js", "environment": jest}, {"id": "undone", "origin": reverted}]:
        Suite(tmp_path / ".bench/tasks").save(
            app.task.model_copy(update={"origin": origin} | fields)
        )
    instance = json.loads(
        skillbench.export_swebench(tmp_path / "a.jsonl", root=tmp_path).read_text()
    )
    assert (instance["instance_id"], "eval_script" in instance) == ("js", False)
    assert os.listdir(skillbench.export_harbor(tmp_path / "out", root=tmp_path)) == ["undone"]
    assert all(f"({name})" in caplog.text for name in ("job", "js", "undone"))


RECORD = {"instance_id": "a", "model_patch": "x\u2028y"}


@pytest.mark.quick
@pytest.mark.parametrize(
    "data",
    [
        f"\ufeff\r\n{json.dumps(RECORD, ensure_ascii=False)}\r\n\r\n".encode(),
        json.dumps([RECORD], indent=2).encode("utf-16"),
        json.dumps({"a": {"model_patch": "x\u2028y"}}).encode(),
    ],
    ids=["lines", "list", "keyed"],
)
def test_records_are_read_in_every_shape(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert [record for _, record in records_in(tmp_path / "file")] == [RECORD]
    assert contents_of(tmp_path / "file") == "predictions"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[]", "no records"),
        (json.dumps(RECORD) + '\n{"instance', "cut short.*line 2"),
        ("[" * 100_000, "nested too deeply"),
        ("[1]", "record 1 is not a JSON object"),
        ('{"instance_id": "a"}', "missing key `model_patch`"),
        (json.dumps([RECORD, RECORD | {"model_patch": ""}]), "second patch for a"),
        (json.dumps(RECORD), "Import their instances first"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_by_its_fault(app, tmp_path, text, complaint):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(SkillbenchError, match=complaint):
        skillbench.import_predictions(tmp_path / "p.json", out=tmp_path / "out", root=app.path)
    assert not (tmp_path / "out").exists()


@pytest.mark.quick
def test_a_patch_may_rename_but_not_leave_its_tree():
    tree = tree_of({"a b": "text\n"})
    rename = "diff --git a/a b b/c\nsimilarity index 100%\nrename from a b\nrename to c\n"
    assert overlay(tree, changes_of(rename, tree)) == {"c": tree["a b"]}
    with pytest.raises(BadPatch):
        changes_of("--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n", tree)


PIECES = [b"a", b"\n", b"\r\n", b" ", b"\0", b"\xe9", "\u2028é".encode(), b"-- a", b"\\"]
TREES = st.dictionaries(
    st.sampled_from(["a", "a/b", "c d", "é\t.py", '"q"', "-x b/y", "new\nline"]),
    st.builds(
        Blob.of,
        st.lists(st.sampled_from(PIECES), max_size=6).map(b"".join),
        st.sampled_from([FILE, EXECUTABLE]),
    ),
    max_size=4,
).filter(lambda tree: not {"a", "a/b"} <= tree.keys())


@settings(max_examples=25)
@given(TREES, TREES)
def test_any_change_survives_as_text(tmp_path_factory, old, new):
    patch, folder = as_text_patch(old, changes_between(old, new)), tmp_path_factory.mktemp("tree")
    assert overlay(old, changes_of(patch, old)) == new
    write_tree(old, folder)
    git(folder, "apply", "--allow-empty", stdin=patch.encode())
    assert not read_changes(new, folder)
