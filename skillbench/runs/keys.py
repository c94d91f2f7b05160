"""When a cached trial may stand in for a new one.

A key says which trial it is. Its entry's two stamps say what the work and the verdict hold for, so
that a change to the test environment costs a new verdict, but not the model's work again.
"""

from dataclasses import dataclass

from skillbench.agents.base import TIMED_OUT
from skillbench.config import AgentSettings
from skillbench.runs.arms import Arm
from skillbench.runs.cache import Entry
from skillbench.runs.fingerprints import Surveyor, access_sha256, code_sha256, is_sealed
from skillbench.runs.prepare import Scene, Stagehand
from skillbench.runs.trial import Trial
from skillbench.skills.styles import Style
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.folders import contents

_TIMEOUTS = {TIMED_OUT.failure_mode, "tests timed out"}


def trial_key(task: Task, arm: Arm, style: Style, seed: int, repeat: int) -> str:
    return digest(_prompt_key(task, arm, style), seed, repeat)


def fix_bits_key(task: Task, arm: Arm, style: Style) -> str:
    """Nothing is sampled, so every seed and repeat shares it."""
    return digest(_prompt_key(task, arm, style), "fix_bits")


def _prompt_key(task: Task, arm: Arm, style: Style) -> str:
    """Contents, and not labels. A task's id counts because its seeds derive from it."""
    skills = [(skill.name, skill.sha256) for skill in arm.skill_set.skills]
    given = [task.id, task.sha256, skills, arm.skill_set.forced, style.name]
    return digest(code_sha256(), arm.agent.sha256, arm.solver.pins, given)


def is_lasting(trial: Trial) -> bool:
    """An error or a time-out says more about the moment than about the trial."""
    trace = trial.trace
    modes = {trace.failure_mode, trace.setback and trace.setback.failure_mode}
    return trace.outcome != "error" and modes.isdisjoint(_TIMEOUTS)


@dataclass(frozen=True)
class Stamps:
    """Those of one task, on this machine. None stands for what can't be pinned."""

    agent: AgentSettings
    surroundings: str | None = None
    graded_with: str | None = None

    @classmethod
    def of(cls, task: Task, scene: Scene, stagehand: Stagehand, surveyor: Surveyor) -> "Stamps":
        tests, judge = stagehand.settings, stagehand.judge
        if stagehand.sandbox.name == "none" or not is_sealed(tests) or tests.reaches_out:
            return cls(stagehand.agent)
        tree = scene.trees.after if scene.trees else scene.start  # its submodules may be missing
        surroundings = digest(surveyor.sha256(scene.testbed), contents(tree))
        oracles: list[object] = [tests.suite_timeout]
        if isinstance(task, WrittenTask):  # whose solution is what proves its oracles
            oracles = [contents(task.solution), task.file.model_dump_json(include={"solution"})]
            if judge and task.rubrics:
                if judge.build is None:
                    return cls(stagehand.agent, surroundings)
                oracles += [judge.sha256, judge.build]
        return cls(stagehand.agent, surroundings, digest(surroundings, oracles))

    def has_work(self, entry: Entry, arm: Arm) -> bool:
        return entry.made_with == self._made_with(arm)

    def has_verdict(self, entry: Entry) -> bool:
        return entry.graded_with is not None and entry.graded_with == self.graded_with

    def entry_for(
        self, trial: Trial, arm: Arm, *, agent_waited: bool, tests_waited: bool
    ) -> Entry | None:
        """What to keep of a trial. The flags say who met a time-out on the way, and went on."""
        made_with, rests_on = self._made_with(arm), arm.solver.rests_on
        if not (made_with and is_lasting(trial)) or (agent_waited and rests_on != "prompt"):
            return None
        # Only a slow suite, or one that hangs, is cut down to the related tests.
        if tests_waited or trial.trace.regression_scope == "related":
            return None if rests_on == "verdict" else Entry(trial, made_with, None)
        return Entry(trial, made_with, self.graded_with)

    def _made_with(self, arm: Arm) -> str | None:
        own = [arm.solver.build, access_sha256(self.agent)]
        match arm.solver.rests_on:
            case "prompt":
                return digest(own)
            case "testbed" if self.surroundings and is_sealed(self.agent):
                return digest(own, self.surroundings)
            case "verdict" if self.graded_with and is_sealed(self.agent):
                return digest(own, self.graded_with)
        return None
