"""`gate`: hold a run to the baseline, and if asked, run its suspects again before it fails."""

import logging
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from skillbench.analysis.gating.baseline import ArmRecord, Baseline, arms_of_one_run
from skillbench.analysis.gating.decision import Hearing, Limits, Reruns
from skillbench.analysis.gating.outputs import FORMATS
from skillbench.analysis.gating.ruling import ArmRuling, Gate
from skillbench.analysis.noise import is_greedy
from skillbench.config import BASELINE
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.run import rerun
from skillbench.storage import write_bytes
from skillbench.text import StrPath, count

log = logging.getLogger(__name__)

RERUNS = 3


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
    limits, accepted = Limits.parse(given, "gate"), Path(baseline or root / BASELINE)
    outputs = {"markdown": markdown, "junit": junit, "svg": svg}
    if any(
        path and Path(path).resolve() in (csv.resolve(), accepted.resolve())
        for path in outputs.values()
    ):
        raise SkillbenchError("An output would replace the run or the baseline. Name another file.")
    groups = [] if csv.is_file() and not csv.stat().st_size else arms_of_one_run(csv)
    hearing = Hearing(Baseline.load(accepted), groups, limits, arm)
    result = hearing.decide()
    if confirm and result.status == "regression":
        cleared = {
            base.arm: _recovered(csv, base, ruling, is_greedy(group.scored), limits, root)
            for (base, group), ruling in zip(hearing.cases, result.arms, strict=True)
            if group and (ruling.failed or any(task.failed for task in ruling.tasks))
        }
        result = replace(hearing, cleared=cleared).decide()
    for name, path in outputs.items():
        if path:
            write_bytes(Path(path), FORMATS[name](result).encode())
    return result


def _recovered(
    csv: Path, base: ArmRecord, ruling: ArmRuling, greedy: bool, limits: Limits, root: Path
) -> Reruns:
    """The suspects that come back to their baseline, with their new scores.

    A greedy model would only repeat itself, so it gets other formatting. Then one success is
    enough, since it shows that a harmless edit undoes the drop.
    """
    suspects = [task.task_id for task in ruling.fallen if ruling.failed or task.failed]
    how = "other formatting" if greedy else "other seeds"
    log.info("Running %s of %s again, with %s.", count(len(suspects), "task"), ruling.arm, how)
    (group,) = arms_of_one_run(rerun(csv, ruling.arm, suspects, RERUNS, greedy, root))
    found = {}
    for name, own in group.scored.groupby("task_id")["score"]:
        scores, old = [float(own.max())] if greedy else list(map(float, own)), base.tasks[str(name)]
        if old.score - fmean(scores) <= limits.threshold:
            found[str(name)] = scores
    return found
