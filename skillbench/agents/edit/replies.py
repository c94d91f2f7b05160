"""Find the edits in a model's reply. Nothing here looks at the files."""

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from skillbench.agents.edit.document import indent_of
from skillbench.outline import split_lines

_SEARCH = re.compile(r"\s*<{4,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"={5,9}\s*")
_REPLACE = re.compile(r"\s*>{4,9} ?(REPLACE)?\s*")
_FENCE = re.compile(r"(\s*)(`{3,}|~{3,})([^`]*)")
_HUNK = re.compile(r"@@(?: -(\d+)(?:,(\d+))?)?.*")
_LABEL = re.compile(r"[#*\s]*(?:File(?:name)?:)?[*`\s]*([\w./-]+\.\w{1,10})[*`:\s]*", re.IGNORECASE)
_OWNER = re.compile(r"\b[Ii]n (?:the )?class `?([\w.]*\w)")
_PROSE = re.compile(r"---\s*$|[-+] \S")  # a rule or a bullet, since no code is indented by one
# The markers as bare words, with each side in a fence of its own or both in one.
_WORDED = re.compile(
    r"^[#* ]*SEARCH[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```\n+)?"
    r"^[#* ]*REPLACE[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```$|\Z)",
    re.DOTALL | re.MULTILINE,
)
_DEFINITION = re.compile(r"\s*(@\w|(async )?def \w+|class \w+.*:)")


@dataclass(frozen=True)
class Replacement:
    """A search-and-replace block, or one hunk of a diff."""

    path: str | None
    old: list[str]
    new: list[str]
    line: int | None = None  # where a diff says that `old` starts, from 0


@dataclass(frozen=True)
class Code:
    """Whole definitions, or a whole file."""

    path: str | None
    lines: list[str]
    owner: str | None = None  # the class that the text above it names


@dataclass(frozen=True)
class Deletion:
    path: str | None


Edit = Replacement | Code | Deletion


def parse_reply(reply: str, paths: Collection[str], cut_off: bool = False) -> list[Edit]:
    """`paths` are the files shown to the model. If `cut_off`, an unfinished edit is dropped."""
    if not cut_off:
        reply = _WORDED.sub(_with_markers, reply)
    lines = split_lines(reply)
    edits = list(_Parser(lines, paths, cut_off).edits())
    return edits or ([] if cut_off else _bare_code(lines))


def _with_markers(match: re.Match[str]) -> str:
    old, new = (side.strip("\n") for side in match.groups())
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


class _Parser:
    def __init__(
        self, lines: list[str], paths: Collection[str], cut_off: bool, fenced: bool = False
    ) -> None:
        self._fenced = fenced
        self._lines, self._paths, self._cut_off = deque(lines), paths, cut_off
        self._path: str | None = None
        self._owner: str | None = None

    def edits(self) -> Iterator[Edit]:
        while self._lines:
            line = self._lines.popleft()
            if _SEARCH.fullmatch(line):
                yield from self._search_block()
            elif self._is_file_header(line, 0):
                yield from self._file_header(line)
            elif match := _HUNK.fullmatch(line):
                yield from self._hunk(match)
            elif fence := _FENCE.fullmatch(line):
                yield from self._block(fence)
            else:
                self._notice_path(line)

    def _block(self, fence: re.Match[str]) -> Iterator[Edit]:
        self._notice_path(fence[3])
        lines: list[str] = []
        in_search = False
        while self._lines and (in_search or not _closes(self._lines[0], fence)):
            lines.append(self._lines.popleft().removeprefix(fence[1]))
            in_search = (
                in_search or bool(_SEARCH.fullmatch(lines[-1]))
            ) and not _REPLACE.fullmatch(lines[-1])
        is_cut = self._cut_off and not self._lines
        if self._lines:
            self._lines.popleft()
        is_patch = any(_SEARCH.fullmatch(x) or x.startswith(("@@", "+++ ")) for x in lines)
        if is_patch or fence[3].strip() == "diff":
            inner = _Parser(lines if is_patch else ["@@", *lines], self._paths, is_cut, fenced=True)
            inner._path = self._path
            yield from inner.edits()
            self._path = inner._path
        elif not is_cut:
            if lines and lines[0].startswith(("#", "File:")):
                self._notice_path(lines[0])
            code = lines[1:] if lines and lines[0].startswith("File:") else lines
            yield Code(self._path, code, self._owner)
        self._owner = None

    def _file_header(self, line: str) -> Iterator[Deletion]:
        old, self._path = _diff_path(line), _diff_path(self._lines.popleft())
        if not (self._lines and self._lines[0].startswith("@@")):
            self._lines.appendleft("@@")
        if old and self._path is None:
            self._lines.popleft()
            self._hunk_lines()
            yield Deletion(old)

    def _notice_path(self, line: str) -> None:
        if owner := _OWNER.search(line):
            self._owner = owner[1]
        named = [p for p in self._paths if re.search(rf"(?<![\w/]){re.escape(p)}(?!\w)", line)]
        if len(named) == 1:
            self._path = named[0]
        elif label := _LABEL.fullmatch(line):
            self._path = label[1]

    def _is_file_header(self, line: str, next_index: int) -> bool:
        following = self._lines[next_index] if len(self._lines) > next_index else ""
        return line.startswith("--- ") and following.startswith("+++ ")

    def _search_block(self) -> Iterator[Replacement]:
        sides: list[list[str]] = [[]]
        while self._lines:
            line = self._lines.popleft()
            if len(sides) == 1 and _DIVIDER.fullmatch(line):
                sides.append([])
            elif _REPLACE.fullmatch(line) and (len(sides) == 2 or "REPLACE" in line):
                if len(sides) == 2:
                    yield Replacement(self._path, sides[0], sides[1])
                return
            else:
                sides[-1].append(line)

    def _hunk_lines(self) -> list[str]:
        """Models miscount a hunk's lines, so its end is found from the lines themselves."""
        body: list[str] = []
        while self._lines and not self._is_file_header(line := self._lines[0], 1):
            if line.startswith(("@@", "diff --git")) or _SEARCH.fullmatch(line):
                break
            if line.rstrip() in ("...", " ..."):  # lines left out, so another hunk follows
                self._lines[0] = "@@"
                break
            is_marked = line[:1] in ("", " ", "+", "-", "\\")
            if not self._fenced and (not is_marked or (body[-1:] == [""] and _PROSE.match(line))):
                break
            body.append(line if is_marked else f" {line}")
            self._lines.popleft()
        return body

    def _hunk(self, header: re.Match[str]) -> Iterator[Replacement]:
        body = self._hunk_lines()
        if self._cut_off and not self._lines:
            return
        while body and not body[-1]:
            body.pop()
        old = [line[1:] for line in body if line[:1] not in ("+", "\\")]
        new = [line[1:] for line in body if line[:1] not in ("-", "\\")]
        start = int(header[1][:9]) - bool(old) if header[1] else None
        if old != new:
            yield Replacement(self._path, old, new, start)


def _closes(line: str, fence: re.Match[str]) -> bool:
    """A fence indented further than the opening one belongs to the code, as in a docstring."""
    is_fence = line.strip().startswith(fence[2]) and not line.strip().strip(fence[2][0])
    return is_fence and len(indent_of(line)) < len(fence[1]) + 4


def _diff_path(header: str) -> str | None:
    path = header[4:].split("\t")[0].strip().strip('"')
    return None if path == "/dev/null" else re.sub(r"^[ab]/", "", path)


def _bare_code(lines: list[str]) -> list[Edit]:
    """Definitions written with no fence, up to the prose after them."""
    start = next((i for i, line in enumerate(lines) if _DEFINITION.match(line)), None)
    if start is None or any(_SEARCH.fullmatch(line) for line in lines):
        return []
    code: list[str] = []
    for line in lines[start:]:
        if line[:1].strip() and not _DEFINITION.match(line) and not line.startswith((")", "#")):
            break
        code.append(line)
    imports = [line for line in lines[:start] if re.match(r"import \w|from \S+ import \w", line)]
    return [Code(None, code), *([Code(None, imports)] if imports else [])]
