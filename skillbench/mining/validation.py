"""Find the tests that fail without a change and pass with it, every time."""

import re
from dataclasses import dataclass

from miners import inline
from miners.layout import Role
from miners.tree import changes_between
from skillbench.tasks.statement import source_of
from skillbench.tasks.task import TestsOracle
from skillbench.tasks.trees import Trees
from skillbench.text import count
from skillbench.workspace.diagnosis import CONFIG, Rejected, explain, require_working
from skillbench.workspace.python.planning import compiled_sources
from skillbench.workspace.report import Report, agreed
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import RESTARTS, Testbed

ROUNDS = 3  # reruns of the target tests on each side
WARY_ROUNDS = 8  # once any test has both passed and failed on the same code

CHANGES_BEHAVIOUR = "tests fail without the change"
NO_FAILURE = "no test fails without the fix"


@dataclass(frozen=True)
class Validated:
    oracle: TestsOracle
    failures: dict[str, str]  # each target's output without the fix, unless it is only blocked


def validate_change(
    trees: Trees, source: list[str], testbed: Testbed, selection: Selection, after: Report
) -> Validated:
    """`after` is how `selection` did with the change to the files in `source`."""
    if scripts := list(filter(testbed.is_test_script, source)):
        raise Rejected("the change is to the test command itself", scripts[0])
    if testbed.spec.build:
        _refuse_compiled_code(testbed, source)
    try:
        return _find_targets(testbed, trees, selection, after)
    except Rejected as rejected:
        if not rejected.remedy:  # then compiled code may be the real cause
            _refuse_compiled_code(testbed, source)
        raise


def _refuse_compiled_code(testbed: Testbed, source: list[str]) -> None:
    """A Python extension is compiled once for a commit, so an edit to it would have no effect."""
    is_built_once = testbed.spec.language == "python" and not testbed.host.settings.setup
    if is_built_once and (found := compiled_sources(source)):
        remedy = f"`tests.setup` in {CONFIG} can compile it in every tree"
        raise Rejected("a change to compiled code is out of reach", f"{found[0]}; {remedy}")


def _find_targets(testbed: Testbed, trees: Trees, selection: Selection, after: Report) -> Validated:
    before, targets = _without_the_change(testbed, trees, selection, after)
    if targets and targets <= after.redacted:
        raise Rejected("the failing tests' names hold a secret", min(targets))
    targets -= after.redacted
    if not targets:
        if after.uncollected and selection.files:  # in a whole suite, it may be unrelated
            raise explain(after, testbed)
        if after.failed:
            raise Rejected(NO_FAILURE, f"some fail with it too: {after.complaint()}")
        skipped = f"{count(len(after.skipped), 'test')} skipped" if after.skipped else ""
        raise Rejected(NO_FAILURE, skipped)

    # This also drops ids that differ from run to run, such as ones that hold the time.
    again = testbed.test(
        trees.after, selection if selection.files else Selection(files_of(targets))
    )
    unstable = (after.passed & again.failed.keys()) | (again.passed & after.failed.keys())
    unstable |= targets - again.passed
    targets -= unstable
    failing: list[Report] = []
    while targets and len(failing) < (WARY_ROUNDS if unstable else ROUNDS):
        alone = Selection.of(targets)
        fixed = testbed.test(trees.after, alone)
        failing.append(
            testbed.test(trees.before, alone, testbed.timeout_for(fixed.seconds), RESTARTS)
        )
        unstable |= {t for t in targets if t not in fixed.passed or failing[-1].failure(t) is None}
        targets -= unstable
    if not targets:
        raise Rejected("the failing tests are flaky or depend on order", min(unstable))

    oracle = TestsOracle(
        fail_to_pass=sorted(targets),
        pass_to_pass=sorted(
            (before.passed & after.passed & again.passed) - unstable - after.redacted
        ),
        blocked=_blocked(testbed, trees, targets, before),
        unstable=sorted(unstable),
    )
    scored = sorted(targets.difference(oracle.blocked))
    failures = {t: agreed([run.failure(t) or "" for run in failing]) for t in scored}
    return Validated(oracle, failures)


def validate_unchanged(
    testbed: Testbed, trees: Trees, selection: Selection, after: Report
) -> TestsOracle:
    """The tests that pass on both sides, twice, of a change that no test asks for."""
    before, targets = _without_the_change(testbed, trees, selection, after)
    if targets:
        raise Rejected(CHANGES_BEHAVIOUR, min(targets))
    passing = (after.passed & before.passed) - after.redacted
    for tree in (trees.after, trees.before):
        passing &= testbed.test(tree, selection).passed
    if not passing:
        raise Rejected("no test passes on both sides")
    return TestsOracle(pass_to_pass=sorted(passing))


def _without_the_change(
    testbed: Testbed, trees: Trees, selection: Selection, after: Report
) -> tuple[Report, set[str]]:
    require_working(after, testbed)
    before = testbed.test(trees.before, selection, testbed.timeout_for(after.seconds), RESTARTS)
    if not before.loaded:
        raise Rejected("the runner does not start without the fix", before.complaint())
    targets = {test for test in after.passed if before.failure(test) is not None}
    if testbed.spec.runner == "cargo":
        targets = _outside_the_source(targets, trees)
    return before, targets


def _outside_the_source(tests: set[str], trees: Trees) -> set[str]:
    """A Rust test that is part of the source, as a doctest is, gets undone with the fix."""
    code = b"\n".join(
        blob.read() if trees.layout.role(path) is Role.TEST else inline.split(path, blob)[1]
        for path, blob in trees.after.items()
        if inline.has_inline_tests(path)
    )
    words = set(re.findall(r"\w+", code.decode(errors="replace")))
    return {test for test in tests if test.rpartition("::")[2] in words}


def _blocked(testbed: Testbed, trees: Trees, targets: set[str], before: Report) -> list[str]:
    """Old, unchanged tests that fail only because their file now imports something new.

    Defining that name would be enough to pass them, so they must earn no credit.
    """

    def is_old(test: str) -> bool:
        code = source_of(test, trees.parent)
        if testbed.spec.runner == "pytest":
            return bool(code) and code == source_of(test, trees.after)
        file = test.partition("::")[0]  # elsewhere, only the id can be compared
        return file in trees.parent or file not in trees.after

    old = set(filter(is_old, targets - before.seen))
    blocked = old & testbed.test(trees.parent, Selection.of(old)).passed if old else set()
    if blocked != targets:
        return sorted(blocked)
    if testbed.spec.runner == "pytest":
        raise Rejected("only an import fails without the fix", min(targets))
    # They can't all be old. Assume that those in changed files are new, and the rest blocked.
    changed = changes_between(trees.parent, trees.after)
    blocked = {test for test in targets if test.partition("::")[0] not in changed}
    return sorted(blocked) if blocked != targets else []
