"""The `artifact` oracle's keys that look at the diff.

A limit or a ban makes no check of an empty diff, so that doing nothing isn't taken for obeying it.
"""

import re
from collections.abc import Iterator, Sequence

from miners.tree import SYMLINK, Blob
from skillbench.diffs import opcodes
from skillbench.oracles.base import check_that
from skillbench.oracles.written.paths import Paths
from skillbench.outline import split_lines
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.trace import Check
from skillbench.text import count, some


def check_changes(oracle: ArtifactOracle, paths: Paths) -> Iterator[Check]:
    changed = sorted(paths.changes)
    if oracle.touches is not None:
        yield _touches(oracle.touches, paths)
    for glob in oracle.untouched:
        found = paths.under(changed, glob)
        yield check_that(f"untouched {glob}", not found, f"found {', '.join(found[:5])}")
    for glob in oracle.changes:
        yield check_that(f"changes {glob}", bool(paths.under(changed, glob)), "no such file did")
    if oracle.only_changes and (kept := paths.kept(changed)):
        others = sorted(set(kept).difference(paths.under(kept, *oracle.only_changes)))
        name = f"only changes {', '.join(oracle.only_changes)}"
        yield check_that(name, not others, f"{some(others)} changed too")
    if oracle.reads_added_lines:
        yield from _added(oracle, paths)
    if (most := oracle.max_diff_lines) and (kept := paths.kept(changed)):
        size = sum(len(old) + len(new) for path in kept for old, new in _hunks(paths, path))
        yield check_that(f"changes at most {count(most, 'line')}", size <= most, f"{size} did")


def _touches(globs: Sequence[str], paths: Paths) -> Check:
    changed = sorted(paths.changes)
    problems = [f"{glob} is unchanged" for glob in globs if not paths.under(changed, glob)]
    problems += [f"{path} changed too" for path in changed if not paths.under([path], *globs)]
    return check_that(f"touches {', '.join(globs) or 'nothing'}", not problems, "; ".join(problems))


def _added(oracle: ArtifactOracle, paths: Paths) -> Iterator[Check]:
    """A pattern may span lines that were added together."""
    changed = sorted(paths.changes)
    files = paths.under(changed, *oracle.added_to) if oracle.added_to else paths.kept(changed)
    hunks = [(path, old, new) for path in files for old, new in _hunks(paths, path)]
    blocks = [(path, "\n".join(new)) for path, _, new in hunks if new]

    def first(pattern: str) -> str:
        matches = ((path, re.search(pattern, text, re.MULTILINE)) for path, text in blocks)
        return next((f"found {match[0]} in {path}" for path, match in matches if match), "")

    for pattern in oracle.added_matches:
        yield check_that(f"added lines match {pattern}", bool(first(pattern)), "none does")
    for pattern in oracle.added_more:
        removed = sum(_times(pattern, old) for _, old, _ in hunks)
        added = sum(_times(pattern, new) for _, _, new in hunks)
        evidence = f"{added} added and {removed} removed"
        yield check_that(f"more lines match {pattern}", added > removed, evidence)
    for pattern in oracle.added_lacks if blocks else ():
        yield check_that(f"added lines lack {pattern}", not first(pattern), first(pattern))


def _times(pattern: str, lines: Sequence[str]) -> int:
    return len(re.findall(pattern, "\n".join(lines), re.MULTILINE)) if lines else 0


def _hunks(paths: Paths, path: str) -> Iterator[tuple[list[str], list[str]]]:
    """The lines that each change to the file removes, and those that it adds."""
    if path in paths.moved:
        return
    old, new = _lines(paths.start.get(path)), _lines(paths.changes[path])
    for tag, old_start, old_stop, new_start, new_stop in opcodes(old, new, autojunk=False):
        if tag != "equal":
            yield old[old_start:old_stop], new[new_start:new_stop]


def _lines(blob: Blob | None) -> list[str]:
    text = blob.text() if blob and blob.mode != SYMLINK else ""
    return [] if "\0" in text else split_lines(text.replace("\r\n", "\n"))
