"""The git program. Unlike the libraries, it reads every repository format that it can write."""

import os
import subprocess
import weakref
from collections.abc import Mapping
from pathlib import Path
from threading import Lock

# Inherited from a hook, these would send git into another repository.
_LOCATING = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
}
# The user's config still gives credentials and safe folders. Plumbing ignores most of the rest.
_SETTINGS = ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0"]
_SETTINGS += ["maintenance.auto=false", "fetch.writeCommitGraph=false"]
_GIT = ["git", "--no-replace-objects", *(part for s in _SETTINGS for part in ("-c", s))]


class HistoryError(Exception):
    """The repository can't be read. The message names the cause and the remedy."""


class GitError(HistoryError):
    """Git refused. The message is its own."""


def outside_repository() -> dict[str, str]:
    """This process's variables, without those that point git at a repository."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATING}


class Git:
    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        self._env = outside_repository() | {"LC_ALL": "C", **(env or {})}
        self._reader: subprocess.Popen[bytes] | None = None
        self._lock = Lock()

    def run(self, *arguments: str, stdin: str = "") -> bytes:
        try:
            done = subprocess.run(
                [*_GIT, *arguments],
                cwd=self._folder,
                env=self._env,
                input=os.fsencode(stdin),
                capture_output=True,
            )
        except FileNotFoundError as error:
            raise HistoryError("git is not on the PATH. Install it.") from error
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise GitError(said.removeprefix("fatal: ").rstrip(".")[:500])
        return done.stdout

    def line(self, *arguments: str, stdin: str = "") -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def read(self, name: str) -> tuple[str, bytes] | None:
        """The id and contents of an object, or None if `name` doesn't identify one."""
        if "\n" in name or "\0" in name:
            return None
        with self._lock:
            reader, self._reader = self._reader or self._start_reader(), None
            assert reader.stdin is not None
            assert reader.stdout is not None
            reader.stdin.write(os.fsencode(name) + b"\n")
            reader.stdin.flush()
            header = reader.stdout.readline().split()
            found = None
            if len(header) == 3 and header[2].isdigit():
                size = int(header[2]) + 1
                if len(data := reader.stdout.read(size)) < size:
                    return None
                found = header[0].decode(), data[:-1]
            if header:  # kept only if it is alive, and was not interrupted in mid-answer
                self._reader = reader
            return found

    def _start_reader(self) -> "subprocess.Popen[bytes]":
        reader = subprocess.Popen(
            [*_GIT, "cat-file", "--batch"],
            cwd=self._folder,
            env=self._env | {"GIT_ALLOW_PROTOCOL": ""},  # no fetching behind our back
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # so that Ctrl-C doesn't look like a missing object
        )
        weakref.finalize(self, _stop, reader)
        return reader


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()
