"""What each skill is worth to its set, or each section to its skill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from skillbench.analysis.arms import ArmTrials, Match
from skillbench.analysis.behaviour import pickups
from skillbench.analysis.metrics import TOKENS, PairedTasks
from skillbench.analysis.rules import EFFECTS, RulePair
from skillbench.analysis.verdicts import NO_GAIN, NO_LARGE_GAIN, BitsPair, Pair, no_gain_above

Standing = Literal["load-bearing", "can't tell yet", "never loaded", "dead weight", "harmful"]
AnyPair = TypeVar("AnyPair", Pair, BitsPair, RulePair)


@dataclass(frozen=True)
class SkillContribution:
    """Each figure is that of `arm`, less that of `without`. `skill` may be a section's heading."""

    arm: str
    skill: str
    points: float | None  # None if only `fix_bits` were measured
    low: float | None
    high: float | None
    standing: Standing
    without: str
    rules: dict[str, float]  # those that it moves beyond chance, in points
    tokens: float | None  # in one trial
    fix_bits: float | None

    @property
    def summary(self) -> str:
        """The standing, with the rules that it moves or the gain that it rules out."""
        if self.standing == "dead weight":
            return f"{self.standing} ({no_gain_above(self.high or 0)})"
        moves = ", ".join(f'"{rule}" {points:+.0f}' for rule, points in self.rules.items())
        return f"{self.standing} ({moves})" if moves else self.standing

    @property
    def _rank(self) -> tuple[object, ...]:
        """By its standing, what it adds to the score and the rules, the proxy, and its cost."""
        standing = get_args(Standing).index(self.standing)
        effect = (self.points or 0) + sum(self.rules.values())
        return self.arm, standing, -effect, self.fix_bits or 0, self.tokens or 0, self.skill


def rank_parts(
    matches: Sequence[Match],
    pairs: Sequence[Pair],
    rules: Sequence[RulePair],
    bits: Sequence[BitsPair],
) -> list[SkillContribution]:
    found = []
    for match in matches:
        without, whole = match
        if without.first("ablated") and without.first("variant_of") == whole.setup["skills"]:
            pair, proxy = next(_of(match, pairs), None), next(_of(match, bits), None)
            if proxy or (pair and pair.tasks):
                found.append(_contribution(match, pair, list(_of(match, rules)), proxy))
    return sorted(found, key=lambda part: part._rank)


def _of(match: Match, pairs: Sequence[AnyPair]) -> Iterator[AnyPair]:
    return (p for p in pairs if (p.arm, p.against) == (match[0].label, match[1].label))


def _contribution(
    match: Match, pair: Pair | None, rules: Sequence[RulePair], proxy: BitsPair | None
) -> SkillContribution:
    without, whole = match
    tokens = PairedTasks(TOKENS, whole, without)
    return SkillContribution(
        arm=whole.label,
        skill=without.first("ablated"),
        points=_negated(pair.difference) if pair else None,
        low=_negated(pair.high) if pair else None,
        high=_negated(pair.low) if pair else None,
        standing=_standing(without.first("ablated"), whole, pair, rules),
        without=without.label,
        rules={r.rule: -(r.difference or 0) for r in rules if r.verdict in EFFECTS},
        tokens=float(tokens.changes.mean()) if tokens else None,
        fix_bits=_negated(proxy.difference) if proxy else None,
    )


def _negated(value: float | None) -> float | None:
    return None if value is None else 0 - value  # a bare minus would turn 0.0 into -0.0


def _standing(
    part: str, whole: ArmTrials, pair: Pair | None, rules: Sequence[RulePair]
) -> Standing:
    """`pair` and `rules` say what leaving the part out does. The score counts before any rule."""
    if pair is None or pair.difference is None or pair.low is None or pair.high is None:
        return "can't tell yet"
    if pair.verdict in ("helps", "hurts"):
        return "load-bearing" if pair.verdict == "hurts" else "harmful"
    if moved := {rule.verdict for rule in rules if rule.verdict in EFFECTS}:
        return "load-bearing" if "followed less" in moved else "harmful"
    loads = {pickup.skill: pickup.loaded for pickup in pickups(whole)}
    if loads and not loads.get(part, sum(loads.values())):  # a section is loaded with its skill
        return "never loaded"
    is_level = abs(pair.difference) <= NO_GAIN and max(-pair.low, pair.high) < NO_LARGE_GAIN
    moves_no_rule = all(rule.verdict in ("no difference", "never applied") for rule in rules)
    if is_level and moves_no_rule and whole.by_task["score"].any():
        return "dead weight"
    return "can't tell yet"
