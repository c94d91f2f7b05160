"""Python statements in a reply and in a file, and which of them are versions of each other."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.blocks import is_elision
from skillbench.agents.edit.replies import CodeBlock
from skillbench.outline import Function, bound_names, decorators, lines_of, parse, undefined_names

Definition = Function | ast.ClassDef
Assignment = ast.Assign | ast.AnnAssign
TargetId = tuple[str, str, int]


@dataclass(frozen=True)
class Snippet:
    """A statement in the reply."""

    node: ast.stmt
    source: list[str]  # its whole block, to which the positions in `node` refer
    siblings: Sequence[ast.stmt]  # the statements beside it, and itself
    path: str | None  # the file that the reply names for it
    owner: str | None  # the class that the reply names for it

    @property
    def names(self) -> list[str]:
        return bound_names(self.node)

    @property
    def is_member(self) -> bool:
        """Whether it belongs in a class."""
        if not isinstance(self.node, Function):
            is_indented = self.node.col_offset > 0
            return isinstance(self.node, Assignment) and is_indented and bool(self.owner)
        arguments = [*self.node.args.posonlyargs, *self.node.args.args]
        is_static = "staticmethod" in decorators(self.node)
        return is_static or (bool(arguments) and arguments[0].arg in ("self", "cls"))

    def lines(self, indent: str, span: range | None = None) -> list[str]:
        """Its source, or just the lines in `span`, at a new indent."""
        span = span or self._span()
        old, fixed = indent_of(self.source[span.start]), self._lines_inside_strings()
        return [
            self.source[n] if n in fixed else reindent(self.source[n], old, indent) for n in span
        ]

    def _span(self) -> range:
        """Its lines, with a closing comment that says that the rest is left out."""
        span = lines_of(self.node)
        after = next((n for n in range(span.stop, len(self.source)) if self.source[n].strip()), 0)
        is_inside = len(indent_of(self.source[after])) > self.node.col_offset
        is_elided = after and is_inside and is_elision(self.source[after])
        return range(span.start, after + 1) if is_elided else span

    def _lines_inside_strings(self) -> set[int]:
        """Indenting these would change a value. Docstrings are not among them."""
        docstrings = {id(n.value) for n in ast.walk(self.node) if isinstance(n, ast.Expr)}
        return {
            number
            for node in ast.walk(self.node)
            if isinstance(node, ast.Constant | ast.JoinedStr) and id(node) not in docstrings
            if re.search("\"\"\"|'''", self.source[node.lineno - 1])
            for number in lines_of(node)[1:]
        }


@dataclass(frozen=True)
class Target:
    """A statement in a file, which a snippet can replace."""

    path: str
    document: Document
    owner: str  # the qualified name of the class or function that holds it
    key: str
    node: ast.stmt
    namesakes: list[ast.stmt]  # the statements of that owner with the same key, and itself
    is_nested: bool  # inside a function

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.key}".removeprefix(".")

    @property
    def id(self) -> TargetId:
        """What stays the same when edits move its lines."""
        return self.path, self.name, self.namesakes.index(self.node)

    @property
    def span(self) -> range:
        return lines_of(self.node)

    @property
    def indent(self) -> str:
        return indent_of(self.document.lines[self.span.start])

    @property
    def is_shown(self) -> bool:
        return self.document.is_shown(self.span)


def snippets_in(block: CodeBlock) -> list[Snippet] | None:
    """The block's top-level statements, or None if it is not valid Python."""
    lines = block.lines
    if module := parse(block.text):
        nodes = module.body
    else:
        # A method is often indented, perhaps below an import. An `if` above it makes that valid.
        start = next((i for i, line in enumerate(lines) if line[:1].isspace() and line.strip()), 0)
        lines = [*lines[:start], "if True:", *lines[start:]]
        if (module := parse("\n".join(lines))) is None:
            return None
        nodes = []
        for node in module.body:
            nodes += node.body if isinstance(node, ast.If) and node.lineno == start + 1 else [node]
    return [Snippet(node, lines, nodes, block.path, block.owner) for node in nodes]


def targets(path: str, document: Document) -> Sequence[Target]:
    """Functions and classes at any depth, and other statements of the module and its classes."""
    return _targets(path, document, document.text)


@lru_cache(maxsize=16)  # they are looked through for each statement of a reply
def _targets(path: str, document: Document, text: str) -> Sequence[Target]:
    def walk(parent: ast.AST, owner: str, is_nested: bool) -> Iterator[Target]:
        body = [] if is_nested else getattr(parent, "body", [])
        nodes = [*(n for n in body if not isinstance(n, Definition)), *_definitions_in(parent)]
        by_key: dict[str, list[ast.stmt]] = {}
        for node in nodes:
            by_key.setdefault(key_of(node), []).append(node)
        for key, namesakes in by_key.items():
            for node in namesakes if key else []:
                yield (target := Target(path, document, owner, key, node, namesakes, is_nested))
                if isinstance(node, ast.ClassDef):
                    yield from walk(node, target.name, is_nested)
                elif isinstance(node, Function) and target.is_shown:
                    yield from walk(node, target.name, True)

    module = parse(text)
    return list(walk(module, "", False)) if module else []


def _definitions_in(parent: ast.AST) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Definition):
            yield node
        elif not isinstance(node, ast.expr):
            yield from _definitions_in(node)


# Versions of one statement


def key_of(node: ast.stmt) -> str:
    """What two versions of a statement have in common. It is empty if there is no telling."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            roles = (re.search(r"\b(setter|deleter|overload)$", name) for name in decorators(node))
            return " ".join([node.name, *(role[0] for role in roles if role)])
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return f"{ast.unparse(target)} ="
        case ast.Expr(value=ast.Call(func=function, args=arguments)):
            # `register("csv", read)` is about "csv", but `set_level(2)` is not about 2.
            about = arguments[:1] if arguments[1:] or not _are_values(arguments) else []
            return f"{ast.unparse(function)}({''.join(map(ast.unparse, about))})"
        case ast.If() | ast.Try() if bound_names(node):
            return f"if {sorted(set(bound_names(node)))}"
        case ast.If(test=subject) | ast.For(target=subject):
            return f"{type(node).__name__} {ast.unparse(subject)}"
    return ""


def _are_values(arguments: list[ast.expr]) -> bool:
    """Whether these are numbers and switches, which name nothing."""
    return all(isinstance(a, ast.Constant) and not isinstance(a.value, str) for a in arguments)


def fits(target: Target, snippet: Snippet) -> bool:
    """Overloads, and handlers that are all named `_`, are told apart by their signatures."""
    node = snippet.node
    if isinstance(node, ast.Expr):  # a call that the reply repeats is not the one that it changes
        return is_same(node, target.node) or not any(
            is_same(other, target.node) for other in _namesakes(snippet)
        )
    if not isinstance(node, Function) or not node.decorator_list:
        return True
    if signature(target.node) == signature(node):
        return True
    if key_of(node).endswith(" overload"):
        return are_in_step(target, snippet)
    is_repeated = len(target.namesakes) > 1 or len(_namesakes(snippet)) > 1
    is_handler = any(re.match(r"\w+\.[\w.]+(\(|$)", name) for name in decorators(node))
    return not (node.name == "_" or (is_repeated and is_handler))


def _namesakes(snippet: Snippet) -> list[ast.stmt]:
    return [node for node in snippet.siblings if key_of(node) == key_of(snippet.node)]


def are_in_step(target: Target, snippet: Snippet) -> bool:
    """Whether the reply gives all of several namesakes, and these two are at the same position."""
    given = _namesakes(snippet)
    return len(given) == len(target.namesakes) > 1 and given.index(snippet.node) == target.id[2]


def signature(node: ast.stmt) -> list[str]:
    """Its decorators, and its bases or the type that a dispatcher would choose it for."""
    parts: list[ast.AST | None] = []
    if isinstance(node, ast.ClassDef):
        parts += [*node.bases, *node.keywords]
    elif isinstance(node, Function) and key_of(node).endswith(" overload"):
        parts.append(node.args)
    elif isinstance(node, Function) and any(d.endswith(".register") for d in decorators(node)):
        parts += [a.annotation for a in [*node.args.posonlyargs, *node.args.args] if a.annotation][
            :1
        ]
    return [*decorators(node), *(ast.unparse(part) for part in parts if part)]


def code_lines(node: ast.stmt) -> set[str]:
    """A statement's lines, whatever their layout and comments."""
    return set(ast.unparse(node).split("\n"))


def is_same(node: ast.stmt, old: ast.stmt | None) -> bool:
    """Whether `node` repeats `old`, perhaps without its docstrings."""
    if old is None:
        return False
    own, other = ast.dump(node), ast.dump(old)
    for docstring in (ast.dump(n) for n in ast.walk(old) if is_constant(n) and own != other):
        if docstring not in own:
            other = other.replace(f"{docstring}, ", "")
    return own == other


def is_constant(node: ast.AST) -> bool:
    """Whether it does nothing, as a docstring, or a value that a reply gives as the output."""
    return isinstance(node, ast.Expr) and not any(isinstance(n, ast.Call) for n in ast.walk(node))


def is_stub(node: ast.stmt, bodies: tuple[str, ...] = ("...",)) -> bool:
    if not isinstance(node, Function):
        return False
    body = node.body[ast.get_docstring(node) is not None :]
    return len(body) == 1 and ast.unparse(body[0]) in bodies


# Names


def needs(text: str, node: ast.stmt) -> bool:
    """Whether the module `text` uses something that it lacks and `node` provides."""
    # `import xml.sax` binds `xml`, which an `import xml.dom` may have bound already.
    modules = node.names if isinstance(node, ast.Import) else []
    return not undefined_names(text).isdisjoint(bound_names(node)) or any(
        "." in module.name and f"{module.name}." in text and f"import {module.name}" not in text
        for module in modules
    )


def names_read(node: ast.AST) -> set[str]:
    is_update = isinstance(node, ast.AugAssign)
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return {name.id for name in names if is_update or isinstance(name.ctx, ast.Load)}


def needed_to_load(node: ast.AST) -> set[str]:
    """The names that it reads as the module is imported, which a function's body is not."""
    if not isinstance(node, Definition):
        return names_read(node)
    parts = [
        n
        for n in ast.iter_child_nodes(node)
        if isinstance(node, ast.ClassDef) or n not in node.body
    ]
    return {name for part in parts for name in needed_to_load(part)}
