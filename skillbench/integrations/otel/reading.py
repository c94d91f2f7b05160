"""Read spans from VS Code's file or database, Copilot CLI's file, or OTLP JSON."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skillbench.errors import SkillbenchError
from skillbench.integrations.otel.spans import AGENT, CHAT, TOOL, Json, Span, as_text
from skillbench.integrations.records import MAX_BYTES, TornLine, is_database, values_in
from skillbench.storage import MB, digest
from skillbench.text import one_line

VSCODE = "copilot-chat"  # its `service.name`

_ERRORS = (2, "2", "STATUS_CODE_ERROR")
_EVENTS = {
    "copilot_chat.session.start": AGENT,
    "gen_ai.client.inference.operation.details": CHAT,
    "copilot_chat.tool.call": TOOL,
}


@dataclass
class Telemetry:
    """What some files hold. A span that is there twice is kept once."""

    services: dict[str, tuple[str, str]] = field(default_factory=dict)  # name and version, by trace
    is_torn: bool = False
    _spans: dict[tuple[str, str], Span] = field(default_factory=dict)
    _events: dict[str, Span] = field(default_factory=dict)

    @classmethod
    def read(cls, paths: Sequence[Path]) -> "Telemetry":
        telemetry = cls()
        for path in paths:
            (telemetry._read_database if is_database(path) else telemetry._read_json)(path)
        return telemetry

    @property
    def spans(self) -> list[Span]:
        """In order. Where a trace has lost all of its spans, its log events stand in."""
        traced = {trace for trace, _ in self._spans}
        events = (event for event in self._events.values() if event.trace not in traced)
        return sorted([*self._spans.values(), *events], key=lambda span: (span.start, span.end))

    def _read_json(self, path: Path) -> None:
        try:
            for line, value in values_in(path, errors="replace"):  # a cut may split a character
                try:
                    for record in value if isinstance(value, list) else [value]:
                        self._add(record, f"{path}, line {line}")
                except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as why:
                    problem = f"it lacks {why}" if isinstance(why, KeyError) else str(why)
                    raise SkillbenchError(
                        f"{path}, line {line} is not OpenTelemetry as it is exported "
                        f"({one_line(problem)}). Restore it."
                    ) from why
        except TornLine:
            self.is_torn = True
        except RecursionError as error:
            raise SkillbenchError(f"{path} is nested too deeply. Flatten it.") from error

    def _add(self, record: Any, place: str) -> None:
        for resource, fields in _records(record):
            if "trace" not in fields:  # a log event from outside any agent's work
                continue
            span = Span.parse(fields, place)
            self._note_service(span.trace, resource)
            if not (event := span.text("event.name")):
                self._spans[span.trace, span.id] = span
            elif event in _EVENTS:
                stand_in = _standing_in(span, _EVENTS[event])
                self._events[stand_in.id] = stand_in

    def _note_service(self, trace: str, resource: Json) -> None:
        name, version = (as_text(resource.get(f"service.{key}")) for key in ("name", "version"))
        if version or trace not in self.services:
            self.services[trace] = name, version

    def _read_database(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise SkillbenchError(f"{path} is over the limit of {MAX_BYTES // MB} MB.")
        for fields in _rows(path):
            span = Span.parse(fields, path)
            self._spans[span.trace, span.id] = span
            self._note_service(span.trace, {"service.name": VSCODE})


def _rows(path: Path) -> Iterator[Json]:
    attributes = defaultdict[str, Json](dict)
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")  # one view of it, while VS Code goes on writing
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


def _records(record: Json) -> Iterator[tuple[Json, Json]]:
    """The resource and the fields of each span and log event. Metrics and `{}` give none."""
    for signal, items in (("Spans", "spans"), ("Logs", "logRecords")):
        for batch in record.get(f"resource{signal}", []):
            resource = _attributes(batch.get("resource", {}).get("attributes"))
            for scope in batch.get(f"scope{signal}", []):
                yield from ((resource, _fields(item)) for item in scope.get(items, []))
    if "spanId" in record or "hrTime" in record:
        resource = record.get("resource", {})
        yield (
            resource.get("attributes") or dict(resource.get("_rawAttributes", [])),
            _fields(record),
        )


def _fields(record: Json) -> Json:
    context, attributes = record.get("spanContext", record), _attributes(record.get("attributes"))
    is_event = not {"startTime", "startTimeUnixNano"} & record.keys()
    if is_event and not (context.get("traceId") and "event.name" in attributes):
        return {}
    status = record.get("status") or {}
    has_failed = status.get("code") in _ERRORS or "error.type" in attributes
    start, end = (_moment(record, "hr" if is_event else side) for side in ("start", "end"))
    return {
        "trace": context["traceId"],
        "id": context["spanId"],
        "parent": record.get("parentSpanId")
        or record.get("parentSpanContext", {}).get("spanId", ""),
        "start": start,
        "end": end,
        "attributes": attributes,
        "failure": as_text(status.get("message")) if has_failed else None,
    }


def _moment(record: Json, side: str) -> float:
    if f"{side}Time" in record:
        seconds, nanoseconds = record[f"{side}Time"]
        return (int(seconds) * 10**9 + int(nanoseconds)) / 1e9
    return int(record["timeUnixNano" if side == "hr" else f"{side}TimeUnixNano"]) / 1e9


def _attributes(given: Any) -> Json:
    """OTLP has a list of keys with typed values, and the others a plain object."""
    if isinstance(given, list):
        return {item["key"]: _untyped(item.get("value", {})) for item in given}
    return dict(given or {})


def _untyped(value: Json) -> object:
    if "arrayValue" in value:
        return list(map(_untyped, value["arrayValue"].get("values", [])))
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values"))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def _standing_in(event: Span, operation: str) -> Span:
    """An event is logged when its work ends, under the id of the agent's span."""
    spent = event.value("duration_ms")
    seconds = spent / 1000 if isinstance(spent, int | float) and 0 <= spent < event.end else 0
    named = {"gen_ai.conversation.id": event.text("session.id"), "gen_ai.operation.name": operation}
    return Span(
        trace=event.trace,
        id=digest(event.model_dump()),
        parent="" if operation == AGENT else event.id,
        start=event.end - seconds,
        end=event.end,
        attributes=event.attributes | named,
        failure=event.failure,
    )
