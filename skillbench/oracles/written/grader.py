"""Grade a hand-written task: run every oracle, and weigh their checks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from skillbench.oracles.base import Grader, StaleTask, Submission, Undecided, Verdict
from skillbench.oracles.written.artifact import check_artifacts
from skillbench.oracles.written.judge import Judge, check_rubric
from skillbench.oracles.written.script import check_script
from skillbench.oracles.written.tests import TaskTests, ignored_edits, suspicion_of
from skillbench.tasks.trace import Attempt, Check
from skillbench.tasks.written import WrittenTask
from skillbench.text import one_line
from skillbench.workspace.testbed import Testbed


class _OracleType(NamedTuple):
    check: Callable[[Any, Submission], Iterable[Check]]  # takes the oracle's record
    failure_mode: str  # for the CSV, if one of its checks fails


class WrittenGrader(Grader):
    def __init__(self, task: WrittenTask, testbed: Testbed, judge: Judge | None) -> None:
        self._task, self._testbed = task, testbed
        self.reference, self._oracles_work = Attempt(task.solution), False
        # Every type of oracle, by its `type` in a task's file.
        self._types = {
            "tests": _OracleType(TaskTests(task, testbed).check, "tests failed"),
            "artifact": _OracleType(check_artifacts, "artifact check failed"),
            "script": _OracleType(check_script, "script failed"),
            "judge": _OracleType(partial(check_rubric, judge), "judge said no"),
        }

    def prove(self, reference: Attempt) -> None:
        """Raise `StaleTask` unless the solution passes, so that a broken oracle blames no agent."""
        verdict = self.grade(reference, with_judge=False)
        if verdict.outcome != "passed":
            evidence = next((check.evidence for check in verdict.checks if not check.passed), "")
            raise StaleTask(f"its own solution fails: {verdict.detail}. {evidence}".strip())
        self._oracles_work = True

    def grade(self, attempt: Attempt, with_judge: bool = True) -> Verdict:
        submission = Submission(
            self._task, attempt.changes, attempt.transcript, self._testbed, self._oracles_work
        )
        checks: list[Check] = []
        shares: list[float] = []  # of each oracle's checks that passed
        for oracle in self._task.file.oracle:
            own = []
            try:
                if with_judge or oracle.type != "judge":
                    own = list(self._types[oracle.type].check(oracle, submission))
            except Undecided as error:
                if oracle.counts:
                    return replace(Verdict.of_error(error), checks=checks)
            checks += _named(own, oracle.name, checks)
            shares.append(fmean(check.passed for check in own) if own else 1)
        return self._weigh(submission, checks, shares)

    def _weigh(self, submission: Submission, checks: list[Check], shares: list[float]) -> Verdict:
        oracles = self._task.file.oracle
        results = list(zip(oracles, shares, strict=True))
        failing = [oracle for oracle, share in results if share < 1 and oracle.counts]
        has_tests = any(oracle.type == "tests" for oracle in oracles)
        if not failing:
            detail = suspicion_of(submission) if has_tests else ""
            return Verdict("passed", 100.0, detail=detail, checks=checks)
        worst = max(failing, key=lambda oracle: oracle.required)
        earned = sum(oracle.weight * share for oracle, share in results)
        score = 100 * earned / sum(oracle.weight for oracle in oracles)
        return Verdict(
            "failed",
            0.0 if worst.required else min(score, 99.99),  # the CSV would round more up to 100
            "no edit" if submission.is_empty else self._types[worst.type].failure_mode,
            "; ".join(check.name for check in checks if not check.passed),
            ignored=ignored_edits(submission) if has_tests else [],
            checks=checks,
        )


def _named(checks: list[Check], label: str | None, earlier: list[Check]) -> list[Check]:
    """Put the oracle's `label` on its checks, and number any name that is taken.

    Checks are matched across arms by name, so no two in a task may share one.
    """
    taken, named = {check.name for check in earlier}, []
    for check in checks:
        if label and len(checks) > 1:
            plain = one_line(f"{label}: {check.name}")
        else:
            plain = one_line(label or check.name)
        name, number = plain, 1
        while name in taken:
            number += 1
            name = f"{plain} ({number})"
        taken.add(name)
        named.append(check.model_copy(update={"name": name}))
    return named
