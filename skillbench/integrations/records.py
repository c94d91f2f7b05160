"""Read the files that `import` takes: JSON in any of its layouts, and what kind of thing it is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from skillbench.errors import SkillbenchError
from skillbench.storage import MB, open_text
from skillbench.text import encodable, parse_json

MAX_BYTES = 256 * MB

Contents = Literal["instances", "predictions", "traces"]
# A patch in one of SWE-bench's files, where `null` means an empty one.
Patch = Annotated[
    str, BeforeValidator(lambda text: "" if text is None else text), AfterValidator(encodable)
]

_CONTENTS_BY_KEY: dict[str, Contents] = {"model_patch": "predictions", "base_commit": "instances"}
_TELEMETRY_KEYS = {"spanId", "hrTime", "scopeMetrics", "dataPoints"}
_TELEMETRY_KEYS |= {"resourceSpans", "resourceLogs", "resourceMetrics"}
_NOT_BLANK = re.compile(r"\S")


class TruncatedFile(SkillbenchError):
    """A file has some whole values, and then ends in the middle of one."""


def decode_if_json(value: object) -> object:
    """SWE-bench and OpenTelemetry store lists and objects as strings of JSON."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


def contents_of(path: Path) -> Contents:
    """What a file holds, going by its first record."""
    if path.is_dir() or is_database(path) or _is_telemetry(path):
        return "traces"
    _, first = next(records_in(path))
    for key, contents in _CONTENTS_BY_KEY.items():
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
    for _, value in json_values_in(path, errors="replace"):
        first = value[0] if value and isinstance(value, list) else value
        # Some versions of VS Code write each span as `{}`.
        return isinstance(first, dict) and (not first or not _TELEMETRY_KEYS.isdisjoint(first))
    return False


def records_in(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record, after its place. They may be JSON Lines, a list, or keyed by instance id."""
    number = 0
    for _, value in json_values_in(path):
        if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            value = [{"instance_id": key} | item for key, item in value.items()]
        for record in value if isinstance(value, list) else [value]:
            number += 1
            if not isinstance(record, dict):
                raise SkillbenchError(f"{path}, record {number} is not a JSON object. Correct it.")
            yield f"{path}, record {number}", record
    if not number:
        raise SkillbenchError(f"{path} holds no records.")


def json_values_in(path: Path, errors: str = "strict") -> Iterator[tuple[int, object]]:
    """Each top-level value in the file, after the number of the line that it starts on."""
    if path.suffix == ".parquet":
        raise SkillbenchError(f"{path} is Parquet. Save it as JSON Lines, with `Dataset.to_json`.")
    with open_text(path, MAX_BYTES, errors) as file:
        text = file.read()
    # Only `raw_decode` reads one value after another, however they are spread over lines.
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            is_last_line = "\n" not in text[start:].rstrip()
            kind = TruncatedFile if end and is_last_line and text[start] == "{" else SkillbenchError
            raise kind(f"{path} is not JSON, or is cut short: {error}.") from error
        except RecursionError as error:
            raise SkillbenchError(f"{path} is nested too deeply. Flatten it.") from error
        yield line, value
