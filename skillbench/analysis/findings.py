"""A comparison's verdicts in a few lines. Each effect has its own, and the other pairs share."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skillbench.analysis.compare import Comparison
from skillbench.analysis.mix import mix_text
from skillbench.analysis.verdicts import BitsPair, Pair
from skillbench.text import count

MAX_NAMES = 70  # characters
UNSURE = "can't tell yet"
_SHARED = ("costs more for no gain", "no difference", UNSURE, "no task in common")


@dataclass(frozen=True)
class Finding:
    verdict: str  # or "ablation", or "no verdict"
    text: str
    pairs: Sequence[Pair] = ()  # those that it speaks of

    @property
    def title(self) -> str:
        is_of_models = any("model" in pair.differs_in for pair in self.pairs)
        words = {"helps": "better", "hurts": "worse"} if is_of_models else {}
        return words.get(self.verdict, self.verdict).capitalize()


def findings(comparison: Comparison) -> list[Finding]:
    """Those on scores. There is at least one, unless only `fix_bits` were paired."""
    if not comparison.pairs and not comparison.fix_bits:
        why = "there is only one arm" if len(comparison.arms) == 1 else "no two arms are paired"
        return [Finding("no verdict", f"No verdict: {why}.")]
    effects = [pair for pair in comparison.pairs if pair.verdict in ("helps", "hurts")]
    ablations = list(_ablations(comparison))
    covered = [*effects, *(pair for finding in ablations for pair in finding.pairs)]
    found = [*(Finding(pair.verdict, pair.summary, [pair]) for pair in effects), *ablations]
    for verdict in _SHARED:
        if pairs := [p for p in comparison.pairs if p.verdict == verdict and p not in covered]:
            text = _shared_line(pairs, len(comparison.pairs)) if pairs[1:] else pairs[0].summary
            found.append(Finding(verdict, text, pairs))
    return found


def proxy_findings(comparison: Comparison) -> list[str]:
    unsure = [pair for pair in comparison.fix_bits if pair.direction == UNSURE]
    if len(unsure) <= 1:
        return [pair.summary for pair in comparison.fix_bits]
    return [
        *(pair.summary for pair in comparison.fix_bits if pair not in unsure),
        f"By the proxy, can't tell yet: {_names(unsure, len(comparison.fix_bits))}.",
    ]


def _ablations(comparison: Comparison) -> Iterator[Finding]:
    """For each set of skills, those whose standing is known."""
    ablated = {arm.label: arm.first("ablated") for arm in comparison._trials}
    pairs = {(pair.against, ablated[pair.arm]): pair for pair in comparison.pairs}
    by_set = defaultdict(list)
    for skill in comparison.ablation:
        if skill.standing != UNSURE:
            by_set[skill.arm].append(skill)
    for name, skills in by_set.items():
        standings = "; ".join(f"{skill.skill} is {skill.summary}" for skill in skills)
        own = [pairs[name, skill.skill] for skill in skills]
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
