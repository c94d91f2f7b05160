"""Compile each version of a module once, and not again in every run of tests.

Each run has a new copy of its tree, so Python's and pytest's own caches are always empty. Instead:

1. A run notes which modules it imported (`injected/_skillbench_bytecode.py`).
2. Before the next run, those are compiled (`injected/_skillbench_compiler.py`). That happens in a
   separate sandbox where none of the project's code runs, so a run can't forge a later one's code.
3. The next run gets a bundle of the results. It holds code for that run's tree and environment
   only, since another tree's could give the fix away.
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
from skillbench.workspace import injected
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Sandbox, Scratch
from skillbench.workspace.trees import write_tree

MAX_BYTES = 48 * MB  # of bytecode kept in memory
MAX_MODULES = 4_000  # remembered for one environment
MAX_SOURCE = 2 * MB  # a larger module is not cached
MIN_WORK = 60_000  # bytes of source; for less, starting the compiler costs more than it saves
REWRITING_COST = 6  # how many times slower it is to compile a module whose asserts pytest rewrites

_COMPILER = "_skillbench_compiler.py"


@dataclass(frozen=True, order=True)
class _Module:
    path: str  # relative for a file of the tree, absolute for one of the environment
    is_rewritten: bool  # whether pytest rewrites its asserts


@dataclass
class BytecodeStore:
    """What one command has compiled. It stays in memory, out of reach of the tests."""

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
class BytecodeCompiler:
    """Makes the bundles for one environment. `read` and `hidden` are as in `Environment`."""

    python: Path
    read: Sequence[Path]
    hidden: Sequence[Path]
    sandbox: Sandbox
    store: BytecodeStore

    def bundle(self, tree: Tree, test_files: Sequence[str]) -> bytes:
        """The code that a run of `test_files` is likely to import. No files means all tests."""
        wanted = {}
        for module in self._expected(tree, test_files):
            blob = tree.get(module.path)
            contents = blob.id if blob else module.path  # the environment's files don't change
            wanted[self.python, module.is_rewritten, contents] = module, blob
        uncached = {key: item for key, item in wanted.items() if self.store.get(key) is None}
        missing = {key: item for key, item in uncached.items() if _work(*item)}
        if sum(_work(*item) for item in missing.values()) >= MIN_WORK:
            for key, record in zip(missing, self._compile(list(missing.values())), strict=True):
                self.store.put(key, record)
        return b"".join(self.store.get(key) or b"" for key in wanted)

    def note_imports(self, scratch: Scratch, tree: Tree) -> None:
        """Remember what a finished run imported. A false list can only waste some time."""
        modules, root = set(), f"{scratch.inside}/tree/"
        notes = plain_file(scratch.host / "io" / "imported").decode(errors="replace")
        for note in notes.split("\0", MAX_MODULES)[:MAX_MODULES]:
            how, path = note[:1], posixpath.normpath(note[1:]).removeprefix(root)
            if path in tree or any(map(Path(path).is_relative_to, self.read)):
                modules.add(_Module(path, is_rewritten=how == "r"))
        self.store.note(self.python, modules)

    def _expected(self, tree: Tree, test_files: Sequence[str]) -> Iterator[_Module]:
        selected = [_Module(path, is_rewritten=True) for path in test_files if path.endswith(".py")]
        for module in [*self.store.imported(self.python), *selected]:
            if os.path.isabs(module.path):
                if not any(map(Path(module.path).is_relative_to, self.hidden)):
                    yield module
            elif module.path in tree and tree[module.path].mode != SYMLINK:
                is_test = module.is_rewritten and not module.path.endswith("conftest.py")
                if not is_test or not test_files or module.path in test_files:
                    yield module

    def _compile(self, items: Sequence[tuple[_Module, Blob | None]]) -> list[bytes]:
        """A bundle record for each module, which is empty if the module did not compile."""
        with self.sandbox.scratch() as scratch:
            files, arguments = {_COMPILER: Blob.of(injected.source(_COMPILER))}, []
            for index, (module, blob) in enumerate(items):
                path = module.path
                if blob:
                    path = str(scratch.inside / "support" / "sources" / f"{index}.py")
                    files[f"sources/{index}.py"] = blob
                arguments.append(("r" if module.is_rewritten else "p") + path)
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
    """What compiling costs, in bytes of plain source. Zero for a module that is not cached."""
    if blob is None and not os.path.isfile(module.path):
        return 0
    size = len(blob.read()) if blob else os.path.getsize(module.path)
    return 0 if size > MAX_SOURCE else size * (REWRITING_COST if module.is_rewritten else 1)
