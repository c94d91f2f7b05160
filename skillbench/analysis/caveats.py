"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator

import pandas as pd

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
        yield "Some tasks changed between runs. Different versions of a task are not paired."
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
                "where the model never ran. Raise --context to judge the skill itself."
            )
    if related := int((trials["regression_scope"] == "related").sum()):
        yield f"In {count(related, 'trial')}, only related tests checked for breakage."
    if (trials["sandbox"] == "none").any():
        yield "Some trials ran with no sandbox."
    if any(group.facts["agent"] == "edit" and group.facts["skills"] for group in groups):
        yield (
            "The `edit` agent has no tools, so it can't show what a skill about process does, "
            "such as planning, running tests or searching the code."
        )
