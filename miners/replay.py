"""The replay miner: a commit's tests on top of its first parent's source."""

from dataclasses import dataclass
from difflib import SequenceMatcher

from miners import messages
from miners.history import Commit, History
from miners.layout import Layout, Role
from miners.tree import Blob, changes_between


@dataclass(frozen=True)
class Candidate:
    commit: Commit
    message: str
    source: list[str]
    docs: list[str]
    test_modules: list[str]
    size: int  # source lines added and removed
    quotes_fix: bool


@dataclass(frozen=True)
class Skipped:
    """A commit that gave no task. `reason` is one of a few phrases; `detail` is particular."""

    commit: str
    reason: str
    detail: str = ""


def examine(history: History, commit: Commit) -> Candidate | Skipped:
    if not commit.parents or commit.parents[0] not in history:
        if history.is_shallow:
            return Skipped(commit.id, "shallow clone ends here", "run `git fetch --unshallow`")
        return Skipped(commit.id, "first commit")

    old, new = history.tree(commit.parents[0]), history.tree(commit.id)
    layout = Layout(new)
    changed: dict[Role, list[str]] = {role: [] for role in Role}
    for path in changes_between(old, new):
        changed[layout.role(path)].append(path)
    source, docs = changed[Role.SOURCE], changed[Role.DOCS]
    if not source:
        return Skipped(commit.id, "no source change")
    if not changed[Role.TEST]:
        return Skipped(commit.id, "no test change")
    test_modules = layout.tests_for(changed[Role.TEST])
    if not test_modules:
        return Skipped(commit.id, "no test left to run")
    for path in [*source, *docs, *test_modules]:
        if path.encode("utf-8", "replace").decode() != path:
            return Skipped(commit.id, "a changed path is not UTF-8", ascii(path))

    size = 0
    novel: list[str] = []
    for path in source:
        before, after = _lines(old.get(path)), _lines(new.get(path))
        size += _changed_lines(before, after) or 1
        novel += {line.strip() for line in after} - {line.strip() for line in before}
    message = messages.clean([commit.message, *history.branch_messages(commit)])
    quotes_fix = messages.quotes_fix(message, novel)
    return Candidate(commit, message, source, docs, test_modules, size, quotes_fix)


def _lines(blob: Blob | None) -> list[str]:
    return [] if blob is None or b"\0" in blob.read() else blob.text().splitlines()


def _changed_lines(before: list[str], after: list[str]) -> int:
    same = sum(block.size for block in SequenceMatcher(None, before, after).get_matching_blocks())
    return len(before) + len(after) - 2 * same
