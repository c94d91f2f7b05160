"""The notes under a comparison: what a reader must know before trusting it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from skillbench.analysis.arms import TASK, ArmTrials, Match, tasks_in, what_differs
from skillbench.analysis.behaviour import pickups
from skillbench.analysis.doubts import is_partly_tested, is_suspect
from skillbench.analysis.load import GRADED, superseded
from skillbench.analysis.verdicts import BitsPair, Pair
from skillbench.runs.options import CONTROLS
from skillbench.text import count, some

MAX_RUNS = 4  # with no pairs, up to this many runs are told what differs between them


def omissions(variant_rows: int, twins: Sequence[Sequence[str]]) -> Iterator[str]:
    if variant_rows:
        yield f"Left out: {count(variant_rows, 'trial')} in formatting that only some arms had."
    if twins:
        names = some([" = ".join(same) for same in twins])
        yield f"Counted as one piece of evidence, being the same change under several ids: {names}."


def caveats(
    rows: pd.DataFrame,
    arms: list[ArmTrials],
    matches: Sequence[Match],
    pairs: Sequence[Pair],
    bits: Sequence[BitsPair],
) -> Iterator[str]:
    trials, has_bits = rows[~superseded(rows)], bool(rows["fix_bits"].notna().any())
    if not has_bits and not trials["outcome"].isin(GRADED).any():
        all_errors = (trials["outcome"] == "error").all()
        why = "every trial ended in an error" if all_errors else "no row has a figure"
        yield f"Nothing was measured: {why}. See the `detail` column."
        return
    yield from _on_zeros(trials, has_bits)
    yield from _on_errors_and_pins(trials)
    yield from _on_pairing(trials, arms, matches)
    if has_bits:
        yield from _on_fix_bits(matches, bits)
    if len(arms) > 1 and not matches:
        yield "To pair these arms task by task, name the one to compare with: --against ARM."
    yield from _on_overflows(arms)
    yield from _on_confounds(rows, [*bits, *pairs])
    yield from _on_unloaded_skills(arms)
    yield from _on_grading(trials)
    yield from _on_suspect_passes(arms)
    if any("edit" in arm.setup["agent"].split("+") and arm.setup["skills"] for arm in arms):
        yield (
            "The `edit` agent has no tools, so it can't show what a skill about process does, "
            "such as planning, running tests or searching the code. `--agent tools` can."
        )


def _on_zeros(trials: pd.DataFrame, has_bits: bool) -> Iterator[str]:
    scored = trials.loc[trials["outcome"].isin(GRADED), ["agent", "kind", "score", "pinned"]]
    if crashes := int((trials["failure_mode"] == "agent command failed").sum()):
        yield (
            f"The agent's command failed without an edit in {count(crashes, 'trial')}, which score "
            "zero. If it lacked the network, a path or a variable, open those under `[agent]`."
        )
    elif set(scored.loc[~scored["agent"].isin(CONTROLS), "score"]) == {0}:
        yield (
            "Every arm scored zero: this suite is too hard for this model, so the scores say "
            "nothing about skills. Try a larger model, or mine more commits for smaller tasks."
        )
        is_edit = scored["kind"].isin(["fix", ""]) & (scored["agent"] == "edit")
        if not has_bits and (is_edit & (scored["pinned"].str.lower() != "false")).any():
            yield (
                "`skillbench score --fix-bits-only` can still tell arms apart, and runs no tests: "
                "it measures how surprised the model is by each true fix."
            )


def _on_errors_and_pins(trials: pd.DataFrame) -> Iterator[str]:
    if errors := int((trials["outcome"] == "error").sum()):
        yield f"{count(errors, 'trial')} ended in an error, and no score counts them."
    if unpinned := sorted(set(trials.loc[trials["pinned"].str.lower() == "false", "model"])):
        yield f"Not pinned, and so may differ from one run to the next: {some(unpinned)}."
    stale = trials.loc[trials["failure_mode"] == "stale task", "kind"]
    if (stale == "written").any():
        yield "Some hand-written tasks fail their own solution. The `detail` column says where."
    if (stale != "written").any():
        yield "Some tasks no longer validate. `skillbench check` marks them, to be left out."


def _on_pairing(
    trials: pd.DataFrame, arms: list[ArmTrials], matches: Sequence[Match]
) -> Iterator[str]:
    if len({frozenset(arm.by_task.index) for arm in arms if not arm.is_bits_only}) > 1:
        yield "The arms were not scored on the same tasks, so compare only their paired results."
    for arm, base in matches:
        lone = tasks_in(arm.trials) ^ tasks_in(base.trials)
        if lone and not (arm.is_bits_only or base.is_bits_only):
            tasks = count(len({task_id for task_id, *_ in lone}), "task")
            yield f"Left out of {arm.label} against {base.label}: {tasks} that only one ran."
    if len(tasks_in(trials)) > trials["task_id"].nunique():
        yield "Some tasks, or their judge, changed between runs. Different versions are not paired."
    for arm in arms:
        if (runs := len(arm.trials[["file", "run"]].drop_duplicates())) > 1:
            yield f"{arm.label} is the same in {runs} runs, which count as repeats."
    for arm, base in matches:
        if shared := len(set(arm.trials["trial_id"]) & set(base.trials["trial_id"]) - {""}):
            yield (
                f"{arm.label} and {base.label} share {count(shared, 'trial')}, run once and "
                "copied, so their agreement says nothing about noise. --no-cache runs them again."
            )


def _on_fix_bits(matches: Sequence[Match], bits: Sequence[BitsPair]) -> Iterator[str]:
    yield (
        "fix_bits is a proxy, and no pass rate. Any text in a prompt can move it, so judge a "
        "skill against its --placebo."
    )
    paired = {(pair.arm, pair.against): pair.tasks for pair in bits}
    for arm, base in matches:
        measured = max(len(side.bits.groupby(TASK)) for side in (arm, base))
        if unpaired := measured - paired.get((arm.label, base.label), 0):
            yield (
                f"{arm.label} and {base.label} have no fix_bits to pair on {unpaired} of "
                f"{count(measured, 'task')}. A skill that overflows the context is one cause."
            )


def _on_overflows(arms: list[ArmTrials]) -> Iterator[str]:
    for arm in arms:
        overflows = int((arm.trials["failure_mode"] == "prompt too long").sum())
        if arm.setup["skills"] and overflows:
            yield (
                f"{arm.label} overflowed the context in {count(overflows, 'trial')}, "
                "which the model could not finish. Raise --context to judge the skill itself."
            )


def _on_confounds(rows: pd.DataFrame, pairs: Sequence[Pair | BitsPair]) -> Iterator[str]:
    """What differs within each pair, unless it is just the skills. With no pairs, between runs."""
    differences = {(pair.arm, pair.against): pair.differs_in for pair in pairs}
    found = [(*names, parts) for names, parts in differences.items() if parts != ("skills",)]
    if not pairs and 1 < rows["file"].nunique() <= MAX_RUNS:
        runs = ((Path(str(file)).name, run) for file, run in rows.groupby("file", sort=False))
        for (name, run), (next_name, next_run) in pairwise(runs):
            found.append((name, next_name, what_differs(run, next_run)))
    for one, other, parts in found:
        if len(parts) == 1:
            yield f"{one} and {other} differ only in: {parts[0]}."
        elif parts:
            yield (
                f"{one} and {other} differ in: {', '.join(parts)}. That is more than one thing, "
                "so no one of them can take the credit or the blame."
            )


def _on_unloaded_skills(arms: list[ArmTrials]) -> Iterator[str]:
    for arm in arms:
        loads = [pickup.loaded for pickup in pickups(arm)]
        if loads and not any(loads) and not arm.first("variant_of"):
            yield (
                f"{arm.label} never loaded a skill, so this says nothing about what is in one. "
                "--force-skills loads them up front."
            )


def _on_grading(trials: pd.DataFrame) -> Iterator[str]:
    problems = {
        "chance": "did no better than chance on examples with known answers. Don't trust",
        "unchecked": "has not been through `skillbench check-judge`. Nothing vouches for",
    }
    for status, problem in problems.items():
        judged = trials[trials["outcome"].isin(GRADED) & (trials["judge_check"] == status)]
        for judge, tasks in judged.groupby("judge")["task_id"].nunique().items():
            who = f"The judge, {judge}," if judge else "The judge"
            yield f"{who} {problem} its part in the score of {count(tasks, 'task')}."
    if related := int(is_partly_tested(trials).sum()):
        yield (
            f"In {count(related, 'trial')}, only related tests checked for breakage. "
            "A larger `tests.suite_timeout` lets the whole suite run."
        )
    if ((trials["sandbox"] == "none") & (trials["outcome"] != "ungraded")).any():
        yield "Some trials ran with no sandbox."


def _on_suspect_passes(arms: list[ArmTrials]) -> Iterator[str]:
    for arm in arms:
        if not (suspects := arm.trials[is_suspect(arm.trials)]).empty:
            yield (
                f"{arm.label} has suspect passes, which seem to game the tests: {len(suspects):,}, "
                f"in {some(list(suspects['task_id'].unique()))}. `skillbench show` has the edits."
            )
