"""When a cached trial may stand in for a new one.

A trial's key says which trial it is. Its entry has two more hashes: one of what the agent's work
depends on, and one of what the verdict depends on. So a change to the test environment costs a new
verdict, but not the model's work again.
"""

from dataclasses import dataclass

from skillbench.agents.base import TIMED_OUT
from skillbench.agents.edit import fix_bits
from skillbench.config import Access
from skillbench.errors import TrialError
from skillbench.oracles.base import TRUE_FIX
from skillbench.runs.agents import Reuse
from skillbench.runs.arms import Arm
from skillbench.runs.cache import CacheEntry
from skillbench.runs.prepare import TaskSetup
from skillbench.runs.results import TrialResult
from skillbench.runs.run import Run
from skillbench.skills.styles import Style
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.hashing import (
    access_sha256,
    environment_sha256,
    is_repeatable,
    is_sealed,
    libraries,
)
from skillbench.workspace.trees import contents

# Raise this when the same prompt, pin and seed would give another reply. See `identity.py`.
VERSION = 3

_TIMEOUTS = {TIMED_OUT.failure_mode, "tests timed out"}


def trial_key(task: Task, arm: Arm, style: Style, seed: int, repeat: int) -> str:
    return digest(_prompt_key(task, arm, style), seed, repeat)


def fix_bits_key(task: Task, arm: Arm, style: Style) -> str:
    """Nothing is sampled, so every seed and repeat shares it."""
    return digest(_prompt_key(task, arm, style), fix_bits.SHA256)


def _prompt_key(task: Task, arm: Arm, style: Style) -> str:
    """Files count by their contents. A task's id counts too, since its seeds derive from it."""
    skills = [(skill.name, skill.sha256) for skill in arm.skill_set.skills]
    given = [task.id, task.sha256, skills, arm.skill_set.forced, style.name]
    model = arm.solver.model
    pins = [model and model.pin_sha256, sorted(other.pin_sha256 for other in arm.solver.panel)]
    return digest(VERSION, libraries(), arm.agent.sha256, pins, given)


def is_cacheable(result: TrialResult) -> bool:
    """An error or a time-out may not happen again, so neither is cached."""
    trace = result.trace
    modes = {trace.failure_mode, trace.setback and trace.setback.failure_mode}
    return trace.outcome != "error" and modes.isdisjoint(_TIMEOUTS)


@dataclass(frozen=True)
class CacheValidity:
    """Hashes of one task's circumstances here. Each is None if we can't see all that it covers."""

    agent: Access
    given: str | None = None  # the statement and the starting tree
    environment: str | None = None
    grading: str | None = None  # the environment, and what else the oracles use

    @classmethod
    def of(cls, setup: TaskSetup, run: Run) -> "CacheValidity":
        task, tests, agent = setup.task, run.project.config.tests, run.project.config.agent
        try:
            opened = setup.open()
        except TrialError:
            return cls(agent)
        if not is_repeatable(opened.testbed.host):
            return cls(agent, opened.given_sha256)
        tree = opened.trees.after if opened.trees else opened.start  # a submodule may be missing
        environment = digest(environment_sha256(opened.testbed), contents(tree))
        oracles: list[object] = [tests.suite_timeout]
        if isinstance(task, WrittenTask):  # its oracles are checked against its solution
            oracles = [contents(task.solution), task.file.model_dump_json(include={"solution"})]
        has_rubrics = isinstance(task, WrittenTask) and task.rubrics
        if judge := run.judge if has_rubrics else run.rule_set.judge:
            if judge.build is None:  # an endpoint
                return cls(agent, opened.given_sha256, environment)
            oracles += [judge.sha256, judge.build]
        if run.rules:
            oracles += [run.rule_set.versions, sorted(run.rule_set.guessed)]
        return cls(agent, opened.given_sha256, environment, digest(environment, oracles))

    def has_work(self, entry: CacheEntry, arm: Arm) -> bool:
        return entry.work_key == self._work_key(arm)

    def has_verdict(self, entry: CacheEntry) -> bool:
        return entry.verdict_key is not None and entry.verdict_key == self.grading

    def needs_whole_suite(self, entry: CacheEntry) -> bool:
        """Whether its verdict rests on the whole suite, to which new work must then be held too."""
        trace = entry.result.trace
        has_faced_it = trace.regression_scope == "suite" and trace.detail != TRUE_FIX
        return has_faced_it and self.has_verdict(entry)

    def entry_for(
        self, result: TrialResult, arm: Arm, *, command_timed_out: bool, tests_timed_out: bool
    ) -> CacheEntry | None:
        """What to keep of a trial. The flags say what ran out of time without ending it."""
        work_key, reuse = self._work_key(arm), arm.solver.reuse
        if not (work_key and is_cacheable(result)):
            return None
        if command_timed_out and reuse is not Reuse.SAME_PROMPT:
            return None
        # With more time, the whole suite might have run and given another verdict.
        if tests_timed_out or result.trace.regression_scope == "related":
            return None if reuse is Reuse.WITH_VERDICT else CacheEntry(result, work_key, None)
        return CacheEntry(result, work_key, self.grading)

    def _work_key(self, arm: Arm) -> str | None:
        own = [self.given, arm.engine_build, access_sha256(self.agent)]
        match arm.solver.reuse:
            case Reuse.SAME_PROMPT if self.given:
                return digest(own)
            case Reuse.SAME_ENVIRONMENT if self.environment and is_sealed(self.agent):
                return digest(own, self.environment)
            case Reuse.WITH_VERDICT if self.grading and is_sealed(self.agent):
                return digest(own, self.grading)
        return None
