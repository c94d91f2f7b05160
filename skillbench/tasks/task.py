"""A task: a starting tree, a statement and the tests that decide it."""

from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from miners.history import History
from miners.layout import Layout, Role
from miners.tree import Changes, Tree, overlay, take
from skillbench.storage import Record, Stored, digest
from skillbench.workspace.environment import EnvironmentSpec

Mode = Literal["tests", "message"]
CommitId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40,64}$")]


class Origin(Record):
    """The commit that a task replays."""

    repository: str  # relative to the suite
    commit: CommitId
    parent: CommitId
    source: list[str] = Field(min_length=1)  # the true fix
    docs: list[str] = []  # undone with it


class TestsOracle(Record):
    __test__ = False

    type: Literal["tests"] = "tests"
    fail_to_pass: list[str] = Field(min_length=1)
    pass_to_pass: list[str] = []  # from the test files that the commit changed
    blocked: list[str] = []  # old, unchanged targets that only a failed import holds back
    unstable: list[str] = []  # wavered while mining, so never counted


class Task(Stored):
    id: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,99}$")]
    kind: Literal["fix"] = "fix"
    mode: Mode = "tests"
    size: int = Field(ge=0)  # source lines that the true fix adds and removes
    flags: list[str] = []
    statement: Annotated[str, StringConstraints(pattern=r"\S")]
    origin: Origin
    environment: EnvironmentSpec
    oracle: list[TestsOracle] = Field(min_length=1, max_length=1)

    @property
    def tests(self) -> TestsOracle:
        return self.oracle[0]

    @property
    def sha256(self) -> str:
        """Covers what can affect a trial, and so not where the repository lies."""
        exclude = {"flags": True, "size": True, "origin": {"repository"}}
        return digest(self.model_dump(mode="json", exclude=exclude))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Trees:
    """A task's trees. `before` and `after` hold the same tests, and differ by `fix`."""

    before: Tree
    after: Tree
    parent: Tree  # the old source with the old tests
    visible: Tree  # what an agent starts from
    fix: Changes
    layout: Layout

    @classmethod
    def of(cls, history: History, origin: Origin, mode: Mode) -> "Trees":
        parent, commit = history.tree(origin.parent), history.tree(origin.commit)
        layout = Layout(commit)
        after = _without(commit, layout, Role.BENCH)
        paths = [*origin.source, *origin.docs]
        before = overlay(after, take(parent, paths))
        start = before if mode == "tests" else parent
        visible = _without(start, Layout(start), Role.BENCH, Role.GUIDANCE)
        # A renamed CSV may be a run's or the project's own data, so only the agent goes without.
        visible = {
            p: b for p, b in visible.items() if p in paths or not fnmatch(p, "results/*.csv")
        }
        return cls(
            before,
            after,
            _without(parent, layout, Role.BENCH),
            visible,
            take(commit, paths),
            layout,
        )


def _without(tree: Tree, layout: Layout, *roles: Role) -> Tree:
    return {path: blob for path, blob in tree.items() if layout.role(path) not in roles}
