"""Which rules a run has, and what to say before it starts about those that it can't show."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skillbench.config import RULES
from skillbench.oracles.rules import needs_tools
from skillbench.skills.sets import SkillSet
from skillbench.tasks.rules import Rule, read_rules
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.text import some

log = logging.getLogger(__name__)


def rules_for(root: Path, skill_sets: Sequence[SkillSet] = ()) -> list[Rule]:
    """The project's rules and each skill's own. All of them apply to every arm.

    Of two versions of a skill, the one on disk decides, or else the one that was named last.
    """
    skills = [skill for skill_set in skill_sets for skill in skill_set.skills]
    newest = {skill.name: skill for skill in sorted(skills, key=lambda s: s.folder is not None)}
    rules = {rule.name: rule for rule in read_rules(root / RULES)}
    for skill in newest.values():
        for rule in skill.rules:
            if rules.setdefault(rule.name, rule).sha256 != rule.sha256:
                name = f"{skill.name}: {rule.name}"
                rules[name] = replace(rule, name=name)
    return list(rules.values())


def warn_of_edit(
    rules: Sequence[Rule], skill_sets: Sequence[SkillSet], tasks: Sequence[Task]
) -> None:
    """Say what a run can't show, if its mined `tasks` go to the `edit` agent."""
    if not (mined := [task for task in tasks if isinstance(task, MinedTask)]):
        return
    unseen = [repr(rule.name) for rule in rules if all(needs_tools(rule, task) for task in mined)]
    if unseen:
        log.warning(
            "The `edit` agent only rewrites the lines that it is shown, so these rules will be "
            "unknown: %s. `--agent tools` can show them, but is slower.",
            ", ".join(unseen),
        )
    skills = [skill for skill_set in skill_sets for skill in skill_set.skills]
    needy = {skill.name for skill in skills if skill.uses_its_files or skill.asks_for_commands}
    if needy:
        log.warning(
            "The `edit` agent can't run commands or open other files, as %s asks, so this run "
            "can't show what that does. `--agent tools` can, but is slower.",
            some(sorted(needy)),
        )
