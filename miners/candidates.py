"""Split a commit's change into its tests and its source."""

from dataclasses import dataclass, field
from difflib import SequenceMatcher

from miners import inline, messages
from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.tags import type_tag
from miners.tree import Blob, Tree, changes_between


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    base: Commit  # the one whose tree has the change in it: `commit`, or for `revert`, HEAD
    message: str
    source: list[str]
    docs: list[str]
    tests: list[str]  # the test files that it changes
    selections: list[list[str]]  # test modules to look for failures in, best first; [] is all
    size: int  # source lines added and removed
    type: str  # a tag
    quotes_fix: bool
    renamed: dict[str, str] = field(default_factory=dict)  # path in `base` -> path in `commit`
    patch: list[str] = field(default_factory=list)  # the lines of a change that has no commit


@dataclass(frozen=True)
class Skipped:
    """A commit that gave no task. `reason` is one of a few phrases; `detail` is particular."""

    commit: str
    reason: str
    detail: str = ""
    remedy: str = ""  # empty unless the set-up is at fault
    kind: str = ""  # of the task that it didn't give; empty for all


def examine(history: History, commit: Commit) -> Candidate | Skipped:
    if not commit.parents:
        return Skipped(commit.id, "first commit")
    if commit.parents[0] not in history:
        return Skipped(commit.id, "shallow clone ends here", "", "Run `git fetch --unshallow`.")

    old, new = history.tree(commit.parents[0]), history.tree(commit.id)
    return split(history, commit, old, new)


def split(history: History, commit: Commit, old: Tree, new: Tree) -> Candidate | Skipped:
    layout = Layout(new)
    changed: dict[Role, list[str]] = {role: [] for role in Role}
    for path in changes_between(old, new):
        changed[layout.role(path)].append(path)
    source, inline_tests = _part(changed[Role.SOURCE], old, new)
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
    novel: list[str] = []
    for path in source:
        before, after = _lines(path, old.get(path)), _lines(path, new.get(path))
        size += _changed_lines(before, after) or 1
        novel += {line.strip() for line in after} - {line.strip() for line in before}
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
        quotes_fix=messages.quotes_fix(message, novel),
    )


def _part(paths: list[str], old: Tree, new: Tree) -> tuple[list[str], list[str]]:
    """The source files whose code changed, and those whose inline tests did."""
    source, tests = [], []
    for path in paths:
        if inline.has_inline_tests(path):
            before, after = inline.split(path, old.get(path)), inline.split(path, new.get(path))
            if after[1] and after[1] != before[1]:
                tests.append(path)
            if path in old and path in new and before[0].strip() == after[0].strip():
                continue
        source.append(path)
    return source, tests


def _lines(path: str, blob: Blob | None) -> list[str]:
    code, _ = inline.split(path, blob)
    return [] if b"\0" in code else code.decode("utf-8-sig", "replace").splitlines()


def _changed_lines(before: list[str], after: list[str]) -> int:
    same = sum(block.size for block in SequenceMatcher(None, before, after).get_matching_blocks())
    return len(before) + len(after) - 2 * same
