"""`import`: SWE-bench instances as tasks, each validated here as a mined one is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from miners.candidates import Candidate, Skipped, split
from miners.history import History
from miners.tree import changes_between, overlay
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.records import Instance, records_in
from skillbench.mining.commit import CommitJob, Refusal, tasks_from_commit
from skillbench.mining.environment import EnvironmentFinder
from skillbench.project import Project
from skillbench.tasks.suite import Suite, open_history
from skillbench.tasks.task import MinedTask
from skillbench.text import StrPath, listed, one_line, printable, some
from skillbench.workspace.diagnosis import Rejected
from skillbench.workspace.host import Host
from skillbench.workspace.patches import BadPatch, as_text_patch, changes_of
from skillbench.workspace.python.planning import as_recorded
from skillbench.workspace.services import require_alive
from skillbench.workspace.trees import TooManyChanges

log = logging.getLogger(__name__)

ELSEWHERE = "the base commit is not in this clone"
OTHER_TARGETS = "targets differ from the published ones"
OVERLAP = "the fix and the tests share a file"


@dataclass(frozen=True)
class Imported:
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
) -> Imported:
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
    here = [instance for instance in instances if instance.base_commit in history]
    if not here:
        raise SkillbenchError(
            f"{history.url or history.root} has none of the base commits, such as "
            f"{instances[0].base_commit[:10]} of {instances[0].instance_id}. Name their clone with "
            "--repo. `git fetch --unshallow` deepens a shallow one."
        )
    history.fill({instance.base_commit for instance in here})
    require_alive(project.config.tests, project.root)
    host = project.host(history.root)
    host.check_files()
    results: dict[str, MinedTask | str] = {i.instance_id: ELSEWHERE for i in instances}
    with project.in_threads(_Importer(project.suite, history, host, force).take) as executor:
        for instance in here:
            executor.submit(instance, partial(results.__setitem__, instance.instance_id))
        executor.wait()
    return Imported(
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
class _Importer:
    suite: Suite
    history: History
    host: Host
    force: bool

    def take(self, instance: Instance) -> MinedTask | str:
        """The task, which has been saved, or why there is none."""
        try:
            task = self._task(instance)
        except Rejected as why:
            said = one_line(f"{why.detail} {why.remedy}", 600)
            log.info("%s skipped: %s%s", instance.instance_id, why.reason, said and f" ({said})")
            return why.reason
        log.info("%s: a task", task.id)
        return task

    def _task(self, instance: Instance) -> MinedTask:
        candidate, fixed, tested = self._candidate(instance)
        statement = printable(instance.problem_statement)
        if (old := self.suite.get(instance.instance_id)) and not self.force:
            known = (old.origin.parent, old.origin.patch)
            if known != (instance.base_commit, candidate.patch):
                raise Rejected("another task has that id", remedy="--force replaces it.")
            return old
        # A finder remembers runs by their commit, which two instances may share.
        finder = EnvironmentFinder(self.history, self.host)
        job = CommitJob(candidate, ["fix"], self.suite.link_to(self.history))
        (task,) = tasks_from_commit(finder, job)
        if isinstance(task, Refusal):
            raise Rejected(task.skipped.reason, task.skipped.detail, task.skipped.remedy)
        flags = list(task.flags)
        if different := _differing(instance.targets, task.tests.fail_to_pass):
            log.warning("%s: %s, in %s.", instance.instance_id, OTHER_TARGETS, some(different, 3))
            flags.append(OTHER_TARGETS)
        if fixed & (tested | {*candidate.tests}):
            flags.append(OVERLAP)
        origin = task.origin.model_copy(update={"given": sorted(tested - fixed)})
        own = {"id": instance.instance_id, "mode": "message", "statement": statement}
        task = task.model_copy(update=own | {"flags": flags, "origin": origin})
        self.suite.save(task)
        return task

    def _candidate(self, instance: Instance) -> tuple[Candidate, set[str], set[str]]:
        """With the paths that its fix changes, and those that its tests do."""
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
        # Whatever `test_patch` brings is given to the tests, even if it looks like source to us.
        if not (source := [path for path in candidate.source if path in fix]):
            raise Rejected("no source change")
        docs = [path for path in candidate.docs if path in fix]
        patch = as_text_patch(old, changes_between(old, new)).split("\n")
        return replace(candidate, source=source, docs=docs, patch=patch), {*fix}, {*tests}


def _differing(published: list[str], ours: list[str]) -> list[str]:
    """The targets that only one side has. Some published ids are cut short at a space."""
    if not published:
        return []
    names = {test: test if test in published else test.partition(" ")[0] for test in ours}
    return sorted(set(published) ^ set(names.values()))
