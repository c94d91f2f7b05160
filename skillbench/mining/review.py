"""Diffs to review: one that undoes a fix among harmless rewrites, and one with rewrites alone."""

import ast
import io
import posixpath
import random
import tokenize
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest

from miners.layout import Role
from skillbench.diffs import Opcode, opcodes
from skillbench.mining.rewrites import Rewrite, rewrites_of
from skillbench.outline import Definition, Function, definitions, lines_of, parse, split_lines
from skillbench.tasks.task import Fault, Splice
from skillbench.tasks.trees import Trees
from skillbench.workspace.diagnosis import Rejected

MAX_FAULTS = 3  # hunks; with more, a guess would too often land on one
MAX_SIZE = 40  # lines of the fix
MAX_FILES = 8  # searched for code to rewrite
CONTEXT = 3

Files = dict[str, list[str]]


@dataclass(frozen=True)
class Diff:
    text: str
    splices: list[Splice]  # from the true fix to the diff's new side
    faults: list[Fault]


@dataclass(frozen=True)
class _Decoy:
    path: str
    function: str
    offset: int  # of the rewrite, from the function's first line
    rewrite: Rewrite


def diffs_for(trees: Trees, source: Sequence[str], seed: str) -> tuple[Diff, Diff]:
    """The faulty diff and the clean one, with as many changed places in each."""
    fixed, unfixed = _sides(trees, source)
    sites = {path: list(_hunks(unfixed[path], fixed[path])) for path in source}
    hunks = sum(map(len, sites.values()))
    changed = sum(len(span) for spans in sites.values() for span in spans) - 2 * CONTEXT * hunks
    if not hunks or hunks > MAX_FAULTS or changed > MAX_SIZE:
        limits = f"the limits are {MAX_FAULTS} places and {MAX_SIZE} lines"
        raise Rejected("the change is too large to review", limits)
    for path in _neighbours(trees, source):
        fixed[path] = unfixed[path] = split_lines(trees.after[path].text())
    decoys = _decoys(fixed, sites, random.Random(seed))[: 2 + 2 * hunks]
    if len(decoys) < 2 + hunks:
        raise Rejected("too little code to hide the change in")
    chosen = decoys[:-hunks]
    faulty = _rewritten(unfixed, chosen)
    faults = list(_faults(_rewritten(fixed, chosen), faulty))
    return _diff(trees, fixed, faulty, faults), _diff(trees, fixed, _rewritten(fixed, decoys), [])


def _sides(trees: Trees, source: Sequence[str]) -> tuple[Files, Files]:
    """The files with and without the fix, less any comment or docstring that only one has."""
    fixed, unfixed = {}, {}
    for path in source:
        if not (path.endswith(".py") and path in trees.before and path in trees.after):
            raise Rejected("only edits to Python files can be reviewed", path)
        old, new = trees.before[path].text(), trees.after[path].text()
        if not (parse(old) and parse(new)):
            raise Rejected("our Python can't parse the source", path)
        fixed[path], unfixed[path] = (
            _without_unshared_prose(new, old),
            _without_unshared_prose(old, new),
        )
    return fixed, unfixed


def _prose(text: str) -> Iterator[tuple[str, range, int]]:
    """Each docstring and comment: its text, its lines, and the column where it starts."""
    for node in ast.walk(parse(text) or ast.Pass()):
        if isinstance(node, ast.Module | ast.ClassDef | Function) and node.body[1:]:
            first, second = node.body[:2]
            if (words := ast.get_docstring(node)) and second.lineno > (first.end_lineno or 0):
                yield words, lines_of(first), first.col_offset
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
            if token.type == tokenize.COMMENT:
                yield token.string, range(token.start[0] - 1, token.start[0]), token.start[1]


def _without_unshared_prose(text: str, other: str) -> list[str]:
    mine, known = list(_prose(text)), Counter(words for words, _, _ in _prose(other))
    own = Counter(words for words, _, _ in mine)
    lines = dict(enumerate(split_lines(text)))
    for words, span, column in mine:
        if own[words] != known[words] and span.start in lines:
            kept = lines[span.start][:column].rstrip()
            for number in span:
                lines.pop(number, None)
            if kept:
                lines[span.start] = kept
    return [lines[number] for number in sorted(lines)]


def _groups(old: list[str], new: list[str]) -> list[list[Opcode]]:
    """The steps of each hunk, with the unchanged lines around it."""
    steps = opcodes(old, new)
    groups: list[list[Opcode]] = [[]]
    for index, (tag, a, b, c, d) in enumerate(steps):
        is_inner = 0 < index < len(steps) - 1
        if tag != "equal" or (is_inner and b - a <= 2 * CONTEXT):
            groups[-1].append((tag, a, b, c, d))
            continue
        kept = min(b - a, CONTEXT)
        groups[-1].append((tag, a, a + kept, c, c + kept))
        groups.append([(tag, b - kept, b, d - kept, d)])
    return [group for group in groups if any(step[0] != "equal" for step in group)]


def _hunks(old: list[str], new: list[str]) -> Iterator[range]:
    """The lines of `new` in each hunk that changes more than blank lines."""
    for group in _groups(old, new):
        changed = (x for tag, a, b, c, d in group if tag != "equal" for x in old[a:b] + new[c:d])
        if any(map(str.strip, changed)):
            yield range(group[0][3], group[-1][4])


def _neighbours(trees: Trees, source: Sequence[str]) -> list[str]:
    folders = set(map(posixpath.dirname, source))
    return [
        path
        for path in sorted(trees.after)
        if path.endswith(".py") and posixpath.dirname(path) in folders and path not in source
        if trees.layout.role(path) is Role.SOURCE
    ][:MAX_FILES]


def _functions(lines: list[str]) -> list[Definition]:
    return [found for found in definitions("\n".join(lines)) if not found.is_class]


def _decoys(fixed: Files, sites: dict[str, list[range]], chance: random.Random) -> list[_Decoy]:
    """At most one in a function, each far enough from the rest to get a hunk of its own."""
    found = []
    for path, lines in fixed.items():  # the fix's files first, so that they don't stand out
        taken, functions = list(sites.get(path, [])), _functions(lines)
        names = Counter(function.name for function in functions)
        free = [
            (function, rewrites_of(function.node, lines))
            for function in chance.sample(functions, len(functions))
            if isinstance(function.node, Function) and names[function.name] == 1
            if not any(_overlap(function.lines, site) for site in taken)
        ]
        by_way = zip(*([(f, rewrites) for rewrites in ways] for f, ways in free), strict=True)
        queues = [[option for option in way if option[1]] for way in by_way]
        # Mix the kinds of rewrite, or the fault would be the one change that looks different.
        for function, rewrites in filter(None, chain(*zip_longest(*queues))):
            rewrite = chance.choice(rewrites)
            room = range(rewrite.span.start - CONTEXT - 1, rewrite.span.stop + CONTEXT + 1)
            if function.name in names and not any(_overlap(room, other) for other in taken):
                del names[function.name]
                taken.append(room)
                offset = rewrite.span.start - function.lines.start
                found.append(_Decoy(path, function.name, offset, rewrite))
    return found


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def _rewritten(files: Files, decoys: Sequence[_Decoy]) -> Files:
    files = {path: list(lines) for path, lines in files.items()}
    for decoy in decoys:
        lines = files[decoy.path]
        homes = [found for found in _functions(lines) if found.name == decoy.function]
        if len(homes) != 1:
            raise Rejected("too little code to hide the change in")
        start = homes[0].lines.start + decoy.offset
        lines[start : start + len(decoy.rewrite.span)] = decoy.rewrite.lines
    return files


def _faults(sound: Files, faulty: Files) -> Iterator[Fault]:
    """Each hunk that undoes the fix, widened to the functions that it changes."""
    for path, lines in faulty.items():
        steps = opcodes(sound[path], lines)
        edits = [range(c - (c == d), d + (c == d)) for tag, _, _, c, d in steps if tag != "equal"]
        for hunk in _hunks(sound[path], lines):
            inside = [edit for edit in edits if _overlap(edit, hunk)]
            homes = [f for f in _functions(lines) if any(_overlap(f.lines, e) for e in inside)]
            spans = [hunk, *(home.lines for home in homes)]
            first, last = min(span.start for span in spans) + 1, max(span.stop for span in spans)
            yield Fault(path=path, first=first, last=last, functions=[home.name for home in homes])


def _diff(trees: Trees, old: Files, new: Files, faults: list[Fault]) -> Diff:
    text: list[str] = []
    splices: list[Splice] = []
    for path in sorted(new):
        text += _unified(path, old[path], new[path])
        splices += (
            Splice(path=path, start=a, stop=b, lines=new[path][c:d])
            for tag, a, b, c, d in opcodes(split_lines(trees.after[path].text()), new[path])
            if tag != "equal"
        )
    return Diff("\n".join(text), splices, faults)


def _unified(path: str, old: list[str], new: list[str]) -> Iterator[str]:
    def lines(start: int, stop: int) -> str:
        return str(stop) if stop - start == 1 else f"{start + (start < stop)},{stop - start}"

    if groups := _groups(old, new):
        yield from (f"--- a/{path}", f"+++ b/{path}")
    for group in groups:
        yield f"@@ -{lines(group[0][1], group[-1][2])} +{lines(group[0][3], group[-1][4])} @@"
        for tag, a, b, c, d in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[a:b])
            yield from ("+" + line for line in new[c:d] if tag != "equal")
