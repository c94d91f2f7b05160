"""The revert miner: undo an old commit's source on today's tree, by a three-way merge."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from miners import inline
from miners.candidates import Candidate, Skipped, examine
from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.tree import SYMLINK, Blob, Changes, Tree


class Conflict(Exception):
    """Later commits rewrote the same lines. The message is the file's path."""


def find(history: History, commit: Commit) -> Candidate | Skipped:
    """Propose to undo `commit`'s source change on HEAD, following files that were renamed since."""
    candidate = examine(history, commit)
    if isinstance(candidate, Skipped):
        return candidate
    head = history.commit()
    today = history.tree(head.id)
    old, new = history.tree(commit.parents[0]), history.tree(commit.id)
    test_modules = [path for selection in candidate.selections for path in selection]
    paths = [*candidate.source, *candidate.docs, *test_modules]
    gone = [path for path in paths if path in new and path not in today]
    renames = history.renames(commit.id, head.id) if gone else {}
    moved_to = {path: renames[path] for path in gone if path in renames}
    renamed = {now: then for then, now in moved_to.items()}
    layout = Layout(today)

    def followed(paths: Sequence[str]) -> list[str]:
        return [moved_to.get(path, path) for path in paths]

    source = [path for path in followed(candidate.source) if layout.role(path) is Role.SOURCE]
    try:
        changes = undo(today, old, new, source, [], renamed)
    except Conflict as conflict:
        return Skipped(commit.id, "later commits rewrote the change", f"in {conflict}")
    source = [path for path in source if changes[path] != today.get(path)]
    if not source:
        return Skipped(commit.id, "the change is already undone")
    docs = [p for p in followed(candidate.docs) if p in today and layout.role(p) is Role.DOCS]
    first_choice = candidate.selections[0] if candidate.selections else []
    own_tests = [path for path in followed(first_choice) if path in today]
    return replace(
        candidate,
        base=head,
        source=source,
        docs=docs,
        selections=[own_tests, []] if own_tests else [[]],  # last, the whole suite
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
    """The changes to `today` that undo the step from `old` to `new`, in `source` and `docs`.

    `renamed` gives the earlier path of each file that has moved. Today's inline tests are kept.
    """
    changes = {}
    for path in [*source, *docs]:
        then, ours = renamed.get(path, path), today.get(path)
        base, theirs = (inline.with_tests_of(path, tree.get(then), ours) for tree in (new, old))
        try:
            changes[path] = _merge(path, base, ours, theirs)
        except Conflict:
            if path not in docs:
                raise
            changes[path] = theirs  # the page from before the fix can't give the fix away
    return changes


def _merge(path: str, base: Blob | None, ours: Blob | None, theirs: Blob | None) -> Blob | None:
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    if not (base and ours and theirs) or SYMLINK in (base.mode, ours.mode, theirs.mode):
        raise Conflict(path)
    with tempfile.TemporaryDirectory(prefix="skillbench-") as folder:
        repo = pygit2.init_repository(folder, bare=True)
        # This outranks any merge driver that the user has set, so every machine gets one result.
        Path(folder, "info", "attributes").write_text("* merge=text\n")
        index = repo.merge_trees(_store(repo, base), _store(repo, ours), _store(repo, theirs))
        if index.conflicts is not None:
            raise Conflict(path)
        (merged,) = index
        data, mode = repo[merged.id].read_raw(), int(merged.mode)
    # In a SHA-256 repository, a new blob would have another id, and so look like a change.
    return ours if mode == ours.mode and ours.holds(data) else Blob.of(data, mode)


def _store(repo: pygit2.Repository, blob: Blob) -> pygit2.Oid:
    """Write a tree that holds only `blob`. pygit2's merge of single files takes only UTF-8."""
    builder = repo.TreeBuilder()
    builder.insert("file", repo.create_blob(blob.read()), FileMode(blob.mode))
    return builder.write()
