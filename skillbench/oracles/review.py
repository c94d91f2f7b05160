"""Grade a `review` task: the answer must name the faulty place, or none if there is none."""

import re

from skillbench.oracles.base import Grader, Undecided, Verdict, require_content
from skillbench.tasks.task import Fault, MinedTask
from skillbench.tasks.trace import Attempt, Transcript
from skillbench.text import one_line

_ANSWER = re.compile(r"^[ \t>*#`_-]*FAULT[*`_]*:[\s*`]*(.*)", re.IGNORECASE | re.MULTILINE)
_NONE = re.compile(r"\W*(none|no faults?)\b(?![/.]\w)", re.IGNORECASE)
_PLACE = re.compile(
    r"([\w./-]+\.py)\W+(?:(?:lines?|in|at|function|def) |L(?=\d))*(\d{1,9}|\w+(?:(?:\.|::)\w+)*)"
)


class ReviewGrader(Grader):
    """It runs no test, so it never finds its task stale."""

    def __init__(self, task: MinedTask) -> None:
        self._faults = task.review.faults
        places = (f"{fault.path}:{fault.first}" for fault in self._faults)
        self.reference = Attempt(transcript=Transcript(reply=f"FAULT: {next(places, 'none')}"))

    def grade(self, attempt: Attempt) -> Verdict:
        try:
            require_content(attempt.transcript)
        except Undecided as error:
            return Verdict.of_error(error)
        # Only the last answer counts, so listing every place gains nothing.
        answers = _ANSWER.findall(attempt.transcript.reply)
        answer = re.sub(r"[`*\"']", "", answers[-1][:1000]).strip() if answers else ""
        if mistake := self._mistake_in(answer):
            return Verdict("failed", 0.0, mistake, one_line(answer))
        return Verdict("passed", 100.0)

    def _mistake_in(self, answer: str) -> str | None:
        if _NONE.match(answer):
            return "missed the fault" if self._faults else None
        place = _PLACE.search(answer)
        if place is None:
            return "no verdict"
        if not self._faults:
            return "false alarm"
        is_right = any(_is_at(fault, *place.groups()) for fault in self._faults)
        return None if is_right else "wrong place"


def _is_at(fault: Fault, path: str, where: str) -> bool:
    """`where` is a line's number or a function's name. `path` may have fewer folders, or more."""
    ours = "/" + re.split(r"[^\w./-]", fault.path)[-1]  # as much of it as `_PLACE` can match
    theirs, where = "/" + re.sub(r"^(\./|[ab]/)", "", path), where.replace("::", ".")
    if not (ours.endswith(theirs) or f"/{path}".endswith(ours)):
        return False
    if where.isdecimal():
        return fault.first <= int(where) <= fault.last
    return any(f".{name}".endswith(f".{where}") for name in fault.functions)
