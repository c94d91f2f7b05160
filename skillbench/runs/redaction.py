"""Take the user's secrets out of a finished trial, before it is recorded, cached or sent."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from miners.tree import Blob, Tree
from skillbench.errors import TrialError
from skillbench.runs.prepare import TaskSetup
from skillbench.runs.results import TrialResult, pack
from skillbench.tasks.trace import Trace, Turn, without_repetition
from skillbench.tasks.written import WrittenTask
from skillbench.workspace.patches import as_patch

# What an agent, a test or a server wrote. A trace's other fields are our own words and ids.
_WRITTEN = {"turns", "calls", "reply", "setback", "log"}
_WRITTEN |= {"detail", "checks", "rules", "ignored", "test_output"}
_WRITTEN |= {"unattributed", "skill_edits"}
_OURS = {"tool", "outcome", "failure_mode", "status"}  # inside those

Redact = Callable[[str], str]


def redacted(result: TrialResult, setup: TaskSetup) -> TrialResult:
    """What the task itself holds is no secret, so an honest edit is saved as it was graded."""
    task, project = setup.task, setup.project
    if isinstance(task, WrittenTask):
        redactor = project.redactor
    else:
        redactor = project.host(project.suite.history_of(task).root).redactor
    if not redactor.secrets:
        return result
    start: Tree = {}
    solved: Tree = {}
    with suppress(TrialError):
        opened = setup.open()
        start, solved = opened.start, opened.trees.after if opened.trees else {}

    @cache
    def is_public(text: str) -> bool:
        data = _encode(text)
        return any(data in blob.read() for blob in (*start.values(), *solved.values()))

    redact = partial(redactor.redact, is_public=is_public)
    trace, changes = _trace(result.trace, redact), result.attempt().changes
    clean = {redact(path): blob and _blob(blob, redact) for path, blob in changes.items()}
    if clean == changes:
        return TrialResult(trace, result.archive, result.patch)
    return TrialResult(trace, pack(clean), as_patch(start, clean))


def _trace(trace: Trace, redact: Redact) -> Trace:
    written = trace.model_dump(include=_WRITTEN)
    if _data(written, redact) == written:
        return trace
    # Prompts refer to earlier ones by length, which redaction changes.
    whole = trace.model_copy(update={"turns": _with_repetition(trace.turns)})
    clean = Trace.model_validate(
        whole.model_dump() | _data(whole.model_dump(include=_WRITTEN), redact)
    )
    if any(turn.shared for turn in trace.turns):
        return clean.model_copy(update={"turns": without_repetition(clean.turns)})
    return clean


def _with_repetition(turns: list[Turn]) -> list[Turn]:
    whole, prompt = [], ""
    for turn in turns:
        prompt = prompt[: turn.shared] + turn.prompt
        whole.append(turn.model_copy(update={"prompt": prompt, "shared": 0}))
    return whole


def _data(data: Any, redact: Redact) -> Any:
    if isinstance(data, dict):
        return {key: each if key in _OURS else _data(each, redact) for key, each in data.items()}
    if isinstance(data, list):
        return [_data(each, redact) for each in data]
    return redact(data) if isinstance(data, str) else data


def _blob(blob: Blob, redact: Redact) -> Blob:
    data = _encode(redact(blob.read().decode(errors="surrogateescape")))
    return blob if data == blob.read() else Blob.of(data, blob.mode)


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
