"""Score a run: check it, open its CSV and its executor, and work through its trials."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.runs.arms import Arm, ArmPlan
from skillbench.runs.billing import Billing
from skillbench.runs.cache import TrialCache
from skillbench.runs.fit import require_room_for_skills
from skillbench.runs.jobs import jobs_for, side_by_side
from skillbench.runs.local import TrialExecutor, local_executor
from skillbench.runs.queue import Backends, TrialQueue
from skillbench.runs.results import Results
from skillbench.runs.rules import warn_of_edit
from skillbench.runs.run import Run
from skillbench.runs.selection import log_notes
from skillbench.runs.sitting import open_sitting

OpenExecutor = Callable[[Run, Sequence[Arm]], AbstractContextManager[TrialExecutor]]


def score_run(
    run: Run,
    plan: ArmPlan,
    label: str | None = None,
    resume: Path | None = None,
    cluster: OpenExecutor | None = None,
) -> Path:
    """Run every arm on every task that fits in the budgets, and return the path of the CSV."""
    cache = TrialCache()
    arms = plan.build(run)
    manifest = run.manifest([arm.columns() for arm in arms])
    if run.earlier and (difference := run.earlier.difference(manifest)):
        raise SkillbenchError(
            f"{resume} can't be resumed: {difference}. Undo that, or start a new run."
        )
    require_room_for_skills(run, arms)
    billing, jobs = Billing(run, arms), 1 if cluster else jobs_for(run, arms)
    billing.probe()
    open_executor = cluster or (partial(side_by_side, jobs) if jobs > 1 else local_executor)
    with ExitStack() as last, ExitStack() as stack:
        # The executor opens first, so that a cluster that can't work leaves no CSV. It also closes
        # first, since it may still have rows to deliver.
        executor = stack.enter_context(open_executor(run, arms))
        if resume:
            results = Results(resume.resolve())
        else:
            results = Results.create(run.project.out, label or _label(arms), manifest)
        last.enter_context(closing(results))
        log_notes(run.tasks, plan.skill_sets)
        if editors := [arm for arm in arms if arm.agent.name == "edit"]:
            warn_of_edit(run.rules, [arm.skill_set for arm in editors], run.tasks)
        backends = Backends(results)
        if not cluster:  # a cluster's shows only with its first row
            for arm in arms:
                backends.require(arm.name, arm.columns().get("backend", ""))
        with open_sitting(results.folder) as sitting:
            queue = TrialQueue(run, arms, results, cache, backends, sitting, billing, jobs)
            if jobs > 1:
                last.callback(queue.sort_rows)
            queue.work_through(executor)
    return results.path


def _label(arms: Sequence[Arm]) -> str:
    """For the CSV's name: the models or agents, and then the skills."""
    solvers = [arm.columns().get("model", arm.agent.name) for arm in arms]
    skill_sets = (arm.skill_set for arm in arms)
    skills = [each.label for each in skill_sets if each.skills and not each.variant_of]
    return "-".join(dict.fromkeys([*solvers, *skills]))
