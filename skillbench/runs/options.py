"""What a run was asked to do, kept beside its CSV so that it can be resumed."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from skillbench.config import MAX_STEPS
from skillbench.models.address import Address
from skillbench.models.lock import Settings
from skillbench.runs.amounts import Price, parse_dollars, parse_tokens
from skillbench.skills.styles import PLAIN, VARIANTS, Style
from skillbench.storage import Record, Stored
from skillbench.tasks.task import Kind
from skillbench.text import StrPath, listed

CONTROLS = ("reference", "noop")  # agents that use no model, and hand in only the task's own code
MAX_REPEATS, MAX_JOBS = 10_000, 128
IMPORTED = ["import"]  # the agents of a run whose work was done elsewhere
WITH_CUSTOM_AGENT = re.compile(r"([\w.@-]+):(.+\.md)")


def _price(text: str) -> str:
    Price.parse(text)
    return text


class Options(Record):
    """Most are flags of `score`."""

    suite: str
    tasks: list[str] = []
    kinds: list[Kind | Literal["written"]] = []
    tags: list[str] = []
    paths: list[str] = []
    models: list[str] = []
    agents: list[str] = []  # names, or paths
    agent_cmd: Annotated[str, StringConstraints(pattern=r"\S")] | None = None
    skills: list[str] = []
    control: bool = True  # whether there is an arm with no skill
    force_skills: bool = False
    placebo: bool = False
    ablate: bool = False
    judge: str | None = None
    max_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    arms: list[str] = []  # the only ones to run, by name
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    variants: int = Field(0, ge=0, le=len(VARIANTS))  # further repeats, each formatted otherwise
    no_cache: bool = False
    fix_bits: bool = False
    fix_bits_only: bool = False
    seed: int = 0
    repair: bool = False
    python: str | None = None
    jobs: int | None = Field(None, ge=1, le=MAX_JOBS)
    # Each call of `score` may spend this much, so a resumed run has it anew.
    token_budget: Annotated[int | None, BeforeValidator(parse_tokens)] = None
    cost_budget: Annotated[float | None, BeforeValidator(parse_dollars)] = None
    prices: list[Annotated[str, AfterValidator(_price)]] = []
    settings: dict[str, bool | int | float | str] = Field(default_factory=dict)  # over the pins

    def overriding(self, given: Mapping[str, object], command: str) -> "Options":
        """These options with a command's arguments, where an empty one means "not given"."""
        changes = {name: value for name, value in given.items() if value not in (None, [], {})}
        return Options.parse(self.model_dump() | changes, command)

    @property
    def names_agents(self) -> bool:
        return bool(self.agents or self.agent_cmd)

    @property
    def model_names(self) -> list[str]:
        """The agents' and the judge's."""
        return [*self.models, *filter(None, [self.judge])]

    @property
    def endpoints(self) -> set[str]:
        return {address.url for address in map(Address.parse, self.model_names) if address}

    @property
    def wants_fix_bits(self) -> bool:
        return self.fix_bits or self.fix_bits_only

    @property
    def all_repeats(self) -> range:
        return range(1, self.repeats + self.variants + 1)

    def style_of(self, repeat: int) -> Style:
        return PLAIN if repeat <= self.repeats else VARIANTS[repeat - self.repeats - 1]


class Manifest(Stored):
    """A run's options, and exactly which tasks and arms they led to."""

    options: Options
    tasks: dict[str, str]  # id -> sha256
    arms: list[dict[str, str]]  # each one's columns
    suite_timeout: float
    test_settings: str  # a hash
    judge: str | None = None  # a hash
    rules: dict[str, str] | None = None  # name -> sha256; None if the run didn't record them

    def difference(self, other: "Manifest") -> str | None:
        """What would make rows under `other` unlike those under this one."""
        for name in ("repeats", "variants", "seed", "python", "fix_bits", "fix_bits_only"):
            if getattr(self.options, name) != getattr(other.options, name):
                return f"--{name.replace('_', '-')} is not what it was"
        for task_id in self.tasks | other.tasks:
            if self.tasks.get(task_id) != other.tasks.get(task_id):
                return f"the task {task_id} has changed"
        if [arm["arm"] for arm in self.arms] != [arm["arm"] for arm in other.arms]:
            return "the arms are not the same"
        for old, new in zip(self.arms, other.arms, strict=True):
            if changed := [key for key in old | new if old.get(key) != new.get(key)]:
                return f"the arm {old['arm']} now has another {' and '.join(changed)}"
        if self.rules is not None and (odd := self.rules.items() ^ (other.rules or {}).items()):
            return f"the rule {min(odd)[0]!r} has been edited, added or removed"
        if self.judge != other.judge:
            return "the judge is not what it was"
        if self.options.endpoints != other.options.endpoints:
            return f"its models were at {' and '.join(sorted(self.options.endpoints))}"
        return None if self.test_settings == other.test_settings else "`[tests]` has changed"


def agent_names(agents: Sequence[StrPath]) -> list[str]:
    """With their paths made absolute, so that a run can be resumed from any folder."""

    def absolute(name: str) -> str:
        if (found := WITH_CUSTOM_AGENT.fullmatch(name)) and not os.path.exists(name):
            return f"{found[1]}:{os.path.abspath(os.path.expanduser(found[2]))}"
        return os.path.abspath(name) if "/" in name or name.endswith((".toml", ".md")) else name

    return list(map(absolute, listed(agents)))


def model_settings(given: Mapping[str, object], function: str) -> dict[str, object]:
    """The keyword arguments that override the pins."""
    if unknown := given.keys() - Settings.model_fields.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    return {name: value for name, value in given.items() if value is not None}
