"""Write each kind of task from a validated change, or raise `Rejected` if it makes none."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from miners.candidates import Candidate
from miners.tags import size_tag
from miners.tree import overlay
from skillbench.lazy import lazy
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.review import Diff, diffs_for
from skillbench.mining.symbols import new_symbols, signature
from skillbench.mining.validation import Validated, validate_unchanged
from skillbench.oracles.base import StaleTask
from skillbench.oracles.reproduction import ReproductionGrader
from skillbench.tasks import statement
from skillbench.tasks.structure import is_exercised, outline_of, unparsed
from skillbench.tasks.task import (
    Kind,
    MinedTask,
    Mode,
    Oracle,
    Origin,
    ReviewOracle,
    StructureOracle,
)
from skillbench.tasks.trees import Trees, spliced
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import Testbed

MAX_DEFINITIONS = 30  # that a refactoring adds and removes
MAX_EXERCISED, MAX_TRIED = 3, 6  # of a refactoring's new functions


def task_ids(commit_id: str, kind: Kind, miner: str) -> list[str]:
    name = f"{kind}-{commit_id[:10]}" + ("" if miner == "replay" else f"-{miner}")
    return [name, f"{name}-clean"] if kind == "review" else [name]


def tags_of(candidate: Candidate, kind: Kind) -> list[str]:
    return [size_tag(candidate.size), "refactor" if kind == "refactor" else candidate.type]


@dataclass
class Change:
    """One commit's change, and the trees with and without it."""

    candidate: Candidate
    origin: Origin
    trees: Trees
    miner: str
    mode: Mode

    @lazy
    def diffs_to_review(self) -> Sequence[Diff]:
        """One that undoes the change, and one that is harmless."""
        return diffs_for(self.trees, self.candidate.source, seed=self.origin.commit)

    def task(
        self, kind: Kind, text: str, testbed: Testbed, oracles: Sequence[Oracle], **origin: object
    ) -> MinedTask:
        """`origin` holds the fields that only this kind of task has there."""
        candidate = self.candidate
        return MinedTask(
            id=task_ids(self.origin.commit, kind, self.miner)[0],
            kind=kind,
            mode=self.mode if kind == "fix" else "tests",
            size=candidate.size,
            tags=tags_of(candidate, kind),
            statement=text,
            origin=self.origin.model_copy(update=origin),
            environment=testbed.spec,
            oracle=list(oracles),
        )


def require_suitable(change: Change, kind: Kind) -> None:
    """The refusals that need no run of the tests."""
    needs_message = kind == "test" or (kind == "fix" and change.mode == "message")
    if needs_message and not change.candidate.message:
        raise Rejected("the message says nothing")
    if kind == "review":
        _ = change.diffs_to_review  # raises if there can be none


def _fix_tasks(change: Change, testbed: Testbed, tests: Validated) -> list[MinedTask]:
    candidate, trees = change.candidate, change.trees
    message = statement.without_the_fix(candidate.message, trees)
    if change.mode == "tests":
        text = statement.with_tests(message, tests.failures, trees)
    else:
        text = statement.with_symbols(message, new_symbols(trees, candidate.source))
    return [change.task("fix", text, testbed, [tests.oracle])]


def _test_tasks(change: Change, testbed: Testbed, tests: Validated) -> list[MinedTask]:
    candidate, trees = change.candidate, change.trees
    files = candidate.tests
    if change.origin.base:  # the true test is among today's, which the agent doesn't get
        with_targets = [f for f in files_of(tests.oracle.fail_to_pass) if f in trees.before]
        files = with_targets or trees.layout.test_modules
    text = statement.asking_for_a_test(candidate.message, new_symbols(trees, candidate.source))
    task = change.task("test", text, testbed, [tests.oracle], tests=files)
    try:
        ReproductionGrader(task, trees, testbed)  # which tries the true test as an answer
    except (StaleTask, SetupError) as stale:
        raise Rejected("the true test doesn't pass as an answer", str(stale)) from stale
    return [task]


def _review_tasks(change: Change, testbed: Testbed, tests: Validated) -> list[MinedTask]:
    after, diffs, oracle = change.trees.after, change.diffs_to_review, tests.oracle
    known = Selection.of([*oracle.fail_to_pass, *oracle.pass_to_pass])
    with_faulty, with_clean = (
        testbed.test(overlay(after, spliced(after, diff.splices)), known).passed for diff in diffs
    )
    if with_clean != known.only or with_faulty.issuperset(oracle.fail_to_pass):
        broken = min(known.only - with_clean, default="")
        raise Rejected("the tests don't bear out the diffs", broken)
    tasks = []
    for name, diff in zip(
        task_ids(change.origin.commit, "review", change.miner), diffs, strict=True
    ):
        text = statement.asking_for_a_review(diff.text)
        oracles: list[Oracle] = [oracle, ReviewOracle(faults=diff.faults)]
        task = change.task("review", text, testbed, oracles, reviewed=diff.splices)
        tasks.append(task.model_copy(update={"id": name}))
    return tasks


BUILDERS: dict[Kind, Callable[[Change, Testbed, Validated], list[MinedTask]]] = {
    "fix": _fix_tasks,
    "test": _test_tasks,
    "review": _review_tasks,
}


def refactor_tasks(change: Change, finder: EnvironmentFinder) -> list[MinedTask]:
    candidate, trees = change.candidate, change.trees
    for tree in (trees.before, trees.after):
        if bad := unparsed(tree, candidate.source):
            raise Rejected("our Python can't parse the source", bad[0])
    old, new = (outline_of(tree, candidate.source) for tree in (trees.before, trees.after))
    present, absent = [n for n in new if n not in old], [n for n in old if n not in new]
    functions = [name for name in present if not new[name].is_class][:MAX_TRIED]
    if not functions:
        raise Rejected("no Python function is added, moved or renamed")
    if len(present) + len(absent) > MAX_DEFINITIONS:
        raise Rejected("too many definitions change", f"the limit is {MAX_DEFINITIONS}")

    def check(testbed: Testbed, selection: Selection, after: Report) -> list[Oracle]:
        tests = validate_unchanged(testbed, trees, selection, after)
        used = (f for f in functions if is_exercised(f, trees.after, tests.pass_to_pass, testbed))
        if not (exercised := list(islice(used, MAX_EXERCISED))):
            raise Rejected("no test reaches the new functions", functions[0])
        return [tests, StructureOracle(present=present, absent=absent, exercised=exercised)]

    # The commit's own tests, then those named after its source, then the whole suite.
    named = trees.layout.tests_named_after(candidate.source)
    selections = [*filter(None, [*candidate.selections[:1], named]), []]
    testbed, oracles = finder.find(candidate, trees, selections, check)
    wanted = [f"{name.partition('::')[0]}: {signature(new[name])}" for name in present]
    gone = [name.replace("::", ": ") for name in absent]
    text = statement.asking_for_a_structure(candidate.message, wanted, gone)
    return [change.task("refactor", text, testbed, oracles)]
