"""Carry out tool calls on one trial's tree, and keep a record of them."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from miners.tree import Changes
from skillbench.agents.tools.files import MAX_NAMED, NOTE_ROOM, Files
from skillbench.agents.tools.formats import Choices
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
    """`room` is the most characters in a result.

    A call raises `TooManyChanges` if it leaves more changes in the tree than can be stored.
    """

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
        # A repeat has the arguments, the result and the files of an earlier call.
        self.repeats, self._repeats_in_a_row, self._seen = 0, 0, set[object]()
        self.turn: int | None = None  # of the model, that asks for the next call
        self.seconds_left = settings.timeout  # the agent subtracts the model's time from it too
        self._workdir, self._testbed, self._settings = workdir, workdir.testbed, settings
        self.offered, self._room = offered, room
        self._skills = {skill.name: skill for skill in skill_set.on_demand}
        self._all_skills = skill_set.skills
        self.files = files = Files(workdir.scratch, room)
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
        """A call that goes wrong is recorded too, with the error as its result."""
        started, arguments = time.monotonic(), Arguments()
        loaded_before, changes_before = len(self.loaded), self.changes
        try:
            arguments = checked(name, given, self.offered)
            result, ok = self._carry_out(name, arguments), True
        except ToolError as error:
            result, ok = f"Error: {error}", False
        if name in ("write", "edit", "run"):
            self.changes = self._workdir.changes()
        changed = {path for path, _ in changes_before.items() ^ self.changes.items()}
        loaded = self.loaded[loaded_before:]
        return self._record(
            tool=name if name in TOOLS else INVALID,
            arguments=arguments,
            result=result if loaded else clip(result, self._room),  # a skill is never cut
            ok=ok,
            changed=[printable(path) for path in sorted(changed)],
            loaded=loaded,
            seconds=time.monotonic() - started,
        )

    def choices(self) -> Choices:
        """A small model copies its last calls for ever, so tools that it just wasted are out."""
        spent = {call.tool for call in self.calls[len(self.calls) - self._repeats_in_a_row :]}
        skills = [name for name in self._skills if name not in self.loaded]
        if not skills or (self.calls and self.calls[-1].tool == "skill"):
            spent.add("skill")
        tools = [name for name in self.offered if name not in spent or name == "finish"]
        names = self.files.names()
        loaded = (skill for skill in self._all_skills if skill.name in self.loaded)
        bundled = [path for skill in loaded for path in catalog.bundled(skill)]
        # Without the second form, a path that starts with "./" is forced into a hidden folder.
        paths = [form for name in names for form in (name, f"./{name}")]
        return Choices(tools, skills, paths and paths + bundled[:MAX_NAMED])

    @property
    def reply(self) -> str:
        """What the model said when it finished, if it did."""
        return str(self.calls[-1].arguments.get("reply", "")) if self.calls else ""

    @property
    def is_repeat(self) -> bool:
        return self._repeats_in_a_row > 0

    def refuse(self, why: str) -> Call:
        """Answer a reply that is not a call."""
        return self._record(tool=INVALID, result=f"Error: {why}", ok=False)

    def _record(self, **fields: Any) -> Call:
        turn = None if self.turn == len(self.calls) else self.turn
        self.calls.append(call := Call(**fields, turn=turn))
        self.seconds_left -= call.seconds
        arguments, files = frozenset(call.arguments.items()), frozenset(self.changes.items())
        is_repeat = (key := (call.tool, arguments, call.result, files)) in self._seen
        self.repeats += is_repeat
        self._repeats_in_a_row = self._repeats_in_a_row + 1 if is_repeat else 0
        self._seen.add(key)
        return call

    def _carry_out(self, name: str, arguments: Arguments) -> str:
        try:
            return self._tools[name](**arguments)
        except OSError as error:
            if is_disk_full(error) or name == "run":
                raise  # the machine's fault, and not the model's
            raise ToolError(f"{error.strerror}: {arguments.get('path')}") from error

    def _read(self, path: str, line: int = 1) -> str:
        """Reading a SKILL.md loads the skill, as in the harnesses that some models have learnt."""
        name = self.files.name_of(path)
        for skill in self._skills.values():
            if name == catalog.location(skill) and skill.name not in self.loaded:
                return self._load(skill.name)
        return self.files.read(path, line)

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
        # Python would run stale bytecode after an edit of the same size within the same second.
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        finished = self._testbed.run(command, scratch, self._settings, env, timeout)
        self.seconds_left += finished.waited  # which is no fault of the agent's
        # Timings and temporary paths would make the next prompt differ from run to run.
        places = {f"{scratch.inside}/support/job.sh": "sh", f"{scratch.inside}/tree/": ""}
        output = repeatable(finished.output, places | {str(scratch.inside): "/sandbox"})
        self._notice_skills_in(finished.output)
        if finished.limit == "time":
            ending = f"stopped after {duration(timeout)}"
        elif finished.limit == "output":
            ending = "stopped: too much output"
        else:
            ending = f"exit code {finished.exit_code}"
        return f"{clip(output, self._room - NOTE_ROOM)}\n[{ending}]".lstrip()

    def _notice_skills_in(self, output: str) -> None:
        """A command that prints a skill's front matter and the start of its body has loaded it."""
        for name, skill in self._skills.items():
            text = skill.files[SKILL_MD].text()
            start = text[: text.rfind(skill.body) + 40]
            if name not in self.loaded and start in output:
                self.loaded.append(name)
