"""A trial's turns and tool calls, rebuilt from the requests that a harness sent to the model.

What a harness prints differs from one to the next, and may change in any release. But its
requests have to hold every call and its result, in one of three protocols.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.attribution import credit_observed
from skillbench.agents.external.briefing import is_quoted
from skillbench.agents.external.process import HarnessProcess
from skillbench.agents.tools.protocol import INVALID
from skillbench.models.answers import thinking_tokens
from skillbench.models.apis import Exchange, Part
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Call, Turn, without_repetition
from skillbench.text import clip, encodable, one_line, printable

MAX_RESULT = 20_000  # characters to keep of a call's result


def turns_of(process: HarnessProcess, seed: int | None) -> list[Turn]:
    """`seed` is that of our own server, and None for an endpoint."""
    turns = []
    for request in process.requests:
        exchange, answer = request.exchange, request.exchange.answer
        # A copy, since the proxy may still be adding to an answer that the harness abandoned.
        uses = [f"{use.name} {use.arguments}" for use in list(answer.uses.values())]
        seconds = exchange.seconds or process.end.time - request.time
        turn = Turn(
            prompt=exchange.prompt.text,
            reply=encodable("\n".join(filter(None, [answer.text, *uses]))),
            thinking=encodable(answer.thinking),
            seed=seed,
            prompt_tokens=answer.prompt_tokens,
            output_tokens=answer.output_tokens,
            thinking_tokens=thinking_tokens(answer, exchange.prompt.text) if seed is None else 0,
            seconds=max(0, seconds - exchange.retry_seconds),
            model=answer.model,
            provider=answer.provider,
            sent=exchange.sent,
        )
        turns.append(turn)
    return without_repetition(turns)


@dataclass(eq=False)
class _TracedCall:
    """A call, which is updated as later requests show what came of it."""

    call: Call
    id: str | None = None  # None for a command in the text of a reply
    is_well_formed: bool = False  # it has just the arguments that the tool requires

    def update(self, **fields: object) -> None:
        self.call = self.call.model_copy(update=fields)


class CallTracer:
    """Follows each call from the reply that asks for it to the request that holds its result.

    `skills` are those that the model may load, and `root` is the tree's path in the sandbox.
    """

    def __init__(
        self, process: HarnessProcess, adapter: Adapter, skills: Sequence[Skill], root: str
    ) -> None:
        self._adapter, self._root, self._failed_ids = adapter, root, process.output.failed
        self._last_turn = len(process.requests) - 1
        self._unloaded = list(skills)
        self._traced: list[_TracedCall] = []
        self._running: list[_TracedCall] = []  # the model has not yet been sent their results

        checkpoints, seen = [*process.requests, process.end], set[Part]()
        answered_ids = {part.call_id for c in checkpoints for part in c.exchange.prompt.parts}
        for turn, (request, following) in enumerate(pairwise(checkpoints)):
            self._start_calls(request.exchange, turn, answered_ids)
            seen.update(request.exchange.prompt.parts)
            parts = following.exchange.prompt.parts
            returned = self._record_results(parts)
            self._record_skills([part for part in parts if part not in seen], returned)
            seconds = max(0, following.time - request.time - request.exchange.seconds)
            self._record_effects(following.changed, seconds, turn)
            self._running = [traced for traced in self._running if traced not in returned]

    def calls(self, reply: str | None) -> list[Call]:
        """With a `reply`, the last is `finish`. With none, those still running count as failed."""
        if reply is None:
            failed = {"ok": False}
            return [
                traced.call.model_copy(update=failed) if traced in self._running else traced.call
                for traced in self._traced
            ]
        calls = [traced.call for traced in self._traced]
        if calls and calls[-1].arguments == {"command": self._adapter.finish_command}:
            calls.pop()
        return [*calls, Call(tool="finish", arguments={"reply": reply}, turn=self._last_turn)]

    @property
    def last_call_is_invalid(self) -> bool:
        return any(t.call.tool == INVALID and t.call.turn == self._last_turn for t in self._traced)

    def failed_skill_loads(self) -> Iterator[str]:
        """Names each skill that the model asked for correctly, and was not given."""
        unloaded = [{"name": skill.name} for skill in self._unloaded]
        for traced in self._traced:
            call, has_returned = traced.call, traced not in self._running
            is_load = call.tool == "skill" and traced.is_well_formed
            if is_load and has_returned and call.arguments in unloaded:
                yield f"the skill {call.arguments['name']} ({one_line(call.result)})"

    def _start_calls(self, exchange: Exchange, turn: int, answered_ids: set[str]) -> None:
        for traced in self._requested_calls(exchange):
            traced.update(turn=turn)
            self._traced.append(traced)
            if traced.id is None or traced.id in answered_ids or turn == self._last_turn:
                self._running.append(traced)
            else:  # the harness dropped it, as it does when it has only asked for a summary
                traced.update(ok=False)

    def _requested_calls(self, exchange: Exchange) -> Iterator[_TracedCall]:
        if exchange.ending != "answered":
            return
        answer, invalid = exchange.answer, Call(tool=INVALID, ok=False)
        schemas = {tool["name"]: tool["parameters"] for tool in exchange.prompt.tools}
        for use in answer.uses.values():
            if (arguments := use.parsed()) is None:
                yield _TracedCall(invalid, use.id)
                continue
            required = schemas.get(use.name, {}).get("required", [])
            is_valid = use.name in schemas and all(str(key) in arguments for key in required)
            call = translate_call(use.name, arguments, self._root, self._adapter.tools)
            traced = _TracedCall(call, use.id, is_well_formed=list(arguments) == required)
            traced.update(ok=is_valid and use.id not in self._failed_ids)
            yield traced
        if self._adapter.command_pattern and not answer.uses:
            commands = re.findall(self._adapter.command_pattern, encodable(answer.text), re.DOTALL)
            if len(commands) == 1:
                yield _TracedCall(Call(tool="run", arguments={"command": commands[0].strip()}))
            else:
                yield _TracedCall(invalid)

    def _record_results(self, parts: list[Part]) -> list[_TracedCall]:
        """Returns the running calls whose results are among `parts`."""
        results: dict[str | None, Part] = {p.call_id: p for p in parts if p.role == "tool"}
        if parts:
            results[None] = parts[-1]  # the result of a command in a reply's text
        returned = [traced for traced in self._running if traced.id in results]
        for traced in returned:
            part = results[traced.id]
            # A command that ran is ok, whatever its exit code.
            has_run = traced.call.tool == "run" and re.match(r"(Error: )?Exit code \d", part.text)
            has_failed = part.is_error and not has_run
            traced.update(result=shorten_result(part.text), ok=traced.call.ok and not has_failed)
        return returned

    def _record_skills(self, new_parts: list[Part], returned: list[_TracedCall]) -> None:
        """Some harnesses send a skill as a message of its own, rather than as the call's result."""
        if not self._running:
            return
        text = "\n".join(part.text for part in new_parts if part.role != "assistant")
        for skill in [skill for skill in self._unloaded if is_quoted(skill.body, text)]:
            self._unloaded.remove(skill)
            loader = max(returned or self._running, key=lambda t: _signs_of_loading(t.call, skill))
            loader.update(loaded=[*loader.call.loaded, skill.name])

    def _record_effects(self, changed: list[str], seconds: float, turn: int) -> None:
        """The changes and the time between two requests go to the calls that were running."""
        running = self._running
        calls = credit_observed([traced.call for traced in running], changed)
        for traced, call in zip(running, calls, strict=False):
            traced.update(changed=call.changed, seconds=call.seconds + seconds / len(running))
        for added in calls[len(running) :]:
            self._traced.append(_TracedCall(added.model_copy(update={"turn": turn})))


def _signs_of_loading(call: Call, skill: Skill) -> tuple[bool, bool]:
    return is_quoted(skill.body, call.result), skill.name in str(call.arguments)


def shorten_result(text: str) -> str:
    return printable(clip(text, MAX_RESULT))


# Translating a harness's calls into our tools' names and arguments, which oracles are written for.

# What harnesses call each of our tools, in lower case and without underscores.
_TOOL_NAMES = {
    "list": "list glob ls listdir listdirectory filesearch",
    "search": "search grep rg grepsearch textsearch semanticsearch",
    "read": "read view readfile",
    "write": "write create createfile writefile",
    "edit": "edit multiedit applypatch strreplace notebookedit replacestringinfile "
    "multireplacestringinfile inserteditintofile",
    "run": "run bash shell shellcommand execcommand runinterminal powershell",
    "skill": "skill activateskill",
}
_OUR_TOOL = {theirs: ours for ours, names in _TOOL_NAMES.items() for theirs in names.split()}
# What they call each argument. Oracles match a call's path, or else its first argument.
_PATH = {"path": ["path", "file_path", "filePath", "notebook_path"]}
_ARGUMENT_NAMES = {
    **dict.fromkeys(["list", "read", "write", "edit"], _PATH),
    "search": {"text": ["text", "pattern", "query"], **_PATH},
    "run": {"command": ["command", "cmd"]},
    "skill": {"name": ["name", "skill"]},
}


def translate_call(
    name: str, arguments: Mapping[str, object], root: str, aliases: Mapping[str, str] | None = None
) -> Call:
    """A tool that is like none of ours keeps its name. Paths under `root` become relative."""
    tool = (aliases or {}).get(name) or _OUR_TOOL.get(name.lower().replace("_", ""))
    others, ours = dict(arguments), dict[str, object]()
    for key, spellings in _ARGUMENT_NAMES.get(tool or "", {}).items():
        if found := [spelling for spelling in spellings if spelling in others]:
            ours[key] = others.pop(found[0])
    if isinstance(path := ours.get("path"), str) and path:
        ours["path"] = relative_path(path, root)
    if isinstance(argv := ours.get("command"), list):
        is_script = len(argv) == 3 and argv[1] in ("-c", "-lc")
        ours["command"] = argv[2] if is_script else shlex.join(map(str, argv))
    for key, value in others.items():
        ours.setdefault(key, value)
    return Call(
        tool=tool or one_line(name, 60).replace(" ", "_") or INVALID,
        arguments={encodable(key): _as_scalar(value) for key, value in ours.items()},
    )


def relative_path(path: str, root: str) -> str:
    """A path outside `root` is made absolute instead."""
    full = posixpath.normpath(posixpath.join(root, path))
    is_inside = root and f"{full}/".startswith(f"{root.rstrip('/')}/")
    return posixpath.relpath(full, root) if is_inside else full


def _as_scalar(value: object) -> str | int:
    if type(value) is int:  # and not a bool
        return value
    return encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
