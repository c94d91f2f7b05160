"""When the `edit` agent need not wait for the rest of a reply. In any doubt, it waits."""

import ast
import builtins
import re
from contextlib import suppress

from skillbench.agents.edit.patching import Patcher
from skillbench.agents.edit.prompt import Briefing
from skillbench.agents.edit.replies import Code, parse_reply
from skillbench.models.chat import Stop
from skillbench.outline import definitions, undefined_names

_LOOP = re.compile(r"(.{100,2000}?)\1{3}", re.DOTALL)  # four laps, or more of a shorter stretch
_AFTER_FENCE = re.compile(r"(?:```|~~~) *\r?\n\s*\Z")
_MEMBER = re.compile(r"\b(?:self|cls)\.(\w+)")


def reason_to_stop(briefing: Briefing, reply: str) -> Stop | None:
    if (loop := _LOOP.match(reply[::-1])) and _is_invented(loop[0][::-1], briefing):
        return "loop"
    if briefing.task.kind != "test" and _AFTER_FENCE.search(reply[-40:]):
        with suppress(Exception):  # whatever is wrong with it is reported once it has ended
            return "end" if _is_whole(reply, briefing) else None
    return None


def _is_invented(repetition: str, briefing: Briefing) -> bool:
    """Code that repeats itself, such as a table, may be copied faithfully."""
    return "".join(repetition.split()) not in "".join(briefing.request.split())


def _is_whole(reply: str, briefing: Briefing) -> bool:
    """Whether it has rewritten every function to change, and needs no helper that is yet to come.

    There is no telling how many blocks a patch has, so one is never whole.
    """
    excerpt, tree = briefing.excerpt, briefing.trees.visible
    edits = parse_reply(reply, list(excerpt.shown), cut_off=True)
    if not excerpt.functions or "SEARCH" in reply or not all(isinstance(e, Code) for e in edits):
        return False
    changes = Patcher(tree, excerpt, briefing.task.statement).apply(edits)
    files = ((tree[path], changes.get(path) or tree[path]) for path in excerpt.shown)
    return all(_is_rewritten(old.text(), new.text(), excerpt.functions) for old, new in files)


def _is_rewritten(old: str, new: str, functions: list[str]) -> bool:
    names = {found.name for found in definitions(old)}.intersection(functions)
    unbound = undefined_names(new) - undefined_names(old) - vars(builtins).keys()
    members = {found.node.name for found in definitions(new)}.union(re.findall(r"\w+", old))
    return (
        all(_statements(new, name) - _statements(old, name) for name in names)
        and not unbound
        and members.issuperset(_MEMBER.findall(new))
    )


def _statements(text: str, function: str) -> set[str]:
    """The first line of each. A quotation adds none, even if it is shortened or annotated."""
    return {
        ast.unparse(node).partition("\n")[0]
        for found in definitions(text)
        if found.name == function
        for node in ast.walk(found.node)
        if isinstance(node, ast.stmt | ast.ExceptHandler)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    }
