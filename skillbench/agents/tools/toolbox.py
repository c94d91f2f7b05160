"""Carry out tool calls on one trial's tree, and keep a record of them."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from miners.tree import Changes
from skillbench.agents.tools.files import Files
from skillbench.agents.tools.protocol import INVALID, TOOLS, Arguments, ToolError, checked
from skillbench.agents.workdir import Workdir
from skillbench.config import AgentSettings
from skillbench.errors import is_disk_full
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.skills.skill import SKILL_MD
from skillbench.tasks.trace import Call
from skillbench.text import clip, duration, printable
from skillbench.workspace.report import repeatable


class Toolbox:
    """Its calls raise `TooManyChanges` once the tree is past saving."""

    def __init__(
        self,
        workdir: Workdir,
        skill_set: SkillSet,
        offered: Sequence[str],
        settings: AgentSettings,
        room: int,
    ) -> None:
        self.calls: list[Call] = []
        self.changes: Changes = {}
        self.loaded = [skill.name for skill in skill_set.up_front]
        self.seconds_left = settings.timeout  # of the agent's own time, as its row counts it
        self._workdir, self._testbed, self._settings = workdir, workdir.testbed, settings
        self._offered, self._room = offered, room
        self._skills = {skill.name: skill for skill in skill_set.on_demand}
        self._files = files = Files(workdir.scratch, room)
        self._tools: dict[str, Callable[..., str]] = {
            "list": files.list,
            "search": files.search,
            "read": self._read,
            "write": files.write,
            "edit": files.edit,
            "run": self._run,
            "skill": self._load,
            "finish": lambda reply: "",
        }

    def call(self, name: str, given: Mapping[str, object]) -> Call:
        started, arguments, loaded = time.monotonic(), Arguments(), len(self.loaded)
        try:
            arguments = checked(name, given, self._offered)
            result, ok = self._carry_out(name, arguments), True
        except ToolError as error:
            result, ok = f"Error: {error}", False
        before = self.changes
        if name in ("write", "edit", "run"):
            self.changes = self._workdir.changes()
        paths = sorted(before.keys() | self.changes.keys())
        changed = [path for path in paths if before.get(path, "") != self.changes.get(path, "")]
        return self._record(
            tool=name if name in TOOLS else INVALID,
            arguments=arguments,
            result=result if self.loaded[loaded:] else clip(result, self._room),
            ok=ok,
            changed=list(map(printable, changed)),
            loaded=self.loaded[loaded:],
            seconds=time.monotonic() - started,
        )

    def refuse(self, why: str) -> Call:
        """Answer a reply that is no call."""
        return self._record(tool=INVALID, result=f"Error: {why}", ok=False)

    def _record(self, **fields: Any) -> Call:
        self.calls.append(Call(**fields))
        self.seconds_left -= self.calls[-1].seconds
        return self.calls[-1]

    def _carry_out(self, name: str, arguments: Arguments) -> str:
        try:
            return self._tools[name](**arguments)
        except OSError as error:
            if is_disk_full(error) or name == "run":
                raise
            raise ToolError(f"{error.strerror}: {arguments.get('path')}") from error

    def _read(self, path: str, line: int = 1) -> str:
        """Some harnesses load a skill by reading it, and so may a model that has learnt them."""
        name = self._files.name_of(path)
        for skill in self._skills.values():
            if name == catalog.location(skill) and skill.name not in self.loaded:
                return self._load(skill.name)
        return self._files.read(path, line)

    def _load(self, name: str) -> str:
        if name not in self._skills:
            raise ToolError(f"There is no such skill. There are: {', '.join(self._skills)}.")
        if name in self.loaded:
            return f"{name} is loaded already. Follow it."
        self.loaded.append(name)
        return catalog.content(self._skills[name])

    def _run(self, command: str) -> str:
        if not command.strip() or "\0" in command:
            raise ToolError("Give a shell command.")
        scratch, left = self._workdir.scratch, max(self.seconds_left, 1)
        timeout = min(self._settings.command_timeout, left)
        # An edit can keep a file's size and second, and old bytecode would then run.
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        finished = self._testbed.run(command, scratch, self._settings, env, timeout)
        # Timings and temporary paths would make the next prompt differ from run to run.
        places = {f"{scratch.inside}/support/job.sh": "sh", f"{scratch.inside}/tree/": ""}
        output = repeatable(finished.output, places | {str(scratch.inside): "/sandbox"})
        for name, skill in self._skills.items():
            text = skill.files[SKILL_MD].text()
            if name not in self.loaded and text[: text.rfind(skill.body) + 40] in finished.output:
                self.loaded.append(name)
        ending = {
            "time": f"stopped after {duration(timeout)}",
            "output": "stopped: too much output",
        }
        ending_line = ending.get(finished.limit or "", f"exit code {finished.exit_code}")
        return f"{clip(output, self._room - 100)}\n[{ending_line}]".lstrip()
