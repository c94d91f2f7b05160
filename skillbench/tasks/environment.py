"""The environment that a hand-written task's commands and tests run in."""

from dataclasses import replace
from datetime import date
from pathlib import Path

from miners.layout import Layout
from miners.tree import overlay
from skillbench.tasks.oracles import WrittenTestsOracle
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.environments.spec import EnvironmentSpec
from skillbench.workspace.host import Host
from skillbench.workspace.python import interpreters
from skillbench.workspace.python.packages import LocalPackages
from skillbench.workspace.python.planning import plan
from skillbench.workspace.runners.registry import projects_of
from skillbench.workspace.testbed import Testbed


def testbed_for(task: WrittenTask, host: Host) -> Testbed:
    needs, tree = task.file.environment, task.with_hidden
    # `tests.files` and `tests.setup` are meant for the repository, and not for a task's workspace.
    python = host.settings.python or needs.python
    settings = host.settings.model_copy(update={"files": [], "setup": None, "python": python})
    host = replace(host, settings=settings)
    spec = _draft(task).model_copy(update={"as_of": needs.as_of or date.today()})
    if spec.language == "python":
        spec = _planned(spec, LocalPackages.read(tree, spec.folder), task, host)
    return Testbed.open(spec, tree, host)


def _draft(task: WrittenTask) -> EnvironmentSpec:
    """The language and the test runner, as far as the task's files show them."""
    needs, tree = task.file.environment, overlay(task.with_hidden, task.solution)
    if found := projects_of(tree, Layout(tree).test_modules, needs.test_cmd):
        return found[0][0]
    has_tests = any(isinstance(oracle, WrittenTestsOracle) for oracle in task.file.oracle)
    is_python = any(path.endswith(".py") for path in (*task.with_hidden, *task.support))
    if is_python or needs.python or needs.requirements or (has_tests and not needs.test_cmd):
        return EnvironmentSpec(
            runner="junit" if needs.test_cmd else "pytest", test_cmd=needs.test_cmd
        )
    return EnvironmentSpec(language="other", runner="junit", test_cmd=needs.test_cmd)


def _planned(
    draft: EnvironmentSpec, local: LocalPackages, task: WrittenTask, host: Host
) -> EnvironmentSpec:
    """`draft` with its packages' versions, which are cached so that runs on one machine agree."""
    needs, settings = task.file.environment, host.settings
    if interpreters.named(settings.python, host.root):
        return plan(draft, local, None, host, needs.requirements)

    def fill(folder: Path) -> None:
        spec = plan(draft, local, None, host, needs.requirements)
        (folder / "spec.json").write_text(spec.model_dump_json())

    stated = [needs.model_dump(mode="json"), settings.python, settings.requirements]
    sources = repr(local.sources)
    found = [draft.model_dump(exclude={"as_of"}), local.runtime, local.tests, local.locked, sources]
    project = [local.main.version, local.main.requires_python, local.main.newest_python]
    folder = host.environments.folder(["plan", stated, found, project], fill)
    return EnvironmentSpec.model_validate_json((folder / "spec.json").read_bytes())
