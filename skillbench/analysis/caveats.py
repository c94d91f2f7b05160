"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from skillbench.analysis.behaviour import pickups
from skillbench.analysis.cells import GRADED
from skillbench.analysis.changes import differences_between
from skillbench.analysis.copies import superseded
from skillbench.analysis.fix_bits import BitsPair
from skillbench.analysis.grouping import TASK, Group
from skillbench.analysis.matching import Match
from skillbench.analysis.noise import CONTROLS
from skillbench.analysis.pairing import Pair
from skillbench.text import count, some

MAX_RUNS = 4  # among more than this, what differs is said only of pairs


def caveats(
    rows: pd.DataFrame,
    groups: list[Group],
    matches: Sequence[Match],
    pairs: Sequence[Pair],
    bits: Sequence[BitsPair],
) -> Iterator[str]:
    trials = rows[~superseded(rows)]
    columns = ["outcome", "agent", "kind", "score", "judge", "judge_check", "task_id"]
    scored = trials.loc[trials["outcome"].isin(GRADED), columns]
    errors, has_bits = int((trials["outcome"] == "error").sum()), rows["fix_bits"].notna().any()
    if scored.empty and not has_bits:
        why = "every trial ended in an error" if errors == len(trials) else "no row has a figure"
        yield f"Nothing was measured: {why}. See the `detail` column."
        return
    is_unpinned = trials["pinned"].str.lower() == "false"
    if crashes := int((trials["failure_mode"] == "agent command failed").sum()):
        yield (
            f"The agent's command failed without an edit in {count(crashes, 'trial')}, which score "
            "zero. If it lacked the network, a path or a variable, open those under `[agent]`."
        )
    elif set(scored[~scored["agent"].isin(CONTROLS)]["score"]) == {0}:
        yield (
            "Every arm scored zero: this suite is too hard for this model, so the scores say "
            "nothing about skills. Try a larger model, or mine more commits for smaller tasks."
        )
        could = scored["kind"].isin(["fix", ""]) & (scored["agent"] == "edit")
        if not has_bits and (could & ~is_unpinned[scored.index]).any():
            yield (
                "`skillbench score --fix-bits-only` can still tell arms apart, and runs no tests: "
                "it measures how surprised the model is by each true fix."
            )
    if errors:
        yield f"{count(errors, 'trial')} ended in an error, and no score counts them."
    if unpinned := sorted(set(trials.loc[is_unpinned, "model"])):
        yield f"Not pinned, and so may differ from one run to the next: {some(unpinned)}."
    stale = trials.loc[trials["failure_mode"] == "stale task", "kind"]
    if (stale == "written").any():
        yield "Some hand-written tasks fail their own solution. The `detail` column says where."
    if (stale != "written").any():
        yield "Some tasks no longer validate. `skillbench check` marks them, to be left out."
    if len({frozenset(group.by_task.index) for group in groups if not group.is_quick}) > 1:
        yield "The arms were not scored on the same tasks, so compare only their paired results."
    if len(trials[TASK].drop_duplicates()) > trials["task_id"].nunique():
        yield "Some tasks, or their judge, changed between runs. Different versions are not paired."
    for group in groups:
        if (runs := len(group.trials[["file", "run"]].drop_duplicates())) > 1:
            yield f"{group.label} is the same in {runs} runs, which count as repeats."
    yield from _copies(matches)
    if has_bits:
        yield from _proxy(matches, bits)
    if len(groups) > 1 and not matches:
        yield "To pair these arms task by task, name the one to compare with: --against ARM."
    for group in groups:
        overflows = int((group.trials["failure_mode"] == "prompt too long").sum())
        if group.facts["skills"] and overflows:
            yield (
                f"{group.label} overflowed the context in {count(overflows, 'trial')}, "
                "which the model could not finish. Raise --context to judge the skill itself."
            )
    paired = {(pair.arm, pair.against): pair.differs_in for pair in bits}
    yield from _confounds(rows, paired | {(p.arm, p.against): p.differs_in for p in pairs})
    yield from _unloaded(groups)
    yield from _judges(scored)
    if related := int((trials["regression_scope"] == "related").sum()):
        yield f"In {count(related, 'trial')}, only related tests checked for breakage."
    if ((trials["sandbox"] == "none") & (trials["outcome"] != "ungraded")).any():
        yield "Some trials ran with no sandbox."
    if any("edit" in group.facts["agent"].split("+") and group.facts["skills"] for group in groups):
        yield (
            "The `edit` agent has no tools, so it can't show what a skill about process does, "
            "such as planning, running tests or searching the code. `--agent tools` can."
        )


def _copies(matches: Sequence[Match]) -> Iterator[str]:
    for arm, base in matches:
        if shared := len(set(arm.trials["trial_id"]) & set(base.trials["trial_id"]) - {""}):
            yield (
                f"{arm.label} and {base.label} share {count(shared, 'trial')}, run once and "
                "copied, so their agreement says nothing about noise. --no-cache runs them again."
            )


def _proxy(matches: Sequence[Match], bits: Sequence[BitsPair]) -> Iterator[str]:
    yield (
        "fix_bits is a proxy, and no pass rate. Any text in a prompt can move it, so judge a "
        "skill against its --placebo."
    )
    paired = {(pair.arm, pair.against): pair.tasks for pair in bits}
    for arm, base in matches:
        most = max(len(side.bits.groupby(TASK)) for side in (arm, base))
        if unpaired := most - paired.get((arm.label, base.label), 0):
            yield (
                f"{arm.label} and {base.label} have no fix_bits to pair on {unpaired} of "
                f"{count(most, 'task')}. A skill that overflows the context is one cause."
            )


def _confounds(
    trials: pd.DataFrame, pairs: Mapping[tuple[str, str], tuple[str, ...]]
) -> Iterator[str]:
    sides = [(*names, facets) for names, facets in pairs.items() if facets != ("skills",)]
    if not pairs and 1 < trials["file"].nunique() <= MAX_RUNS:
        runs = ((Path(str(file)).name, rows) for file, rows in trials.groupby("file", sort=False))
        sides = [(a, b, tuple(differences_between(x, y))) for (a, x), (b, y) in pairwise(runs)]
    for one, other, facets in sides:
        if len(facets) == 1:
            yield f"{one} and {other} differ only in: {facets[0]}."
        elif facets:
            yield (
                f"{one} and {other} differ in: {', '.join(facets)}. That is more than one thing, "
                "so no one of them can take the credit or the blame."
            )


def _unloaded(groups: list[Group]) -> Iterator[str]:
    for group in groups:
        found = [] if group.first("variant_of") else list(pickups(group))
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
