"""Parse a file with tree-sitter, and find its functions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Language, Node, Parser

from miners.mutate.grammars import Grammar, grammar_of
from miners.tree import Blob

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 200  # of a syntax tree; what lies deeper is left alone

# The nodes that give a function without a name its name, each with the field that holds it.
_NAMERS = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "pair": "key",
    "field_definition": "property",
    "public_field_definition": "name",
}
_TEST_ATTRIBUTE = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)*(\w*test|test_case|bench)\b)")


@dataclass(frozen=True, eq=False)
class Source:
    """A parsed file."""

    data: bytes
    grammar: Grammar
    root: Node
    functions: dict[str, list[Node]]  # by qualified name, which a getter and its setter share
    tests: dict[str, list[Node]]  # those that an attribute marks as the tests', as in Rust

    def code_of(self, function: str) -> bytes:
        return b"\n".join(node.text or b"" for node in self.functions[function])

    def lines_of(self, function: str) -> list[range]:
        """Of each of its definitions, counted from 1, with their decorators."""
        nodes = (
            node.parent if node.parent and node.parent.type == "decorated_definition" else node
            for node in self.functions[function]
        )
        return [range(node.start_point.row + 1, node.end_point.row + 2) for node in nodes]

    def is_definition(self, node: Node) -> bool:
        return bool(_own_name(node, self.grammar))


@lru_cache(maxsize=16)
def parse(path: str, blob: Blob) -> Source | None:
    """None if the file is too large, or in none of our languages."""
    grammar = grammar_of(path)
    if grammar is None or len(data := blob.read()) > MAX_FILE_BYTES:
        return None
    root = Parser(Language(grammar.load())).parse(data).root_node
    source = Source(data, grammar, root, {}, {})
    _find_functions(source, root, "", is_test=False, depth=0)
    return source


def _find_functions(source: Source, parent: Node, prefix: str, is_test: bool, depth: int) -> None:
    is_marked = False
    for node in parent.named_children if depth < MAX_DEPTH else []:
        if node.type == "attribute_item" or node.is_extra:
            is_marked |= bool(_TEST_ATTRIBUTE.match(text_of(node)))
            continue
        name, is_for_tests, is_marked = _own_name(node, source.grammar), is_test or is_marked, False
        if name and node.type in source.grammar.functions and not node.has_error:
            found = source.tests if is_for_tests else source.functions
            found.setdefault(prefix + name, []).append(node)
        if node.named_child_count:
            inner = f"{prefix}{name}." if name else prefix
            _find_functions(source, node, inner, is_for_tests, depth + 1)


def _own_name(node: Node, grammar: Grammar) -> str:
    """What a function or a class is called. It is empty for a callback, and for other nodes."""
    if node.type not in grammar.functions and node.type not in grammar.scopes:
        return ""
    name = node.child_by_field_name("name") or node.child_by_field_name("type")
    if name is None and (parent := node.parent):
        if parent.type == "export_statement":
            return "default"
        name = parent.child_by_field_name(_NAMERS.get(parent.type, "none"))
    parts = [text_of(name).partition("<")[0]]
    if receiver := node.child_by_field_name("receiver"):  # Go's `(s *Stack[T])`
        parts[:0] = re.findall(r"\w+", text_of(receiver).partition("[")[0])[-1:]
    return ".".join(re.findall(r"[\w$]+", " ".join(parts)))


def walk(top: Node, enters: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """`top` and the named nodes below it, in the file's order, but for those not entered."""
    waiting = [(top, 0)]
    while waiting:
        node, depth = waiting.pop()
        if depth < MAX_DEPTH and enters(node):
            yield node
            waiting += ((child, depth + 1) for child in reversed(node.named_children))


def parts_of(node: Node | None) -> list[Node]:
    """Its named children, without comments."""
    return [child for child in node.named_children if not child.is_extra] if node else []


def text_of(node: Node | None) -> str:
    """Bytes that are not UTF-8 become surrogates."""
    return (node.text or b"").decode(errors="surrogateescape") if node else ""
