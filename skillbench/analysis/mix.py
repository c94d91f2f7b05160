"""The sorts of task that a result rests on: mutants, commits and others."""

from collections import Counter
from collections.abc import Iterable, Mapping

from skillbench.text import count

MUTANT, COMMIT, IMPORTED, OTHER = "mutant", "commit", "imported task", "task"


def sort_of(miner: str) -> str:
    """A singular noun. A hand-written task has no miner, nor has any in a CSV that doesn't say."""
    return {"mutate": MUTANT, "import": IMPORTED, "": OTHER}.get(miner, COMMIT)


def mix_of(miners: Iterable[str]) -> dict[str, int]:
    """How many tasks there are of each sort, the commonest first."""
    sorts = Counter(map(sort_of, miners))
    return dict(sorted(sorts.items(), key=lambda item: (-item[1], item[0])))


def plural(sort: str) -> str:
    """For use beside other sorts."""
    return f"other {sort}s" if sort == OTHER else f"{sort}s"


def mix_text(mix: Mapping[str, int]) -> str:
    """As in "78 mutants, 4 commits and 2 other tasks"."""
    parts = [count(tasks, sort) for sort, tasks in mix.items() if sort != OTHER]
    if OTHER in mix or not parts:
        parts.append(count(mix.get(OTHER, 0), f"other {OTHER}" if parts else OTHER))
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
