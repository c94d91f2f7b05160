"""The oracles of a hand-written task, as its file states them."""

import posixpath
import re
import subprocess
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from miners.tree import is_safe
from skillbench.storage import Record, Text
from skillbench.tasks.rubric import Rubric
from skillbench.tasks.trace import ToolName
from skillbench.text import one_line

CHANGE = "change"  # in a pattern: any call that changed a file
DATA_SUFFIXES = (".json", ".toml", ".yaml", ".yml")


def _inside(path: str) -> str:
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
    return pattern


ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Glob = Annotated[str, AfterValidator(_inside)]
Globs = Annotated[list[Glob], ONE_OR_MORE]
Texts = Annotated[list[Text], ONE_OR_MORE]
Regexes = Annotated[list[Annotated[Text, AfterValidator(_regex)]], ONE_OR_MORE]
CallPatterns = Annotated[list[Annotated[str, AfterValidator(_call)]], ONE_OR_MORE]


class _Weighted(Record):
    name: Text | None = None
    weight: float = Field(1, ge=0, le=1e6)
    required: bool = False  # if any of its checks fails, the task scores zero


class SuiteOracle(_Weighted):
    """The task's tests must pass."""

    type: Literal["tests"]
    files: Globs = []  # the default is all of them
    ids: Texts = []
    new: bool = False  # instead, the agent's own must pass now, and fail on the starting code


class ArtifactOracle(_Weighted):
    """Each entry of each key is one check."""

    type: Literal["artifact"]
    exists: Globs = []
    absent: Globs = []
    file: Glob | None = None  # what the next five are about
    contains: Texts = []
    matches: Regexes = []
    lacks: Regexes = []
    key: Text | list[str | int] | None = None
    equals: JsonValue = None
    touches: Globs | None = None  # exactly these
    untouched: Globs = []
    reply_contains: Texts = []
    reply_matches: Regexes = []
    reply_lacks: Regexes = []
    calls: CallPatterns = []
    never_calls: CallPatterns = []
    order: CallPatterns = []  # the first of each
    sequence: CallPatterns = []  # one after another, whatever else comes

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
        if not self.model_dump(exclude={"type", *_Weighted.model_fields}, exclude_defaults=True):
            raise ValueError("it checks nothing; add a key such as `exists` or `reply_contains`")
        return self


class ScriptOracle(_Weighted):
    type: Literal["script"]
    run: Annotated[Text, AfterValidator(_shell)]


def _inline(rubric: Any) -> Any:
    return {"lines": rubric} if isinstance(rubric, list) else rubric


class JudgeOracle(_Weighted):
    type: Literal["judge"]
    rubric: Annotated[Rubric, BeforeValidator(_inline)]
    files: Globs = []  # shown as they finally are, beside the diff


WrittenOracle = Annotated[
    SuiteOracle | ArtifactOracle | ScriptOracle | JudgeOracle, Field(discriminator="type")
]
