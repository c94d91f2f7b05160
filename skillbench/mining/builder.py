"""Make one commit's tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from miners.candidates import Candidate
from miners.tags import size_tag
from miners.tree import overlay
from skillbench.lazy import lazy
from skillbench.mining.environment import Prover
from skillbench.mining.review import diffs_for
from skillbench.mining.symbols import new_symbols, signature
from skillbench.mining.validation import Validated, validate, validate_unchanged
from skillbench.oracles.base import StaleTask
from skillbench.oracles.reproduction import ReproductionGrader
from skillbench.tasks import statement
from skillbench.tasks.structure import is_exercised, outline_of, unparsed
from skillbench.tasks.task import (
    Kind,
    MinedTask,
    Miner,
    Mode,
    Oracle,
    Origin,
    ReviewOracle,
    StructureOracle,
)
from skillbench.tasks.trees import Trees, spliced
from skillbench.workspace.diagnosis import CONFIG, Rejected
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.python.needs import compiled_sources
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.testbed import Testbed

QUOTES_FIX = "message quotes the fix"
MAX_DEFINITIONS = 30  # that a refactoring adds and removes
MAX_EXERCISED, MAX_TRIED = 3, 6  # of its new functions


def task_ids(commit_id: str, kind: Kind, miner: Miner) -> list[str]:
    name = f"{kind}-{commit_id[:10]}" + ("-revert" if miner == "revert" else "")
    return [name, f"{name}-clean"] if kind == "review" else [name]


def tags_of(candidate: Candidate, kind: Kind) -> list[str]:
    return [size_tag(candidate.size), "refactor" if kind == "refactor" else candidate.type]


@dataclass
class Maker:
    """Its methods raise `Rejected`. All kinds but `refactor` share one validation."""

    candidate: Candidate
    miner: Miner
    mode: Mode
    repository: str
    prover: Prover

    def make(self, kind: Kind) -> list[MinedTask]:
        ways = {"fix": self._fix, "test": self._test, "review": self._review}
        return list(ways.get(kind, self._refactor)())

    @lazy
    def _origin(self) -> Origin:
        candidate = self.candidate
        return Origin(
            repository=self.repository,
            commit=candidate.commit.id,
            parent=candidate.commit.parents[0],
            base=candidate.base.id if self.miner == "revert" else None,
            source=candidate.source,
            docs=candidate.docs,
            renamed=candidate.renamed,
            patch=candidate.patch,
        )

    @lazy
    def _trees(self) -> Trees:
        return Trees.build(self.prover.history, self._origin)

    @lazy
    def _outcome(self) -> tuple[Testbed, Validated] | Rejected:
        def check(testbed: Testbed, selection: Selection, after: Report) -> Validated:
            self._require_in_reach(testbed, built_only=True)
            try:
                return validate(testbed, self._trees, selection, after)
            except Rejected as rejected:
                if not rejected.remedy:
                    self._require_in_reach(testbed, built_only=False)
                raise

        try:
            return self.prover.first(self.candidate, self._trees, self.candidate.selections, check)
        except Rejected as rejected:
            return rejected

    def _validated(self) -> tuple[Testbed, Validated]:
        if isinstance(self._outcome, Rejected):
            raise self._outcome
        return self._outcome

    def _require_in_reach(self, testbed: Testbed, built_only: bool) -> None:
        """An extension is compiled once for a commit, so an edit to it would have no effect."""
        spec, source = testbed.spec, self.candidate.source
        if steering := list(filter(testbed.steers, source)):
            raise Rejected("the change is to the test command itself", steering[0])
        is_at_stake = spec.language == "python" and (spec.build or not built_only)
        if is_at_stake and not testbed.host.settings.setup and (found := compiled_sources(source)):
            remedy = f"`tests.setup` in {CONFIG} can compile it in every tree"
            raise Rejected("a change to compiled code is out of reach", f"{found[0]}; {remedy}")

    def _task(
        self, kind: Kind, text: str, testbed: Testbed, oracles: Sequence[Oracle], **origin: object
    ) -> MinedTask:
        candidate = self.candidate
        return MinedTask(
            id=task_ids(candidate.commit.id, kind, self.miner)[0],
            kind=kind,
            mode=self.mode if kind == "fix" else "tests",
            size=candidate.size,
            tags=tags_of(candidate, kind),
            flags=[QUOTES_FIX] if candidate.quotes_fix and kind == "fix" else [],
            statement=text,
            origin=self._origin.model_copy(update=origin),
            environment=testbed.spec,
            oracle=list(oracles),
        )

    def _message(self) -> str:
        if not self.candidate.message:
            raise Rejected("the message says nothing")
        return self.candidate.message

    def _fix(self) -> Iterator[MinedTask]:
        message = self._message() if self.mode == "message" else self.candidate.message
        testbed, validated = self._validated()
        if self.mode == "tests":
            text = statement.with_tests(message, validated.failures, self._trees)
        else:
            text = statement.with_symbols(message, new_symbols(self._trees, self.candidate.source))
        yield self._task("fix", text, testbed, [validated.oracle])

    def _test(self) -> Iterator[MinedTask]:
        message, (testbed, validated) = self._message(), self._validated()
        trees, files = self._trees, self.candidate.tests
        if self.miner == "revert":  # all of today's test modules are taken away
            holders = [f for f in files_of(validated.oracle.fail_to_pass) if f in trees.before]
            files = holders or trees.layout.test_modules
        text = statement.asking_for_a_test(message, new_symbols(trees, self.candidate.source))
        task = self._task("test", text, testbed, [validated.oracle], tests=files)
        try:
            ReproductionGrader(task, trees, testbed)
        except (StaleTask, SetupError) as stale:
            raise Rejected("the true test doesn't pass as an answer", str(stale)) from stale
        yield task

    def _review(self) -> Iterator[MinedTask]:
        trees, commit = self._trees, self.candidate.commit.id
        diffs = diffs_for(trees, self.candidate.source, seed=commit)
        testbed, validated = self._validated()
        tests = validated.oracle
        known = Selection.of([*tests.fail_to_pass, *tests.pass_to_pass])
        faulty, clean = (
            testbed.test(overlay(trees.after, spliced(trees.after, diff.splices)), known).passed
            for diff in diffs
        )
        if clean != known.only or faulty.issuperset(tests.fail_to_pass):
            raise Rejected(
                "the tests don't bear out the diffs", min(known.only - clean, default="")
            )
        for name, diff in zip(task_ids(commit, "review", self.miner), diffs, strict=True):
            text = statement.asking_for_a_review(diff.text)
            oracles: list[Oracle] = [tests, ReviewOracle(faults=diff.faults)]
            task = self._task("review", text, testbed, oracles, reviewed=diff.splices)
            yield task.model_copy(update={"id": name})

    def _refactor(self) -> Iterator[MinedTask]:
        candidate, trees = self.candidate, self._trees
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
            used = (
                f for f in functions if is_exercised(f, trees.after, tests.pass_to_pass, testbed)
            )
            if not (exercised := list(islice(used, MAX_EXERCISED))):
                raise Rejected("no test reaches the new functions", functions[0])
            return [tests, StructureOracle(present=present, absent=absent, exercised=exercised)]

        named = trees.layout.tests_named_after(candidate.source)
        selections = [*filter(None, [*candidate.selections[:1], named]), []]
        testbed, oracles = self.prover.first(candidate, trees, selections, check)
        wanted = [f"{name.partition('::')[0]}: {signature(new[name])}" for name in present]
        gone = [name.replace("::", ": ") for name in absent]
        text = statement.asking_for_a_structure(candidate.message, wanted, gone)
        yield self._task("refactor", text, testbed, oracles)
