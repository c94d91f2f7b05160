"""Say how a run is going: a line for each task, and at once for anything wrong with the set-up."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from skillbench.runs.budget import Forecast
from skillbench.tasks.trace import Trace
from skillbench.text import count, duration, one_line

log = logging.getLogger(__name__)

VERBOSE = logging.INFO - 5
MAX_ARMS = 4  # with more, a task's line adds them up


class Progress:
    """`arms` are shown in this order, whichever ends first."""

    def __init__(self, tasks: int, arms: Sequence[str] = ()) -> None:
        self._tasks, self.finished = tasks, 0
        self._places = {arm: place for place, arm in enumerate(arms)}
        self._traces: dict[str, list[Trace]] = defaultdict(list)  # of unfinished tasks

    def add(self, trace: Trace) -> None:
        earlier, fault = self._traces[trace.task_id], _fault(trace)
        is_new_fault = fault and fault not in map(_fault, earlier)
        level = logging.INFO if is_new_fault or self._tasks == 1 else VERBOSE
        log.log(level, "%s %s #%d: %s", trace.task_id, trace.arm, trace.repeat, _describe(trace))
        earlier.append(trace)

    def finish(self, task_id: str, forecast: Forecast | None = None, spent: str = "") -> None:
        """Call this after the last of a task's trials. `spent` is the run's so far."""
        traces = self._traces.pop(task_id, [])
        self.finished += 1
        if self._tasks == 1 or not traces:
            return
        traces.sort(key=lambda trace: self._places.get(trace.arm, 0))
        line = _by_arm(traces) + (" (cached)" if all(trace.cached for trace in traces) else "")
        line += f"; {spent} spent" if spent else ""
        if forecast and (left := forecast.seconds):
            line += f"; {left / 60:.0f}m left" if left > 100 else f"; {duration(left)} left"
        will_fit = self.finished + forecast.tasks if forecast else self._tasks
        total = f"~{will_fit}" if will_fit < self._tasks else self._tasks
        log.info("[%d/%s] %s: %s", self.finished, total, task_id, line)


def _by_arm(traces: Sequence[Trace]) -> str:
    arms = defaultdict(list)
    for trace in traces:
        arms[trace.arm].append(trace)
    if len(arms) > MAX_ARMS:
        return f"{_tally(traces)} in {len(arms)} arms"
    return ", ".join(f"{arm} {_tally(own)}" for arm, own in arms.items())


def _tally(traces: Sequence[Trace]) -> str:
    """Passes out of the trials that have a score."""
    passes = [trace.outcome == "passed" for trace in traces if trace.score is not None]
    parts = [f"{sum(passes)}/{len(passes)}"] if passes else []
    if bits := [trace.fix_bits for trace in traces if trace.fix_bits is not None]:
        parts.append(f"{fmean(bits):.3f} bits")
    if errors := sum(trace.outcome == "error" for trace in traces):
        parts.append(count(errors, "error"))
    return " and ".join(parts) or "ungraded"


def _fault(trace: Trace) -> str:
    """The failure mode, if it is the set-up's doing and not the model's."""
    is_setup = trace.outcome == "error" or trace.failure_mode == "agent command failed"
    return trace.failure_mode if is_setup else ""


def _describe(trace: Trace) -> str:
    text: str = trace.outcome
    if trace.outcome not in ("passed", "ungraded"):
        detail = f": {one_line(trace.detail, 400)}" if _fault(trace) else ""
        text += f" ({trace.failure_mode}{detail})"
        text += f", score {trace.score:.0f}" if trace.score else ""
    if trace.cached:
        text += ", cached"
    if trace.fix_bits is not None:
        text += f", {trace.fix_bits:.3f} bits a byte"
    return text
