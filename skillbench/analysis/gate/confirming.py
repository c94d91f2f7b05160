"""What to run again before the gate fails, and how the new scores count."""

from statistics import median_low

from skillbench.analysis.gate.baseline import ArmRecord
from skillbench.analysis.gate.drops import Scores
from skillbench.analysis.gate.ruling import ArmRuling

RERUNS = 3  # at least, of a sampled task


def suspects(base: ArmRecord, ruling: ArmRuling) -> list[str]:
    """For a drop in the whole suite that is every task.

    Giving only those that fell another chance would raise the score, even after a real drop.
    """
    if base.is_exact:
        return [task.task_id for task in ruling.fallen if ruling.failed or task.failed]
    return [task.task_id for task in ruling.tasks if ruling.failed or task.failed]


def second_scores(base: ArmRecord, scores: Scores) -> Scores:
    """All count. But where any drop fails, one bad formatting mustn't: the median does."""
    return {name: [median_low(own)] for name, own in scores.items()} if base.is_exact else scores
