"""`compare`: how each arm did, and how it did against another on the same tasks."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Literal

import numpy as np
import pandas as pd

from skillbench.analysis.ablation import SkillContribution, rank_parts
from skillbench.analysis.advice import advice
from skillbench.analysis.arms import (
    TASK,
    ArmTrials,
    failure_modes,
    match_arms,
    with_shared_formatting,
)
from skillbench.analysis.behaviour import CheckChange, Pickup, check_changes, pickups
from skillbench.analysis.caveats import Remark, caveats, omissions
from skillbench.analysis.costs import CostPair, cost_verdicts
from skillbench.analysis.doubts import is_suspect
from skillbench.analysis.identity import join_same_changes
from skillbench.analysis.load import Source, or_none, trials_of
from skillbench.analysis.origins import (
    OriginPair,
    OriginSummary,
    origin_by_task,
    origin_pairs,
    origin_summaries,
)
from skillbench.analysis.rules import (
    RulePair,
    RuleSummary,
    rule_summaries,
    rule_verdicts,
    rule_versions,
    unchecked_trials,
)
from skillbench.analysis.statistics import pass_at_and_hat
from skillbench.analysis.verdicts import (
    BitsPair,
    Pair,
    bits_verdicts,
    score_verdicts,
)
from skillbench.errors import SkillbenchError, explained
from skillbench.text import StrPath

Price = tuple[float, float]  # of a million tokens in, and of a million out
Prices = Mapping[str, Price]  # by model, or under "" for any model


@dataclass(frozen=True)
class ArmSummary:
    """Means are over tasks, after averaging each task's repeats. Errors are left out of them."""

    arm: str
    tasks: int
    trials: int
    errors: int
    pass_rate: float | None  # 0 to 1
    score: float | None  # 0 to 100
    fix_bits: float | None  # a proxy: bits for each byte of the true fix
    fix_bits_tasks: int
    k: int
    pass_at_k: float | None  # the chance that any of k tries passes
    pass_hat_k: float | None  # the chance that all of them do
    prompt_tokens: float | None
    output_tokens: float | None
    seconds: float | None
    tokens_per_solved: float | None  # what was spent on failures counts too
    seconds_per_solved: float | None
    cost_per_solved: float | None
    failure_modes: dict[str, int]
    suspect_passes: int  # that seem to game the tests


TableName = Literal[
    "arms",
    "pairs",
    "arms_by_origin",
    "pairs_by_origin",
    "fix_bits",
    "ablation",
    "pickups",
    "moves",
    "rules",
    "rule_pairs",
    "costs",
]
_TABLES = {
    "arms": ArmSummary,
    "pairs": Pair,
    "arms_by_origin": OriginSummary,
    "pairs_by_origin": OriginPair,
    "fix_bits": BitsPair,
    "ablation": SkillContribution,
    "pickups": Pickup,
    "moves": CheckChange,
    "rules": RuleSummary,
    "rule_pairs": RulePair,
    "costs": CostPair,
}


@dataclass(frozen=True)
class Comparison:
    arms: list[ArmSummary]
    pairs: list[Pair]
    arms_by_origin: list[OriginSummary]  # empty unless the tasks have several origins
    pairs_by_origin: list[OriginPair]
    fix_bits: list[BitsPair]
    ablation: list[SkillContribution]
    pickups: list[Pickup]
    moves: list[CheckChange]
    rules: list[RuleSummary]
    rule_pairs: list[RulePair]
    costs: list[CostPair]
    warnings: list[str]  # on whether the verdicts can be trusted
    advice: list[str]
    remarks: list[str]
    _trials: list[ArmTrials] = field(compare=False, repr=False)  # for plots and the report

    @property
    def notes(self) -> list[str]:
        return [*self.warnings, *self.advice, *self.remarks]

    @property
    def verdicts(self) -> list[str]:
        """On scores, on rules and on `fix_bits`."""
        tables = self.pairs, self.rule_pairs, self.fix_bits
        return list(dict.fromkeys(pair.summary for pairs in tables for pair in pairs))

    @property
    def conclusions(self) -> list[str]:
        return self.verdicts + self.notes

    def to_json(self) -> dict[str, object]:
        tables = {name: list(map(asdict, getattr(self, name))) for name in _TABLES}
        return {**tables, "notes": self.notes, "warnings": self.warnings, "advice": self.advice}

    def to_frame(self, table: TableName = "pairs") -> pd.DataFrame:
        if table not in _TABLES:
            raise SkillbenchError(f"There is no table {table!r}. There are: {', '.join(_TABLES)}.")
        columns = [column.name for column in fields(_TABLES[table])]
        return pd.DataFrame(map(vars, getattr(self, table)), columns=columns)


@explained()
def compare(
    csvs: Source = "results",
    *,
    against: StrPath | None = None,
    k: int | None = None,
    prices: Prices | Price | None = None,
) -> Comparison:
    """Pair each arm with `against`, or by default each skill with none and with its older self.

    `csvs` is CSVs, folders of them, or rows of `load()`. `against` is an arm, or a model or a
    CSV that has a counterpart for each arm. `k` defaults to the usual number of repeats. `prices`
    are for a million tokens in and out, as one pair or by model.
    """
    given = trials_of(csvs)
    rows, twins = join_same_changes(with_shared_formatting(given))
    arms, matches = match_arms(rows, None if against is None else str(against))
    if k is None:
        k = min((int(a.by_task["trials"].median()) for a in arms if len(a.by_task)), default=1)
    elif k < 1:
        raise SkillbenchError(f"--k must be at least 1, not {k}.")
    prices = _prices_by_model(prices, arms)
    graded = [(arm, base) for arm, base in matches if not (arm.is_bits_only or base.is_bits_only)]
    pairs, bits = score_verdicts(graded), bits_verdicts(matches)
    notes = [*omissions(len(given) - len(rows), twins), *caveats(rows, arms, matches, pairs, bits)]
    versions = rule_versions(pd.concat([rows[:0], *(arm.trials for arm in arms)]))
    rule_pairs = rule_verdicts(graded, versions)
    notes += unchecked_trials(arms, versions)
    is_mixed = len(set(origin_by_task(arms).values())) > 1
    return Comparison(
        arms=[_summarise(arm, k, prices) for arm in arms],
        pairs=pairs,
        arms_by_origin=[part for arm in arms if is_mixed for part in origin_summaries(arm)],
        pairs_by_origin=[part for match in graded if is_mixed for part in origin_pairs(*match)],
        fix_bits=bits,
        ablation=rank_parts(matches, pairs, rule_pairs, bits),
        pickups=[pickup for arm in arms for pickup in pickups(arm)],
        moves=[change for arm, base in graded for change in check_changes(arm, base)],
        rules=rule_summaries(arms, versions),
        rule_pairs=rule_pairs,
        costs=cost_verdicts(graded),
        warnings=[note for note in notes if not isinstance(note, Remark)],
        advice=advice(arms, pairs),
        remarks=[str(note) for note in notes if isinstance(note, Remark)],
        _trials=arms,
    )


def _prices_by_model(prices: Prices | Price | None, arms: list[ArmTrials]) -> Prices:
    if not isinstance(prices, Mapping):
        prices = {"": prices} if prices else {}
    for model, price in prices.items():
        if model and all(arm.setup["model"] != model for arm in arms):
            raise SkillbenchError(f"There is a price for {model}, which no arm has as its model.")
        if len(price) != 2 or not all(0 <= part < math.inf for part in price):
            raise SkillbenchError(
                "A price is two numbers, 0 or more: a million tokens in, and out."
            )
    return prices


def _summarise(arm: ArmTrials, k: int, prices: Prices) -> ArmSummary:
    means = arm.by_task.mean()
    bits = arm.bits.groupby(TASK)["fix_bits"].mean()
    price_in, price_out = prices.get(arm.setup["model"]) or prices.get("") or (np.nan, np.nan)
    cost = (means["prompt_tokens"] * price_in + means["output_tokens"] * price_out) / 1e6
    solved = means["passed"] or np.nan
    pass_at_k, pass_hat_k = _pass_chances(arm.by_task[arm.by_task["trials"] >= k], k)
    return ArmSummary(
        arm=arm.label,
        tasks=len(arm.by_task),
        trials=len(arm.trials),
        errors=len(arm.trials) - len(arm.scored),
        pass_rate=or_none(means["passed"]),
        score=or_none(means["score"]),
        fix_bits=or_none(bits.mean()),
        fix_bits_tasks=len(bits),
        k=k,
        pass_at_k=pass_at_k,
        pass_hat_k=pass_hat_k,
        prompt_tokens=or_none(means["prompt_tokens"]),
        output_tokens=or_none(means["output_tokens"]),
        seconds=or_none(means["seconds"]),
        tokens_per_solved=or_none(means["tokens"] / solved),
        seconds_per_solved=or_none(means["seconds"] / solved),
        cost_per_solved=or_none(cost / solved),
        failure_modes=failure_modes(arm.trials),
        suspect_passes=int(is_suspect(arm.trials).sum()),
    )


def _pass_chances(tasks: pd.DataFrame, k: int) -> tuple[float | None, float | None]:
    """The means of pass@k and of pass^k over these tasks."""
    if tasks.empty:
        return None, None
    passes = (tasks["passed"] * tasks["trials"]).round().astype(int)
    tallies = Counter(zip(tasks["trials"], passes, strict=True))
    chances = [pass_at_and_hat(trials, passed, k) for trials, passed in tallies]
    any_passes, all_pass = np.average(chances, axis=0, weights=list(tallies.values()))
    return float(any_passes), float(all_pass)
