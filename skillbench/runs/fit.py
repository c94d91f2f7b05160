"""Whether each arm's skills fit in its model's context. One that doesn't would seem to hurt."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from skillbench.agents.edit.agent import EditAgent
from skillbench.agents.edit.prompt import SKILL_RESERVE, build_prompt, opening
from skillbench.errors import SkillbenchError, TrialError
from skillbench.models.template import Message
from skillbench.runs.arms import Arm
from skillbench.runs.run import Run
from skillbench.skills import catalog
from skillbench.skills.sets import SkillSet
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees

STEP_TOKENS = 512  # the least that an agent with tools needs for one call and its result


def require_room_for_skills(run: Run, arms: Sequence[Arm]) -> None:
    """Refuses the run if a skill would make some task's prompt too long."""
    trees_of = cache(lambda index: run.setup(run.tasks[index]).trees())
    needs = [
        (room, arm)
        for arm in arms
        if arm.solver.model and arm.skill_set.skills
        for room in (
            _edit_rooms(arm, run.tasks, trees_of)
            if isinstance(arm.agent, EditAgent)
            else _loop_rooms(arm, run)
        )
    ]
    if needs:
        room, arm = max(needs, key=lambda need: need[0])
        assert arm.solver.model is not None
        settings = arm.solver.model.chat.settings
        context = math.ceil((room + settings.context - settings.prompt_room) / 1024) * 1024
        raise SkillbenchError(
            f"The skill {arm.skill_set.label} is too long for the context of "
            f"{arm.solver.model.name}, which is {settings.context:,} tokens. "
            f"Give --context {context}, or shorten the skill."
        )


def _edit_rooms(arm: Arm, tasks: Sequence[Task], trees_of: Callable[[int], Trees]) -> Iterator[int]:
    """The room that the prompt needs, for each task on which the skills take it past the limit."""
    assert arm.solver.model is not None
    chat, skills = arm.solver.model.chat, arm.skill_set.skills
    panel, room = [other.chat for other in arm.solver.panel], chat.settings.prompt_room
    # Rendering raises if the template would lose any of a skill's text.
    size = chat.measure(opening("?", skills)) - chat.measure(opening("?"))
    enough = math.ceil(size / SKILL_RESERVE)  # every prompt leaves that share of its room free
    for index, task in enumerate(tasks):
        if isinstance(task, MinedTask) and (enough > room or task.kind == "review"):
            with suppress(TrialError):  # its trials will say what is wrong with the task
                prompt = build_prompt(task, trees_of(index), panel)
                if room < chat.measure(prompt.messages(chat, skills)) <= room + size:
                    # With more room, the prompt may show more code.
                    fuller = build_prompt(task, trees_of(index), panel, max(enough, room))
                    yield chat.measure(fuller.messages(chat, skills))


def _loop_rooms(arm: Arm, run: Run) -> Iterator[int]:
    """The same for an agent with tools. A harness adds a prompt of its own, which we can't know."""
    assert arm.solver.model is not None
    chat, count = arm.solver.model.chat, cache(arm.solver.model.count)
    room = chat.settings.prompt_room

    def size(task: Task, skill_set: SkillSet) -> int:
        system = "\n\n".join([arm.solver.system_prompt, *catalog.briefing(skill_set)])
        # `triggers`, the one run with no control, asks only whether a skill is loaded.
        loaded = skill_set.on_demand if run.options.control else []
        longest = max((count(catalog.content(skill)) for skill in loaded), default=0)
        return chat.measure([Message("system", system), Message("user", task.statement)]) + longest

    for task in filter(arm.takes, run.tasks):
        bare, full = size(task, SkillSet()), size(task, arm.skill_set.for_task(task))
        # A short skill is not to blame if the task alone leaves no room to work in.
        if bare <= room < (needed := full + min(STEP_TOKENS, full - bare)):
            yield needed
