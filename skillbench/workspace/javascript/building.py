"""Build a project in the tree under test, so that tests see each edit and nothing stale."""

import os
import shlex
import stat
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

from miners.tree import SYMLINK, Blob, Tree
from skillbench.storage import MB
from skillbench.workspace.process import Finished
from skillbench.workspace.trees import read_file, write_tree

MAX_KEPT_BYTES = 256 * MB  # of all the builds that are remembered


@dataclass(frozen=True)
class _Build:
    finished: Finished
    removed: list[str]  # what it deleted or replaced, innermost first
    folders: list[str]
    files: Tree
    size: int


# Tests run many times on each tree. Builds are kept in memory, where no agent can come upon them.
_builds: OrderedDict[Hashable, _Build] = OrderedDict()
_lock = Lock()


def script(commands: str, folder: str) -> str:
    """Shell code that runs each line of `commands` in `folder`, and fails if any one does."""
    steps = (f"sh -c {shlex.quote(line)} || status=$?" for line in commands.splitlines())
    return "\n".join([f"cd ./{shlex.quote(folder)} || exit", *steps, "exit ${status:-0}"])


def build(tree: Path, key: Hashable, run: Callable[[], Finished]) -> Finished:
    """Call `run` to build in `tree`, or repeat what that did in a tree with the same `key`."""
    with _lock:
        if known := _builds.get(key):
            _builds.move_to_end(key)
    if known:
        for name in known.removed:
            (os.rmdir if stat.S_ISDIR(os.lstat(tree / name).st_mode) else os.unlink)(tree / name)
        for name in known.folders:
            (tree / name).mkdir()
        write_tree(known.files, tree)
        return known.finished
    before = _listing(tree)
    finished = run()
    if not finished.limit and finished.exit_code < 128:  # a kill may be the machine's doing
        try:
            _remember(key, tree, before, finished)
        except OSError:  # it left something unreadable
            return finished
    return finished


def _remember(key: Hashable, tree: Path, before: dict[str, tuple[int, ...]], run: Finished) -> None:
    after = _listing(tree)
    new = {name: facts for name, facts in after.items() if before.get(name) != facts}
    if (size := sum(facts[1] for facts in new.values())) > MAX_KEPT_BYTES:
        return
    files = {n: read_file(tree / n) for n, (kind, *_) in new.items() if kind == stat.S_IFREG}
    for name in (name for name, (kind, *_) in new.items() if kind == stat.S_IFLNK):
        files[name] = Blob.of(os.fsencode(os.readlink(tree / name)), SYMLINK)
    folders = sorted(name for name, (kind, *_) in new.items() if kind == stat.S_IFDIR)
    removed = sorted((name for name in before if after.get(name) != before[name]), reverse=True)
    with _lock:
        _builds[key] = _Build(run, removed, folders, files, size)
        while sum(kept.size + MB for kept in _builds.values()) > MAX_KEPT_BYTES:
            _builds.popitem(last=False)


def _listing(tree: Path) -> dict[str, tuple[int, ...]]:
    """Each entry's kind, size and times. Links are not followed, and git's folder is left out."""
    found: dict[str, tuple[int, ...]] = {}
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        for name in {prefix + entry for entry in os.listdir(tree / prefix)} - {".git"}:
            facts = os.lstat(tree / name)
            kind = stat.S_IFMT(facts.st_mode)
            if kind == stat.S_IFDIR:
                found[name] = (kind, 0)
                waiting.append(f"{name}/")
            else:
                found[name] = (kind, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    return found
