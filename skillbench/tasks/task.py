"""A mined task: a starting tree, a statement and the oracles that decide it."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from skillbench.storage import Record, Stored, digest
from skillbench.workspace.environments.spec import EnvironmentSpec

Kind = Literal["fix", "test", "review", "refactor"]
Mode = Literal["tests", "message"]
CommitId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{40,64}$")]
TASK_ID = r"^\w[\w.-]{0,99}$"


class Splice(Record):
    """Lines to put in place of a file's lines from `start` up to `stop`, counted from 0."""

    path: str
    start: int = Field(ge=0)
    stop: int = Field(ge=0)
    lines: list[str]


class Mutation(Splice):
    """A planted fault. `lines` are the faulty ones, and are none if a statement was dropped."""

    function: str  # qualified: `Class.method`
    operator: str  # the sort of slip, such as `comparison`


class Origin(Record):
    """The commit that a task comes from."""

    repository: str  # a URL, or a path from the suite
    commit: CommitId
    parent: CommitId
    base: CommitId | None = None  # for `revert`: the later commit that the change is undone on
    source: list[str] = Field(min_length=1)  # the true change
    docs: list[str] = []  # undone too, since they may describe it
    renamed: dict[str, str] = {}  # paths in `base`, and what `commit` called them
    tests: list[str] = []  # for `test`: the files that hold the true test
    reviewed: list[Splice] = []  # for `review`: what turns the fixed code into that under review
    # An imported change has no commit, so `commit` is `parent`, and this is applied to it. It is
    # kept as lines, since TOML and git would both convert the line ends in one long string.
    patch: list[str] = []
    given: list[str] = []  # the tests' files that lie among the source
    mutation: Mutation | None = None  # planted in `commit`, which is then `parent` too

    @property
    def commits(self) -> list[str]:
        return [self.commit, self.parent, *([self.base] if self.base else [])]


class TestsOracle(Record):
    __test__ = False

    type: Literal["tests"] = "tests"
    fail_to_pass: list[str] = []
    pass_to_pass: list[str] = []  # from the test files that were run while mining
    blocked: list[str] = []  # old targets, which fail only because their file can't load
    unstable: list[str] = []  # flaky while mining, and so never counted


class Fault(Record):
    """A faulty place in the code under review. Lines count from 1, and include the last."""

    path: str
    first: int
    last: int
    functions: list[str] = []


class ReviewOracle(Record):
    type: Literal["review"] = "review"
    faults: list[Fault] = []  # none for a clean diff


class StructureOracle(Record):
    """Definitions, each as `path::qualified.name`."""

    type: Literal["structure"] = "structure"
    present: list[str] = Field(min_length=1)
    absent: list[str] = []
    exercised: list[str] = []  # the tests must reach these, so a stub won't do


Oracle = Annotated[TestsOracle | ReviewOracle | StructureOracle, Field(discriminator="type")]
_SECOND_ORACLE = {"review": ["review"], "refactor": ["structure"]}


class MinedTask(Stored):
    id: Annotated[str, StringConstraints(pattern=TASK_ID)]
    kind: Kind = "fix"
    mode: Mode = "tests"
    size: int = Field(ge=0)  # source lines that the true change adds and removes
    tags: list[str] = []
    flags: list[str] = []
    stale: str | None = None  # why it no longer validates
    start_sha256: str | None = None  # of the starting tree; tasks from format 1 have none
    statement: Annotated[str, StringConstraints(pattern=r"\S")]
    origin: Origin
    environment: EnvironmentSpec
    oracle: list[Oracle]

    @model_validator(mode="after")
    def _has_its_oracles(self) -> Self:
        needed = ["tests", *_SECOND_ORACLE.get(self.kind, [])]
        if [oracle.type for oracle in self.oracle] != needed:
            raise ValueError(f"a `{self.kind}` task has the oracles: {', '.join(needed)}")
        if self.kind == "fix" and not self.tests.fail_to_pass:
            raise ValueError("a `fix` task needs at least one test in `fail_to_pass`")
        if self.origin.mutation and (self.kind, self.mode) != ("fix", "tests"):
            raise ValueError("a task with an `origin.mutation` has `kind` fix and `mode` tests")
        return self

    @property
    def commit(self) -> str:
        return self.origin.commit

    @property
    def miner(self) -> str:
        """What made the task: `replay`, `revert`, `mutate` or `import`."""
        if self.origin.mutation:
            return "mutate"
        if self.origin.patch:
            return "import"
        return "revert" if self.origin.base else "replay"

    @property
    def cluster(self) -> str:
        """Tasks of one cluster tend to pass or fail together, so they count as one in a verdict."""
        mutation = self.origin.mutation
        return f"{mutation.path}::{mutation.function}" if mutation else self.commit

    @property
    def tests(self) -> TestsOracle:
        assert isinstance(self.oracle[0], TestsOracle)
        return self.oracle[0]

    @property
    def review(self) -> ReviewOracle:
        assert isinstance(self.oracle[1], ReviewOracle)
        return self.oracle[1]

    @property
    def structure(self) -> StructureOracle:
        assert isinstance(self.oracle[1], StructureOracle)
        return self.oracle[1]

    @property
    def sha256(self) -> str:
        """Covers what can affect a trial. Defaults are left out, so a new field changes no hash.

        `start_sha256` is left out as well, so that a task keeps its hash if it is mined again.
        """
        labels = dict.fromkeys(["flags", "size", "tags", "stale", "start_sha256"], True)
        exclude = labels | {"origin": {"repository"}}
        return digest(self.model_dump(mode="json", exclude=exclude, exclude_defaults=True))
