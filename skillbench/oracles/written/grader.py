"""Grade a hand-written task: run every oracle, and weigh their checks."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from miners.tree import Changes
from skillbench.oracles.base import StaleTask, Undecided, Verdict, require_content
from skillbench.oracles.written.artifact import check_artifacts
from skillbench.oracles.written.judge import Exhibit, Judge
from skillbench.oracles.written.script import run_script
from skillbench.oracles.written.tests import Tester
from skillbench.oracles.written.work import Work
from skillbench.tasks.oracles import ArtifactOracle, ScriptOracle, SuiteOracle, WrittenOracle
from skillbench.tasks.trace import Attempt, Check
from skillbench.tasks.written import WrittenTask
from skillbench.text import one_line
from skillbench.workspace.testbed import Testbed

_FAILURE_MODES = {
    "tests": "tests failed",
    "artifact": "artifact check failed",
    "script": "script failed",
    "judge": "judge said no",
}


class WrittenGrader:
    def __init__(self, task: WrittenTask, testbed: Testbed, judge: Judge | None) -> None:
        self._task, self._testbed, self._judge = task, testbed, judge
        self._tester = Tester(task, testbed)
        self._is_proved = False

    @property
    def reference(self) -> Attempt:
        return Attempt(self._task.solution)

    def feedback(self, changes: Changes) -> str | None:
        return None

    def prove(self, reference: Attempt) -> None:
        """Raise `StaleTask` unless the solution passes, so that a broken oracle blames no agent."""
        verdict = self.grade(reference, with_judge=False)
        if verdict.outcome != "passed":
            evidence = next((check.evidence for check in verdict.checks if not check.passed), "")
            raise StaleTask(f"its own solution fails: {verdict.detail}. {evidence}".strip())
        self._is_proved = True
        self._tester.expect_as_last_seen()

    def grade(self, solution: Attempt, with_judge: bool = True) -> Verdict:
        work = Work(self._task, solution.changes, solution.transcript)
        oracles = self._task.file.oracle
        checks: list[Check] = []
        shares: list[float] = []
        for oracle in oracles:
            own = []
            try:
                if with_judge or oracle.type != "judge":
                    own = list(_named(self._checks(oracle, work), oracle.name, checks))
            except Undecided as why:
                if oracle.weight or oracle.required:
                    return Verdict("error", None, why.failure_mode, why.detail, checks=checks)
            checks += own
            shares.append(fmean(check.passed for check in own) if own else 1)

        has_tests = any(oracle.type == "tests" for oracle in oracles)
        ignored = self._tester.ignored(work.changes) if has_tests else []
        results = list(zip(oracles, shares, strict=True))
        short = [o for o, share in results if share < 1 and (o.weight or o.required)]
        if not short:
            return Verdict("passed", 100.0, checks=checks)
        score = 100 * sum(o.weight * share for o, share in results) / sum(o.weight for o in oracles)
        worst = max(short, key=lambda oracle: oracle.required)
        mode = "no edit" if work.is_empty else _FAILURE_MODES[worst.type]
        detail = "; ".join(check.name for check in checks if not check.passed)
        score = 0.0 if worst.required else min(score, 99.99)  # which would round up in the CSV
        return Verdict("failed", score, mode, detail, ignored=ignored, checks=checks)

    def _checks(self, oracle: WrittenOracle, work: Work) -> Iterable[Check]:
        if isinstance(oracle, ArtifactOracle):
            return check_artifacts(oracle, work)
        if isinstance(oracle, SuiteOracle):
            return [self._tester.check(oracle, work)]
        if isinstance(oracle, ScriptOracle):
            return [run_script(oracle, work, self._testbed, self._is_proved)]
        require_content(work.transcript)
        if work.is_empty:  # a weak judge would say yes even to this
            why = "There is no work to judge."
            return [
                Check(name=one_line(x), passed=False, evidence=why) for x in oracle.rubric.lines
            ]
        assert self._judge is not None
        return self._judge.answer(oracle.rubric, Exhibit.of(oracle, work))


def _named(checks: Iterable[Check], label: str | None, earlier: list[Check]) -> Iterator[Check]:
    """Names are how checks are matched across arms, so no two in a task are the same."""
    checks, taken = list(checks), {check.name for check in earlier}
    for check in checks:
        name = one_line(f"{label}: {check.name}" if label and checks[1:] else label or check.name)
        options = (
            name if number == 1 else f"{name} ({number})" for number in range(1, len(taken) + 2)
        )
        taken.add(name := next(option for option in options if option not in taken))
        yield check.model_copy(update={"name": name})
