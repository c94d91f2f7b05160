"""Notices when a test leaves something behind that a later test could meet. PYTEST_DONT_REWRITE"""

import contextvars
import gc
import locale
import os
import sys
import threading
from operator import is_
from types import CodeType, ModuleType
from typing import Any

MAX_OBJECTS = 200_000  # watched at once
MAX_VISITS = 5_000_000  # in all, since each change means finding the objects again

# What Python notes in a module or a class for its own use.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__", "__warningregistry__", "__slotnames__"}
_BOOKKEEPING |= {"__annotations__", "_abc_impl"}
_LITTER = ("pytest-of-", "__pycache__", ".pytest_cache", ".hypothesis", ".coverage")
_LEAVES = {str, bytes, int, float, bool, type(None), CodeType}
_BUILTINS = vars(sys.modules["builtins"])
_STDLIB = os.path.dirname(os.__file__) + os.sep


def is_standard(path: str) -> bool:
    return path.startswith("<frozen ") or (path.startswith(_STDLIB) and "-packages" not in path)


def is_litter(path: str) -> bool:
    """Whether it is a tool's cache, or in a folder that pytest gives to just one test."""
    return any(part.startswith(_LITTER) for part in path.split(os.sep))


def _is_pytests(value: object) -> bool:
    return str(vars(type(value)).get("__module__")).startswith(("_pytest.", "pluggy."))


class State:
    """All that the project's modules and shared fixtures hold, the process's settings, and files.

    Of a package that those modules import, it covers the data in its globals.
    """

    def __init__(self, tree: str) -> None:
        self._fixtures: dict[object, object] = {}  # the values that several tests share
        self._tree, self._visits = tree, 0
        self._folders = [tree, os.environ["HOME"], os.environ["TMPDIR"]]
        self._settings: list[Any] = []
        self._files: set[tuple[str, int]] = set()
        self._roots: list[Any] = []  # the objects from which the others were found
        self._objects: list[Any] = []
        self._contents: list[list[object]] = []  # of each
        self._seen: set[int] = set()  # their ids, and those of the objects where the search ends
        self._all_held: list[object] = []
        self._module_count = 0

    def has_changed(self, may_have_written: bool) -> bool:
        """Since the last call. It is true from then on if there is too much to watch."""
        if self._visits >= MAX_VISITS:
            return True
        before = self._settings, self._files
        try:
            self._settings = _settings()
            if may_have_written:
                self._files = self._list_files()
            return self._have_objects_changed() or before != (self._settings, self._files)
        except Exception:  # as when a test deletes the folder that it is in
            self._visits += MAX_VISITS
            return True

    def share(self, fixture: object, value: object) -> None:
        """Watch a fixture's value from now on. Making it is no change."""
        self._fixtures[fixture] = [value]
        try:
            self._search([self._fixtures[fixture]])
        except Exception:  # as when another thread changes it meanwhile
            self._visits += MAX_VISITS

    def unshare(self, fixture: object) -> None:
        self._fixtures.pop(fixture, None)

    def _have_objects_changed(self) -> bool:
        if len(sys.modules) == self._module_count and _same(self._held(), self._all_held):
            return False
        roots, standard = self._find_roots()
        has_changed = not _same(roots, self._roots)
        pairs = zip(self._objects, self._contents)  # noqa: B905
        changed = [each for each, contents in pairs if not _same(_contents(each), contents)]
        if has_changed or changed:
            self._roots, self._objects = roots, standard
            self._contents = list(map(_contents, standard))
            self._seen = {id(sys.modules), *map(id, _namespaces())}
            self._search([*roots, *self._fixtures.values()])
            has_changed |= any(id(each) in self._seen for each in changed)  # or it is gone
        self._module_count, self._all_held = len(sys.modules), self._held()
        return has_changed

    def _held(self) -> "list[object]":
        """A quick look at every object at once, which bookkeeping can upset."""
        return gc.get_referents(*self._objects) + _in_context()

    def _find_roots(self) -> "tuple[list[Any], list[Any]]":
        """The objects to search from, and the globals of the standard modules that they import."""
        own = [names for names in _namespaces() if _file(names).startswith(self._tree)]
        modules = (x for names in own for x in list(names.values()) if type(x) is ModuleType)
        imported = list({id(module): vars(module) for module in modules}.values())
        standard = [names for names in imported if is_standard(_file(names) or _STDLIB)]
        others = [names for names in imported if not is_standard(_file(names) or _STDLIB)]
        return [*own, *others, *_in_context()], standard

    def _search(self, found: "list[Any]") -> None:
        """Watch these objects, and all that they lead to."""
        modules = {root.get("__name__") for root in self._roots if type(root) is dict}
        self._seen.update(map(id, found))
        for each in found:  # which grows meanwhile
            self._objects.append(each)
            self._contents.append(_contents(each))
            for inner in self._contents[-1]:
                if type(inner) not in _LEAVES and id(inner) not in self._seen:
                    self._seen.add(id(inner))
                    if _is_watched(inner, modules):
                        found.append(inner)
            if len(self._objects) > MAX_OBJECTS:
                self._visits = MAX_VISITS
                break
        self._visits += len(found)

    def _list_files(self) -> "set[tuple[str, int]]":
        found = set()
        for top in self._folders:
            for folder, folders, files in os.walk(top):
                folders[:] = [name for name in folders if not name.startswith(_LITTER)]
                found.add((folder, 0))
                paths = [os.path.join(folder, x) for x in files if not x.startswith(_LITTER)]
                found.update((path, os.lstat(path).st_mtime_ns) for path in paths)
        return found


def _namespaces() -> "list[dict[str, Any]]":
    """Every module's globals, read in a way that doesn't wake a lazy module."""
    modules = [x for x in list(sys.modules.values()) if issubclass(type(x), ModuleType)]
    return [object.__getattribute__(module, "__dict__") for module in modules]


def _in_context() -> "list[object]":
    """The values of context variables. `_settings` covers the one that `decimal` makes itself."""
    values = contextvars.copy_context().values()
    return [value for value in values if type(value).__module__ != "decimal"]


def _file(names: "dict[str, Any]") -> str:
    return str(names.get("__file__") or "")


def _is_watched(value: object, modules: "set[object]") -> bool:
    if issubclass(type(value), type):
        return vars(value).get("__module__") in modules
    return not (_is_pytests(value) or issubclass(type(value), ModuleType))


def _contents(value: Any) -> "list[object]":
    if type(value) is not dict:
        return gc.get_referents(value)
    items = [x for x in list(value.items()) if type(x[0]) is not str or x[0] not in _BOOKKEEPING]
    if value is _BUILTINS:  # where a doctest leaves its last result
        items = [x for x in items if x[0] != "_" or callable(x[1])]
    return [part for item in items for part in item]


def _same(first: "list[object]", second: "list[object]") -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


def _settings() -> "list[Any]":
    """What the standard library keeps for the whole process."""
    found = [dict(os.environ), os.getcwd(), list(sys.path), sys.getrecursionlimit(), gc.isenabled()]
    found += [locale.setlocale(locale.LC_ALL), threading.active_count()]
    if "logging" in sys.modules:
        root = sys.modules["logging"].root
        found += [root.level, root.manager.disable, len(root.handlers)]
    if "decimal" in sys.modules:
        context = sys.modules["decimal"].getcontext()
        found += [context.prec, context.rounding, dict(context.traps)]
    return found
