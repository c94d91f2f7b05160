"""The optional settings in `.bench/config.toml`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from skillbench.storage import Record, Stored

BENCH = Path(".bench")
CONFIG = BENCH / "config.toml"
SUITE = BENCH / "tasks"
RULES = BENCH / "rules.toml"
BASELINE = BENCH / "baseline.json"
RESULTS = Path("results")
MAX_STEPS = 1_000
SERVE_PORT = 8765

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?) ?(h|m|s)(?:in|ec|r)?"


def parse_duration(value: object) -> float:
    """Seconds from a number, or from text such as `90s`, `30m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    if re.fullmatch(f"(?:{_PART} ?)+", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
        if 0 < seconds < math.inf:
            return seconds
    raise ValueError(f"{value!r} is not a duration above zero; write it like 90s, 30m or 1h30m")


Duration = Annotated[float, BeforeValidator(parse_duration)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
HarnessName = Annotated[str, StringConstraints(pattern=r"^\w[\w.@-]{0,59}$")]


class Access(Record):
    """What a sandboxed process may use."""

    timeout: Duration = 600
    memory_mb: int = Field(4096, ge=64, le=2**30)  # for each process
    output_mb: int = Field(64, ge=1)  # of what it prints
    file_mb: int = Field(1024, ge=1, le=2**30)  # for each file written
    network: bool = False
    ports: list[Annotated[int, Field(ge=1024, le=65535)]] = Field([], max_length=100)
    sockets: list[str] = []
    read: list[str] = []
    write: list[str] = []
    pass_env: list[VariableName] = []
    env: dict[VariableName, Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]] = {}


class TestSettings(Access):
    __test__ = False  # not a test class, whatever pytest makes of its name

    python: str | None = None
    command: str | None = None
    requirements: list[str] = []  # installed beside what the repository declares
    suite_timeout: Duration | None = None  # past this, only related tests are run
    files: list[str] = []  # untracked, and copied into each tree
    setup: str | None = None  # runs in each tree, in the sandbox
    reset: str | None = None  # runs on this machine before each run of tests
    jobs: int | None = Field(None, ge=1, le=1024)

    @property
    def reaches_out(self) -> bool:
        """Whether tests can change anything outside their sandbox."""
        return any([self.network, self.write, self.ports, self.sockets, self.reset])

    @property
    def uses_the_machine(self) -> bool:
        """Whether tests are given a file, a server or a variable from outside the repository."""
        return self.reaches_out or any([self.read, self.files, self.pass_env])

    @property
    def most_at_once(self) -> int | None:
        """The limit on a cluster, where tests that share a server could disturb each other."""
        return self.jobs or (1 if self.reaches_out else None)


class AgentSettings(Access):
    max_steps: int = Field(30, ge=1, le=MAX_STEPS)
    max_output_tokens: int = Field(8192, ge=1)  # over all of a trial's steps
    command_timeout: Duration = 120


class InstallSettings(Access):
    """For package managers, and the build scripts that they run."""

    timeout: Duration = 1800  # a dependency may have to be compiled
    memory_mb: int = Field(2**20, ge=64, le=2**30)
    file_mb: int = Field(2**20, ge=1, le=2**30)


class SandboxSettings(Record):
    enabled: bool = True
    require: bool = False
    unsandboxed_shell: bool = False  # only the user can say so: see `Project.open`


class Config(Stored):
    tests: TestSettings = TestSettings()
    agent: AgentSettings = AgentSettings()
    install: InstallSettings = InstallSettings()
    sandbox: SandboxSettings = SandboxSettings()
    harness: dict[HarnessName, dict[str, Any]] = {}  # validated by `agents.external.adapter`

    @classmethod
    def load(cls, root: Path) -> "Config":
        path = root / CONFIG
        return cls.read(path) if path.exists() else cls()

    def with_tests(self, **flags: object) -> "Config":
        """This config, with the flags that were given in place of its `[tests]` settings."""
        given = {key: value for key, value in flags.items() if value not in (None, "")}
        tests = TestSettings.parse(self.tests.model_dump() | given, "the command line")
        return self.model_copy(update={"tests": tests})

    def with_sandbox(self, **switches: bool) -> "Config":
        return self.model_copy(update={"sandbox": self.sandbox.model_copy(update=switches)})
