"""Find the tests that a change breaks, without blaming it for flaky ones."""

import logging
import posixpath
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import partial

from miners.languages import MANIFESTS, language_of, project_folder
from miners.layout import Role
from miners.manifests import text_at
from miners.support import imports_any
from miners.tree import Changes, Tree, changes_between
from skillbench.lazy import lazy
from skillbench.oracles import impact
from skillbench.oracles.base import StaleTask, Verdict, cpu_limit
from skillbench.oracles.impact import Part
from skillbench.storage import digest
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import duration
from skillbench.workspace.coverage import TEXT, Coverage, coverage_of
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection, files_of
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import RESTARTS, Testbed
from skillbench.workspace.trees import contents

log = logging.getLogger(__name__)

# A test counts as broken if it fails this often with the edit, and passes this often both before
# and after the true fix.
ROUNDS = 3
# It is then run by itself, up to this often and for this long, and its outcome must never change.
SOLO_ROUNDS, SOLO_SECONDS = 6, 20


@dataclass
class SuiteTimeLimit:
    """How long a repository's whole test suite may take. After one overrun, no task tries it."""

    seconds: float
    exceeded: bool = False
    can_watch: bool = True  # until a run that finds its coverage, which is slower, has failed


class Regressions:
    def __init__(
        self, task: MinedTask, trees: Trees, testbed: Testbed, time_limit: SuiteTimeLimit
    ) -> None:
        self._task, self._trees, self._testbed, self._time_limit = task, trees, testbed, time_limit
        self._targets = frozenset(task.tests.fail_to_pass)
        self._everything = Selection(skip=frozenset(task.tests.unstable))
        self._references: dict[Selection, Report] = {}  # runs with the true fix
        # A mutant's targets are only some of the tests that it fails, and the rest must pass too.
        self._sides = [trees.after] if task.origin.mutation else [trees.before, trees.after]
        self._coverage: Coverage | None = None

    def scope(self, edits: Changes) -> str:
        """`suite` if `fault_of` runs every test that the edits could affect, or else `related`."""
        return "suite" if self._suite and not self._reaches_other_projects(edits) else "related"

    @property
    def known_tests(self) -> set[str]:
        """Those that have run with the true fix so far."""
        return {test for report in self._references.values() for test in report.seen}

    def are_alike(self, first: Tree, second: Tree) -> bool:
        """Whether no test can tell the trees apart, so that one's outcome is the other's too."""
        if first == second:
            return True
        if not impact.is_same_code(first, second) or not (coverage := self._find_coverage()):
            return False
        texts = [(path, TEXT) for path in changes_between(first, second)]
        return not (coverage.reaching(texts) or coverage.opaque)

    def fault_of(self, tree: Tree, edits: Changes, failing: Set[str]) -> Verdict | None:
        """How `tree` harms the project's tests, if it does. The `failing` targets are not run."""
        if tree == self._trees.after:
            return None
        parts = impact.changed_parts(self._trees.after, tree, self._trees.layout)
        if parts is not None and (self._task.origin.mutation or not self._references):
            self._find_coverage()  # worth a run that many tasks share, or that is needed anyway
        for selection in self._suite or [self._related(edits)]:
            reference = self._references[selection]
            timeout = self._testbed.timeout_for(reference.seconds)
            rest = replace(selection, skip=selection.skip | frozenset(failing))
            quick = self._quicker(rest, reference, tree, parts)
            report = self._testbed.test(tree, quick, timeout)
            if quick.cpu_limit and report.limit and not report.interrupted:  # as in an import
                return Verdict.of_limit(report)
            if quick == rest:
                broken = self._broken(tree, selection, report, timeout)
            elif self._is_conclusive(report, quick, reference):
                broken, selection = {}, replace(quick, watch_state=frozenset())
            elif not (broken := self._broken_alone(tree, quick, report, reference, timeout)):
                report = self._testbed.test(tree, rest, timeout)
                broken = self._broken(tree, selection, report, timeout)
            if broken:
                return Verdict.of_breakage(broken, self.scope(edits))
            if not failing and (red := self._red_run(tree, selection, report, reference, timeout)):
                return Verdict.of_red_command(red, self.scope(edits))
        if not failing and (red := self._red_step(tree)):
            return Verdict.of_red_command(red, self.scope(edits))
        return None

    def _quicker(
        self, selection: Selection, reference: Report, tree: Tree, parts: list[Part] | None
    ) -> Selection:
        """`selection` without the tests that `tree` can't affect. A mutant's may stop early."""
        testbed, coverage = self._testbed, self._coverage
        if self._task.origin.mutation and testbed.spec.runner == "pytest":
            failures = len(reference.failed) + len(reference.uncollected) + 1
            selection = replace(selection, max_failures=failures, cpu_limit=cpu_limit(reference))
        if selection.files or not self._is_plain:
            return selection
        if testbed.spec.runner == "go":
            spared = impact.unaffected_packages(self._trees.after, tree, testbed.spec.folder)
            files = files_of(reference.seen)
            needed = tuple(file for file in files if posixpath.dirname(file) not in spared)
            return selection if needed == files else replace(selection, files=needed)
        if coverage and parts is not None:
            affected = impact.affected_tests(coverage, parts)
            if unaffected := impact.unaffected_tests(coverage, affected):
                risky = impact.tests_to_watch(coverage, affected, unaffected)
                return replace(selection, skip=selection.skip.union(unaffected), watch_state=risky)
        return selection

    def _is_conclusive(self, report: Report, quick: Selection, reference: Report) -> bool:
        """Whether a quick run found nothing wrong, and left nothing for other tests to meet."""
        expected = filter(quick.wants, reference.passed - self._targets)
        if quick.files:
            expected = filter(lambda test: test.partition("::")[0] in quick.files, expected)
        if not (report.finished and report.passed.issuperset(expected)):
            return False
        if reference.is_green and not report.is_green:
            return False
        if not quick.watch_state:
            return True
        watched = Coverage.of(report, self._testbed.spec.folder)
        return watched is not None and not watched.stateful

    def _broken_alone(
        self, tree: Tree, quick: Selection, report: Report, reference: Report, timeout: float
    ) -> dict[str, str]:
        """The tests that failed in a quick run, and that `tree` also breaks when they run alone."""
        suspects = (reference.passed - self._targets) & report.failed.keys()
        alone = replace(Selection.of(suspects), cpu_limit=quick.cpu_limit)
        broken, _ = self._confirm(tree, suspects, alone, timeout, _rounds_after(report))
        if not self._task.origin.mutation:
            broken -= self._flaky(tree, broken, timeout)
        return {test: report.failed[test] for test in sorted(broken)}

    def _broken(
        self, tree: Tree, selection: Selection, report: Report, timeout: float
    ) -> dict[str, str]:
        """The tests that `tree` breaks, each with its output."""
        missing = self._references[selection].passed - report.passed - self._targets
        suspects = {test for test in missing if not self._was_removed(test, report)}
        # The suspects' own files are quick to run again. One that passes there may still be
        # broken by a test that runs before it, so it is also tried in the full selection.
        selection = replace(selection, skip=selection.skip | self._targets)
        nearby = replace(selection, files=files_of(suspects))
        rounds = _rounds_after(report)
        broken, cleared = self._confirm(tree, suspects, nearby, timeout, rounds)
        if not broken and cleared and nearby != selection:
            broken, _ = self._confirm(tree, cleared, selection, timeout, rounds)
        broken -= self._flaky(tree, broken, timeout)
        return {test: report.failure(test) or "It did not run." for test in sorted(broken)}

    def _red_run(
        self, tree: Tree, selection: Selection, report: Report, reference: Report, timeout: float
    ) -> Report | None:
        """A run that fails though no known test is to blame, where the true fix's never does.

        The cause may be an error outside any test, a coverage threshold, or a test that is new.
        """
        if report.is_green:
            return None
        if not reference.is_green:  # which would hide it, so turn to the task's sound files
            unsound = files_of([*reference.failed, *reference.uncollected])
            known = files_of([*self._targets, *self._task.tests.pass_to_pass])
            files = tuple(f for f in known if f not in unsound and f in self._trees.after)
            if not files:
                return None
            selection = replace(selection, files=files)
            report = self._testbed.test(tree, selection, timeout)
        judged = reference.passed - self._targets  # by `_broken`
        for _ in range(ROUNDS):
            is_explained = report.others_failed or any(
                report.failure(t) is not None for t in judged
            )
            if report.is_green or (is_explained and report.finished):
                return None
            if not self._testbed.test(self._trees.after, selection, timeout).is_green:
                return None
            report = self._testbed.test(tree, selection, timeout)
        return None if report.is_green else report

    def _red_step(self, tree: Tree) -> Report | None:
        """Another step of the test command, such as linting, that fails only with the edit."""
        check, after = self._testbed.run_other_steps, self._trees.after
        if tree == after or check(tree).is_green or not check(after).is_green:
            return None
        report = check(tree)
        return None if report.is_green else report

    def _confirm(
        self, tree: Tree, suspects: set[str], selection: Selection, timeout: float, rounds: int
    ) -> tuple[set[str], set[str]]:
        """The suspects that `tree` breaks in every round, and those that passed on it once."""
        cleared: set[str] = set()
        for side in [tree, *self._sides] * rounds:
            if not suspects:
                break
            if side is tree:
                cleared |= suspects & self._testbed.test(tree, selection, timeout).passed
                suspects = suspects - cleared
            else:
                suspects = self._passing(side, suspects, selection, timeout)
        return suspects, cleared

    def _flaky(self, tree: Tree, tests: set[str], timeout: float) -> set[str]:
        """A flaky test can get through `_confirm` by luck. By itself, it is cheap to run often."""
        outcomes: dict[tuple[str, bool], set[bool]] = defaultdict(set)
        spent = 0.0
        for side in (tree, self._trees.after) * SOLO_ROUNDS:
            if not tests or spent > SOLO_SECONDS:
                break
            report = self._testbed.test(side, Selection.of(tests), timeout)
            spent += report.seconds
            for test in tests:
                outcomes[test, side is tree].add(test in report.passed)
        return {test for (test, _), seen in outcomes.items() if len(seen) > 1}

    def _passing(
        self, side: Tree, tests: set[str], selection: Selection, timeout: float
    ) -> set[str]:
        """Those of `tests` that pass on one side of the true fix."""
        report = self._testbed.test(side, selection, timeout, RESTARTS)
        passing = tests & report.passed
        # If the task's tests need the fix to load or compile, none of them runs without it. The
        # parent commit then says which worked before.
        new_files = self._trees.after.keys() - self._trees.parent.keys()
        unrun = {
            test
            for test in tests - report.seen
            if test.partition("::")[0] not in new_files and report.failure(test)
        }
        if unrun and side is self._trees.before:
            old = replace(selection, files=files_of(unrun))
            passing |= self._passing(self._trees.parent, unrun, old, timeout)
        return passing

    def _was_removed(self, test: str, report: Report) -> bool:
        """The doctest of a private helper may go with it."""
        file, _, name = test.partition("::")
        is_doctest = file.endswith(".py") and self._trees.layout.role(file) is Role.SOURCE
        is_gone = report.finished and test not in report.seen and not report.failure(test)
        return is_doctest and is_gone and "._" in name

    @property
    def _is_plain(self) -> bool:
        """Whether the runner is all that runs, and tests can pass nothing on through a server."""
        settings = self._testbed.host.settings
        return not (self._testbed.spec.test_cmd or settings.setup or settings.reaches_out)

    def _find_coverage(self) -> Coverage | None:
        limit = self._time_limit
        is_possible = self._testbed.spec.runner == "pytest" and self._is_plain
        if is_possible and limit.can_watch and not limit.exceeded:
            self._coverage = self._coverage or coverage_of(
                self._testbed, self._trees.after, limit.seconds
            )
            limit.can_watch = self._coverage is not None
        return self._coverage

    def _true_run(self, selection: Selection, timeout: float | None) -> Report:
        """The tasks of one tree share it, unless it was cut short."""
        testbed, after = self._testbed, self._trees.after
        key = digest(testbed.spec.model_dump_json(), contents(after)), selection, timeout
        run = partial(testbed.test, after, selection, timeout)
        report = testbed.host.memo.get(key, run)
        if not report.finished:
            testbed.host.memo.forget(key)
        return report

    @lazy
    def _suite(self) -> list[Selection]:
        """The runs that make up the project's whole suite. There are none if it can't be run."""
        whole = self._within_the_limit(self._everything)
        if whole is None:
            return []
        lacking = self._targets.union(self._task.tests.pass_to_pass) - whole.seen
        if not lacking:
            return [self._everything]
        # The runner's defaults miss tests that are known to exist, so name the files.
        unseen = set(self._own_modules).difference(files_of(whole.seen))
        rest = replace(self._everything, files=files_of(unseen | lacking))
        report = self._within_the_limit(rest)
        is_whole = report and self._targets <= whole.seen | report.seen
        return [self._everything, rest] if is_whole else []

    def _within_the_limit(self, selection: Selection) -> Report | None:
        if self._time_limit.exceeded:
            return None
        watched = self._coverage and self._coverage.report
        if watched and selection == Selection() and not watched.failed:
            report = watched  # unless a test failed, which the watching may have caused
        else:
            report = self._true_run(selection, self._time_limit.seconds)
        if report.finished:
            self._references[selection] = report
            return report
        if report.limit == "time":
            self._time_limit.exceeded = True
            log.warning(
                "The whole suite takes over %s, so only related tests will check for breakage. "
                "Raise --budget or `tests.suite_timeout` to run it all.",
                duration(self._time_limit.seconds),
            )
        else:
            log.warning(
                "The whole suite can't finish on %s (%s), so only related tests will run.",
                self._task.id,
                report.complaint(),
            )
        return None

    def _related(self, edits: Changes) -> Selection:
        """The task's own tests and those named after the changed files.

        If there is time for them, those that import one of these files are added.
        """
        tests, after = self._task.tests, self._trees.after
        changed = [*self._task.origin.source, *edits]
        named = self._trees.layout.tests_named_after(changed)
        files = files_of([*tests.fail_to_pass, *tests.pass_to_pass, *named])
        importers = [m for m in self._own_modules if imports_any(after[m].text(), changed)]
        narrow = replace(self._everything, files=files)
        wide = replace(narrow, files=files_of([*files, *importers]))
        for selection, limit in [(wide, self._time_limit.seconds), (narrow, None)]:
            if limit and wide == narrow:
                continue
            if selection not in self._references:
                self._references[selection] = self._true_run(selection, limit)
            if (report := self._references[selection]).finished:
                return selection
        raise StaleTask(f"its tests don't finish with the true fix: {report.complaint()}")

    @lazy
    def _own_modules(self) -> list[str]:
        spec, modules = self._testbed.spec, self._trees.layout.test_modules
        # One command at a workspace's root may run the tests of all its packages.
        members = {
            file
            for other, files in projects_of(self._trees.after, modules, spec.test_cmd)
            if (other.language, other.folder) == (spec.language, spec.folder)
            for file in files
        }
        return [path for path in modules if path in members or self._is_own(path)]

    def _is_own(self, path: str) -> bool:
        """Whether `path` is in the task's project. A command of the user's covers them all."""
        spec = self._testbed.spec
        if spec.runner == "junit" and not spec.folder:
            return True
        folder = project_folder(path, self._trees.after) or ""
        return (language_of(path), folder) == (spec.language, spec.folder)

    def _reaches_other_projects(self, edits: Changes) -> bool:
        """Whether another project with tests holds an edited file, or depends on one."""
        after, layout = self._trees.after, self._trees.layout
        code = [path for path in edits if layout.role(path) is Role.SOURCE]
        edited = {(language_of(path), project_folder(path, after) or "") for path in code}
        names = {posixpath.basename(folder) for _, folder in edited if folder}
        faced = files_of([test for run in self._suite for test in self._references[run].seen])
        others = {
            (language_of(module), project_folder(module, after) or "")
            for module in set(layout.test_modules).difference(self._own_modules, faced)
        } - {(self._testbed.spec.language, self._testbed.spec.folder)}
        for language, folder in others:
            manifests = (text_at(after, posixpath.join(folder, m)) for m in MANIFESTS[language])
            depends = any(name in text for text in manifests for name in names)
            if language != "other" and ((language, folder) in edited or depends):
                return True
        return False


def _rounds_after(report: Report) -> int:
    """A test that hangs is costly to run again, and seldom hangs twice by chance."""
    return 1 if report.limit == "time" else ROUNDS
