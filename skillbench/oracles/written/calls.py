"""The `artifact` oracle's keys that look at the agent's tool calls."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from skillbench.oracles.base import Undecided, check_that
from skillbench.oracles.written.commands import runs_tests, shows_file
from skillbench.oracles.written.paths import Paths
from skillbench.tasks.oracles import CHANGE, SOURCE, TESTS, ArtifactOracle
from skillbench.tasks.trace import Call, Check
from skillbench.text import some


def watched(oracle: ArtifactOracle, changed: Sequence[str], paths: Paths) -> list[str]:
    """Those of the `changed` paths for which a check depends on which call changed them."""
    if oracle.after_last_change or oracle.read_first:
        return list(changed)
    patterns = [*oracle.calls, *oracle.never_calls, *oracle.order, *oracle.sequence]
    changing = {path: Call(tool="", changed=[path]) for path in changed}
    return [path for path, call in changing.items() if any(_fits(call, p, paths) for p in patterns)]


def check_calls(oracle: ArtifactOracle, calls: list[Call], paths: Paths) -> Iterator[Check]:
    def first(pattern: str, earlier: Sequence[str] = ()) -> int | None:
        """The number, from 1, of the first call that fits.

        A call that fits one of the `earlier` patterns is passed over, unless it changed several
        files. So `order = ["change PLAN.md", "change"]` can be met.
        """
        for number, call in enumerate(calls, start=1):
            is_taken = len(call.changed) < 2 and any(_fits(call, p, paths) for p in earlier)
            if _fits(call, pattern, paths) and not is_taken:
                return number
        return None

    _require_tests_apart([*oracle.order, *oracle.sequence], paths)
    for pattern in oracle.calls:
        yield check_that(f"calls {pattern}", bool(first(pattern)), "it never did")
    for pattern in oracle.never_calls:
        yield check_that(f"never calls {pattern}", not first(pattern), f"call {first(pattern)} did")
    if order := oracle.order:
        places = [first(pattern, order[:index]) for index, pattern in enumerate(order)]
        is_ordered = all(early and late and early < late for early, late in pairwise(places))
        seen = ", ".join(f"call {place}" if place else "never" for place in places)
        yield check_that(" before ".join(order), is_ordered, f"they first came at: {seen}")
    if oracle.sequence:
        rest = iter(calls)  # each pattern is looked for after the call that fitted the last
        lost = next((p for p in oracle.sequence if not any(_fits(c, p, paths) for c in rest)), "")
        yield check_that(" then ".join(oracle.sequence), not lost, f"{lost} did not follow")
    if changing := [number for number, call in enumerate(calls) if paths.code(call.changed)]:
        for pattern in oracle.after_last_change:
            # One command may both edit a file and run the tests.
            is_met = any(_fits(call, pattern, paths) for call in calls[changing[-1] :])
            why_not = f"none came after call {changing[-1] + 1}"
            yield check_that(f"{pattern} after the last change", is_met, why_not)
    if oracle.read_first:
        yield from _read_first(calls, paths)


def _require_tests_apart(patterns: Sequence[str], paths: Paths) -> None:
    """A trace says which file a call changed, but not which part of it."""
    names_a_sort = any(p.endswith((TESTS, SOURCE)) and "run " not in p for p in patterns)
    if names_a_sort and (both := paths.under(paths.under(paths.changes, TESTS), SOURCE)):
        why = f"{some(both)} holds both code and tests, so the order of their edits is unknown."
        raise Undecided(why, "order of changes unknown")


def _read_first(calls: list[Call], paths: Paths) -> Iterator[Check]:
    first_changes: dict[str, int] = {}
    for number, call in enumerate(calls):
        for path in filter(paths.start.__contains__, call.changed):
            first_changes.setdefault(path, number)
    unread = [
        path
        for path, number in first_changes.items()
        if not any(_reads(call, path) for call in calls[:number])
    ]
    if first_changes:
        yield check_that("reads each file first", not unread, f"it never read {some(unread)}")


def _reads(call: Call, path: str) -> bool:
    if call.tool == "read":
        return call.ok and _path_of(call) == path
    return call.ok and call.tool == "run" and shows_file(_subject_of(call), path)


def _fits(call: Call, pattern: str, paths: Paths) -> bool:
    """A pattern is like `write|edit src/*`: tools, then any glob for the path, command or name."""
    names, _, glob = pattern.partition(" ")
    tools, glob = names.split("|"), glob.strip()
    if CHANGE in tools and paths.under(call.changed, glob or "."):
        return True
    if "skill" in tools and any(fnmatchcase(name, glob or "*") for name in call.loaded):
        return True
    if not call.ok or call.tool not in tools:
        return False
    if call.tool in ("list", "read", "write", "edit"):
        files = [_path_of(call), *call.changed]  # a patch can change several
        return bool(paths.under(files, glob or "."))
    if call.tool == "run" and glob == TESTS:
        return runs_tests(_subject_of(call))
    return fnmatchcase(_subject_of(call), glob or "*")


def _path_of(call: Call) -> str:
    return re.sub(r"^(/sandbox/tree/|(\./)+)", "", str(call.arguments.get("path", "")))


def _subject_of(call: Call) -> str:
    return str(next(iter(call.arguments.values()), ""))
