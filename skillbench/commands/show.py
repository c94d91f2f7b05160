"""`show`: tasks and trials as plain text."""

import json
from pathlib import Path

from skillbench.analysis.traces import Section, headline, sections
from skillbench.config import SUITE
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import folder_of
from skillbench.tasks.suite import Suite, Task, suite_folder
from skillbench.tasks.task import MinedTask
from skillbench.tasks.trace import Trace
from skillbench.tasks.trees import Trees
from skillbench.tasks.written import WrittenTask
from skillbench.text import StrPath, count, one_line, printable
from skillbench.workspace.patches import as_patch


@explained()
def show(
    task: str | None = None,
    *,
    run: StrPath | None = None,
    arm: str | None = None,
    repeat: int | None = None,
    suite: StrPath | None = None,
) -> str:
    """A task, or its trials in the CSV `run`. With no task, a list of all there are."""
    if run is not None:
        return printable(_trials(Path(run), task, arm, repeat))
    if arm is not None or repeat is not None:
        raise SkillbenchError("--arm and --repeat pick a trial, so name the run's CSV too.")
    folder = Suite(suite_folder(suite or SUITE))
    if task is None:
        return "\n".join(map(summarise, folder.load()))
    texts = (
        _written(found) if isinstance(found, WrittenTask) else _mined(folder, found)
        for found in folder.load([task])
    )
    return printable("\n\n".join(texts))


def summarise(task: Task) -> str:
    lines = task.statement.strip().split("\n")
    if isinstance(task, WrittenTask):
        skills = one_line(" ".join(task.file.skills))
        return f"{task.id:<27}  {skills:<16}  {one_line(lines[0], 60)}"
    title = one_line(lines[2] if task.kind == "test" and lines[2:] else lines[0], 60)
    if task.kind == "review":
        title = "Review a faulty diff" if task.review.faults else "Review a clean diff"
    if mutation := task.origin.mutation:
        title = one_line(f"{mutation.operator}, in {mutation.path}", 60)
    flags = [*task.flags, "stale"] if task.stale else task.flags
    notes = "".join(f"  [{one_line(flag)}]" for flag in flags)
    tags = one_line(" ".join(task.tags))
    return f"{task.id}  {task.miner:<6}  {count(task.size, 'line'):>11}  {tags:<16}  {title}{notes}"


def _written(task: WrittenTask) -> str:
    exclude = {"rubric": {"example"}}
    oracles = (
        oracle.model_dump(exclude_defaults=True, exclude=exclude) for oracle in task.file.oracle
    )
    return _sections(
        (task.id, f"exercises: {', '.join(task.file.skills) or 'no skill in particular'}"),
        ("statement", task.statement),
        ("workspace", "\n".join(sorted(task.workspace)) or "(empty)"),
        ("oracles", "\n".join(json.dumps(oracle, ensure_ascii=False) for oracle in oracles)),
        (
            "solution",
            as_patch(task.workspace, task.solution).decode(errors="replace") or "(no files)",
        ),
    )


def _mined(suite: Suite, task: MinedTask) -> str:
    trees, spec = Trees.of(suite.history_of(task), task), task.environment
    source = {path: trees.fix[path] for path in task.origin.source}
    mutation, known = task.origin.mutation, count(len(task.tests.pass_to_pass), "test")
    facts = [
        f"commit {task.origin.commit}, by {task.miner}",
        *([f"{mutation.operator} fault planted in {task.cluster}"] if mutation else []),
        *([f"undone on {task.origin.base}"] if task.origin.base else []),
        spec.runner + (f", Python {spec.python}" if spec.python else ""),
        *([] if mutation else [f"{known} known to pass on both sides"]),
        *task.flags,
        *([f"stale: {task.stale}"] if task.stale else []),
    ]
    answer = ("target tests", "\n".join(task.tests.fail_to_pass))
    if task.kind == "review":
        faults = (f"{fault.path}:{fault.first}-{fault.last}" for fault in task.review.faults)
        answer = ("faulty places", "\n".join(faults) or "(none)")
    elif task.kind == "refactor":
        answer = ("functions that the tests must reach", "\n".join(task.structure.exercised))
    return _sections(
        (task.id, "\n".join(facts)),
        ("statement", task.statement),
        answer,
        ("true fix", as_patch(trees.before, source).decode(errors="replace")),
    )


def _trials(csv: Path, task: str | None, arm: str | None, repeat: int | None) -> str:
    if not csv.is_file():
        raise SkillbenchError(f"There is no CSV at {csv}. Check the path.")
    folder = folder_of(csv)
    traces = {path: Trace.read(path) for path in sorted(folder.glob("*/*.json"))}
    if not traces:
        raise SkillbenchError(f"{folder} holds no traces. They stay on the machine that ran them.")
    ids, start = {trace.task_id for trace in traces.values()}, task or ""
    ids = ids & {start} or {
        name for name in ids if name.startswith(start) or f"-{start[:10]}" in name
    }
    chosen = {
        path: trace
        for path, trace in traces.items()
        if trace.task_id in ids
        if arm in (None, trace.arm) and repeat in (None, trace.repeat)
    }
    if not chosen:
        raise SkillbenchError(f"No trial in {csv} matches. `skillbench show {csv}` lists them.")
    if task is None:
        return "\n".join(map(headline, chosen.values()))
    return "\n\n".join(_trial(trace, path) for path, trace in chosen.items())


def _trial(trace: Trace, path: Path) -> str:
    return _sections((headline(trace), trace.detail), *sections(trace, path))


def _sections(*parts: Section) -> str:
    return "\n\n".join(f"== {title} ==\n{text}".rstrip() for title, text in parts)
