"""Choose tasks by tag and by path."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from miners.tags import SIZES, TYPES


@dataclass(frozen=True)
class TaskFilter:
    """What `--tag` and `--path` ask for."""

    tags: Sequence[str] = ()
    paths: Sequence[str] = ()

    def admits(self, tags: Sequence[str], source: Sequence[str]) -> bool:
        """Whether a task with these tags, which changes the files `source`, is chosen.

        It needs one of the sizes asked for, one of the types, every other tag, and a file under
        one of the paths.
        """
        groups = [[tag for tag in self.tags if tag in group] for group in (SIZES, TYPES)]
        groups += [[tag] for tag in self.tags if tag not in (*SIZES, *TYPES)]
        if any(group and set(group).isdisjoint(tags) for group in groups):
            return False
        return not self.paths or any(is_under(file, path) for file in source for path in self.paths)


def is_under(file: str, path: str) -> bool:
    """Whether `file` is, or is inside, the path or glob `path`."""
    path = posixpath.normpath(path)
    globs = {path, f"{path}/*", path.replace("**/", "")}
    is_inside = path == "." or f"{file}/".startswith(f"{path}/")
    return is_inside or any(fnmatchcase(file, glob) for glob in globs)
