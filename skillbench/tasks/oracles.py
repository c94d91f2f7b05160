"""The oracles of a hand-written task, as its file states them.

The code that carries them out is in `skillbench/oracles/`, whose docstring says how to add one.
"""

import posixpath
import re
import subprocess
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from miners.tree import is_safe
from skillbench.errors import SkillbenchError
from skillbench.storage import Record, Text, digest, located, read_data
from skillbench.tasks.trace import ToolName
from skillbench.text import one_line

CHANGE = "change"  # in a pattern for calls, this stands for any call that changed a file
# In place of a glob, each stands for a sort of file. After `run`, TESTS is any test command.
SOURCE, TESTS, DOCS, SOLUTION = "<source>", "<tests>", "<docs>", "<solution>"
_SORTS = "|".join([SOURCE, TESTS, DOCS, SOLUTION])
DATA_SUFFIXES = (".json", ".toml", ".yaml", ".yml")
MAX_RUBRIC_LINES = 100


def _inside(path: str) -> str:
    if re.fullmatch("<.*>", path) and path not in (SOURCE, TESTS, DOCS, SOLUTION):
        raise ValueError(f"{path!r} is not one of {SOURCE}, {TESTS}, {DOCS} and {SOLUTION}")
    if re.search(f".({_SORTS})|({_SORTS}).", path):
        raise ValueError(f"in {path!r}, a name in angle brackets must stand alone")
    if not is_safe(normal := posixpath.normpath(path)) and path != ".":
        raise ValueError(f"{path!r} is not a path inside the workspace")
    return normal


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from error
    return pattern


def _shell(script: str) -> str:
    """`sh -n` reads it, and runs none of it."""
    done = subprocess.run(["/bin/sh", "-n"], input=script, capture_output=True, errors="replace")
    if done.returncode:
        raise ValueError(f"it is not valid for /bin/sh ({one_line(done.stderr)})")
    return script


def _call(pattern: str) -> str:
    known = (*get_args(ToolName), CHANGE)
    if unknown := set(pattern.partition(" ")[0].split("|")).difference(known):
        raise ValueError(f"{min(unknown)!r} is not one of {', '.join(known)}")
    if re.fullmatch("<.*>", subject := pattern.partition(" ")[2].strip()):
        _inside(subject)
    return pattern


# Lets a lone string stand for a list of one.
ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Glob = Annotated[str, AfterValidator(_inside)]
Globs = Annotated[list[Glob], ONE_OR_MORE]
Texts = Annotated[list[Text], ONE_OR_MORE]
Regexes = Annotated[list[Annotated[Text, AfterValidator(_regex)]], ONE_OR_MORE]
CallPatterns = Annotated[list[Annotated[str, AfterValidator(_call)]], ONE_OR_MORE]


class _BaseOracle(Record):
    """The keys that every oracle takes."""

    name: Text | None = None
    weight: float = Field(1, ge=0, le=1e6)
    required: bool = False  # if any of its checks fails, the task scores zero

    @property
    def counts(self) -> bool:
        """Whether it affects the score. If not, its checks are only reported."""
        return bool(self.weight) or self.required


class WrittenTestsOracle(_BaseOracle):
    """The task's tests must pass."""

    type: Literal["tests"]
    files: Globs = []  # the default is all of them
    ids: Texts = []
    new: bool = False  # use the agent's tests: they must pass now, and fail on the starting code


class ArtifactOracle(_BaseOracle):
    """Looks at the files, the reply and the calls. Each entry of each key is one check."""

    type: Literal["artifact"]
    exists: Globs = []
    absent: Globs = []
    file: Glob | None = None  # what the next five are about
    contains: Texts = []
    matches: Regexes = []
    lacks: Regexes = []
    key: Text | list[str | int] | None = None
    equals: JsonValue = None
    touches: Globs | None = None  # these must change, and nothing else
    untouched: Globs = []
    changes: Globs = []  # some such file must change
    only_changes: Globs = []  # no other file may change
    added_to: Globs = []  # the files that the next three are about; by default, all
    added_matches: Regexes = []
    added_more: Regexes = []  # the added lines must have more matches than the removed ones
    added_lacks: Regexes = []
    max_diff_lines: int | None = Field(None, ge=1)  # added and removed
    reply_contains: Texts = []
    reply_matches: Regexes = []
    reply_lacks: Regexes = []
    calls: CallPatterns = []
    never_calls: CallPatterns = []
    order: CallPatterns = []  # the first call of each kind must come in this order
    sequence: CallPatterns = []  # these must come in turn, with any calls between them
    after_last_change: CallPatterns = []
    read_first: bool = False  # each file that exists must be read before it is changed

    @property
    def keys(self) -> set[str]:
        """Those in use, apart from the keys that every oracle takes."""
        common = {"type", *_BaseOracle.model_fields}
        return set(self.model_dump(exclude=common, exclude_defaults=True))

    @property
    def needs_calls(self) -> bool:
        lists = self.calls, self.never_calls, self.order, self.sequence, self.after_last_change
        return any(lists) or self.read_first

    @property
    def reads_added_lines(self) -> bool:
        return any([self.added_matches, self.added_more, self.added_lacks])

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        about_a_file = any([self.contains, self.matches, self.lacks, self.key])
        if about_a_file != (self.file is not None):
            raise ValueError("`file` goes with `contains`, `matches`, `lacks` or `key`")
        if self.equals is not None and not self.key:
            raise ValueError("`equals` needs a `key`")
        if self.key and not str(self.file).lower().endswith(DATA_SUFFIXES):
            raise ValueError(f"`key` needs a `file` that ends in {', '.join(DATA_SUFFIXES)}")
        if len(self.order) == 1:
            raise ValueError("`order` needs at least two calls")
        if self.added_to and not self.reads_added_lines:
            raise ValueError("`added_to` goes with `added_matches`, `added_more` or `added_lacks`")
        if not self.keys:
            raise ValueError("it checks nothing; add a key such as `exists` or `reply_contains`")
        return self


class ScriptOracle(_BaseOracle):
    """A shell command must exit with 0."""

    type: Literal["script"]
    run: Annotated[Text, AfterValidator(_shell)]


class RubricExample(Record):
    """Some work, and the right answer to each line."""

    statement: Text
    reply: str = ""
    diff: str = ""
    answers: list[bool]


class Rubric(Record):
    """Lines for a judge to answer with yes or no, and examples to check the judge on."""

    format: Literal[1] = 1  # the file format's version, since `version` is taken
    version: int | Text = 1  # the author's own
    lines: list[Text] = Field(min_length=1, max_length=MAX_RUBRIC_LINES)
    context: str = ""  # anything else that the judge should know
    example: list[RubricExample] = []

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


def _from_lines(rubric: Any) -> Any:
    """A task may give just the lines of a rubric."""
    return {"lines": rubric} if isinstance(rubric, list) else rubric


class JudgeOracle(_BaseOracle):
    """A model must say yes to each line of a rubric."""

    type: Literal["judge"]
    rubric: Annotated[Rubric, BeforeValidator(_from_lines)]
    files: Globs = []  # to show the judge whole, as well as the diff


WrittenOracle = Annotated[
    WrittenTestsOracle | ArtifactOracle | ScriptOracle | JudgeOracle, Field(discriminator="type")
]
ORACLES: dict[str, type[WrittenOracle]] = {
    "artifact": ArtifactOracle,
    "tests": WrittenTestsOracle,
    "script": ScriptOracle,
    "judge": JudgeOracle,
}


def with_rubric(oracle: dict[str, Any], folder: Path, key: str) -> dict[str, Any]:
    """An oracle's table, with any rubric's path replaced by the rubric. Errors call that `key`."""
    if not isinstance(name := oracle.get("rubric"), str):
        return oracle
    if "\0" in name or len(name) > 250 or not located(name, folder).is_file():
        raise SkillbenchError(
            f"{key} names no file. Give a path from that file's folder, or a list of lines."
        )
    return oracle | {"rubric": Rubric.read(located(name, folder))}
