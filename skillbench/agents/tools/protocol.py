"""The tools, and how a model calls one: with a single JSON object, whatever its chat template."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skillbench.models.grammar import JSON_RULES, literal, string_of
from skillbench.text import encodable

MAX_THOUGHT = 400  # characters
INVALID = "invalid"  # in a trace, the tool of a reply that is not a call

# Small models make up absolute paths, even when told not to, so the grammar rules them out.
_RELATIVE = r'''"\"" [^/~"\\\x00-\x1F] char{0,300} "\""'''

Arguments = dict[str, str | int]


class ToolError(Exception):
    """A call went wrong. The message tells the model how to do better."""


@dataclass(frozen=True)
class Tool:
    description: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


TOOLS = {
    "list": Tool("Lists the files in the project, or with a path, in one folder.", (), ("path",)),
    "search": Tool(
        "Finds the lines that hold this text, or with a path, only there.", ("text",), ("path",)
    ),
    "read": Tool("Shows a file, from its start or from a line number.", ("path",), ("line",)),
    "write": Tool("Creates or overwrites a file.", ("path", "content")),
    "edit": Tool("Replaces one exact passage in a file.", ("path", "old", "new")),
    "run": Tool("Runs a shell command in the project's folder.", ("command",)),
    "skill": Tool("Loads a skill's instructions.", ("name",)),
    "finish": Tool("Ends the task, with your answer to the user.", ("reply",)),
}


def describe(names: Sequence[str], descriptions: Mapping[str, str]) -> str:
    return "\n".join(
        f"- {name}: {descriptions.get(name, TOOLS[name].description)} {_shape(name)}"
        for name in names
    )


def _shape(name: str) -> str:
    """A call's form. It has types, since small models would copy sample values word for word."""
    keys = "".join(f', "{key}": string' for key in TOOLS[name].required)
    return f'{{"tool": "{name}"{keys}}}'


def grammar(names: Sequence[str], skills: Sequence[str]) -> str:
    """A GBNF grammar that admits one call to any of these tools, and nothing else."""
    values = {"line": "number", "name": " | ".join(literal(literal(name)) for name in skills)}
    values["path"] = _RELATIVE

    def pair(key: str) -> str:
        return f"""{literal(f', "{key}": ')} ({values.get(key, "string")})"""

    def call(name: str) -> str:
        optional = (f"({pair(key)})?" for key in TOOLS[name].optional)
        return " ".join([literal(f'"{name}"'), *map(pair, TOOLS[name].required), *optional])

    thought = f"""({literal('"thought": ')} {string_of(MAX_THOUGHT)} ", ")?"""
    calls = " | ".join(map(call, names))
    return rf"""root ::= [ \n]{{0,2}} "{{" {thought} "\"tool\": " ({calls}) "}}"{JSON_RULES}"""


def parse(reply: str) -> tuple[str, Mapping[str, object]]:
    """The tool that a reply names, and the rest of its keys."""
    try:  # text around the object is ignored, which `parse_json` would refuse
        found, _ = json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))
    except (ValueError, RecursionError) as error:
        raise ToolError('Reply with one JSON object: a "tool", and its arguments.') from error
    found.pop("thought", None)
    return str(found.pop("tool", "")), found


def checked(name: str, given: Mapping[str, object], offered: Sequence[str]) -> Arguments:
    """The arguments, if they suit the tool. Otherwise raises `ToolError`."""
    if name not in offered:
        raise ToolError(f'"tool" must be one of: {", ".join(offered)}.')
    tool, arguments = TOOLS[name], Arguments()
    for key, value in given.items():
        if key not in (*tool.required, *tool.optional):
            raise ToolError(f"{name} takes no {key!a}. Call it as {_shape(name)}")
        if key == "line":
            if type(value) is not int or not 0 < value < 2**31:
                raise ToolError('"line" must be a number from 1.')
            arguments[key] = value
        elif isinstance(value, str):
            arguments[key] = encodable(value)
        else:
            raise ToolError(f'"{key}" must be a string.')
    if missing := [key for key in tool.required if key not in arguments]:
        raise ToolError(f'{name} needs "{missing[0]}". Call it as {_shape(name)}')
    return arguments
