"""Decide when the `edit` agent need not wait for the rest of a reply. In any doubt, it waits."""

import ast
import builtins
import re
from contextlib import suppress

from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import EditPrompt
from skillbench.agents.edit.replies import CodeBlock, parse_reply
from skillbench.models.chat import Stop
from skillbench.outline import definitions, undefined_names

_LOOP = re.compile(r"(.{100,2000}?)\1{3}", re.DOTALL)  # the same text, four times in a row
_AFTER_FENCE = re.compile(r"(?:```|~~~) *\r?\n\s*\Z")
_MEMBER = re.compile(r"\b(?:self|cls)\.(\w+)")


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
    """Whether it has rewritten every function to change, and needs no helper that is yet to come.

    There is no telling how many hunks a patch will have, so a patch is never known to be complete.
    """
    excerpt, tree = prompt.excerpt, prompt.trees.visible
    edits = parse_reply(reply, list(excerpt.shown), cut_off=True)
    is_patch = "SEARCH" in reply or not all(isinstance(edit, CodeBlock) for edit in edits)
    if is_patch or not excerpt.functions:
        return False
    changes = Patcher(tree, excerpt, prompt.task.statement).apply(edits)
    files = ((tree[path], changes.get(path) or tree[path]) for path in excerpt.shown)
    return all(_is_rewritten(old.text(), new.text(), excerpt.functions) for old, new in files)


def _is_rewritten(old: str, new: str, functions: list[str]) -> bool:
    """Whether each of `functions` in this file has new code, and all that it uses is defined."""
    names = {found.name for found in definitions(old)}.intersection(functions)
    missing_names = undefined_names(new) - undefined_names(old) - vars(builtins).keys()
    members = {found.node.name for found in definitions(new)}.union(re.findall(r"\w+", old))
    return (
        all(_statements(new, name) - _statements(old, name) for name in names)
        and not missing_names
        and members.issuperset(_MEMBER.findall(new))
    )


def _statements(text: str, function: str) -> set[str]:
    """The first line of each statement in `function`, apart from docstrings and `...`.

    A quotation of the old code has no new ones, even if it is shortened or has comments added.
    """
    return {
        ast.unparse(node).partition("\n")[0]
        for found in definitions(text)
        if found.name == function
        for node in ast.walk(found.node)
        if isinstance(node, ast.stmt | ast.ExceptHandler)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    }
