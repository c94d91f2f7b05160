"""Apply the rules to a finished trial, whatever its task and its agent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from miners.layout import Layout
from miners.tree import Tree
from skillbench.errors import TrialError
from skillbench.oracles.base import Submission, Undecided, Verdict
from skillbench.oracles.written.artifact import check_artifacts
from skillbench.oracles.written.calls import watched
from skillbench.oracles.written.judge import Judge, check_rubric
from skillbench.oracles.written.paths import Paths
from skillbench.oracles.written.script import check_script
from skillbench.oracles.written.tests import TaskTests, check_name
from skillbench.storage import digest
from skillbench.tasks.filters import is_under
from skillbench.tasks.oracles import (
    SOLUTION,
    SOURCE,
    TESTS,
    ArtifactOracle,
    JudgeOracle,
    ScriptOracle,
    WrittenOracle,
    WrittenTestsOracle,
)
from skillbench.tasks.rules import Rule
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Attempt, Check, RuleResult, RuleStatus
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.text import one_line, some
from skillbench.workspace.testbed import Testbed

# `edit` only writes lines at the places that it is given, so it has no say in anything else.
_KEYS_FOR_EDIT = {"file", "contains", "matches", "lacks", "max_diff_lines"}
_KEYS_FOR_EDIT |= {"added_to", "added_matches", "added_more", "added_lacks"}
_REPLY_KEYS = {"reply_contains", "reply_matches", "reply_lacks"}
_NEEDS_TOOLS = "The `edit` agent only rewrites the lines that it is shown, so it can't show this."


@dataclass(frozen=True)
class RuleSet:
    """A run's rules. `guessed` names those on which the judge does no better than chance."""

    rules: Sequence[Rule] = ()
    judge: Judge | None = None
    guessed: frozenset[str] = frozenset()

    @cached_property
    def versions(self) -> dict[str, str]:
        """A hash for each rule, by name. Results of two versions are never compared."""
        judge = self.judge and self.judge.sha256
        return {r.name: digest(r.sha256, r.rubrics and judge)[:12] for r in self.rules}


def needs_tools(rule: Rule, task: MinedTask) -> bool:
    """Whether the `edit` agent can't show it on this task."""
    oracle = rule.oracle
    if rule.needs_tools is not None:
        return rule.needs_tools or task.kind == "review"  # in which `edit` changes nothing
    if isinstance(oracle, WrittenTestsOracle):
        return oracle.new
    if not isinstance(oracle, ArtifactOracle):
        return True  # a script or a judge may ask for anything
    if not oracle.keys <= (_REPLY_KEYS if task.kind == "review" else _KEYS_FOR_EDIT):
        return True
    sort, edited = (
        (TESTS, task.origin.tests) if task.kind == "test" else (SOURCE, task.origin.source)
    )
    globs = [*oracle.added_to, *filter(None, [oracle.file])]
    return bool(globs) and not any(
        glob in (sort, SOLUTION) or is_under(path, glob) for glob in globs for path in edited
    )


class RuleChecker:
    """For one task, whose agent begins with `start`. `reference` is its true solution."""

    def __init__(
        self, rule_set: RuleSet, task: Task, start: Tree, testbed: Testbed, reference: Attempt
    ) -> None:
        self._rule_set, self._kind, self._testbed = rule_set, task.kind, testbed
        self._mined = task if isinstance(task, MinedTask) else None
        # Oracles take a hand-written task. This one has no solution, which a rule need not pass.
        file = TaskFile.model_construct(statement=task.statement, oracle=[])
        self._task = WrittenTask(task.id, file, start)
        self._solution: set[str] | None = set(reference.changes)
        self._test_checks: set[str] = set()  # the names of those that grading makes
        if isinstance(task, WrittenTask):
            own = (each for each in task.file.oracle if isinstance(each, WrittenTestsOracle))
            self._test_checks = {one_line(o.name or check_name(o)) for o in own if not o.new}
            file = file.model_copy(update={"environment": task.file.environment})
            self._task = replace(self._task, file=file, hidden=task.hidden)
            self._solution = task.solution_paths
        self._tests = TaskTests(self._task, testbed)

    def check(self, attempt: Attempt, verdict: Verdict, agent: str) -> list[RuleResult]:
        """`verdict` is the task's own."""
        transcript = attempt.transcript
        if agent == "edit" or (attempt.changes and not transcript.calls):
            transcript = transcript.model_copy(update={"calls": None})
        results = []
        for rule in self._rule_set.rules:
            task = replace(self._task, support=rule.support)
            work = Submission(
                task, attempt.changes, transcript, self._testbed, False, self._solution
            )
            status: RuleStatus
            try:
                self._require_visible(rule, work, agent)
                status, evidence = self._apply(rule, work, verdict)
            except TrialError as error:
                status, evidence = "unknown", str(error)
            results.append(RuleResult(name=rule.name, status=status, evidence=evidence))
        return results

    def _require_visible(self, rule: Rule, work: Submission, agent: str) -> None:
        if rule.name in self._rule_set.guessed:
            raise Undecided("The judge does no better than chance.")
        doubtful = work.transcript.unattributed
        for each in rule.oracles:
            if isinstance(each, ArtifactOracle) and watched(each, doubtful, Paths.of(work)):
                raise Undecided(f"Any of several calls may have changed {some(doubtful)}.")
        if agent == "edit" and self._mined and needs_tools(rule, self._mined):
            raise Undecided(_NEEDS_TOOLS)

    def _apply(self, rule: Rule, work: Submission, verdict: Verdict) -> tuple[RuleStatus, str]:
        def passes(oracle: WrittenOracle) -> bool:
            return all(check.passed for check in self._checks(oracle, work, verdict))

        if not all(map(passes, rule.when)) or any(map(passes, rule.unless)):
            return "not applicable", ""
        checks = list(self._checks(rule.oracle, work, verdict))
        if failed := [check for check in checks if not check.passed]:
            lines = (f"{c.name}: {c.evidence}" if checks[1:] else c.evidence for c in failed)
            return "broken", "\n".join(lines)
        # Doing nothing at all would meet any ban.
        bans_edits = isinstance(rule.oracle, ArtifactOracle) and rule.oracle.keys == {"untouched"}
        is_idle = not work.changes if bans_edits else work.is_empty
        is_idle |= Attempt(work.changes, work.transcript).never_started
        return "followed" if checks and not is_idle else "not applicable", ""

    def _checks(self, oracle: WrittenOracle, work: Submission, verdict: Verdict) -> Iterable[Check]:
        match oracle:
            case ArtifactOracle():
                return check_artifacts(oracle, work)
            case ScriptOracle():
                return check_script(oracle, work)
            case JudgeOracle():
                return check_rubric(self._rule_set.judge, oracle, work)
        is_plain = not (oracle.new or oracle.files or oracle.ids)
        if is_plain and self._kind not in ("written", "review"):  # grading has just run them
            evidence = verdict.detail or verdict.failure_mode
            return [Check(name="tests pass", passed=verdict.outcome == "passed", evidence=evidence)]
        if is_plain and (made := [c for c in verdict.checks if c.name in self._test_checks]):
            return made
        if not (oracle.new or self._has_tests(oracle)):
            raise Undecided("The task has no such tests.")
        return self._tests.check(oracle, work)

    def _has_tests(self, oracle: WrittenTestsOracle) -> bool:
        task = self._task
        if oracle.files:
            return bool(task.test_files(oracle))
        has_any = task.file.environment.test_cmd or Layout(task.with_hidden).test_modules
        return bool(has_any) and self._kind != "review"
