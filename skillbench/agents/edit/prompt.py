"""What the `edit` agent says to the model."""

from collections.abc import Sequence
from dataclasses import dataclass

from miners import inline
from miners.tree import Tree
from skillbench import identity
from skillbench.agents.edit.excerpt import Excerpt, choose_excerpt
from skillbench.agents.edit.new_test import request_for_a_test
from skillbench.models.chat import Chat
from skillbench.models.template import Message
from skillbench.skills.skill import Skill
from skillbench.skills.styles import PLAIN, Style
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip, one_line

SYSTEM = "You are a careful programmer. You change a project's source code to complete a task."
REQUEST = "{statement}\n\nThe current code:\n\n{code}"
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

# Raise this when `edit` shows other code, or reads a reply differently. See `identity.py`.
VERSION = 1
BEHAVIOUR = identity.behaviour("edit", VERSION, SYSTEM, REQUEST, REWRITE, PATCH, REPAIR)

# Characters for each token of room. Counting characters keeps the choice apart from tokenizers.
CODE_SHARE, STATEMENT_SHARE = 1.25, 0.75
REWRITE_SHARE = 2  # characters for each token of reply; longer code can only be patched
SKILL_RESERVE = 0.25  # of the room, left free in every arm


@dataclass(frozen=True)
class Briefing:
    task: MinedTask
    trees: Trees
    request: str  # the statement and the code
    ask: str  # said last: a small model otherwise tends to copy the prompt back
    excerpt: Excerpt

    def messages(
        self, chat: Chat, skills: Sequence[Skill] = (), style: Style = PLAIN
    ) -> list[Message]:
        """An arm's opening messages, laid out as the pin of `chat` says."""
        return opening(self.request, skills, style, self.ask, chat.settings.skill_in)


def brief(task: MinedTask, trees: Trees, panel: Sequence[Chat]) -> Briefing:
    """The request for a task. It is fitted with no skill in view, so every arm gets the same."""
    if task.kind == "review":  # the statement holds the diff, and none of it can be cut
        return Briefing(task, trees, task.statement.strip(), "", Excerpt("", {}, [], [], True))
    room: float = min(chat.settings.prompt_room for chat in panel)
    reply_room = min(chat.settings.max_tokens for chat in panel) * REWRITE_SHARE
    while True:
        excerpt = choose_excerpt(
            trees.visible, _fixed(trees), task.origin.source, int(room * CODE_SHARE)
        )
        statement = clip(task.statement.strip(), int(room * STATEMENT_SHARE))
        request = REQUEST.format(statement=statement, code=excerpt.text)
        ask = _ask(task, trees, excerpt, reply_room)
        bare = opening(request, ask=ask)
        fits = (c.measure(bare) <= c.settings.prompt_room * (1 - SKILL_RESERVE) for c in panel)
        if all(fits) or room < 200:
            return Briefing(task, trees, request, ask, excerpt)
        room *= 0.8


def _fixed(trees: Trees) -> Tree:
    """The true change, without any to inline tests: those are not for the model to make."""
    return {
        path: inline.with_tests_of(path, blob, trees.visible.get(path)) or blob
        for path, blob in trees.fix.items()
        if blob
    }


def _ask(task: MinedTask, trees: Trees, excerpt: Excerpt, reply_room: int) -> str:
    if task.kind == "test":
        return request_for_a_test(task, trees)
    can_rewrite = excerpt.functions and len(excerpt.text) <= reply_room
    names = ", ".join(f"`{name}`" for name in excerpt.functions)
    title = one_line(task.statement.strip().partition("\n")[0])
    return f"{REWRITE.format(names) if can_rewrite else PATCH} that makes this change: {title}"


def opening(
    request: str,
    skills: Sequence[Skill] = (),
    style: Style = PLAIN,
    ask: str = "",
    skill_in: str = "user",
) -> list[Message]:
    """Skills in the user's message follow the request, so that every arm starts the same."""
    follow = "Follow these skills." if skills[1:] else "Follow this skill." if skills else ""
    texts = [skill.text for skill in skills]
    if skill_in == "system":
        system, user = [style.prose(f"{SYSTEM} {follow}".strip()), *texts], [request, ask]
    else:
        system, user = [style.prose(SYSTEM)], [request, follow, *texts, ask]
    framed = style.frame("\n\n".join(filter(None, user)))
    return [Message("system", "\n\n".join(system)), Message("user", framed)]
