"""OpenTelemetry spans, read from VS Code's file or database, Copilot CLI's file, or OTLP JSON."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from skillbench.errors import SkillbenchError
from skillbench.integrations.records import (
    MAX_BYTES,
    TruncatedFile,
    decode_if_json,
    is_database,
    json_values_in,
)
from skillbench.storage import MB, Record, digest
from skillbench.text import encodable, one_line

AGENT, CHAT, TOOL = "invoke_agent", "chat", "execute_tool"  # the operations that spans record
VSCODE = "copilot-chat"  # its `service.name`
MAX_TOKENS = 2**53

Json = dict[str, Any]
Timestamp = Annotated[float, Field(ge=0, lt=2**35)]  # seconds since 1970

_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_OPERATION_OF_EVENT = {
    "copilot_chat.session.start": AGENT,
    "gen_ai.client.inference.operation.details": CHAT,
    "copilot_chat.tool.call": TOOL,
}
# What reading a record of an unexpected shape can raise.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


class Span(Record):
    """A span from any format. Its attributes follow OpenTelemetry's conventions for GenAI."""

    trace: str
    id: str
    parent: str = ""
    start: Timestamp
    end: Timestamp
    attributes: Json = {}
    failure: str | None = None  # the message, which may be empty, if it failed

    @property
    def operation(self) -> str:
        return self.text("gen_ai.operation.name")

    @property
    def tool_name(self) -> str:
        return self.text("gen_ai.tool.name")

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start)

    def text(self, key: str) -> str:
        return as_text(self.attributes.get(key))

    def value(self, key: str) -> object:
        return decode_if_json(self.attributes.get(key))

    def tokens(self, direction: str) -> int | None:
        """`direction`, here and below, is `input` or `output`."""
        number = self.value(f"gen_ai.usage.{direction}_tokens")
        return int(number) if isinstance(number, int | float) and 0 <= number < MAX_TOKENS else None

    def messages(self, direction: str) -> list[Json] | None:
        """None if they were not captured, or were cut short."""
        value = self.value(f"gen_ai.{direction}.messages")
        return objects_in(value) if isinstance(value, list) else None

    def parts(self, direction: str, kind: str) -> list[Json]:
        messages = self.messages(direction) or []
        parts = [part for message in messages for part in objects_in(message.get("parts"))]
        return [part for part in parts if part.get("type") == kind]

    def output_text(self, kind: str = "text") -> str:
        return "\n".join(as_text(part.get("content")) for part in self.parts("output", kind))


def objects_in(value: object) -> list[Json]:
    """The JSON objects in a list. Anything else has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return encodable(value or "")
    return encodable(json.dumps(value, ensure_ascii=False))


class Telemetry:
    """The spans in some files. One that is there twice is kept once."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.services: dict[str, tuple[str, str]] = {}  # the name and version, by trace
        self.is_truncated = False  # whether a file ends in the middle of a line
        self._spans: dict[tuple[str, str], Span] = {}
        self._events: dict[str, Span] = {}
        for path in paths:
            if is_database(path):
                self._read_database(path)
            else:
                self._read_json(path)

    @property
    def spans(self) -> list[Span]:
        """In order. If all of a trace's spans were lost, its log events stand in for them."""
        traces = {trace for trace, _ in self._spans}
        events = [event for event in self._events.values() if event.trace not in traces]
        return sorted([*self._spans.values(), *events], key=lambda span: (span.start, span.end))

    def _read_database(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise SkillbenchError(f"{path} is over the limit of {MAX_BYTES // MB} MB.")
        for fields in _database_rows(path):
            span = Span.parse(fields, path)
            self._spans[span.trace, span.id] = span
            self.services.setdefault(span.trace, (VSCODE, ""))

    def _read_json(self, path: Path) -> None:
        try:
            # A file that was cut off may end in the middle of a character.
            for line, value in json_values_in(path, errors="replace"):
                self._add_records(value, f"{path}, line {line}")
        except TruncatedFile:
            self.is_truncated = True

    def _add_records(self, value: Any, place: str) -> None:
        try:
            for record in value if isinstance(value, list) else [value]:
                for resource, item in _spans_and_events(record):
                    if fields := _span_fields(item):
                        self._add(Span.parse(fields, place), resource)
        except _MALFORMED as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise SkillbenchError(
                f"{place} is not OpenTelemetry as it is exported ({one_line(problem)}). Restore it."
            ) from error

    def _add(self, span: Span, resource: Json) -> None:
        version = as_text(resource.get("service.version"))
        if version or span.trace not in self.services:
            self.services[span.trace] = as_text(resource.get("service.name")), version
        if not (event := span.text("event.name")):
            self._spans[span.trace, span.id] = span
        elif event in _OPERATION_OF_EVENT:
            stand_in = _event_as_span(span, _OPERATION_OF_EVENT[event])
            self._events[stand_in.id] = stand_in


def _database_rows(path: Path) -> Iterator[Json]:
    attributes = defaultdict[str, Json](dict)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")  # both queries see the same rows, while VS Code writes more
            query = "SELECT span_id, key, value FROM span_attributes"
            for span, key, value in database.execute(query):
                attributes[span][key] = value if isinstance(value, int | float | str) else None
            rows = database.execute(
                "SELECT trace_id, span_id, coalesce(parent_span_id, ''), start_time_ms / 1e3, "
                "end_time_ms / 1e3, CASE status_code WHEN 2 THEN coalesce(status_message, '') END "
                "FROM spans"
            ).fetchall()
    except sqlite3.Error as error:
        raise SkillbenchError(
            f"{path} can't be read as VS Code's agent-traces.db ({one_line(str(error))}). "
            "Save it again with `Chat: Export Agent Traces DB`."
        ) from error
    for row in rows:
        fields = dict(zip(("trace", "id", "parent", "start", "end", "failure"), row, strict=True))
        yield fields | {"attributes": attributes[fields["id"]]}


def _spans_and_events(record: Json) -> Iterator[tuple[Json, Json]]:
    """Each span or log event in a record, after its resource's attributes. Metrics are skipped."""
    for signal, items in (("Spans", "spans"), ("Logs", "logRecords")):  # OTLP's batches
        for batch in record.get(f"resource{signal}", []):
            resource = _attributes(batch.get("resource", {}).get("attributes"))
            for scope in batch.get(f"scope{signal}", []):
                yield from ((resource, item) for item in scope.get(items, []))
    if "spanId" in record or "hrTime" in record:  # the other formats have one to a record
        resource = record.get("resource", {})
        yield resource.get("attributes") or dict(resource.get("_rawAttributes", [])), record


def _span_fields(item: Json) -> Json | None:
    """None for a log event that is not part of an agent's work."""
    context, attributes = item.get("spanContext", item), _attributes(item.get("attributes"))
    if "startTime" in item or "startTimeUnixNano" in item:
        start = _timestamp(item, "startTime", "startTimeUnixNano")
        end = _timestamp(item, "endTime", "endTimeUnixNano")
    elif context.get("traceId") and "event.name" in attributes:
        start = end = _timestamp(item, "hrTime", "timeUnixNano")
    else:
        return None
    status = item.get("status") or {}
    has_failed = status.get("code") in _ERROR_CODES or "error.type" in attributes
    return {
        "trace": context["traceId"],
        "id": context["spanId"],
        "parent": item.get("parentSpanId") or item.get("parentSpanContext", {}).get("spanId", ""),
        "start": start,
        "end": end,
        "attributes": attributes,
        "failure": as_text(status.get("message")) if has_failed else None,
    }


def _timestamp(item: Json, pair_key: str, nanoseconds_key: str) -> float:
    if pair_key in item:
        seconds, nanoseconds = item[pair_key]
        return (int(seconds) * 10**9 + int(nanoseconds)) / 1e9
    return int(item[nanoseconds_key]) / 1e9


def _attributes(given: Any) -> Json:
    """OTLP has a list of keys with typed values. The other formats have a plain object."""
    if isinstance(given, list):
        return {item["key"]: _plain_value(item.get("value", {})) for item in given}
    return dict(given or {})


def _plain_value(typed: Json) -> object:
    if "arrayValue" in typed:
        return [_plain_value(item) for item in typed["arrayValue"].get("values", [])]
    if "kvlistValue" in typed:
        return _attributes(typed["kvlistValue"].get("values"))
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)


def _event_as_span(event: Span, operation: str) -> Span:
    """An event is logged when its work ends, and carries the id of the agent's span."""
    duration_ms, seconds = event.value("duration_ms"), 0.0
    if isinstance(duration_ms, int | float) and 0 <= duration_ms < event.end:
        seconds = duration_ms / 1000
    added = {"gen_ai.conversation.id": event.text("session.id"), "gen_ai.operation.name": operation}
    return Span(
        trace=event.trace,
        id=digest(event.model_dump()),
        parent="" if operation == AGENT else event.id,
        start=event.end - seconds,
        end=event.end,
        attributes=event.attributes | added,
        failure=event.failure,
    )
