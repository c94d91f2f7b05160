"""What can be changed about the `tools` agent, from a TOML file or a custom agent file."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from skillbench.agents.external.custom import CustomAgent
from skillbench.agents.tools import protocol
from skillbench.config import MAX_STEPS
from skillbench.errors import SkillbenchError
from skillbench.skills.styles import Style
from skillbench.storage import Stored, Text
from skillbench.tasks.trace import ToolName

log = logging.getLogger(__name__)

SYSTEM = """\
You are a coding agent at work in a project's folder. Do the user's task with the tools below, \
one call at a time. Each reply is one JSON object: a short "thought" if you want one, the "tool", \
and its arguments as further keys. Paths are relative to the project. When the task is done, \
call finish.

{tools}"""

# What VS Code, Copilot and Claude Code call our tools, in lower case and without underscores.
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


class Harness(Stored):
    system: Text = SYSTEM
    instructions: str = ""  # added to it
    tools: list[ToolName] = ["list", "search", "read", "write", "edit", "run"]
    descriptions: dict[ToolName, Text] = {}
    max_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    max_output_tokens: int | None = Field(None, ge=1)

    def offered(self, has_catalog: bool) -> list[str]:
        chosen = {*self.tools, "finish"} - {"skill"} | ({"skill"} if has_catalog else set())
        return [name for name in protocol.TOOLS if name in chosen]

    def prompt(self, offered: Sequence[str], more: Sequence[str], style: Style) -> str:
        system = self.system if "{tools}" in self.system else f"{self.system.rstrip()}\n\n{{tools}}"
        tools = protocol.describe(
            offered, {str(key): text for key, text in self.descriptions.items()}
        )
        parts = [
            style.prose(system).replace("{tools}", tools),
            style.prose(self.instructions),
            *more,
        ]
        return "\n\n".join(filter(None, map(str.strip, parts)))


def load_harness(path: Path) -> tuple[str, Harness]:
    """The agent's name, which is its file's, and its settings."""
    if path.suffix == ".toml":
        return path.stem.removesuffix(".agent"), Harness.read(path)
    agent = CustomAgent.load(path)
    if "tools" not in agent.fields:
        return agent.name, Harness(instructions=agent.body)
    return agent.name, Harness(instructions=agent.body, tools=_tools(agent.fields["tools"], path))


def _tools(listed: object, path: Path) -> list[ToolName]:
    names = re.findall(r"[^\s,]+", listed) if isinstance(listed, str) else listed
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise SkillbenchError(f"{path}: write `tools` as a list of names.")
    tools: list[ToolName] = []
    unknown = []
    for name in names:
        group, _, last = re.sub(r"[_#]|\(.*", "", name.lower()).rpartition("/")
        if group not in ("", "read", "search", "edit", "execute", "runcommands"):
            last = ""  # an extension's, or an MCP server's
        found = [ours for alias, ours in _ALIASES.items() if re.fullmatch(alias, last)]
        if last == "*" and group:
            found = [ours for alias, ours in _ALIASES.items() if re.fullmatch(alias, group)]
        tools += (tool for ours in found for tool in ours)
        unknown += [] if found else [name]
    if unknown:
        log.warning("%s: we have no tool like %s, so the agent won't.", path, ", ".join(unknown))
    return sorted(set(tools))
