"""Decide when the `edit` agent need not wait for the rest of a reply. In any doubt, it waits."""

import re
from contextlib import suppress

from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import EditPrompt
from skillbench.agents.edit.replies import CodeBlock, Diff, parse_reply
from skillbench.models.chat import Stop

_LOOP = re.compile(r"(.{100,2000}?)\1{3}", re.DOTALL)  # the same text, four times in a row
_AFTER_FENCE = re.compile(r"(?:```|~~~) *\r?\n\s*\Z")


def reason_to_stop(prompt: EditPrompt, reply: str) -> Stop | None:
    """`reply` is what the model has written so far."""
    if _ends_in_a_loop(reply, prompt):
        return "loop"
    if prompt.task.kind != "test" and _AFTER_FENCE.search(reply[-40:]):
        with suppress(Exception):  # a faulty reply is reported once it has ended
            return "end" if _is_complete(reply, prompt) else None
    return None


def _ends_in_a_loop(reply: str, prompt: EditPrompt) -> bool:
    """Repetition that is also in the prompt, such as a table, is being copied and is no loop."""
    loop = _LOOP.match(reply[::-1])  # reversed, so that only its end is tried
    if loop is None:
        return False
    repeated = loop[0][::-1]
    return "".join(repeated.split()) not in "".join(prompt.request.split())


def _is_complete(reply: str, prompt: EditPrompt) -> bool:
    """Whether the reply has changed every place. One that only quotes the code has not."""
    excerpt, tree = prompt.excerpt, prompt.trees.visible
    edits = parse_reply(reply, excerpt.paths, cut_off=True)
    if not edits or isinstance(edits[-1], CodeBlock):
        return False  # a whole function may be followed by a helper that it needs
    changes = Patcher(tree, excerpt, prompt.task.statement).apply(edits)
    hunks = sum(
        len(e.hunks) if isinstance(e, Diff) else not isinstance(e, CodeBlock) for e in edits
    )
    return hunks >= len(excerpt.places) > 0 and changes.keys() >= {p.path for p in excerpt.places}
