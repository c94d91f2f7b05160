"""When a cached trial may stand in for a new one.

A trial's key says which trial it is. Its entry has two more hashes: one of what the agent's work
depends on, and one of what the verdict depends on. So a change to the test environment costs a new
verdict, but not the model's work again.
"""

import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import miners
from skillbench.agents.base import TIMED_OUT
from skillbench.agents.edit import fix_bits
from skillbench.config import Access
from skillbench.errors import TrialError
from skillbench.runs.agents import Reuse
from skillbench.runs.arms import Arm
from skillbench.runs.cache import CacheEntry
from skillbench.runs.prepare import TaskSetup
from skillbench.runs.results import TrialResult
from skillbench.runs.run import Run
from skillbench.skills.styles import Style
from skillbench.storage import DATA, cache_dir, digest, file_sha256
from skillbench.tasks.suite import Task
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.sandbox import SYSTEM_PATH
from skillbench.workspace.testbed import Testbed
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
    return digest(VERSION, _libraries(), arm.agent.sha256, pins, given)


@cache
def _libraries() -> list[object]:
    """Our Python parses the code that `edit` is shown, and Jinja renders the prompt."""
    return [sys.version_info[:2], version("jinja2")]


@cache
def installation_sha256() -> str:
    """Tells this copy of skillbench from any other. It is never stored with a user's results.

    What tests showed is remembered only for one installation, so that a fix to grading or mining
    takes effect at once. A cluster's workers must match it too.
    """
    packages = [Path(miners.__file__).parent, DATA.parent]
    sources = (p for folder in packages for p in folder.rglob("*") if p.suffix in (".py", ".mjs"))
    hashes = sorted(file_sha256(path) for path in sources if not path.is_relative_to(DATA))
    return digest(hashes, _libraries())


def is_cacheable(result: TrialResult) -> bool:
    """An error or a time-out may not happen again, so neither is cached."""
    trace = result.trace
    modes = {trace.failure_mode, trace.setback and trace.setback.failure_mode}
    return trace.outcome != "error" and modes.isdisjoint(_TIMEOUTS)


class EnvironmentHasher:
    """Hashes where tests run. It looks at each folder once, so make one for each run."""

    def __init__(self) -> None:
        self._programs = cache(_programs_sha256)

    def sha256(self, testbed: Testbed) -> str:
        host, environment = testbed.host, testbed.environment
        folders = [*environment.programs, *map(Path, SYSTEM_PATH.split(os.pathsep))]
        return digest(
            installation_sha256(),
            testbed.spec.model_dump(exclude={"as_of"}),  # the versions chosen count, not the date
            _access_sha256(host.settings),
            contents(host.files),
            [host.sandbox.name, platform.system(), platform.machine(), platform.libc_ver()],
            # An environment that we built is named by a hash of all that went into it.
            sorted(str(p.relative_to(cache_dir())) for p in environment.read if _is_ours(p)),
            [self._programs(folder, folder in environment.programs) for folder in folders],
        )


@dataclass(frozen=True)
class CacheValidity:
    """Hashes of one task's circumstances here. Each is None if we can't see all that it covers."""

    agent: Access
    given: str | None = None  # the statement and the starting tree
    environment: str | None = None
    grading: str | None = None  # the environment, and what else the oracles use

    @classmethod
    def of(cls, setup: TaskSetup, run: Run, hasher: EnvironmentHasher) -> "CacheValidity":
        task, tests, agent = setup.task, run.project.config.tests, run.project.config.agent
        try:
            opened = setup.open()
        except TrialError:
            return cls(agent)
        if run.sandbox.name == "none" or not _is_sealed(tests) or tests.reaches_out:
            return cls(agent, opened.given_sha256)
        tree = opened.trees.after if opened.trees else opened.start  # a submodule may be missing
        environment = digest(hasher.sha256(opened.testbed), contents(tree))
        oracles: list[object] = [tests.suite_timeout]
        if isinstance(task, WrittenTask):  # its oracles are checked against its solution
            oracles = [contents(task.solution), task.file.model_dump_json(include={"solution"})]
            if task.rubrics and run.judge:
                if run.judge.build is None:  # an endpoint
                    return cls(agent, opened.given_sha256, environment)
                oracles += [run.judge.sha256, run.judge.build]
        return cls(agent, opened.given_sha256, environment, digest(environment, oracles))

    def has_work(self, entry: CacheEntry, arm: Arm) -> bool:
        return entry.work_key == self._work_key(arm)

    def has_verdict(self, entry: CacheEntry) -> bool:
        return entry.verdict_key is not None and entry.verdict_key == self.grading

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
        own = [self.given, arm.engine_build, _access_sha256(self.agent)]
        match arm.solver.reuse:
            case Reuse.SAME_PROMPT if self.given:
                return digest(own)
            case Reuse.SAME_ENVIRONMENT if self.environment and _is_sealed(self.agent):
                return digest(own, self.environment)
            case Reuse.WITH_VERDICT if self.grading and _is_sealed(self.agent):
                return digest(own, self.grading)
        return None


def _is_sealed(access: Access) -> bool:
    """Whether a sandboxed process can see only what we hash."""
    return not any([access.network, access.ports, access.sockets, access.read, access.write])


def _access_sha256(access: Access) -> str:
    passed = {name: os.environ.get(name) for name in access.pass_env}
    return digest(access.model_dump(exclude={"jobs", "suite_timeout"}), passed)


def _programs_sha256(folder: Path, with_packages: bool) -> str:
    programs = list(folder.glob("*"))
    if _is_ours(folder):  # rebuilding it changes its dates; only the Python it links to matters
        return digest(_sizes_and_dates(filter(Path.is_symlink, programs)))
    sites = folder.parent.glob("lib/python*/*-packages") if with_packages else []
    modules = (p for site in sites for p in site.rglob("*") if "__pycache__" not in p.parts)
    return digest(_sizes_and_dates([*programs, *filter(Path.is_file, modules)]))


def _sizes_and_dates(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    found = []
    for path in paths:
        with suppress(OSError):  # a broken link
            facts = path.stat()
            found.append((path.name, facts.st_size, facts.st_mtime_ns))
    return sorted(found)


def _is_ours(path: Path) -> bool:
    return path.is_relative_to(cache_dir())
