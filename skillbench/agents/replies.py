"""Find the edits in a model's reply. Nothing here looks at the files."""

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


@dataclass(frozen=True)
class Deletion:
    path: str


Edit = Replacement | Code | Deletion


def parse_reply(reply: str, paths: Collection[str], cut_off: bool = False) -> list[Edit]:
    """`paths` are the files shown to the model. If `cut_off`, an unfinished edit is dropped."""
    lines = split_lines(reply)
    edits = list(_Parser(lines, paths, cut_off).edits())
    return edits or ([] if cut_off else _bare_code(lines))


class _Parser:
    def __init__(self, lines: list[str], paths: Collection[str], cut_off: bool) -> None:
        self._lines, self._paths, self._cut_off = deque(lines), paths, cut_off
        self._path: str | None = None

    def edits(self) -> Iterator[Edit]:
        in_fence = False  # one that holds blocks or hunks, which are read as if it weren't there
        while self._lines:
            line = self._lines.popleft()
            if _SEARCH.fullmatch(line):
                yield from self._search_block()
            elif self._is_file_header(line, 0):
                old, new = _diff_path(line), _diff_path(self._lines.popleft())
                self._path = new
                if old and new is None:
                    yield Deletion(old)
                    while self._lines and self._lines[0].startswith(("@@", "-", "\\")):
                        if self._is_file_header(self._lines[0], 1):
                            break
                        self._lines.popleft()
            elif match := _HUNK.fullmatch(line):
                yield from self._hunk(match)
            elif (fence := _FENCE.fullmatch(line)) is None:
                self._notice_path(line)
            elif in_fence:
                in_fence = False
            else:
                self._notice_path(fence[3])
                in_fence = self._holds_patches(fence)
                if not in_fence:
                    yield from self._code(fence)

    def _notice_path(self, line: str) -> None:
        named = [p for p in self._paths if re.search(rf"(?<![\w/]){re.escape(p)}(?!\w)", line)]
        if len(named) == 1:
            self._path = named[0]
        elif label := _LABEL.fullmatch(line):
            self._path = label[1]

    def _is_file_header(self, line: str, next_index: int) -> bool:
        following = self._lines[next_index] if len(self._lines) > next_index else ""
        return line.startswith("--- ") and following.startswith("+++ ")

    def _holds_patches(self, fence: re.Match[str]) -> bool:
        for line in self._lines:
            if _closes(line, fence):
                break
            if _SEARCH.fullmatch(line) or line.startswith(("@@", "+++ ")):
                return True
        if fence[3].strip() == "diff":
            self._lines.appendleft("@@")  # changed lines with no header at all
            return True
        return False

    def _code(self, fence: re.Match[str]) -> Iterator[Code]:
        lines = []
        while self._lines and not _closes(self._lines[0], fence):
            lines.append(self._lines.popleft().removeprefix(fence[1]))
        if self._lines:
            self._lines.popleft()
        elif self._cut_off:
            return
        if lines and lines[0].startswith(("#", "File:")):
            self._notice_path(lines[0])
        yield Code(self._path, lines[1:] if lines and lines[0].startswith("File:") else lines)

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

    def _hunk(self, header: re.Match[str]) -> Iterator[Replacement]:
        """Models miscount a hunk's lines, so its end is found from the lines themselves."""
        body = []
        while self._lines and self._lines[0][:1] in ("", " ", "+", "-", "\\"):
            if self._is_file_header(self._lines[0], 1):
                break
            body.append(self._lines.popleft())
            if body[-1] == "" and self._lines and re.match(r"- \w+ \w+ \w", self._lines[0]):
                break  # a bulleted explanation, not removed lines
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
