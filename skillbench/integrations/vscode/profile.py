"""The files that make one VS Code window run one trial.

Telemetry can't be set for a workspace, so each trial has a profile of its own. That also keeps
out the user's settings and extensions, and the agent's memory of other trials.
"""

import json
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import yaml

from miners.tree import EXECUTABLE, Blob, Tree
from skillbench import identity
from skillbench.agents.external.briefing import HarnessInput
from skillbench.agents.external.custom import CustomAgent
from skillbench.integrations.otel.grading import ServedModel
from skillbench.storage import cache_dir, digest
from skillbench.workspace import consent

NAME = "skillbench"  # of the custom agent, and of the group of models
TREE, LAUNCHER, EVENTS = "tree", "open", "otel.jsonl"
DATABASE = "profile/User/globalStorage/github.copilot-chat/agent-traces.db"
HOOK_SECONDS = 7200
VERSION = 1  # raise it when a profile makes the agent work differently; see `identity.py`

# With all of VS Code's tools, the first prompt is twice as long.
_TOOLS = ["read/readFile", "edit/createFile", "edit/editFiles", "search/listDirectory"]
_TOOLS += ["search/fileSearch", "search/textSearch", "execute/runInTerminal"]
DEFAULT_AGENT = CustomAgent(
    NAME,
    {"tools": _TOOLS},
    "Do the task in this workspace. Nobody will answer questions. End by saying what you did.",
)
# Where VS Code looks in the user's home folder, and the features that read it. All are turned off.
_HOME_LOCATIONS = {
    "chat.agentSkillsLocations": ["~/.agents/skills", "~/.claude/skills", "~/.copilot/skills"],
    "chat.instructionsFilesLocations": ["~/.claude/rules", "~/.copilot/instructions"],
    "chat.agentFilesLocations": ["~/.claude/agents", "~/.copilot/agents"],
    "chat.hookFilesLocations": ["~/.claude/settings.json", "~/.copilot/hooks"],
}
_HOME_FEATURES = [
    "chat.plugins.enabled",
    "chat.useClaudeMdFile",
    "github.copilot.chat.codeGeneration.useInstructionFiles",
]


def setup_sha256(custom: CustomAgent, max_steps: int) -> str:
    return digest(custom.fields, custom.body, max_steps, identity.behaviour("vscode", VERSION))


def files_for(
    folder: Path, title: str, briefing: HarnessInput, served: ServedModel, env: Mapping[str, str]
) -> Tree:
    """What goes in `folder`, beside the workspace. `env` is for the agent's terminal."""
    model, custom = f"{NAME} (customendpoint)", briefing.custom or DEFAULT_AGENT
    agent_header: dict[str, object] = {"name": NAME, "description": "Type /task", "model": model}
    if "tools" in custom.fields:
        agent_header["tools"] = custom.fields["tools"]
    prompt_header = {"agent": NAME, "model": model}
    steps = {"chat.agent.maxRequests": briefing.max_steps}
    texts = {
        "profile/User/settings.json": _json(_settings(folder, title, env) | steps),
        "profile/User/chatLanguageModels.json": _json(_models(served)),
        f"profile/User/prompts/{NAME}.agent.md": _markdown(agent_header, custom.body),
        "profile/User/prompts/task.prompt.md": _markdown(prompt_header, briefing.prompt),
        "hooks/grade.json": _json({"hooks": {"Stop": [_hook(folder)]}}),
    }
    files = {path: Blob.of(text.encode()) for path, text in texts.items()}
    return files | {LAUNCHER: Blob.of(os.fsencode(_launcher(folder)), EXECUTABLE)}


def _settings(folder: Path, title: str, env: Mapping[str, str]) -> dict[str, object]:
    locations = {key: dict.fromkeys(paths, False) for key, paths in _HOME_LOCATIONS.items()}
    locations["chat.hookFilesLocations"]["../hooks"] = True  # out of the agent's sight
    # Some versions write each span to the file as `{}`, so the database is turned on too.
    otel = {"enabled": True, "exporterType": "file", "outfile": str(folder / EVENTS)}
    otel |= {"captureContent": True, "dbSpanExporter.enabled": True}
    return {
        **locations,
        **dict.fromkeys(_HOME_FEATURES, False),
        **{f"github.copilot.chat.otel.{key}": value for key, value in otel.items()},
        "chat.disableAIFeatures": False,
        "chat.editor.preferCopilotHarness": False,
        "chat.useAgentsMdFile": True,
        "chat.useHooks": True,
        "terminal.integrated.env.linux": env,
        "terminal.integrated.env.osx": env,
        "telemetry.telemetryLevel": "off",
        "update.mode": "none",
        "window.title": title,
        "workbench.startupEditor": "none",
    }


def _models(served: ServedModel) -> object:
    model = {
        "id": served.id,
        "name": NAME,
        "url": f"{served.url}/chat/completions",
        "toolCalling": True,
        "vision": False,
        "editTools": ["find-replace", "multi-find-replace"],  # or past trials would choose them
        "maxInputTokens": served.context - served.max_tokens,
        "maxOutputTokens": served.max_tokens,
    }
    return [{"name": NAME, "vendor": "customendpoint", "models": [model]}]


def _hook(folder: Path) -> object:
    # The hook starts in the workspace, and -E and -P keep it from importing the agent's files.
    argv = [sys.executable, "-E", "-P", "-m", "skillbench", "vscode-hook", str(folder)]
    passed = os.environ.keys() & {consent.UNSANDBOXED, consent.TRUST_CONFIG, "XDG_STATE_HOME"}
    env = {"SKILLBENCH_CACHE": str(cache_dir()), "PATH": os.environ.get("PATH", os.defpath)}
    return {
        "type": "command",
        "command": f"{shlex.join(argv)} || exit 1",  # exit code 2 would keep the agent going
        "env": env | {name: os.environ[name] for name in sorted(passed)},
        "timeout": HOOK_SECONDS,
    }


def _launcher(folder: Path) -> str:
    argv = ["--user-data-dir", folder / "profile", "--extensions-dir", folder / "extensions"]
    words = shlex.join(map(str, [*argv, folder / TREE]))
    return f'#!/bin/sh\nexec "${{1:-code}}" {words}\n'


def _json(value: object) -> str:
    return f"{json.dumps(value, indent=2)}\n"


def _markdown(header: Mapping[str, object], body: str) -> str:
    return f"---\n{yaml.safe_dump(dict(header), sort_keys=False)}---\n{body}\n"
