"""Choose tasks by tag and by path."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from miners.tags import SIZES, TYPES


@dataclass(frozen=True)
class Filter:
    tags: Sequence[str] = ()
    paths: Sequence[str] = ()

    def admits(self, tags: Sequence[str], source: Sequence[str]) -> bool:
        """Any of the sizes, any of the types, every other tag, and a file under any path."""
        groups = [[tag for tag in self.tags if tag in group] for group in (SIZES, TYPES)]
        groups += [[tag] for tag in self.tags if tag not in (*SIZES, *TYPES)]
        return all(not group or set(group) & set(tags) for group in groups) and (
            not self.paths or any(is_under(file, path) for file in source for path in self.paths)
        )


def is_under(file: str, path: str) -> bool:
    """Whether `file` is, or is inside, the path or glob `path`."""
    path = posixpath.normpath(path)
    globs = {path, f"{path}/*", path.replace("**/", "")}
    is_inside = path == "." or f"{file}/".startswith(f"{path}/")
    return is_inside or any(fnmatchcase(file, glob) for glob in globs)
