"""`import` for SWE-bench instances: each becomes a task, validated as a mined commit is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, StringConstraints

from miners.candidates import Candidate, Skipped, split
from miners.history import History
from miners.tree import changes_between, overlay
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.records import Patch, decode_if_json, records_in
from skillbench.mining.commit import CommitJob, Refusal, tasks_from_commit
from skillbench.mining.environment import EnvironmentFinder
from skillbench.project import Project
from skillbench.storage import Record, Text
from skillbench.tasks.statement import without_the_fix
from skillbench.tasks.suite import Suite, open_history
from skillbench.tasks.task import TASK_ID, CommitId, MinedTask
from skillbench.tasks.trees import Trees, with_start_sha256
from skillbench.text import StrPath, listed, one_line, printable, some
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.host import Host
from skillbench.workspace.patches import BadPatch, as_text_patch, changes_of
from skillbench.workspace.python.planning import as_recorded
from skillbench.workspace.services import require_alive
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)

NO_BASE_COMMIT = "the base commit is not in this clone"
OTHER_TARGETS = "targets differ from the published ones"
SHARED_FILE = "the fix and the tests share a file"


class Instance(Record):
    model_config = ConfigDict(extra="ignore")

    instance_id: Annotated[str, StringConstraints(pattern=TASK_ID)]
    base_commit: CommitId
    problem_statement: Text
    patch: Patch
    test_patch: Patch
    targets: Annotated[list[str], BeforeValidator(decode_if_json)] = Field([], alias="FAIL_TO_PASS")


@dataclass(frozen=True)
class ImportedInstances:
    """Every instance that was asked for is in `tasks` or `skipped`."""

    suite: Path
    tasks: list[MinedTask]
    skipped: dict[str, str]  # the reason, by instance id


@explained()
def import_instances(
    file: StrPath,
    *,
    repo: StrPath = ".",
    suite: StrPath | None = None,
    tasks: Sequence[str] = (),
    python: str | None = None,
    test_cmd: str | None = None,
    force: bool = False,
    require_sandbox: bool = False,
    root: StrPath = ".",
) -> ImportedInstances:
    """Make a task of each instance whose base commit is in `repo`, a path or a URL.

    `tasks` are the ids of the only instances to take. `force` replaces tasks that are there.
    """
    instances = _read(Path(file), listed(tasks))
    project = Project.open(
        root, suite, python=python, test_cmd=test_cmd, require_sandbox=require_sandbox
    )
    # Checked now, so that a wrong path is one error and not one for each instance.
    as_recorded(project.config.tests.python, project.root)
    history = open_history(repo)
    available = [instance for instance in instances if instance.base_commit in history]
    if not available:
        raise SkillbenchError(
            f"{history.url or history.root} has none of the base commits, such as "
            f"{instances[0].base_commit[:10]} of {instances[0].instance_id}. Name their clone with "
            "--repo. `git fetch --unshallow` deepens a shallow one."
        )
    history.fill({instance.base_commit for instance in available})
    require_alive(project.config.tests, project.root)
    host = project.host(history.root)
    host.check_files()
    results: dict[str, MinedTask | str] = {i.instance_id: NO_BASE_COMMIT for i in instances}
    importer = _InstanceImporter(project.suite, history, host, force)
    with project.in_threads(importer.import_one) as executor:
        for instance in available:
            executor.submit(instance, partial(results.__setitem__, instance.instance_id))
        executor.wait()
    return ImportedInstances(
        project.suite.folder,
        [task for task in results.values() if isinstance(task, MinedTask)],
        {name: reason for name, reason in results.items() if isinstance(reason, str)},
    )


def _read(file: Path, names: list[str]) -> list[Instance]:
    found: dict[str, Instance] = {}
    for place, record in records_in(file):
        if not names or record.get("instance_id") in names:
            instance = Instance.parse(record, place)
            if found.setdefault(instance.instance_id, instance) != instance:
                raise SkillbenchError(f"{place} is a second {instance.instance_id}. Keep only one.")
    if unknown := [name for name in names if name not in found]:
        raise SkillbenchError(f"{file} has no instance {some(unknown)}.")
    return list(found.values())


@dataclass(frozen=True)
class _InstanceImporter:
    suite: Suite
    history: History
    host: Host
    force: bool

    def import_one(self, instance: Instance) -> MinedTask | str:
        """Saves the task and returns it, or returns the reason that there is none."""
        try:
            task = self._task(instance)
        except Rejected as rejected:
            detail = one_line(f"{rejected.detail} {rejected.remedy}", 600)
            why = f"{rejected.reason} ({detail})" if detail else rejected.reason
            log.info("%s skipped: %s", instance.instance_id, why)
            return rejected.reason
        log.info("%s: a task", task.id)
        return task

    def _task(self, instance: Instance) -> MinedTask:
        candidate, fix_paths, test_paths = self._candidate(instance)
        if (old := self.suite.get(instance.instance_id)) and not self.force:
            known = (old.origin.parent, old.origin.patch)
            if known != (instance.base_commit, candidate.patch):
                raise Rejected("another task has that id", remedy="--force replaces it.")
            return old
        # A new finder each time: it caches test runs by commit, and instances may share one.
        finder = EnvironmentFinder(self.history, self.host)
        job = CommitJob(candidate, ["fix"], self.suite.link_to(self.history))
        (task,) = tasks_from_commit(finder, job)
        if isinstance(task, Refusal):
            raise Rejected(task.skipped.reason, task.skipped.detail, task.skipped.remedy)
        flags = list(task.flags)
        if different := _differing_targets(instance.targets, task.tests.fail_to_pass):
            log.warning("%s: %s, in %s.", instance.instance_id, OTHER_TARGETS, some(different, 3))
            flags.append(OTHER_TARGETS)
        if fix_paths & (test_paths | {*candidate.tests}):
            flags.append(SHARED_FILE)
        given = sorted({*task.origin.given, *(test_paths - fix_paths)})
        origin = task.origin.model_copy(update={"given": given})
        trees = Trees.of(self.history, task)
        statement = without_the_fix(printable(instance.problem_statement), trees)
        published = {"id": instance.instance_id, "mode": "message", "statement": statement}
        task = task.model_copy(update=published | {"flags": flags, "origin": origin})
        task = with_start_sha256(self.history, task)  # anew, since the agent won't see the tests
        return self.suite.save(task)

    def _candidate(self, instance: Instance) -> tuple[Candidate, set[str], set[str]]:
        """The instance as a commit to mine, and the paths in its `patch` and its `test_patch`."""
        base = self.history.commit(instance.base_commit)
        old = self.history.tree(base.id)
        try:
            fix = changes_of(instance.patch + "\n", old)
            fixed = overlay(old, fix)
            tests = changes_of(instance.test_patch + "\n", fixed)
            new = overlay(fixed, tests)
        except (BadPatch, TooManyChanges) as error:
            raise Rejected("its patches don't apply", str(error)) from error
        commit = replace(base, parents=(base.id,), message=instance.problem_statement)
        candidate = split(self.history, commit, old, new)
        if isinstance(candidate, Skipped):
            raise Rejected(candidate.reason, candidate.detail)
        # Every file in `test_patch` counts as part of the tests, even if it looks like source.
        if not (source := [path for path in candidate.source if path in fix]):
            raise Rejected("no source change")
        docs = [path for path in candidate.docs if path in fix]
        patch = as_text_patch(old, changes_between(old, new)).split("\n")
        return replace(candidate, source=source, docs=docs, patch=patch), {*fix}, {*tests}


def _differing_targets(published: list[str], ours: list[str]) -> list[str]:
    """The targets that only one side has. Some published ids are cut short at a space."""
    if not published:
        return []
    names = {test: test if test in published else test.partition(" ")[0] for test in ours}
    return sorted(set(published) ^ set(names.values()))
