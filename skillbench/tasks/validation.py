"""Find the tests that fail without a fix and pass with it, every time."""

from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.tasks.statement import source_of
from skillbench.tasks.task import TestsOracle, Trees
from skillbench.workspace.report import Report, agreed
from skillbench.workspace.testbed import Selection, Testbed

ROUNDS = 3  # reruns of the target tests on each side
WARY_ROUNDS = 8  # once any test has wavered
RESTARTS = 3  # a bug may hang or crash pytest, and the remaining tests still count


class Rejected(Exception):
    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


@dataclass(frozen=True)
class Validated:
    oracle: TestsOracle
    failures: dict[str, str]  # the output without the fix, of each target that isn't just blocked


def validate(testbed: Testbed, trees: Trees, test_modules: Sequence[str]) -> Validated:
    modules = Selection(tuple(test_modules))
    after = testbed.test(trees.after, modules)
    _require_working(after)
    before = testbed.test(trees.before, modules, testbed.patience(after.seconds), RESTARTS)
    if not before.loaded:
        raise Rejected("pytest does not start without the fix", before.complaint())
    targets = {test for test in after.passed if before.failure(test) is not None}
    if not targets:
        detail = f"some fail with it too: {after.complaint()}" if after.failed else ""
        if after.uncollected:
            raise Rejected("tests can't be imported", after.complaint())
        raise Rejected("no test fails without the fix", detail)

    # This also drops ids that differ from run to run, such as ones that hold the time.
    again = testbed.test(trees.after, modules)
    unstable = (after.passed & again.failed.keys()) | (again.passed & after.failed.keys())
    unstable |= targets - again.passed
    targets -= unstable
    failing: list[Report] = []
    while targets and len(failing) < (WARY_ROUNDS if unstable else ROUNDS):
        alone = Selection.of(targets)
        fixed = testbed.test(trees.after, alone)
        failing.append(testbed.test(trees.before, alone, testbed.patience(fixed.seconds), RESTARTS))
        unstable |= {t for t in targets if t not in fixed.passed or failing[-1].failure(t) is None}
        targets -= unstable
    if not targets:
        raise Rejected("the failing tests are flaky or depend on order", min(unstable))

    oracle = TestsOracle(
        fail_to_pass=sorted(targets),
        pass_to_pass=sorted((before.passed & after.passed & again.passed) - unstable),
        blocked=_blocked(testbed, trees, targets, before),
        unstable=sorted(unstable),
    )
    telling = sorted(targets.difference(oracle.blocked))
    failures = {t: agreed([run.failure(t) or "" for run in failing]) for t in telling}
    return Validated(oracle, failures)


def _blocked(testbed: Testbed, trees: Trees, targets: set[str], before: Report) -> list[str]:
    """Targets that passed as they are until their file imported something new.

    Defining the name would be enough to pass them, so they must earn no credit.
    """
    old = {
        test
        for test in targets - before.seen
        if (code := source_of(test, trees.parent)) and code == source_of(test, trees.after)
    }
    blocked = old & testbed.test(trees.parent, Selection.of(old)).passed if old else set()
    return sorted(blocked) if blocked != targets else []


def _require_working(after: Report) -> None:
    if after.foreign:
        name, path = min(after.foreign.items())
        raise Rejected("tests import an installed copy", f"{name} came from {path}")
    if after.limit:
        raise Rejected("tests reach a limit", f"{after.complaint()}; see `[tests]` in the config")
    if not after.finished:
        raise Rejected("tests can't run", after.complaint())
    if after.passed:
        return
    if after.uncollected:
        raise Rejected("tests can't be imported", after.complaint())
    if after.failed:
        raise Rejected("tests fail even with the fix", after.complaint())
    raise Rejected("tests are all skipped" if after.skipped else "no test left to run")
