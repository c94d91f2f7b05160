"""A trial's turns and calls, from what passed between the harness and the model.

Each harness prints something else, and may change that in any release. But what it sends to the
model has to hold every call and its result, in one of three protocols.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from skillbench.agents.external.adapter import Adapter
from skillbench.agents.external.calls import attributed, translated
from skillbench.agents.external.evidence import is_quoted
from skillbench.agents.external.launch import Outing
from skillbench.agents.tools.protocol import INVALID
from skillbench.models.serving.wire import Exchange, Part
from skillbench.skills.skill import Skill
from skillbench.tasks.trace import Call, Turn, without_repetition
from skillbench.text import clip, encodable, one_line, printable

MAX_RESULT = 20_000  # characters kept of one


def turns_of(outing: Outing, seed: int) -> list[Turn]:
    turns = []
    for visit in outing.visits:
        exchange, answer = visit.exchange, visit.exchange.answer
        uses = [f"{use.name} {use.arguments}" for use in list(answer.uses.values())]
        turn = Turn(
            prompt=exchange.prompt.text,
            reply=encodable("\n".join(filter(None, [answer.text, *uses]))),
            thinking=encodable(answer.thinking),
            seed=seed,
            prompt_tokens=answer.prompt_tokens,
            output_tokens=answer.output_tokens,
            seconds=exchange.seconds or max(0, outing.end.at - visit.at),
        )
        turns.append(turn)
    return without_repetition(turns)


@dataclass(eq=False)
class _Asked:
    call: Call
    id: str | None = None  # None for what a reply's text asks for
    is_well_formed: bool = False  # as far as the tool's schema shows

    def amend(self, **fields: object) -> None:
        self.call = self.call.model_copy(update=fields)


class Tracer:
    """`skills` are those on demand, and `root` is the tree as the harness sees it."""

    def __init__(
        self, outing: Outing, adapter: Adapter, skills: Sequence[Skill], root: str
    ) -> None:
        self._adapter, self._root, self._failed = adapter, root, outing.account.failed
        self._last_turn, self._unloaded = len(outing.visits) - 1, list(skills)
        self._asked: list[_Asked] = []
        self._running: list[_Asked] = []  # whose results the model has not been sent
        seen, visits = set[Part](), [*outing.visits, outing.end]
        answered = {part.call_id for visit in visits for part in visit.exchange.prompt.parts}
        for turn, (last, visit) in enumerate(pairwise(visits)):
            seen.update(last.exchange.prompt.parts)
            asked = list(self._read(last.exchange, turn))
            self._asked += asked
            # A harness drops some calls, such as one in reply to its request for a summary.
            for one in asked:
                if one.id is None or one.id in answered or turn == self._last_turn:
                    self._running.append(one)
                else:
                    one.amend(ok=False)
            parts = visit.exchange.prompt.parts
            returned = self._take_results(parts)
            self._note_skills([part for part in parts if part not in seen], returned)
            self._share(visit.changed, max(0, visit.at - last.at - last.exchange.seconds), turn)
            self._running = [one for one in self._running if one not in returned]

    @property
    def ended_invalid(self) -> bool:
        return any((a.call.tool, a.call.turn) == (INVALID, self._last_turn) for a in self._asked)

    def failed_loads(self) -> Iterator[str]:
        """Skills that the model asked for in the right way, and was not given."""
        answered = (a.call for a in self._asked if a.is_well_formed and a not in self._running)
        unloaded = [{"name": skill.name} for skill in self._unloaded]
        for call in answered:
            if call.tool == "skill" and call.arguments in unloaded:
                yield f"the skill {call.arguments['name']} ({one_line(call.result)})"

    def calls(self, reply: str | None) -> list[Call]:
        """With a last `finish` if there is a reply. If not, those still running count as failed."""
        if reply is None:
            return [
                a.call.model_copy(update={"ok": False}) if a in self._running else a.call
                for a in self._asked
            ]
        calls = [one.call for one in self._asked]
        if calls and calls[-1].arguments == {"command": self._adapter.finish_command}:
            calls.pop()
        return [*calls, Call(tool="finish", arguments={"reply": reply}, turn=self._last_turn)]

    def _read(self, exchange: Exchange, turn: int) -> Iterator[_Asked]:
        if exchange.ending != "answered":
            return
        answer, invalid = exchange.answer, Call(tool=INVALID, ok=False, turn=turn)
        schemas = {tool["name"]: tool["parameters"] for tool in exchange.prompt.tools}
        for use in answer.uses.values():
            if (arguments := use.parsed()) is None:
                yield _Asked(invalid, use.id)
                continue
            call = translated(use.name, arguments, self._root, self._adapter.tools)
            required = schemas.get(use.name, {}).get("required", [])
            is_ok = use.name in schemas and all(str(key) in arguments for key in required)
            is_ok, is_well_formed = is_ok and use.id not in self._failed, [*arguments] == required
            yield _Asked(
                call.model_copy(update={"turn": turn, "ok": is_ok}), use.id, is_well_formed
            )
        if (pattern := self._adapter.command_pattern) and not answer.uses:
            commands = re.findall(pattern, encodable(answer.text), re.DOTALL)
            call = Call(tool="run", arguments={"command": "".join(commands).strip()}, turn=turn)
            yield _Asked(call if len(commands) == 1 else invalid)

    def _take_results(self, parts: list[Part]) -> list[_Asked]:
        results: dict[str | None, Part] = {
            part.call_id: part for part in parts if part.role == "tool"
        }
        results |= {None: parts[-1]} if parts else {}
        returned = [one for one in self._running if one.id in results]
        for one in returned:
            part = results[one.id]
            # A command that ran is ok, whatever its exit code.
            has_run = one.call.tool == "run" and re.match(r"(Error: )?Exit code \d", part.text)
            is_ok = one.call.ok and not (part.is_error and not has_run)
            one.amend(result=printable(clip(part.text, MAX_RESULT)), ok=is_ok)
        return returned

    def _note_skills(self, news: list[Part], returned: list[_Asked]) -> None:
        """Some harnesses put a skill in a message of its own, and not in the call's result."""
        text = "\n".join(part.text for part in news if part.role != "assistant")
        for skill in [s for s in self._unloaded if self._running and is_quoted(s.body, text)]:
            self._unloaded.remove(skill)
            loader = max(returned or self._running, key=lambda one: _claim(one.call, skill))
            loader.amend(loaded=[*loader.call.loaded, skill.name])

    def _share(self, changed: list[str], seconds: float, turn: int) -> None:
        """What happened between two requests is down to the calls that were running."""
        running = self._running
        calls = attributed([one.call for one in running], changed)
        for one, call in zip(running, calls, strict=False):
            one.call = call.model_copy(update={"seconds": call.seconds + seconds / len(running)})
        self._asked += (_Asked(c.model_copy(update={"turn": turn})) for c in calls[len(running) :])


def _claim(call: Call, skill: Skill) -> tuple[bool, bool]:
    return is_quoted(skill.body, call.result), skill.name in str(call.arguments)
