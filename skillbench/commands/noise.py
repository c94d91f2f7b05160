"""`noise`: run the suite again and again with no real change, and see how far it moves."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from skillbench.analysis.arms import group_arms
from skillbench.analysis.load import load_one_run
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
    options = {key: value for key, value in arguments.items() if value is not None}
    if not options.get("resume"):  # a resumed run keeps the options that it started with
        options = {"repeats": REPEATS, "variants": len(VARIANTS), "label": "noise", **options}
        if options["repeats"] + options["variants"] < 2:
            raise SkillbenchError("One run shows no noise. Raise --repeats or --variants.")
    options.setdefault("budget", None)
    options["no_cache"] = True
    csv = score(suite, **options)
    trials = load_one_run(csv)
    arms = {arm.name: spread_of(arm) for arm in group_arms(trials) if not arm.scored.empty}
    return Noise(csv, arms, int((trials["outcome"] == "error").sum()))
