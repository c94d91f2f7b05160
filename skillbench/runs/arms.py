"""Arms: every model, agent and set of skills of a run, crossed and named."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from skillbench.agents.base import Agent
from skillbench.agents.edit import EditAgent
from skillbench.agents.prompt import SKILL_RESERVE, opening
from skillbench.agents.tools.agent import ToolsAgent
from skillbench.errors import SkillbenchError
from skillbench.runs.options import Options
from skillbench.runs.workers import Worker
from skillbench.skills import catalog
from skillbench.skills.loadout import NONE, PLACEBO, Loadout, ablations
from skillbench.skills.placebo import placebo_for
from skillbench.tasks.suite import Task

if TYPE_CHECKING:
    from skillbench.models.engine import Engine

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arm:
    """With no --agent, mined and hand-written tasks each have one, under the same name."""

    name: str
    worker: Worker
    loadout: Loadout

    @property
    def agent(self) -> Agent:
        return self.worker.agent

    def takes(self, task: Task) -> bool:
        return isinstance(task, self.worker.takes)

    def can_measure(self, task: Task) -> bool:
        """Whether it has `fix_bits` there. Only `edit`'s prompt shows the code to be fixed."""
        return task.kind == "fix" and isinstance(self.agent, EditAgent)

    def columns(self) -> dict[str, str]:
        """What the CSV says about this arm, the same in each of its rows."""
        columns = {"arm": self.name, "agent": self.agent.name, "agent_sha256": self.agent.sha256}
        if self.worker.engine:
            model = self.worker.engine.model
            columns |= {
                "model": model.name,
                "model_sha256": model.pin.sha256,
                "pin_sha256": model.pin.pin_sha256,
                "engine": model.pin.engine,
                "backend": model.backend,
                "temperature": f"{model.pin.settings.temperature:g}",
                "context": str(model.pin.settings.context),
                "max_tokens": str(model.pin.settings.max_tokens),
                "thinking_tokens": str(model.pin.settings.thinking_cap),
            }
        return columns | self.loadout.columns()


def build_arms(
    workers: Sequence[Worker], loadouts: Sequence[Loadout], options: Options
) -> list[Arm]:
    several_models = len({worker.engine for worker in workers} - {None}) > 1
    several_agents = len({*options.agents}) + bool(options.agent_cmd) > 1
    ablated = ablations(loadouts) if options.ablate else []
    arms = []
    for worker in workers:
        prefix = [worker.engine.model.name] if worker.engine and several_models else []
        prefix += [worker.agent.name] if several_agents else []
        if options.control:
            name = "/".join([*prefix, NONE] if loadouts else prefix) or NONE
            arms.append(Arm(name, worker, Loadout()))
        placebos = _placebos(worker, loadouts) if options.placebo else []
        for loadout in [*loadouts, *placebos, *ablated]:
            arms.append(Arm("/".join([*prefix, loadout.label]), worker, loadout))
        for loadout in loadouts if worker.engine else []:
            _require_room(worker, loadout)
    names = list(dict.fromkeys(arm.name for arm in arms))
    if unknown := [name for name in options.arms if name not in names]:
        raise SkillbenchError(f"There is no arm {unknown[0]!r}. There are: {', '.join(names)}.")
    return [arm for arm in arms if arm.name in (options.arms or names)]


def _placebos(worker: Worker, loadouts: Sequence[Loadout]) -> Iterator[Loadout]:
    def size(text: str) -> int:
        """With no model to ask, words stand in for tokens."""
        return len(worker.engine.vocabulary.encode(text) if worker.engine else text.split())

    for loadout in loadouts:
        label = f"{PLACEBO}-{loadout.label}" if loadouts[1:] else PLACEBO
        as_seen = replace(loadout, forced=loadout.forced or isinstance(worker.agent, EditAgent))
        yield replace(placebo_for(as_seen, label, size), forced=loadout.forced)


def _require_room(worker: Worker, loadout: Loadout) -> None:
    engine: Engine | None = worker.engine
    assert engine is not None
    # Rendering raises if the template would lose any of a skill's text.
    size = engine.measure(opening("?", loadout.skills)) - engine.measure(opening("?"))
    share = SKILL_RESERVE
    if isinstance(worker.agent, ToolsAgent):
        bodies = (len(engine.vocabulary.encode(catalog.content(s))) for s in loadout.on_demand)
        size = len(engine.vocabulary.encode("\n\n".join(catalog.briefing(loadout))))
        size, share = size + max(bodies, default=0), 2 * SKILL_RESERVE
    if size > engine.settings.prompt_room * share:
        log.warning(
            "The skill %s takes up to %s of %s's %s tokens for the prompt. Trials that "
            "overflow will count as `limit`; a larger --context avoids that.",
            *(loadout.label, f"{size:,}", engine.model.name, f"{engine.settings.prompt_room:,}"),
        )
