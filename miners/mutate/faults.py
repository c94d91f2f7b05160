"""The faults that a function could be given, in the order in which to try them."""

import hashlib
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from tree_sitter import Node

from miners.mutate.slips import OPERATORS, Body, Edit
from miners.mutate.syntax import Source

MAX_NODES = 5_000  # in a function; a larger one is a table, or was generated
MAX_LINE = 200  # characters

_BRANCH = re.compile(r"(^|_)(if|elif|else|except|catch|case|match)(_|$)")
_NONSENSE = re.compile(r"(?<![\w.])([\w.]+) (=|[=!]==?|and|or|&&|\|\|) \1\s*([):;]|$)")  # `a = a`


@dataclass(frozen=True)
class Fault:
    """Lines to put in place of a file's lines from `start` up to `stop`, counted from 0."""

    operator: str
    start: int
    stop: int
    lines: tuple[str, ...]


def faults_of(source: Source, function: str, seed: int) -> list[Fault]:
    """A weighted shuffle, which depends on nothing but the seed and the function's name and code.

    Each operator has its weight, however many places it fits. Places that tests are likelier to
    reach get more of it.
    """
    ranked: list[tuple[float, float, Fault]] = []
    for definition in source.functions[function]:
        body = Body(source, definition)
        for operator, weight in OPERATORS.items() if len(body.nodes) <= MAX_NODES else []:
            found = [
                (fault, _reach(body, node))
                for node in body.nodes
                for edit in operator(body, node)
                if (fault := _as_fault(source, edit, operator.__name__))
            ]
            for fault, reach in found:
                line = fault.start - definition.start_point.row
                draw = _draw(f"{seed} {function} {line} {fault.lines}")
                share = weight * reach / len(found)
                ranked.append((draw / share if share else math.inf, draw, fault))
    distinct: dict[tuple[int, tuple[str, ...]], Fault] = {}
    for *_, fault in sorted(ranked, key=lambda item: item[:2]):
        distinct.setdefault((fault.start, fault.lines), fault)
    return list(distinct.values())


def _draw(text: str) -> float:
    """An exponential variate. Sorting by it over a weight draws in proportion to the weights."""
    number = int.from_bytes(hashlib.sha256(text.encode()).digest()[:6])
    return -math.log((number + 1) / 2**48)


def _reach(body: Body, node: Node) -> float:
    """Less in a branch, which tests may not take, and in a loop, where a fault may hang them."""
    return math.prod(
        0.2 if outer.type in body.grammar.loops else 0.4 if _is_branch(outer, inner) else 1
        for inner, outer in _ancestry(node, body.function)
    )


def _is_branch(outer: Node, inner: Node) -> bool:
    return bool(_BRANCH.search(outer.type)) and inner != outer.child_by_field_name("condition")


def _ancestry(node: Node, top: Node) -> Iterator[tuple[Node, Node]]:
    while node != top and (parent := node.parent):
        yield node, parent
        node = parent


def _as_fault(source: Source, edit: Edit, operator: str) -> Fault | None:
    """None unless it changes one line of UTF-8 that is not too long, or swaps two."""
    data, starts = source.data, _line_starts(source)
    start, stop = bisect_right(starts, edit.start) - 1, bisect_right(starts, edit.stop - 1)
    if stop - start != (2 if operator == "swapped" else 1):
        return None
    old = data[starts[start] : starts[stop]]
    text = edit.text.encode(errors="surrogateescape")
    new = data[starts[start] : edit.start] + text + data[edit.stop : starts[stop]]
    try:
        lines = tuple(line.decode() for line in new.splitlines() if line.strip())
    except UnicodeDecodeError:
        return None
    if new == old or any(len(line) > MAX_LINE or _NONSENSE.search(line) for line in lines):
        return None
    # What a removal leaves on its line, a comment say, would mark the place.
    is_removal = not edit.text and not data[starts[start] : edit.start].strip()
    if lines and (
        operator == "dropped" or (is_removal and data[edit.stop : edit.stop + 1].isspace())
    ):
        return None
    return Fault(operator, start, stop, lines)


@lru_cache(maxsize=16)
def _line_starts(source: Source) -> list[int]:
    return [0, *accumulate(map(len, source.data.splitlines(keepends=True)))]
