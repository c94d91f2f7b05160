"""Name what a fix introduces and its tests use, so that a task with hidden tests stays fair."""

import ast
import re
from collections.abc import Iterator, Sequence

from miners import inline
from miners.languages import language_of
from miners.layout import Role
from skillbench.outline import Definition, Function, body_of, bound_names, definitions
from skillbench.tasks.trees import Trees

_DECLARATION = re.compile(
    r"\s*(?:(?:export|default|async|pub\S*|static) )*"
    r"(?:(?:function\*?|class|fn|func(?: \(.*?\))?|struct|enum|trait|type|interface) (\w+)"
    r"|(?:(?<=export )(?:const|let) |(?<=pub )const |^(?:const|var) |(?:module\.)?exports\.)(\w+))"
)


def new_symbols(trees: Trees, source: Sequence[str]) -> list[str]:
    tests = "\n".join(
        blob.text()
        if trees.layout.role(path) in (Role.TEST, Role.RUNNER)
        else inline.split(path, blob)[1].decode(errors="replace")
        for path, blob in trees.after.items()
        if trees.parent.get(path) != blob
    )
    used = set(re.findall(r"\w+", tests))
    found: list[str] = []
    for path in source:
        if language_of(path) in ("javascript", "go", "rust"):
            found += _new_declarations(path, trees, used)
        if not path.endswith(".py") or path not in trees.after:
            continue
        old = dict(_symbols(path, trees.before[path].text())) if path in trees.before else {}
        new = dict(_symbols(path, trees.after[path].text()))
        module = path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        for key, description in new.items():
            if key not in old and _is_used(key, used, module, tests):
                found.append(description)
        if path not in trees.before and module in used:
            found.append(f"{path}: a new module")
    return list(dict.fromkeys(found))


def _new_declarations(path: str, trees: Trees, used: set[str]) -> Iterator[str]:
    """With no parser for the language: the first line to hold each new word that tests use."""
    old, new = (
        inline.split(path, tree.get(path))[0].decode(errors="replace")
        for tree in (trees.before, trees.after)
    )
    fresh = used - set(re.findall(r"\w+", old))
    for line in new.splitlines():
        if (declared := _DECLARATION.match(line)) and (declared[1] or declared[2]) in fresh:
            yield f"{path}: {re.split(r' [{=]| =>', line.strip())[0]}"


def _is_used(key: str, used: set[str], module: str, tests: str) -> bool:
    if key.startswith("import "):  # it matters only to a test that patches it there
        return bool(re.search(rf"\b{re.escape(module)}\W{{1,4}}{re.escape(key[7:])}\b", tests))
    # A parameter may be passed by position, and `__init__` is reached through its class.
    *owners, name = key.partition("(")[0].split(".")
    return owners[-1] in used if owners and re.fullmatch(r"__\w+__", name) else name in used


def _symbols(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Each name that a module offers, as a key and a description."""
    for node in body_of(text):
        is_export = isinstance(node, ast.ImportFrom) and path.endswith("__init__.py")
        if is_export or not isinstance(node, ast.Import | ast.ImportFrom):
            names = bound_names(node) if is_export else _assigned(node)
            yield from ((name, f"{path}: {name}") for name in names)
        else:
            yield from ((f"import {n}", f"{path}: {ast.unparse(node)}") for n in bound_names(node))
    for definition in definitions(text):
        description = f"{path}: {signature(definition)}"
        yield definition.name, description
        owner = definition.name.rpartition(".")[0]
        if isinstance(definition.node, Function):
            for part in ast.walk(definition.node.args):
                if isinstance(part, ast.arg) and part.arg not in ("self", "cls"):
                    yield f"{definition.name}({part.arg})", description
                    yield f"{definition.name}.{part.arg}", description
            attributes = _attributes(definition.node) if owner else []
        else:
            owner = definition.name
            attributes = [name for node in definition.node.body for name in _assigned(node)]
        yield from ((f"{owner}.{name}", f"{path}: {owner}.{name}") for name in attributes)


def signature(definition: Definition) -> str:
    if isinstance(definition.node, Function):
        keyword = "async def" if isinstance(definition.node, ast.AsyncFunctionDef) else "def"
        return f"{keyword} {definition.name}({ast.unparse(definition.node.args)})"
    return f"class {definition.name}"


def _assigned(node: ast.stmt) -> list[str]:
    return bound_names(node) if isinstance(node, ast.Assign | ast.AnnAssign) else []


def _attributes(method: Function) -> list[str]:
    return [
        node.attr
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    ]
