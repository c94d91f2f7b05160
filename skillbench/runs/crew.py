"""Who does a run's tasks: each agent, with each model if it needs one."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from skillbench.agents.base import Agent
from skillbench.agents.command import CommandAgent
from skillbench.agents.controls import Noop, Reference
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.external.adapter import Adapters
from skillbench.agents.external.program import Program
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.agents.tools.harness import Harness, load_harness
from skillbench.config import AgentSettings, Config
from skillbench.errors import SkillbenchError
from skillbench.runs.models import Models, RunModel
from skillbench.runs.options import BUILT_IN, IMPORTED, Options
from skillbench.runs.outsiders import Outsider, by_name
from skillbench.runs.prepare import Stagehand
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import count, one_line

log = logging.getLogger(__name__)

RestsOn = Literal["prompt", "testbed", "verdict", None]


@dataclass(frozen=True)
class Solver:
    """`rests_on` is what its work depends on, beyond the task, the arm and the seed.

    A control's work costs nothing, so only its verdict is worth caching. None can't be pinned.
    """

    agent: Agent
    rests_on: RestsOn
    model: RunModel | None = None
    takes: tuple[type, ...] = (MinedTask, WrittenTask)
    panel: Sequence[RunModel] = ()  # the models that its prompt is fitted to
    forces_skills: bool = False  # whether it can only be given them up front
    version: str = ""  # of an outside harness

    @property
    def pins(self) -> list[object]:
        return [self.model and self.model.pin_sha256, sorted(m.pin_sha256 for m in self.panel)]

    @property
    def build(self) -> str:
        return (self.model and self.model.build) or ""


class Crew:
    """Making one checks the agents, and loads no model yet. `has_shell` is the user's consent."""

    def __init__(
        self, options: Options, tasks: Sequence[Task], config: Config, has_shell: bool
    ) -> None:
        if options.agents == IMPORTED:
            raise SkillbenchError(
                "These trials were imported, so skillbench can't run them again. Do that in the "
                "harness, and import them."
            )
        self._options, adapters = options, Adapters(config.harness)
        given = {n: Outsider.named(n, adapters) for n in options.agents if n not in BUILT_IN}
        self._outsiders = by_name(list(filter(None, given.values())))
        if self._outsiders and config.agent.network:
            log.warning("`agent.network` is on, so a harness can reach more than the pinned model.")
        shells = [*self._outsiders, *["--agent-cmd"] * bool(options.agent_cmd)]
        if shells and not has_shell:
            raise SkillbenchError(
                f"{shells[0]} would get a shell on this machine with no sandbox. Install "
                "bubblewrap, or accept that with --unsandboxed-shell."
            )
        written = sum(isinstance(task, WrittenTask) for task in tasks)
        self._is_default = not (options.agents or options.agent_cmd)
        defaults = ["edit"] * (written < len(tasks)) + ["tools"] * bool(written)
        self._names = defaults if self._is_default else list(dict.fromkeys(options.agents))
        if "edit" in options.agents and written:
            problem = (
                "`edit` is shown the code that the true fix changes, so it takes only mined tasks."
            )
            if written == len(tasks):
                raise SkillbenchError(f"{problem} Use --agent tools.")
            log.warning("%s It leaves out %s.", problem, count(written, "task"))
        own = [name for name in self._names if not given.get(name)]
        self._harnesses = _harnesses(own, adapters.names, has_shell)
        if options.wants_fix_bits:
            self._require_fix_bits(tasks)

    def _require_fix_bits(self, tasks: Sequence[Task]) -> None:
        if "edit" not in self._names or all(task.kind != "fix" for task in tasks):
            raise SkillbenchError(
                "fix_bits is measured on mined `fix` tasks, with the `edit` agent's prompt, "
                "and this run has no such trial."
            )
        options = self._options
        has_more = self._names != ["edit"] or options.agent_cmd or {*options.kinds} - {"fix"}
        if options.fix_bits_only and has_more:
            raise SkillbenchError("--fix-bits-only takes only the `edit` agent and `fix` tasks.")

    def hire(self, engines: Models, stagehand: Stagehand, models: Sequence[str]) -> list[Solver]:
        """A model's solvers are kept together, so that it is loaded as seldom as possible."""
        options, settings, solvers = self._options, stagehand.agent, []
        programs = {
            name: Program.find(
                one.harness, one.adapter, stagehand.root, stagehand.sandbox, settings
            )
            for name, one in self._outsiders.items()
        }
        needs_model = "edit" in self._names or self._harnesses or programs
        panel = engines.load(models, options.settings) if needs_model else []
        if models and not panel:
            log.warning("--model has no effect: none of these agents takes one from us.")
        if options.wants_fix_bits:
            _require_logits(panel, options.fix_bits_only)
        for model in panel:
            if options.repeats > 1 and model.pinned and model.chat.settings.temperature == 0:
                log.info("At temperature 0, %s gives the same reply on each repeat.", model.name)
            rests_on: RestsOn = "testbed" if model.pinned else None
            if "edit" in self._names:
                chats = [other.chat for other in panel]
                agent = EditAgent(model.chat, chats, options.repair, settings.timeout)
                own: RestsOn = "prompt" if rests_on and not options.repair else rests_on
                solvers.append(Solver(agent, own, model, (MinedTask,), panel, forces_skills=True))
            for name, harness in self._harnesses.items():
                if options.max_steps:
                    harness = harness.model_copy(update={"max_steps": options.max_steps})
                takes = (WrittenTask,) if self._is_default else Solver.takes
                tools = ToolsAgent(name, harness, model.chat, settings)
                solvers.append(Solver(tools, rests_on, model, takes))
            solvers += self._outside(engines, model, programs, settings) if programs else []
        controls: dict[str, Agent] = {"reference": Reference(settings), "noop": Noop()}
        solvers += [Solver(controls[name], "verdict") for name in self._names if name in controls]
        if options.agent_cmd:
            solvers.append(Solver(CommandAgent(options.agent_cmd, settings), None))
        return solvers

    def _outside(
        self,
        engines: Models,
        model: RunModel,
        programs: dict[str, Program],
        settings: AgentSettings,
    ) -> Iterator[Solver]:
        from skillbench.agents.external.agent import ExternalAgent  # whose client is slow to import

        served, source = engines.served(model)
        if self._options.max_steps:
            settings = settings.model_copy(update={"max_steps": self._options.max_steps})
        for name, one in self._outsiders.items():
            agent = ExternalAgent(name, one.adapter, one.custom, programs[name], source, settings)
            is_forced = one.adapter.skills == "prompt"
            yield Solver(
                agent, None, served, forces_skills=is_forced, version=programs[name].version
            )


def _require_logits(panel: Sequence[RunModel], of_all: bool) -> None:
    lacking = [model.name for model in panel if not model.pinned]
    if lacking and (of_all or len(lacking) == len(panel)):
        raise SkillbenchError(
            f"fix_bits needs a model in this process, and {lacking[0]} is an endpoint."
        )


def _harnesses(names: Sequence[str], outside: Sequence[str], has_shell: bool) -> dict[str, Harness]:
    found = {"tools": Harness()} if "tools" in names else {}
    for path in (Path(name) for name in names if name not in BUILT_IN):
        if not path.is_file() or path.suffix not in (".toml", ".md"):
            raise SkillbenchError(
                f"Unknown agent {path.name!r}. Give one of {', '.join([*BUILT_IN, *outside])}, "
                "or the path of an *.agent.md or a TOML file."
            )
        name, harness = load_harness(path)
        if (name := one_line(name)) in (*found, *BUILT_IN, *outside, "command", "none", ""):
            name += f"@{digest(harness.model_dump(), len(found))[:6]}"
        found[name] = harness
    if not has_shell and any("run" in harness.tools for harness in found.values()):
        log.warning("With no sandbox the agent can't run commands, unless --unsandboxed-shell.")
        for name, harness in found.items():
            tools = [tool for tool in harness.tools if tool != "run"]
            found[name] = harness.model_copy(update={"tools": tools})
    return found
