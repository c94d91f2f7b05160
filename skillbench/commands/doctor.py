"""`doctor`: try each part of the set-up once, and say what would mend it. It writes no task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from miners.candidates import Candidate, examine
from miners.history import History
from skillbench.errors import SkillbenchError, explained
from skillbench.mining.environment import EnvironmentFinder
from skillbench.mining.triage import DEFAULT_LAST
from skillbench.models import sources
from skillbench.models.gpu import unused_gpu
from skillbench.models.lock import Lock
from skillbench.models.memory import require_memory
from skillbench.models.pinning import checked_models
from skillbench.models.probe import engine_version
from skillbench.project import Project
from skillbench.tasks.suite import open_history
from skillbench.tasks.task import Origin
from skillbench.tasks.trees import Trees
from skillbench.text import StrPath, count
from skillbench.workspace.diagnosis import Rejected, explain, require_working
from skillbench.workspace.report import Report
from skillbench.workspace.runners.base import Selection
from skillbench.workspace.testbed import Testbed

Status = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class Finding:
    part: str  # `sandbox`, `tests`, `model` or `gpu`
    status: Status
    text: str


@explained()
def doctor(
    repo: StrPath = ".",
    *,
    commit: str | None = None,
    python: str | None = None,
    test_cmd: str | None = None,
    root: StrPath = ".",
) -> list[Finding]:
    """Check the sandbox, one commit's tests and the pinned model. One failing stops no other."""
    project = Project.open(root, python=python, test_cmd=test_cmd)
    # A sandbox that is required and missing is a finding here, and not an error.
    is_required = project.config.sandbox.require
    project = replace(project, config=project.config.with_sandbox(require=False))
    sandbox = project.sandbox
    confinement = Finding("sandbox", "ok", f"{sandbox.name} works.")
    if sandbox.problem:
        status: Status = "problem" if is_required else "warning"
        text = f"There is none, so a model's code needs --unsandboxed-shell: {sandbox.problem}."
        confinement = Finding("sandbox", status, text)

    def tests() -> tuple[Status, str]:
        history = open_history(repo)
        return _tests(EnvironmentFinder(history, project.host(history.root)), commit)

    found = [confinement, _finding("tests", tests), _finding("model", lambda: _model(project.root))]
    if notice := unused_gpu():
        found.append(Finding("gpu", "warning", notice))
    return found


def _finding(part: str, look: Callable[[], tuple[Status, str]]) -> Finding:
    try:
        with explained():
            return Finding(part, *look())
    except SkillbenchError as error:
        return Finding(part, "problem", str(error))


def _tests(finder: EnvironmentFinder, revision: str | None) -> tuple[Status, str]:
    history = finder.history
    candidate = _candidate(history, revision, has_command=bool(finder.host.settings.command))
    commit = candidate.commit
    origin = Origin(
        repository=".", commit=commit.id, parent=commit.parents[0], source=candidate.source
    )

    def check(testbed: Testbed, selection: Selection, report: Report) -> Report:
        require_working(report, testbed)
        return report

    try:
        trees = Trees.build(history, origin)
        testbed, report = finder.find(candidate, trees, candidate.selections[:1], check)
    except Rejected as rejected:
        return "problem", f"On {commit.id[:10]}, {_in_words(rejected)}"
    spec = testbed.spec
    where = f"{spec.runner} and Python {spec.python}" if spec.python else spec.runner
    text = f"On {commit.id[:10]}, {count(len(report.passed), 'test')} passed, with {where}."
    if report.failed or report.uncollected:
        return "warning", f"{text} Some {_in_words(explain(report, testbed))}"
    return "ok", text


def _candidate(history: History, revision: str | None, has_command: bool) -> Candidate:
    """The newest commit that changes tests, or failing that, the newest that changes source."""
    commits = [history.commit(revision)] if revision else history.first_parents()
    fallback, reason = None, ""
    for commit in islice(commits, DEFAULT_LAST):
        found = examine(history, commit)
        if not isinstance(found, Candidate):
            reason = f"{found.reason}. {found.remedy}".strip()
        elif found.selections or (found.tests and has_command):
            return found
        else:
            fallback = fallback or replace(found, selections=[[]])
    if fallback is None:
        raise SkillbenchError(f"There is no commit to try. The last one looked at: {reason}")
    return fallback


def _in_words(rejected: Rejected) -> str:
    detail = f": {rejected.detail.rstrip('.')}" if rejected.detail else ""
    return f"{rejected.reason}{detail}. {rejected.remedy}".strip()


def _model(root: Path) -> tuple[Status, str]:
    lock = Lock.load(root)
    if not lock.models:
        return "ok", (
            f"{engine_version()} loads. Nothing is pinned yet: `score` will download "
            f"{sources.DEFAULT_MODEL}, or `skillbench pin` chooses another."
        )
    (model,) = checked_models([lock.default or next(iter(lock.models))], {}, root)
    require_memory(model)
    return "ok", f"{model.name} matches its pin, and loads on {model.backend}."
