"""Find a failing test's source, and cut it down to what bears on the failure."""

import ast
import glob
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from tree_sitter import Node

from miners import inline
from miners.layout import Layout, Role
from miners.mutate.grammars import GO, PYTHON, RUST, grammar_of
from miners.mutate.syntax import Source, parse, parts_of, text_of, walk
from miners.tree import Tree

SHORT = 240  # characters of a test that is shown whole
MAX_CASE = 240  # characters

_ASSERTION = re.compile(r"(self\.|t\.)?(assert|expect\(|require\.)")
_TEST_CALL = re.compile(r"(\w+\.)?(it|test|specify)\b")
_PLACEHOLDER = re.compile(r"%[a-z#]|\$\{.*?\}|\$[\w.]+")  # in a title, as `it.each` takes
_words = re.compile(r"\w+").findall


def excerpt_of(test_id: str, output: str, tree: Tree, layout: Layout) -> tuple[str, str]:
    """The file that defines a test, and its source. Both are empty if it can't be found.

    `tree` is the one that gave `output`, so that their line numbers agree.
    """
    file, _, name = test_id.partition("::")
    # Cargo's ids name the crate's root, and those in JUnit XML name no file.
    is_named = file in tree and not inline.has_inline_tests(file)
    if is_named and layout.role(file) is not Role.TEST:
        return "", ""  # a doctest, which is named after the code that it tests
    paths = [file] if is_named else [*layout.test_modules, *filter(inline.has_inline_tests, tree)]
    *scopes, last_word = _words(f"_ {(name if file in tree else test_id).partition('[')[0]}")
    modules = set(scopes) - {"test", "tests"}

    def distance(path: str) -> tuple[int, bool, bool]:
        """Tests of one name may lie in several modules."""
        return len(modules - {*_words(path)}), path != file, posixpath.basename(path) not in output

    for path in sorted(paths, key=distance):
        if not grammar_of(path) or not (is_named or last_word.encode() in tree[path].read()):
            continue
        rows = [
            int(n) - 1 for n in re.findall(rf"{re.escape(posixpath.basename(path))}:(\d+)", output)
        ]
        source = parse(path, tree[path])
        if source and (found := list(_definitions(source, name, rows))):
            test = next((node for node in found if _holds(node, rows)), found[0])
            return path, _case_of(source, test, name) + _shortened(source, test, rows)
    return "", ""


def _definitions(source: Source, name: str, rows: list[int]) -> Iterator[Node]:
    """What may be the test, the likeliest first."""
    if source.grammar in (PYTHON, GO, RUST):
        qualified = re.split(r"[\[/]", name)[0].replace("::", ".")
        functions = source.tests if source.grammar is RUST else source.functions
        yield from functions.get(qualified, [])
        for other, nodes in functions.items():  # as when a class inherits it
            if other.rpartition(".")[2] == qualified.rpartition(".")[2]:
                yield from nodes
        return
    calls = [
        node
        for node in walk(source.root)
        if node.type == source.grammar.call and _TEST_CALL.match(text_of(node)[:40])
        if parts_of(node.child_by_field_name("arguments"))[1:]
    ]
    yield from (c for c in calls if f"::{name}".endswith((f"::{_title(c)}", f" {_title(c)}")))
    # Its title is computed.
    yield from (call for call in reversed(calls) if _holds(call, rows))
    if len(fitting := [call for call in calls if _could_give(_title(call), name)]) == 1:
        yield from fitting


def _title(call: Node) -> str:
    return text_of(parts_of(call.child_by_field_name("arguments"))[0])[1:-1]


def _could_give(title: str, name: str) -> bool:
    pattern = "*".join(map(glob.escape, _PLACEHOLDER.split(title)))
    return fnmatchcase(name.rpartition("::")[2], pattern)


def _holds(node: Node, rows: list[int]) -> bool:
    return any(row in _rows(node) for row in rows)


def _rows(node: Node) -> range:
    return range(node.start_point.row, node.end_point.row + 1)


def _shortened(source: Source, test: Node, failing: list[int]) -> str:
    """Without prose. A long test also loses what follows the failure, and the checks before it."""
    lines = source.data.decode(errors="replace").removeprefix("\ufeff").split("\n")
    block = next((node for node in walk(test) if node.type in source.grammar.blocks), None)
    statements = [s for s in parts_of(block) if s.start_point.row > test.start_point.row]
    prose = [
        node
        for node in walk(test)
        if node.is_extra or (node in statements and [p.type for p in parts_of(node)] == ["string"])
        if lines[node.start_point.row].strip() == text_of(node).partition("\n")[0].strip()
    ]

    # Inside a string, blank lines and indentation are data.
    quoted = {row for node in walk(test) if "string" in node.type for row in _rows(node)[1:]}
    first = lines[test.start_point.row]
    indent = first.removesuffix(first.lstrip())

    def without(nodes: list[Node]) -> str:
        gone = {row for node in nodes for row in _rows(node)}
        return "\n".join(
            lines[row].removesuffix("\r")
            if row in quoted
            else lines[row].removeprefix(indent).rstrip()
            for row in _rows(test)
            if row not in gone and (row in quoted or lines[row].strip())
        )

    last = next((i for i, statement in enumerate(statements) if _holds(statement, failing)), None)
    if len(text := without(prose)) <= SHORT or last is None:
        return text
    checks = [statement for statement in statements[:last] if _ASSERTION.match(text_of(statement))]
    others = [*checks, *statements[last + 1 :]]
    return without(
        [*prose, *(node for node in others if not _holds(statements[last], [*_rows(node)]))]
    )


def _case_of(source: Source, test: Node, name: str) -> str:
    """A comment with the values that a parametrized test failed with, or else their name."""
    if source.grammar is GO and "/" in name:
        return f"// case: {name.partition('/')[2][:MAX_CASE]}\n"
    if test.type == source.grammar.call and not name.endswith(_title(test)):
        return f"// case: {name.rpartition('::')[2][:MAX_CASE]}\n"
    if source.grammar is not PYTHON or not (case := name.partition("[")[2][:-1]):
        return ""
    decorators = [part for part in parts_of(test.parent) if part.type == "decorator"]
    is_decorated = test.parent and test.parent.type == "decorated_definition"
    tables = [text_of(d)[1:] for d in decorators if is_decorated and "parametrize" in text_of(d)]
    values = [_row_of(table, case) for table in tables]
    text = ", ".join(values) if values and all(values) else f"case: {case}"
    return f"# {text if len(text) <= MAX_CASE else text[:MAX_CASE] + '...'}\n"


def _row_of(decorator: str, case: str) -> str:
    """`name = value` for the one row of a `parametrize` table that pytest would call `case`."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        match ast.parse(decorator, mode="eval").body:
            case ast.Call(args=[first, ast.List(rows) | ast.Tuple(rows), *_], keywords=keywords):
                names = _words(ast.unparse(first))
                ids = next((getattr(k.value, "elts", []) for k in keywords if k.arg == "ids"), [])
                fitting = []
                for index, row in enumerate(rows):
                    values, label = _values(row, len(names))
                    label = label or (ids[index] if index < len(ids) else None)
                    pairs = list(zip(names, values, strict=True))
                    parts = [_id_of(value, f"{name}{index}") for name, value in pairs]
                    pattern = _id_of(label, "") if label else "-".join(parts)
                    if re.search(f"(^|-){pattern}($|-)", case):
                        fitting.append(", ".join(f"{n} = {ast.unparse(v)}" for n, v in pairs))
                return fitting[0] if len(fitting) == 1 else ""
    return ""


def _values(row: ast.expr, number: int) -> tuple[list[ast.expr], ast.expr | None]:
    """A row's values, and the id that it is given."""
    if isinstance(row, ast.Call) and ast.unparse(row.func) in ("pytest.param", "param"):
        return row.args, next((k.value for k in row.keywords if k.arg == "id"), None)
    return (row.elts if number > 1 and isinstance(row, ast.List | ast.Tuple) else [row]), None


def _id_of(value: ast.expr, numbered: str) -> str:
    """A pattern. pytest spells out a simple value, names a class, and numbers any other."""
    with suppress(ValueError, TypeError):
        literal = ast.literal_eval(value)
        if literal is None or isinstance(literal, str | int | float):
            return re.escape(str(literal).encode("unicode_escape").decode())
    name = re.escape(ast.unparse(value).rpartition(".")[2])
    return f"({re.escape(numbered)}|{name})"
