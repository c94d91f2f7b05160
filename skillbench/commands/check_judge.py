"""`check_judge`: try a judge on examples with known answers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.oracles.written.calibration import GENERAL, Calibration, Calibrations, calibrate
from skillbench.runs.models import Models
from skillbench.runs.rules import rules_for
from skillbench.tasks.oracles import Rubric
from skillbench.tasks.suite import Suite
from skillbench.tasks.written import WrittenTask
from skillbench.text import StrPath, count, listed

log = logging.getLogger(__name__)


@explained()
def check_judge(
    rubrics: Sequence[StrPath] | StrPath = (),
    *,
    judge: StrPath | None = None,
    suite: StrPath | None = None,
    root: StrPath = ".",
) -> list[Calibration]:
    """Check the judge on these rubrics, or on the suite's, and record how it did for `score`.

    Where a rubric of the suite has no examples, a general rubric of our own is used instead.
    """
    root = Path(root)
    chosen = {name: Rubric.read(Path(name)) for name in listed(rubrics)} or _of_suite(suite, root)
    for name, rubric in chosen.items():
        _require_enough_examples(name, rubric)
    Calibrations.load(root)  # find a damaged file now, and not after minutes of judging
    results = []
    with Models(root) as models:
        model = models.judge(str(judge) if judge else None)
        for name, rubric in chosen.items():
            examples = count(len(rubric.example), "example")
            log.info("Asking %s about %s of %s.", model.name, examples, name)
            results.append(calibrate(model, rubric, name, root))
    return results


def _require_enough_examples(name: str, rubric: Rubric) -> None:
    answers = [answer for example in rubric.example for answer in example.answers]
    yes, no = answers.count(True), answers.count(False)
    perfect = Calibration(judge="", rubric=name, yes=yes, yes_right=yes, no=no, no_right=no)
    if not perfect.beats_chance:
        raise SkillbenchError(
            f"{name} has {yes} known answers of yes and {no} of no, on which even a perfect "
            "judge could be guessing. Add `[[example]]` tables, for at least 4 of each."
        )


def _of_suite(suite: StrPath | None, root: Path) -> dict[str, Rubric]:
    """The distinct rubrics of the suite and the rules, each named after the first that has it."""
    folder = Suite(Path(suite) if suite else root / SUITE)
    tasks = folder.load() if suite or folder.files() else []
    owners = [(task.id, task.rubrics) for task in tasks if isinstance(task, WrittenTask)]
    owners += [(rule.name, rule.rubrics) for rule in rules_for(root)]
    found: dict[str, tuple[str, Rubric]] = {}  # by hash
    for owner, rubrics in owners:
        for number, rubric in enumerate(rubrics):
            name = f"{owner} ({number + 1})" if number else owner
            entry = (name, rubric) if rubric.example else ("general", Rubric.read(GENERAL))
            found.setdefault(entry[1].sha256, entry)
    return dict(found.values()) or {"general": Rubric.read(GENERAL)}
