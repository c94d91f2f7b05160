"""Read other tools' JSON, in each of the shapes that they save it in."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints

from skillbench.errors import SkillbenchError
from skillbench.storage import MB, Record, Text, read_text
from skillbench.tasks.task import TASK_ID, CommitId
from skillbench.text import encodable

MAX_BYTES = 256 * MB

Contents = Literal["instances", "predictions"]
_TELLING_KEYS: dict[str, Contents] = {"model_patch": "predictions", "base_commit": "instances"}
_NOT_BLANK = re.compile(r"\S")


def _decoded(value: object) -> object:
    """SWE-bench keeps a list as a string of JSON."""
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
    targets: Annotated[list[str], BeforeValidator(_decoded)] = Field([], alias="FAIL_TO_PASS")


class Prediction(Record):
    model_config = ConfigDict(extra="ignore")

    instance_id: Text
    model_patch: Patch
    model_name_or_path: Text | None = None


def contents_of(path: Path) -> Contents:
    """What a file holds, going by its first record."""
    _, first = next(records_in(path))
    for key, contents in _TELLING_KEYS.items():
        if key in first:
            return contents
    raise SkillbenchError(
        f"{path} holds neither SWE-bench instances, which have a `base_commit`, nor "
        "predictions, which have a `model_patch`."
    )


def records_in(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object and its place, from JSON Lines, a list, or an object keyed by instance id."""
    if path.suffix == ".parquet":
        raise SkillbenchError(f"{path} is Parquet. Save it as JSON Lines, with `Dataset.to_json`.")
    number = 0
    for value in _values(path):
        if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            value = [{"instance_id": key} | item for key, item in value.items()]
        for record in value if isinstance(value, list) else [value]:
            number += 1
            if not isinstance(record, dict):
                raise SkillbenchError(f"{path}, record {number} is not a JSON object. Correct it.")
            yield f"{path}, record {number}", record
    if not number:
        raise SkillbenchError(f"{path} holds no records.")


def _values(path: Path) -> Iterator[object]:
    text, decoder, end = read_text(path, MAX_BYTES), json.JSONDecoder(), 0
    while start := _NOT_BLANK.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise SkillbenchError(f"{path} is not JSON, or is cut short: {error}.") from error
        except RecursionError as error:
            raise SkillbenchError(f"{path} is nested too deeply. Flatten it.") from error
        yield value
