"""From the names given to `--agent` to agents that are ready to work.

To add a built-in agent, implement `agents.base.Agent`, write a function here that builds its
`Solver`, and list that in `WITH_MODEL` or `WITHOUT_MODEL`. Name it in `--agent`'s help too, in
`cli/runs.py`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from skillbench import identity
from skillbench.agents.base import Agent
from skillbench.agents.command import CommandAgent
from skillbench.agents.controls import Noop, Reference
from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.external.adapter import Adapter, Adapters
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.external.program import InstalledHarness
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.agents.tools.settings import ToolsSettings, load_tools_settings
from skillbench.errors import SkillbenchError
from skillbench.runs.models import RunModel
from skillbench.runs.options import IMPORTED, WITH_CUSTOM_AGENT, Options
from skillbench.runs.run import Run
from skillbench.storage import digest
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.written import WrittenTask
from skillbench.text import count, one_line

log = logging.getLogger(__name__)


class Reuse(Enum):
    """When the cache may give an agent's earlier work in place of new work."""

    NEVER = auto()  # we can't pin what it does
    SAME_PROMPT = auto()  # it sees nothing but its prompt
    SAME_ENVIRONMENT = auto()  # it also sees what commands or tests print
    WITH_VERDICT = auto()  # its work is instant, so it is only worth keeping with its verdict


@dataclass(frozen=True)
class Solver:
    """An agent, with its model if it has one."""

    agent: Agent
    reuse: Reuse
    model: RunModel | None = None
    takes: tuple[type, ...] = (MinedTask, WrittenTask)
    panel: Sequence[RunModel] = ()  # the models that its prompt must fit
    forces_skills: bool = False  # true if it can't load a skill, and so gets them up front
    is_program: bool = False  # an outside harness, or the user's command
    version: str = ""  # of an outside harness
    system_prompt: str = ""  # of an agent with tools, without its skills, if we know it


def _edit(run: Run, model: RunModel) -> Solver:
    repair, timeout = run.options.repair, run.project.config.agent.timeout
    agent = EditAgent(model.chat, [other.chat for other in run.agent_models], repair, timeout)
    reuse = Reuse.SAME_ENVIRONMENT if repair else Reuse.SAME_PROMPT  # a repair sees tests' output
    reuse = reuse if model.pinned else Reuse.NEVER
    return Solver(agent, reuse, model, (MinedTask,), run.agent_models, forces_skills=True)


def _tools(
    run: Run, model: RunModel, name: str = "tools", custom: ToolsSettings | None = None
) -> Solver:
    settings = custom or ToolsSettings()
    if run.options.max_steps:
        settings = settings.model_copy(update={"max_steps": run.options.max_steps})
    if not run.project.allows_shell:
        tools = [tool for tool in settings.tools if tool != "run"]
        settings = settings.model_copy(update={"tools": tools})
    agent = ToolsAgent(name, settings, model.chat, run.project.config.agent)
    takes = (MinedTask, WrittenTask) if run.options.names_agents else (WrittenTask,)
    reuse = Reuse.SAME_ENVIRONMENT if model.pinned else Reuse.NEVER
    return Solver(agent, reuse, model, takes, system_prompt=agent.system_prompt)


def _reference(run: Run) -> Solver:
    return Solver(Reference(run.project.config.agent), Reuse.WITH_VERDICT)


def _noop(run: Run) -> Solver:
    return Solver(Noop(), Reuse.WITH_VERDICT)


WITH_MODEL: dict[str, Callable[[Run, RunModel], Solver]] = {"edit": _edit, "tools": _tools}
WITHOUT_MODEL: dict[str, Callable[[Run], Solver]] = {"reference": _reference, "noop": _noop}
BUILT_IN = [*WITH_MODEL, *WITHOUT_MODEL]


@dataclass(frozen=True)
class _ExternalHarness:
    name: str
    adapter: Adapter
    custom: CustomAgent | None

    def solver(self, run: Run, model: RunModel, name: str, program: InstalledHarness) -> Solver:
        from skillbench.agents.external.agent import ExternalAgent  # which is slow to import

        settings = run.project.config.agent
        if run.options.max_steps:
            settings = settings.model_copy(update={"max_steps": run.options.max_steps})
        served, source = run.models.served(model)
        agent = ExternalAgent(name, self.adapter, self.custom, program, source, settings)
        is_forced = self.adapter.skills == "prompt"
        return Solver(
            agent,
            Reuse.NEVER,
            served,
            forces_skills=is_forced,
            is_program=True,
            version=program.version,
        )


@dataclass(frozen=True)
class ChosenAgents:
    """A run's agents, with their files read but no model opened. A cluster's workers get a copy."""

    built_in: list[str]
    custom: dict[str, ToolsSettings]  # `tools` with other settings, by name
    external: dict[str, _ExternalHarness]

    @classmethod
    def of(cls, run: Run) -> "ChosenAgents":
        options, adapters = run.options, Adapters(run.project.config.harness)
        if options.agents == IMPORTED:
            raise SkillbenchError(
                "These trials were imported, so skillbench can't run them again. Do that in the "
                "harness, and import them."
            )
        names = list(dict.fromkeys(options.agents)) if options.names_agents else _defaults(run)
        others = {name: _external(name, adapters) for name in names if name not in BUILT_IN}
        files = [Path(name) for name, harness in others.items() if harness is None]
        chosen = cls(
            built_in=[name for name in names if name in BUILT_IN],
            custom=_custom_agents(files, adapters.names, "tools" in names),
            external=_by_name([harness for harness in others.values() if harness]),
        )
        chosen._check_shells(run)
        _check_edit(options, run.tasks)
        if options.wants_fix_bits:
            _check_fix_bits(options, names, run.tasks)
        return chosen

    @property
    def need_a_model(self) -> bool:
        return bool(WITH_MODEL.keys() & self.built_in or self.custom or self.external)

    def solvers(self, run: Run) -> list[Solver]:
        """One model's solvers are kept together, so that it is loaded as seldom as possible."""
        settings = run.project.config.agent
        programs = {  # found first, so that a missing one doesn't wait for a download
            name: InstalledHarness.find(
                one.name, one.adapter, run.project.root, run.sandbox, settings
            )
            for name, one in self.external.items()
        }
        models = run.agent_models if self.need_a_model else []
        _check_models(run.options, models)
        solvers = []
        for model in models:
            for name, build in WITH_MODEL.items():
                if name in self.built_in:
                    solvers.append(build(run, model))
            for name, own in self.custom.items():
                solvers.append(_tools(run, model, name, own))
            for name, harness in self.external.items():
                solvers.append(harness.solver(run, model, name, programs[name]))
        solvers += [WITHOUT_MODEL[name](run) for name in self.built_in if name in WITHOUT_MODEL]
        if run.options.agent_cmd:
            agent = CommandAgent(run.options.agent_cmd, settings)
            solvers.append(Solver(agent, Reuse.NEVER, is_program=True))
        return solvers

    def _check_shells(self, run: Run) -> None:
        if self.external and run.project.config.agent.network:
            log.warning("`agent.network` is on, so a harness can reach more than the pinned model.")
        if run.project.allows_shell:
            return
        if self.external or run.options.agent_cmd:
            run.project.require_confinement()
        if "tools" in self.built_in or any("run" in own.tools for own in self.custom.values()):
            log.warning("With no sandbox the agent can't run commands, unless --unsandboxed-shell.")


def _defaults(run: Run) -> list[str]:
    """`edit` for mined tasks, and `tools` for hand-written ones."""
    return sorted({"edit" if isinstance(task, MinedTask) else "tools" for task in run.tasks})


def _external(text: str, adapters: Adapters) -> _ExternalHarness | None:
    """`text` may be a harness's name, perhaps with a colon and a custom agent's file."""
    with_file = WITH_CUSTOM_AGENT.fullmatch(text)
    name, file = with_file.groups() if with_file else (text, "")
    if not (found := adapters.find(name)):
        return None
    name, adapter = found
    custom, slot = CustomAgent.load(Path(file)) if file else None, adapter.custom_agent
    if custom and "tools" in custom.fields and not (slot and "tools" in slot.keys):
        log.warning("%s: %s keeps its own tools, whatever `tools` says.", file, name)
    return _ExternalHarness(name, adapter, custom)


def _by_name(harnesses: Sequence[_ExternalHarness]) -> dict[str, _ExternalHarness]:
    named: dict[str, _ExternalHarness] = {}
    for harness in harnesses:
        name, custom = harness.name, harness.custom
        if custom:
            name = one_line(f"{name}:{custom.name}")
            if named.get(name, harness) != harness:
                name += f"@{digest(custom.fields, custom.body)[:6]}"
        named[name] = harness
    return named


def _custom_agents(
    files: Sequence[Path], external: Sequence[str], has_tools: bool
) -> dict[str, ToolsSettings]:
    found: dict[str, ToolsSettings] = {}
    for path in files:
        if not path.is_file() or path.suffix not in (".toml", ".md"):
            raise SkillbenchError(
                f"Unknown agent {path.name!r}. Give one of {', '.join([*BUILT_IN, *external])}, "
                "or the path of an *.agent.md or a TOML file."
            )
        name, settings = load_tools_settings(path)
        if (name := one_line(name)) in (*found, *BUILT_IN, *external, "command", "none", ""):
            place = len(found) + has_tools  # so that two files with the same settings differ
            name += f"@{digest(identity.settings('harness', settings), place)[:6]}"
        found[name] = settings
    return found


def _check_edit(options: Options, tasks: Sequence[Task]) -> None:
    written = sum(isinstance(task, WrittenTask) for task in tasks)
    if "edit" in options.agents and written:
        problem = (
            "`edit` is shown the code that the true fix changes, so it takes only mined tasks."
        )
        if written == len(tasks):
            raise SkillbenchError(f"{problem} Use --agent tools.")
        log.warning("%s It leaves out %s.", problem, count(written, "task"))


def _check_fix_bits(options: Options, agents: list[str], tasks: Sequence[Task]) -> None:
    if "edit" not in agents or all(task.kind != "fix" for task in tasks):
        raise SkillbenchError(
            "fix_bits is measured on mined `fix` tasks, with the `edit` agent's prompt, "
            "and this run has no such trial."
        )
    has_more = agents != ["edit"] or options.agent_cmd or {*options.kinds} - {"fix"}
    if options.fix_bits_only and has_more:
        raise SkillbenchError("--fix-bits-only takes only the `edit` agent and `fix` tasks.")


def _check_models(options: Options, models: Sequence[RunModel]) -> None:
    if options.models and not models:
        log.warning("--model has no effect: none of these agents takes one from us.")
    endpoints = [model.name for model in models if not model.pinned]
    if endpoints and (
        options.fix_bits_only or (options.fix_bits and len(endpoints) == len(models))
    ):
        raise SkillbenchError(
            f"fix_bits needs a model in this process, and {endpoints[0]} is an endpoint."
        )
    for model in models:
        if options.repeats > 1 and model.pinned and model.chat.settings.temperature == 0:
            log.info("At temperature 0, %s gives the same reply on each repeat.", model.name)
