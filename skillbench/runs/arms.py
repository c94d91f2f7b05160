"""Arms: every model, agent and set of skills of a run, crossed and named."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from skillbench.agents.base import Agent
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.edit.prompt import SKILL_RESERVE, opening
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.errors import SkillbenchError
from skillbench.runs.crew import Solver
from skillbench.runs.options import Options
from skillbench.skills import catalog
from skillbench.skills.placebo import placebo_for
from skillbench.skills.sets import NONE, PLACEBO, SkillSet, ablations
from skillbench.tasks.suite import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arm:
    """With no --agent, mined and hand-written tasks each have one, under the same name."""

    name: str
    solver: Solver
    skill_set: SkillSet

    @property
    def agent(self) -> Agent:
        return self.solver.agent

    def takes(self, task: Task) -> bool:
        return isinstance(task, self.solver.takes)

    def can_measure(self, task: Task) -> bool:
        """Whether it has `fix_bits` there. Only `edit`'s prompt shows the code to be fixed."""
        return task.kind == "fix" and isinstance(self.agent, EditAgent) and bool(self.solver.build)

    def columns(self) -> dict[str, str]:
        """What the CSV says about this arm, the same in each of its rows."""
        columns = {"arm": self.name, "agent": self.agent.name, "agent_sha256": self.agent.sha256}
        columns |= self.solver.model.columns() if self.solver.model else {}
        columns |= {"agent_version": self.solver.version} if self.solver.version else {}
        return columns | self.skill_set.columns()


def build_arms(
    solvers: Sequence[Solver], skill_sets: Sequence[SkillSet], options: Options
) -> list[Arm]:
    several_models = len({solver.model.name for solver in solvers if solver.model}) > 1
    several_agents = bool(options.agents) and len({solver.agent.name for solver in solvers}) > 1
    ablated = ablations(skill_sets) if options.ablate else []
    arms = []
    for solver in solvers:
        prefix = [solver.model.name] if solver.model and several_models else []
        prefix += [solver.agent.name] if several_agents else []
        if options.control:
            name = "/".join([*prefix, NONE] if skill_sets else prefix) or NONE
            arms.append(Arm(name, solver, SkillSet()))
        placebos = _placebos(solver, skill_sets) if options.placebo else []
        for skill_set in [*skill_sets, *placebos, *ablated]:
            arms.append(Arm("/".join([*prefix, skill_set.label]), solver, skill_set))
        for skill_set in skill_sets if solver.model and not solver.version else []:
            _require_room(solver, skill_set)
    names = list(dict.fromkeys(arm.name for arm in arms))
    if unknown := [name for name in options.arms if name not in names]:
        raise SkillbenchError(f"There is no arm {unknown[0]!r}. There are: {', '.join(names)}.")
    return [arm for arm in arms if arm.name in (options.arms or names)]


def _placebos(solver: Solver, skill_sets: Sequence[SkillSet]) -> Iterator[SkillSet]:
    def size(text: str) -> int:
        """With no model to ask, words stand in for tokens."""
        return solver.model.count(text) if solver.model else len(text.split())

    for skill_set in skill_sets:
        label = f"{PLACEBO}-{skill_set.label}" if skill_sets[1:] else PLACEBO
        as_seen = replace(skill_set, forced=skill_set.forced or solver.forces_skills)
        yield replace(placebo_for(as_seen, label, size), forced=skill_set.forced)


def _require_room(solver: Solver, skill_set: SkillSet) -> None:
    assert solver.model is not None
    chat, count = solver.model.chat, solver.model.count
    # Rendering raises if the template would lose any of a skill's text.
    size = chat.measure(opening("?", skill_set.skills)) - chat.measure(opening("?"))
    share = SKILL_RESERVE
    if isinstance(solver.agent, ToolsAgent):
        bodies = (count(catalog.content(s)) for s in skill_set.on_demand)
        size = count("\n\n".join(catalog.briefing(skill_set)))
        size, share = size + max(bodies, default=0), 2 * SKILL_RESERVE
    if size > chat.settings.prompt_room * share:
        log.warning(
            "The skill %s takes up to %s of %s's %s tokens for the prompt. Trials that "
            "overflow will count as `limit`; a larger --context avoids that.",
            *(skill_set.label, f"{size:,}", solver.model.name, f"{chat.settings.prompt_room:,}"),
        )
