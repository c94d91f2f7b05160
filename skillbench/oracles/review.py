"""Grade a `review` task: the answer must name the faulty place, or none if there is none."""

import re

from miners.tree import Changes
from skillbench.oracles.base import Undecided, Verdict, require_content
from skillbench.tasks.task import Fault, MinedTask
from skillbench.tasks.trace import Attempt, Transcript
from skillbench.text import one_line

_ANSWER = re.compile(r"^[ \t>*#`_-]*FAULT[*`_]*:[\s*`]*(.*)", re.IGNORECASE | re.MULTILINE)
_NONE = re.compile(r"\W*(none|no faults?)\b(?![/.]\w)", re.IGNORECASE)
_PLACE = re.compile(
    r"([\w./-]+\.py)\W+(?:(?:lines?|in|at|function|def) |L(?=\d))*(\d{1,9}|\w+(?:(?:\.|::)\w+)*)"
)


class ReviewGrader:
    """It runs no test, so it never finds its task stale."""

    def __init__(self, task: MinedTask) -> None:
        self._faults = task.review.faults

    @property
    def reference(self) -> Attempt:
        places = (f"{fault.path}:{fault.first}" for fault in self._faults)
        return Attempt(transcript=Transcript(reply=f"FAULT: {next(places, 'none')}"))

    def feedback(self, changes: Changes) -> str | None:
        return None

    def grade(self, attempt: Attempt) -> Verdict:
        try:
            require_content(attempt.transcript)
        except Undecided as why:
            return Verdict("error", None, why.failure_mode, why.detail)
        # Only the last place named counts, so listing them all gains nothing.
        answers = _ANSWER.findall(attempt.transcript.reply)
        said = re.sub(r"[`*\"']", "", answers[-1][:1000]).strip() if answers else ""
        is_clean = _NONE.match(said)
        place = None if is_clean else _PLACE.search(said)
        if not (is_clean or place):
            return Verdict("failed", 0.0, "no verdict", one_line(said))
        if place is None:
            mistake = "missed the fault" if self._faults else ""
        elif not self._faults:
            mistake = "false alarm"
        else:
            is_right = any(_names(fault, *place.groups()) for fault in self._faults)
            mistake = "" if is_right else "wrong place"
        return (
            Verdict("failed", 0.0, mistake, one_line(said)) if mistake else Verdict("passed", 100.0)
        )


def _names(fault: Fault, path: str, where: str) -> bool:
    ours = "/" + re.split(r"[^\w./-]", fault.path)[-1]  # as much of it as `_PLACE` can see
    theirs, where = "/" + re.sub(r"^(\./|[ab]/)", "", path), where.replace("::", ".")
    if not (ours.endswith(theirs) or f"/{path}".endswith(ours)):
        return False
    if where.isdecimal():
        return fault.first <= int(where) <= fault.last
    return any(f".{name}".endswith(f".{where}") for name in fault.functions)
