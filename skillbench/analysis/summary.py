"""How one arm did, on its own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from skillbench.analysis.grouping import TASK, Group
from skillbench.analysis.statistics import pass_at_and_hat

Prices = Mapping[
    str, tuple[float, float]
]  # by model, or by "" for any: a million tokens in, and out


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
    pass_at_k: float | None  # any of k tries passes
    pass_hat_k: float | None  # all of them do
    prompt_tokens: float | None
    output_tokens: float | None
    seconds: float | None
    tokens_per_solved: float | None  # what was spent on failures counts too
    seconds_per_solved: float | None
    cost_per_solved: float | None
    failure_modes: dict[str, int]


def number(value: Any) -> float | None:
    return None if pd.isna(value) else float(value)


def failure_modes(trials: pd.DataFrame) -> dict[str, int]:
    others = trials[trials["outcome"] != "passed"]
    modes = Counter(others["failure_mode"].where(others["failure_mode"] != "", others["outcome"]))
    return dict(sorted(modes.items(), key=lambda item: (-item[1], item[0])))


def summarise(group: Group, k: int, prices: Prices) -> ArmSummary:
    tasks, bits = group.by_task, group.bits.groupby(TASK)["fix_bits"].mean()
    means = tasks.drop(columns="commit").mean()
    price = prices.get(group.facts["model"]) or prices.get("") or (np.nan, np.nan)
    cost = (means["prompt_tokens"] * price[0] + means["output_tokens"] * price[1]) / 1e6
    solved = means["passed"] or np.nan
    tallies = Counter(
        zip(tasks["trials"], (tasks["passed"] * tasks["trials"]).round(), strict=True)
    )
    usable = {tally: times for tally, times in tallies.items() if tally[0] >= k}
    chances = [pass_at_and_hat(int(trials), int(passes), k) for trials, passes in usable]
    any_of, all_of = np.average(chances, 0, list(usable.values())) if usable else (None, None)
    return ArmSummary(
        arm=group.label,
        tasks=len(tasks),
        trials=len(group.trials),
        errors=len(group.trials) - len(group.scored),
        pass_rate=number(means["passed"]),
        score=number(means["score"]),
        fix_bits=number(bits.mean()),
        fix_bits_tasks=len(bits),
        k=k,
        pass_at_k=number(any_of),
        pass_hat_k=number(all_of),
        prompt_tokens=number(means["prompt_tokens"]),
        output_tokens=number(means["output_tokens"]),
        seconds=number(means["seconds"]),
        tokens_per_solved=number(means["tokens"] / solved),
        seconds_per_solved=number(means["seconds"] / solved),
        cost_per_solved=number(cost / solved),
        failure_modes=failure_modes(group.trials),
    )
