"""A rubric: lines for a judge to answer with yes or no, and examples to check the judge on."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from skillbench.storage import Record, Text, digest, read_data

MAX_LINES = 100


class Example(Record):
    """Some work, and the right answer to each line."""

    statement: Text
    reply: str = ""
    diff: str = ""
    answers: list[bool]


class Rubric(Record):
    format: Literal[1] = 1
    version: int | Text = 1  # the author's own
    lines: list[Text] = Field(min_length=1, max_length=MAX_LINES)
    context: str = ""  # anything else that the judge should know
    example: list[Example] = []

    @model_validator(mode="after")
    def _examples_answer_each_line(self) -> Self:
        for number, example in enumerate(self.example, start=1):
            if len(example.answers) != len(self.lines):
                raise ValueError(
                    f"`example[{number}].answers` needs one answer for each of the "
                    f"{len(self.lines)} `lines`"
                )
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_data(path), path)

    @property
    def sha256(self) -> str:
        return digest(self.model_dump(exclude_defaults=True))
