"""The record of what happened in one trial."""

from typing import Literal

from skillbench.storage import Record, Stored

Outcome = Literal["passed", "failed", "limit", "error"]


class Turn(Record):
    """One call to a model, or one run of an agent's command."""

    prompt: str  # for a model, exactly as its chat template rendered it
    reply: str
    thinking: str = ""
    seed: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float = 0.0


class Trace(Stored):
    task_id: str
    arm: str
    repeat: int
    outcome: Outcome
    failure_mode: str
    detail: str
    turns: list[Turn]
    ignored: list[str]  # edited paths that grading left out
    test_output: str
