"""Tell when two tasks come from one change, as after a rebase, a cherry-pick or a squash."""

import re
from collections import Counter
from collections.abc import Callable

from miners.history import History
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees


def is_same_change(a: MinedTask, b: MinedTask, history_of: Callable[[MinedTask], History]) -> bool:
    """Whether two commits give the same task. The checks that need no git come first."""
    if not _share_a_goal(a, b):
        return False
    history, same_goals = history_of(a), _goals(a) == _goals(b)
    is_alike = same_goals and set(a.origin.source) == set(b.origin.source)
    if is_alike and _changed_lines(history, a) == _changed_lines(history_of(b), b):
        return True
    if b.commit not in history:
        return False
    if same_goals and overlap(a, b, history_of):
        return True
    # A conflict or an amendment alters the lines, but git keeps the author and the author's date.
    one, other = history.commit(a.commit), history.commit(b.commit)
    return (
        one.author == other.author
        and (same_goals or one.message.partition("\n")[0] == other.message.partition("\n")[0])
        and history.have_diverged(one.id, other.id)
    )


def overlap(a: MinedTask, b: MinedTask, history_of: Callable[[MinedTask], History]) -> bool:
    """Whether two branches change a line alike for one goal, as a commit and its squash do."""
    if not _share_a_goal(a, b) or b.commit not in (history := history_of(a)):
        return False
    if not history.have_diverged(a.commit, b.commit):
        return False
    shared = _changed_lines(history, a) & _changed_lines(history_of(b), b)
    return any(re.search(rb"\w", line) for _, _, line in shared)


def _share_a_goal(a: MinedTask, b: MinedTask) -> bool:
    if a.origin.mutation or b.origin.mutation:  # which is no commit's change
        return False
    return a.id != b.id and _sort(a) == _sort(b) and bool(_names(_goals(a)) & _names(_goals(b)))


def _sort(task: MinedTask) -> tuple[object, ...]:
    """One commit gives at most one task of each sort."""
    return task.kind, bool(task.origin.base), task.kind == "review" and bool(task.review.faults)


def _goals(task: MinedTask) -> set[str]:
    return set(task.structure.present if task.kind == "refactor" else task.tests.fail_to_pass)


def _names(ids: set[str]) -> set[str]:
    """Without their files, which a rebase may have moved."""
    return {name.partition("::")[2] or name for name in ids}


def _changed_lines(history: History, task: MinedTask) -> Counter[tuple[str, str, bytes]]:
    """The lines that the true fix adds to each file and removes, whatever is around them."""
    trees, changed = Trees.of(history, task), Counter[tuple[str, str, bytes]]()
    for path in task.origin.source:
        before, after = (
            Counter(map(bytes.strip, tree[path].read().splitlines() if path in tree else []))
            for tree in (trees.before, trees.after)
        )
        for sign, lines in (("+", after - before), ("-", before - after)):
            changed.update({(path, sign, line): n for line, n in lines.items()})
    return changed
