"""What all graders share: their interface, their verdict, and the errors that they raise."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

from miners.tree import Changes, Tree, overlay
from skillbench.errors import TrialError
from skillbench.lazy import lazy
from skillbench.tasks.trace import Attempt, Call, Check, Outcome, Transcript
from skillbench.tasks.written import WrittenTask
from skillbench.text import clip, count, one_line
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed

MAX_OUTPUT = 20_000  # characters of the tests' output, in a trace
MAX_EVIDENCE = 2_000  # characters of a command's output, in a check

TRUE_FIX = "the same as the true fix"  # the `detail` of a pass that no other test could fail


class StaleTask(TrialError):
    """The task doesn't behave here as it did when it was made."""

    failure_mode = "stale task"


class Undecided(TrialError):
    """An oracle can't tell whether the attempt passes, through no fault of the agent's."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    score: float | None  # from 0 to 100, or None for an `error`
    failure_mode: str = ""
    detail: str = ""
    output: str = ""  # of the tests
    targets_passed: int | None = None
    regression_scope: str = ""  # `suite` or `related`, or empty if no other tests were run
    ignored: list[str] = field(default_factory=list)  # edited paths that grading left out
    checks: list[Check] = field(default_factory=list)

    @classmethod
    def of_error(cls, error: TrialError) -> "Verdict":
        return cls("error", None, error.failure_mode, str(error))

    @classmethod
    def of_limit(cls, report: Report) -> "Verdict":
        mode = "tests timed out" if report.limit == "time" else "tests printed too much"
        return cls("limit", 0.0, mode, "", clip(report.output, MAX_OUTPUT))

    @classmethod
    def of_breakage(cls, broken: dict[str, str], scope: str) -> "Verdict":
        """`broken` has each broken test's output."""
        detail = f"broke {count(len(broken), 'test')}, such as {min(broken)}"
        output = clip("\n\n".join(f"{test}\n{text}" for test, text in broken.items()), MAX_OUTPUT)
        return cls("failed", 0.0, "broke other tests", detail, output, regression_scope=scope)

    @classmethod
    def of_red_command(cls, report: Report, scope: str) -> "Verdict":
        """The known tests pass, but the project's test command as a whole does not."""
        detail = f"the test command exits {report.exit_code}: {report.complaint()}"
        output = clip(report.output, MAX_OUTPUT)
        return cls("failed", 0.0, "test command fails", detail, output, regression_scope=scope)


class Grader(Protocol):
    """Grades attempts at one task. Making one raises `StaleTask` if the task is unsound here."""

    reference: Attempt  # the true solution

    def grade(self, attempt: Attempt) -> Verdict: ...

    def feedback(self, changes: Changes) -> str | None:
        """What is wrong with an edit, for a repair turn, or None if nothing is.

        It gives away nothing that the task hides from the agent. By default there is no feedback.
        """
        return None


@dataclass(frozen=True)
class Submission:
    """An attempt, as a hand-written task's oracles or a rule's see it."""

    task: WrittenTask
    changes: Changes
    transcript: Transcript
    testbed: Testbed  # for an oracle that runs something
    oracles_work: bool = False  # known, once they have passed the task's own solution
    solution: Collection[str] | None = None  # the files that it changes, if `task` doesn't say

    @lazy
    def tree(self) -> Tree:
        """The files as the agent left them."""
        return overlay(self.task.workspace, self.changes)

    @property
    def calls(self) -> list[Call]:
        """Raises `Undecided` if they were not recorded."""
        if self.transcript.calls is None:
            raise Undecided("This agent's tool calls can't be seen.", "no tool calls to check")
        require_content(self.transcript)
        return self.transcript.calls

    @property
    def is_empty(self) -> bool:
        return not self.changes and not self.transcript.reply.strip()


def check_that(name: str, passed: bool, why_not: str) -> Check:
    return Check(name=one_line(name), passed=passed, evidence="" if passed else one_line(why_not))


def require_content(transcript: Transcript) -> None:
    """Raise `Undecided` for imported telemetry that counts the turns but omits what was said."""
    if transcript.turns and not any(turn.prompt or turn.reply for turn in transcript.turns):
        why = "A check needs the agent's reply or calls. Record them with content capture on."
        raise Undecided(why, "content not captured")


def cpu_limit(reference: Report) -> float:
    """Seconds for any one test of a mutant. Mending a line can't make a test that much slower."""
    return 1 + 5 * reference.slowest


def require_finished(reference: Report) -> None:
    """If tests with the true change don't even finish, the machine is at fault and not the task."""
    if not reference.finished or reference.limit:
        raise SetupError(f"its tests can't run here: {reference.complaint()}")
