"""How to run one harness: a file in `adapters/`, or a `[harness.NAME]` table in the config."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, StringConstraints, model_validator

from miners.tree import is_safe
from skillbench.agents.external.output import Output
from skillbench.config import VariableName
from skillbench.errors import SkillbenchError
from skillbench.skills import catalog
from skillbench.storage import Record, Text, read_data
from skillbench.tasks.trace import ToolName

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("adapters").glob("*.toml"))}
NICKNAMES = {"claude": "claude-code", "copilot": "copilot-cli", "mini": "mini-swe-agent"}
BLANKS = (
    *("url", "origin", "model", "context", "max_tokens", "prompt_tokens"),
    *("prompt", "prompt_file", "home", "tree", "io", "agent"),
)

_BLANK = re.compile(r"(?<![${])\{([a-z_]+)\}")  # and not the shell's, or Jinja's


def _template(text: str) -> str:
    if unknown := [name for name in _BLANK.findall(text) if name not in BLANKS]:
        raise ValueError(f"{{{unknown[0]}}} is not one of: {', '.join(BLANKS)}")
    if "\0" in text:
        raise ValueError("it holds a null character")
    return text


def _relative(path: str) -> str:
    if not is_safe(path):
        raise ValueError("write a plain relative path, such as .agents/skills")
    return path


def _pattern(text: str) -> str:
    try:
        if re.compile(text).groups == 1:
            return text
    except re.error as error:
        raise ValueError(f"it is no regular expression: {error}") from error
    raise ValueError("it must have exactly one group")


Template = Annotated[str, AfterValidator(_template)]
Place = Annotated[Template, AfterValidator(_relative)]


def filled(template: str, values: Mapping[str, str]) -> str:
    return _BLANK.sub(lambda blank: values.get(blank[1], ""), template)


class CustomSlot(Record):
    file: Place  # under the home folder
    arguments: list[Template] = []
    keys: list[str] = []  # of the front matter, which are passed on


class Adapter(Record):
    program: Text
    install: str = ""  # the command that does
    version: list[Template] = ["--version"]
    arguments: list[Template] = []
    extra_arguments: list[Template] = []
    env: dict[VariableName, Template] = {}
    files: dict[Place, Template] = {}  # under the home folder
    read: list[str] = []
    needs: list[Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]] = []  # programs
    skills: Literal["native", "catalog", "prompt"] = "prompt"
    skills_folder: Place = catalog.FOLDER
    instructions_file: Place | None = None
    custom_agent: CustomSlot | None = None
    tools: dict[str, ToolName] = {}
    command_pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    finish_command: str | None = None
    litter: list[str] = []  # globs, for what it leaves in the tree for its own use
    output: Output = Output()

    @model_validator(mode="after")
    def _is_told_where_the_model_is(self) -> Self:
        if not {"url", "origin"} & self.blanks:
            raise ValueError("put {url} or {origin} in `arguments`, `env` or `files`")
        return self

    @property
    def blanks(self) -> set[str]:
        texts = [*self.arguments, *self.extra_arguments, *self.env.values(), *self.files.values()]
        return {name for text in texts for name in _BLANK.findall(text)}


class Adapters:
    """Ours, and `own` from the config. One of those changes ours of the same name."""

    def __init__(self, own: Mapping[str, Mapping[str, Any]]) -> None:
        self._own = own
        self.names = sorted({*SHIPPED, *own})

    def find(self, name: str) -> tuple[str, Adapter] | None:
        """With its proper name."""
        name = name if name in self.names else NICKNAMES.get(name, name)
        if name not in self.names:
            return None
        return name, Adapter.parse(self._table(name, ()), f"[harness.{name}] in the config")

    def _table(self, name: str, heirs: tuple[str, ...]) -> dict[str, Any]:
        if name in heirs or name not in self.names:
            raise SkillbenchError(
                f"[harness.{heirs[-1]}] in the config can't extend {name!r}. Choose one of: "
                f"{', '.join(other for other in self.names if other not in heirs)}."
            )
        shipped = read_data(SHIPPED[name]) if name in SHIPPED else {}
        assert isinstance(shipped, dict)
        table = _merged(shipped, self._own.get(name, {}))
        if "extends" not in table:
            return table
        parent = str(table.pop("extends"))
        return _merged(self._table(parent, (*heirs, name)), table)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    tables = (key for key in changes if isinstance(changes[key], dict))
    both = {key: base[key] | changes[key] for key in tables if isinstance(base.get(key), dict)}
    return {**base, **changes, **both}
