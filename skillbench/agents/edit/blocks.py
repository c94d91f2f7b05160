"""Tell what a block of code is: a whole file, a quotation, or new lines for some old ones."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher

from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.docstrings import docstring_lines
from skillbench.agents.edit.matching import find
from skillbench.agents.edit.places import Place
from skillbench.agents.edit.replies import CodeBlock, Replacement
from skillbench.diffs import opcodes
from skillbench.outline import (
    Import,
    body_of,
    bound_names,
    decorators,
    definitions,
    undefined_names,
)

MAX_FRAGMENT = 200  # lines in a block that is placed by its likeness to the code
COPIES = 4  # unchanged definitions that a whole file repeats for each one that it deletes

# `...`, or a comment such as `// ... rest unchanged`
_ELISION = re.compile(
    r"^\s*(\.\.\.,?\s*$|(\.\.\.\s*)?(#|//|/\*|\{/\*|<!--)\s*[(\[]?(\.\.\.|…"
    r"|(the )?(rest|remainder) of|(other|existing|remaining) \w+.*(unchanged|same|here|\.\.\.)))",
    re.IGNORECASE,
)
_EXAMPLE = re.compile(r"\b(print\w*!?\(|assert|expect\(|console\.log|test_|Test[A-Z])|^>>> ")
_DEFINITION = re.compile(r"\b(def|class|fn|func|function) \w")
_STATEMENT = re.compile(
    r"(def|class|fn|func|function|return|raise|throw|if|for|while)\b.*[\w:;{)]$|[^=#/]*\s\S?= "
)


def is_elision(line: str) -> bool:
    return bool(_ELISION.match(line))


def filled_in(document: Document, span: range, lines: Sequence[str]) -> list[str]:
    """`lines`, a new version of `span`, with the old lines that they elide or could not know."""
    old, result = document.lines[span.start : span.stop], list[str]()
    known = set(map(str.strip, old))
    docstrings = docstring_lines(document.original)
    for tag, start, stop, first, last in opcodes(old, lines, autojunk=False):
        new = [line for line in lines[first:last] if line.strip()]
        lost = [
            range(n, n + 1)
            for n in span[start:stop]
            if document.lines[n].strip() and document.origins[n] not in docstrings
        ]
        is_elided = len(new) == 1 and is_elision(new[0]) and new[0].strip() not in known
        is_unseen = not new and not any(map(document.is_shown, lost))
        keeps = tag != "equal" and lost and (is_elided or is_unseen)
        result += old[start:stop] if keeps else lines[first:last]
    return result


def is_in(block: CodeBlock, documents: Collection[Document]) -> bool:
    """Whether the files have this code, exactly or apart from its indent."""
    found = find(documents, Replacement(None, block.lines, block.lines))
    shape = _shape(block.lines)
    return any(_shape([match.document.lines[n] for n in match.matched]) == shape for match in found)


def missing_from(text: str, block: CodeBlock) -> list[str]:
    """The block's statements that `text` lacks. An example's or a test's are not missed."""
    code = (re.split(r"\s(#|//)", line)[0].strip() for line in block.lines)
    missing = [line for line in code if _STATEMENT.match(line) and line not in text]
    return [] if _has(_EXAMPLE, block.lines) else missing


def _has(pattern: re.Pattern[str], lines: list[str]) -> bool:
    return any(map(pattern.search, lines))


def _shape(lines: list[str]) -> list[int]:
    depths = [len(indent_of(line)) for line in lines if line.strip()]
    return [depth - depths[0] for depth in depths]


# Whole files


def is_whole_text(lines: list[str], old_lines: list[str]) -> bool:
    """Whether `lines` are a new version of the whole file, going by the text alone."""
    old, new = ([line.strip() for line in x if re.search(r"\w", line)] for x in (old_lines, lines))
    if any(map(is_elision, set(lines) - set(old_lines))):
        return False
    steps = opcodes(old, new, autojunk=False)
    shrinks = [stop - start > last - first for _, start, stop, first, last in steps]
    if not any(shrinks):
        return _likeness(old, new) >= 0.5 or _resemblance(old[:20], new[:20]) >= 0.5
    kept = sum(stop - start for tag, start, stop, _, _ in steps if tag == "equal")
    return (
        not (shrinks[0] or shrinks[-1])
        and 2 * kept > len(old)
        and _count_paragraphs(lines) >= _count_paragraphs(old_lines)
    )


def is_whole_module(new: str, document: Document) -> bool:
    """Whether `new` can stand in for a Python module, and is no part of it or example."""
    old, given = document.text, set(map(str.strip, new.split("\n")))
    unseen = set(range(len(document.lines))) - {*document.shown, *docstring_lines(old)}
    new_body, old_body = (_without_docstring(body_of(text)) for text in (new, old))
    if not (new_body and old_body) or any(document.lines[n].strip() not in given for n in unseen):
        return False
    old_code = set(map(ast.unparse, old_body))
    added = set(map(ast.unparse, new_body)) - old_code
    # What it lacks was deleted only if it copies other code that it does not change.
    is_a_copy = any(ast.unparse(n) in old_code for n in new_body if not isinstance(n, Import))
    new_rest, old_rest = (sum(not bound_names(n) for n in body) for body in (new_body, old_body))
    lost_exports = _imported_names(old) - _imported_names(new) - _names_in(old_body)
    return (
        _lacks_only_deletions(_outline(new), _outline(old))
        and _imported_names(new).isdisjoint(defined_names(old))
        and (is_a_copy or not (lost_exports or new_rest < old_rest))
        and type(new_body[-1]) is type(old_body[-1])
        and 2 * len(new_body) > len(old_body)
        and not any(code.startswith(("print(", "assert ", "def test_")) for code in added)
        and not any(map(is_elision, given - set(map(str.strip, document.lines))))
        and new.count("...") <= old.count("...")
        and undefined_names(new) <= undefined_names(old) | set(dir(builtins))
    )


def _outline(text: str) -> list[tuple[str, str]]:
    """The name and code of what a module and its classes define. A `_` goes by its decorators."""
    classes = [found for found in definitions(text) if found.is_class]
    scopes = [("", body_of(text)), *((found.name, found.node.body) for found in classes)]
    named = [
        (node, f"{owner}.{name} {decorators(node) if name == '_' else ''}")
        for owner, body in scopes
        for node in body
        for name in ([] if isinstance(node, Import) else bound_names(node))
    ]
    return [(name, ast.unparse(node)) for node, name in sorted(named, key=lambda n: n[0].lineno)]


def _lacks_only_deletions(new: list[tuple[str, str]], old: list[tuple[str, str]]) -> bool:
    """A missing definition was deleted if the reply copies far more, from the first to the last."""
    lost = Counter(name for name, _ in old) - Counter(name for name, _ in new)
    copies = len(set(new) & set(old))
    return not lost or (copies >= COPIES * lost.total() and not {old[0][0], old[-1][0]} & {*lost})


def defined_names(text: str) -> set[str]:
    """What a Python module defines at its top level, apart from imports and tests."""
    body = [node for node in body_of(text) if not isinstance(node, Import)]
    names = {name for node in body for name in bound_names(node)}
    return {name for name in names if not name.startswith(("test_", "Test"))}


def _imported_names(text: str) -> set[str]:
    imports = [node for node in body_of(text) if isinstance(node, Import)]
    return {name for node in imports for name in bound_names(node)}


def _names_in(body: list[ast.stmt]) -> set[str]:
    return {node.id for top in body for node in ast.walk(top) if isinstance(node, ast.Name)}


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    return [n for n in body if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))]


def _count_paragraphs(lines: list[str]) -> int:
    return len(re.split(r"\n\s*\n", "\n".join(lines).strip()))


# Fragments


def as_replacement(
    block: CodeBlock, before: CodeBlock | None, documents: Collection[Document]
) -> Replacement | None:
    """What `block` replaces: a quotation `before` it, or lines that start and end as it does."""
    new = block.text.strip("\n").split("\n")
    if len(new) > MAX_FRAGMENT or any(map(is_elision, new)):
        return None
    if before and is_in(before, documents) and _resemblance(before.lines, new) >= 0.5:
        return Replacement(block.path, before.lines, block.lines)
    stripped = [line.strip() for line in new]
    options = [
        document.lines[start : end + 1]
        for document in documents
        for start, first in enumerate(document.lines)
        if first.strip() == stripped[0] and document.is_shown(range(start, start + 1))
        for end in range(start + 1, min(start + 2 * len(new), len(document.lines)))
        if document.lines[end].strip() == stripped[-1]
    ]
    old = max(options, key=lambda lines: _likeness(lines, new), default=[])
    is_likely = re.search(r"\w", stripped[0]) and _likeness(old, new) > 0.5
    return Replacement(block.path, old, _in_line_with(old, new)) if is_likely else None


def as_answer(
    block: CodeBlock, asked: Sequence[Place], documents: Mapping[str, Document]
) -> Replacement | None:
    """`block` as the new lines for a place that the prompt marks.

    It must resemble the old ones, unless the only place is one where code is missing.
    """
    options = []
    for place in (p for p in asked if p.path in documents):
        lines, new = documents[place.path].lines, block.text.strip("\n").split("\n")
        # It may repeat some lines on either side.
        new = new[_overlap(lines[: place.span.start], new) :]
        new = new[: len(new) - _overlap(new, lines[place.span.stop :])]
        signs = (_ELISION, _EXAMPLE, _DEFINITION)  # of code that is meant for something else
        if not new or any(_has(sign, new) and not _has(sign, place.old) for sign in signs):
            continue
        if place.old:
            options.append(Replacement(place.path, place.old, _in_line_with(place.old, new)))
        elif place.above and len(asked) == 1:
            added = _in_line_with([*filter(str.strip, place.new), ""], new)
            return Replacement(place.path, place.above, [*place.above, *added])
    best = max(options, key=lambda edit: _resemblance(edit.old, edit.new), default=None)
    return best if best and _resemblance(best.old, best.new) >= 0.5 else None


def _overlap(first: list[str], second: list[str]) -> int:
    """How many lines both end `first` and start `second`, apart from their indents."""
    first, second = ([line.strip() for line in lines] for lines in (first, second))
    sizes = range(min(len(first), len(second), MAX_FRAGMENT), 0, -1)
    return next((size for size in sizes if first[-size:] == second[:size]), 0)


def _in_line_with(old: list[str], new: list[str]) -> list[str]:
    return [reindent(line, indent_of(new[0]), indent_of(old[0])) for line in new]


def _likeness(old: list[str], new: list[str]) -> float:
    """The share of their lines that they have in common."""
    steps = opcodes([x.strip() for x in old], [x.strip() for x in new], autojunk=False)
    same = sum(stop - start for tag, start, stop, _, _ in steps if tag == "equal")
    return 2 * same / max(len(old) + len(new), 1)


def _resemblance(old: list[str], new: list[str]) -> float:
    """The share of their words and signs that they have in common."""
    one, other = (re.findall(r"\w+|\S", "\n".join(lines))[:1000] for lines in (old, new))
    return SequenceMatcher(None, one, other, autojunk=False).ratio()
