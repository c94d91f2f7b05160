"""The two agents that need no model. A sound task passes with `reference` and fails with `noop`."""

from miners.tree import overlay
from skillbench.agents.base import Assignment
from skillbench.agents.tools.protocol import TOOLS
from skillbench.agents.tools.toolbox import Toolbox
from skillbench.agents.workdir import workdir_for
from skillbench.config import AgentSettings
from skillbench.errors import TrialError
from skillbench.skills.sets import SkillSet
from skillbench.storage import digest
from skillbench.tasks.trace import Attempt, Call, Transcript
from skillbench.tasks.written import SolutionSteps, WrittenTask
from skillbench.workspace.testbed import Testbed

RESULT_ROOM = 10_000  # characters of a tool's result


class NoReference(TrialError):
    """A hand-written task has no solution that can be carried out."""

    failure_mode = "no reference solution"


class Reference:
    """Gives the true solution."""

    name = "reference"
    sha256 = digest(name)

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings

    def attempt(self, assignment: Assignment) -> Attempt:
        if isinstance(assignment.task, WrittenTask):
            return run_solution(assignment.task, assignment.testbed, self._settings)
        return assignment.solution


def run_solution(task: WrittenTask, testbed: Testbed, settings: AgentSettings) -> Attempt:
    """Carry out a hand-written task's solution.

    Its calls are really made, so that oracles see a trace like any other agent's.
    """
    if not task.has_solution:
        raise NoReference("Give the task a solution/ folder, or a `[solution]` table.")
    steps, unwritten = task.file.solution or SolutionSteps(), dict(task.solution)
    with workdir_for(task.workspace, testbed) as workdir:
        toolbox = Toolbox(workdir, SkillSet(), list(TOOLS), settings, RESULT_ROOM)
        for number, arguments in enumerate(map(dict, steps.calls), start=1):
            tool, path = str(arguments.pop("tool", "")), str(arguments.get("path"))
            if tool == "write" and "content" not in arguments and path in unwritten:
                arguments["content"] = unwritten.pop(path).text()
            if tool == "skill":  # `reference` has no skills, so this is only recorded
                toolbox.calls.append(Call(tool=tool, arguments=arguments))
            elif not (call := toolbox.call(tool, arguments)).ok:
                raise NoReference(f"`solution.calls[{number}]` fails. {call.result}")
    tree = overlay(task.workspace, toolbox.changes)
    rest = {path: blob for path, blob in sorted(unwritten.items()) if tree.get(path) != blob}
    writes = [Call(tool="write", arguments={"path": path}, changed=[path]) for path in rest]
    calls = [*toolbox.calls, *writes, Call(tool="finish", arguments={"reply": steps.reply})]
    return Attempt({**toolbox.changes, **rest}, Transcript(reply=steps.reply, calls=calls))


class Noop:
    """Does nothing."""

    name = "noop"
    sha256 = digest(name)

    def attempt(self, assignment: Assignment) -> Attempt:
        return Attempt()
