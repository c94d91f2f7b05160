"""The record of what happened in one trial."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from pydantic import JsonValue

from miners.tree import Changes
from skillbench.storage import Record, Stored

Outcome = Literal["passed", "failed", "limit", "error", "ungraded"]
ToolName = Literal["list", "search", "read", "write", "edit", "run", "skill", "finish"]
RuleStatus = Literal["followed", "broken", "not applicable", "unknown"]
SUSPECT = "suspect: "  # starts the `detail` of a pass that seems to game the tests


class Usage(Record):
    """What endpoints billed."""

    prompt_tokens: int = 0
    cached_tokens: int = 0  # those of the prompt's that the server had read before
    output_tokens: int = 0  # with the thinking
    cost: float | None = None  # in US dollars, if the server said

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost=sum(costs) if costs else None,
        )


class Turn(Record):
    """One call to a model, or one run of an agent's command."""

    prompt: str  # for a model in this process, exactly as its chat template rendered it
    shared: int = 0  # characters of the last turn's whole prompt that come before `prompt`
    reply: str
    thinking: str = ""
    seed: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    thinking_tokens: int = 0  # of those, from an endpoint: as it counted them, or our estimate
    seconds: float = 0.0
    model: str = ""  # who answered, if a server said
    provider: str = ""  # who ran that model, if a router said
    sent: dict[str, JsonValue] | None = None  # the settings in the request to a server


class Call(Record):
    """One use of a tool."""

    tool: str  # `invalid` if the reply could not be read as a call
    arguments: dict[str, str | int] = {}
    result: str = ""
    ok: bool = True  # a command that ran is ok, whatever its exit code
    changed: list[str] = []  # paths
    loaded: list[str] = []  # skills
    seconds: float = 0.0
    turn: int | None = None  # the index of the turn that asked for it; None if the same as its own


class Check(Record):
    """One thing that an oracle looked for."""

    name: str
    passed: bool
    evidence: str = ""


class RuleResult(Record):
    name: str
    status: RuleStatus
    evidence: str = ""  # why it is broken, or unknown


@dataclass(frozen=True)
class Setback:
    """What stopped an agent. It becomes the trial's failure mode, unless the work passes anyway."""

    outcome: Outcome
    failure_mode: str
    detail: str = ""


class Transcript(Stored):
    """What an agent did. Oracles are given this, so it doesn't name the arm."""

    turns: list[Turn] = []
    calls: list[Call] | None = []  # None if the agent's tools can't be seen
    reply: str = ""
    skills_loaded: list[str] = []
    skill_in: str = ""
    setback: Setback | None = None
    log: str = ""  # what an outside harness printed
    unattributed: list[str] = []  # paths that any of several calls may have changed
    skill_edits: list[str] = []  # changed paths of the arm's own skills, which are never graded
    usage: Usage = Usage()  # also of requests that came to no turn

    def steps(self) -> Iterator[tuple[Turn | None, list[Call]]]:
        """Each turn with the calls that it asked for. A control has calls and no turns."""
        asked = defaultdict[int, list[Call]](list)
        for index, call in enumerate(self.calls or []):
            asked[index if call.turn is None else call.turn].append(call)
        for index in sorted({*range(len(self.turns)), *asked}):
            yield self.turns[index] if 0 <= index < len(self.turns) else None, asked[index]


@dataclass(frozen=True)
class Attempt:
    """What an agent hands back, and all that a grader is given."""

    changes: Changes = field(default_factory=dict)  # against the starting tree
    transcript: Transcript = field(default_factory=Transcript)

    @property
    def never_started(self) -> bool:
        """Whether it was stopped before it had done anything, but perhaps say so."""
        calls = self.transcript.calls or []
        has_worked = self.changes or any(call.ok and call.tool != "finish" for call in calls)
        return self.transcript.setback is not None and not has_worked

    def with_transcript(self, **fields: object) -> "Attempt":
        return Attempt(self.changes, self.transcript.model_copy(update=fields))


def without_repetition(turns: list[Turn]) -> list[Turn]:
    """Each prompt repeats most of the last, and a trace needs that only once."""
    kept = turns[:1]
    for last, turn in pairwise(turns):
        shared = len(os.path.commonprefix([last.prompt, turn.prompt]))  # noqa: RUF071
        kept.append(turn.model_copy(update={"prompt": turn.prompt[shared:], "shared": shared}))
    return kept


class Trace(Transcript):
    task_id: str
    arm: str
    agent: str
    repeat: int
    variant: str = ""  # of the formatting
    started_at: str
    trial_id: str  # given when the work was done, and kept by each copy of it
    cached: bool  # whether this is such a copy
    sitting: str = ""  # of `score`, in which the work was done; each copy keeps this too
    given_sha256: str  # of the statement and starting files; empty if there was no attempt
    outcome: Outcome
    score: float | None
    failure_mode: str
    detail: str
    targets_passed: int | None
    regression_scope: str
    checks: list[Check]
    rules: list[RuleResult] = []
    ignored: list[str]  # edited paths that grading left out
    test_output: str
    grade_seconds: float = 0.0
    judge_usage: Usage = Usage()
    fix_bits: float | None = None
    fix_bits_sha256: str = ""  # the version of that measure
