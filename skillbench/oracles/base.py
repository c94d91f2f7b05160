"""What every kind of task's grader offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Protocol

from miners import inline
from miners.layout import Role
from miners.tree import Changes, Tree, overlay
from skillbench.errors import TrialError
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Check, Outcome, Transcript
from skillbench.tasks.trees import Trees
from skillbench.text import clip, count
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.testbed import Testbed

MAX_OUTPUT = 20_000  # characters kept in a trace


class StaleTask(TrialError):
    """The task doesn't behave here as it did when it was mined."""

    failure_mode = "stale task"


class Undecided(Exception):
    """An oracle can't say. That makes an `error`, since the agent is not at fault."""

    def __init__(self, failure_mode: str, detail: str) -> None:
        self.failure_mode, self.detail = failure_mode, detail


def require_content(transcript: Transcript) -> None:
    """Telemetry may count an agent's turns and calls, and leave out all that was said in them."""
    if transcript.turns and not any(turn.prompt or turn.reply for turn in transcript.turns):
        why = "A check needs the agent's reply or calls. Record them with content capture on."
        raise Undecided("content not captured", why)


def require_a_fair_run(reference: Report) -> None:
    """If tests with the true change don't even finish, the machine is at fault and not the task."""
    if not reference.finished or reference.limit:
        raise SetupError(f"its tests can't run here: {reference.complaint()}")


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    score: float | None
    failure_mode: str = ""
    detail: str = ""
    output: str = ""
    targets_passed: int | None = None
    regression_scope: str = ""  # empty if the other tests were not run
    ignored: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @classmethod
    def of_limit(cls, report: Report) -> "Verdict":
        mode = "tests timed out" if report.limit == "time" else "tests printed too much"
        return cls("limit", 0.0, mode, "", clip(report.output, MAX_OUTPUT))

    @classmethod
    def of_breakage(cls, broken: dict[str, str], scope: str) -> "Verdict":
        detail = f"broke {count(len(broken), 'test')}, such as {min(broken)}"
        output = clip("\n\n".join(f"{test}\n{text}" for test, text in broken.items()), MAX_OUTPUT)
        return cls("failed", 0.0, "broke other tests", detail, output, regression_scope=scope)


class Grader(Protocol):
    """Grades solutions to one task. Making one raises `StaleTask` if the task is unsound here."""

    @property
    def reference(self) -> Attempt:
        """The true solution."""

    def grade(self, solution: Attempt) -> Verdict: ...

    def feedback(self, changes: Changes) -> str | None:
        """What is wrong, for a repair turn, as far as the agent could see. None if nothing is."""


class EditGrader(ABC):
    """For tasks that are solved by editing files."""

    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        self._task, self._trees, self._testbed = task, trees, testbed
        self._verdicts: dict[str, Verdict] = {}

    def grade(self, solution: Attempt) -> Verdict:
        edits = self._permitted(solution.changes)
        # The same edit gets the same verdict in every arm.
        key = digest({path: blob and (blob.mode, blob.id) for path, blob in edits.items()})
        if key not in self._verdicts:
            self._verdicts[key] = self._judge(edits)
        return replace(self._verdicts[key], ignored=sorted(solution.changes.keys() - edits.keys()))

    @abstractmethod
    def _permitted(self, changes: Changes) -> Changes: ...

    @abstractmethod
    def _judge(self, edits: Changes) -> Verdict: ...


class SourceGrader(EditGrader):
    """For tasks that are solved by editing the source, and never the tests."""

    @property
    def reference(self) -> Attempt:
        return Attempt(self._trees.fix)

    def _is_editable(self, path: str) -> bool:
        is_source = self._trees.layout.role(path) in (Role.SOURCE, Role.DOCS)
        return is_source and not (path in self._task.origin.given or self._testbed.steers(path))

    def _permitted(self, changes: Changes) -> Changes:
        shadows = self._testbed.environment.shadows
        return {
            path: inline.with_tests_of(path, blob, self._trees.after.get(path))
            for path, blob in changes.items()
            if self._is_editable(path) and (path in self._trees.before or not shadows(path))
        }

    def _graded_tree(self, edits: Changes) -> Tree:
        # Laid over again, in case an edit put a file or a link in place of their folder.
        fixed = {p: blob for p, blob in self._trees.before.items() if not self._is_editable(p)}
        return overlay(overlay(self._trees.before, edits), fixed)
