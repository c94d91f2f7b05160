"""Which tool call changed which file.

An edit says which file it changes, but a shell command doesn't. So the calls are ranked by the
evidence in their text. For a harness that we run, `credit_observed` ranks the few calls that were
running when a file changed. For an imported trace, `Attribution` has to rank all of them, and so
it also keeps track of what is in doubt.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from fnmatch import fnmatchcase
from itertools import combinations, product

from skillbench.tasks.trace import Call
from skillbench.text import printable

EDIT_TOOLS = ("write", "edit")
READING_TOOLS = ("list", "search", "read", "skill")
MAX_SUSPECTS = 10  # of the files that one oracle watches; each doubles the cases to check

# The result of a call that VS Code never carried out.
DECLINED = re.compile(r"\s*(The user chose to skip|Applying patch failed|Tool execution denied)")
# The names of tools, ours or a harness's own, that change no file themselves.
_HARMLESS_TOOL = re.compile(
    r"(?i)^(get|list|read|view|fetch|report|ask)|search|skill|todo|memory|agent|^task$"
)
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): *(.+?)\s*$", re.MULTILINE)


class Evidence(IntEnum):
    """How strongly a call suggests that it changed a given file, from weakest to strongest."""

    NONE = auto()  # `cat a.py`, or `echo > b.py`
    RUNS_TESTS = auto()  # `pytest`, which may leave a report behind
    MAY_WRITE = auto()  # `python fix.py`, which could write anywhere
    MENTIONS = auto()  # `python fix.py a.py`
    BULK_EDIT = auto()  # `grep -rl old | xargs sed -i s/old/new/`
    WRITES = auto()  # `sed -i s/old/new/ a.py`


@dataclass(frozen=True)
class _Footprint:
    """What a call may have written, apart from the files that it says it edited."""

    clues: Sequence[str] = ()  # the parts of its text that may write to a file
    otherwise: Evidence = Evidence.NONE  # for a file that no clue points to

    @classmethod
    def of(cls, call: Call) -> "_Footprint":
        if call.tool == "run":
            command = str(call.arguments.get("command", ""))
            return cls() if DECLINED.match(call.result) else cls._of_command(command)
        if not call.ok or _HARMLESS_TOOL.search(call.tool):
            return cls()
        if call.tool in EDIT_TOOLS and (call.changed or "path" in call.arguments):
            return cls()
        return cls(patched_paths(call.arguments), Evidence.MAY_WRITE)

    @classmethod
    def _of_command(cls, command: str) -> "_Footprint":
        clues = list(writing_parts(command, f"{READERS}|{TEST_RUNNERS}"))
        if not all(map(_REDIRECTION_TO_ONE_FILE.fullmatch, clues)):
            return cls(clues, Evidence.MAY_WRITE)
        if not all(map(_REDIRECTION_TO_ONE_FILE.fullmatch, writing_parts(command, READERS))):
            return cls(clues, Evidence.RUNS_TESTS)
        return cls(clues)

    def evidence(self, path: str, is_new: bool = False) -> Evidence:
        mentioning = [clue for clue in self.clues if mentions(clue, path)]
        if any(map(_WRITES.search, mentioning)):
            return Evidence.WRITES
        if not is_new and any(map(_BULK_EDIT.search, self.clues)):
            return Evidence.BULK_EDIT
        return Evidence.MENTIONS if mentioning else self.otherwise


def credit_observed(calls: Sequence[Call], paths: Sequence[str]) -> list[Call]:
    """Share out `paths`, which were seen to change while `calls` were running.

    A path goes to each call that edits it by name, or else to the one with the most evidence. If
    no call could write at all, as when a harness applies edits from the text of a reply, an `edit`
    is added to the end for each path.
    """
    paths = [printable(path) for path in paths]
    writers = {n: _Footprint.of(c) for n, c in enumerate(calls) if c.tool not in READING_TOOLS}
    if not writers:
        return [*calls, *(Call(tool="edit", arguments={"path": p}, changed=[p]) for p in paths)]

    def likelihood(number: int, path: str) -> tuple[bool, bool, Evidence]:
        call, evidence = calls[number], writers[number].evidence(path)
        if call.tool != "run" and any(mentions(str(v), path) for v in call.arguments.values()):
            evidence = max(evidence, Evidence.MENTIONS)
        is_about_another_file = "path" in call.arguments
        is_relevant = call.tool in (*EDIT_TOOLS, "run") or evidence >= Evidence.MENTIONS
        return not is_about_another_file, is_relevant, evidence

    def authors_of(path: str) -> list[int]:
        editors = [n for n in writers if calls[n].ok and calls[n].arguments.get("path") == path]
        return editors or [max(writers, key=lambda n: likelihood(n, path))]

    return _credit(calls, {path: authors_of(path) for path in paths})


@dataclass(frozen=True)
class Attribution:
    """Who changed what, when all we have is the calls and the files as they were left."""

    calls: Sequence[Call]  # each with the paths that it certainly changed
    suspects: Mapping[str, Sequence[int]]  # by path, other calls that may have, likeliest first
    unexplained: Sequence[str]  # changed paths that no call can have changed

    @classmethod
    def of(
        cls, calls: Sequence[Call], changed: Collection[str], at_start: Collection[str]
    ) -> "Attribution":
        """The edits among `calls` must already list the paths that they changed."""
        footprints = [_Footprint.of(call) for call in calls]
        edited = {path for call in calls for path in call.changed}
        certain, doubtful, unexplained = {}, {}, []
        for path in sorted(changed):
            suspects = _suspects(footprints, path, path in edited, path not in at_start)
            if path not in edited and len(suspects) == 1:
                certain[path] = suspects
            elif suspects:
                doubtful[path] = suspects
            elif path not in edited:
                unexplained.append(path)
        return cls(_credit(calls, certain), doubtful, unexplained)

    def best_guess(self) -> list[Call]:
        """The calls, with each path that has no certain author given to its likeliest suspect."""
        open_paths = [path for path in self.suspects if not self._certain_authors(path)]
        return _credit(self.calls, {path: self.suspects[path][:1] for path in open_paths})

    def is_ambiguous(self, verdict: Callable[[list[Call]], object], paths: Sequence[str]) -> bool:
        """Whether `verdict` could differ, according to which suspects really changed `paths`."""
        if not paths:
            return False
        if sum(len(self.suspects[path]) for path in paths) > MAX_SUSPECTS:
            return True
        guessed = verdict(self.best_guess())
        return any(
            verdict(_credit(self.calls, dict(zip(paths, authors, strict=True)))) != guessed
            for authors in product(*map(self._possible_authors, paths))
        )

    def lasting_edits(self) -> list[str]:
        """The paths that were changed once, and that no later command can have put back."""
        clues = [_Footprint.of(call).clues for call in self.calls]

        def may_be_undone(path: str, author: int) -> bool:
            later = [clue for of_one_call in clues[author + 1 :] for clue in of_one_call]
            return any("git " in clue or mentions(clue, path) for clue in later)

        return [
            path
            for number, call in enumerate(self.calls)
            for path in call.changed
            if self._certain_authors(path) == [number] and not may_be_undone(path, number)
        ]

    def _certain_authors(self, path: str) -> list[int]:
        return [number for number, call in enumerate(self.calls) if path in call.changed]

    def _possible_authors(self, path: str) -> Iterator[tuple[int, ...]]:
        """Each set of suspects that could be the true one."""
        suspects, fewest = self.suspects[path], 0 if self._certain_authors(path) else 1
        for size in range(fewest, len(suspects) + 1):
            yield from combinations(suspects, size)


def _suspects(
    footprints: Sequence[_Footprint], path: str, is_edited: bool, is_new: bool
) -> list[int]:
    """Likeliest first. Weak evidence counts only when nothing better explains the change."""
    evidence = [footprint.evidence(path, is_new) for footprint in footprints]
    if is_edited or Evidence.WRITES in evidence:
        weakest = Evidence.MENTIONS
    elif is_new and all(each < Evidence.MAY_WRITE for each in evidence):
        weakest = Evidence.RUNS_TESTS
    else:
        weakest = Evidence.MAY_WRITE
    suspects = [number for number, each in enumerate(evidence) if each >= weakest]
    return sorted(suspects, key=lambda number: evidence[number], reverse=True)


def _credit(calls: Sequence[Call], authors: Mapping[str, Sequence[int]]) -> list[Call]:
    """`authors` has the indices of the calls that changed each path."""
    credited = list(calls)
    for path, numbers in authors.items():
        for number in numbers:
            changed = sorted({*credited[number].changed, path})
            credited[number] = credited[number].model_copy(update={"changed": changed})
    return credited


def patched_paths(arguments: Mapping[str, object]) -> list[str]:
    """The files in the patch that an `apply_patch` tool was given."""
    patch = arguments.get("input") or arguments.get("patch") or arguments.get("patchText")
    return _PATCHED.findall(patch) if isinstance(patch, str) else []


# Reading a shell command. This is no parser: whatever it doesn't recognise may write.

READERS = (
    r"cat|cd|diff|echo|grep|head|ls|mkdir|nl|printf|pwd|rg|tail|true|wc|which|sed -n(?!.* -i)"
    r"|find(?!.* -(exec(?! grep )|delete))|xargs( -\w+)* grep"
    r"|git (--no-pager )?(add|blame|commit|diff|grep|log|ls-files|show|status)"
)
TEST_RUNNERS = r"(uv run |python3? -m )?(pytest|unittest|mypy)|(npm|go|cargo) test"

_QUOTED = r"""'[^']*'|"[^"]*\""""
_SIMPLE_COMMAND = re.compile(rf"(?:{_QUOTED}|[^;&|\n])+")
_REDIRECTION = re.compile(rf"{_QUOTED}|(>+\s*(?:{_QUOTED}|\S)+)")
_REDIRECTION_TO_ONE_FILE = re.compile(r">[^$`*~\\]*")
_REDIRECTION_TO_NO_FILE = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null")
_SUBSTITUTION = re.compile(r"'[^']*'|(\$\(|`)")
# The text given to `cat` or `tee` is only data, though it may name files, as a plan does.
_HERE_DOCUMENT = re.compile(
    r"""(\b(?:cat|tee)\b[^\n<]{0,500}<<-? *['"]?(\w+)[^\n]*\n).*?^\t*\2$""", re.DOTALL | re.M
)
_IN_PLACE = r"\b(sed|perl)( +-\w+)* +-\w*i"
_WRITES = re.compile(rf"^(>|(cp|mv|rm|tee|touch) )|{_IN_PLACE}|\.write\w*\(")
_BULK_EDIT = re.compile(rf"(xargs|-exec) .*{_IN_PLACE}|{_IN_PLACE}.*\$[({{a-zA-Z]")


def writing_parts(command: str, harmless: str) -> Iterator[str]:
    """The parts of a command that may write. Of a `harmless` program, only its redirections can."""
    is_harmless = re.compile(rf"(\w+=\S* +)*({harmless})(\s|$)").match
    command = _REDIRECTION_TO_NO_FILE.sub("", _HERE_DOCUMENT.sub(r"\1", command))
    for part in map(str.strip, _SIMPLE_COMMAND.findall(command)):
        if is_harmless(part) and not any(_SUBSTITUTION.findall(part)):
            yield from filter(None, _REDIRECTION.findall(part))
        elif part:
            yield part


def mentions(text: str, path: str) -> bool:
    """Whether `text` has the file's name, or a glob that matches it."""
    name = posixpath.basename(path)
    if re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", text):
        return True
    globs = [word for word in re.findall(r"[\w./*-]+", text) if "*" in word]
    return any(fnmatchcase(name, posixpath.basename(glob)) for glob in globs)
