"""Tell when two tasks come from one change, as after a rebase or a cherry-pick."""

from collections import Counter
from collections.abc import Callable

from miners.history import History
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trees import Trees


def is_same_change(a: MinedTask, b: MinedTask, history_of: Callable[[MinedTask], History]) -> bool:
    """Whether two commits give the same task. The checks that need no git come first."""
    if a.id == b.id or _sort(a) != _sort(b) or _names(_goals(a)).isdisjoint(_names(_goals(b))):
        return False
    history, same_goals = history_of(a), _goals(a) == _goals(b)
    if same_goals and _changed_lines(history, a) == _changed_lines(history_of(b), b):
        return True
    if b.commit not in history:
        return False
    # A conflict or an amendment alters the lines, but git keeps the author and the author's date.
    one, other = history.commit(a.commit), history.commit(b.commit)
    return (
        one.author == other.author
        and (same_goals or one.message.partition("\n")[0] == other.message.partition("\n")[0])
        and history.have_diverged(one.id, other.id)
    )


def _sort(task: MinedTask) -> tuple[object, ...]:
    """One commit gives at most one task of each sort."""
    return task.kind, bool(task.origin.base), task.kind == "review" and bool(task.review.faults)


def _goals(task: MinedTask) -> set[str]:
    return set(task.structure.present if task.kind == "refactor" else task.tests.fail_to_pass)


def _names(ids: set[str]) -> set[str]:
    """Without their files, which a rebase may have moved."""
    return {name.partition("::")[2] or name for name in ids}


def _changed_lines(history: History, task: MinedTask) -> dict[str, object]:
    """The lines that the true fix adds to each file and removes, whatever is around them."""
    trees, changed = Trees.of(history, task), dict[str, object]()
    for path in task.origin.source:
        before, after = (
            Counter(map(bytes.strip, tree[path].read().splitlines() if path in tree else []))
            for tree in (trees.before, trees.after)
        )
        changed[path] = (after - before, before - after)
    return changed
