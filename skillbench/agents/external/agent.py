"""An external harness as one of our agents, and whose fault it is when the harness fails."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from miners.tree import Tree
from skillbench import identity
from skillbench.agents.base import TIMED_OUT, TOO_LONG, Assignment
from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.briefing import BEHAVIOUR, HarnessInput
from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.external.masking import masked
from skillbench.agents.external.process import (
    FileChangeTracker,
    HarnessProcess,
    RequestMonitor,
    run_harness,
)
from skillbench.agents.external.program import InstalledHarness
from skillbench.agents.external.tracing import CallTracer, turns_of
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.models.endpoint import THINKING_CUT_OFF
from skillbench.models.providers import Provider, RemoteProvider
from skillbench.skills.skill import SKILL_MD
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback, Transcript, Turn
from skillbench.text import duration, printable
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)

FIRST_REQUESTS = 3  # one of these must hold the task: a harness may ask for a title first
MAX_RETRY_SHARE = 0.1  # if retries took more of the time, a time-out is not the agent's fault


class ExternalAgent:
    def __init__(
        self,
        name: str,
        adapter: Adapter,
        custom: CustomAgent | None,
        program: InstalledHarness,
        provider: Provider,
        settings: AgentSettings,
    ) -> None:
        self.name, self._adapter, self._custom = name, adapter, custom
        self._program, self._provider, self._settings = program, provider, settings
        self._warned_of = set[str]()
        self.sha256 = digest(
            program.version,
            identity.settings("adapter", adapter, exclude={"program", "install", "read"}),
            custom and (custom.fields, custom.body),
            identity.settings("agent", settings),
            BEHAVIOUR,
            *["with its own settings"] * isinstance(provider, RemoteProvider),
        )

    def attempt(self, assignment: Assignment) -> Attempt:
        settings, start, seed = self._settings, assignment.start, assignment.seed_for(0)
        max_steps = assignment.step_limit(settings.max_steps)
        skill_set = assignment.skill_set
        if self._adapter.skills == "prompt":
            skill_set = replace(skill_set, forced=True)
        request = assignment.style.frame(assignment.task.statement.strip())
        briefing = HarnessInput(self._adapter, self._custom, skill_set, request)
        skill_files, program = briefing.skill_files, masked(self._program, assignment.testbed)
        is_ignored = partial(self._is_ignored, start, _skill_folders(skill_files))

        with workdir_for(start, assignment.testbed, skill_files, briefing.instructions) as workdir:
            with self._provider.open(seed, settings.timeout) as server:
                tracker = FileChangeTracker(workdir.scratch.host / "tree", start, is_ignored)
                monitor = RequestMonitor(server, tracker, max_steps, settings.max_output_tokens)
                process = run_harness(program, briefing, workdir, settings, monitor)
                if monitor.fatal:
                    raise monitor.fatal
                root = str(workdir.scratch.inside / "tree")
                own_seed = seed if server.llama else None
                transcript = self._transcript(process, briefing, root, own_seed)
            try:
                changes = workdir.changes()
            except TooManyChanges as error:
                setback = transcript.setback
                if setback is None or setback.outcome != "error":
                    setback = Setback("limit", "edit too large", str(error))
                return Attempt({}, transcript).with_transcript(setback=setback)
        work = {path: blob for path, blob in changes.items() if not is_ignored(path)}
        return Attempt(work, transcript).with_transcript(skill_edits=workdir.skill_edits)

    def _is_ignored(self, start: Tree, skill_folders: tuple[str, ...], path: str) -> bool:
        """The arm's skills and the harness's working files are no part of the agent's work."""
        if path.startswith(skill_folders):
            return True
        return path not in start and any(fnmatchcase(path, glob) for glob in self._adapter.litter)

    def _transcript(
        self, process: HarnessProcess, briefing: HarnessInput, root: str, seed: int | None
    ) -> Transcript:
        prompts = [exchange.prompt.text for exchange in process.exchanges[:FIRST_REQUESTS]]
        for name in sorted(briefing.undescribed_skills(prompts) - self._warned_of):
            self._warned_of.add(name)
            log.warning("%s shows the model the name of %s, but no description.", self.name, name)

        turns = turns_of(process, seed)
        tracer = CallTracer(process, self._adapter, briefing.skill_set.on_demand, root)
        undelivered = [*briefing.undelivered(prompts), *tracer.failed_skill_loads()]
        setback = (
            _setback_at_start(process, undelivered)
            or process.stopped_by
            or _setback_at_end(process, turns[-1], tracer.last_call_is_invalid)
        )
        reply = None
        if setback is None:
            reply = process.output.reply or printable(process.exchanges[-1].answer.text).strip()
        calls = tracer.calls(reply)
        return Transcript(
            turns=turns,
            setback=setback,
            skill_in=briefing.skill_in,
            reply=reply or "",
            calls=calls,
            skills_loaded=briefing.skills_loaded(calls),
            log=process.log,
        )


def _skill_folders(skill_files: Tree) -> tuple[str, ...]:
    main_files = [path for path in skill_files if path.endswith(f"/{SKILL_MD}")]
    return tuple(path.removesuffix(SKILL_MD) for path in main_files)


def _setback_at_start(process: HarnessProcess, undelivered: Sequence[str]) -> Setback | None:
    """Why the model never had a fair try. That is an `error`, which isn't held against it."""
    if process.stopped_by and process.stopped_by.outcome == "error":
        return process.stopped_by
    if not process.exchanges:
        has_crashed = process.finished.exit_code and not process.finished.limit
        return _harness_error("agent crashed" if has_crashed else "model not asked", process)
    if (first := process.exchanges[0]).ending == "overflow":
        why = f"The harness's first prompt doesn't fit. Raise --context. {first.detail}"
        return Setback("error", "context too small", why)
    if undelivered:
        return Setback("error", "not delivered", f"The model was not sent {undelivered[0]}.")
    return None


def _setback_at_end(
    process: HarnessProcess, last_turn: Turn, last_call_is_invalid: bool
) -> Setback | None:
    """Why the harness didn't finish. Only what the model may have caused counts against it."""
    finished, exchanges, last = process.finished, process.exchanges, process.exchanges[-1]
    if finished.limit:
        wasted = sum(exchange.retry_seconds - exchange.waited for exchange in exchanges)
        wasted += sum(each.seconds for each in exchanges[:-1] if each.ending == "abandoned")
        if wasted > MAX_RETRY_SHARE * (finished.seconds + finished.waited):
            why = "Requests that had to be made again used up the time."
            return Setback("error", "engine failed", why)
        return TIMED_OUT
    if last.ending == "overflow":
        return TOO_LONG
    if last.ending == "garbled":
        return Setback("failed", "unreadable reply", last.detail)
    if last.ending != "answered":
        # A harness that has finished may hang up on a side request, such as one for a title.
        has_finished = len(exchanges) > 1 and not (finished.exit_code or process.output.error)
        return None if has_finished else _harness_error("agent crashed", process)
    if last.answer.stop == "length":
        if 2 * last_turn.thinking_tokens > (last_turn.output_tokens or 0):
            why = "The model's thinking used up its reply. Raise --max-tokens."
            return Setback("error", THINKING_CUT_OFF, why)
        return Setback("limit", "reply cut off", "Raise --max-tokens.")
    if last_call_is_invalid or (finished.exit_code and not last.answer.is_usable):
        return Setback("failed", "unreadable reply", "The harness gave up on the model's replies.")
    if finished.exit_code or (process.output.error and last.answer.uses):
        return _harness_error("agent crashed", process)
    return None


def _harness_error(failure_mode: str, process: HarnessProcess) -> Setback:
    finished = process.finished
    how = f"exit code {finished.exit_code}"
    if finished.limit:
        how = f"stopped after {duration(finished.seconds)}"
    return Setback("error", failure_mode, ": ".join(filter(None, [how, process.last_message])))
