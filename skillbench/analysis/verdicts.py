"""What the figures of a pair of arms mean: for the score, and for `fix_bits`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from skillbench.analysis.arms import ArmTrials, Match, what_differs
from skillbench.analysis.behaviour import ToolSequenceChange, tool_sequence_changes
from skillbench.analysis.doubts import is_error, is_guessed, is_partly_tested, is_suspect
from skillbench.analysis.metrics import (
    FIX_BITS,
    SCORE,
    SECONDS,
    TOKENS,
    MetricPair,
    PairedTasks,
    compare_pairs,
    share_of,
)
from skillbench.analysis.mix import mix_text
from skillbench.analysis.statistics import SIGNIFICANCE
from skillbench.text import count

NEGLIGIBLE = 5  # points: a smaller difference isn't worth more tasks
NO_GAIN = 2  # points, for the difference itself
NO_LARGE_GAIN = 15  # points, for the ends of its interval
MORE_TOKENS = 0.1  # the growth from which an arm costs more

Verdict = Literal[
    "helps",
    "hurts",
    "costs more for no gain",
    "no difference",
    "can't tell yet",
    "no task in common",
]

_OF_SKILLS = {"helps": "helps", "hurts": "hurts", "no difference": "makes no difference above"}
_OF_MODELS = {"helps": "is better", "hurts": "is worse", "no difference": "is as good, to within"}


@dataclass(frozen=True, kw_only=True)
class Pair(MetricPair):
    """`arm` against another, in points of score."""

    detectable: float | None = None  # None if there are too few tasks to detect anything
    tasks_needed: int | None = None
    token_growth: float | None = None  # as a share
    time_growth: float | None = None
    differs_in: tuple[str, ...]
    habits: tuple[ToolSequenceChange, ...] = ()
    verdict: Verdict = "no task in common"
    summary: str = ""
    mix: dict[str, int]  # the `tasks`, by their sort
    sittings: int = 1  # after each of which there could have been a verdict
    disagreement: dict[str, float] = field(default_factory=dict)  # each sort's difference, if so


@dataclass(frozen=True, kw_only=True)
class BitsPair:
    """`arm` against another, in bits for each byte of the true fix. Fewer are better.

    It repeats the fields of `MetricPair`, since the JSON and the table have them in this order.
    """

    arm: str
    against: str
    tasks: int
    clusters: int
    was: float
    now: float
    difference: float
    low: float | None  # None with one cluster
    high: float | None
    wins: int
    losses: int
    ties: int
    differs_in: tuple[str, ...]
    p_value: float
    p_adjusted: float
    direction: Literal["lower", "higher", "can't tell yet"] = "can't tell yet"
    summary: str = ""
    mix: dict[str, int]
    sittings: int = 1


def score_verdicts(matches: Sequence[Match]) -> list[Pair]:
    """One for each match, in order."""
    pairs = honest = _score_verdicts(matches)
    if any(is_suspect(arm.trials).any() for match in matches for arm in match):
        honest = _score_verdicts([(_honest(arm), _honest(base)) for arm, base in matches])
    return [
        replace(pair, summary=" ".join([pair.summary, *_on_passes(match, pair, without)]))
        for match, pair, without in zip(matches, pairs, honest, strict=True)
    ]


def _honest(arm: ArmTrials) -> ArmTrials:
    return arm.assuming(0, is_suspect(arm.trials))


def _on_passes(match: Match, pair: Pair, honest: Pair) -> Iterator[str]:
    """`honest` is the pair as it would be if its suspect passes had failed."""
    if honest.verdict != pair.verdict:
        suspects = ", ".join(f"{is_suspect(arm.trials).sum()} in {arm.label}" for arm in match)
        yield (
            f"This rests on suspect passes, which seem to game the tests ({suspects}). "
            f'If those failed, it would be "{honest.verdict}".'
        )
    if partly := sum(int(is_partly_tested(arm.trials).sum()) for arm in match):
        yield f"Only related tests checked {partly:,} of the passes, which may have broken others."


def _score_verdicts(matches: Sequence[Match]) -> list[Pair]:
    paired = [PairedTasks(SCORE, arm, base) for arm, base in matches]
    return [
        _score_verdict(figures, scores, share_of(paired))
        for figures, scores in zip(compare_pairs(paired), paired, strict=True)
    ]


def _disagreement(scores: PairedTasks) -> dict[str, float]:
    """Sorts of task clearly disagree if some two of their intervals have no point in common."""
    if len(scores.mix) < 2 or len(scores.possible) > 1:  # unknown scores could explain it
        return {}
    sorts = scores.by_sort
    intervals = (each.interval(each.p_value < SIGNIFICANCE) for each in sorts.values())
    lows, highs = zip(*filter(None, intervals), strict=True)
    return {sort: each.mean for sort, each in sorts.items()} if max(lows) > min(highs) else {}


def _score_verdict(figures: MetricPair, scores: PairedTasks, alpha: float) -> Pair:
    arm, base = scores.arm, scores.base
    pair = Pair(**vars(figures), differs_in=what_differs(arm.trials, base.trials), mix=scores.mix)
    difference, low, high = pair.difference, pair.low, pair.high
    if difference is None or low is None or high is None:
        return replace(pair, summary=f"{pair.arm} and {pair.against} share no task.")

    tokens = PairedTasks(TOKENS, arm, base)
    pair = replace(
        pair,
        detectable=scores.detectable(alpha),
        sittings=len(scores.looks) or 1,
        disagreement=_disagreement(scores),
        token_growth=tokens.growth,
        time_growth=PairedTasks(SECONDS, arm, base).growth,
        habits=tool_sequence_changes(arm, base),
        verdict="can't tell yet",
    )
    words = _OF_MODELS if "model" in pair.differs_in else _OF_SKILLS
    unsure = f"Can't tell yet whether {pair.arm} {words['helps']}"
    evidence = _evidence(pair, digits=1, end_digits=0, unit="points")
    costs_more = (tokens.growth or 0) >= MORE_TOKENS and tokens.differences.p_value < SIGNIFICANCE
    if costs_more:
        evidence += f", with {tokens.growth:.0%} more tokens"
    values = scores.tasks[["was", "now"]].to_numpy()

    if not low <= 0 <= high:
        verdict: Verdict = "helps" if low > 0 else "hurts"
        return replace(pair, verdict=verdict, summary=f"{pair.arm} {words[verdict]}: {evidence}.")
    unknowns = " ".join(_on_unknowns(arm, base))
    if ((values == 0).all() or (values == 100).all()) and not unknowns:
        both = "passed" if values.any() else "scored zero on"
        advice = f"Both {both} every task, so other tasks are needed."
        return replace(pair, summary=f"{unsure}: {evidence}. {advice}")
    if costs_more and difference <= NO_GAIN and high < NO_LARGE_GAIN:
        summary = f"{pair.arm} costs more for {no_gain_above(high)}: {evidence}."
        return replace(pair, verdict="costs more for no gain", summary=summary)
    if max(-low, high) < NEGLIGIBLE:
        most = count(math.ceil(max(-low, high)), "point")
        summary = f"{pair.arm} {words['no difference']} {most}: {evidence}."
        return replace(pair, verdict="no difference", summary=summary)
    if is_guessed(arm.trials).any() or is_guessed(base.trials).any():
        return replace(pair, summary=f"{unsure}: {evidence}. {unknowns}")

    sought = max(abs(difference), NEGLIGIBLE)
    needed = scores.tasks_needed(sought, alpha)
    advice = f"It would take about {needed:,} tasks to show a true {sought:.0f} points."
    if pair.p_adjusted < SIGNIFICANCE:
        advice = (
            f"That is beyond chance, but one task that went the other way could undo it. {advice}"
        )
    if unknowns and scores.differences.p_value < scores.looks.level(alpha):  # they stand in the way
        return replace(pair, summary=f"{unsure}: {evidence}. {unknowns}")
    summary = f"{unsure}: {evidence}. {advice} {unknowns}".rstrip()
    return replace(pair, tasks_needed=needed, summary=summary)


def _on_unknowns(*arms: ArmTrials) -> Iterator[str]:
    if errors := sum(int((arm.unknown & is_error(arm.trials)).sum()) for arm in arms):
        yield (
            f"That allows for any outcome of {count(errors, 'error')}. "
            "Mend the cause, and run `skillbench score --resume`."
        )
    if guesses := sum(int(is_guessed(arm.trials).sum()) for arm in arms):
        yield (
            f"A judge that does no better than chance scored {count(guesses, 'trial')}, "
            "so those could have any score. Choose another judge, and run `skillbench regrade`."
        )


def no_gain_above(high: float) -> str:
    return f"no gain above {count(math.ceil(high), 'point')}"


def bits_verdicts(matches: Sequence[Match]) -> list[BitsPair]:
    """One for each match that has `fix_bits` to pair. No verdict on scores depends on these."""
    paired = [PairedTasks(FIX_BITS, arm, base) for arm, base in matches]
    paired = [bits for bits in paired if bits]
    return list(map(_bits_verdict, compare_pairs(paired), paired))


def _bits_verdict(figures: MetricPair, bits: PairedTasks) -> BitsPair:
    was, now = map(float, bits.tasks[["was", "now"]].mean())
    differs_in = what_differs(bits.arm.rows, bits.base.rows)
    pair = BitsPair(**vars(figures), was=was, now=now, differs_in=differs_in, mix=bits.mix)
    pair = replace(pair, sittings=len(bits.looks) or 1)
    evidence = _evidence(pair, digits=3, end_digits=3, unit="bits a byte")
    if pair.low is None or pair.high is None or pair.low <= 0 <= pair.high:
        return replace(pair, summary=f"By the proxy, can't tell yet about {pair.arm}: {evidence}.")
    likely = "more likely" if now < was else "less likely"
    summary = f"By the proxy, {pair.arm} finds the true fix {likely}: {evidence}."
    return replace(pair, direction="lower" if now < was else "higher", summary=summary)


def _evidence(pair: Pair | BitsPair, digits: int, end_digits: int, unit: str) -> str:
    text = f"{pair.difference:+z.{digits}f} {unit} against {pair.against}"
    text += f" on {mix_text(pair.mix)}"
    if pair.low is not None:
        looks = f", allowing for {pair.sittings} sittings" if pair.sittings > 1 else ""
        text += f" (95% interval {interval_text(pair.low, pair.high, end_digits)}{looks})"
    return text


def interval_text(low: float | None, high: float | None, digits: int) -> str:
    """An end is never rounded to zero, since its side of zero decides the verdict."""
    if low is None or high is None:
        return "-"
    ends = (
        f"{x:+z.{digits}f}" if round(x, digits) else f"{x:+.1g}" if x else "0" for x in (low, high)
    )
    return " to ".join(ends)
