"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator

import pandas as pd

from skillbench.analysis.behaviour import pickups
from skillbench.analysis.grouping import TASK, Group
from skillbench.text import count

CONTROLS = ("reference", "noop")


def caveats(groups: list[Group], paired: bool) -> Iterator[str]:
    trials = pd.concat([group.trials for group in groups])
    scored = trials[trials["outcome"] != "error"]
    if scored.empty:
        yield "Nothing was measured: every trial ended in an error. See the `detail` column."
        return
    if crashes := int((trials["failure_mode"] == "agent command failed").sum()):
        yield (
            f"The agent's command failed without an edit in {count(crashes, 'trial')}, which score "
            "zero. If it lacked the network, a path or a variable, open those under `[agent]`."
        )
    elif set(scored[~scored["agent"].isin(CONTROLS)]["score"]) == {0}:
        yield (
            "Every arm scored zero: this suite is too hard for this model, so the run says "
            "nothing about skills. Try a larger model, or mine more commits for smaller tasks."
        )
    if errors := len(trials) - len(scored):
        yield f"{count(errors, 'trial')} ended in an error, and no score counts them."
    if (trials["failure_mode"] == "stale task").any():
        yield "Some tasks no longer validate. `skillbench check` marks them, to be left out."
    if len({frozenset(group.by_task().index) for group in groups}) > 1:
        yield "The arms were not scored on the same tasks, so compare only their paired results."
    if len(trials.drop_duplicates(TASK)) > trials["task_id"].nunique():
        yield "Some tasks, or their judge, changed between runs. Different versions are not paired."
    for group in groups:
        if len(group.files) > 1:
            yield f"{group.label} is the same in {len(group.files)} runs, which count as repeats."
    if len(groups) > 1 and not paired:
        yield "To pair these arms task by task, name the one to compare with: --against ARM."
    for group in groups:
        overflows = int((group.trials["failure_mode"] == "prompt too long").sum())
        if group.facts["skills"] and overflows:
            yield (
                f"{group.label} overflowed the context in {count(overflows, 'trial')}, "
                "which the model could not finish. Raise --context to judge the skill itself."
            )
    yield from _unloaded(groups)
    yield from _judges(scored)
    if related := int((trials["regression_scope"] == "related").sum()):
        yield f"In {count(related, 'trial')}, only related tests checked for breakage."
    if (trials["sandbox"] == "none").any():
        yield "Some trials ran with no sandbox."
    if any("edit" in group.facts["agent"].split("+") and group.facts["skills"] for group in groups):
        yield (
            "The `edit` agent has no tools, so it can't show what a skill about process does, "
            "such as planning, running tests or searching the code. `--agent tools` can."
        )


def _unloaded(groups: list[Group]) -> Iterator[str]:
    for group in groups:
        found = [] if group.label_of("variant_of") else list(pickups(group))
        if found and not any(pickup.loaded for pickup in found):
            yield (
                f"{group.label} never loaded a skill, so this says nothing about what is in one. "
                "--force-skills loads them up front."
            )


def _judges(scored: pd.DataFrame) -> Iterator[str]:
    problems = {
        "chance": "did no better than chance on examples with known answers. Don't trust",
        "unchecked": "has not been through `skillbench check-judge`. Nothing vouches for",
    }
    for standing, problem in problems.items():
        judged = scored[scored["judge_check"] == standing]
        for judge, tasks in judged.groupby("judge")["task_id"].nunique().items():
            yield f"The judge, {judge}, {problem} its part in the score of {count(tasks, 'task')}."
