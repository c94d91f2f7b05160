"""Any shell command as an agent."""

import shlex
from dataclasses import replace

from miners.languages import language_of
from miners.tree import Blob, Tree
from skillbench import identity
from skillbench.agents.base import Assignment
from skillbench.agents.workdir import workdir_for
from skillbench.config import Access, AgentSettings
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Setback, Transcript, Turn
from skillbench.text import clip, duration, one_line, printable
from skillbench.workspace.process import KEPT_BYTES, Finished
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.trees import TooManyChanges

# Between them, these are where the common harnesses look.
SKILL_FOLDERS = (catalog.FOLDER, ".claude/skills")
INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")

_UNUSED = AgentSettings.model_fields.keys() - Access.model_fields.keys()  # limits on a model


class CommandAgent:
    name = "command"

    def __init__(self, command: str, access: Access) -> None:
        self._command, self._access = command, access
        self.sha256 = digest(
            self.name, command, identity.settings("agent", access, exclude=_UNUSED)
        )

    def attempt(self, assignment: Assignment) -> Attempt:
        skill_set, statement = (
            assignment.skill_set,
            assignment.style.frame(assignment.task.statement),
        )
        forced = skill_set.up_front if skill_set.forced else []
        prompt = "\n\n".join([*map(catalog.content, forced), statement])
        with workdir_for(assignment.start, assignment.testbed, *_installed(skill_set)) as workdir:
            (workdir.scratch.host / "support" / "prompt.md").write_bytes(prompt.encode())
            env = {
                "SKILLBENCH_PROMPT_FILE": str(workdir.scratch.inside / "support" / "prompt.md"),
                "SKILLBENCH_SEED": str(assignment.seed_for(0)),
            }
            # Its reply is what it prints, and not what it logs.
            script = (
                f"exec 2>{shlex.quote(str(workdir.scratch.inside / 'io/log'))}\n{self._command}"
            )
            finished = assignment.testbed.run(script, workdir.scratch, self._access, env)
            log = clip(
                plain_file(workdir.scratch.host / "io/log").decode(errors="replace"), KEPT_BYTES
            )
            answer, finished = finished.output, replace(finished, output=finished.output + log)
            try:
                changes = workdir.changes()
                # A command that crashed may still have left a log behind.
                edited = any(p in assignment.start or language_of(p) != "other" for p in changes)
                setback = _setback(finished, edited)
            except TooManyChanges as error:
                changes, setback = {}, Setback("limit", "edit too large", str(error))
        turn = Turn(prompt=prompt, reply=printable(finished.output), seconds=finished.seconds)
        skill_in = "user" if forced else "files" if skill_set.skills else ""
        loaded = [skill.name for skill in forced]
        return Attempt(
            changes,
            Transcript(
                turns=[turn],
                calls=None,
                reply=printable(answer),
                skills_loaded=loaded,
                skill_in=skill_in,
                setback=setback,
            ),
        )


def _installed(skill_set: SkillSet) -> tuple[Tree, Tree]:
    """The skills' files, and the instructions to add to others."""
    files: dict[str, Blob] = {}
    for folder in SKILL_FOLDERS:
        files |= catalog.installed(skill_set.skills, folder)
    text = "".join(f"\n{skill.body}\n" for skill in skill_set.skills if skill.is_instructions)
    return files, dict.fromkeys(INSTRUCTION_FILES if text else [], Blob.of(text.encode()))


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
