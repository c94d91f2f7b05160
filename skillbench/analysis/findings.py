"""A comparison's verdicts in a few lines. Each effect has its own, and the other pairs share."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skillbench.analysis.compare import Comparison
from skillbench.analysis.mix import mix_text
from skillbench.analysis.rules import EFFECTS, RulePair
from skillbench.analysis.verdicts import MORE_TOKENS, BitsPair, Pair
from skillbench.text import count, some

MAX_NAMES = 70  # characters
MAX_COSTS = 3  # pairs
UNSURE = "can't tell yet"
_SHARED = ("costs more for no gain", "no difference", UNSURE, "no task in common")
_TONES = {
    **dict.fromkeys(["helps", "caused", "followed more"], "helps"),
    **dict.fromkeys(["hurts", "followed less"], "hurts"),
    **dict.fromkeys(["costs more for no gain", "ignored"], "costs"),
}


@dataclass(frozen=True)
class Finding:
    verdict: str  # or "ablation", "costs", "rule" or "no verdict"
    text: str
    pairs: Sequence[Pair | RulePair] = ()  # those that it speaks of

    @property
    def title(self) -> str:
        is_of_models = any(isinstance(p, Pair) and "model" in p.differs_in for p in self.pairs)
        words = {"helps": "better", "hurts": "worse"} if is_of_models else {}
        return words.get(self.verdict, self.verdict).capitalize()

    @property
    def tone(self) -> str:
        return _TONES.get(self.verdict, "")


def findings(comparison: Comparison) -> list[Finding]:
    """What changed comes first. There is at least one, unless only `fix_bits` were paired."""
    rules = list(_on_rules(comparison))
    if not comparison.pairs and not comparison.fix_bits:
        why = "there is only one arm" if len(comparison.arms) == 1 else "no two arms are paired"
        return [Finding("no verdict", f"No verdict: {why}."), *rules]
    effects = [pair for pair in comparison.pairs if pair.verdict in ("helps", "hurts")]
    ablations = list(_ablations(comparison))
    covered = [*effects, *(pair for finding in ablations for pair in finding.pairs)]
    found = [Finding(pair.verdict, pair.summary, [pair]) for pair in effects]
    found += [*rules, *ablations] if any(rule.verdict in EFFECTS for rule in rules) else ablations
    for verdict in _SHARED:
        if pairs := [p for p in comparison.pairs if p.verdict == verdict and p not in covered]:
            text = _shared_line(pairs, len(comparison.pairs)) if pairs[1:] else pairs[0].summary
            found.append(Finding(verdict, text, pairs))
    return [*found, *(rule for rule in rules if rule not in found), *_on_costs(comparison)]


def _on_rules(comparison: Comparison) -> Iterator[Finding]:
    """A line for each verdict on a rule, or failing any, one line for the rule."""
    ablated = {part.without for part in comparison.ablation}  # those have their own line
    lines, unseen = [], defaultdict(list)
    for rule in dict.fromkeys(summary.rule for summary in comparison.rules):
        arms = [summary for summary in comparison.rules if summary.rule == rule]
        pairs = [p for p in comparison.rule_pairs if p.rule == rule and p.arm not in ablated]
        decided = [p for p in pairs if p.verdict in (*EFFECTS, "followed anyway", "ignored")]
        if not any(arm.applied for arm in arms):
            unseen[any(arm.unknown for arm in arms)].append(f'"{rule}"')
        elif pairs:
            lines += [Finding(pair.verdict, pair.summary, [pair]) for pair in decided or pairs[:1]]
        else:
            tallies = some([f"{arm.tally} with {arm.arm}" for arm in arms if arm.applied])
            lines.append(Finding("rule", f'"{rule}": followed in {tallies}.'))
    yield from sorted(lines, key=lambda line: line.verdict not in EFFECTS)
    if names := ", ".join(unseen[True]):
        yield Finding("unknown", f"Unknown, since these trials can't show it: {names}.")
    if names := ", ".join(unseen[False]):
        yield Finding("never applied", f"Never applied: {names}.")


def _on_costs(comparison: Comparison) -> Iterator[Finding]:
    """One line, for the arms whose costs differ enough to matter."""
    variants = {arm.label for arm in comparison._trials if arm.first("variant_of")}
    changes = defaultdict(list)
    for pair in comparison.costs:
        is_large = pair.verdict in ("more", "fewer") and abs(pair.growth) >= MORE_TOKENS
        if is_large and variants.isdisjoint([pair.arm, pair.against]):
            changes[pair.arm, pair.against].append(pair.evidence)
    lines = [f"Against {b}, {a} takes {' and '.join(own)}." for (a, b), own in changes.items()]
    if lines:
        yield Finding("costs", " ".join(lines[:MAX_COSTS]))


def proxy_findings(comparison: Comparison) -> list[str]:
    unsure = [pair for pair in comparison.fix_bits if pair.direction == UNSURE]
    if len(unsure) <= 1:
        return [pair.summary for pair in comparison.fix_bits]
    return [
        *(pair.summary for pair in comparison.fix_bits if pair not in unsure),
        f"By the proxy, can't tell yet: {_names(unsure, len(comparison.fix_bits))}.",
    ]


def _ablations(comparison: Comparison) -> Iterator[Finding]:
    """For each set of skills, or skill, the parts whose standing is known."""
    pairs = {(pair.arm, pair.against): pair for pair in comparison.pairs}
    by_whole = defaultdict(list)
    for part in comparison.ablation:
        if part.standing != UNSURE:
            by_whole[part.arm].append(part)
    for name, parts in by_whole.items():
        standings = "; ".join(f"{part.skill} is {part.summary}" for part in parts)
        own = [pairs[part.without, name] for part in parts]
        yield Finding("ablation", f"In {name}, {standings}, on {_mixes(own)}.", own)


def _shared_line(pairs: Sequence[Pair], total: int) -> str:
    """For pairs with the same verdict, of a comparison that has `total`."""
    verdict, names = pairs[0].verdict, _names(pairs, total)
    if verdict == "no task in common":
        return f"No task in common: {names}."
    names += f", on {_mixes(pairs)}"
    if verdict == "no difference":
        most = math.ceil(max(abs(end or 0) for pair in pairs for end in (pair.low, pair.high)))
        return f"No difference above {count(most, 'point')}: {names}."
    if verdict == "costs more for no gain":
        most = math.ceil(max(pair.high or 0 for pair in pairs))
        return f"Costs more for no gain above {count(most, 'point')}: {names}."
    line = f"Can't tell yet: {names}."
    if needed := [pair.tasks_needed for pair in pairs if pair.tasks_needed]:
        line += f" The nearest to a verdict would take about {min(needed):,} tasks."
    return line


def _mixes(pairs: Sequence[Pair]) -> str:
    """The tasks that the pairs rest on."""
    most = {sort: max(p.mix.get(sort, 0) for p in pairs) for pair in pairs for sort in pair.mix}
    return mix_text(most) if all(pair.mix == most for pair in pairs) else f"up to {mix_text(most)}"


def _names(pairs: Sequence[Pair | BitsPair], total: int) -> str:
    """Or their number, if the names would fill a line. The table has them."""
    arms = defaultdict(list)
    for pair in pairs:
        arms[pair.against].append(pair.arm)
    names = "; ".join(f"{' and '.join(own)} against {base}" for base, own in arms.items())
    if len(names) <= MAX_NAMES:
        return names
    if len(pairs) < total:
        return f"{len(pairs)} of the {total} pairs"
    return "both pairs" if total == 2 else f"all {total} pairs"
