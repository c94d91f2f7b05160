"""`vscode`: write a folder for each trial, and the CSV that their hooks will fill."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from skillbench.activity import activity
from skillbench.agents.external.custom import CustomAgent
from skillbench.config import SERVE_PORT, SUITE
from skillbench.errors import SkillbenchError, TrialError, explained
from skillbench.integrations.exports import require_free
from skillbench.integrations.otel.grading import LOCK_SECONDS, ServedModel
from skillbench.integrations.vscode.profile import DEFAULT_AGENT, LAUNCHER, setup_sha256
from skillbench.integrations.vscode.trial import TrialFolder, TrialSpec, skills_sha256
from skillbench.project import Project
from skillbench.runs.options import IMPORTED, Options
from skillbench.runs.prepare import OpenedTask, TaskSetup
from skillbench.runs.results import Results
from skillbench.runs.run import Run
from skillbench.runs.selection import choose_tasks, without_own_skills, without_quoted_fixes
from skillbench.skills.sets import NONE, SkillSet, skill_sets_for
from skillbench.storage import cache_dir, digest
from skillbench.tasks.suite import Task
from skillbench.text import StrPath, listed

log = logging.getLogger(__name__)

MAX_TRIALS = 500  # each is a copy of the tree, and is started by hand
MIN_PROMPT_TOKENS = 12_000  # VS Code's first prompt takes over half of this


@dataclass(frozen=True)
class VSCodeTrials:
    csv: Path
    launchers: dict[Path, str]  # the script that opens each trial, and the trial's title


@explained()
def vscode(
    suite: StrPath | None = None,
    *,
    tasks: Sequence[str] = (),
    skills: Sequence[StrPath] = (),
    agent: StrPath | None = None,
    repeats: int | None = None,
    endpoint: str | None = None,
    judge: StrPath | None = None,
    python: str | None = None,
    folder: StrPath | None = None,
    out: StrPath | None = None,
    again: StrPath | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> VSCodeTrials:
    """Set up each task for VS Code, with no skill and with each of `skills`, under `folder`.

    `endpoint` is a running `serve`, and `agent` a custom agent's file. `again` is instead the
    folder of one trial that has no verdict, to be put back as it was at first.
    """
    if again:
        others = [suite, tasks, skills, agent, repeats, endpoint, judge, python, folder, out]
        if any(others) or require_sandbox:
            raise SkillbenchError("--again sets a trial up as it was. Leave out the other options.")
        return _set_up_again(TrialFolder.at(Path(again)))

    root = Path(root).resolve()
    given = {
        "suite": str(Path(suite or root / SUITE).resolve()),
        "tasks": listed(tasks),
        "skills": [str(Path(skill).absolute()) for skill in listed(skills)],
        "agents": IMPORTED,
        "repeats": 1 if repeats is None else repeats,
        "judge": judge and str(judge),
        "python": python,
    }
    options = Options.parse(given, "vscode")
    skill_sets = [SkillSet(), *skill_sets_for(options.skills)]
    custom = CustomAgent.load(Path(agent)) if agent else DEFAULT_AGENT
    project = Project.open(root, options.suite, out, python=python, require_sandbox=require_sandbox)
    chosen = choose_tasks(project.suite, options, None)
    chosen = without_quoted_fixes(without_own_skills(chosen, skill_sets))
    if len(chosen) * len(skill_sets) * options.repeats > MAX_TRIALS:
        raise SkillbenchError(f"That is over {MAX_TRIALS} trials. Choose some with --task.")
    if folder:
        _require_outside(Path(folder).resolve(), root)
    served = _served_model(endpoint or f"http://127.0.0.1:{SERVE_PORT}/v1")

    max_steps = project.config.agent.max_steps
    run = Run(project, options, chosen)
    opened_tasks = [(task, _prepare(project, task)) for task in chosen]
    options = options.model_copy(update={"max_steps": max_steps})
    manifest = run.manifest([], with_judge=False).model_copy(update={"options": options})
    with closing(Results.create(project.out, f"vscode-{served.id}", manifest)) as results:
        csv = results.path

    # The model sees its workspace's path, so the path must not name the task or the arm.
    home = Path(folder or cache_dir() / "vscode" / digest(str(csv))[:8]).resolve()
    launchers = {}
    trials = product(options.all_repeats, opened_tasks, skill_sets)
    for number, (repeat, (task, opened), skill_set) in enumerate(trials, start=1):
        spec = TrialSpec(
            csv=str(csv),
            root=str(root),
            task_id=task.id,
            arm=skill_set.label or NONE,
            repeat=repeat,
            skills_sha256=skills_sha256(skill_set),
            agent_fields=dict(custom.fields),
            agent_body=custom.body,
            max_steps=max_steps,
            setup_sha256=setup_sha256(custom, max_steps),
            endpoint=served.url,
            pin_sha256=served.columns["pin_sha256"],
            require_sandbox=require_sandbox,
        )
        trial = TrialFolder(home / str(number), spec)
        trial.build(task, skill_set, opened, served)
        launchers[trial.folder / LAUNCHER] = trial.title
    return VSCodeTrials(csv, launchers)


def _set_up_again(trial: TrialFolder) -> VSCodeTrials:
    spec, plan = trial.spec, trial.plan()
    with closing(Results(Path(spec.csv), LOCK_SECONDS)) as results:
        row = results.rows().get((spec.task_id, spec.arm, spec.repeat))
    if row and row["outcome"] != "error":
        raise SkillbenchError(f"{trial.title} has its verdict, which stands: {row['outcome']}.")
    opened = _prepare(plan.run.project, plan.task)
    trial.clear()
    trial.build(plan.task, plan.skill_set, opened, plan.served)
    return VSCodeTrials(results.path, {trial.folder / LAUNCHER: trial.title})


def _served_model(url: str) -> ServedModel:
    served = ServedModel.at(url)
    if (prompt_tokens := served.context - served.max_tokens) < MIN_PROMPT_TOKENS:
        raise SkillbenchError(
            f"VS Code needs {MIN_PROMPT_TOKENS:,} tokens for its prompts, and the model has "
            f"{prompt_tokens:,}. Give `skillbench serve` a larger --context."
        )
    return served


def _prepare(project: Project, task: Task) -> OpenedTask:
    """A task is checked now, so that nobody spends time on one that can't be graded."""
    try:
        with activity(f"{task.id}: checking the task"):
            return TaskSetup(task, project).prepare()
    except TrialError as error:
        raise SkillbenchError(f"{task.id} can't be set up: {error}") from error


def _require_outside(folder: Path, root: Path) -> None:
    require_free(folder)
    if folder.is_relative_to(root):
        raise SkillbenchError(
            f"{folder} is inside {root}, where the agent would find the answers. Choose another."
        )
