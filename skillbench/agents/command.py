"""Any shell command as an agent, for `--agent-cmd`."""

import shlex
from dataclasses import replace

from miners.languages import language_of
from skillbench import identity
from skillbench.agents.base import Assignment
from skillbench.agents.workdir import Workdir, workdir_for
from skillbench.config import Access, AgentSettings
from skillbench.skills import catalog
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback, Transcript, Turn
from skillbench.text import clip, duration, one_line, printable
from skillbench.workspace.process import KEPT_BYTES, Finished
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.trees import TooManyChanges

# The command may be any harness, so skills go wherever the common ones look for them.
SKILL_FOLDERS = (catalog.FOLDER, ".claude/skills")
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")

# These limit a model that we drive, so they are no part of a command's identity.
_UNUSED = AgentSettings.model_fields.keys() - Access.model_fields.keys()


class CommandAgent:
    name = "command"

    def __init__(self, command: str, access: Access) -> None:
        self._command, self._access = command, access
        self.sha256 = digest(
            self.name, command, identity.settings("agent", access, exclude=_UNUSED)
        )

    def attempt(self, assignment: Assignment) -> Attempt:
        skill_set = assignment.skill_set
        forced = skill_set.up_front if skill_set.forced else []
        statement = assignment.style.frame(assignment.task.statement)
        prompt = "\n\n".join([*map(catalog.content, forced), statement])
        skills = catalog.installed(skill_set.skills, *SKILL_FOLDERS)
        instructions = catalog.appended(skill_set.skills, *INSTRUCTION_FILES)
        with workdir_for(assignment.start, assignment.testbed, skills, instructions) as workdir:
            reply, finished = self._run(workdir, prompt, assignment.seed_for(0))
            try:
                changes = workdir.changes()
                # A log or the like, left behind by a crash, is not an edit.
                edited = any(p in assignment.start or language_of(p) != "other" for p in changes)
                setback = _setback(finished, edited)
            except TooManyChanges as error:
                changes, setback = {}, Setback("limit", "edit too large", str(error))
        transcript = Transcript(
            turns=[Turn(prompt=prompt, reply=printable(finished.output), seconds=finished.seconds)],
            calls=None,
            reply=printable(reply),
            skills_loaded=[skill.name for skill in forced],
            skill_in="user" if forced else "files" if skill_set.skills else "",
            setback=setback,
        )
        return Attempt(changes, transcript)

    def _run(self, workdir: Workdir, prompt: str, seed: int) -> tuple[str, Finished]:
        """The command's reply, which is its stdout, and how it ended, with stderr as well."""
        scratch, prompt_file, log_file = workdir.scratch, "support/prompt.md", "io/log"
        (scratch.host / prompt_file).write_bytes(prompt.encode())
        env = {
            "SKILLBENCH_PROMPT_FILE": str(scratch.inside / prompt_file),
            "SKILLBENCH_SEED": str(seed),
        }
        script = f"exec 2>{shlex.quote(str(scratch.inside / log_file))}\n{self._command}"
        finished = workdir.testbed.run(script, scratch, self._access, env)
        log = clip(plain_file(scratch.host / log_file).decode(errors="replace"), KEPT_BYTES)
        return finished.output, replace(finished, output=finished.output + log)


def _setback(finished: Finished, edited: bool) -> Setback | None:
    if finished.limit == "time":
        return Setback("limit", "agent timed out", f"stopped after {duration(finished.seconds)}")
    if finished.limit == "output":
        return Setback("limit", "agent printed too much")
    said = one_line(finished.output.strip().rpartition("\n")[2])
    if finished.exit_code in (126, 127):
        remedy = "A program outside /usr needs its folder in `agent.read` in .bench/config.toml"
        return Setback("error", "agent command not found", f"{said}. {remedy}")
    if finished.exit_code == 0 or edited:
        return None
    return Setback("failed", "agent command failed", f"exit code {finished.exit_code}: {said}")
