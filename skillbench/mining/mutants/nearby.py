"""Choose the few tests that are likeliest to notice a fault in a function."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from miners import inline
from miners.languages import language_of, project_folder
from miners.mutate.syntax import Source
from miners.support import imports_any
from skillbench.activity import activity
from skillbench.errors import once
from skillbench.mining.environment import EnvironmentFinder
from skillbench.tasks.trees import Trees, sound_trees
from skillbench.workspace.coverage import Coverage, coverage_of
from skillbench.workspace.diagnosis import NO_RUNNER, Rejected, require_working
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.memo import Memo
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.runners.cargo import DOCTESTS
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import Testbed

MAX_TESTS, MAX_FILES = 30, 3  # that a function's first fault is tried against
WIDENING = 5  # its later faults face this many times more
MAX_FAILURES = 8  # after which such a wider run stops
MAX_BROKEN = 10  # runs on the sound code, after which a project whose tests never work is left
MIN_CPU_LIMIT = 2.0  # seconds, after which a quick test is taken to hang

UNTESTED = "no test runs it"

Value = TypeVar("Value")


@dataclass(frozen=True)
class Nearby:
    """Tests that passed in two runs on the sound code."""

    testbed: Testbed
    selection: Selection  # runs the nearest
    wider: Selection  # runs them all, since the nearest may only pass through the function
    tests: Sequence[str]  # nearest first
    seconds: float  # at most
    unstable: Sequence[str]  # others, which passed in one run and failed in the other


class NearbyTests:
    """Runs each project's tests on one commit's sound code, once for all its functions."""

    def __init__(self, finder: EnvironmentFinder, commit_id: str) -> None:
        self._finder, self._commit, self._memo = finder, finder.history.commit(commit_id), Memo()
        self._trees = trees = sound_trees(finder.history, commit_id)
        modules = [*trees.layout.test_modules, *_with_inline_tests(trees)]
        self._projects = projects_of(trees.after, sorted({*modules}), finder.host.settings.command)
        self._has_tests = bool(modules)
        # By project: why each run on the sound code was of no use, or None where it was of use.
        self._refusals = defaultdict[str, list[Rejected | None]](list)

    def of(self, path: str, source: Source, function: str) -> Nearby:
        """Raises `Rejected` if no test can be expected to run the function."""
        draft, modules = self._project_of(path)
        if draft.runner == "pytest" and (found := self._covering(draft, path, source, function)):
            return found
        files = _related(self._trees, modules, path, function) if self._has_tests else ()
        return self._shared(self._passing, draft, Selection(files))

    def _project_of(self, path: str) -> tuple[EnvironmentSpec, list[str]]:
        """The innermost that holds `path` and shares its language, with its test files."""
        fitting = [
            (spec, modules)
            for spec, modules in self._projects
            if spec.language in (language_of(path), "other")
        ]
        if not fitting and (command := self._finder.host.settings.command) and not self._has_tests:
            fitting = projects_of(self._trees.after, [path], command)
        if not fitting and self._has_tests and not self._projects:
            raise Rejected("no known test runner", f"for {path}", NO_RUNNER)
        if not fitting:
            raise Rejected(UNTESTED)
        own = project_folder(path, self._trees.after) or ""

        def distance(project: tuple[EnvironmentSpec, list[str]]) -> tuple[bool, bool, int]:
            spec, modules = project
            holds = path.startswith(f"{spec.folder}/".lstrip("/"))
            home = project_folder(modules[0], self._trees.after) or ""
            return home != own, not holds, -len(spec.folder)

        return min(fitting, key=distance)

    def _covering(
        self, draft: EnvironmentSpec, path: str, source: Source, function: str
    ) -> Nearby | None:
        """None if a watched run of the suite can't tell which tests run the function."""
        watched = self._shared(self._watched, draft)
        if watched is None:
            return None
        whole, coverage = watched
        spans = source.lines_of(function)
        running = (test for lines in spans for test in coverage.tests_running(path, lines))
        stable = set(whole.tests)
        if tests := [test for test in dict.fromkeys(running) if test in stable]:
            few = _few(tests, MAX_TESTS, MAX_FILES)
            more = {*few, *_few(tests, WIDENING * MAX_TESTS, WIDENING * MAX_FILES)}
            limit = max(MIN_CPU_LIMIT, 10 * max(coverage.seconds[test] for test in more))
            selection = replace(Selection.of(few), cpu_limit=limit)
            wider = replace(Selection.of(more), cpu_limit=limit, max_failures=MAX_FAILURES)
            tests = [test for test in tests if test in more]
            return replace(whole, selection=selection, wider=wider, tests=tests)
        # Tests that start other processes may run it unseen, which is likely if most of them do.
        is_file_seen = any(file == path for file, _ in coverage.places)
        is_unseen = len(coverage.opaque) > (len(stable) / 2 if is_file_seen else 0)
        if is_unseen or any(coverage.is_shared(path, lines) for lines in spans):
            return None
        raise Rejected(UNTESTED)

    def _watched(self, draft: EnvironmentSpec) -> tuple[Nearby, Coverage] | None:
        with activity("running the whole suite"):
            testbed, first = self._finder.run(draft, self._commit, self._trees, Selection())
        if not first.finished or first.limit or not first.passed:
            return None  # some of its files may still run by themselves
        require_working(first, testbed)
        if (coverage := coverage_of(testbed, self._trees.after)) is None:
            return None
        return _agreed(testbed, Selection(), first, coverage.report), coverage

    def _passing(self, draft: EnvironmentSpec, selection: Selection) -> Nearby:
        refusals = self._refusals[repr(draft)]
        if len(refusals) >= MAX_BROKEN and refusals[0] and all(refusals):
            raise refusals[0]
        with activity("running the tests on the sound code"):
            try:
                testbed, first = self._finder.run(draft, self._commit, self._trees, selection)
                require_working(first, testbed)
            except Rejected as why:
                refusals += [why] if why.remedy else []
                raise
            refusals.append(None)
            return _agreed(testbed, selection, first, testbed.test(self._trees.after, selection))

    def _shared(self, step: Callable[..., Value], *arguments: object) -> Value:
        """Do a step once, and give every caller its value or its refusal."""

        def done() -> Callable[[], Value]:
            outcome = once(partial(step, *arguments), Rejected)
            with suppress(Rejected):
                outcome()
            return outcome

        return self._memo.get(repr((step.__name__, arguments)), done)()


def _agreed(testbed: Testbed, selection: Selection, one: Report, other: Report) -> Nearby:
    # A Rust doctest is part of the source, so an agent could rewrite it.
    passed = (one.passed & other.passed) - one.redacted
    tests = sorted(test for test in passed if not test.startswith(f"{DOCTESTS}::"))
    unstable = (one.passed & other.failed.keys()) | (other.passed & one.failed.keys())
    return Nearby(testbed, selection, selection, tests, one.seconds, sorted(unstable))


def _few(tests: list[str], most: int, most_files: int) -> list[str]:
    """From the nearest files, and from as many test functions as can be, to take more branches."""
    files = list(dict.fromkeys(test.partition("::")[0] for test in tests))[:most_files]
    seen, turn = Counter[str](), {}
    for test in tests:
        if test.partition("::")[0] in files:
            seen[name := test.partition("[")[0]] += 1
            turn[test] = seen[name]
    return sorted(turn, key=turn.__getitem__)[:most]


def _related(trees: Trees, modules: list[str], path: str, function: str) -> tuple[str, ...]:
    """The test files that seem to be about a function, going by names and places."""
    named = {path, *trees.layout.tests_named_after([path])}
    mention = re.compile(rf"(?<![\w$]){re.escape(function.rpartition('.')[2])}(?![\w$])")

    def signs(module: str) -> list[bool]:
        text = trees.after[module].text()
        is_beside = posixpath.dirname(module) == posixpath.dirname(path)
        is_near = module in named or is_beside or imports_any(text, [path])
        mentions = bool(mention.search(text))
        return [mentions and is_near, module in named, mentions, is_beside, is_near]

    # Leaving out the doubtful ones lets more functions share a run on the sound code.
    ranked = sorted(modules, key=signs, reverse=True)[:MAX_FILES]
    return tuple(sorted([module for module in ranked if any(signs(module)[:2])] or ranked))


def _with_inline_tests(trees: Trees) -> list[str]:
    paths = filter(inline.has_inline_tests, trees.after)
    return [path for path in paths if inline.split(path, trees.after[path])[1]]
