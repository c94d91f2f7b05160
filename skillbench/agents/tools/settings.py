"""What can be changed about the `tools` agent, from a TOML file or a custom agent file."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.tools import protocol
from skillbench.config import MAX_STEPS
from skillbench.errors import SkillbenchError
from skillbench.models.template import CallFormat
from skillbench.skills.styles import Style
from skillbench.storage import Stored, Text
from skillbench.tasks.trace import ToolName

log = logging.getLogger(__name__)

_ROLE = """\
You are a coding agent at work in a project's folder. Do the user's task yourself, with your \
tools. Paths are relative to the project. You know nothing of a file until you read it. When the \
task is done, call finish."""
SYSTEM = f"""\
{_ROLE}

Each reply is one call, as a JSON object. It starts with your "thought": what the last result \
shows, and what to do next. Then come the "tool" and its arguments.

{{tools}}"""
# For a model that is told of the tools in its own format.
NATIVE_SYSTEM = f"{_ROLE} Before each call, say in a short sentence what you will do, and why."
# Some servers drop a request's tools without a word, and the model must still be able to work.
OTHERWISE = """\
They are {}. Only if you can't call them, reply with JSON, with the name \
under "tool" and each argument under its own key."""

# What VS Code, Copilot and Claude Code call our tools: patterns in lower case, with no underscores.
_ALIASES: dict[str, list[ToolName]] = {
    r"\*": ["list", "search", "read", "write", "edit", "run"],
    "search|codebase": ["list", "search", "read"],  # older builds read files with these
    "textsearch|grepsearch|semanticsearch|usages|grep": ["search"],
    "filesearch|listdirectory|listdir|glob|ls|list": ["list"],
    "read|readfile|view": ["read"],
    "edit|editfiles": ["write", "edit"],
    "write|create|createfile": ["write"],
    "multiedit|(multi)?replacestringinfile|applypatch": ["edit"],
    "execute|run|runcommands|runinterminal|terminalcommand|runtests|shell|bash": ["run"],
    "skill|finish": [],
}


class ToolsSettings(Stored):
    """The `tools` agent's prompt, tools and limits."""

    system: Text = SYSTEM
    instructions: str = ""  # added to the system prompt
    tools: list[ToolName] = ["list", "search", "read", "write", "edit", "run"]
    descriptions: dict[ToolName, Text] = {}
    # By default a model makes its own calls if it can, unless `system` is set.
    calls: Literal["json", "native"] | None = None
    max_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    max_output_tokens: int | None = Field(None, ge=1)

    def offered(self, has_catalog: bool) -> list[str]:
        """The tools for one trial. It always has `finish`, and `skill` if there is one to load."""
        chosen = {*self.tools, "finish"} - {"skill"}
        if has_catalog:
            chosen.add("skill")
        return [name for name in protocol.TOOLS if name in chosen]

    def prompt(
        self,
        offered: Sequence[str],
        about_skills: Sequence[str],
        style: Style,
        call_format: CallFormat | None,
    ) -> str:
        """The system prompt. It describes the tools, unless the model is given them natively."""
        system = NATIVE_SYSTEM if call_format and self.system == SYSTEM else self.system
        system = system if "{tools}" in system else f"{system.rstrip()}\n\n{{tools}}"
        tools = "" if call_format else protocol.describe(offered, self.descriptions)
        if call_format == "api":
            tools = OTHERWISE.format(protocol.signatures(offered))
        system = style.prose(system).replace("{tools}", tools)
        parts = [system, style.prose(self.instructions), *about_skills]
        return "\n\n".join(filter(None, map(str.strip, parts)))


def load_tools_settings(path: Path) -> tuple[str, ToolsSettings]:
    """The agent's name, which is its file's, and its settings."""
    if path.suffix == ".toml":
        return path.stem.removesuffix(".agent"), ToolsSettings.read(path)
    agent = CustomAgent.load(path)
    if "tools" not in agent.fields:
        return agent.name, ToolsSettings(instructions=agent.body)
    tools = _tools(agent.fields["tools"], path)
    return agent.name, ToolsSettings(instructions=agent.body, tools=tools)


def _tools(listed: object, path: Path) -> list[ToolName]:
    names = re.findall(r"[^\s,]+", listed) if isinstance(listed, str) else listed
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise SkillbenchError(f"{path}: write `tools` as a list of names.")
    matches = {name: _our_tools_for(name) for name in names}
    if unknown := [name for name in names if matches[name] is None]:
        log.warning("%s: we have no tool like %s, so the agent won't.", path, ", ".join(unknown))
    return sorted({tool for tools in matches.values() for tool in tools or []})


def _our_tools_for(name: str) -> list[ToolName] | None:
    """`name` is like `Bash(git:*)`, `edit/editFiles` or `execute/*`. None if it is unknown."""
    group, _, tool = re.sub(r"[_#]|\(.*", "", name.lower()).rpartition("/")
    if group not in ("", "read", "search", "edit", "execute", "runcommands"):
        return None  # an extension's, or an MCP server's
    wanted = group if group and tool == "*" else tool
    return next((ours for alias, ours in _ALIASES.items() if re.fullmatch(alias, wanted)), None)
