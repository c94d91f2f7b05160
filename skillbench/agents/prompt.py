"""What the `edit` agent says to the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from skillbench.agents.excerpt import Excerpt, choose_excerpt
from skillbench.models.chat import Chat
from skillbench.models.template import Message
from skillbench.skills.skill import Skill
from skillbench.tasks.task import Task, Trees
from skillbench.text import clip, one_line

SYSTEM = "You are a careful programmer. You change a project's source code to complete a task."
# The request is repeated last: a small model otherwise tends to copy the prompt back.
REQUEST = "{statement}\n\nThe current code:\n\n{code}\n\n{how} that makes this change: {title}"
REWRITE = """\
Answer with whole functions, a unified diff or SEARCH/REPLACE blocks.
Write a new version of {}"""
PATCH = """\
Do not repeat code that stays the same. Answer with a unified diff, or with blocks like this:

path/to/file.py
<<<<<<< SEARCH
a few lines, copied exactly from the current code
=======
the lines that replace them
>>>>>>> REPLACE

Write an edit"""
REPAIR = "That did not complete the task. {}\n\nReply with a corrected edit, in the same form."

# Characters for each token of room. Counting characters keeps the choice apart from tokenizers.
CODE_SHARE, STATEMENT_SHARE = 1.25, 0.75
REWRITE_SHARE = 2  # characters for each token of reply; longer code can only be patched
SKILL_RESERVE = 0.25  # of the room, left free in every arm


@dataclass(frozen=True)
class Briefing:
    request: str
    excerpt: Excerpt


def brief(task: Task, trees: Trees, panel: Sequence[Chat]) -> Briefing:
    """The request for a task. It is fitted with no skill in view, so every arm gets the same."""
    room: float = min(chat.settings.prompt_room for chat in panel)
    while True:
        excerpt = choose_excerpt(
            trees.before, trees.after, task.origin.source, int(room * CODE_SHARE)
        )
        reply_room = min(chat.settings.max_tokens for chat in panel) * REWRITE_SHARE
        can_rewrite = excerpt.functions and len(excerpt.text) <= reply_room
        names = ", ".join(f"`{name}`" for name in excerpt.functions)
        request = REQUEST.format(
            statement=clip(task.statement.strip(), int(room * STATEMENT_SHARE)),
            code=excerpt.text,
            how=REWRITE.format(names) if can_rewrite else PATCH,
            title=one_line(task.statement.strip().partition("\n")[0]),
        )
        bare = opening(request, None)
        fits = (c.measure(bare) <= c.settings.prompt_room * (1 - SKILL_RESERVE) for c in panel)
        if all(fits) or room < 200:
            return Briefing(request, excerpt)
        room *= 0.8


def opening(request: str, skill: Skill | None) -> list[Message]:
    system = f"{SYSTEM} Follow this skill.\n\n{skill.text}" if skill else SYSTEM
    return [Message("system", system), Message("user", request)]
