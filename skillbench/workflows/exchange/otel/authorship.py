"""Which call changed which file. A trace says so for an edit, but not for a command."""

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations

from skillbench.tasks.trace import Call
from skillbench.workflows.exchange.otel.calls import EDITS

MAX_DOUBTS = 10  # each doubles the readings to try

_NOWHERE = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null")
_WRITES = re.compile(r">|\$\(|`")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`]*\"")
_LOOKS = re.compile(
    r"(\w+=\S* +)*(cat|cd|diff|echo|grep|head|ls|nl|pwd|rg|tail|true|wc|which|sed -n(?!.* -i)"
    r"|find(?!.* -(exec|delete))|git (--no-pager )?(blame|diff|grep|log|show|status)"
    r"|(uv run |python3? -m )?(pytest|unittest|mypy)|(npm|go|cargo) test)( .*)?|"
)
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
    def of(cls, calls: Sequence[Call], changed: Collection[str]) -> "Authorship":
        """A command that names a file is suspected of it. Failing any, so is any that may write."""
        able = [n for n, call in enumerate(calls) if _is_able(call)]
        writers = [n for n in able if not _only_looks(calls[n])]
        edited = {path for call in calls for path in call.changed}
        sure, doubts, orphans = list[Doubt](), list[Doubt](), []
        for path in sorted(changed):
            suspects = [n for n in writers if _names(calls[n], path)]
            if path not in edited and not (suspects := suspects or writers or able):
                orphans.append(path)
            is_sure = path not in edited and len(suspects) == 1
            (sure if is_sure else doubts).extend((n, path) for n in suspects)
        return cls(_crediting(calls, sure), doubts, orphans)

    def likeliest(self) -> list[Call]:
        """A path that nothing certainly changed goes to its first suspect."""
        firsts = {path: number for number, path in reversed(self.doubts) if path in self._unowned}
        return _crediting(self.calls, [(number, path) for path, number in firsts.items()])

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

    @property
    def _unowned(self) -> set[str]:
        return {path for _, path in self.doubts}.difference(*(c.changed for c in self.calls))


def _crediting(calls: Sequence[Call], credits: Sequence[Doubt]) -> list[Call]:
    done = list(calls)
    for number, path in credits:
        changed = sorted({*done[number].changed, path})
        done[number] = done[number].model_copy(update={"changed": changed})
    return done


def _is_able(call: Call) -> bool:
    """Whether it may have changed files without saying which."""
    if call.tool in EDITS:
        return call.ok and not call.changed and "path" not in call.arguments
    return call.tool == "run" or (call.ok and not _QUIET.search(call.tool))


def _only_looks(call: Call) -> bool:
    if call.tool != "run" or not (command := str(call.arguments.get("command", ""))):
        return False
    bare = _NOWHERE.sub("", _QUOTED.sub("_", command))
    steps = (step.strip() for step in re.split(r"[;&|\n]", bare))
    return not _WRITES.search(bare) and all(map(_LOOKS.fullmatch, steps))


def _names(call: Call, path: str) -> bool:
    """By its name, or by a glob."""
    name, command = posixpath.basename(path), str(call.arguments.get("command", ""))
    globs = (posixpath.basename(word) for word in re.findall(r"[\w./*-]+", command) if "*" in word)
    is_named = re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", command)
    return bool(is_named) or any(fnmatchcase(name, glob) for glob in globs)
