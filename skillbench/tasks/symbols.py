"""Name what a fix introduces and its tests use, so that a task with hidden tests stays fair."""

import ast
import re
from collections.abc import Iterator, Sequence

from miners.layout import Role
from miners.tree import Tree
from skillbench.outline import Definition, Function, bound_names, definitions, parse
from skillbench.tasks.task import Trees


def new_symbols(trees: Trees, parent: Tree, source: Sequence[str]) -> list[str]:
    used: set[str] = set()
    for path, blob in trees.after.items():
        if trees.layout.role(path) in (Role.TEST, Role.RUNNER) and parent.get(path) != blob:
            used.update(re.findall(r"\w+", blob.text()))
    found = []
    for path in source:
        if not path.endswith(".py") or path not in trees.after:
            continue
        old = dict(_symbols(path, trees.before[path].text())) if path in trees.before else {}
        new = dict(_symbols(path, trees.after[path].text()))
        for key, description in new.items():
            if key not in old and _is_used(key, used):
                found.append(description)
        if path not in trees.before and path.removesuffix(".py").rpartition("/")[2] in used:
            found.append(f"{path}: a new module")
    return list(dict.fromkeys(found))


def _is_used(key: str, used: set[str]) -> bool:
    """A test reaches `__init__` and its like through the class's name."""
    *owners, name = key.split(".")
    return owners[-1] in used if owners and re.fullmatch(r"__\w+__", name) else name in used


def _symbols(path: str, text: str) -> Iterator[tuple[str, str]]:
    """Each name that a module offers, as a dotted key and a description."""
    module = parse(text)
    for node in module.body if module else []:
        is_export = isinstance(node, ast.ImportFrom) and path.endswith("__init__.py")
        names = bound_names(node) if is_export else _assigned(node)
        yield from ((name, f"{path}: {name}") for name in names)
    for definition in definitions(text):
        description = f"{path}: {_signature(definition)}"
        yield definition.name, description
        owner = definition.name.rpartition(".")[0]
        if isinstance(definition.node, Function):
            for part in ast.walk(definition.node.args):
                if isinstance(part, ast.arg) and part.arg not in ("self", "cls"):
                    yield f"{definition.name}.{part.arg}", description
            attributes = _attributes(definition.node) if owner else []
        else:
            owner = definition.name
            attributes = [name for node in definition.node.body for name in _assigned(node)]
        yield from ((f"{owner}.{name}", f"{path}: {owner}.{name}") for name in attributes)


def _signature(definition: Definition) -> str:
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
