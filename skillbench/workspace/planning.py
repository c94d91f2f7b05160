"""Find the set-up in which a commit's tests run, by adding what their errors ask for."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from miners.tree import Tree
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.javascript.planning import with_best_build
from skillbench.workspace.python.planning import with_best_packages
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.untracked import untracked_files

_GIT = re.compile(r"\bgit\b|Git[A-Z]")


def best_testbed(
    draft: EnvironmentSpec, tree: Tree, selection: Selection, tag: str | None, host: Host
) -> tuple[Testbed, Report]:
    """The testbed in which the most of `selection` passes, and the report of that run.

    `tag` is the nearest git tag, for the project's version.
    """

    def attempt(spec: EnvironmentSpec, tests: Selection = selection) -> tuple[Testbed, Report]:
        testbed = Testbed.open(spec, tree, host)
        return _with_what_it_lacks(testbed, testbed.test(tree, tests), tree, tests)

    if draft.language == "python":
        return with_best_packages(draft, tree, tag, host, attempt)
    if draft.language == "javascript":
        return with_best_build(draft, tree, selection, host, attempt)
    return attempt(draft)


def _with_what_it_lacks(
    testbed: Testbed, report: Report, tree: Tree, selection: Selection
) -> tuple[Testbed, Report]:
    """An addition is kept if the run gets further with it, if only to the next error."""
    for update in _additions(report, tree, testbed.spec):
        other = replace(testbed, spec=testbed.spec.model_copy(update=update))
        again = other.test(tree, selection)
        is_next_error = not again.passed and again.complaint() != report.complaint()
        if again.progress > report.progress or (
            again.progress == report.progress and is_next_error
        ):
            return _with_what_it_lacks(other, again, tree, selection)
    return testbed, report


def _additions(report: Report, tree: Tree, spec: EnvironmentSpec) -> Iterator[dict[str, object]]:
    if report.is_clean or report.limit:
        return
    text = report.all_complaints() + report.output
    if not spec.git and _GIT.search(text):
        yield {"git": True}
    if not spec.untracked and (files := untracked_files(tree, spec.folder)):
        names = (posixpath.basename(path.removesuffix("/.keep")) for path in files)
        if not report.passed or any(name in text for name in names):  # an error may name none
            yield {"untracked": files}
