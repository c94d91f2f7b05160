"""How a judge does on examples with known answers, kept in `.bench/judges.toml`."""

from collections.abc import Sequence
from math import comb
from pathlib import Path
from typing import Literal

from skillbench.config import BENCH
from skillbench.oracles.base import Undecided
from skillbench.oracles.written.judge import Exhibit, Judge
from skillbench.storage import Record, Stored, digest
from skillbench.tasks.rubric import Rubric

JUDGES = BENCH / "judges.toml"
GENERAL = Path(__file__).with_name("general.toml")
SIGNIFICANCE = 0.05

Standing = Literal["passed", "chance", "unchecked"]


class Calibration(Record):
    """One judge on one rubric's examples. An unreadable verdict counts as a wrong one."""

    judge: str
    rubric: str
    yes: int  # answers that should be yes
    yes_right: int
    no: int
    no_right: int

    @property
    def p_value(self) -> float:
        """Fisher's exact test, one-sided. A judge that always says the same gets 1."""
        said_yes = self.yes_right + self.no - self.no_right
        hits = range(self.yes_right, min(said_yes, self.yes) + 1)
        ways = sum(comb(self.yes, hit) * comb(self.no, said_yes - hit) for hit in hits)
        return ways / comb(self.yes + self.no, said_yes)

    @property
    def beats_chance(self) -> bool:
        return self.p_value < SIGNIFICANCE


class Calibrations(Stored):
    checks: dict[str, Calibration] = {}

    @classmethod
    def load(cls, root: Path) -> "Calibrations":
        return cls.read(root / JUDGES) if (root / JUDGES).exists() else cls()

    def standing(self, judge: Judge, rubrics: Sequence[Rubric]) -> Standing:
        """A rubric with no examples of its own goes by the general ones."""
        own = (rubric if rubric.example else Rubric.read(GENERAL) for rubric in rubrics)
        found = [self.checks.get(_key(judge, rubric)) for rubric in own]
        if any(check and not check.beats_chance for check in found):
            return "chance"
        return "passed" if all(found) else "unchecked"


def calibrate(judge: Judge, rubric: Rubric, name: str, root: Path) -> Calibration:
    results: list[tuple[bool, bool]] = []  # the right answer, and whether it was given
    for example in rubric.example:
        exhibit = Exhibit(example.statement, example.reply, example.diff)
        for line, right in zip(rubric.lines, example.answers, strict=True):
            try:
                (check,) = judge.answer(rubric.model_copy(update={"lines": [line]}), exhibit)
                results.append((right, check.passed == right))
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
