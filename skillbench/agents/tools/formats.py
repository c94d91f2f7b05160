"""How a model writes a call: in our JSON, which suits any model, or in its own format."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from skillbench.agents.tools.protocol import TOOLS, ToolError
from skillbench.models.grammar import JSON_RULES, literal, string_of, text_without
from skillbench.models.template import CallFormat
from skillbench.text import parse_json

MIN_THOUGHT, MAX_THOUGHT = 10, 400  # characters

# Small models make up absolute paths and Windows ones, so the grammar rules them out.
_RELATIVE = r'''"\"" [^/~"\\\x00-\x1F] [^"\\\x00-\x1F]{0,300} "\""'''
_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_FUNCTION = re.compile(r"<function=([^>\n]*)>")
# Only the line ends beside the tags are dropped, since an edit may start with an indent.
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]*)>\n?(.*?)\n?</parameter>", re.DOTALL)
_ATTEMPT = re.compile(rf'{_OPEN}|<function=|\A[\s`a-z]*\{{\s*"(tool|thought)"')

Request = tuple[str, Mapping[str, object]]  # a tool's name, and the arguments as they were given


@dataclass(frozen=True)
class Choices:
    """What a grammar lets the next call name."""

    tools: Sequence[str]
    skills: Sequence[str] = ()
    files: Sequence[str] = ()  # that can be read. With none, any path will do

    def values(self, tool: str, key: str) -> Sequence[str]:
        """All that an argument may be, or none if it is free."""
        return {("read", "path"): self.files, ("skill", "name"): self.skills}.get((tool, key), ())


def grammar(call_format: CallFormat | None, choices: Choices) -> str | None:
    """GBNF for a thought and one call. With no `call_format`, it is in our JSON.

    Given the choice, a small model skips the thought and calls tools at random, or skips the call
    and makes up its result.
    """
    if call_format == "api":
        return None
    if call_format is None:
        calls = (f"{_quoted(name)} {_json_keys(name, choices, ', ')}" for name in choices.tools)
        thought = f"""{literal('"thought": ')} {string_of(MAX_THOUGHT)} ", " """
        call = f"""{literal('"tool": ')} ({" | ".join(calls)})"""
        return rf'root ::= [ \n]{{0,2}} "{{" {thought} {call} "}}"{JSON_RULES}'
    write = _xml_call if call_format == "xml" else _json_call
    call = " | ".join(write(name, choices) for name in choices.tools)
    start, end = literal(f"{_OPEN}\n"), literal(f"\n{_CLOSE}")
    # One line, or it writes its code in the thought and again in the call.
    thought = rf"[^<\n]{{{MIN_THOUGHT},{MAX_THOUGHT}}} [\n]{{0,2}}"
    root = f"{thought} {start} ({call}) {end}"
    return f"root ::= {root}\nvalue ::= {text_without('</parameter>')}{JSON_RULES}"


def _quoted(text: str) -> str:
    return literal(literal(text))


def _json_keys(name: str, choices: Choices, lead: str) -> str:
    """`lead` comes before the first key. No tool has several keys that are all optional."""
    free = {"line": "number", "path": _RELATIVE}

    def pair(key: str, is_first: bool) -> str:
        start = f'{lead if is_first else ", "}"{key}": '
        value = " | ".join(map(_quoted, choices.values(name, key))) or free.get(key, "string")
        return f"{literal(start)} ({value})"

    return _arguments(name, pair)


def _json_call(name: str, choices: Choices) -> str:
    start = literal(f'{{"name": "{name}", "arguments": {{')
    return f"{start} {_json_keys(name, choices, '')} {literal('}}')}"


def _xml_call(name: str, choices: Choices) -> str:
    free = {"line": "number", "path": r"[^/~<\n] [^<\n]{0,300}"}

    def parameter(key: str, is_first: bool) -> str:
        start, end = literal(f"<parameter={key}>\n"), literal("\n</parameter>\n")
        value = " | ".join(map(literal, choices.values(name, key))) or free.get(key, "value")
        return f"{start} ({value}) {end}"

    start = literal(f"<function={name}>\n")
    return f"{start} {_arguments(name, parameter)} {literal('</function>')}"


def _arguments(name: str, rule_for: Callable[[str, bool], str]) -> str:
    tool = TOOLS[name]
    keys = [*tool.required, *tool.optional]
    rules = ((key, rule_for(key, key == keys[0])) for key in keys)
    return " ".join(f"({rule})?" if key in tool.optional else rule for key, rule in rules)


def parse(reply: str, may_be_prose: bool = False) -> Request:
    """The call in a reply, in any of the formats. Prose, where it may be, is the final answer."""
    if found := _first_call(reply):
        return found
    if not may_be_prose:
        raise ToolError('Reply with one JSON object: a "tool", and its arguments.')
    if _ATTEMPT.search(reply) or not reply.strip():
        raise ToolError("That call can't be read. Call one of the tools, with its arguments.")
    return "finish", {"reply": reply.strip()}


def _first_call(reply: str) -> Request | None:
    # The tags may also be quoted inside a call in JSON.
    if (xml := _FUNCTION.search(reply)) and '{"' not in reply[: xml.start()]:
        arguments, end = {}, xml.end()
        while parameter := _PARAMETER.match(reply, end):
            arguments[parameter[1]], end = parameter[2], parameter.end()
        return (xml[1], arguments) if reply[end:].lstrip().startswith("</function>") else None
    return _json_request(reply) or _json_request(reply.partition(_OPEN)[2])


def _json_request(text: str) -> Request | None:
    with suppress(ValueError, RecursionError):
        # Text around the object is ignored, which `parse_json` would refuse.
        found, _ = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
        if isinstance(found.get("tool"), str):  # and not a quoted pyproject.toml's table
            found.pop("thought", None)
            return found.pop("tool"), found
        arguments = found.get("arguments", found.get("parameters"))
        arguments = parse_json(arguments, strict=False) if isinstance(arguments, str) else arguments
        if "name" in found and isinstance(arguments, dict):
            return str(found["name"]), arguments
    return None
