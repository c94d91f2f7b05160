"""Find the project, the environment and the tests with which a commit can be validated."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import TypeVar

from miners.candidates import Candidate
from miners.history import Commit, History
from miners.languages import MANIFESTS, language_of, project_folder
from skillbench.mining.validation import CHANGES_BEHAVIOUR
from skillbench.tasks.trees import Trees
from skillbench.workspace.diagnosis import NO_RUNNER, Rejected, own_environment
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.planning import best_testbed
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import Testbed

Found = TypeVar("Found")


class EnvironmentFinder:
    """One serves all the commits of a repository, from any thread."""

    def __init__(self, history: History, host: Host) -> None:
        self.history, self.host = history, host
        self._head = history.commit().id
        # With `revert`, every commit asks for the same runs on HEAD.
        self._runs: dict[str, tuple[Testbed, Report]] = {}
        self._locks: dict[str, Lock] = defaultdict(Lock)

    def find(
        self,
        candidate: Candidate,
        trees: Trees,
        selections: Sequence[Sequence[str]],
        check: Callable[[Testbed, Selection, Report], Found],
    ) -> tuple[Testbed, Found]:
        """Run each selection of tests with the change in place, until `check` accepts one.

        `check` is given that run's report. If it rejects them all, its first refusal is raised.
        """
        refusals = []
        for draft, selection in self._choices(candidate, trees, selections):
            try:
                testbed, after = self.run(draft, candidate.base, trees, selection)
                return testbed, check(testbed, selection, after)
            except Rejected as rejected:
                refusals.append(rejected)
                if rejected.reason == CHANGES_BEHAVIOUR:  # no other selection can undo that
                    refusals = [rejected]
                    break
        if not refusals:
            files = [file for selection in selections for file in selection] or candidate.source
            language = language_of(files[0])
            if language in ("go", "rust") and project_folder(files[0], trees.after) is None:
                raise Rejected(f"the tests have no {MANIFESTS[language][0]} above them")
            raise Rejected("no known test runner", f"for {files[0]}", NO_RUNNER)
        refusal = refusals[0]
        if refusal.remedy and (missing := sorted(self.history.missing_submodules)):
            remedy = f"The submodule {missing[0]} is missing: run `git submodule update --init`."
            remedy += f" {refusal.remedy}"
            raise Rejected(refusal.reason, refusal.detail, remedy, transient=True)
        raise refusal

    def _choices(
        self, candidate: Candidate, trees: Trees, selections: Sequence[Sequence[str]]
    ) -> Iterator[tuple[EnvironmentSpec, Selection]]:
        command, source = self.host.settings.command, candidate.source

        def distance(spec: EnvironmentSpec) -> tuple[bool, bool, int]:
            """Least for the innermost project that holds the change and shares its language."""
            holds = any(path.startswith(f"{spec.folder}/".lstrip("/")) for path in source)
            return not holds, spec.language not in map(language_of, source), -len(spec.folder)

        for files in selections or [[]]:
            if files:
                for spec, own in projects_of(trees.after, files, command):
                    yield spec, Selection(tuple(own))
            else:  # the whole suite, of the project nearest to the change
                anywhere = trees.layout.test_modules or source
                specs = [spec for spec, _ in projects_of(trees.after, anywhere, command)]
                yield from ((spec, Selection()) for spec in sorted(specs, key=distance)[:1])

    def run(
        self, draft: EnvironmentSpec, base: Commit, trees: Trees, selection: Selection
    ) -> tuple[Testbed, Report]:
        """The best environment for `selection` on `trees.after`, and how the tests did in it."""
        key = repr((base.id, draft, selection.files))
        with self._locks[key]:
            if key in self._runs:
                return self._runs[key]
            draft = draft.model_copy(update={"as_of": base.date.date()})
            tag = self.history.nearest_tag(base.id)
            try:
                run = best_testbed(draft, trees.after, selection, tag, self.host)
            except SetupError as error:
                offer = own_environment(draft, self.host)
                remedy = offer or "Mend that, and try again."
                raise Rejected("no test environment", str(error), remedy, transient=True) from error
            if base.id == self._head:
                self._runs[key] = run
            return run
