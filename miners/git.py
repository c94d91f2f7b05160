"""Run the git program.

History is read through git itself, since neither GitPython nor pygit2 can read the objects of a
SHA-256 repository.
"""

import os
import subprocess
import weakref
from collections.abc import Mapping
from pathlib import Path
from threading import Lock

# Git sets these for its hooks. If we passed them on, git would work on the hook's repository.
_LOCATION_VARIABLES = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
}
# No hooks and no background work. The rest of the user's config applies, for its credentials.
SETTINGS = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
]
# Messages in English, since we look for words in them, and no waiting for a typed password.
VARIABLES = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
NOT_INSTALLED = "git is not on the PATH. Install it."

_GIT = ["git", "--no-replace-objects", *(part for s in SETTINGS for part in ("-c", s))]


class HistoryError(Exception):
    """The repository can't be read. The message names the cause and the remedy."""


class GitError(HistoryError):
    """A git command failed. The message is what git said."""

    @classmethod
    def from_stderr(cls, stderr: str) -> "GitError":
        return cls(" ".join(stderr.split()).removeprefix("fatal: ").rstrip(".")[:500])


def outside_repository() -> dict[str, str]:
    """This process's variables, without those that point git at a repository."""
    return {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}


class Git:
    """Runs git in `folder`, with the variables in `env` added."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self._folder = folder
        self._env = outside_repository() | VARIABLES | dict(env or {})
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
            raise HistoryError(NOT_INSTALLED) from error
        if done.returncode:
            raise GitError.from_stderr(done.stderr.decode(errors="replace"))
        return done.stdout

    def line(self, *arguments: str, stdin: str = "") -> str:
        """Like `run`, but gives text, without the last line end."""
        return os.fsdecode(self.run(*arguments, stdin=stdin)).removesuffix("\n")

    def read(self, name: str) -> tuple[str, bytes] | None:
        """The id and contents of an object, or None if `name` doesn't identify one."""
        if "\n" in name or "\0" in name:
            return None
        with self._lock:
            # One process serves every read. It is put back only after a whole answer, since the
            # rest of an interrupted one would be taken for the next.
            reader = self._reader or self._start_reader()
            self._reader = None
            assert reader.stdin is not None
            assert reader.stdout is not None
            reader.stdin.write(os.fsencode(name) + b"\n")
            reader.stdin.flush()
            header = reader.stdout.readline().split()  # the id, the type and the size
            found = None
            if len(header) == 3 and header[2].isdigit():
                size = int(header[2]) + 1  # a line end follows the contents
                data = reader.stdout.read(size)
                if len(data) < size:
                    return None
                found = header[0].decode(), data[:-1]
            if header:  # or else the process has died
                self._reader = reader
            return found

    def _start_reader(self) -> "subprocess.Popen[bytes]":
        reader = subprocess.Popen(
            [*_GIT, "cat-file", "--batch"],
            cwd=self._folder,
            env=self._env | {"GIT_ALLOW_PROTOCOL": ""},  # a partial clone must not fetch here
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
