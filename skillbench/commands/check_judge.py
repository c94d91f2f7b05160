"""`check_judge`: try a judge on examples with known answers."""

import logging
from collections.abc import Sequence
from pathlib import Path

from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.oracles.written.calibration import (
    GENERAL,
    Calibration,
    Calibrations,
    calibrate,
)
from skillbench.runs.models import Models
from skillbench.tasks.rubric import Rubric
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

    A suite's rubric that has no examples is stood in for by a general one that comes with us.
    """
    root = Path(root)
    chosen = {name: Rubric.read(Path(name)) for name in listed(rubrics)} or _of_suite(suite, root)
    for name, rubric in chosen.items():
        yes, no = (sum(e.answers.count(answer) for e in rubric.example) for answer in (True, False))
        if not Calibration(
            judge="", rubric="", yes=yes, yes_right=yes, no=no, no_right=no
        ).beats_chance:
            raise SkillbenchError(
                f"{name} has {yes} known answers of yes and {no} of no, on which even a perfect "
                "judge could be guessing. Add `[[example]]` tables, for at least 4 of each."
            )
    Calibrations.load(root)  # a damaged file must not cost the minutes below
    with Models(root) as engines:
        seated, results = engines.judge(str(judge) if judge else None), []
        for name, rubric in chosen.items():
            log.info(
                "Asking %s about %s of %s.",
                seated.name,
                count(len(rubric.example), "example"),
                name,
            )
            results.append(calibrate(seated, rubric, name, root))
    return results


def _of_suite(suite: StrPath | None, root: Path) -> dict[str, Rubric]:
    folder = Suite(Path(suite) if suite else root / SUITE)
    found: dict[str, tuple[str, Rubric]] = {}
    for task in folder.load() if suite or folder.files() else []:
        for number, rubric in enumerate(task.rubrics if isinstance(task, WrittenTask) else []):
            name = f"{task.id} ({number + 1})" if number else task.id
            entry = (name, rubric) if rubric.example else ("general", Rubric.read(GENERAL))
            found.setdefault(entry[1].sha256, entry)
    return dict(found.values()) or {"general": Rubric.read(GENERAL)}
