"""Whether one arm takes more tokens or time than another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from skillbench.analysis.arms import Match
from skillbench.analysis.metrics import SECONDS, TOKENS, MetricPair, PairedTasks, compare_pairs
from skillbench.analysis.statistics import MIN_CLUSTERS
from skillbench.analysis.verdicts import MORE_TOKENS, interval_text

CostVerdict = Literal["more", "fewer", "no difference", "can't tell yet"]


@dataclass(frozen=True, kw_only=True)
class CostPair(MetricPair):
    """`arm` against another, in the tokens or the seconds of one trial."""

    cost: str
    was: float
    now: float
    verdict: CostVerdict

    @property
    def growth(self) -> float:
        return self.now / self.was - 1

    @property
    def digits(self) -> int:
        return int(self.cost == SECONDS.column)

    @property
    def evidence(self) -> str:
        """As in "17% more tokens (+48 to +60 a trial)"."""
        interval = interval_text(self.low, self.high, self.digits)
        return f"{abs(self.growth):.0%} {self.verdict} {self.cost} ({interval} a trial)"


def cost_verdicts(matches: Sequence[Match]) -> list[CostPair]:
    """For each match and each cost that it records, corrected together."""
    paired = [
        PairedTasks(metric, arm, base)
        for arm, base in matches
        for metric in (TOKENS, SECONDS)
        if metric is TOKENS or _were_timed_together((arm, base))
    ]
    paired = [each for each in paired if each.tasks["was"].any()]
    return list(map(_verdict, compare_pairs(paired), paired))


def _were_timed_together(match: Match) -> bool:
    """Arms take turns on each task, so within a sitting the machine's load favours neither."""
    arm, base = match
    if not all(side.scored["sitting"].ne("").all() for side in match):
        return arm.runs == base.runs and not any(side.scored["cached"].any() for side in match)
    sittings = [side.scored.groupby("task_id")["sitting"].agg(frozenset) for side in match]
    own, others = sittings[0].align(sittings[1], join="inner")
    return own.equals(others)


def _verdict(figures: MetricPair, paired: PairedTasks) -> CostPair:
    was, now = map(float, paired.tasks[["was", "now"]].mean())
    low, high = figures.low, figures.high
    verdict: CostVerdict = "can't tell yet"
    if low is not None and high is not None and figures.clusters >= MIN_CLUSTERS:
        if not low <= 0 <= high:
            verdict = "more" if low > 0 else "fewer"
        elif max(-low, high) < MORE_TOKENS * was:
            verdict = "no difference"
    return CostPair(**vars(figures), cost=paired.metric.column, was=was, now=now, verdict=verdict)
