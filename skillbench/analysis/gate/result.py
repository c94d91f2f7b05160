"""What the gate returns. These fields are also its JSON."""

from dataclasses import asdict, dataclass, field
from typing import Literal

Status = Literal["passed", "regression", "not comparable"]
Behaviour = Literal["rule", "pickup"]
EXIT_CODES: dict[Status, int] = {"passed": 0, "regression": 1, "not comparable": 3}


@dataclass(frozen=True)
class GatedTask:
    task_id: str
    was: float
    now: float
    dead_band: float
    p_value: float  # corrected for the number of tasks
    failed: bool  # whether this task alone fails the gate
    skills: list[str]
    failure_modes: list[str]
    miner: str = ""
    checks: list[str] = field(default_factory=list)  # its own that fell, each with its figures

    @property
    def drop(self) -> float:
        return round(self.was - self.now, 6)


@dataclass(frozen=True)
class GatedBits:
    """Means over tasks, in bits for each byte of the true fix."""

    tasks: int
    was: float
    now: float
    allowed: float  # how far they may rise: the larger of the limit and the dead band
    p_value: float
    failed: bool
    unchecked: list[str]  # the tasks for which the run has none


@dataclass(frozen=True)
class GatedBehaviour:
    """How often a rule was followed, or a skill loaded: means over tasks, in percent."""

    kind: Behaviour
    name: str
    tasks: int
    was: float
    now: float
    p_value: float  # corrected for the number of rules and skills
    is_lost: bool  # whether it fell too far to pass, chance or not
    failed: bool

    @property
    def summary(self) -> str:
        subject, verb = ("Rule", "followed") if self.kind == "rule" else ("Pickup of", "loaded")
        return f"{subject} {self.name}: {verb} in {self.was:.0f}%, now {self.now:.0f}%"


@dataclass
class GatedArm:
    arm: str
    against: str  # its name in the baseline
    status: Status = "not comparable"
    reasons: list[str] = field(default_factory=list)  # why it did not pass
    was: float | None = None
    now: float | None = None
    allowed: float | None = None  # how far it may fall: the larger of threshold and dead band
    p_value: float | None = None
    failed: bool = False  # on its overall score
    tasks: list[GatedTask] = field(default_factory=list)  # the largest drop first
    changed: list[str] = field(default_factory=list)  # parts of the set-up
    growth: dict[str, float] = field(default_factory=dict)  # of each cost, as a share
    over_limit: list[str] = field(default_factory=list)  # the costs that grew too much
    fix_bits: GatedBits | None = None  # if the gate had a limit on them
    new_tasks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    behaviour: list[GatedBehaviour] = field(default_factory=list)  # the largest fall first

    @property
    def fallen(self) -> list[GatedTask]:
        return [task for task in self.tasks if task.drop > 0]


@dataclass(frozen=True)
class GateResult:
    arms: list[GatedArm]
    notes: list[str]

    @property
    def status(self) -> Status:
        return max((arm.status for arm in self.arms), key=EXIT_CODES.__getitem__)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def __bool__(self) -> bool:
        """So that `assert skillbench.gate(csv)` means what it says."""
        return self.status == "passed"

    def to_json(self) -> dict[str, object]:
        return {"status": self.status, "exit_code": self.exit_code, **asdict(self)}
