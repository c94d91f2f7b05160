"""Have `fix_bits` grown by more than the limit, and more than chance explains?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from skillbench.analysis.fix_bits import bit_changes
from skillbench.analysis.gate.baseline import ArmRecord
from skillbench.analysis.gate.ruling import BitsRuling
from skillbench.text import count, some

ALPHA = 0.025  # one-sided, and apart from the scores' chance of a false alarm


@dataclass(frozen=True)
class BitsCase:
    base: ArmRecord
    run: ArmRecord
    commits: Mapping[str, str]  # by task
    arms: int  # which share the chance of a false alarm

    @cached_property
    def figures(self) -> pd.DataFrame:
        """A row for each task and formatting that both sides have."""
        rows = [
            (name, variant, self.commits[name], was, task.fix_bits[variant])
            for name, task in self.run.tasks.items()
            for variant, was in self.base.tasks[name].fix_bits.items()
            if variant in task.fix_bits
        ]
        return pd.DataFrame(rows, columns=["task_id", "variant", "commit", "was", "now"])

    @property
    def unchecked(self) -> list[str]:
        return sorted(_measured(self.base) - set(self.figures["task_id"]))

    def obstacles(self, max_errors: float) -> Iterator[str]:
        sides = {"baseline": self.base, "run": self.run}
        versions = {side.setup.get("fix_bits_sha256") for side in sides.values()} - {None}
        if lacking := [name for name, side in sides.items() if not _measured(side)]:
            yield f"There is a limit on fix_bits, but the {lacking[0]} has none. Use --fix-bits."
        elif len(versions) > 1:
            yield "The baseline's fix_bits were measured in another way. Record a new baseline."
        elif 100 * len(lost := self.unchecked) > max_errors * len(_measured(self.base)):
            yield f"The run has no fix_bits for {count(len(lost), 'task')}: {some(lost)}."
        elif 0.5 ** (clusters := len(bit_changes(self._tasks).sums)) > ALPHA / self.arms:
            yield (
                f"With fix_bits from {count(clusters, 'commit')}, no growth could be told from "
                "chance. Mine more tasks."
            )

    def rule(self, limit: float) -> BitsRuling:
        """`limit` is a percentage."""
        tasks = self._tasks
        was, now = map(float, tasks[["was", "now"]].mean())
        allowed = max(was * limit / 100, _dead_band(self.base))
        p_value = bit_changes(tasks).chance_of_rising
        is_large = now - was > allowed + 1e-9
        return BitsRuling(
            tasks=len(tasks),
            was=was,
            now=now,
            allowed=allowed,
            p_value=p_value,
            failed=is_large and p_value <= ALPHA / self.arms,
            unchecked=self.unchecked,
        )

    @cached_property
    def _tasks(self) -> pd.DataFrame:
        return self.figures.groupby("task_id").agg(
            {"was": "mean", "now": "mean", "commit": "first"}
        )


def _measured(arm: ArmRecord) -> set[str]:
    return {name for name, task in arm.tasks.items() if task.fix_bits}


def _dead_band(base: ArmRecord) -> float:
    """The furthest that one formatting rose above their mean."""
    table = pd.DataFrame([task.fix_bits for task in base.tasks.values() if task.fix_bits])
    return float(table.sub(table.mean(axis=1), axis=0).fillna(0).mean().max())
