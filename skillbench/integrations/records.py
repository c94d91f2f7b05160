"""Read other tools' JSON, in each of the shapes that they save it in."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints

from skillbench.errors import SkillbenchError
from skillbench.storage import MB, Record, Text, open_text
from skillbench.tasks.task import TASK_ID, CommitId
from skillbench.text import encodable

MAX_BYTES = 256 * MB

Contents = Literal["instances", "predictions", "traces"]
_TELLING_KEYS: dict[str, Contents] = {"model_patch": "predictions", "base_commit": "instances"}
_TELEMETRY = {"spanId", "hrTime", "scopeMetrics", "dataPoints"}
_TELEMETRY |= {"resourceSpans", "resourceLogs", "resourceMetrics"}
_NOT_BLANK = re.compile(r"\S")


class TornLine(SkillbenchError):
    """After some whole values, a file ends in the middle of one."""


def decoded(value: object) -> object:
    """SWE-bench and OpenTelemetry keep a list as a string of JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


Patch = Annotated[
    str, BeforeValidator(lambda text: "" if text is None else text), AfterValidator(encodable)
]


class Instance(Record):
    model_config = ConfigDict(extra="ignore")

    instance_id: Annotated[str, StringConstraints(pattern=TASK_ID)]
    base_commit: CommitId
    problem_statement: Text
    patch: Patch
    test_patch: Patch
    targets: Annotated[list[str], BeforeValidator(decoded)] = Field([], alias="FAIL_TO_PASS")


class Prediction(Record):
    model_config = ConfigDict(extra="ignore")

    instance_id: Text
    model_patch: Patch
    model_name_or_path: Text | None = None


def contents_of(path: Path) -> Contents:
    """What a file holds, going by its first record."""
    if path.is_dir() or is_database(path) or _is_telemetry(path):
        return "traces"
    _, first = next(records_in(path))
    for key, contents in _TELLING_KEYS.items():
        if key in first:
            return contents
    raise SkillbenchError(
        f"{path} holds neither SWE-bench instances, which have a `base_commit`, nor "
        "predictions, which have a `model_patch`, nor OpenTelemetry."
    )


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _is_telemetry(path: Path) -> bool:
    """Some versions of VS Code write each span as `{}`."""
    for _, value in values_in(path, errors="replace"):
        first = value[0] if value and isinstance(value, list) else value
        return isinstance(first, dict) and (not first or not _TELEMETRY.isdisjoint(first))
    return False


def records_in(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object and its place, from JSON Lines, a list, or an object keyed by instance id."""
    number = 0
    for _, value in values_in(path):
        if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            value = [{"instance_id": key} | item for key, item in value.items()]
        for record in value if isinstance(value, list) else [value]:
            number += 1
            if not isinstance(record, dict):
                raise SkillbenchError(f"{path}, record {number} is not a JSON object. Correct it.")
            yield f"{path}, record {number}", record
    if not number:
        raise SkillbenchError(f"{path} holds no records.")


def values_in(path: Path, errors: str = "strict") -> Iterator[tuple[int, object]]:
    """Each JSON value, and the line that it starts on."""
    if path.suffix == ".parquet":
        raise SkillbenchError(f"{path} is Parquet. Save it as JSON Lines, with `Dataset.to_json`.")
    with open_text(path, MAX_BYTES) as file:
        cast(io.TextIOWrapper, file).reconfigure(errors=errors)
        text = file.read()
    decoder, line, last, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line, last = line + text.count("\n", last, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, last)
        except ValueError as error:
            is_torn = end and found[0] == "{" and "\n" not in text[last:].rstrip()
            kind = TornLine if is_torn else SkillbenchError
            raise kind(f"{path} is not JSON, or is cut short: {error}.") from error
        except RecursionError as error:
            raise SkillbenchError(f"{path} is nested too deeply. Flatten it.") from error
        yield line, value
