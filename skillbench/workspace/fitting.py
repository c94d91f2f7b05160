"""Find the testbed in which a commit's tests run best."""

from contextlib import suppress

from miners.layout import Layout, Role
from miners.tree import Tree
from skillbench.workspace.environments.cache import SetupError
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python.local_packages import LocalPackages
from skillbench.workspace.python.needs import compiled_sources, missing_parts
from skillbench.workspace.python.planning import plan
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

MAX_ADDITIONS = 8  # an import error shows only the first thing missing


def fit(
    draft: EnvironmentSpec, tree: Tree, selection: Selection, tag: str | None, host: Host
) -> tuple[Testbed, Report]:
    """The testbed in which the most of `selection` passes, and the report of that run.

    For Python, packages or a build step are added for as long as the tests' errors ask for them.
    """

    def attempt(spec: EnvironmentSpec) -> tuple[Testbed, Report]:
        testbed = Testbed.open(spec, tree, host)
        return testbed, testbed.test(tree, selection)

    if draft.language != "python":
        return attempt(draft)
    local = LocalPackages.read(tree, draft.folder)
    testbed, report = best = attempt(plan(draft, local, tag, host))
    more: list[str] = []
    can_build = not host.settings.setup  # a set-up command does its own building
    for _ in range(MAX_ADDITIONS):
        missing = missing_parts(report, local)
        if new := [item for item in missing.requirements if item not in more]:
            more += new
        elif can_build and not draft.build and (missing.build or _may_lack_extension(report, tree)):
            draft = draft.model_copy(update={"build": True})
        else:
            break
        with suppress(SetupError):  # then the tests' own complaint is the more useful one
            spec = plan(draft, local, tag, host, more)
            if spec != testbed.spec:
                testbed, report = attempt(spec)
        if len(report.passed) > len(best[1].passed) or not best[1].passed:
            best = testbed, report
    return best


def _may_lack_extension(report: Report, tree: Tree) -> bool:
    """Tests that need a compiled extension often skip themselves when it is absent."""
    compiled = compiled_sources(list(tree)) if report.skipped else []
    return bool(compiled) and Role.SOURCE in map(Layout(tree).role, compiled)
