"""Find the edits in a model's reply: SEARCH/REPLACE blocks, diffs and blocks of code.

Models keep to no format exactly, so this is lenient where a diff library would refuse.
Nothing here looks at the files.
"""

import codecs
import re
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, islice, takewhile

from skillbench.agents.document import indent_of
from skillbench.outline import split_lines

NOT_APPLIED, UNREADABLE = "edit does not apply", "unreadable edit"
MAX_LABEL = 300  # characters in a line that only names a file

_SEARCH = re.compile(r"\s*<{4,9} ?SEARCH>?\s*")
_DIVIDER = re.compile(r"\s*={5,9}\s*")
_REPLACE = re.compile(r"\s*>{4,9} ?REPLACE\s*")
_BARE_REPLACE = re.compile(r"\s*>{4,9}\s*")
# SEARCH and REPLACE as plain headings, with each side in a fence of its own or both in one.
_WORDED = re.compile(
    r"^[#* ]*SEARCH[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```\n+)?"
    r"^[#* ]*REPLACE[:* ]*\n+(?:```\w*\n)?(.*?)(?:^```$|\Z)",
    re.DOTALL | re.MULTILINE,
)

_GIT_DIFF = re.compile(r'diff --git ("?a/.+?|\S+) ("?b/.+?|\S+)\s*')
_GIT_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index) (.+?)\r?"
)
_BINARY_DATA = re.compile(r"(GIT binary patch|(literal|delta) \d+|[A-Za-z]\S{5,})?")
_GPT_HEADER = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+?)\s*")  # as in `apply_patch`
_HUNK = re.compile(r"@@(?: ?-(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))?|(?=\s|$))(?:.*?@@)?(.*)")
_PATH = re.compile(r'"?[ab]/|/dev/null|\S+\.\w+(\t|\r?$)')
# A rule, a bullet or a mail's signature. As part of a diff, a bullet is code indented by one space.
_PROSE = re.compile(r"(---|-- )\s*$|[-+] \S")

_FENCE = re.compile(r"(\s*)(`{3,}|~{3,})([^`]*)")
_LATE_FENCE = re.compile(r"(?<=[:.] )(?=```\w+\s*$)")  # at the end of a sentence
_LABEL = re.compile(
    r"(?:[#*\s]|// )*(?:File(?:name)?:)?[*`\s]*([\w./-]+\.\w{1,10})[*`:\s]*", re.IGNORECASE
)
_OWNER = re.compile(r"\b[Ii]n (?:the )?class `?([\w.]*\w)")
_DEFINITION = re.compile(
    r"\s*(@\w|import \w|from \S+ import |class \w.*[:{]"
    r"|(export |default |pub |async )*(def|function|func|fn|impl) .*[({])"
)
# What can start a line of code, and does not start a sentence.
_CODE = re.compile(
    rf"{_DEFINITION.pattern}|\s|$|[)}}\]#]|//|[-+](?! \S)|(const|let|export|use|package) "
    r"|[\w.]+(\[.*\])?(: \S+)? [+|]?= |[\w.]+\(.*[(),;]$"
)


class EditError(Exception):
    """A reply can't be turned into a change. The message is fit to show the model."""

    def __init__(self, failure_mode: str, message: str) -> None:
        super().__init__(message)
        self.failure_mode = failure_mode


@dataclass(frozen=True)
class Replacement:
    """Lines to find, and the lines to put in their place."""

    path: str | None
    old: list[str]
    new: list[str]
    headings: tuple[str, ...] = ()  # what it is said to lie under, such as `class Cart:`
    line: int | None = None  # where a diff says that `old` starts, from 0
    final_newline: bool | None = None  # whether the file is to end in one, if a diff says

    def parts(self) -> list["Replacement"]:
        """The changes between its lines of `...`, which stand for lines that are left out."""
        old, new = (
            [list(run) for is_gap, run in groupby(side, lambda x: x.strip() == "...") if not is_gap]
            for side in (self.old, self.new)
        )
        if len(old) != len(new) or old == [self.old]:
            return []
        parts = []
        for at, (before, after) in enumerate(zip(old, new, strict=True)):
            above = [line.strip() for run in old[:at] for line in run if line.strip()]
            if before != after:
                parts.append(Replacement(self.path, before, after, (*self.headings, *above)))
        return parts


@dataclass(frozen=True)
class SearchBlock:
    """The lines between SEARCH and REPLACE. Only the file can tell a divider from an underline."""

    path: str | None
    lines: list[str]
    dividers: list[int]
    headings: tuple[str, ...]

    def readings(self) -> Iterator[Replacement]:
        """The ways to divide it, from the one that searches for the most."""
        for at in reversed(self.dividers):
            yield Replacement(self.path, self.lines[:at], self.lines[at + 1 :], self.headings)


@dataclass(frozen=True)
class Diff:
    """One file's part of a diff."""

    source: str | None  # None if the file is new
    path: str | None  # None if it is deleted
    hunks: list[Replacement]
    fields: dict[str, str]  # git's own lines, such as `rename from`
    text: str  # as it was written. Empty if git would not read all of it


@dataclass(frozen=True)
class CodeBlock:
    """Whole definitions, a whole file, or anything else in a fence."""

    path: str | None
    lines: list[str]
    owner: str | None = None  # the class that the text above it names
    language: str = ""

    @property
    def text(self) -> str:
        return "".join(line + "\n" for line in self.lines)


Edit = Replacement | SearchBlock | Diff | CodeBlock


def parse_reply(reply: str, paths: Collection[str], cut_off: bool = False) -> list[Edit]:
    """`paths` are the files shown to the model. If `cut_off`, an unfinished edit is dropped."""
    if not cut_off and not re.search("^(<<<<|@@)", reply, re.MULTILINE):
        reply = _WORDED.sub(_with_markers, reply.replace("\r\n", "\n"))
    lines = reply.removesuffix("\n").split("\n")  # git needs a diff's carriage returns
    edits = list(_ReplyParser(lines, paths, cut_off).edits())
    if edits or cut_off:
        return edits
    return list(_unfenced_code(split_lines(reply)))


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
            line = self._lines[0]
            if _SEARCH.fullmatch(line):
                yield from self._search_block()
            elif self._starts_a_file(0):
                yield from self._diff()
            elif _HUNK.match(line):
                yield from self._hunks()[0]
            elif fence := _FENCE.fullmatch(line):
                yield from self._fenced_block(fence)
            else:
                prose, *rest = _LATE_FENCE.split(self._lines.popleft())
                self._notice_names(prose)
                self._lines.extendleft(rest)

    def _peek(self, index: int = 0) -> str:
        return self._lines[index] if index < len(self._lines) else ""

    def _take(self, count: int) -> list[str]:
        return [self._lines.popleft() for _ in range(min(count, len(self._lines)))]

    def _notice_names(self, line: str) -> None:
        if owner := _OWNER.search(line):
            self._owner = owner[1]
        named = [p for p in self._paths if re.search(rf"(?<![\w/]){re.escape(p)}(?!\w)", line)]
        self._path = named[0] if len(named) == 1 else _label(line) or self._path

    # Fences

    def _fenced_block(self, fence: re.Match[str]) -> Iterator[Edit]:
        self._notice_names(fence[3])  # a language or a path
        language = re.split(r"\W", fence[3].strip().lower())[0]
        self._take(1)
        lines = [line.removeprefix(fence[1]) for line in self._take(self._fence_length(fence))]
        is_cut = self._cut_off and not self._lines
        self._take(1)
        # Further down a block of code, what looks like a diff is part of the code.
        start = lines if language in ("", "diff", "patch") else lines[:3]
        has_markers = any(map(_SEARCH.fullmatch, lines)) or any(
            _HUNK.match(line) or line.startswith(("+++ ", "diff --git ", "*** Begin Patch"))
            for line in start
        )
        if not has_markers and all(line.startswith("+") for line in lines):
            lines, language = [line[1:] for line in lines], ""  # as a hunk, it would have no place
        if has_markers or language in ("diff", "patch") or _is_a_bare_hunk(lines):
            patch = lines if has_markers else ["@@", *lines]
            inner = _ReplyParser(patch, self._paths, is_cut, fenced=True)
            inner._path, inner._owner = self._path, self._owner
            yield from inner.edits()
            self._path = inner._path
        elif not is_cut:
            code = split_lines("".join(line + "\n" for line in lines))
            if code and code[0].startswith(("#", "//", "File:")):
                self._notice_names(code[0])
                label = _label(code[0])
                if "File:" in code[0] or any(f"/{p}".endswith(f"/{label}") for p in self._paths):
                    del code[0]
            yield CodeBlock(self._path, code, self._owner, language)
        self._owner = None

    def _fence_length(self, fence: re.Match[str]) -> int:
        """The lines before the closing fence. Fences that are part of the text close nothing."""
        lines, index, depth = list(self._lines), 0, 0
        margin = 0 if fence[3].strip() in ("diff", "patch") else 3  # a diff indents its context
        first = None
        while index < len(lines):
            line = lines[index].removeprefix(fence[1])
            inner = _FENCE.fullmatch(line)
            if _HUNK.match(line):
                margin = 0
            elif _SEARCH.fullmatch(line):
                index += _replace_marker(lines[index + 1 :]) or 0
            elif inner and inner[2].startswith(fence[2]) and len(inner[1]) <= margin:
                depth += 1 if inner[3].strip() else -1
                if depth < 0:
                    return index
                if first is None and not inner[3].strip():
                    first = index
            index += 1
        return len(lines) if first is None else first

    # SEARCH/REPLACE blocks

    def _search_block(self) -> Iterator[SearchBlock]:
        indent = indent_of(self._lines.popleft())
        length = _replace_marker(list(self._lines))
        if length is None:
            length = len(list(takewhile(lambda line: not _SEARCH.fullmatch(line), self._lines)))
            if self._cut_off and length == len(self._lines):
                self._lines.clear()
                return
        lines = [line.removesuffix("\r") for line in self._take(length)]
        dividers = [at for at, line in enumerate(lines) if _DIVIDER.fullmatch(line)]
        usual = [at for at in dividers if lines[at].rstrip().removeprefix(indent) == "======="]
        headings = (f"class {self._owner}",) if self._owner else ()
        yield SearchBlock(self._path, lines, usual or dividers, headings)

    # Diffs

    def _starts_a_file(self, index: int) -> bool:
        line = self._peek(index)
        return bool(_GIT_DIFF.fullmatch(line) or _GPT_HEADER.fullmatch(line) or self._names(index))

    def _names(self, index: int) -> list[str]:
        """The paths in a diff's `---` and `+++` lines, if those are here."""
        old, new = self._peek(index), self._peek(index + 1)
        if not (old.startswith("--- ") and new.startswith("+++ ")):
            return []
        # A hunk that changes `-- a` to `++ b` has such lines too.
        are_paths = index == 0 or old[4:] == new[4:] or _PATH.match(old, 4) or _PATH.match(new, 4)
        return [old[4:], new[4:]] if are_paths else []

    def _diff(self) -> Iterator[Diff]:
        header: list[str] = []
        fields: dict[str, str] = {}
        names: list[str] = []
        if gpt := _GPT_HEADER.fullmatch(self._peek()):
            self._take(1)
            names = [f"a/{gpt[2]}", f"b/{gpt[2]}"]
            fields = {"Add": {"new file mode": ""}, "Delete": {"deleted file mode": ""}}.get(
                gpt[1], {}
            )
            if self._peek().startswith("*** Move to: "):
                fields = {"rename from": gpt[2], "rename to": self._take(1)[0].partition(": ")[2]}
        elif git := _GIT_DIFF.fullmatch(self._peek()):
            header, names = self._take(1), list(git.groups())
            while field := _GIT_FIELD.fullmatch(self._peek()):
                fields[field[1]] = field[2]
                header += self._take(1)
            if self._peek() == "GIT binary patch":
                fields["binary"] = ""
                header += self._take(len(list(takewhile(_BINARY_DATA.fullmatch, self._lines))))
        if stated := self._names(0):
            header, names = header + self._take(2), stated
        source, path = _paths_of(names, fields)
        self._path = path or source
        if (stated or gpt) and self._lines and not _HUNK.match(self._peek()):
            self._lines.appendleft("@@")
        hunks, lines = self._hunks()
        if hunks or self._lines or not self._cut_off:
            text = "\n".join([*header, *lines, ""]) if header and lines is not None else ""
            yield Diff(source, path, hunks, fields, text)

    def _hunks(self) -> tuple[list[Replacement], list[str] | None]:
        """The hunks that follow, and their lines if every header counts them rightly."""
        hunks: list[Replacement] = []
        lines: list[str] | None = []
        headings: tuple[str, ...] = ()
        while header := _HUNK.match(self._peek()):
            counted = self._counted_length(header)
            length = self._apparent_length(counted or 1)
            first, *body = self._take(length)
            # Git would pass over the changes that a header leaves uncounted.
            is_counted = counted and not _has_changes(body[counted - 1 :], body[: counted - 1])
            if is_counted:
                body = body[: counted - 1]
            elif self._cut_off and not self._lines:
                break
            lines = [*lines, first, *body] if is_counted and lines is not None else None
            if header[4].strip():
                headings += (header[4].strip(),)
            if body:  # or else this heading holds the next
                hunks.append(_replacement(self._path, header, headings, body))
                headings = ()
            while not self._peek().strip() and self._lines:
                self._take(1)
            if self._peek().strip() == "...":  # lines left out, so another hunk follows
                self._lines[0] = "@@"
        return [
            hunk for hunk in hunks if hunk.old != hunk.new or hunk.final_newline is not None
        ], lines

    def _counted_length(self, header: re.Match[str]) -> int:
        """A hunk's lines, with its header, if they add up to what that says. Otherwise 0."""
        if not header[1]:
            return 0
        old, new = int(header[2] or 1), int(header[3] or 1)
        for index, line in enumerate(islice(self._lines, 1, None), start=1):
            if not _is_marked(line) or self._starts_a_file(index):
                break
            old -= not line.startswith(("+", "\\"))
            new -= not line.startswith(("-", "\\"))
            if old == new == 0:
                return index + 1 + self._peek(index + 1).startswith("\\")
        return 0

    def _apparent_length(self, known: int) -> int:
        """Models miscount, so after the `known` lines a hunk's end is found from its lines."""
        length = known
        for index, line in enumerate(islice(self._lines, known, None), start=known):
            starts_another = _HUNK.match(line) or _SEARCH.fullmatch(line) or line.startswith("*** ")
            if starts_another or line.rstrip() in ("...", " ...") or self._starts_a_file(index):
                break
            follows_a_gap = not self._peek(index - 1).rstrip("\r")
            if not self._fenced and (
                not _is_marked(line) or (follows_a_gap and _PROSE.match(line))
            ):
                break
            if _is_marked(line) and line.rstrip("\r"):
                length = index + 1
        return length


def _label(line: str) -> str | None:
    """The path, if that is all that `line` gives."""
    label = _LABEL.fullmatch(line) if len(line) <= MAX_LABEL else None
    return label[1] if label else None


def _replace_marker(lines: list[str]) -> int | None:
    """Where the marker is that ends the SEARCH block which these lines continue."""
    block = list(takewhile(lambda line: not _SEARCH.fullmatch(line), lines))
    found = (
        at for end in (_REPLACE, _BARE_REPLACE) for at, x in enumerate(block) if end.fullmatch(x)
    )
    return next(found, None)


def _is_marked(line: str) -> bool:
    return line[:1] in ("", "\r", " ", "+", "-", "\\")


def _has_changes(rest: list[str], counted: list[str]) -> bool:
    """Whether the lines after a hunk's `counted` ones go on with it, and are not prose."""
    looks_like_prose = any(re.match(r"[-+] \S", line) for line in counted)
    changes = [line for line in rest if line.startswith(("+", "-")) and line.rstrip("\r") != "-- "]
    return any(looks_like_prose or not _PROSE.match(line) for line in changes)


def _replacement(
    path: str | None, header: re.Match[str], headings: tuple[str, ...], body: list[str]
) -> Replacement:
    body = [(line if _is_marked(line) else f" {line}").removesuffix("\r") for line in body]
    old = [line[1:] for line in body if not line.startswith(("+", "\\"))]
    new = [line[1:] for line in body if not line.startswith(("-", "\\"))]
    # A header counts from 1, but a pure insertion names the line above it.
    start = int(header[1]) - bool(old) if header[1] else None
    unended = {body[at - 1][:1] for at, line in enumerate(body) if line.startswith("\\")}
    final_newline = unended == {"-"} if unended & {"+", "-"} else None
    return Replacement(path, old, new, headings, start, final_newline)


def _paths_of(names: list[str], fields: dict[str, str]) -> tuple[str | None, str | None]:
    """A file's path before and after a diff."""
    for verb in ("rename", "copy"):
        if f"{verb} from" in fields and f"{verb} to" in fields:
            return _unquoted(fields[f"{verb} from"]), _unquoted(fields[f"{verb} to"])
    old, new = (re.sub(r"^[ab]/", "", _unquoted(name)) for name in names)
    return (
        None if old == "/dev/null" or "new file mode" in fields else old,
        None if new == "/dev/null" or "deleted file mode" in fields else new,
    )


def _unquoted(name: str) -> str:
    """Git quotes an unusual path, and escapes its bytes as C does. A date may follow a tab."""
    name = name.partition("\t")[0].strip()
    if not re.fullmatch(r'"([^\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*"', name):
        return name
    escaped = name[1:-1].encode(errors="replace")
    return codecs.decode(escaped, "unicode_escape").encode("latin-1").decode(errors="replace")


def _unfenced_code(lines: list[str]) -> Iterator[Edit]:
    """Definitions, imports or a bare hunk, written among prose with no fence."""
    for is_code, group in groupby(lines, lambda line: bool(_CODE.match(line))):
        run = list(group)
        if is_code and _is_a_bare_hunk(run):
            yield from _ReplyParser(["@@", *run], (), cut_off=False).edits()
        elif is_code and any(map(_DEFINITION.match, run)):
            yield CodeBlock(None, run)


def _is_a_bare_hunk(lines: list[str]) -> bool:
    adds = any(line.startswith("+") and not _PROSE.match(line) for line in lines)
    return adds and all(map(_is_marked, lines))
