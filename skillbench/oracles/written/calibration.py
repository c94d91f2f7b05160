"""How a judge does on examples with known answers, kept in `.bench/judges.toml`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from skillbench.config import BENCH
from skillbench.oracles.base import Undecided
from skillbench.oracles.written.evidence import JudgeInput
from skillbench.oracles.written.judge import Judge
from skillbench.storage import Record, Stored, digest
from skillbench.tasks.oracles import Rubric
from skillbench.tasks.written import WrittenTask

JUDGES = BENCH / "judges.toml"
GENERAL = Path(__file__).with_name("general.toml")  # stands in for a rubric with no examples
SIGNIFICANCE = 0.05

Standing = Literal["passed", "chance", "chance-unscored", "unchecked"]


class Calibration(Record):
    """One judge on one rubric's examples. An unreadable verdict counts as a wrong one."""

    judge: str
    rubric: str
    yes: int  # how many answers should be yes
    yes_right: int  # and how many of those were
    no: int
    no_right: int

    @property
    def p_value(self) -> float:
        """Fisher's exact test, one-sided. A judge that always says the same gets 1."""
        # These are slow to import, and most runs have no judge.
        import numpy as np
        from scipy.stats import fisher_exact

        should_be_yes = [self.yes_right, self.yes - self.yes_right]
        should_be_no = [self.no - self.no_right, self.no_right]
        table = np.array([should_be_yes, should_be_no])
        return float(fisher_exact(table, alternative="greater").pvalue)

    @property
    def beats_chance(self) -> bool:
        # Three right of each kind is exactly 1 in 20, and rounding error must not tip that over.
        return round(self.p_value, 12) < SIGNIFICANCE


class Calibrations(Stored):
    checks: dict[str, Calibration] = {}

    @classmethod
    def load(cls, root: Path) -> "Calibrations":
        return cls.read(root / JUDGES) if (root / JUDGES).exists() else cls()

    def standing(self, judge: Judge, task: WrittenTask) -> Standing:
        """The worst that `judge` has done on the rubrics that the task's score rests on."""
        worst = self.worst(judge, task.scored_rubrics or task.rubrics)
        return "chance-unscored" if worst == "chance" and not task.scored_rubrics else worst

    def worst(self, judge: Judge, rubrics: Sequence[Rubric]) -> Standing:
        general = self.checks.get(_key(judge, Rubric.read(GENERAL)))
        # Doing well on the general examples vouches for no rubric that has its own.
        warning = general if general and not general.beats_chance else None
        found = [
            self.checks.get(_key(judge, rubric), warning) if rubric.example else general
            for rubric in rubrics
        ]
        if any(check and not check.beats_chance for check in found):
            return "chance"
        return "passed" if all(found) else "unchecked"


def calibrate(judge: Judge, rubric: Rubric, name: str, root: Path) -> Calibration:
    """Ask `judge` about each of the rubric's examples, and store how it did."""
    results: list[tuple[bool, bool]] = []  # the right answer, and whether it was given
    for example in rubric.example:
        shown = JudgeInput(example.statement, example.reply, example.diff)
        for line, right in zip(rubric.lines, example.answers, strict=True):
            try:
                results.append((right, judge.answer(line, rubric.context, shown).passed == right))
            except Undecided:
                results.append((right, False))
    found = Calibration(
        judge=judge.name,
        rubric=name,
        yes=sum(right for right, _ in results),
        yes_right=results.count((True, True)),
        no=sum(not right for right, _ in results),
        no_right=results.count((False, True)),
    )
    checks = Calibrations.load(root).checks | {_key(judge, rubric): found}
    Calibrations(checks=checks).write(root / JUDGES)
    return found


def _key(judge: Judge, rubric: Rubric) -> str:
    return digest(judge.sha256, rubric.sha256)[:16]
