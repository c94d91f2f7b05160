"""The notes under a comparison: what a reader must know before trusting it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from skillbench.analysis.arms import TASK, ArmTrials, Match, failure_modes, tasks_in, what_differs
from skillbench.analysis.behaviour import pickups
from skillbench.analysis.doubts import is_error, is_partly_tested, is_suspect
from skillbench.analysis.load import GRADED, superseded
from skillbench.analysis.mix import plural
from skillbench.analysis.verdicts import BitsPair, Pair
from skillbench.runs.options import CONTROLS
from skillbench.text import count, some

MAX_RUNS = 4  # with no pairs, up to this many runs are told what differs between them
_COMPARED = ("model", "harness", "skills")  # the parts of a set-up that people mean to compare


class Remark(str):
    """A note that is good to know. Any other is a warning, which bears on trust in the verdict."""


def omissions(variant_rows: int, twins: Sequence[Sequence[str]]) -> Iterator[str]:
    if variant_rows:
        trials = count(variant_rows, "trial")
        yield Remark(f"Left out: {trials} in formatting that only some arms had.")
    if twins:
        names = some([" = ".join(same) for same in twins])
        yield Remark(
            f"Counted as one piece of evidence, being the same change under several ids: {names}."
        )


def caveats(
    rows: pd.DataFrame,
    arms: list[ArmTrials],
    matches: Sequence[Match],
    pairs: Sequence[Pair],
    bits: Sequence[BitsPair],
) -> Iterator[str]:
    trials, has_bits = rows[~superseded(rows)], bool(rows["fix_bits"].notna().any())
    if not has_bits and not trials["outcome"].isin(GRADED).any():
        why = "every trial ended in an error" if is_error(trials).all() else "no row has a figure"
        yield f"Nothing was measured: {why}. See the `detail` column."
        return
    yield from _on_errors(trials)
    if unpinned := sorted(set(trials.loc[trials["pinned"].str.lower() == "false", "model"])):
        yield f"Not pinned, and so may differ from one run to the next: {some(unpinned)}."
    yield from _on_pairing(trials, arms, matches)
    yield from _on_fix_bits(matches, bits) if has_bits else _on_zeros(trials)
    if len(arms) > 1 and not matches:
        yield "To pair these arms task by task, name one: `skillbench compare CSV --against ARM`."
    yield from _on_overflows(arms)
    yield from _on_confounds(rows, [*bits, *pairs])
    yield from _on_unloaded_skills(arms)
    yield from _on_grading(trials)
    yield from _on_suspect_passes(arms)
    yield from _on_disagreements(pairs)
    yield from _on_process_skills(arms, pairs)


def _on_process_skills(arms: list[ArmTrials], pairs: Sequence[Pair]) -> Iterator[str]:
    """A warning where a verdict says that a skill does nothing, and otherwise a remark."""
    skilled = {a.label for a in arms if "edit" in a.setup["agent"].split("+") and a.setup["skills"]}
    note = (
        "The `edit` agent has no tools, so it can't show what a skill about process does, "
        "such as planning, running tests or searching the code. `--agent tools` can."
    )
    no_effect = ("costs more for no gain", "no difference")
    if any(pair.verdict in no_effect and skilled & {pair.arm, pair.against} for pair in pairs):
        yield note
    elif skilled:
        yield Remark(note)


def _on_disagreements(pairs: Sequence[Pair]) -> Iterator[str]:
    for pair in pairs:
        if parts := [f"{x:+.1f} on {plural(sort)}" for sort, x in pair.disagreement.items()]:
            yield (
                f"The sorts of task disagree about {pair.arm} against {pair.against}: "
                f"{', '.join(parts)}. The verdict holds only for this mix."
            )


def _on_errors(trials: pd.DataFrame) -> Iterator[str]:
    errors = trials[is_error(trials)]
    is_stale = errors["failure_mode"] == "stale task"
    if len(errors):
        modes = some([mode for mode in failure_modes(errors) if mode != "error"], 3)
        why = f" ({modes})" if modes else ""
        remedy = "" if is_stale.all() else " `skillbench score --resume CSV` tries them again."
        trials_lost = count(len(errors), "trial")
        yield f"{trials_lost} ended in an error{why}, and no score counts them.{remedy}"
    if (errors.loc[is_stale, "kind"] == "written").any():
        yield "Some hand-written tasks fail their own solution. The `detail` column says where."
    if (errors.loc[is_stale, "kind"] != "written").any():
        yield "Some tasks no longer validate. `skillbench check` marks them, to be left out."
    if crashes := int((trials["failure_mode"] == "agent command failed").sum()):
        yield (
            f"The agent's command failed without an edit in {count(crashes, 'trial')}, which score "
            "zero. If it lacked the network, a path or a variable, open those under `[agent]`."
        )


def _on_zeros(trials: pd.DataFrame) -> Iterator[str]:
    scored = trials[trials["outcome"].isin(GRADED) & ~trials["agent"].isin(CONTROLS)]
    is_edit = scored["kind"].isin(["fix", ""]) & (scored["agent"] == "edit")
    if not scored["score"].any() and (is_edit & (scored["pinned"].str.lower() != "false")).any():
        yield Remark(
            "Every arm scored zero. `skillbench score --fix-bits-only` can still tell them apart, "
            "and runs no tests: it measures how surprised the model is by each true fix."
        )


def _on_pairing(
    trials: pd.DataFrame, arms: list[ArmTrials], matches: Sequence[Match]
) -> Iterator[str]:
    if len({frozenset(arm.by_task.index) for arm in arms if not arm.is_bits_only}) > 1:
        yield "The arms were not scored on the same tasks, so compare only their paired results."
    for arm, base in matches:
        lone = tasks_in(arm.trials) ^ tasks_in(base.trials)
        if lone and not (arm.is_bits_only or base.is_bits_only):
            tasks = count(len({task_id for task_id, *_ in lone}), "task")
            pair = f"{arm.label} against {base.label}"
            yield Remark(f"Left out of {pair}: {tasks} that only one ran.")
    if len(tasks_in(trials)) > trials["task_id"].nunique():
        yield "Some tasks, or their judge, changed between runs. Different versions are not paired."
    for arm in arms:
        if (runs := len(arm.trials[["file", "run"]].drop_duplicates())) > 1:
            yield Remark(f"{arm.label} is the same in {runs} runs, which count as repeats.")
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
    differences = {  # a pair rests only on the tasks that both arms have
        (pair.arm, pair.against): tuple(part for part in pair.differs_in if part != "tasks")
        for pair in pairs
    }
    found = [(*names, parts) for names, parts in differences.items() if parts != ("skills",)]
    if not pairs and 1 < rows["file"].nunique() <= MAX_RUNS:
        runs = ((Path(str(file)).name, run) for file, run in rows.groupby("file", sort=False))
        for (name, run), (next_name, next_run) in pairwise(runs):
            found.append((name, next_name, what_differs(run, next_run)))
    for one, other, parts in found:
        if len(parts) == 1:
            note = f"{one} and {other} differ only in: {parts[0]}."
            yield Remark(note) if parts[0] in _COMPARED else note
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
        yield Remark("Some trials ran with no sandbox.")


def _on_suspect_passes(arms: list[ArmTrials]) -> Iterator[str]:
    suspects = {arm.label: arm.trials.loc[is_suspect(arm.trials), "task_id"] for arm in arms}
    if tallies := [f"{len(own):,} in {arm}" for arm, own in suspects.items() if len(own)]:
        tasks = some(list(dict.fromkeys(task for own in suspects.values() for task in own)), 3)
        yield (
            f"Some passes are suspect, and seem to game the tests: {some(tallies)}. "
            f"`skillbench show` has the edits, under {tasks}."
        )
