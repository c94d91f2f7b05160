"""Refuse a run that would run a model's code with no sandbox, or write a key down."""

import os
from collections.abc import Sequence

from skillbench.errors import SkillbenchError
from skillbench.project import Project
from skillbench.runs.options import CONTROLS, Options
from skillbench.tasks.rules import Rule
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.secrets import Redactor, credentials, holds_a_key

_READING_ORACLES = {"artifact", "judge"}


def require_safe(
    project: Project, options: Options, tasks: Sequence[Task], rules: Sequence[Rule]
) -> None:
    only_controls = options.agents and set(options.agents) <= {*CONTROLS} and not options.agent_cmd
    if not (only_controls or options.fix_bits_only) and any(map(_grading_runs_code, tasks)):
        project.require_confinement()
    # Even with a control, since a rule's script may have come with someone else's skill.
    if any(oracle.type not in _READING_ORACLES for rule in rules for oracle in rule.oracles):
        project.require_confinement()
    command = options.agent_cmd or ""
    if holds_a_key(command) or Redactor().including(credentials(os.environ.items())).finds(command):
        raise SkillbenchError(
            "--agent-cmd holds a secret, and the command is saved with the run. Name the secret's "
            "variable in `agent.pass_env`, and put single quotes around the command."
        )


def _grading_runs_code(task: Task) -> bool:
    if isinstance(task, WrittenTask):
        return any(oracle.type not in _READING_ORACLES for oracle in task.file.oracle)
    return task.kind != "review"
