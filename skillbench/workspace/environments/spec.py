"""The `[environment]` table of a task."""

from datetime import date
from typing import Literal

from packaging.version import InvalidVersion, Version
from pydantic import field_validator

from miners.languages import Language
from miners.tree import is_safe
from skillbench.storage import Record

RunnerName = Literal[
    "pytest", "jest", "vitest", "node:test", "mocha", "tap", "go", "cargo", "minitest", "rspec",
    "maven", "gradle", "junit",
]  # fmt: skip


class EnvironmentSpec(Record):
    """Enough to rebuild a task's environment on another machine."""

    language: Language = "python"
    runner: RunnerName = "pytest"
    folder: str = ""  # the project's, where tests start
    test_cmd: str | None = None
    as_of: date | None = None  # no package is newer than this
    python: str | None = None  # a version to build with, or the path of an environment to use
    requirements: list[str] = []
    project_version: str | None = None  # stored, since a task's tree has no git tags
    build: bool | str = False  # the tests need the project's build; for JavaScript, its commands
    git: bool = False  # the tests need the tree to be a git repository
    django: str | None = None  # the settings module, if the project doesn't name it to pytest
    untracked: dict[str, str] = {}  # files that the project's set-up makes, and what each copies

    @field_validator("project_version")
    @classmethod
    def _valid_version(cls, text: str | None) -> str | None:
        if text is not None and as_version(text) is None:
            raise ValueError(f"{text!r} is not a version number")
        return as_version(text)

    @field_validator("folder")
    @classmethod
    def _inside_the_tree(cls, folder: str) -> str:
        if folder and not is_safe(folder):
            raise ValueError(f"{folder!r} is not a folder inside the repository")
        return folder

    @field_validator("untracked")
    @classmethod
    def _all_inside_the_tree(cls, files: dict[str, str]) -> dict[str, str]:
        for path in files:
            if not is_safe(path):
                raise ValueError(f"{path!r} is not a file inside the repository")
        return files


def as_version(text: str | None) -> str | None:
    """`text` as a normalized version number, or None if it is not one."""
    try:
        return str(Version(text or ""))
    except InvalidVersion:
        return None
