"""Any shell command as an agent."""

from miners.languages import language_of
from miners.tree import Tree, overlay
from skillbench.agents.base import Assignment, Attempt, Setback
from skillbench.config import Access
from skillbench.skills.skill import Skill
from skillbench.storage import digest
from skillbench.tasks.trace import Turn
from skillbench.text import duration, one_line, printable
from skillbench.workspace.process import Finished
from skillbench.workspace.trees import TooManyChanges, read_changes, start_repository

# Between them, these are where the common harnesses look for a project's skills.
SKILL_FOLDERS = (".agents/skills", ".claude/skills")


class CommandAgent:
    name = "command"

    def __init__(self, command: str, access: Access) -> None:
        self._command, self._access = command, access
        self.sha256 = digest(self.name, command, access.model_dump())

    def attempt(self, assignment: Assignment) -> Attempt:
        testbed, statement = assignment.testbed, assignment.task.statement
        skills = _installed(assignment.skill)
        tree = testbed.built(overlay(assignment.trees.visible, skills))
        with testbed.prepared(tree) as scratch:
            start_repository(tree, scratch.host / "tree")
            (scratch.host / "support" / "prompt.md").write_bytes(statement.encode())
            env = {
                "SKILLBENCH_PROMPT_FILE": str(scratch.inside / "support" / "prompt.md"),
                "SKILLBENCH_SEED": str(assignment.seed_for(0)),
            }
            finished = testbed.run(self._command, scratch, self._access, env)
            turn = Turn(
                prompt=statement, reply=printable(finished.output), seconds=finished.seconds
            )
            skill_in = "files" if skills else ""
            try:
                changes = read_changes(tree, scratch.host / "tree")
            except TooManyChanges as error:
                return Attempt({}, [turn], Setback("limit", "edit too large", str(error)), skill_in)
        # A command that crashed may still have left a log behind.
        edited = any(path in tree or language_of(path) != "other" for path in changes)
        return Attempt(changes, [turn], _setback(finished, edited), skill_in, turn.reply)


def _installed(skill: Skill | None) -> Tree:
    if skill is None:
        return {}
    return {
        f"{folder}/{skill.name}/{path}": blob
        for folder in SKILL_FOLDERS
        for path, blob in skill.files.items()
    }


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
