"""What a miner returns for a commit, and the replay miner, which the others build on.

Replay splits a commit's change into source and tests. The task is to write that source again.
"""

from dataclasses import dataclass, field

from pygit2 import Patch

from miners import inline, messages
from miners.encoding import decode
from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.tags import type_tag
from miners.tree import Blob, Tree, changes_between


@dataclass(frozen=True)
class Candidate:
    """A change that may make a task. No test has been run on it yet."""

    commit: Commit
    base: Commit  # the change is undone on this commit's tree: `commit` itself, or HEAD for revert
    message: str  # without trailers and merge boilerplate
    source: list[str]  # this and the next two hold the changed paths
    docs: list[str]
    tests: list[str]
    selections: list[list[str]]  # sets of test modules to try, best first; an empty set means all
    size: int  # source lines added and removed
    type: str  # one of `tags.TYPES`
    renamed: dict[str, str] = field(default_factory=dict)  # path in `base` -> path in `commit`
    patch: list[str] = field(default_factory=list)  # a diff's lines, if the change was imported


@dataclass(frozen=True)
class Skipped:
    """A commit that gave no task. `reason` is a fixed phrase, so that reasons can be counted."""

    commit: str
    reason: str
    detail: str = ""
    remedy: str = ""  # empty unless the set-up is at fault
    kind: str = ""  # the kind of task that it didn't give; empty for every kind


def examine(history: History, commit: Commit) -> Candidate | Skipped:
    """The replay miner: propose `commit`'s change from its first parent."""
    if not commit.parents:
        return Skipped(commit.id, "first commit")
    if commit.parents[0] not in history:
        return Skipped(commit.id, "shallow clone ends here", "", "Run `git fetch --unshallow`.")

    old, new = history.tree(commit.parents[0]), history.tree(commit.id)
    return split(history, commit, old, new)


def split(history: History, commit: Commit, old: Tree, new: Tree) -> Candidate | Skipped:
    """Sort the change from `old` to `new` into source, docs and tests, and describe it."""
    layout = Layout(new)
    changed: dict[Role, list[str]] = {role: [] for role in Role}
    for path in changes_between(old, new):
        changed[layout.role(path)].append(path)
    source, inline_tests = _separate_inline_tests(changed[Role.SOURCE], old, new)
    docs, tests = changed[Role.DOCS], changed[Role.TEST]
    if not source:
        return Skipped(commit.id, "no source change")
    modules = [path for path in tests if path in new and layout.is_test_module(path)]
    nearby = layout.tests_using(path for path in tests if not layout.is_test_module(path))
    selections = [modules + inline_tests, [path for path in nearby if path not in modules]]
    for path in [*source, *docs, *tests]:
        if path.encode("utf-8", "replace").decode() != path:
            return Skipped(commit.id, "a changed path is not UTF-8", ascii(path))

    size = 0
    for path in source:
        before, after = _lines(path, old.get(path)), _lines(path, new.get(path))
        size += _changed_lines(before, after) or 1  # a binary file or a mode counts as a line
    message = messages.clean([commit.message, *history.branch_messages(commit)])
    return Candidate(
        commit=commit,
        base=commit,
        message=message,
        source=source,
        docs=docs,
        tests=tests + inline_tests,
        selections=list(filter(None, selections)),
        size=size,
        type=type_tag(message, source, adds_files=any(path not in old for path in source)),
    )


def _separate_inline_tests(paths: list[str], old: Tree, new: Tree) -> tuple[list[str], list[str]]:
    """The source files whose code changed, and those whose inline tests did."""
    source, tests = [], []
    for path in paths:
        if inline.has_inline_tests(path):
            old_code, old_tests = inline.split(path, old.get(path))
            new_code, new_tests = inline.split(path, new.get(path))
            if new_tests and new_tests != old_tests:
                tests.append(path)
            if path in old and path in new and old_code.strip() == new_code.strip():
                continue
        source.append(path)
    return source, tests


def _lines(path: str, blob: Blob | None) -> list[str]:
    """A file's lines without its inline tests. A binary file has none."""
    code, _ = inline.split(path, blob)
    text = decode(code, "replace")
    return [] if "\0" in text else text.splitlines()


def _changed_lines(before: list[str], after: list[str]) -> int:
    """Lines added and removed. A change of line ends alone is not counted."""
    old, new = ("".join(f"{line}\n" for line in lines).encode() for lines in (before, after))
    _, added, removed = Patch.create_from(old, new, context_lines=0).line_stats
    return added + removed
