"""Any shell command as an agent, for `--agent-cmd`."""

import re
import shlex

from miners.languages import language_of
from skillbench import identity
from skillbench.agents.base import Assignment
from skillbench.agents.exits import Exit
from skillbench.agents.workdir import Workdir, workdir_for
from skillbench.config import Access, AgentSettings
from skillbench.skills import catalog
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback, Transcript, Turn
from skillbench.tasks.written import WrittenTask
from skillbench.text import clip, printable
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
            finished, stderr = self._run(workdir, prompt, assignment.seed_for(0))
            try:
                changes = workdir.changes()
                edited = any(_is_work(path, assignment) for path in changes)
                ended = Exit(self._command, prompt, skill_set.skills, finished, stderr, edited)
                setback = ended.setback()
            except TooManyChanges as error:
                changes, setback = {}, Setback("limit", "edit too large", str(error))
        output = printable(finished.output + stderr)
        transcript = Transcript(
            turns=[Turn(prompt=prompt, reply=output, seconds=finished.seconds + finished.waited)],
            calls=None,
            skill_edits=workdir.skill_edits,
            reply=printable(finished.output),
            skills_loaded=[skill.name for skill in forced],
            skill_in="user" if forced else "files" if skill_set.skills else "",
            setback=setback,
        )
        return Attempt(changes, transcript)

    def _run(self, workdir: Workdir, prompt: str, seed: int) -> tuple[Finished, str]:
        """How the command ended, with its stdout, which is its reply. Then its stderr."""
        scratch, prompt_file, log_file = workdir.scratch, "support/prompt.md", "io/log"
        (scratch.host / prompt_file).write_bytes(prompt.encode())
        env = {
            "SKILLBENCH_PROMPT_FILE": str(scratch.inside / prompt_file),
            "SKILLBENCH_SEED": str(seed),
        }
        script = f"exec 2>{shlex.quote(str(scratch.inside / log_file))}\n{self._command}"
        finished = workdir.testbed.run(script, scratch, self._access, env)
        log = clip(plain_file(scratch.host / log_file).decode(errors="replace"), KEPT_BYTES)
        return finished, log


def _is_work(path: str, assignment: Assignment) -> bool:
    """A log that a crash leaves behind is not. A hand-written task may ask for any other file."""
    if path in assignment.start or language_of(path) != "other":
        return True
    return isinstance(assignment.task, WrittenTask) and not re.search(r"\blog\b|^\.", path)
