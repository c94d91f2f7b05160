"""How to run one harness: a file in `adapters/`, or a `[harness.NAME]` table in the config."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, StringConstraints, model_validator

from miners.tree import is_safe
from skillbench.config import VariableName
from skillbench.errors import SkillbenchError
from skillbench.skills import catalog
from skillbench.storage import Record, Text, read_data
from skillbench.tasks.trace import ToolName
from skillbench.text import parse_json, printable

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("adapters").glob("*.toml"))}
NICKNAMES = {"claude": "claude-code", "copilot": "copilot-cli", "mini": "mini-swe-agent"}
PLACEHOLDERS = ["url", "origin", "model", "context", "max_tokens", "prompt_tokens"]
PLACEHOLDERS += ["prompt", "prompt_file", "home", "tree", "io", "agent"]

_PLACEHOLDER = re.compile(r"(?<![${])\{([a-z_]+)\}")  # `{name}`, but not `${name}` or `{{name}}`


def fill(template: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], ""), template)


def _check_template(text: str) -> str:
    if unknown := [name for name in _PLACEHOLDER.findall(text) if name not in PLACEHOLDERS]:
        raise ValueError(f"{{{unknown[0]}}} is not one of: {', '.join(PLACEHOLDERS)}")
    if "\0" in text:
        raise ValueError("it holds a null character")
    return text


def _check_relative(path: str) -> str:
    if not is_safe(path):
        raise ValueError("write a plain relative path, such as .agents/skills")
    return path


def _check_pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise ValueError(f"it is no regular expression: {error}") from error
    if groups != 1:
        raise ValueError("it must have exactly one group")
    return text


Template = Annotated[str, AfterValidator(_check_template)]
RelativePath = Annotated[Template, AfterValidator(_check_relative)]


class JsonSelector(Record):
    """Picks the text at `get` from each event that matches `where`. Keys may be dotted paths."""

    where: dict[str, bool | int | str] = {}
    get: str

    def select(self, events: list[object]) -> list[str]:
        values = [
            _look_up(event, self.get)
            for event in events
            if all(_look_up(event, key) == wanted for key, wanted in self.where.items())
        ]
        return [printable(value) for value in values if isinstance(value, str) and value.strip()]


@dataclass(frozen=True)
class HarnessOutput:
    """What only the harness can tell us, since the proxy doesn't see it."""

    reply: str = ""
    failed: frozenset[str] = frozenset()  # the ids of tool calls
    error: str = ""  # why it gave up


class OutputFormat(Record):
    """Where each field of `HarnessOutput` is, in the JSON that a harness writes."""

    file: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] = "stdout"  # in `{io}`
    reply: JsonSelector | None = None
    failed: JsonSelector | None = None
    error: JsonSelector | None = None

    def read(self, text: str) -> HarnessOutput:
        """`text` is one JSON document or JSON Lines. Whatever isn't JSON is skipped."""
        events = _events(text)
        replies = self.reply.select(events) if self.reply else []
        failed = self.failed.select(events) if self.failed else []
        errors = self.error.select(events) if self.error else []
        return HarnessOutput(
            reply=replies[-1] if replies else "",
            failed=frozenset(failed),
            error=errors[-1] if errors else "",
        )


def _events(text: str) -> list[object]:
    with suppress(ValueError):
        return [parse_json(text)]
    events = []
    for line in text.split("\n"):
        with suppress(ValueError):
            events.append(parse_json(line))
    return events


def _look_up(event: object, dotted_path: str) -> object:
    for key in dotted_path.split("."):
        event = event.get(key) if isinstance(event, dict) else None
    return event


class CustomAgentFile(Record):
    """How to install a custom agent in a harness that supports them."""

    file: RelativePath  # under the home folder
    arguments: list[Template] = []  # that select it
    keys: list[str] = []  # of the front matter, to pass on


class SkillSupport(Record):
    """How a harness takes skills, standing instructions and custom agents."""

    # `native`: it finds them in `skills_folder`. `catalog`: we list them, and the model reads them.
    # `prompt`: it can't read files, so their whole text goes in the prompt.
    skills: Literal["native", "catalog", "prompt"] = "prompt"
    skills_folder: RelativePath = catalog.FOLDER
    instructions_file: RelativePath | None = None  # the file that it always reads
    custom_agent: CustomAgentFile | None = None


class Adapter(SkillSupport):
    program: Text
    install: str = ""  # the command to suggest if the program is missing
    version: list[Template] = ["--version"]
    arguments: list[Template] = []
    extra_arguments: list[Template] = []  # lets a user add to `arguments` without repeating them
    env: dict[VariableName, Template] = {}
    files: dict[RelativePath, Template] = {}  # to write under the home folder
    read: list[str] = []  # more paths to show in the sandbox
    needs: list[Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]] = []  # other programs
    tools: dict[str, ToolName] = {}  # our name for each of its tools
    # For a harness that takes its commands from the text of a reply.
    command_pattern: Annotated[str, AfterValidator(_check_pattern)] | None = None
    finish_command: str | None = None
    litter: list[str] = []  # globs for the working files that it leaves in the tree
    output: OutputFormat = OutputFormat()

    @model_validator(mode="after")
    def _is_told_where_the_model_is(self) -> Self:
        if not {"url", "origin"} & self.placeholders:
            raise ValueError("put {url} or {origin} in `arguments`, `env` or `files`")
        return self

    @property
    def placeholders(self) -> set[str]:
        texts = [*self.arguments, *self.extra_arguments, *self.env.values(), *self.files.values()]
        return {name for text in texts for name in _PLACEHOLDER.findall(text)}


class Adapters:
    """The shipped adapters and the config's. A table with a shipped adapter's name amends it."""

    def __init__(self, configured: Mapping[str, Mapping[str, Any]]) -> None:
        self._configured = configured
        self.names = sorted({*SHIPPED, *configured})

    def find(self, name: str) -> tuple[str, Adapter] | None:
        """The adapter with this name or nickname, and its full name."""
        name = name if name in self.names else NICKNAMES.get(name, name)
        if name not in self.names:
            return None
        return name, Adapter.parse(self._table(name, []), f"[harness.{name}] in the config")

    def _table(self, name: str, extended_by: list[str]) -> dict[str, Any]:
        if name in extended_by or name not in self.names:
            raise SkillbenchError(
                f"[harness.{extended_by[-1]}] in the config can't extend {name!r}. Choose one of: "
                f"{', '.join(other for other in self.names if other not in extended_by)}."
            )
        shipped = read_data(SHIPPED[name]) if name in SHIPPED else {}
        assert isinstance(shipped, dict)
        table = _merge(shipped, self._configured.get(name, {}))
        if "extends" not in table:
            return table
        parent = str(table.pop("extends"))
        return _merge(self._table(parent, [*extended_by, name]), table)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Inner tables, such as `env`, are merged key by key. Any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        are_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = base[key] | value if are_tables else value
    return merged
