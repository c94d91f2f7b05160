"""Which of a run's arms answers to each of the baseline's, and whether the two can be compared."""

from collections.abc import Iterator

import pandas as pd

from skillbench.analysis.changes import differences, setup_of
from skillbench.analysis.gate.baseline import SETTINGS, ArmRecord, Baseline
from skillbench.analysis.grouping import IDENTITY, VERSION, Group
from skillbench.text import count, some

PIN = ("model", "engine", "back end", "model settings")


def counterpart(base: ArmRecord, baseline: Baseline, trials: pd.DataFrame) -> Group | None:
    """The arm with the same model, agent and skills, or failing that, the same name.

    It has only the baseline's tasks, since a new one may have gone to another agent.
    """
    arms = dict(list(trials[trials["task_id"].isin(base.tasks.keys())].groupby("arm")))

    def is_like(setup: dict[str, str]) -> bool:
        return all(setup.get(fact, "") == base.setup.get(fact, "") for fact in IDENTITY)

    alike = [name for name, rows in arms.items() if is_like(dict(setup_of(rows)))]
    has_identity = any(map(base.setup.get, IDENTITY))
    is_unique = sum(is_like(arm.setup) for arm in baseline.arms) == len(alike) == 1
    name = alike[0] if has_identity and is_unique else base.arm
    if name not in arms:
        return None
    setup, rows = setup_of(arms[name]), arms[name]
    facts = {fact: setup[fact] for fact in (*IDENTITY, *VERSION)}
    return Group(str(name), str(name), facts, [(rows["file"].iloc[0], rows["run"].iloc[0])], [rows])


def why_absent(base: ArmRecord, group: Group | None, trials: pd.DataFrame) -> str:
    if trials.empty:
        return "The run holds no trials."
    if group and group.is_quick:
        return "The run has neither scores nor fix_bits."
    if group:
        return f"Every trial ended in an error, such as: {group.first('failure_mode') or '?'}."
    if not trials["task_id"].isin(base.tasks.keys()).any():
        return f"The run has none of the baseline's tasks: {some(list(base.tasks))}."
    wanted = ", ".join(f"{fact} {base.setup[fact]}" for fact in IDENTITY if fact in base.setup)
    found = some(list(trials["arm"].unique()))
    return f"The run has no arm like this{wanted and f' ({wanted})'}. It has: {found}."


def obstacles(base: ArmRecord, run: ArmRecord, group: Group) -> Iterator[str]:
    if pin := _pin_differences(base, run):
        yield f"The pin differs in: {', '.join(pin)}. Restore it, or record a new baseline."
    if missing := sorted(base.tasks.keys() - set(group.rows["task_id"])):
        yield (
            f"The run lacks {count(len(missing), 'task')}: {some(missing)}. "
            "`skillbench score --baseline` runs them all."
        )
    for field, what in (("sha256", "changed"), ("judge_sha256", "got another judge")):
        edited = [
            name
            for name, task in run.tasks.items()
            if len({getattr(task, field), getattr(base.tasks[name], field)} - {""}) > 1
        ]
        if edited:
            yield f"{count(len(edited), 'task')} {what}: {some(edited)}. Record a new baseline."


def losses(base: ArmRecord, run: ArmRecord, group: Group, max_errors: float) -> Iterator[str]:
    """Errors that leave too little of the score to judge."""
    trials, errors = len(group.trials), len(group.trials) - len(group.scored)
    unscored = sorted(set(group.trials["task_id"]) - run.tasks.keys())
    at_stake = sum(base.tasks[name].score for name in unscored) / len(base.tasks)
    if 100 * errors > max_errors * trials:
        yield f"Too many trials ended in an error: {errors} of {trials}."
    elif 100 * at_stake > max_errors * base.score + 1e-6:
        yield f"Too much of the baseline's score is in tasks with only errors: {some(unscored)}."


def _pin_differences(base: ArmRecord, run: ArmRecord) -> list[str]:
    old, new = base.setup, run.setup
    found = [facet for facet in differences(old, new) if facet in PIN]
    found += [name for name in SETTINGS if len({old.get(name), new.get(name)} - {None}) > 1]
    # A CSV may lack the columns. But one that names its agent and no model had none.
    if "agent" in old and "agent" in new and ("model" in old) != ("model" in new):
        found.insert(0, "model")
    return found
