"""Arms: every model, agent and skill of a run, crossed and named."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from skillbench.agents.base import Agent
from skillbench.agents.command import CommandAgent
from skillbench.agents.controls import Noop, Reference
from skillbench.agents.edit import EditAgent
from skillbench.agents.prompt import SKILL_RESERVE, opening
from skillbench.config import Config
from skillbench.models.pinning import Model, checked_models
from skillbench.runs.options import Options
from skillbench.skills.skill import Skill, load_skill
from skillbench.text import one_line

log = logging.getLogger(__name__)

NONE = "none"


@dataclass(frozen=True)
class Arm:
    name: str
    agent: Agent
    model: Model | None
    skill: Skill | None
    skill_label: str

    def columns(self) -> dict[str, str]:
        """What the CSV says about this arm, the same in each of its rows."""
        columns = {"arm": self.name, "agent": self.agent.name, "agent_sha256": self.agent.sha256}
        if self.skill:
            columns |= {"skills": self.skill_label, "skills_sha256": self.skill.sha256}
        if self.model:
            pin = self.model.pin
            columns |= {
                "model": self.model.name,
                "model_sha256": pin.sha256,
                "pin_sha256": pin.pin_sha256,
                "engine": pin.engine,
                "backend": self.model.backend,
                "temperature": f"{pin.settings.temperature:g}",
                "context": str(pin.settings.context),
                "max_tokens": str(pin.settings.max_tokens),
                "thinking_tokens": str(pin.settings.thinking_cap),
            }
        return columns


def load_skills(paths: Sequence[str]) -> dict[str, Skill]:
    """The skills by label: each one's name, and its folder too if the name is not enough."""
    skills = list({skill.folder: skill for skill in map(load_skill, map(Path, paths))}.values())
    labelled = {}
    for skill in skills:
        namesakes = [other.folder for other in skills if other.name == skill.name]
        label = skill.name
        if len(namesakes) > 1:
            place = skill.folder.relative_to(os.path.commonpath(namesakes))
            label += "@" + "-".join(place.parts[:-1] if place.parts[1:] else place.parts)
        label = one_line(label)  # as its CSV cell will hold it
        if label == NONE or label in labelled:
            label += f"@{skill.sha256[:6]}"
        labelled[label] = skill
    return labelled


def build_arms(
    options: Options, skills: dict[str, Skill], config: Config, root: Path, stack: ExitStack
) -> list[Arm]:
    """Arms of one model are kept together, so that it is loaded as seldom as possible."""
    workers: list[tuple[Agent, Model | None]] = []
    for name in dict.fromkeys(options.agents or ([] if options.agent_cmd else ["edit"])):
        if name == "edit":
            workers += _edit_agents(options, skills, config, root, stack)
        else:
            workers.append((Reference() if name == "reference" else Noop(), None))
    if options.agent_cmd:
        workers.append((CommandAgent(options.agent_cmd, config.agent), None))
    models = [model for _, model in workers if model]
    if options.models and not models:
        log.warning("--model has no effect: only the `edit` agent loads one.")
    several_agents = len({agent.name for agent, _ in workers}) > 1

    arms = []
    for agent, model in workers:
        prefix = [model.name] if model and len(models) > 1 else []
        prefix += [agent.name] if several_agents else []
        arms.append(
            Arm("/".join([*prefix, NONE] if skills else prefix) or NONE, agent, model, None, "")
        )
        for label, skill in skills.items():
            arms.append(Arm("/".join([*prefix, label]), agent, model, skill, label))
    return arms


def _edit_agents(
    options: Options, skills: dict[str, Skill], config: Config, root: Path, stack: ExitStack
) -> list[tuple[Agent, Model | None]]:
    models = checked_models(options.models, options.settings, root)
    from skillbench.models.engine import Engine  # only now is it known to import safely

    engines: list[Engine] = []
    for model in models:
        engine = Engine(model, engines)
        stack.callback(engine.close)
        engine.load()
        if options.repeats > 1 and engine.settings.temperature == 0:
            log.warning("At temperature 0, %s gives the same reply on each repeat.", model.name)
        for label, skill in skills.items():
            # Rendering raises if the template would lose any of the skill's text.
            size = engine.measure(opening("?", skill)) - engine.measure(opening("?", None))
            if size > engine.settings.prompt_room * SKILL_RESERVE:
                log.warning(
                    "The skill %s takes %s of %s's %s tokens for the prompt. Trials that "
                    "overflow will count as `limit`; a larger --context avoids that.",
                    *(label, f"{size:,}", model.name, f"{engine.settings.prompt_room:,}"),
                )
    timeout = config.agent.timeout
    return [(EditAgent(e, engines, options.repair, timeout), e.model) for e in engines]
