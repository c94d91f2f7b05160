"""`compare`: how each arm did, and how it did against another on the same tasks."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

import pandas as pd

from skillbench.analysis.ablation import Worth, rank_skills
from skillbench.analysis.behaviour import Move, Pickup, moves, pickups
from skillbench.analysis.caveats import caveats
from skillbench.analysis.fix_bits import BitsPair, pair_bits
from skillbench.analysis.grouping import Group
from skillbench.analysis.load import Source, trials_of
from skillbench.analysis.matching import match_arms
from skillbench.analysis.pairing import Pair, pair_up
from skillbench.analysis.summary import ArmSummary, Prices, summarise
from skillbench.errors import SkillbenchError, explained
from skillbench.text import StrPath

Table = Literal["arms", "pairs", "fix_bits", "ablation", "pickups", "moves"]
_ROWS = {
    "arms": ArmSummary,
    "pairs": Pair,
    "fix_bits": BitsPair,
    "ablation": Worth,
    "pickups": Pickup,
    "moves": Move,
}


@dataclass(frozen=True)
class Comparison:
    arms: list[ArmSummary]
    pairs: list[Pair]
    fix_bits: list[BitsPair]
    ablation: list[Worth]
    pickups: list[Pickup]
    moves: list[Move]
    notes: list[str]
    _groups: list[Group] = field(compare=False, repr=False)

    @property
    def conclusions(self) -> list[str]:
        """The verdicts, what the proxy says, and the notes."""
        return [*(p.summary for p in self.pairs), *(p.summary for p in self.fix_bits), *self.notes]

    def to_json(self) -> dict[str, object]:
        tables = {name: list(map(asdict, getattr(self, name))) for name in _ROWS}
        return {**tables, "notes": self.notes}

    def to_frame(self, table: Table = "pairs") -> pd.DataFrame:
        if table not in _ROWS:
            raise SkillbenchError(f"There is no table {table!r}. There are: {', '.join(_ROWS)}.")
        columns = [column.name for column in fields(_ROWS[table])]
        return pd.DataFrame(map(vars, getattr(self, table)), columns=columns)


@explained()
def compare(
    csvs: Source = "results",
    *,
    against: StrPath | None = None,
    k: int | None = None,
    prices: Prices | tuple[float, float] | None = None,
) -> Comparison:
    """Pair each arm with `against`, or by default each skill with the same set-up without it.

    `csvs` is CSVs, folders of them, or rows of `load()`. `against` is an arm, or a model or a
    CSV that has a counterpart for each arm. `k` defaults to the usual number of repeats. `prices`
    are for a million tokens in and out, as one pair or by model.
    """
    trials = trials_of(csvs)
    groups, matches = match_arms(trials, None if against is None else str(against))
    if k is not None and k < 1:
        raise SkillbenchError(f"--k must be at least 1, not {k}.")
    usual = (int(group.by_task["trials"].median()) for group in groups if len(group.by_task))
    graded = [(arm, base) for arm, base in matches if not (arm.is_quick or base.is_quick)]
    k, priced, pairs = k or min(usual, default=1), _checked(prices, groups), pair_up(graded)
    bits = pair_bits(matches)
    return Comparison(
        arms=[summarise(group, k, priced) for group in groups],
        pairs=pairs,
        fix_bits=bits,
        ablation=rank_skills(graded, pairs),
        pickups=[pickup for group in groups for pickup in pickups(group)],
        moves=[move for match in graded for move in moves(*match)],
        notes=list(caveats(trials, groups, matches, pairs, bits)),
        _groups=groups,
    )


def _checked(prices: Prices | tuple[float, float] | None, groups: list[Group]) -> Prices:
    by_model = prices if isinstance(prices, Mapping) else {"": prices} if prices else {}
    for model, price in by_model.items():
        if model and all(group.facts["model"] != model for group in groups):
            raise SkillbenchError(f"There is a price for {model}, which no arm has as its model.")
        if len(price) != 2 or not all(0 <= part < math.inf for part in price):
            raise SkillbenchError(
                "A price is two numbers, 0 or more: a million tokens in, and out."
            )
    return by_model
