"""The revert miner: undo an old commit's source on today's tree, by a three-way merge."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from miners import inline
from miners.candidates import Candidate, Skipped, examine
from miners.git import Git, GitError
from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.tree import SYMLINK, Blob, Changes, Tree


class Conflict(Exception):
    """Later commits rewrote the same lines. The message is the file's path."""


def find(history: History, commit: Commit) -> Candidate | Skipped:
    """Propose to undo `commit`'s source change on HEAD."""
    found = examine(history, commit)
    return found if isinstance(found, Skipped) else onto(history, found, history.commit())


def onto(history: History, candidate: Candidate, head: Commit) -> Candidate | Skipped:
    """`candidate`, as a change to undo on `head`."""
    commit, today = candidate.commit, history.tree(head.id)
    old, new = history.tree(commit.parents[0]), history.tree(commit.id)
    paths = [*candidate.source, *candidate.docs, *(p for s in candidate.selections for p in s)]
    gone = [path for path in paths if path in new and path not in today]
    moves = history.renames(commit.id, head.id) if gone else {}
    moves = {path: moves[path] for path in gone if path in moves}
    renamed = {now: then for then, now in moves.items()}
    layout = Layout(today)

    def now(paths: Sequence[str], *roles: Role) -> list[str]:
        return [p for p in (moves.get(p, p) for p in paths) if not roles or layout.role(p) in roles]

    source = now(candidate.source, Role.SOURCE)
    try:
        changes = undo(today, old, new, source, [], renamed)
    except Conflict as conflict:
        return Skipped(commit.id, "later commits rewrote the change", f"in {conflict}")
    source = [path for path in source if changes[path] != today.get(path)]
    if not source:
        return Skipped(commit.id, "the change is already undone")
    docs = [path for path in now(candidate.docs, Role.DOCS) if path in today]
    own = [path for path in now(next(iter(candidate.selections), [])) if path in today]
    return replace(
        candidate,
        base=head,
        source=source,
        docs=docs,
        selections=[own, []] if own else [[]],
        renamed={path: renamed[path] for path in [*source, *docs] if path in renamed},
    )


def undo(
    today: Tree,
    old: Tree,
    new: Tree,
    source: Sequence[str],
    docs: Sequence[str],
    renamed: Mapping[str, str],
) -> Changes:
    """The changes to `today` that undo, in these paths, the step from `old` to `new`."""
    changes = {}
    for path in [*source, *docs]:
        then, ours = renamed.get(path, path), today.get(path)
        base, theirs = (inline.with_tests_of(path, tree.get(then), ours) for tree in (new, old))
        try:
            changes[path] = _merge(path, base, ours, theirs)
        except Conflict:
            if path not in docs:
                raise
            changes[path] = theirs  # older still, so it can't describe the fix either
    return changes


def _merge(path: str, base: Blob | None, ours: Blob | None, theirs: Blob | None) -> Blob | None:
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    if not (base and ours and theirs) or SYMLINK in (base.mode, ours.mode, theirs.mode):
        raise Conflict(path)
    with tempfile.TemporaryDirectory(prefix="skillbench-") as folder:
        sides = {"ours": ours, "base": base, "theirs": theirs}
        for name, blob in sides.items():
            Path(folder, name).write_bytes(blob.read())
        git = Git(Path(folder), {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"})
        try:
            data = git.run("merge-file", "--stdout", *sides)
        except GitError as error:
            raise Conflict(path) from error
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    return ours if mode == ours.mode and ours.holds(data) else Blob.of(data, mode)
