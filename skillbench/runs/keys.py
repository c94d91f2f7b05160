"""When a cached trial may stand in for a new one.

A key says which trial it is. Its entry's two stamps say what the work and the verdict hold for, so
that a change to the test environment costs a new verdict, but not the model's work again.
"""

from dataclasses import dataclass

from skillbench.runs.arms import Arm
from skillbench.runs.fingerprints import Surveyor, access_sha256, code_sha256, is_sealed
from skillbench.runs.stage import Scene, Stagehand
from skillbench.skills.styles import Style
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.folders import contents


def trial_key(task: Task, arm: Arm, style: Style, seed: int, repeat: int) -> str:
    return digest(_prompt_key(task, arm, style), seed, repeat)


def fix_bits_key(task: Task, arm: Arm, style: Style) -> str:
    """Nothing is sampled, so every seed and repeat shares it."""
    return digest(_prompt_key(task, arm, style), "fix_bits")


def _prompt_key(task: Task, arm: Arm, style: Style) -> str:
    """Contents, and not labels. A task's id counts because its seeds derive from it."""
    skills = [(skill.name, skill.sha256) for skill in arm.loadout.skills]
    given = [task.id, task.sha256, skills, arm.loadout.forced, style.name]
    return digest(code_sha256(), arm.agent.sha256, arm.worker.pins, given)


@dataclass(frozen=True)
class Stamps:
    """Those of one task, on this machine. None stands for what can't be pinned."""

    stagehand: Stagehand
    surroundings: str | None
    graded_with: str | None

    @classmethod
    def of(cls, task: Task, scene: Scene, stagehand: Stagehand, surveyor: Surveyor) -> "Stamps":
        tests, judge = stagehand.settings, stagehand.judge
        tree = scene.trees.after if scene.trees else scene.start  # its submodules may be missing
        surroundings = digest(surveyor.sha256(scene.testbed), contents(tree))
        if not is_sealed(tests) or tests.reaches_out:
            return cls(stagehand, None, None)
        oracles: list[object] = []
        if isinstance(task, WrittenTask):  # whose solution is what proves its oracles
            oracles = [contents(task.solution), task.file.model_dump_json(include={"solution"})]
        if judge and isinstance(task, WrittenTask) and task.rubrics:
            if judge.build is None:
                return cls(stagehand, surroundings, None)
            oracles += [judge.sha256, judge.build]
        return cls(stagehand, surroundings, digest(surroundings, oracles))

    def made_with(self, arm: Arm) -> str | None:
        settings = self.stagehand.agent
        own = [arm.worker.build, access_sha256(settings)]
        match arm.worker.rests_on:
            case "prompt":
                return digest(own)
            case "testbed" if self.surroundings and is_sealed(settings):
                return digest(own, self.surroundings)
            case "verdict" if self.graded_with and is_sealed(settings):
                return digest(own, self.graded_with)
        return None
