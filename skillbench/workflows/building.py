"""Build tasks from candidate commits, several at a time."""

import logging
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from miners.history import History
from miners.replay import Candidate, Skipped
from skillbench.config import SandboxSettings, TestSettings
from skillbench.cpus import usable_cpus
from skillbench.tasks import statement
from skillbench.tasks.suite import Suite
from skillbench.tasks.symbols import new_symbols
from skillbench.tasks.task import Mode, Origin, Task, Trees
from skillbench.tasks.validation import Rejected, validate
from skillbench.text import count, one_line
from skillbench.workspace.environment import open_environment, plan_environment
from skillbench.workspace.project import Project
from skillbench.workspace.sandbox import Sandbox
from skillbench.workspace.testbed import Testbed
from skillbench.workspace.uv import SetupError

log = logging.getLogger(__name__)

QUOTES_FIX = "message quotes the fix"


def task_id(candidate: Candidate) -> str:
    return f"fix-{candidate.commit.id[:10]}"


class TaskBuilder:
    def __init__(
        self,
        history: History,
        suite: Suite,
        mode: Mode,
        settings: TestSettings,
        isolation: SandboxSettings,
        root: Path,
    ) -> None:
        self._history, self._suite, self._mode = history, suite, mode
        self._settings, self._root = settings, root
        self._sandbox = Sandbox(isolation, root, private=[suite.folder])

    def run(self, candidates: list[Candidate]) -> dict[str, Task | Skipped]:
        found: dict[str, Task | Skipped] = {}
        # Tests that reach outside the sandbox could disturb each other.
        alone = self._sandbox.name == "none" or self._settings.network or self._settings.write
        with ThreadPoolExecutor(1 if alone else usable_cpus()) as pool:
            try:
                jobs = {pool.submit(self._try, c): c.commit for c in candidates}
                for job in as_completed(jobs):
                    commit = jobs[job]
                    found[commit.id] = result = job.result()
                    progress = f"[{len(found)}/{len(jobs)}] {commit.id[:10]}"
                    log.info("%s %s", progress, _describe(result))
            except BaseException:
                self._sandbox.cancel()
                pool.shutdown(cancel_futures=True)
                raise
        return found

    def _try(self, candidate: Candidate) -> Task | Skipped:
        try:
            task = self._build(candidate)
        except Rejected as rejected:
            return self._skip(candidate, rejected.reason, rejected.detail)
        except SetupError as error:
            return self._skip(candidate, "no test environment", str(error))
        self._suite.save(task)
        return task

    def _skip(self, candidate: Candidate, reason: str, detail: str) -> Skipped:
        if (old := self._suite.folder / task_id(candidate)).exists():
            log.warning(
                "%s was not mined again (%s). Delete it, or it stays as it was.", old, reason
            )
        return Skipped(candidate.commit.id, reason, detail)

    def _build(self, candidate: Candidate) -> Task:
        commit, history = candidate.commit, self._history
        if self._mode == "message" and not candidate.message:
            raise Rejected("the message says nothing", "`--statement tests` needs no message")
        origin = Origin(
            repository=self._suite.link_to(history),
            commit=commit.id,
            parent=commit.parents[0],
            source=candidate.source,
            docs=candidate.docs,
        )
        trees = Trees.of(history, origin, self._mode)
        tag = history.nearest_tag(commit.id)
        spec = plan_environment(trees.after, commit.date, tag, self._settings, self._root)
        environment = open_environment(spec, self._settings.python, self._root)
        project = Project.read(trees.after)
        testbed = Testbed(project, spec, environment, self._sandbox, self._settings, history.root)
        validated = validate(testbed, trees, candidate.test_modules)
        if self._mode == "tests":
            text = statement.with_tests(candidate.message, validated.failures, trees.before)
        else:
            symbols = new_symbols(trees, origin.source)
            text = statement.with_symbols(candidate.message, symbols)
        return Task(
            id=task_id(candidate),
            mode=self._mode,
            size=candidate.size,
            flags=[QUOTES_FIX] if candidate.quotes_fix else [],
            statement=text,
            origin=origin,
            environment=spec,
            oracle=[validated.oracle],
        )


def _describe(result: Task | Skipped) -> str:
    if isinstance(result, Task):
        return f"task, with {count(len(result.tests.fail_to_pass), 'target test')}"
    return one_line(f"skipped: {result.reason}" + (f" ({result.detail})" if result.detail else ""))
