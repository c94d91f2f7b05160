"""Compile each version of a module once, and not in every run of tests.

A run only says which modules it imported. They are compiled in a sandbox of their own, where none
of the project's code runs, so a run can't forge what a later one loads. A run gets the code of
its own tree and environment alone, since another tree's could give the fix away.
"""

import os
import posixpath
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from threading import Lock

from miners.tree import SYMLINK, Blob, Tree
from skillbench.config import Access
from skillbench.storage import MB
from skillbench.workspace import guest
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Sandbox, Scratch
from skillbench.workspace.trees import write_tree

MAX_BYTES = 48 * MB  # kept in memory, and so of one bundle
MAX_MODULES = 4_000  # remembered for one environment
MAX_SOURCE = 2 * MB
MIN_WORK = 60_000  # bytes of plain source; less is compiled sooner than a compiler starts
REWRITING_COST = 6  # a byte, against plain compiling

_COMPILER = "_skillbench_compiler.py"


@dataclass(frozen=True, order=True)
class _Module:
    path: str  # from the tree's root, or if it is the environment's, absolute
    is_rewritten: bool  # by pytest


@dataclass
class Store:
    """What one command has compiled. It is never on disk, where a run might reach it."""

    _imported: dict[Path, set[_Module]] = field(default_factory=dict)
    _records: OrderedDict[object, bytes] = field(default_factory=OrderedDict)
    _size: int = 0
    _lock: Lock = field(default_factory=Lock)

    def imported(self, python: Path) -> list[_Module]:
        with self._lock:
            return sorted(self._imported.get(python, ()))

    def note(self, python: Path, modules: set[_Module]) -> None:
        with self._lock:
            known = self._imported.setdefault(python, set())
            known.update(islice(sorted(modules - known), MAX_MODULES - len(known)))

    def get(self, key: object) -> bytes | None:
        with self._lock:
            if key in self._records:
                self._records.move_to_end(key)
            return self._records.get(key)

    def put(self, key: object, record: bytes) -> None:
        with self._lock:
            self._size += len(record) - len(self._records.get(key, b""))
            self._records[key] = record
            while self._size > MAX_BYTES:
                self._size -= len(self._records.popitem(last=False)[1])


@dataclass(frozen=True)
class Compiler:
    """For one environment, which shows the folders `read` but for `hidden`."""

    python: Path
    read: Sequence[Path]
    hidden: Sequence[Path]
    sandbox: Sandbox
    store: Store

    def bundle(self, tree: Tree, test_files: Sequence[str]) -> bytes:
        """The code that a run of these files, or of all, is likely to import."""
        wanted = {}
        for module in self._expected(tree, test_files):
            blob = tree.get(module.path)
            contents = blob.id if blob else module.path  # the environment's files don't change
            wanted[self.python, module.is_rewritten, contents] = module, blob
        missing = {
            key: item
            for key, item in wanted.items()
            if self.store.get(key) is None and _work(*item)
        }
        if sum(_work(*item) for item in missing.values()) >= MIN_WORK:
            for key, record in zip(missing, self._compile(list(missing.values())), strict=True):
                self.store.put(key, record)
        return b"".join(self.store.get(key) or b"" for key in wanted)

    def learn(self, scratch: Scratch, tree: Tree) -> None:
        """Remember what a finished run imported. It may lie, which can only waste some time."""
        modules, root = set(), f"{scratch.inside}/tree/"
        notes = plain_file(scratch.host / "io" / "imported").decode(errors="replace")
        for note in notes.split("\0", MAX_MODULES)[:MAX_MODULES]:
            path = posixpath.normpath(note[1:]).removeprefix(root)
            if path in tree or any(map(Path(path).is_relative_to, self.read)):
                modules.add(_Module(path, is_rewritten=note.startswith("r")))
        self.store.note(self.python, modules)

    def _expected(self, tree: Tree, test_files: Sequence[str]) -> Iterator[_Module]:
        selected = [_Module(path, is_rewritten=True) for path in test_files if path.endswith(".py")]
        for module in [*self.store.imported(self.python), *selected]:
            if os.path.isabs(module.path):
                if not any(map(Path(module.path).is_relative_to, self.hidden)):
                    yield module
            elif module.path in tree and tree[module.path].mode != SYMLINK:
                is_test = module.is_rewritten and not module.path.endswith("conftest.py")
                if not (is_test and test_files) or module.path in test_files:
                    yield module

    def _compile(self, items: Sequence[tuple[_Module, Blob | None]]) -> list[bytes]:
        """A record for each, which is empty if it can't be had."""
        with self.sandbox.scratch() as scratch:
            files, arguments = {_COMPILER: guest.modules()[_COMPILER]}, []
            for index, (module, blob) in enumerate(items):
                path = module.path
                if blob:
                    path = str(scratch.inside / "support" / "sources" / f"{index}.py")
                    files[f"sources/{index}.py"] = blob
                arguments.append("pr"[module.is_rewritten] + path)
            write_tree(files, scratch.host / "support")
            script, results = scratch.inside / "support" / _COMPILER, scratch.inside / "io"
            self.sandbox.run(
                [str(self.python), "-s", str(script), str(results), *arguments],
                scratch,
                Access(),
                env={"PYTHONHASHSEED": "0"},
                read=self.read,
                private=self.hidden,
            )
            return [plain_file(scratch.host / "io" / str(index)) for index in range(len(items))]


def _work(module: _Module, blob: Blob | None) -> int:
    """What compiling costs, in bytes of plain source. Nothing if it is not to be done."""
    if blob is None and not os.path.isfile(module.path):
        return 0
    size = len(blob.read()) if blob else os.path.getsize(module.path)
    return 0 if size > MAX_SOURCE else size * (REWRITING_COST if module.is_rewritten else 1)
