"""The tools, as a model is told of them, and the arguments that each takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from skillbench.models.apis import Json
from skillbench.text import encodable

INVALID = "invalid"  # in a trace, the tool of a reply that is not a call

Arguments = dict[str, str | int]


class ToolError(Exception):
    """A call went wrong. The message tells the model how to do better."""


@dataclass(frozen=True)
class Tool:
    description: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


TOOLS = {
    "read": Tool("Shows a file, from its start or from a line number.", ("path",), ("line",)),
    "list": Tool("Lists the files in the project, or with a path, in one folder.", (), ("path",)),
    "search": Tool(
        "Finds the lines that hold this exact word or name, in all files or under a path.",
        ("text",),
        ("path",),
    ),
    "write": Tool("Creates a new file. It erases any file of that name.", ("path", "content")),
    "edit": Tool(
        'Changes a file: puts "new" in place of the exact passage "old". '
        'To add to the end of the file, leave "old" empty.',
        ("path", "old", "new"),
    ),
    "run": Tool("Runs a shell command, such as `python -m pytest -q` or `npm test`.", ("command",)),
    "skill": Tool("Loads a skill's instructions.", ("name",)),
    "finish": Tool("Ends the task, once it is all done, with your answer to the user.", ("reply",)),
}


def describe(names: Sequence[str], descriptions: Mapping[Any, str]) -> str:
    return "\n".join(
        f"- {name}: {descriptions.get(name, TOOLS[name].description)} {_shape(name)}"
        for name in names
    )


def signatures(names: Sequence[str]) -> str:
    return ", ".join(f"{name}({', '.join(TOOLS[name].required)})" for name in names)


def _shape(name: str) -> str:
    """A call's form. It has types, since small models would copy sample values word for word."""
    keys = "".join(f', "{key}": string' for key in TOOLS[name].required)
    return f'{{"tool": "{name}"{keys}}}'


def schemas(
    names: Sequence[str], descriptions: Mapping[Any, str], skills: Sequence[str]
) -> list[Json]:
    """The tools in the form of OpenAI's API, which chat templates take too."""
    types: Json = {"line": {"type": "integer"}, "name": {"type": "string", "enum": list(skills)}}

    def function(name: str) -> Json:
        tool = TOOLS[name]
        keys = {key: types.get(key, {"type": "string"}) for key in (*tool.required, *tool.optional)}
        return {
            "name": name,
            "description": descriptions.get(name, tool.description),
            "parameters": {"type": "object", "properties": keys, "required": list(tool.required)},
        }

    return [{"type": "function", "function": function(name)} for name in names]


def checked(name: str, given: Mapping[str, object], offered: Sequence[str]) -> Arguments:
    """The arguments, if they suit the tool. Otherwise raises `ToolError`."""
    if name not in offered:
        raise ToolError(f"The tool must be one of: {', '.join(offered)}.")
    tool, arguments = TOOLS[name], Arguments()
    usage = f"Its arguments are: {', '.join([*tool.required, *tool.optional])}."
    for key, value in given.items():
        if key not in (*tool.required, *tool.optional):
            raise ToolError(f"{name} takes no {key!a}. {usage}")
        if value is None:  # how some models leave a key out
            continue
        if key == "line":
            if not re.fullmatch("[1-9][0-9]{0,8}", str(value)):  # XML has only text
                raise ToolError('"line" must be a number from 1.')
            arguments[key] = int(str(value))
        elif isinstance(value, str):
            arguments[key] = encodable(value)
        else:
            raise ToolError(f'"{key}" must be a string.')
    if missing := [key for key in tool.required if key not in arguments]:
        raise ToolError(f'{name} needs "{missing[0]}". {usage}')
    return arguments
