"""`noise`: run the suite again and again with no real change, and see how far it moves."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from skillbench.analysis.gate.baseline import one_run
from skillbench.analysis.grouping import group_arms
from skillbench.analysis.noise import Spread, spread_of
from skillbench.commands.score import score
from skillbench.errors import SkillbenchError, explained
from skillbench.skills.styles import VARIANTS
from skillbench.text import StrPath

REPEATS = 5


@dataclass(frozen=True)
class Noise:
    csv: Path
    arms: dict[str, Spread]
    errors: int

    def to_json(self) -> dict[str, object]:
        return asdict(self) | {"csv": str(self.csv)}


@explained()
def noise(suite: StrPath | None = None, **arguments: Any) -> Noise:
    """Takes `score`'s arguments. By default there are 5 `repeats`, 5 `variants` and no budget."""
    given = {key: value for key, value in arguments.items() if value is not None}
    defaults = {"repeats": REPEATS, "variants": len(VARIANTS), "label": "noise"}
    given = {"budget": None, **({} if given.get("resume") else defaults), **given, "no_cache": True}
    if not given.get("resume") and given["repeats"] + given["variants"] < 2:
        raise SkillbenchError("One run shows no noise. Raise --repeats or --variants.")
    trials = one_run(csv := score(suite, **given))
    arms = {group.arm: spread_of(group) for group in group_arms(trials) if not group.scored.empty}
    return Noise(csv, arms, int((trials["outcome"] == "error").sum()))
