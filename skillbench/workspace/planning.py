"""Find the set-up in which a commit's tests run, by adding what their errors ask for."""

import posixpath
import re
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
        report = testbed.test(tree, tests)
        for lacking in (_lacks_files, _lacks_git):
            if not (report.is_clean or report.limit) and (update := lacking(report, tree, spec)):
                other = replace(testbed, spec=testbed.spec.model_copy(update=update))
                again = other.test(tree, tests)
                is_further = again.progress == report.progress and not again.passed
                is_further &= again.complaint() != report.complaint()
                if is_further or again.progress > report.progress:
                    testbed, report = other, again
        return testbed, report

    if draft.language == "python":
        return with_best_packages(draft, tree, tag, host, attempt)
    if draft.language == "javascript":
        return with_best_build(draft, tree, selection, host, attempt)
    return attempt(draft)


def _lacks_files(report: Report, tree: Tree, spec: EnvironmentSpec) -> dict[str, object]:
    """An error often fails to name the file, so they are all tried if no test passes."""
    files, text = untracked_files(tree, spec.folder), report.all_complaints()
    is_named = any(posixpath.basename(path.removesuffix("/.keep")) in text for path in files)
    return {"untracked": files} if files and (is_named or not report.passed) else {}


def _lacks_git(report: Report, tree: Tree, spec: EnvironmentSpec) -> dict[str, object]:
    return {"git": True} if _GIT.search(report.all_complaints() + report.output) else {}
