"""What the exports share: choosing tasks and trials, and writing without overwriting."""

import json
import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from skillbench.errors import SkillbenchError
from skillbench.runs.results import folder_of, manifest_of
from skillbench.storage import write_bytes
from skillbench.tasks.suite import Task
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Trace
from skillbench.text import count, some

log = logging.getLogger(__name__)


def fixes_among(
    tasks: Sequence[Task], why_not: Callable[[MinedTask], str | None]
) -> list[MinedTask]:
    """The `fix` tasks that a format can hold. A warning names the others, and gives the reason."""
    kept, left_out = [], defaultdict(list)
    for task in tasks:
        if not isinstance(task, MinedTask) or task.kind != "fix":
            left_out["the format holds only `fix` tasks"].append(task.id)
        elif reason := "marked stale" if task.stale else why_not(task):
            left_out[reason].append(task.id)
        else:
            kept.append(task)
    reasons = [f"{count(len(ids), 'task')} ({some(ids)}): {why}." for why, ids in left_out.items()]
    if not kept:
        raise SkillbenchError(f"No task is left. {' '.join(reasons)}")
    for reason in reasons:
        log.warning("Leaving out %s", reason)
    return kept


def trials_of(csv: Path, arm: str | None) -> dict[Path, Trace]:
    """A run's traces, or those of one arm, by path."""
    manifest = manifest_of(csv)
    names = list(dict.fromkeys(columns["arm"] for columns in manifest.arms))
    if arm is not None and arm not in names:
        raise SkillbenchError(f"There is no arm {arm!r}. There are: {', '.join(names)}.")
    paths = (path for task in manifest.tasks for path in (folder_of(csv) / task).glob("*.json"))
    traces = {path: Trace.read(path) for path in sorted(paths)}
    if chosen := {path: trace for path, trace in traces.items() if arm in (None, trace.arm)}:
        return chosen
    raise SkillbenchError(f"{folder_of(csv)} holds no trials" + (f" of {arm}." if arm else "."))


def columns_of(trace: Trace, arms: Sequence[dict[str, str]]) -> dict[str, str]:
    """What the CSV says about a trace's arm. `arms` are the manifest's."""
    return next((a for a in arms if (a["arm"], a["agent"]) == (trace.arm, trace.agent)), {})


def require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise SkillbenchError(f"{path} exists. Delete it, or write somewhere else.")


def new_records_file(out: Path) -> Path:
    """Without one of these suffixes, SWE-bench takes a path for the name of a data set."""
    if out.suffix not in (".json", ".jsonl"):
        raise SkillbenchError(f"SWE-bench can't read {out}. End its name in .jsonl or .json.")
    require_free(out)
    return out


def write_records(out: Path, records: Sequence[Mapping[str, str]]) -> None:
    # `dumps` writes only ASCII, which matters: SWE-bench splits lines at Unicode's separators too.
    lines = [json.dumps(records, indent=1)] if out.suffix == ".json" else map(json.dumps, records)
    write_bytes(out, "".join(f"{line}\n" for line in lines).encode())


@contextmanager
def staged_into(out: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yields a temporary folder to write `names` in. They move to `out` if the block finishes."""
    for name in names:
        require_free(out / name)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out) as draft:
        yield Path(draft)
        for entry in list(Path(draft).iterdir()):
            entry.rename(out / entry.name)
