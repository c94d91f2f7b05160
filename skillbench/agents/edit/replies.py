"""Find the edits in a model's reply: SEARCH/REPLACE blocks, diffs and blocks of code.

Small models keep to no format exactly, so this is lenient where a diff library would refuse.
Nothing here looks at the files.
"""

import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from skillbench.agents.document import indent_of
from skillbench.outline import split_lines

_SEARCH = re.compile(r"\s*<{4,9} ?SEARCH\s*")
_DIVIDER = re.compile(r"={5,9}\s*")
_REPLACE = re.compile(r"\s*>{4,9} ?(REPLACE)?\s*")
_FENCE = re.compile(r"(\s*)(`{3,}|~{3,})([^`]*)")
_HUNK = re.compile(r"@@(?: -(\d+)(?:,(\d+))?)?.*")
_LABEL = re.compile(r"[#*\s]*(?:File(?:name)?:)?[*`\s]*([\w./-]+\.\w{1,10})[*`:\s]*", re.IGNORECASE)
_OWNER = re.compile(r"\b[Ii]n (?:the )?class `?([\w.]*\w)")
# A Markdown rule or bullet. As a line of a diff, a bullet would be code indented by one space.
_PROSE = re.compile(r"---\s*$|[-+] \S")
# SEARCH and REPLACE as plain headings, with each side in a fence of its own or both in one.
_WORDED = re.compile(
    r"^[#* ]*SEARCH[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```\n+)?"
    r"^[#* ]*REPLACE[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```$|\Z)",
    re.DOTALL | re.MULTILINE,
)
_DEFINITION = re.compile(r"\s*(@\w|(async )?def \w+|class \w+.*:)")


class EditError(Exception):
    """A reply can't be turned into a change. The message is fit to show the model."""

    def __init__(self, failure_mode: str, message: str) -> None:
        super().__init__(message)
        self.failure_mode = failure_mode


@dataclass(frozen=True)
class Replacement:
    """A search-and-replace block, or one hunk of a diff."""

    path: str | None
    old: list[str]
    new: list[str]
    line: int | None = None  # where a diff says that `old` starts, from 0


@dataclass(frozen=True)
class CodeBlock:
    """Whole definitions, or a whole file."""

    path: str | None
    lines: list[str]
    owner: str | None = None  # the class that the text above it names


@dataclass(frozen=True)
class Deletion:
    """A diff that removes a file."""

    path: str | None


Edit = Replacement | CodeBlock | Deletion


def parse_reply(reply: str, paths: Collection[str], cut_off: bool = False) -> list[Edit]:
    """`paths` are the files shown to the model. If `cut_off`, an unfinished edit is dropped."""
    if not cut_off:
        reply = _WORDED.sub(_with_markers, reply)
    lines = split_lines(reply)
    edits = list(_ReplyParser(lines, paths, cut_off).edits())
    if edits or cut_off:
        return edits
    return _unfenced_code(lines)


def _with_markers(match: re.Match[str]) -> str:
    old, new = (side.strip("\n") for side in match.groups())
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"


class _ReplyParser:
    """Takes lines from the front of a reply, or of one `fenced` block in it."""

    def __init__(
        self, lines: list[str], paths: Collection[str], cut_off: bool, fenced: bool = False
    ) -> None:
        self._lines, self._paths = deque(lines), paths
        self._cut_off, self._fenced = cut_off, fenced
        # The file and the class that the text has named most recently.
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
                yield from self._fenced_block(fence)
            else:
                self._notice_names(line)

    def _fenced_block(self, fence: re.Match[str]) -> Iterator[Edit]:
        info = fence[3]  # a language or a path
        self._notice_names(info)
        lines = self._lines_within(fence)
        is_cut = self._cut_off and not self._lines
        if self._lines:
            self._lines.popleft()  # the closing fence
        has_markers = any(_SEARCH.fullmatch(x) or x.startswith(("@@", "+++ ")) for x in lines)
        if has_markers or info.strip() == "diff":
            patch = lines if has_markers else ["@@", *lines]
            inner = _ReplyParser(patch, self._paths, is_cut, fenced=True)
            inner._path = self._path
            yield from inner.edits()
            self._path = inner._path
        elif not is_cut:
            first = lines[0] if lines else ""
            if first.startswith(("#", "File:")):
                self._notice_names(first)
            code = lines[1:] if first.startswith("File:") else lines
            yield CodeBlock(self._path, code, self._owner)
        self._owner = None

    def _lines_within(self, fence: re.Match[str]) -> list[str]:
        """A fence between SEARCH and REPLACE markers is part of the text, and closes nothing."""
        lines: list[str] = []
        in_search = False
        while self._lines and (in_search or not _closes(self._lines[0], fence)):
            line = self._lines.popleft().removeprefix(fence[1])
            lines.append(line)
            if _SEARCH.fullmatch(line):
                in_search = True
            elif _REPLACE.fullmatch(line):
                in_search = False
        return lines

    def _file_header(self, line: str) -> Iterator[Deletion]:
        """Read a diff's `---` and `+++` lines, and supply the `@@` line if that is missing."""
        old, self._path = _diff_path(line), _diff_path(self._lines.popleft())
        if not (self._lines and self._lines[0].startswith("@@")):
            self._lines.appendleft("@@")
        if old and self._path is None:
            self._lines.popleft()
            self._hunk_lines()
            yield Deletion(old)

    def _notice_names(self, line: str) -> None:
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
        start = None
        if header[1]:  # it counts from 1, but a pure insertion names the line above it
            start = int(header[1][:9]) - (1 if old else 0)
        if old != new:
            yield Replacement(self._path, old, new, start)


def _closes(line: str, fence: re.Match[str]) -> bool:
    """A fence indented further than the opening one belongs to the code, as in a docstring."""
    is_fence = line.strip().startswith(fence[2]) and not line.strip().strip(fence[2][0])
    return is_fence and len(indent_of(line)) < len(fence[1]) + 4


def _diff_path(header: str) -> str | None:
    path = header[4:].split("\t")[0].strip().strip('"')
    return None if path == "/dev/null" else re.sub(r"^[ab]/", "", path)


def _unfenced_code(lines: list[str]) -> list[Edit]:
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
    return [CodeBlock(None, block) for block in (code, imports) if block]
