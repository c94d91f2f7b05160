"""What the `edit` agent says to the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from miners import inline
from miners.tree import Tree
from skillbench import identity
from skillbench.agents.edit import blanks
from skillbench.agents.edit.excerpt import Excerpt, choose_excerpt
from skillbench.agents.edit.new_test import request_for_a_test
from skillbench.agents.edit.places import Place
from skillbench.models.chat import Chat, Filler
from skillbench.models.lock import Settings
from skillbench.models.template import Message
from skillbench.skills.skill import Skill
from skillbench.skills.styles import PLAIN, Style
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees
from skillbench.text import clip, fenced

SYSTEM = "You are a careful programmer. You change a project's source code to complete a task."
REQUEST = "{statement}\n\n{code}"
# For a model whose reply we can't begin, this marks the same places.
WHERE = """\
Change the code at these places, where `-` marks a line to replace:

{}

Answer with a unified diff, and nothing else."""
REPAIR = "That did not complete the task. {}\n\nReply with a corrected edit, in the same form."

# Raise this when `edit` shows other code, or reads a reply differently. See `identity.py`.
VERSION = 2
BEHAVIOUR = identity.behaviour("edit", VERSION, SYSTEM, REQUEST, WHERE, REPAIR, *blanks.PROMPTS)

# Sizes are set in characters, so that what is shown doesn't depend on a tokenizer.
CODE_SHARE = 1.25  # characters of code, for each token of room in the prompt
STATEMENT_SHARE = 0.75  # the same for the statement
SKILL_RESERVE = 0.25  # the share of the prompt's room that every arm leaves free for skills
MIN_ROOM = 200  # tokens, below which the prompt is not shrunk any further


@dataclass(frozen=True)
class EditPrompt:
    """The part of a task's prompt that is the same in every arm, and what it was made from."""

    task: MinedTask
    trees: Trees
    request: str  # the statement and the code
    ask: str  # what to write. It comes last, or a small model tends to copy the prompt back
    excerpt: Excerpt

    def messages(
        self, chat: Chat, skills: Sequence[Skill] = (), style: Style = PLAIN
    ) -> list[Message]:
        """One arm's opening messages, with its skills where the pin of `chat` puts them."""
        if self.is_begun_for(chat):
            return self.before_blanks(chat, skills, style)
        return opening(self.request, skills, style, self.ask, chat.settings.skill_in)

    def before_blanks(
        self, chat: Chat, skills: Sequence[Skill] = (), style: Style = PLAIN
    ) -> list[Message]:
        """The messages that a begun reply answers."""
        ask = blanks.ask(self.excerpt.places)
        return opening(self.request_and_places, skills, style, ask, chat.settings.skill_in)

    @property
    def request_and_places(self) -> str:
        return f"{self.request}\n\n{blanks.where(self.excerpt.places)}"

    def is_begun_for(self, chat: Chat) -> bool:
        """Whether the reply is written for the model, but for the new lines."""
        return can_begin_replies(chat) and self.task.kind != "test" and bool(self.excerpt.places)


def can_begin_replies(chat: Chat) -> bool:
    return isinstance(chat, Filler) and allows_begun_replies(chat.settings)


def allows_begun_replies(settings: Settings) -> bool:
    return settings.stop_early and not settings.thinking


def build_prompt(
    task: MinedTask, trees: Trees, panel: Sequence[Chat], supposed_room: int = 0
) -> EditPrompt:
    """Shrink the code and the statement until every model in `panel` has room left for skills.

    With `supposed_room`, it is the most that models with that much room would be shown.
    """
    if task.kind == "review":  # the statement holds the diff, and none of it can be cut
        return EditPrompt(task, trees, task.statement.strip(), "", Excerpt("", {}, [], [], True))
    room: float = supposed_room or min(chat.settings.prompt_room for chat in panel)
    fixed = _fixed_source(trees)
    while True:
        excerpt = choose_excerpt(trees.visible, fixed, task.origin.source, int(room * CODE_SHARE))
        statement = clip(task.statement.strip(), int(room * STATEMENT_SHARE))
        request = REQUEST.format(statement=statement, code=excerpt.text)
        ask = _ask(task, trees, excerpt)
        bare = opening(request, ask=ask)
        fits = all(c.measure(bare) <= c.settings.prompt_room * (1 - SKILL_RESERVE) for c in panel)
        if fits or supposed_room or room < MIN_ROOM:
            return EditPrompt(task, trees, request, ask, excerpt)
        room *= 0.8


def _fixed_source(trees: Trees) -> Tree:
    """The files after the true fix, but with their old inline tests: the model is to write none."""
    return {
        path: inline.with_tests_of(path, blob, trees.visible.get(path)) or blob
        for path, blob in trees.fix.items()
        if blob
    }


def _ask(task: MinedTask, trees: Trees, excerpt: Excerpt) -> str:
    if task.kind == "test":
        return request_for_a_test(task, trees)
    return WHERE.format(fenced("".join(hunks(excerpt.places)), "diff"))


def hunks(places: Sequence[Place]) -> Iterator[str]:
    """Each place as a hunk with no added lines. Its line number tells equal lines apart."""
    path = None
    for place in places:
        lines = [f"--- {place.path}", f"+++ {place.path}"] if place.path != path else []
        start = place.span.start - len(place.above) + bool(place.above or place.old)
        lines.append(f"@@ -{start} +{start} @@")
        lines += [*(f" {line}" for line in place.above), *(f"-{line}" for line in place.old)]
        yield "".join(f"{line}\n" for line in lines)
        path = place.path


def opening(
    request: str,
    skills: Sequence[Skill] = (),
    style: Style = PLAIN,
    ask: str = "",
    skill_in: str = "user",
) -> list[Message]:
    """The system's and the user's message.

    Skills in the user's message come after the request, so that all arms' prompts start the same
    and the engine reads that start only once.
    """
    follow = {0: "", 1: "Follow this skill."}.get(len(skills), "Follow these skills.")
    texts = [skill.text for skill in skills]
    if skill_in == "system":
        system, user = [style.prose(f"{SYSTEM} {follow}".strip()), *texts], [request, ask]
    else:
        system, user = [style.prose(SYSTEM)], [request, follow, *texts, ask]
    framed = style.frame("\n\n".join(filter(None, user)))
    return [Message("system", "\n\n".join(system)), Message("user", framed)]
