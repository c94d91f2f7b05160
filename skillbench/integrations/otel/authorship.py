"""Which call changed which file. A trace says so for an edit, but not for a command."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from skillbench.agents.external.commands import (
    ONE_FILE,
    READERS,
    READERS_AND_TESTS,
    SWEEPS,
    WRITES,
    names,
    writing,
)
from skillbench.integrations.otel.calls import DECLINED, EDITS
from skillbench.tasks.trace import Call

MAX_DOUBTS = 10  # each doubles the readings to try

# Of tools that are not ours, those whose names say that they change no file.
_QUIET = re.compile(
    r"(?i)^(get|list|read|view|fetch|report|ask)|search|skill|todo|memory|agent|^task$"
)

Doubt = tuple[int, str]  # the index of a call, and a path that it may have changed


@dataclass(frozen=True)
class Authorship:
    calls: Sequence[Call]  # with what they certainly changed
    doubts: Sequence[Doubt]
    orphans: Sequence[str]  # changed paths that no call can have changed

    @classmethod
    def of(
        cls, calls: Sequence[Call], changed: Collection[str], old: Collection[str]
    ) -> "Authorship":
        """A command that names a file is suspected of it. Unless something plainly wrote to the
        file, so is each command that may write where it doesn't say.

        Tests are suspected last, and only of leaving files that are not among the `old` ones.
        """
        writers = _writing(calls, READERS_AND_TESTS)
        vague, able = _vague(writers), _vague(_writing(calls, READERS))
        steps = [(number, part) for number, parts in writers.items() for part in parts]
        sweeping = {number for number, part in steps if SWEEPS.search(part)}
        edited = {path for call in calls for path in call.changed}
        sure, doubts, orphans = list[Doubt](), list[Doubt](), []
        for path in sorted(changed):
            naming = [(number, part) for number, part in steps if names(part, path)]
            suspects = sorted(
                {number for number, _ in naming} | (sweeping if path in old else set())
            )
            if path not in edited and not any(WRITES.search(part) for _, part in naming):
                suspects += [number for number in vague if number not in suspects]
                suspects = suspects or ([] if path in old else able)
            if path not in edited and not suspects:
                orphans.append(path)
            is_sure = path not in edited and len(suspects) == 1
            (sure if is_sure else doubts).extend((n, path) for n in suspects)
        return cls(_crediting(calls, sure), doubts, orphans)

    def likeliest(self) -> list[Call]:
        """A path that nothing certainly changed goes to its first suspect."""
        firsts = {path: number for number, path in reversed(self.doubts) if path in self._unowned}
        return _crediting(self.calls, [(number, path) for path, number in firsts.items()])

    def lasting(self) -> list[str]:
        """The paths that were changed once, and that no later command can have put back."""
        counts = Counter(path for call in self.calls for path in call.changed)
        found = _writing(self.calls, READERS_AND_TESTS)
        writers = [(number, part) for number, parts in found.items() for part in parts]
        return [
            path
            for number, call in enumerate(self.calls)
            for path in call.changed
            if counts[path] == 1
            if not any(n > number and ("git " in text or names(text, path)) for n, text in writers)
        ]

    def sways(self, verdict: Callable[[list[Call]], object], paths: Collection[str]) -> bool:
        """Whether `verdict` depends on the truth of the doubts about `paths`."""
        doubts = [doubt for doubt in self.doubts if doubt[1] in paths]
        if len(doubts) > MAX_DOUBTS:
            return True
        owed, likeliest = self._unowned.intersection(paths), verdict(self.likeliest())
        readings = (true for size in range(len(doubts) + 1) for true in combinations(doubts, size))
        return any(
            verdict(_crediting(self.calls, true)) != likeliest
            for true in readings
            if doubts and owed <= {path for _, path in true}
        )

    @cached_property
    def _unowned(self) -> set[str]:
        return {path for _, path in self.doubts}.difference(*(c.changed for c in self.calls))


def _crediting(calls: Sequence[Call], credits: Sequence[Doubt]) -> list[Call]:
    done = list(calls)
    for number, path in credits:
        changed = sorted({*done[number].changed, path})
        done[number] = done[number].model_copy(update={"changed": changed})
    return done


def _vague(writers: dict[int, list[str]]) -> list[int]:
    return [n for n, parts in writers.items() if not all(map(ONE_FILE.fullmatch, parts))]


def _writing(calls: Sequence[Call], harmless: str) -> dict[int, list[str]]:
    """The calls that may have changed files without saying which, each with any clue to them."""
    found = {}
    for number, call in enumerate(calls):
        if call.tool == "run":
            parts = list(writing(str(call.arguments.get("command", "")), harmless))
            if parts and not DECLINED.match(call.result):
                found[number] = parts
        elif call.ok and not _QUIET.search(call.tool):
            is_plain_edit = call.tool in EDITS and (call.changed or "path" in call.arguments)
            found |= {} if is_plain_edit else {number: [""]}
    return found
