"""Rank a set's skills by what is lost without each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from skillbench.analysis.behaviour import pickups
from skillbench.analysis.matching import Match
from skillbench.analysis.pairing import Pair, is_level

Standing = Literal["load-bearing", "can't tell yet", "never loaded", "dead weight", "harmful"]


@dataclass(frozen=True)
class Worth:
    """`points` is the set's score with the skill, less its score without."""

    arm: str
    skill: str
    points: float
    low: float
    high: float
    standing: Standing


def rank_skills(matches: Sequence[Match], pairs: Sequence[Pair]) -> list[Worth]:
    found = []
    for (without, whole), pair in zip(matches, pairs, strict=True):
        skill = without.first("ablated")
        if not skill or without.first("variant_of") != whole.facts["skills"]:
            continue
        if pair.difference is None or pair.low is None or pair.high is None:
            continue
        standing: Standing = "can't tell yet"
        if pair.verdict in ("helps", "hurts"):
            standing = "load-bearing" if pair.verdict == "hurts" else "harmful"
        elif any(pickup.skill == skill and not pickup.loaded for pickup in pickups(whole)):
            standing = "never loaded"
        elif is_level(pair) and whole.by_task["score"].any():
            standing = "dead weight"
        found.append(
            Worth(whole.label, skill, 0 - pair.difference, -pair.high, -pair.low, standing)
        )
    return sorted(found, key=lambda worth: (worth.arm, -worth.points, worth.skill))
