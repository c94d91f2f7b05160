"""What release 2e6018e stored must go on opening, gating, regrading and resuming.

If one of these tests fails, users' files have stopped working. Fix the code, and leave the
fixtures alone: see fixtures/format-1/README.md.
"""

import json
import platform
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

import skillbench
from skillbench import SkillbenchError

from helpers import Repo, cli, column, git, rows, traces
from scripted import says, scripted

FIXTURES = Path(__file__).parent / "fixtures/format-1"
WRITTEN_IN = "/tmp/project"

FIX, MESSAGE_FIX, MERGED_FIX = "fix-203e532c80", "fix-0b65724365", "fix-c8d3e1bd87-revert"
OTHER_KINDS = ["review-203e532c80", "test-203e532c80", "refactor-d40d359c7d"]
IMPORTED, WRITTEN = "shop__shop-1", "greet"
SKILL = "skills/careful"

# The arguments of `score` that make each stored run again, by the run's label.
SCORED = {
    "controls": {"agents": ["reference", "noop"]},
    "edit": {"tasks": [FIX], "skills": [SKILL], "fix_bits": True},
    "kinds": {"tasks": OTHER_KINDS},
    "repair": {"tasks": [MERGED_FIX], "repair": True},
    "tools": {
        "tasks": [WRITTEN],
        "agents": ["tools", "brief.agent.md"],
        "skills": [SKILL],
        "arms": ["tools/careful", "brief/none"],
    },
    "command": {
        "tasks": [IMPORTED],
        "agent_cmd": "sed s/10/12/ shop/units.py > new && mv new shop/units.py",
    },
    "bits": {"skills": [SKILL], "arms": ["careful"], "fix_bits_only": True, "variants": 0},
}
GATED = [*SCORED, "predictions"]
RUNS = [*GATED, "cut", "harnesses"]

TRIAL = ["task_id", "arm", "repeat"]
VERDICT = ["outcome", "score", "failure_mode"]
HASHES = ["task_sha256", "model_sha256", "agent_sha256", "skills_sha256", "fix_bits_sha256"]
# A pin's hash covers the engine's version, and a judge is known by its pin.
OF_THE_ENGINE = ["engine", "pin_sha256", "judge_sha256", "judge_check"]
SETUP = [*HASHES, *OF_THE_ENGINE, "backend"]
# The first release imposed these on a harness, even on an endpoint.
IMPOSED = {"temperature": 0, "max_tokens": 1024}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy of the stored project, with its git history, as the current folder."""
    root = shutil.copytree(FIXTURES / "project", tmp_path.resolve() / "project")
    git(Repo(root).path, "fast-import", stdin=(FIXTURES / "history.txt").read_bytes())
    git(root, "reset", "--hard")
    for path in [*root.glob("*/*/run.json"), root / "vscode/trial.json"]:
        path.write_text(path.read_text().replace(WRITTEN_IN, str(root)))
    monkeypatch.chdir(root)
    return root


@pytest.fixture(scope="module")
def foreign():
    """The columns that can't be as stored, since this machine has another engine or back end."""
    import llama_cpp

    stored = rows(stored_run(FIXTURES / "project", "edit"))[0]
    columns = set()
    if stored["engine"] != f"llama-cpp-python {version('llama-cpp-python')}":
        columns.update(OF_THE_ENGINE)
    if stored["backend"] != f"cpu-{platform.machine()}" or llama_cpp.llama_supports_gpu_offload():
        columns.add("backend")
    return columns


def stored_run(project, label):
    (csv,) = project.glob(f"results/*Z-{label}.csv")
    return csv


def gate(csv, label):
    """Hold a run to the baseline that was recorded from the stored run `label`."""
    baseline = None if label == "controls" else f".bench/baselines/{label}.json"
    return skillbench.gate(csv, baseline=baseline, max_bits_growth=5 if label == "bits" else None)


def cells(found, names, without=()):
    """The named cells of each row, by its trial."""
    kept = [name for name in names if name not in without]
    # The release did not record whether a judge's answers count.
    found = [row | {"judge_check": row["judge_check"].removesuffix("-unscored")} for row in found]
    return {
        trial: {name: row[name] for name in kept}
        for trial, row in zip(column(found, *TRIAL), found, strict=True)
    }


def first_prompts(csv):
    """Later prompts quote the model's replies, which may differ on another processor."""
    return {
        (trace["task_id"], trace["arm"]): trace["turns"][0]["prompt"]
        for trace in traces(csv)
        if trace["turns"]
    }


@pytest.mark.quick
def test_every_task_opens(project):
    tasks = sorted(path.name for path in (project / ".bench/tasks").iterdir())
    assert sorted(line.split()[0] for line in skillbench.show().splitlines()) == tasks
    for task in tasks:
        assert "\n+" in skillbench.show(task), "its solution is not shown"


@pytest.mark.quick
def test_a_reverted_fix_leaves_later_changes_to_its_file_alone(project):
    lines = skillbench.show(MERGED_FIX).splitlines()
    assert [line for line in lines if line.startswith(("-  ", "+  "))] == [
        "-    return count >= 0",
        "+    return count > 0",
    ]


@pytest.mark.quick
@pytest.mark.parametrize("label", RUNS)
def test_a_run_opens_whole(project, label):
    csv = stored_run(project, label)
    stored, loaded = rows(csv), skillbench.load(csv)
    assert set(stored[0]) <= set(loaded.columns)
    names = ["task_id", "arm", "outcome", "trial_id", *SETUP]
    assert list(loaded[names].itertuples(index=False, name=None)) == column(stored, *names)
    assert {arm.arm for arm in skillbench.compare([csv]).arms} == {row["arm"] for row in stored}

    assert len(skillbench.show(run=csv).splitlines()) == len(stored)
    for (task, arm), prompt in first_prompts(csv).items():
        assert prompt.strip() in skillbench.show(task, run=csv, arm=arm)


def test_one_report_holds_every_run(project):
    cli(project, "report", "results", "--out", "all.html")
    page = (project / "all.html").read_text()
    for task in (project / ".bench/tasks").iterdir():
        assert task.name in page
    assert "return count // 12" in page, "the patches are left out"


@pytest.mark.quick
@pytest.mark.parametrize("label", GATED)
def test_a_stored_run_passes_its_baseline(project, label):
    result = gate(stored_run(project, label), label)
    assert result.status == "passed", result
    assert not any(arm.changed for arm in result.arms)


@pytest.mark.quick
def test_a_stored_baseline_catches_a_drop(project):
    csv = stored_run(project, "controls")
    csv.write_text(csv.read_text().replace(",passed,100,", ",failed,0,", 1))
    assert gate(csv, "controls").status == "regression"


@pytest.mark.parametrize("label", SCORED)
def test_a_fresh_run_has_the_stored_setup_and_passes_the_baseline(project, foreign, label):
    stored = stored_run(project, label)
    fresh = skillbench.score(**SCORED[label], no_cache=True, out="fresh")
    old, new = [row for row in rows(stored) if not row["variant"]], rows(fresh)
    is_newer = any(row["model"] for row in old)  # the versions of `edit` and `tools` have risen
    changed = foreign | ({"agent_sha256", "fix_bits_sha256"} if is_newer else set())
    assert cells(new, SETUP, without=changed) == cells(old, SETUP, without=changed)
    assert is_newer or first_prompts(fresh) == first_prompts(stored)
    for before, now in zip(old, new, strict=True):
        if not before["model"]:
            assert column([now], *VERDICT) == column([before], *VERDICT)

    result = gate(fresh, label)
    if any(row[name] for row in old for name in foreign):
        assert result.status == "not comparable", result
    elif is_newer:
        assert result.status == ("not comparable" if label == "bits" else "passed"), result
        assert label == "bits" or all("harness" in arm.changed for arm in result.arms)
    else:
        assert result.status == "passed", result
        assert not any(arm.changed for arm in result.arms)
        together = skillbench.compare([stored, fresh])
        assert {arm.arm for arm in together.arms} == {row["arm"] for row in old}


def test_predictions_imported_again_are_the_same_trials(project):
    stored = stored_run(project, "predictions")
    fresh = skillbench.import_predictions("predictions.jsonl", tasks=[IMPORTED], out="fresh")
    names = [*SETUP, *VERDICT, "trial_id", "output_sha256"]
    assert cells(rows(fresh), names) == cells(rows(stored), names)
    assert gate(fresh, "predictions").status == "passed"


def test_outside_harnesses_have_the_stored_setup_but_for_their_version(project, foreign):
    stored = rows(stored_run(project, "harnesses"))
    with scripted() as model:
        model.replies = [says("Done.")]
        agents = [row["agent"] for row in stored]
        given = {"agents": agents, "models": [model.model], "context": 8192, **IMPOSED}
        fresh = skillbench.score(tasks=[WRITTEN], out="fresh", **given)
    # The model is an endpoint, so only the judge depends on this machine's engine.
    names, changed = (
        [*SETUP, *VERDICT],
        {"agent_sha256"} | foreign & {"judge_sha256", "judge_check"},
    )
    assert cells(rows(fresh), names, changed) == cells(stored, names, changed)


def test_a_vscode_trial_keeps_its_hashes_and_can_be_set_up_again(project, tmp_path):
    stored = json.loads((project / "vscode/trial.json").read_text())
    given = {"port": 0, "context": 32768, **IMPOSED}
    with scripted() as model, skillbench.serve(model.model, **given) as server:
        setup = skillbench.vscode(
            tasks=[IMPORTED], skills=[SKILL], endpoint=server.url, folder=tmp_path / "trials"
        )
        _, with_skill = (launcher.with_name("trial.json") for launcher in setup.launchers)
        fresh = json.loads(with_skill.read_text())
        for name in ("setup_sha256", "skills_sha256", "pin_sha256"):
            assert fresh[name] == stored[name], name

        with_skill.write_text(json.dumps(stored | {"endpoint": server.url}))
        assert skillbench.vscode(again=with_skill.parent).csv == Path(stored["csv"])


@pytest.mark.parametrize("label", [label for label in RUNS if label != "bits"])
def test_regrading_gives_the_stored_verdicts(project, foreign, label):
    """A task whose statement or starting tree had moved would give `task changed`."""
    stored = stored_run(project, label)
    again = skillbench.regrade(stored, out="fresh")
    names = [*SETUP, *VERDICT, "trial_id", "output_sha256", "output_tokens", "fix_bits"]
    of_the_judge = foreign & {"judge_sha256", "judge_check"}
    assert cells(rows(again), names, of_the_judge) == cells(rows(stored), names, of_the_judge)


def test_a_run_that_was_cut_short_is_not_finished_by_another_version_of_its_agent(project):
    csv = stored_run(project, "cut")
    before = csv.read_bytes()
    with pytest.raises(SkillbenchError, match=r"can't be resumed.*agent"):
        skillbench.score(resume=csv)
    assert csv.read_bytes() == before


def test_a_run_that_lacks_its_last_trial_is_finished(project):
    csv = stored_run(project, "controls")
    *done, last = rows(csv)
    csv.write_bytes(b"".join(csv.read_bytes().splitlines(keepends=True)[:-1]))
    cli(project, "score", "--resume", csv)
    *kept, added = rows(csv)
    assert all(old.items() <= new.items() for old, new in zip(done, kept, strict=True))
    assert column([added], "task_id", "arm", *VERDICT) == column([last], "task_id", "arm", *VERDICT)
