"""Which rows are of the same task, where their ids don't say so."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress

import pandas as pd

ORIGIN = ["task_id", "miner", "cluster", "commit"]


def origins_of(rows: pd.DataFrame) -> pd.DataFrame:
    """Each task's `miner` and `cluster`, by its id. The tasks of a cluster rise and fall together.

    Where no row names a task's cluster, that is its commit, or failing that, the task alone.
    """
    known = rows[ORIGIN].drop_duplicates().set_index("task_id")
    tasks = known.where(known != "").groupby("task_id").first()
    clusters = tasks["cluster"].combine_first(tasks["commit"])
    alone = " " + tasks.index.to_series()
    return pd.DataFrame({"miner": tasks["miner"].fillna(""), "cluster": clusters.fillna(alone)})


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
    clusters = {str(name): cluster for name, cluster in origins_of(rows)["cluster"].items()}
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
    return (rows.assign(cluster=rows["task_id"].map(clusters)) if twins else rows), twins


def _same_changes(rows: pd.DataFrame) -> Iterator[list[str]]:
    """Tasks with the same contents, and `fix` tasks that the very same edit passed."""
    fixes = rows[(rows["kind"] == "fix") & (rows["outcome"] == "passed")]
    # A reply may be just `return False`. Only in CSVs that name no miner does it quote its place.
    is_edit = (fixes["model"] == "") | (fixes["agent"] == "edit")
    quoting = fixes[is_edit & (fixes["miner"] == "")]
    tables = {"task_sha256": rows, "edit_sha256": fixes, "output_sha256": quoting}
    for column, table in tables.items():
        known = table.loc[table[column] != "", [column, "task_id"]].drop_duplicates()
        if rows[column].nunique() > 1:  # one value in every row is only a placeholder
            for _, same in known[known.duplicated(column, keep=False)].groupby(column):
                yield sorted(same["task_id"])
