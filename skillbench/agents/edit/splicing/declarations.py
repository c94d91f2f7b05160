"""Splice a reply's declarations into JavaScript, TypeScript, Go and Rust files."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from miners.mutate.syntax import MAX_DEPTH, parse, parts_of, text_of, walk
from miners.tree import Blob
from skillbench.agents.document import Document, indent_of, reindent
from skillbench.agents.edit.blocks import filled_in
from skillbench.agents.edit.replies import CodeBlock

_DECLARATION = re.compile(r"\w+_(declaration|item|definition|signature)|pair")
_HOLDER = re.compile(r"(abstract_)?class_declaration|(impl|trait|mod)_item")  # of members
_VARIABLE = re.compile(r"(lexical|variable|var|short_var|let)_declaration")
_IMPORT = re.compile(r"import_(statement|spec)|use_declaration")
_IMPORTED_NAME = re.compile(r"([\w$]+)(?=\s*(?:[,};=]|from\b))")
_TEST = re.compile(r"#\[(cfg\(test\)|(\w+::)?test)\]|(func|fn|function) (Test|Example|main\b)")


@dataclass(frozen=True)
class _Item:
    """A declaration, an import, or a statement such as `module.exports = ...`."""

    key: str  # what two versions of it have in common
    owner: str  # the key of the item that holds it
    node: Node
    first: Node  # its first attribute or decorator, or `node`
    source: list[str]

    @property
    def name(self) -> str:
        return re.split(r"[ .]", self.key)[-1]

    @property
    def kind(self) -> str:
        return _declared(self.node).type

    @property
    def span(self) -> range:
        return range(self.first.start_point.row, self.node.end_point.row + 1)

    @property
    def words(self) -> list[str]:
        return re.findall(
            r"[\w$]+|\S", " ".join(map(text_of, dict.fromkeys([self.first, self.node])))
        )

    def lines(self, indent: str) -> list[str]:
        lines = self.source[self.span.start : self.span.stop]
        lines[-1] = lines[-1].encode()[: self.node.end_point.column].decode()
        lines[0] = indent_of(lines[0]) + lines[0].encode()[self.first.start_point.column :].decode()
        strings = (node for node in walk(self.node) if "string" in node.type)
        fixed = {n + 1 for s in strings for n in range(s.start_point.row, s.end_point.row)}
        return [
            line if number in fixed else reindent(line, indent_of(lines[0]), indent)
            for number, line in zip(self.span, lines, strict=True)
        ]


def declared(path: str, text: str) -> set[tuple[str, str, str]]:
    """What a file declares and exports, apart from imports. It is empty for other languages."""
    items = (item for item in _items(path, text) if not _imported(item))
    return {(item.owner, item.key, item.node.type) for item in items}


def splice(
    blocks: Sequence[CodeBlock], documents: Mapping[str, Document], task_statement: str
) -> list[CodeBlock]:
    """Put in the declarations of these blocks, and return the blocks that had any effect."""
    used: list[CodeBlock] = []
    pending: list[tuple[CodeBlock, str, _Item]] = []
    for block in blocks:
        paths = sorted(documents, key=lambda path: path != block.path)
        if block.path in documents:  # a label may be left over from an earlier block
            paths = [path for path in paths if path == block.path or block.language]
        readings = {path: items for path in paths if (items := _snippets(path, block))}
        if not readings:
            continue
        path = max(readings, key=lambda p: any(_target(p, documents[p], s) for s in readings[p]))
        for snippet in _parts(path, documents[path], readings[path]):
            if target := _target(path, documents[path], snippet):
                _rewrite(path, documents[path], target, snippet)
                used.append(block)
            else:
                pending.append((block, path, snippet))
    # Adding one can make another needed, as a helper needs its import.
    while added := next(
        (
            (block, path, snippet)
            for block, path, snippet in pending
            if _add(path, documents[path], snippet, block in used, task_statement)
        ),
        None,
    ):
        pending.remove(added)
        used.append(added[0])
    for path in (path for path in documents if path.endswith(".go")):
        given = [item for block in blocks for item in _snippets(path, block) if _imported(item)]
        _remove_imports(path, documents[path], given)
    return used


# Reading


def _items(path: str, text: str) -> list[_Item]:
    source = parse(path, Blob.of(text.encode())) if not path.endswith(".py") else None
    lines = text.split("\n")

    def within(parent: Node, owner: str, is_local: bool, depth: int) -> Iterator[_Item]:
        first = None
        for node in parts_of(parent) if depth < MAX_DEPTH else []:
            first = first or node
            if node.type in ("attribute_item", "decorator"):
                continue
            inner, key = _declared(node), _key(node)
            if key and (not is_local or _is_function(inner)):
                yield _Item(key, owner, node, first, lines)
                yield from within(inner, key, not _HOLDER.fullmatch(inner.type), depth + 1)
            else:
                is_list = node.type.startswith("import_") or node.type.endswith(("_list", "_body"))
                yield from within(node, owner, is_local or not is_list, depth + 1)
            first = None

    return list(within(source.root, "", False, 0)) if source else []


def _snippets(path: str, block: CodeBlock) -> list[_Item]:
    """The items in a block, if it is in this file's language. A method may lack its class."""
    text = re.sub(r"(?m)^([ \t]*)\.\.\.$", r"\1// ...", block.text)
    members = text.rstrip().removesuffix(",")
    for attempt in (text, f"class _ {{\n{members}\n}}\n", f"const _ = {{\n{members}\n}}\n"):
        source = parse(path, Blob.of(attempt.encode()))
        if source and not source.root.has_error:
            return [item for item in _items(path, attempt) if item.key != "_"]
    return []


def _declared(node: Node) -> Node:
    return node.child_by_field_name("declaration") or node


def _is_function(node: Node) -> bool:
    """Whether it is a function, or gives a name to one."""
    values = [part.child_by_field_name("value") for part in [node, *parts_of(node)[:1]]]
    return any(re.search("function|method", each.type) for each in [node, *values] if each)


def _key(node: Node) -> str:
    node, field = _declared(node), _declared(node).child_by_field_name
    if _IMPORT.fullmatch(node.type):
        return " ".join(text_of(node).split())
    if node.type == "export_statement":
        return "export default" if field("value") else f"export from {text_of(field('source'))}"
    if node.type == "expression_statement" and (parts := parts_of(node)):
        if left := parts[0].child_by_field_name("left"):
            return f"{text_of(left)} ="
        called, arguments = map(parts[0].child_by_field_name, ("function", "arguments"))
        named = [part for part in parts_of(arguments)[:1] if part.type == "string"]
        return f"{text_of(called)}({text_of(named[0])})" if named else ""
    if node.type == "impl_item":
        return f"impl {text_of(field('trait'))} {text_of(field('type')).partition('<')[0]}"
    if not _DECLARATION.fullmatch(node.type) or node.type == "import_declaration":
        return ""
    # In `const a = 1` and Go's `type A int`, the name lies deeper.
    inner, name = node, field("key") or field("property")
    while not (name := name or inner.child_by_field_name("name")) and parts_of(inner):
        inner = parts_of(inner)[0]
    marks = [child.type for child in node.children if child.type in ("get", "set", "static")]
    if node.type.endswith("_signature"):  # one of TypeScript's overloads
        marks.append(text_of(field("parameters")))
    marks += re.findall(r"\w+", text_of(field("receiver")).partition("[")[0])[-1:]
    return " ".join([*marks, text_of(name)]) if name else ""


def _imported(item: _Item) -> list[str]:
    """The names that an import binds, or its text if it binds none. Empty for other items."""
    text = text_of(item.node)
    if item.kind == "import_spec":
        return (
            [re.findall(r"\w+", text)[-1 if text.startswith(('"', "_")) else 0]]
            if re.search(r"\w", text)
            else [text]
        )
    if _IMPORT.fullmatch(item.kind) or (
        _VARIABLE.fullmatch(item.kind) and "require(" in text[:200]
    ):
        return _IMPORTED_NAME.findall(text.partition("require(")[0]) or [text]
    return []


# Replacing


def _parts(path: str, document: Document, snippets: list[_Item]) -> Iterator[_Item]:
    """The top-level snippets. A class that lacks some of the file's members stands for its own."""
    items = _items(path, document.text)
    existing, given = ({(item.owner, item.key) for item in each} for each in (items, snippets))
    holders = [item.key for item in items if _HOLDER.fullmatch(item.kind)]
    for snippet in (snippet for snippet in snippets if snippet.owner in ("", "_")):
        is_partial = any(member[0] == snippet.key for member in existing - given)
        if snippet.key in holders and (is_partial or holders.count(snippet.key) > 1):
            yield from (member for member in snippets if member.owner == snippet.key)
        else:
            yield snippet


def _target(path: str, document: Document, snippet: _Item) -> _Item | None:
    """The item that `snippet` is a new version of."""
    is_free = snippet.owner in ("", "_")
    options = [
        item
        for item in _items(path, document.text)
        if item.key == snippet.key and (is_free or item.owner == snippet.owner)
        if document.is_shown(item.span)
        or (item.owner == snippet.owner and _is_function(_declared(item.node)))
    ]
    words = set(snippet.words)
    return max(
        options,
        key=lambda item: (
            document.is_shown(item.span),
            bool(item.owner) == (bool(snippet.owner) or "self" in words),
            len(words & set(item.words)) / len(words | set(item.words)),
        ),
        default=None,
    )


def _rewrite(path: str, document: Document, target: _Item, snippet: _Item) -> None:
    if any(
        item.words == snippet.words
        for item in _items(path, document.original)
        if (item.owner, item.key) == (target.owner, target.key)
    ):
        return  # a quotation of the old code
    # What the reply leaves off the front stays, such as attributes or `export`.
    start = target.first
    if snippet.first == snippet.node:
        start = target.node if snippet.node != _declared(snippet.node) else _declared(target.node)
    span = range(start.start_point.row, target.span.stop)
    first, last = document.lines[span.start], document.lines[span[-1]]
    lines = snippet.lines(indent_of(first))
    lines[0] = first.encode()[: start.start_point.column].decode() + lines[0].lstrip()
    lines[-1] += last.encode()[target.node.end_point.column :].decode()
    document.replace(span, filled_in(document, span, lines))


# Adding


def _add(path: str, document: Document, snippet: _Item, is_in_an_edit: bool, task: str) -> bool:
    """Add `snippet` if it is wanted, and say whether it was."""
    items, code = _items(path, document.text), "\n".join(snippet.lines(""))
    top = [item for item in items if not item.owner]
    if _imported(snippet):
        return _add_import(document, snippet, top, is_in_an_edit)
    if _TEST.match(code) or any(item.key == snippet.key for item in top if not snippet.owner):
        return False
    users = [item for item in top if snippet.name in item.words]
    if snippet.kind == "expression_statement":  # one more route, or export
        subject = re.split(r"[(=]", snippet.key)[0].rpartition(".")[0]
        is_wanted = bool(subject) and subject != "console"
        is_wanted &= any(subject.partition(".")[0] in item.words for item in top)
    elif _VARIABLE.fullmatch(snippet.kind) and not _is_function(_declared(snippet.node)):
        is_local = re.search(rf"\b(const|let|var) {re.escape(snippet.name)}\b", document.text)
        is_wanted = (bool(users) and not is_local) or code.startswith("export")
    else:
        is_named = snippet.name in re.findall(r"[\w$]+", task) or snippet.owner not in ("", "_")
        is_wanted = bool(users) or is_in_an_edit or is_named
    if not is_wanted:
        return False
    is_method = snippet.owner or re.search(r"\bfn \w+[^(]*\((&('\w+ )?)?(mut )?self\b", code[:200])
    holders = [i for i in items if _HOLDER.fullmatch(i.kind) and snippet.owner in ("", "_", i.key)]
    if is_method and holders and not _HOLDER.fullmatch(snippet.kind):
        # Rust allows no new method in a trait's `impl`.
        holder = max(
            holders,
            key=lambda i: (
                i.key.startswith("impl  "),
                snippet.name in i.words,
                document.is_shown(i.span),
            ),
        )
        members = [item for item in items if item.owner == holder.key]
        indent = indent_of(document.lines[members[0].span.start]) if members else "    "
        document.insert(holder.span[-1], ["", *snippet.lines(indent)])
    elif snippet.kind == "expression_statement":  # routes go above what catches the rest
        alike = [item for item in top if item.key.split("(")[0] == snippet.key.split("(")[0]]
        at = alike[-1].span.stop if alike else len(document.lines)
        document.insert(at, ["", *snippet.lines("")])
    elif users:
        at = users[0].span.start
        while at and document.lines[at - 1].lstrip().startswith(("//", "/*", "*")):
            at -= 1
        document.insert(at, [*snippet.lines(""), ""])
    else:
        document.insert(len(document.lines), ["", *snippet.lines("")])
    return True


def _add_import(document: Document, snippet: _Item, top: list[_Item], is_in_an_edit: bool) -> bool:
    names, imports = set(_imported(snippet)), [item for item in top if _imported(item)]
    used = {word for item in top if item not in imports for word in item.words}
    bound = {name for item in top for name in _imported(item) or [item.name]}
    for old in imports:
        is_covered = names & set(_imported(old)) and used & set(_imported(old)) <= names
        if is_covered and document.is_shown(old.span) and old.words != snippet.words:
            document.replace(old.span, snippet.lines(indent_of(document.lines[old.span.start])))
            return True
    is_unnamed = snippet.kind == "use_declaration" and "super::*" not in snippet.key  # as a trait
    if not ((names - bound) & used or (is_unnamed and is_in_an_edit and names - bound)):
        return False
    text = "\n".join(snippet.lines(""))
    for name in names & bound:
        text = re.sub(rf"(?<=[{{,])\s*{re.escape(name)}\s*(,|(?=}}))", "", text, count=1)
    # Go's imports may be in brackets, and can't come before `package`.
    if snippet.kind == "import_spec":
        text = f"import {text}"
        at = next((n + 1 for n, x in enumerate(document.lines) if x.startswith("package ")), 0)
    else:
        at = imports[-1].span.stop if imports else _after_the_opening(document.lines)
    document.insert(at, text.split("\n"))
    return True


def _remove_imports(path: str, document: Document, given: list[_Item]) -> None:
    """Go refuses an unused import. Remove those that the reply leaves out and has made unused."""
    before, after = (
        {word for item in _items(path, text) if not _imported(item) for word in item.words}
        for text in (document.original, document.text)
    )
    unwanted = before - after - {name for item in given for name in _imported(item)}
    for item in reversed(_items(path, document.text) if given else []):
        if unwanted.intersection(_imported(item)):
            document.replace(item.span, [])


def _after_the_opening(lines: list[str]) -> int:
    """Below a shebang, a crate's own attributes and comments, and `"use strict"`."""
    opening = ("#!", "//!", '"use ', "'use ")
    return max((n + 1 for n, line in enumerate(lines[:50]) if line.startswith(opening)), default=0)
