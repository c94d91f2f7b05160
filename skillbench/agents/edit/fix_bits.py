"""`fix_bits`: how surprised a model is by the true fix, after the `edit` agent's prompt.

The fix is written out as a reply, which the model reads. Only the added lines are counted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from miners import inline
from skillbench import identity
from skillbench.agents.document import Document
from skillbench.agents.edit.excerpt import is_text
from skillbench.agents.edit.prompt import BEHAVIOUR, build_prompt
from skillbench.diffs import opcodes
from skillbench.models.chat import Chat
from skillbench.skills.skill import Skill
from skillbench.skills.styles import Style
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees

VERSION = 1  # raise it when the figures would change; see `identity.py`
SHA256 = str(identity.behaviour("fix_bits", VERSION, BEHAVIOUR))

# The reply is cut by bytes and lines, never by tokens, so that every model is given the same.
MAX_REPLY = 1500  # bytes
MAX_REMOVED = 8  # removed lines that one block quotes
MAX_CONTEXT = 3  # unchanged lines that it quotes above them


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
    reply = true_reply(task, trees)
    if not reply.added:
        return None
    messages = build_prompt(task, trees, panel).messages(chat, skills, style)
    tokens = chat.surprise(messages, reply.text.decode(), timeout)
    if tokens is None or b"".join(piece for piece, _ in tokens) != reply.text:
        return None  # a tokenizer that alters the text would be judged on another fix
    return reply.bits_per_byte(tokens)


def true_reply(task: MinedTask, trees: Trees) -> TrueReply:
    """The start of the fix as SEARCH/REPLACE blocks, which every `edit` prompt allows.

    Changes that only remove lines are left out, since they have no bytes to count.
    """
    text, added = b"", []
    for head, whole, tail in _blocks(task, trees):
        head = text + b"\n\n" + head if text else head
        room = max(MAX_REPLY - len(head) - len(tail), 0)
        new = whole if len(whole) <= room else whole[: room + 1].rpartition(b"\n")[0]
        if new.strip():
            blanks = len(new) - len(new.lstrip(b"\n"))
            added.append(range(len(head) + blanks, len(head) + len(new.rstrip(b"\n"))))
            text = head + new + tail
        if added and new != whole:  # the reply is full
            break
    return TrueReply(text, added)


def _blocks(task: MinedTask, trees: Trees) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each SEARCH/REPLACE block, in three parts, of which the second is the added lines.

    Unchanged lines above or below the change say where it goes.
    """
    for path in task.origin.source:
        before, after = trees.visible.get(path), trees.fix.get(path)
        if not (after and is_text(after)) or (before and not is_text(before)):
            continue
        after = inline.with_tests_of(path, after, before) or after
        old, new = (Document(blob.read() if blob else b"").lines for blob in (before, after))
        unchanged: list[str] = []
        for tag, start, stop, first, last in opcodes(old, new):
            if tag in ("replace", "insert"):
                removed = old[start:stop][:MAX_REMOVED]
                above = _context_above(old, unchanged, removed)
                is_placed = any(map(str.strip, [*above, *removed]))
                below = [] if is_placed else old[stop : stop + 1]
                head = [path, "<<<<<<< SEARCH", *above, *removed, *below, "=======", *above, ""]
                yield _lines(head), _lines(new[first:last]), _lines(["", *below, ">>>>>>> REPLACE"])
            unchanged = old[start:stop] if tag == "equal" else []


def _context_above(file: list[str], unchanged: list[str], removed: list[str]) -> list[str]:
    """As few of the `unchanged` lines above `removed` as make it unique in the file."""
    above: list[str] = []
    for line in reversed(unchanged[-MAX_CONTEXT:]):
        wanted = [*above, *removed]
        places = sum(file[at : at + len(wanted)] == wanted for at in range(len(file)))
        if places == 1 and any(map(str.strip, wanted)):
            break
        above.insert(0, line)
    return above


def _lines(lines: list[str]) -> bytes:
    return "\n".join(lines).encode(errors="replace")
