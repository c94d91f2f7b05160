"""Grade a `test` task: a new test must fail before the true fix and pass after it."""

import posixpath
import re
from collections.abc import Iterator

from miners import code, inline
from miners.layout import Layout
from miners.manifests import text_at
from miners.tree import Blob, Changes, Tree, overlay, take
from skillbench.oracles.base import MAX_OUTPUT, StaleTask, Verdict, require_finished
from skillbench.oracles.edits import EditGrader
from skillbench.outline import body_of, bound_names, undefined_names
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import SUSPECT, Attempt
from skillbench.tasks.trees import Trees
from skillbench.text import clip
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import RESTARTS, Testbed

_STUB = "\ndef {}(*args, **kwargs): raise BaseException"  # an exception that no test expects
_OPENS_A_FILE = re.compile(r"\b(open|[rR]ead\w*|include_str!)\(")
_INSPECTS = re.compile(r"\b(getsource|__code__)")


class ReproductionGrader(EditGrader):
    def __init__(self, task: MinedTask, trees: Trees, testbed: Testbed) -> None:
        super().__init__(task, trees, testbed)
        self.reference = Attempt(take(trees.before, task.origin.tests))
        self._unfixed = old = trees.untested
        fix = {p: inline.with_tests_of(p, blob, old.get(p)) for p, blob in trees.fix.items()}
        self._fixed = overlay(old, fix)
        self._timeout: float | None = None  # until the true tests have been timed
        self._slowest = 0.0  # seconds, of any run on the fixed code
        verdict = self.grade(self.reference)
        if verdict.outcome != "passed":
            raise StaleTask(f"the true test gets `{verdict.failure_mode}`: {verdict.detail}")
        self._timeout = testbed.timeout_for(self._slowest)

    def feedback(self, changes: Changes) -> str | None:
        edits = self._allowed(changes)
        if (selection := self._selection(edits)) is None:
            return "The reply holds no test."
        report = self._run(self._unfixed, edits, selection)
        if report.failed or report.uncollected:
            return None
        return "No test fails on the code as it is now."

    def _allowed(self, changes: Changes) -> Changes:
        """Tests and their data, apart from files that could take over the test runner."""
        shadows = self._testbed.environment.shadows
        return {
            path: blob
            for path, blob in changes.items()
            if self._trees.is_the_tests(path) or (blob and inline.split(path, blob)[1])
            if not (shadows(path) or self._testbed.is_test_script(path))
        }

    def _with_tests(self, tree: Tree, edits: Changes) -> Tree:
        """Of an edit to a file that has inline tests, only those tests count."""
        tests = {
            path: blob
            if self._trees.is_the_tests(path)
            else inline.with_tests_of(path, tree.get(path), blob)
            for path, blob in edits.items()
        }
        return overlay(tree, tests)

    def _selection(self, edits: Changes) -> Selection | None:
        """The edited test modules, and those that read edited data. None if there are none."""
        layout = Layout(self._with_tests(self._fixed, edits))
        written = [path for path, blob in edits.items() if blob]
        modules = [p for p in written if layout.is_test_module(p) or inline.has_inline_tests(p)]
        files = {*modules, *layout.tests_using(set(written).difference(modules))}
        selection, spec = Selection(tuple(sorted(files))), self._testbed.spec
        if spec.runner == "junit":
            return selection if written else None
        return selection if selection.within(spec.folder, spec.language).files else None

    def _run(self, tree: Tree, edits: Changes, selection: Selection) -> Report:
        is_fixed = tree is self._fixed
        timeout = self._timeout if is_fixed else self._testbed.timeout_for(self._slowest)
        # A test may hang or crash on the bug, but a new one must not do so once that is fixed.
        restarts = 0 if is_fixed and edits else RESTARTS
        report = self._testbed.test(self._with_tests(tree, edits), selection, timeout, restarts)
        if is_fixed and not report.limit:
            self._slowest = max(self._slowest, report.seconds)
        return report

    def _verdict_on(self, edits: Changes) -> Verdict:
        if (selection := self._selection(edits)) is None:
            return Verdict("failed", 0.0, "no test written" if edits else "no edit")
        after = self._run(self._fixed, edits, selection)
        if self._timeout is None:  # these are the true tests
            require_finished(after)
        elif after.setup_failed or not after.loaded:
            self._require_a_working_machine()
        if after.limit:
            return Verdict.of_limit(after)
        output = clip(after.output, MAX_OUTPUT)
        outdated, mended = self._old_tests(selection)
        wrong = (after.failed.keys() | after.uncollected.keys()) - outdated
        if wrong or not after.finished:
            detail = min(wrong, default=after.complaint())
            return Verdict("failed", 0.0, "test fails with the fix", detail, output)
        if not after.passed:
            return Verdict("failed", 0.0, "no test written", "none ran and passed", output)

        # Some new test must fail on every run without the fix, and pass on every run with it.
        caught, mode = after.passed - mended, "test passes without the fix"
        for side in (self._unfixed, self._stubbed(), self._fixed, self._unfixed, self._fixed):
            report = self._run(side, edits, selection)
            if side is self._fixed:
                caught, mode = caught & report.passed, "test is flaky"
            else:
                if self._testbed.spec.runner == "cargo":  # a test that isn't there has not failed
                    report.absent = None
                caught = {test for test in caught if report.failure(test) is not None}
            if not caught:
                return Verdict("failed", 0.0, mode, "", clip(report.output, MAX_OUTPUT))
        return Verdict("passed", 100.0, "", self._suspicion(edits), output)

    def _suspicion(self, edits: Changes) -> str:
        """A test that reads the source's text notices the change, whatever the code does."""
        names = {posixpath.basename(p) for p in self._task.origin.source if code.is_code(p)}

        def reads(line: str) -> bool:
            opens = _OPENS_A_FILE.search(line) and any(name in line for name in names)
            return bool(opens or _INSPECTS.search(line))

        def reading(files: Changes) -> Iterator[str]:
            for path, blob in files.items():
                added = code.added_lines(
                    path, text_at(self._unfixed, path), blob.text() if blob else ""
                )
                if any(map(reads, added)):
                    yield f"{SUSPECT}{path} reads the source's text"

        return "" if any(reading(self.reference.changes)) else next(reading(edits), "")

    def _require_a_working_machine(self) -> None:
        """Run the true tests again, so that a broken machine isn't taken for a broken test."""
        edits = self._allowed(self.reference.changes)
        require_finished(self._run(self._fixed, edits, self._selection(edits) or Selection()))

    def _old_tests(self, selection: Selection) -> tuple[set[str], set[str]]:
        """The tests that were there already: those that the fix breaks, and those that it mends."""
        old = Selection(tuple(file for file in selection.files if file in self._unfixed))
        if not old.files and self._testbed.spec.runner not in ("junit", "cargo"):
            return set(), set()
        after, before = self._run(self._fixed, {}, old), self._run(self._unfixed, {}, old)
        mended = {test for test in after.passed if before.failure(test) is not None}
        return after.failed.keys() | after.uncollected.keys(), mended

    def _stubbed(self) -> Tree:
        """The unfixed code, with a stub for each name that the fix adds.

        A test that only imports a new name passes here, and so does not count.
        """
        stubs = {}
        for path, blob in self._trees.fix.items():
            if blob and path.endswith(".py"):
                old = self._unfixed.get(path) or Blob.of(b"")
                names = _names_in(blob) - _names_in(old) - undefined_names(old.text()) - {"*"}
                lines = "".join(_STUB.format(n) for n in sorted(names) if not n.startswith("__"))
                stubs[path] = Blob.of(old.read() + lines.encode() + b"\n", old.mode)
        return overlay(self._unfixed, stubs)


def _names_in(module: Blob) -> set[str]:
    return {name for node in body_of(module.text()) for name in bound_names(node)}
