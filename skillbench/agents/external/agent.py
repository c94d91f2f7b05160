"""Another harness as one of our agents."""

import logging
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

from miners.tree import Tree
from skillbench import identity
from skillbench.agents.base import Assignment
from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.briefing import BEHAVIOUR, Briefing
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.external.ending import setback_of
from skillbench.agents.external.launch import Outing, launch
from skillbench.agents.external.program import Program
from skillbench.agents.external.survey import Survey
from skillbench.agents.external.tracing import Tracer, turns_of
from skillbench.agents.external.watch import Watch
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.models.serving.sources import Source
from skillbench.skills.skill import SKILL_MD
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback, Transcript
from skillbench.text import printable
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)

OPENINGS = 3  # requests that may be the task's first: a harness can ask for a title before it


class ExternalAgent:
    def __init__(
        self,
        name: str,
        adapter: Adapter,
        custom: CustomAgent | None,
        program: Program,
        source: Source,
        settings: AgentSettings,
    ) -> None:
        self.name, self._adapter, self._custom = name, adapter, custom
        self._program, self._source, self._settings = program, source, settings
        self._warned_of = set[str]()
        self.sha256 = digest(
            program.version,
            identity.settings("adapter", adapter, exclude={"program", "install", "read"}),
            custom and (custom.fields, custom.body),
            identity.settings("agent", settings),
            BEHAVIOUR,
        )

    def attempt(self, assignment: Assignment) -> Attempt:
        adapter, settings, skill_set = self._adapter, self._settings, assignment.skill_set
        skill_set = replace(skill_set, forced=skill_set.forced or adapter.skills == "prompt")
        request = assignment.style.frame(assignment.task.statement.strip())
        briefing, seed = Briefing(adapter, self._custom, skill_set, request), assignment.seed_for(0)
        start, steps = (
            assignment.start,
            min(settings.max_steps, assignment.max_steps or settings.max_steps),
        )
        is_not_work = _bystanders(briefing, start)
        with workdir_for(
            start, assignment.testbed, briefing.skill_files, briefing.instructions
        ) as workdir:
            with self._source.open(seed, settings.timeout) as supply:
                survey = Survey(workdir.scratch.host / "tree", start, is_not_work)
                watch = Watch(supply, survey, steps, settings.max_output_tokens)
                outing = launch(self._program, briefing, workdir, settings, supply, watch)
                transcript = self._traced(
                    outing, briefing, str(workdir.scratch.inside / "tree"), seed
                )
            try:
                changes = {p: blob for p, blob in workdir.changes().items() if not is_not_work(p)}
            except TooManyChanges as error:
                if transcript.setback and transcript.setback.outcome == "error":
                    return Attempt({}, transcript)
                return Attempt({}, transcript).with_transcript(
                    setback=Setback("limit", "edit too large", str(error))
                )
        return Attempt(changes, transcript)

    def _traced(self, outing: Outing, briefing: Briefing, root: str, seed: int) -> Transcript:
        openings = [exchange.prompt.text for exchange in outing.exchanges[:OPENINGS]]
        for name in sorted(briefing.undescribed(openings) - self._warned_of):
            self._warned_of.add(name)
            log.warning("%s shows the model the name of %s, but no description.", self.name, name)
        tracer = Tracer(outing, self._adapter, briefing.skill_set.on_demand, root)
        undelivered = [*briefing.missing(openings), *tracer.failed_loads()]
        setback, answer = setback_of(outing, undelivered, tracer.ended_invalid), None
        if setback is None:
            answer = outing.account.reply or printable(outing.exchanges[-1].answer.text).strip()
        calls, up_front = (
            tracer.calls(answer),
            [skill.name for skill in briefing.skill_set.up_front],
        )
        return Transcript(
            turns=turns_of(outing, seed),
            setback=setback,
            skill_in=briefing.skill_in,
            reply=answer or "",
            calls=calls,
            skills_loaded=[*up_front, *(name for call in calls for name in call.loaded)],
            log=outing.log,
        )


def _bystanders(briefing: Briefing, start: Tree) -> Callable[[str], bool]:
    """Whether a path is the arm's or the harness's own, and so no part of the work."""
    marks = (path for path in briefing.skill_files if path.endswith(f"/{SKILL_MD}"))
    homes, litter = tuple(path.removesuffix(SKILL_MD) for path in marks), briefing.adapter.litter
    return lambda path: (
        path.startswith(homes)
        or (path not in start and any(fnmatchcase(path, glob) for glob in litter))
    )
