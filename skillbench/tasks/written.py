"""A hand-written task: a folder with a `task.toml`, and its starting files in `workspace/`."""

import re
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from miners.layout import Layout
from miners.tree import Tree, overlay, subtree
from skillbench.config import MAX_STEPS
from skillbench.errors import SkillbenchError
from skillbench.storage import Record, Stored, Text, digest, located
from skillbench.tasks.filters import is_under
from skillbench.tasks.oracles import (
    ONE_OR_MORE,
    JudgeOracle,
    Rubric,
    ScriptOracle,
    WrittenOracle,
    WrittenTestsOracle,
    with_rubric,
)
from skillbench.tasks.task import TASK_ID
from skillbench.workspace.trees import contents, read_file, read_folder

MAX_ORACLES = 200
QUERY_ID = "query-"
WORKSPACE, HIDDEN, SOLUTION = "workspace", "hidden", "solution"

# The name of a script that checks work. With more to it, it could also be the program to work on.
_CHECKER = re.compile(r"(?:^|/)(?:check|verify|grader?|run[_-]tests)(?P<more>[_-][\w-]+)?(\.\w+)?$")
_RUNS = r"(?m)(?:^|[;&|]|\b(?:sh|bash|python3?|node|ruby)\b) *(?:\./)?"


class TaskRequirements(Record):
    """What the task's code runs with, beyond what its files declare."""

    python: str | None = None
    requirements: list[Text] = []
    as_of: date | None = None
    test_cmd: Text | None = None


class SolutionSteps(Record):
    """What `reference` does. The files in `solution/` that no call writes are written last."""

    calls: list[dict[str, str | int]] = []
    reply: str = ""


class TaskFile(Stored):
    """The keys of `task.toml`."""

    id: str | None = None
    statement: Text
    skills: Annotated[list[Text], ONE_OR_MORE] = []
    tags: Annotated[list[Text], ONE_OR_MORE] = []
    max_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    force_skills: bool = False
    environment: TaskRequirements = TaskRequirements()
    solution: SolutionSteps | None = None
    oracle: list[WrittenOracle] = Field(min_length=1, max_length=MAX_ORACLES)

    @model_validator(mode="after")
    def _has_weight(self) -> Self:
        if not any(oracle.weight for oracle in self.oracle):
            raise ValueError("at least one `oracle` needs a `weight` above 0")
        return self


@dataclass(frozen=True)
class Trigger:
    """What a trigger query asks about."""

    skill: str
    is_wanted: bool


@dataclass(frozen=True)
class WrittenTask:
    """A task's file, with the files of the folders beside it."""

    id: str
    file: TaskFile
    workspace: Tree = field(default_factory=dict)
    hidden: Tree = field(default_factory=dict)  # tests that the agent never sees
    solution: Tree = field(default_factory=dict)
    support: Tree = field(default_factory=dict)  # its other files, for scripts
    checkers: Tree = field(default_factory=dict)  # scripts in `workspace/` that grade the work
    trigger: Trigger | None = None  # if it is a query, whose id then starts with QUERY_ID

    # So that it can be listed and sorted together with mined tasks.
    kind: ClassVar[str] = "written"
    commit: ClassVar[str] = ""
    miner: ClassVar[str] = ""
    cluster: ClassVar[str] = ""
    size: ClassVar[int] = 0
    stale: ClassVar[None] = None

    @classmethod
    def parse(cls, data: dict[str, Any], path: Path) -> "WrittenTask":
        """`data` is what the task file at `path` holds."""
        name, file = path.parent.name, TaskFile.parse(_with_rubrics(data, path), path)
        if not re.fullmatch(TASK_ID, name):
            raise SkillbenchError(
                f"{path}: its folder's name is its id. Use up to 100 letters, digits, _ . and -."
            )
        if file.id not in (None, name):
            raise SkillbenchError(f"{path}: `id` is {file.id!r}. Make it match the folder's name.")
        tree, parts = read_folder(path.parent), (WORKSPACE, HIDDEN, SOLUTION)
        if misplaced := [part for part in parts if part in tree]:
            raise SkillbenchError(f"{path.parent / misplaced[0]} is a file. Make it a folder.")
        withheld = (WORKSPACE, SOLUTION, path.name)
        support = {p: blob for p, blob in tree.items() if p.split("/")[0] not in withheld}
        workspace, hidden, solution = (subtree(tree, part) for part in parts)
        task = cls(name, file, workspace, hidden, solution, support)
        task = task._with_grading_apart({read_file(path).id, *_rubric_ids(data, path)})
        task._require_its_tests(path)
        return task

    @property
    def statement(self) -> str:
        return self.file.statement

    @property
    def tags(self) -> list[str]:
        return self.file.tags

    @property
    def has_solution(self) -> bool:
        return self.file.solution is not None or bool(self.solution)

    @property
    def solution_paths(self) -> set[str] | None:
        """The files that the solution changes, or None if there is no solution."""
        steps = self.file.solution.calls if self.file.solution else []
        edited = {str(step.get("path")) for step in steps if step.get("tool") in ("write", "edit")}
        return edited | self.solution.keys() if self.has_solution else None

    @property
    def rubrics(self) -> list[Rubric]:
        return [oracle.rubric for oracle in self.file.oracle if isinstance(oracle, JudgeOracle)]

    @property
    def scored_rubrics(self) -> list[Rubric]:
        return [o.rubric for o in self.file.oracle if isinstance(o, JudgeOracle) and o.counts]

    @property
    def answers(self) -> set[str]:
        """The ids of the hidden tests, the solution's files and the scripts that grade it."""
        scripts = [b for p, b in self.support.items() if p.rpartition("/")[2] in self._commands]
        blobs = [*self.hidden.values(), *self.solution.values(), *self.checkers.values(), *scripts]
        given = {blob.id for blob in self.workspace.values()}
        return {blob.id for blob in blobs if blob.read().strip()} - given

    @property
    def with_hidden(self) -> Tree:
        """The starting files and the hidden tests."""
        return overlay(self.workspace, self.hidden)

    @property
    def sha256(self) -> str:
        """Covers what can affect a trial, and so not the reference solution."""
        exclude = {"id", "skills", "tags", "solution"}
        stated = self.file.model_dump(mode="json", exclude=exclude, exclude_defaults=True)
        return digest(stated, *map(contents, (self.workspace, self.support)))

    def test_files(self, oracle: WrittenTestsOracle) -> list[str]:
        """The files that `oracle` chooses, or none if it runs the whole suite."""
        modules = Layout(self.with_hidden).test_modules
        return [
            path
            for path in self.with_hidden
            if path in oracle.files
            or (path in modules and any(is_under(path, glob) for glob in oracle.files))
        ]

    @property
    def _commands(self) -> str:
        return "\n".join(o.run for o in self.file.oracle if isinstance(o, ScriptOracle))

    def _with_grading_apart(self, own_files: set[str]) -> "WrittenTask":
        """Take the task's file and rubrics, given by their ids, out of the workspace.

        Its checking scripts go too, unless the agent is told of them, as it is of visible tests.
        """
        checkers = {path: blob for path, blob in self.workspace.items() if self._is_checker(path)}
        rest = {
            p: b for p, b in self.workspace.items() if p not in checkers and b.id not in own_files
        }
        told = [self.statement, *(blob.text() for blob in rest.values() if checkers)]
        known = {p: b for p, b in checkers.items() if any(Path(p).name in text for text in told)}
        moved = {f"{WORKSPACE}/{p}": blob for p, blob in checkers.items() if p not in known}
        support = {**self.support, **moved}  # so that the task's hash still covers them
        return replace(self, workspace=rest | known, support=support, checkers=checkers)

    def _is_checker(self, path: str) -> bool:
        """Whether a `script` oracle runs this file of the workspace, and the work is not in it."""
        name = _CHECKER.search(path)
        if not name or (name["more"] and not self.has_solution):
            return False
        is_run = re.search(rf"{_RUNS}{re.escape(path)}(?![\w./-])", self._commands)
        steps = self.file.solution.calls if self.file.solution else []
        is_edited = any(step.get("path") == path and step.get("tool") != "read" for step in steps)
        is_replaced = self.solution.get(path, self.workspace[path]) != self.workspace[path]
        return bool(is_run) and not (is_edited or is_replaced)

    def _require_its_tests(self, path: Path) -> None:
        """Refuse a `tests` oracle that would have nothing to run."""
        for number, oracle in enumerate(self.file.oracle, start=1):
            if not isinstance(oracle, WrittenTestsOracle) or oracle.new:
                continue
            is_empty = not (Layout(self.with_hidden).test_modules or self.file.environment.test_cmd)
            if not self.test_files(oracle) and (oracle.files or is_empty):
                raise SkillbenchError(
                    f"{path}: `oracle[{number}]` finds no test file in {WORKSPACE}/ or {HIDDEN}/. "
                    "Add one, correct `files`, or give `environment.test_cmd`."
                )


def _rubric_ids(data: dict[str, Any], path: Path) -> list[str]:
    names = (oracle.get("rubric") for oracle in data["oracle"])
    return [read_file(located(name, path.parent)).id for name in names if isinstance(name, str)]


def _with_rubrics(data: dict[str, Any], path: Path) -> dict[str, Any]:
    """`data`, with each rubric's path replaced by the rubric that is read from it."""

    def resolved(oracle: object, number: int) -> object:
        key = f"{path}: `oracle[{number}].rubric`"
        return with_rubric(oracle, path.parent, key) if isinstance(oracle, dict) else oracle

    if not isinstance(oracles := data.get("oracle"), list):
        return data
    return data | {"oracle": [resolved(oracle, n) for n, oracle in enumerate(oracles, start=1)]}
