"""Arms: every model, agent and set of skills of a run, crossed and named."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from skillbench.agents.base import Agent, Assignment
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.edit.prompt import SKILL_RESERVE, opening
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.errors import SkillbenchError
from skillbench.runs.agents import ChosenAgents, Solver
from skillbench.runs.options import Options
from skillbench.runs.prepare import PreparedTask
from skillbench.runs.run import Run
from skillbench.runs.trial import derive_seed
from skillbench.skills import catalog
from skillbench.skills.placebo import placebo_for
from skillbench.skills.sets import NONE, PLACEBO, SkillSet, ablations
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt
from skillbench.tasks.written import WrittenTask

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arm:
    """One model, agent and set of skills.

    With no --agent, mined and hand-written tasks have different agents, so two arms share a name.
    """

    name: str
    solver: Solver
    skill_set: SkillSet

    @property
    def agent(self) -> Agent:
        return self.solver.agent

    @property
    def engine_build(self) -> str | None:
        return self.solver.model.build if self.solver.model else None

    def takes(self, task: Task) -> bool:
        return isinstance(task, self.solver.takes)

    def has_fix_bits_on(self, task: Task) -> bool:
        """It needs `edit`'s prompt, which shows the code to fix, and a model in this process."""
        return task.kind == "fix" and isinstance(self.agent, EditAgent) and bool(self.engine_build)

    def attempt(self, prepared: PreparedTask, options: Options, repeat: int) -> Attempt:
        """Give the task to the agent, with this arm's skills."""
        task, style, skill_set = prepared.task, options.style_of(repeat), self.skill_set
        if isinstance(task, WrittenTask) and task.file.force_skills:
            skill_set = replace(skill_set, forced=True)
        assignment = Assignment(
            task=task,
            start=prepared.start,
            trees=prepared.trees,
            testbed=prepared.testbed,
            skill_set=style.skill_set(skill_set),
            style=style,
            seed_for=partial(derive_seed, options.seed, task.id, repeat),
            feedback=prepared.grader.feedback,
            solution=prepared.grader.reference,
        )
        return self.agent.attempt(assignment)

    def columns(self) -> dict[str, str]:
        """What the CSV says about this arm, the same in each of its rows."""
        columns = {"arm": self.name, "agent": self.agent.name, "agent_sha256": self.agent.sha256}
        columns |= self.solver.model.columns() if self.solver.model else {}
        columns |= {"agent_version": self.solver.version} if self.solver.version else {}
        return columns | self.skill_set.columns()


@dataclass(frozen=True)
class ArmPlan:
    """All that a run's arms take from the user's files. A cluster's workers get a copy."""

    agents: ChosenAgents
    skill_sets: Sequence[SkillSet]

    @classmethod
    def of(cls, run: Run, skill_sets: Sequence[SkillSet]) -> "ArmPlan":
        """Refuses what can be refused without opening a model."""
        if run.options.ablate:
            ablations(skill_sets)
        if (run.options.placebo or run.options.force_skills) and not skill_sets:
            raise SkillbenchError("--placebo and --force-skills need a --skill.")
        return cls(ChosenAgents.of(run), skill_sets)

    def build(self, run: Run) -> list[Arm]:
        return _cross(self.agents.solvers(run), self.skill_sets, run.options)


def _cross(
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
        if solver.model and not solver.version:  # an outside harness's prompt is unknown to us
            for skill_set in skill_sets:
                _warn_if_too_long(solver, skill_set)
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


def _warn_if_too_long(solver: Solver, skill_set: SkillSet) -> None:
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
            skill_set.label,
            f"{size:,}",
            solver.model.name,
            f"{chat.settings.prompt_room:,}",
        )
