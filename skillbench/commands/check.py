"""`check`: validate a suite's tasks again, and mark or delete those that have gone stale."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from skillbench.config import SUITE, Config
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.prepare import STALE, Stage, Stagehand
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import MinedTask
from skillbench.text import StrPath, count, listed, one_line
from skillbench.workspace.host import workers
from skillbench.workspace.python import interpreters
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.services import require_alive

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checked:
    """Task ids, with the reason where there is one."""

    sound: list[str]
    stale: dict[str, str]
    unchecked: dict[str, str]  # the machine is at fault, so these were left as they were
    pruned: list[str]


@explained()
def check(
    suite: StrPath | None = None,
    *,
    tasks: Sequence[str] = (),
    prune: bool = False,
    python: str | None = None,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> Checked:
    """Mark the tasks that no longer validate, and unmark those that do. `prune` deletes them."""
    root = Path(root)
    config = Config.load(root).with_tests(python=python)
    folder = Suite(Path(suite) if suite else root / SUITE)
    loaded = folder.load(listed(tasks))
    chosen = [task for task in loaded if isinstance(task, MinedTask)]
    if written := len(loaded) - len(chosen):
        hint = "`skillbench score --agent reference --agent noop` tries their oracles."
        log.info("%s read without a problem. %s", count(written, "hand-written task"), hint)
    interpreters.named(config.tests.python, root)
    require_alive(config.tests, root)
    sandbox = Sandbox(config.sandbox.requiring(require_sandbox), root, [folder.folder])
    stagehand = Stagehand(folder, config.tests, sandbox, root, config.tests.timeout)
    checked = Checked([], {}, {}, [])

    def recheck(task: MinedTask) -> None:
        try:
            stage = stagehand.prepare(task)
            if not isinstance(stage, Stage):  # one unlucky run must not delete a task
                stage = stagehand.prepare(task)
        except SkillbenchError as error:
            checked.unchecked[task.id] = str(error)
            return
        if not isinstance(stage, Stage) and stage.failure_mode != STALE:
            checked.unchecked[task.id] = stage.detail
            return
        why = None if isinstance(stage, Stage) else one_line(stage.detail, 400)
        log.info("%s: %s", task.id, f"stale ({why})" if why else "sound")
        if why != task.stale:
            folder.save(task.model_copy(update={"stale": why}))
        if why:
            checked.stale[task.id] = why
        else:
            checked.sound.append(task.id)

    with workers(config.tests, sandbox) as pool:
        list(pool.map(recheck, chosen))
    for task in chosen:
        if prune and task.id in checked.stale:
            folder.remove(task)
            checked.pruned.append(task.id)
    checked.sound.sort()
    return checked
