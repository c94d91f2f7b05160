"""`gate`: hold a run to the baseline, and if asked, run its suspects again before it fails."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from skillbench.analysis.gate.baseline import ArmRecord, Baseline, one_run
from skillbench.analysis.gate.confirming import RERUNS, second_scores, suspects
from skillbench.analysis.gate.decision import GateCheck, Limits
from skillbench.analysis.gate.drops import Scores
from skillbench.analysis.gate.outputs import FORMATS
from skillbench.analysis.gate.ruling import ArmRuling, Gate
from skillbench.analysis.grouping import Group, group_arms
from skillbench.analysis.noise import spread_of
from skillbench.commands.score import rerun
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import COLUMNS
from skillbench.storage import write_bytes
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)


@explained()
def gate(
    csv: StrPath,
    *,
    baseline: StrPath | None = None,
    arm: str | None = None,
    threshold: float = 3,
    max_errors: float = 10,
    max_token_growth: float | None = None,
    max_time_growth: float | None = None,
    max_call_growth: float | None = None,
    max_bits_growth: float | None = None,
    confirm: bool = False,
    markdown: StrPath | None = None,
    junit: StrPath | None = None,
    svg: StrPath | None = None,
    root: StrPath = ".",
) -> Gate:
    """The result is true only if the gate passed. `threshold` is in points, and limits in percent.

    `markdown`, `junit` and `svg` are files to write, whatever the result.
    """
    csv, root = Path(csv), Path(root)
    given = {"threshold": threshold, "max_errors": max_errors, "max_token_growth": max_token_growth}
    given |= {"max_time_growth": max_time_growth, "max_call_growth": max_call_growth}
    given |= {"max_bits_growth": max_bits_growth}
    limits, accepted = Limits.parse(given, "gate"), Path(baseline or root / BASELINE)
    outputs = {"markdown": markdown, "junit": junit, "svg": svg}
    written = {Path(path).resolve() for path in outputs.values() if path}
    if written & {csv.resolve(), accepted.resolve()}:
        raise SkillbenchError("An output would replace the run or the baseline. Name another file.")
    is_blank = csv.is_file() and not csv.stat().st_size
    trials, good = (
        pd.DataFrame(columns=COLUMNS) if is_blank else one_run(csv),
        Baseline.load(accepted),
    )
    if not good.variants:  # then other formatting would be held against the run alone
        trials = trials[trials["variant"] == ""]
    check = GateCheck(good, trials, limits, arm)
    result = check.decide()
    if confirm and result.status == "regression":
        reruns = {
            base.arm: _second_opinion(csv, base, group, ruling, root)
            for (base, group), ruling in zip(check.cases(), result.arms, strict=True)
            if group and ruling.tasks and suspects(base, ruling)
        }
        result = replace(check, reruns=reruns).decide()
    for name, path in outputs.items():
        if path:
            write_bytes(Path(path), FORMATS[name](result).encode())
    return result


def _second_opinion(
    csv: Path, base: ArmRecord, group: Group, ruling: ArmRuling, root: Path
) -> Scores:
    """A greedy model would only repeat itself, so it gets other formatting as well as seeds."""
    first, tasks = spread_of(group), suspects(base, ruling)
    how = "other formatting" if first.greedy else "other seeds"
    log.info("Running %s of %s again, with %s.", count(len(tasks), "task"), ruling.arm, how)
    repeats = 1 if first.greedy else max(RERUNS, *map(len, first.scores.values()))
    is_confined = "none" not in set(group.trials["sandbox"])
    again = rerun(csv, ruling.arm, tasks, repeats, first.greedy, is_confined, root)
    (second,) = group_arms(one_run(again))
    return {} if second.scored.empty else second_scores(base, spread_of(second).scores)
