"""`fix_bits`: how surprised a model is by the true fix, after the `edit` agent's prompt.

The fix is written out as a reply, which the model reads. Only the added lines are counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from skillbench import identity
from skillbench.agents.edit.blanks import openings
from skillbench.agents.edit.places import Place
from skillbench.agents.edit.prompt import BEHAVIOUR, build_prompt
from skillbench.models.chat import Chat
from skillbench.skills.skill import Skill
from skillbench.skills.styles import Style
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees

VERSION = 2  # raise it when the figures would change; see `identity.py`
SHA256 = str(identity.behaviour("fix_bits", VERSION, BEHAVIOUR))

# The reply is cut by bytes and lines, never by tokens, so that every model is given the same.
MAX_REPLY = 1500  # bytes


@dataclass(frozen=True)
class TrueReply:
    """The true fix, written as a reply."""

    text: bytes
    added: list[range]  # the bytes of the added lines, without the line breaks around them

    def bits_per_byte(self, tokens: Sequence[tuple[bytes, float]]) -> float:
        """`tokens` are the pieces of the text, each with the model's surprise in bits.

        A token that lies only partly in an added line is shared out by bytes. White space outside
        the line takes no share, since tokenizers join a line break to the indent after it, or to
        the bracket before it, and what surprises the model is the line.
        """
        counted = {at for span in self.added for at in span}
        total, start = 0.0, 0
        for piece, bits in tokens:
            outside = bytes(byte for at, byte in enumerate(piece, start) if at not in counted)
            if inside := len(piece) - len(outside):
                total += bits * inside / (inside + len(outside.strip()))
            start += len(piece)
        return total / len(counted)


def fix_bits(
    task: MinedTask,
    trees: Trees,
    chat: Chat,
    panel: Sequence[Chat],
    skills: Sequence[Skill],
    style: Style,
    timeout: float,
) -> float | None:
    """Bits for each byte of the added lines. None if there are none, or the model has no room.

    Raises `TimeoutError` after `timeout` seconds.
    """
    prompt = build_prompt(task, trees, panel)
    reply = true_reply(prompt.excerpt.places)
    if not reply.added:
        return None
    messages = prompt.before_blanks(chat, skills, style)
    tokens = chat.surprise(messages, reply.text.decode(), timeout)
    if tokens is None or b"".join(piece for piece, _ in tokens) != reply.text:
        return None  # a tokenizer that alters the text would be judged on another fix
    return reply.bits_per_byte(tokens)


def true_reply(places: Sequence[Place]) -> TrueReply:
    """The start of the fix, in the blocks that `edit` begins."""
    text, added = b"", list[range]()
    for place, opening in zip(places, openings(places), strict=True):
        text += opening.encode(errors="replace")
        for line in (line.encode(errors="replace") for line in place.new):
            if added and len(text) + len(line) + 1 > MAX_REPLY:
                return TrueReply(text[: added[-1].stop + 1], added)
            if line.strip():
                added.append(range(len(text), len(text) + len(line)))
            text += line + b"\n"
    return TrueReply(text, added)
