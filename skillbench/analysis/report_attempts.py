"""The trials that the report shows. Repeats with the same reply appear once, with their number."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from skillbench.analysis.arms import ArmTrials
from skillbench.analysis.traces import Section, sections
from skillbench.errors import SkillbenchError
from skillbench.runs.results import trace_path
from skillbench.storage import MB
from skillbench.tasks.trace import Trace
from skillbench.text import clip, one_line

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 5_000
MAX_TRACES = 30 * MB  # characters, as are the next three
MAX_SECTION, MAX_TEST_OUTPUT, MAX_EXCERPT = 20_000, 2_000, 60

Row = dict[Hashable, Any]
_SAME = ("outcome", "failure_mode", "detail", "variant", "run", "task_sha256")
_COLUMNS = [*_SAME, "output_sha256", "file", "task_id", "arm", "repeat"]


@dataclass(frozen=True)
class Attempt:
    title: str
    outcome: str
    detail: str = ""
    excerpt: str = ""  # of the reply
    sections: Sequence[Section] = ()


@dataclass(frozen=True)
class Side:
    """One arm's attempts at one task."""

    arm: str
    attempts: list[Attempt]
    prompt: str = ""  # if they all start with the same one


class Attempts:
    def __init__(self, arms: Sequence[ArmTrials], tasks: Sequence[str], with_traces: bool) -> None:
        self.by_task: dict[str, list[Side]] = defaultdict(list)
        self.is_cut = False  # whether the limits left anything out
        self._with_traces, self._attempts, self._characters = with_traces, 0, 0
        rows = defaultdict(list)
        for arm in arms:
            shown = arm.trials.loc[arm.trials["task_id"].isin(tasks), _COLUMNS]
            for row in shown.to_dict("records"):
                rows[row["task_id"], arm].append(row)
        for task in tasks:
            for arm in (arm for arm in arms if (task, arm) in rows):
                if self._attempts >= MAX_ATTEMPTS:
                    self.is_cut = True
                    return
                self.by_task[task].append(self._side(arm, rows[task, arm]))

    @property
    def quotes_code(self) -> bool:
        return self._characters > 0

    def _side(self, arm: ArmTrials, rows: list[Row]) -> Side:
        groups = defaultdict(list)
        for row in rows:
            reply = row["output_sha256"] or row["repeat"]  # with no hash, each is its own
            groups[reply, *(row[column] for column in _SAME)].append(row)
        commonest = sorted(groups.values(), key=len, reverse=True)[:MAX_ATTEMPTS]
        attempts = [self._attempt(same, names_run=len(arm.runs) > 1) for same in commonest]
        self._attempts += len(attempts)
        firsts = {each.sections[0] if each.sections else ("", "") for each in attempts}
        title, prompt = firsts.pop()
        if firsts or title != "prompt":
            return Side(arm.label, attempts)
        return Side(arm.label, [replace(x, sections=x.sections[1:]) for x in attempts], prompt)

    def _attempt(self, same: list[Row], names_run: bool) -> Attempt:
        row = same[0]
        words = [row["outcome"], row["failure_mode"], row["variant"] and f"as {row['variant']}"]
        title = f"{len(same)} \N{MULTIPLICATION SIGN} {', '.join(filter(None, words))}"
        if names_run:
            title += f" ({row['run'].partition('-')[0]})"
        attempt = Attempt(title, row["outcome"])
        if not self._with_traces:
            return attempt
        return self._with_trace(replace(attempt, detail=row["detail"]), row)

    def _with_trace(self, attempt: Attempt, row: Row) -> Attempt:
        if self._characters >= MAX_TRACES:
            self.is_cut = True
            return attempt
        path = trace_path(Path(row["file"]), row["task_id"], row["arm"], row["repeat"])
        try:
            if not path or not path.is_file():
                return attempt
            trace = Trace.read(path)
            parts = [
                (title, clip(text, MAX_TEST_OUTPUT if title == "test output" else MAX_SECTION))
                for title, text in sections(trace, path)
            ]
        except (SkillbenchError, OSError) as error:
            log.warning("A trace is left out. %s", error)
            return attempt
        self._characters += sum(len(text) for _, text in parts)
        return replace(attempt, excerpt=one_line(trace.reply, MAX_EXCERPT), sections=parts)
