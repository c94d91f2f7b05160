"""`export harbor`: tasks as Harbor's task folders."""

import logging
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from miners.tree import EXECUTABLE, Blob, Tree
from skillbench.activity import activity
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.container import (
    VERIFIER,
    WORKDIR,
    Container,
    warn_of_local_settings,
    why_no_container,
)
from skillbench.integrations.exports import fixes_among, staged_into
from skillbench.project import Project
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import StrPath, count, listed
from skillbench.workspace.patches import as_patch
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.trees import write_tree

log = logging.getLogger(__name__)

# Harbor waits this much past the tests' own limit, so that a hang earns 0 and is not an error.
GRACE_SECONDS = 60

_SOLVE = f"""\
#!/bin/bash
cd {WORKDIR} && git apply --whitespace=nowarn /solution/fix.patch
"""
_TEST = f"""\
#!/bin/bash
cd {WORKDIR} && python -I /tests/{VERIFIER}
echo $(($? == 0)) > /logs/verifier/reward.txt
"""


@explained()
def export_harbor(
    out: StrPath, *, suite: StrPath | None = None, tasks: Sequence[str] = (), root: StrPath = "."
) -> Path:
    """Write a folder in `out` for each `fix` task that pytest grades, and return `out`."""
    project = Project.open(root, suite)
    chosen = fixes_among(project.suite.runnable(listed(tasks)), why_no_container)
    warn_of_local_settings(project.config.tests)
    with staged_into(Path(out), (task.id for task in chosen)) as draft:
        for task in chosen:
            write_tree(_task_files(task, project), draft / task.id)
    log.info("Wrote %s.", count(len(chosen), "Harbor task"))
    return Path(out)


def _task_files(task: MinedTask, project: Project) -> Tree:
    trees, config = Trees.of(project.suite.history_of(task), task), project.config
    graded = _with_all_tests(task, trees, project) if task.origin.mutation else task
    container = Container(graded, trees, trees.visible, config.tests.timeout)
    settings = {
        "schema_version": "1.4",
        "metadata": {"commit": task.commit, "tags": task.tags, "task_sha256": task.sha256},
        "agent": {"timeout_sec": float(config.agent.timeout)},
        "verifier": {"timeout_sec": float(config.tests.timeout + GRACE_SECONDS)},
        "environment": {"workdir": WORKDIR},
    }
    verifier = container.verifier(every_test_file=True)
    return {
        "instruction.md": Blob.of(task.statement.encode()),
        "task.toml": Blob.of(tomli_w.dumps(settings).encode()),
        **{f"environment/{name}": blob for name, blob in container.context().items()},
        "solution/solve.sh": Blob.of(_SOLVE.encode(), EXECUTABLE),
        "solution/fix.patch": Blob.of(as_patch(trees.visible, trees.fix)),
        "tests/test.sh": Blob.of(_TEST.encode(), EXECUTABLE),
        **{f"tests/{name}": blob for name, blob in verifier.items()},
    }


def _with_all_tests(task: MinedTask, trees: Trees, project: Project) -> MinedTask:
    """A mutant lists only a few of its tests, and a container can't look for the others."""
    host = project.host(project.suite.history_of(task).root)

    def passing() -> set[str]:
        testbed = Testbed.open(task.environment, trees.after, host)
        with activity("running the whole suite"):
            one, other = (testbed.test(trees.after, Selection()) for _ in range(2))
        if not (one.finished and other.finished):
            raise SkillbenchError(
                f"To export {task.id}, its whole suite must run here, but {one.complaint()}. "
                "Mend that, or choose other tasks with --task."
            )
        return (one.passed & other.passed) - one.redacted

    tests = task.tests
    others = host.memo.get(("passing", task.commit, repr(task.environment)), passing)
    known = sorted(others.difference(tests.fail_to_pass, tests.unstable))
    return task.model_copy(update={"oracle": [tests.model_copy(update={"pass_to_pass": known})]})
