"""Which rows are of the same task, where their ids don't say so."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress

import pandas as pd


def cluster_of(task_id: str, commit: str) -> str:
    """The tasks of one commit rise and fall together. Any other task is a cluster of its own."""
    return commit or f" {task_id}"


def hashes_of(rows: pd.DataFrame) -> dict[str, str]:
    """Each task's `task_sha256`, by its id."""
    return dict(rows[["task_id", "task_sha256"]].drop_duplicates().values)


def with_ids_of(known: Mapping[str, str], rows: pd.DataFrame) -> pd.DataFrame:
    """Give back the ids that a spreadsheet took for numbers or dates, as when `007` became `7`.

    `known` is like `hashes_of`. A task is recognised by its hash, or failing that, by its number.
    """
    own = hashes_of(rows)
    missing = {name: sha256 for name, sha256 in known.items() if name not in own}
    strange = {name: sha256 for name, sha256 in own.items() if name not in known}
    by_number = not (any(missing.values()) and any(strange.values()))
    old, new = (_by_unique_key(tasks, by_number) for tasks in (missing, strange))
    old_ids = {name: old[key] for key, name in new.items() if key in old}
    if not old_ids:
        return rows
    return rows.assign(task_id=rows["task_id"].map(old_ids).fillna(rows["task_id"]).astype(object))


def _by_unique_key(tasks: Mapping[str, str], by_number: bool) -> dict[Hashable, str]:
    keys = {
        name: number_in(name) if by_number else sha256 or None for name, sha256 in tasks.items()
    }
    uses = Counter(keys.values())
    return {key: name for name, key in keys.items() if key is not None and uses[key] == 1}


def number_in(task_id: str) -> float | None:
    """The number that a spreadsheet would take the id for."""
    with suppress(ValueError):
        return float(task_id.replace(",", "."))
    return None


def join_same_changes(rows: pd.DataFrame) -> tuple[pd.DataFrame, list[list[str]]]:
    """Put tasks that are the same change in one cluster, as after a rebase, and list them."""
    commits = rows.groupby("task_id")["commit"].max()
    clusters = {str(name): cluster_of(str(name), commit) for name, commit in commits.items()}
    members, twins = defaultdict(list), []
    for name, cluster in clusters.items():
        members[cluster].append(name)
    for names in _same_changes(rows):
        kept, *others = sorted({clusters[name] for name in names})
        for cluster in others:
            clusters.update(dict.fromkeys(members[cluster], kept))
            members[kept] += members.pop(cluster)
        if others:
            twins.append(names)
    return (rows.assign(commit=rows["task_id"].map(clusters)) if twins else rows), twins


def _same_changes(rows: pd.DataFrame) -> Iterator[list[str]]:
    """Tasks with the same contents, and `fix` tasks that the very same edit passed."""
    # Other agents' replies may not hold their edits.
    is_edit = (rows["model"] == "") | (rows["agent"] == "edit")
    fixes = rows[is_edit & (rows["kind"] == "fix") & (rows["outcome"] == "passed")]
    for table, column in ((rows, "task_sha256"), (fixes, "output_sha256")):
        known = table.loc[table[column] != "", [column, "task_id"]].drop_duplicates()
        if rows[column].nunique() > 1:  # one value in every row is only a placeholder
            for _, same in known[known.duplicated(column, keep=False)].groupby(column):
                yield sorted(same["task_id"])
