"""The spans of one piece of work, and what they say of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from skillbench.agents.base import TOO_LONG
from skillbench.agents.external.evidence import is_quoted
from skillbench.integrations.otel.reading import VSCODE, Telemetry
from skillbench.integrations.otel.spans import AGENT, CHAT, TOOL, Json, Span, as_text, objects
from skillbench.integrations.records import decoded
from skillbench.models.serving.upstream import GARBLED, OVERFLOW
from skillbench.tasks.trace import Setback, Turn, without_repetition
from skillbench.text import one_line

MAX_DEPTH = 50  # of spans within spans
FINISH = "task_complete"  # the tool with which Copilot's autopilot ends

_HARNESSES = {VSCODE: "vscode", "github-copilot": "copilot-cli"}
_CUT_OFF = Setback(
    "error", "trace cut off", "The agent's span is not in it. Import it once the agent has ended."
)


@dataclass(frozen=True)
class Conversation:
    id: str
    spans: Sequence[Span]  # in order, with at least one call to a model
    harness: str
    version: str
    is_torn: bool  # whether its file ends in the middle of a line

    @cached_property
    def chats(self) -> list[Span]:
        return [span for span in self.spans if span.operation == CHAT]

    @cached_property
    def tools(self) -> list[Span]:
        """Before it asks the model anything, VS Code calls a tool of its own accord."""
        firsts = {chat.trace: chat.start for chat in reversed(self.chats)}
        called = (span for span in self.spans if span.operation == TOOL)
        return [span for span in called if span.start >= firsts.get(span.trace, span.end + 1)]

    @cached_property
    def own_chats(self) -> list[Span]:
        """Without those of subagents, or side requests, as for a summary, which have no tools."""
        outer = [chat for chat in self.chats if not self._is_in_a_tool(chat)] or self.chats
        return [chat for chat in outer if "gen_ai.tool.definitions" in chat.attributes] or outer

    @property
    def models(self) -> list[str]:
        return sorted({one_line(chat.model) for chat in self.chats} - {""})

    @property
    def requests(self) -> int:
        return len({span.trace for span in self.spans})

    @cached_property
    def prompts(self) -> list[str]:
        return list(map(_prompt, self.chats))

    @property
    def has_content(self) -> bool:
        """Copilot records no output for a reply that is empty, or that it has the model resume."""
        outputs = [c.messages("output") for c in self.own_chats if c.text("gen_ai.output.messages")]
        has_input = self.own_chats[0].messages("input") is not None
        return has_input and None not in outputs and bool(outputs or not self.tools)

    @property
    def reply(self) -> str:
        last = self.own_chats[-1]
        asked = (part for part in last.parts("output", "tool_call") if part.get("name") == FINISH)
        endings = objects([decoded(part.get("arguments")) for part in asked])
        return "\n".join(filter(None, [last.said(), *(as_text(e.get("summary")) for e in endings)]))

    @property
    def offered(self) -> list[object] | None:
        """The names of the skills on offer, which Copilot CLI records even without content."""
        lists = (span.value("github.copilot.context.skills") for span in self.spans)
        return next((names for names in lists if isinstance(names, list)), None)

    def quotes(self, text: str) -> bool:
        return any(is_quoted(text, prompt) for prompt in self.prompts)

    def turns(self) -> list[Turn]:
        """Tokens come from each call to a model. An agent's span holds them again, as totals."""
        turns = [
            Turn(
                prompt=prompt,
                reply="\n".join(filter(None, [chat.said(), *_asked(chat)])),
                thinking=chat.said("reasoning"),
                prompt_tokens=chat.tokens("input"),
                output_tokens=chat.tokens("output"),
                seconds=chat.seconds,
            )
            for chat, prompt in zip(self.chats, self.prompts, strict=True)
        ]
        return without_repetition(turns)

    def setback(self, has_stopped: bool, max_steps: int | None = None) -> Setback | None:
        """Why it isn't a whole attempt. An agent's span is written only after its Stop hook."""
        last = self.own_chats[-1]
        if not (has_stopped or self._is_closed()):
            return _CUT_OFF
        if failed := [span for span in [*self._above(last), last] if span.failure is not None]:
            return self._crash(failed[0].failure or failed[0].text("error.type"))
        later = [span.text("gen_ai.tool.name") for span in self.tools if span.start >= last.start]
        if FINISH not in later and (later or _asked(last)):
            if max_steps and len(self.own_chats) >= max_steps:
                return Setback("limit", "out of steps", f"It had {max_steps}.")
            why = "It gave no last reply: it was cancelled, or a request to the model failed."
            return Setback("error", "agent stopped early", why)
        if "length" in last.text("gen_ai.response.finish_reasons"):
            return Setback("limit", "reply cut off", "Raise --max-tokens.")
        return None

    def _crash(self, why: str) -> Setback:
        """As in `score`, some refusals are down to what the model wrote."""
        if GARBLED.search(why):
            return Setback("failed", "unreadable reply", one_line(why, 400))
        if OVERFLOW.search(why) and self.own_chats[0].failure is None:
            return TOO_LONG
        return Setback("error", "agent crashed", one_line(why, 400))

    @cached_property
    def _by_id(self) -> dict[str, Span]:
        return {span.id: span for span in self.spans}

    def _above(self, span: Span) -> Iterator[Span]:
        for _ in range(MAX_DEPTH):
            if span.parent in self._by_id:
                yield (span := self._by_id[span.parent])

    def _is_in_a_tool(self, span: Span) -> bool:
        return any(above.operation == TOOL for above in self._above(span))

    def _is_closed(self) -> bool:
        """A span is written when it ends, so the one around the work comes last."""
        last = self.own_chats[-1]
        if "event.name" in last.attributes:  # log events don't mark the end
            return not self.is_torn
        return all(
            any(span.operation == AGENT or not span.parent for span in [chat, *self._above(chat)])
            for chat in self.own_chats
            if chat.trace == last.trace
        )


def conversations_in(telemetry: Telemetry, as_one: bool = False) -> list[Conversation]:
    """Each prompt is a trace. A subagent shares it, but not the conversation's id."""
    traces, grouped = defaultdict[str, list[Span]](list), defaultdict[str, list[Span]](list)
    for span in telemetry.spans:
        traces[span.trace].append(span)
    for trace, spans in traces.items():
        operations = {span.operation for span in spans}
        is_aside = operations.isdisjoint([AGENT, TOOL]) and not any(s.parent for s in spans)
        if CHAT in operations and not is_aside:  # such as a request for a title
            names = (span.text("gen_ai.conversation.id") for span in spans)
            grouped["" if as_one else next(filter(None, names), trace)] += spans
    return [
        Conversation(
            id=one_line(name),
            spans=sorted(spans, key=lambda span: span.start),
            harness=one_line(_HARNESSES.get(service, service)) or "unknown",
            version=one_line(version),
            is_torn=telemetry.is_torn,
        )
        for name, spans in grouped.items()
        for service, version in [telemetry.services[spans[0].trace]]
    ]


def _asked(chat: Span) -> list[str]:
    return list(map(_shown, chat.parts("output", "tool_call")))


def _prompt(chat: Span) -> str:
    def sections() -> Iterator[tuple[str, list[Json]]]:
        if parts := objects(chat.value("gen_ai.system_instructions")):
            yield "system", parts
        for message in chat.messages("input") or []:
            yield as_text(message.get("role")), objects(message.get("parts"))

    return "".join(f"<{role}>\n{_shown(part)}\n" for role, parts in sections() for part in parts)


def _shown(part: Json) -> str:
    keys = ("content", "response", "name", "arguments")
    return " ".join(as_text(part[key]) for key in keys if key in part)
