"""`score`: plan a run, or pick up an unfinished one."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from skillbench.config import RESULTS, SUITE, Config, parse_duration
from skillbench.errors import SkillbenchError, explained
from skillbench.models.lock import Settings
from skillbench.runs.arms import Arm, build_arms, load_skills
from skillbench.runs.budget import Budget
from skillbench.runs.loop import Loop
from skillbench.runs.options import Manifest, Options
from skillbench.runs.results import MANIFEST, Results, folder_of
from skillbench.runs.stage import Stagehand
from skillbench.storage import digest
from skillbench.tasks.filters import Filter
from skillbench.tasks.suite import Suite
from skillbench.tasks.task import KINDS, Task
from skillbench.text import StrPath, count, listed
from skillbench.workspace.python import interpreters
from skillbench.workspace.sandbox import Sandbox

log = logging.getLogger(__name__)

# The whole suite runs at least twice for a task that passes, so it gets a tenth of the budget.
SUITE_SHARE = 0.1
MIN_SUITE_SECONDS, MAX_SUITE_SECONDS = 60.0, 3600.0


@explained()
def score(
    suite: StrPath | None = None,
    *,
    tasks: Sequence[str] = (),
    kinds: Sequence[str] = (),
    tags: Sequence[str] = (),
    paths: Sequence[StrPath] = (),
    models: Sequence[StrPath] = (),
    agents: Sequence[str] = (),
    agent_cmd: str | None = None,
    skills: Sequence[StrPath] = (),
    repeats: int | None = None,
    seed: int | None = None,
    repair: bool | None = None,
    python: str | None = None,
    budget: float | str | None = "30m",
    resume: StrPath | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> Path:
    """Run every arm on the suite's tasks, smallest first, and return the path of the CSV.

    `budget` is seconds, text such as "30m", or None for no limit. `settings` override the pins
    for this run: see `pin`. `root` is the folder that holds `.bench/`. With `resume`, arguments
    left out are taken from that run, and any that would change it are refused.
    """
    root = Path(root)
    seconds = _seconds(budget)
    if unknown := settings.keys() - Settings.model_fields.keys():
        raise TypeError(f"score() got an unexpected keyword argument {min(unknown)!r}")
    given = {
        "suite": str(Path(suite).resolve()) if suite else None,
        "tasks": listed(tasks),
        "kinds": listed(kinds),
        "tags": listed(tags),
        "paths": listed(paths),
        "models": listed(models),
        "agents": listed(agents),
        "agent_cmd": agent_cmd,
        "skills": [os.path.abspath(skill) for skill in listed(skills)],
        "repeats": repeats,
        "seed": seed,
        "repair": repair,
        "python": python,
        "settings": {name: value for name, value in settings.items() if value is not None},
    }
    earlier = _manifest_of(Path(resume)) if resume else None
    defaults = earlier.options if earlier else Options(suite=str((root / SUITE).resolve()))
    given = {key: value for key, value in given.items() if value not in (None, [], {})}
    options = Options.parse(defaults.model_dump() | given, "score")

    # Cheap checks come first, so that a typo doesn't wait for a download.
    config = Config.load(root).overriding(options.python)
    loaded_skills = load_skills(options.skills)
    folder = Suite(Path(options.suite))
    chosen = _choose(folder, options, earlier)
    for task in chosen:
        folder.history_of(task)
    for choice in {config.tests.python or task.environment.python for task in chosen}:
        interpreters.named(choice, root)
    out = Path(resume).parent if resume else Path(out or root / RESULTS)
    sandbox = Sandbox(config.sandbox.requiring(require_sandbox), root, [folder.folder, out])
    if options.agent_cmd and not (unsandboxed_shell or config.sandbox.unsandboxed_shell):
        _require_confinement(sandbox)

    suite_timeout = config.tests.suite_timeout or _suite_timeout(seconds, earlier)
    stagehand = Stagehand(folder, config.tests, sandbox, root, suite_timeout)
    stagehand.host_for(chosen[0]).check_files()

    with ExitStack() as stack:
        arms = build_arms(options, loaded_skills, config, root, stack)
        manifest = Manifest(
            options=options,
            tasks={task.id: task.sha256 for task in chosen},
            arms=[arm.columns() for arm in arms],
            suite_timeout=suite_timeout,
            test_settings=digest(config.tests.python, config.tests.setup, config.tests.reset),
        )
        if earlier and (difference := earlier.difference(manifest)):
            raise SkillbenchError(
                f"{resume} can't be resumed: {difference}. Undo that, or start a new run."
            )
        if resume:
            results = Results(Path(resume).resolve())
        else:
            results = Results.create(out, _label(arms), manifest)
        stack.callback(results.close)
        Loop(stagehand, arms, options, results).run(chosen, Budget(seconds))
    return results.path


def _choose(suite: Suite, options: Options, earlier: Manifest | None) -> list[Task]:
    if earlier and options.tasks == earlier.options.tasks:
        loaded = suite.load(list(earlier.tasks))
    else:
        loaded = suite.load(options.tasks)
    wanted = Filter(options.tags, options.paths)
    tasks = [
        task
        for task in loaded
        if task.kind in (options.kinds or KINDS) and wanted.admits(task.tags, task.origin.source)
    ]
    if not tasks:
        raise SkillbenchError(
            f"No task in {suite.folder} has that --kind, --tag and --path. `skillbench show` "
            "lists the tasks with their tags."
        )
    sound = [task for task in tasks if earlier or not task.stale]
    if not sound:
        raise SkillbenchError(
            f"Every chosen task is marked stale, such as {tasks[0].id}: {tasks[0].stale}. "
            "`skillbench check` tries them again."
        )
    if stale := len(tasks) - len(sound):
        log.warning("Leaving out %s marked stale. See `skillbench check`.", count(stale, "task"))
    return sound


def _seconds(budget: float | str | None) -> float | None:
    try:
        return None if budget in (None, "none") else parse_duration(budget)
    except ValueError as error:
        raise SkillbenchError(f"--budget: {error}, or `none`.") from error


def _suite_timeout(budget: float | None, earlier: Manifest | None) -> float:
    if earlier:
        return earlier.suite_timeout
    share = MAX_SUITE_SECONDS if budget is None else budget * SUITE_SHARE
    return min(max(share, MIN_SUITE_SECONDS), MAX_SUITE_SECONDS)


def _require_confinement(sandbox: Sandbox) -> None:
    if sandbox.name == "none":
        raise SkillbenchError(
            "--agent-cmd would get a shell on this machine with no sandbox. Install bubblewrap, "
            "or accept that with --unsandboxed-shell."
        )


def _manifest_of(csv: Path) -> Manifest:
    if not csv.is_file():
        raise SkillbenchError(f"There is no CSV at {csv} to resume. Check the path.")
    path = folder_of(csv) / MANIFEST
    if not path.is_file():
        raise SkillbenchError(
            f"{csv} can't be resumed without {path}. Keep a run's folder beside its CSV."
        )
    return Manifest.read(path)


def _label(arms: list[Arm]) -> str:
    workers = (arm.model.name if arm.model else arm.agent.name for arm in arms)
    return "-".join(dict.fromkeys([*workers, *(arm.skill_label for arm in arms if arm.skill)]))
