"""Arms: every model, agent and set of skills of a run, crossed and named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from skillbench.agents.base import CONTEXT_TOO_SMALL, TOO_LONG, Agent, Assignment
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.edit.prompt import SKILL_RESERVE
from skillbench.errors import SkillbenchError
from skillbench.models.address import require_one_host_a_key
from skillbench.models.answers import MIN_CONTEXT
from skillbench.runs.agents import ChosenAgents, Solver
from skillbench.runs.models import RunModel
from skillbench.runs.options import Options
from skillbench.runs.prepare import PreparedTask
from skillbench.runs.run import Run
from skillbench.runs.trial import derive_seed
from skillbench.skills.placebo import placebo_for
from skillbench.skills.sets import NONE, PLACEBO, SkillSet, ablations
from skillbench.tasks.suite import Task
from skillbench.tasks.trace import Attempt, Transcript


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

    @property
    def has_cheap_repeats(self) -> bool:
        """Whether a task's repeats are samples from one reading of its prompt."""
        return isinstance(self.agent, EditAgent) and self.agent.has_cheap_repeats

    def takes(self, task: Task) -> bool:
        return isinstance(task, self.solver.takes)

    def has_fix_bits_on(self, task: Task) -> bool:
        """It needs `edit`'s prompt, which shows the code to fix, and a model in this process."""
        return task.kind == "fix" and isinstance(self.agent, EditAgent) and bool(self.engine_build)

    def attempt(self, prepared: PreparedTask, options: Options, repeat: int) -> Attempt:
        """Give the task to the agent, with this arm's skills."""
        task, style = prepared.task, options.style_of(repeat)
        assignment = Assignment(
            task=task,
            start=prepared.start,
            trees=prepared.trees,
            testbed=prepared.testbed,
            skill_set=style.skill_set(self.skill_set.for_task(task)),
            style=style,
            seed_for=partial(derive_seed, options.seed, task.id, repeat),
            feedback=prepared.grader.feedback,
            solution=prepared.grader.reference,
        )
        attempt = self.agent.attempt(assignment)
        # `triggers`, the one run with no control, has its answer once a skill is loaded.
        if options.control and self._lacked_room(attempt.transcript):
            return attempt.with_transcript(setback=CONTEXT_TOO_SMALL)
        return attempt

    def _lacked_room(self, transcript: Transcript) -> bool:
        """Whether the context overflowed through the set-up, rather than through the model's work.

        Our own agents drop old steps, so only a harness can fill the context with those.
        """
        if transcript.setback != TOO_LONG or self.solver.model is None:
            return False
        if not self.solver.version:
            return True
        model, calls = self.solver.model, transcript.calls or []
        loaded = [s.text for s in self.skill_set.skills if s.name in transcript.skills_loaded]
        is_long = sum(map(model.count, loaded)) > model.chat.settings.prompt_room * SKILL_RESERVE
        return is_long or bool(calls and calls[-1].loaded) or _should_have_fitted(transcript, model)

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
        require_one_host_a_key(run.options.model_names)
        return _cross(self.agents.solvers(run), self.skill_sets, run.options)


def _should_have_fitted(transcript: Transcript, model: RunModel) -> bool:
    """Whether the prompt that a server refused was within the context that it is meant to have."""
    *earlier, refused = transcript.turns
    read = (earlier[-1].prompt_tokens or 0) if earlier else 0
    # The refused prompt is stored without the start that it shares with the one before.
    most = read + 2 * model.count(refused.prompt)
    return read >= MIN_CONTEXT and most <= model.chat.settings.prompt_room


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
