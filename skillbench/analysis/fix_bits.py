"""How one arm's `fix_bits` compare with another's. No verdict on scores rests on this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from skillbench.analysis.changes import differences_between
from skillbench.analysis.grouping import TASK, Group
from skillbench.analysis.matching import Match
from skillbench.analysis.statistics import SIGNIFICANCE, Differences, holm
from skillbench.text import count

_UNITS = 10_000  # to a bit: the CSV's last decimal, which the test's grid must not round away


@dataclass(frozen=True)
class BitsPair:
    """`arm` against another, in bits for each byte of the true fix. Fewer are better."""

    arm: str
    against: str
    tasks: int
    clusters: int
    was: float
    now: float
    difference: float
    low: float | None  # of the 95% interval; None with one cluster
    high: float | None
    wins: int
    losses: int
    ties: int
    differs_in: tuple[str, ...]
    p_value: float
    p_adjusted: float = 1.0  # for all the pairs that have `fix_bits`
    direction: Literal["lower", "higher", "can't tell yet"] = "can't tell yet"
    summary: str = ""


def pair_bits(matches: Sequence[Match]) -> list[BitsPair]:
    pairs = [pair for arm, base in matches if (pair := _pair(arm, base))]
    return list(map(_decided, pairs, holm([pair.p_value for pair in pairs])))


def bit_changes(tasks: pd.DataFrame) -> Differences:
    """`tasks` has a row for each, with `was`, `now` and `commit`."""
    clusters = [commit or f" {row}" for row, commit in enumerate(tasks["commit"])]
    return Differences.of((tasks["now"] - tasks["was"]) * _UNITS, clusters)


def _pair(arm: Group, base: Group) -> BitsPair | None:
    both = arm.bits.join(base.bits.add_suffix("_base"), how="inner")
    if both.empty:
        return None
    tasks = both.groupby(TASK).agg(
        was=("fix_bits_base", "mean"), now=("fix_bits", "mean"), commit=("commit", "first")
    )
    change, moved = bit_changes(tasks), (tasks["now"] - tasks["was"]).round(8)
    low, high = [end / _UNITS for end in change.plain_interval or ()] or (None, None)
    return BitsPair(
        arm=arm.label,
        against=base.label,
        tasks=len(tasks),
        clusters=len(change.sums),
        was=float(tasks["was"].mean()),
        now=float(tasks["now"].mean()),
        difference=change.mean / _UNITS,
        low=low,
        high=high,
        wins=int((moved < 0).sum()),
        losses=int((moved > 0).sum()),
        ties=int((moved == 0).sum()),
        differs_in=tuple(differences_between(arm.rows, base.rows)),
        p_value=change.p_value,
    )


def _decided(pair: BitsPair, p_adjusted: float) -> BitsPair:
    interval = "" if pair.low is None else f" (95% interval {pair.low:+.3f} to {pair.high:+.3f})"
    figures = (
        f"{pair.difference:+.3f} bits a byte against {pair.against} on "
        f"{count(pair.tasks, 'task')}{interval}"
    )
    pair = replace(pair, p_adjusted=p_adjusted)
    if p_adjusted >= SIGNIFICANCE:
        return replace(pair, summary=f"By the proxy, can't tell yet about {pair.arm}: {figures}.")
    is_lower = pair.difference < 0
    finding = f"{pair.arm} finds the true fix {'more' if is_lower else 'less'} likely"
    return replace(
        pair,
        direction="lower" if is_lower else "higher",
        summary=f"By the proxy, {finding}: {figures}.",
    )
