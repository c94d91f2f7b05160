"""The spans of one conversation with an agent: its turns, its reply, and how it ended."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from skillbench.agents.base import TOO_LONG
from skillbench.agents.external.briefing import is_quoted
from skillbench.integrations.otel.spans import (
    AGENT,
    CHAT,
    TOOL,
    VSCODE,
    Json,
    Span,
    Telemetry,
    as_text,
    objects_in,
)
from skillbench.integrations.records import decode_if_json
from skillbench.models.refusals import GARBLED, OVERFLOW
from skillbench.tasks.trace import Setback, Turn, without_repetition
from skillbench.text import one_line

MAX_DEPTH = 50  # of spans within spans, in case their parents form a loop
FINISH_TOOL = "task_complete"  # with which Copilot's autopilot ends its work

_HARNESS_OF_SERVICE = {VSCODE: "vscode", "github-copilot": "copilot-cli"}


@dataclass(frozen=True)
class TracedConversation:
    id: str
    spans: Sequence[Span]  # in order, with at least one request to a model
    harness: str
    version: str
    is_truncated: bool  # whether its file ends in the middle of a line

    @cached_property
    def requests(self) -> list[Span]:
        """Every request to a model."""
        return [span for span in self.spans if span.operation == CHAT]

    @cached_property
    def main_requests(self) -> list[Span]:
        """Without subagents' requests, or those that offer no tools, such as one for a summary."""
        outer = [span for span in self.requests if not self._is_inside_a_tool(span)]
        outer = outer or self.requests
        return [span for span in outer if "gen_ai.tool.definitions" in span.attributes] or outer

    @cached_property
    def tools(self) -> list[Span]:
        """The model's tool calls. VS Code makes one of its own, before its first request."""
        first_request = {span.trace: span.start for span in reversed(self.requests)}
        tools = [s for s in self.spans if s.operation == TOOL and s.trace in first_request]
        return [span for span in tools if span.start >= first_request[span.trace]]

    @property
    def models(self) -> list[str]:
        names = {one_line(span.text("gen_ai.request.model")) for span in self.requests}
        return sorted(names - {""})

    @property
    def times_prompted(self) -> int:
        return len({span.trace for span in self.spans})

    @cached_property
    def prompts(self) -> list[str]:
        return [_prompt_of(span) for span in self.requests]

    def quotes(self, text: str) -> bool:
        return any(is_quoted(text, prompt) for prompt in self.prompts)

    @property
    def has_content(self) -> bool:
        """Whether the text of the messages was captured, and not only their metadata."""
        # Copilot records no output for a reply that is empty, or that it has the model resume.
        with_output = [span for span in self.main_requests if span.text("gen_ai.output.messages")]
        if any(span.messages("output") is None for span in with_output):
            return False
        has_input = self.main_requests[0].messages("input") is not None
        return has_input and bool(with_output or not self.tools)

    @property
    def skills_offered(self) -> list[object] | None:
        """Their names, which Copilot CLI records even without content."""
        values = (span.value("github.copilot.context.skills") for span in self.spans)
        return next((value for value in values if isinstance(value, list)), None)

    @property
    def reply(self) -> str:
        last = self.main_requests[-1]
        texts = [last.output_text()]
        for part in last.parts("output", "tool_call"):
            arguments = decode_if_json(part.get("arguments"))
            if part.get("name") == FINISH_TOOL and isinstance(arguments, dict):
                texts.append(as_text(arguments.get("summary")))
        return "\n".join(filter(None, texts))

    def turns(self) -> list[Turn]:
        """Tokens are taken from each request. The agent's span repeats them, as totals."""
        turns = [
            Turn(
                prompt=prompt,
                reply="\n".join(filter(None, [span.output_text(), *_requested_calls(span)])),
                thinking=span.output_text("reasoning"),
                prompt_tokens=span.tokens("input"),
                output_tokens=span.tokens("output"),
                seconds=span.seconds,
            )
            for span, prompt in zip(self.requests, self.prompts, strict=True)
        ]
        return without_repetition(turns)

    def setback(self, has_stopped: bool, max_steps: int | None = None) -> Setback | None:
        """Why the agent didn't finish. `has_stopped` says that it has ended, if the spans don't."""
        last = self.main_requests[-1]
        if not (has_stopped or self._has_ended()):
            why = "The agent's span is not in it. Import it once the agent has ended."
            return Setback("error", "trace cut off", why)
        for span in [*self._ancestors(last), last]:
            if span.failure is not None:
                return self._setback_for(span.failure or span.text("error.type"))
        later_tools = [span.tool_name for span in self.tools if span.start >= last.start]
        if FINISH_TOOL not in later_tools and (later_tools or _requested_calls(last)):
            if max_steps and len(self.main_requests) >= max_steps:
                return Setback("limit", "out of steps", f"It had {max_steps}.")
            why = "It gave no last reply: it was cancelled, or a request to the model failed."
            return Setback("error", "agent stopped early", why)
        if "length" in last.text("gen_ai.response.finish_reasons"):
            return Setback("limit", "reply cut off", "Raise --max-tokens.")
        return None

    def _setback_for(self, failure: str) -> Setback:
        """As in `score`, a failure counts against the model only if its own output caused it."""
        if GARBLED.search(failure):
            return Setback("failed", "unreadable reply", one_line(failure, 400))
        if OVERFLOW.search(failure) and self.main_requests[0].failure is None:
            return TOO_LONG
        return Setback("error", "agent crashed", one_line(failure, 400))

    def _has_ended(self) -> bool:
        """A span is written when it ends, so the agent has ended once the outermost is there."""
        last = self.main_requests[-1]
        if "event.name" in last.attributes:  # log events don't mark the end
            return not self.is_truncated
        return all(
            any(span.operation == AGENT or not span.parent for span in [one, *self._ancestors(one)])
            for one in self.main_requests
            if one.trace == last.trace
        )

    def _is_inside_a_tool(self, span: Span) -> bool:
        return any(ancestor.operation == TOOL for ancestor in self._ancestors(span))

    def _ancestors(self, span: Span) -> Iterator[Span]:
        for _ in range(MAX_DEPTH):
            if span.parent not in self._by_id:
                return
            span = self._by_id[span.parent]
            yield span

    @cached_property
    def _by_id(self) -> dict[str, Span]:
        return {span.id: span for span in self.spans}


def conversations_in(telemetry: Telemetry, as_one: bool = False) -> list[TracedConversation]:
    """Each prompt from the user starts a trace, and a conversation's id joins its traces."""
    by_trace = defaultdict[str, list[Span]](list)
    for span in telemetry.spans:
        by_trace[span.trace].append(span)

    by_id = defaultdict[str, list[Span]](list)
    for trace, spans in by_trace.items():
        operations = {span.operation for span in spans}
        # A request that stands alone is the harness's own, such as one for a title.
        stands_alone = operations.isdisjoint([AGENT, TOOL]) and not any(s.parent for s in spans)
        if CHAT in operations and not stands_alone:
            # The first id is the main agent's. A subagent has another, in the same trace.
            ids = (span.text("gen_ai.conversation.id") for span in spans)
            by_id["" if as_one else next(filter(None, ids), trace)] += spans

    conversations = []
    for conversation_id, spans in by_id.items():
        service, version = telemetry.services[spans[0].trace]
        conversation = TracedConversation(
            id=one_line(conversation_id),
            spans=sorted(spans, key=lambda span: span.start),
            harness=one_line(_HARNESS_OF_SERVICE.get(service, service)) or "unknown",
            version=one_line(version),
            is_truncated=telemetry.is_truncated,
        )
        conversations.append(conversation)
    return conversations


def _requested_calls(request: Span) -> list[str]:
    return [_text_of(part) for part in request.parts("output", "tool_call")]


def _prompt_of(request: Span) -> str:
    system = {"role": "system", "parts": request.value("gen_ai.system_instructions")}
    return "".join(
        f"<{as_text(message.get('role'))}>\n{_text_of(part)}\n"
        for message in [system, *(request.messages("input") or [])]
        for part in objects_in(message.get("parts"))
    )


def _text_of(part: Json) -> str:
    keys = ("content", "response", "name", "arguments")
    return " ".join(as_text(part[key]) for key in keys if key in part)
