"""`score`: plan a run, or pick up an unfinished one."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from skillbench.config import RESULTS, SUITE, parse_duration
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.choosing import choose_tasks
from skillbench.runs.execution import Run
from skillbench.runs.options import Options, agent_names, model_settings
from skillbench.runs.results import manifest_of
from skillbench.skills.loadout import loadouts_for
from skillbench.tasks.suite import Suite
from skillbench.text import StrPath, listed

log = logging.getLogger(__name__)


@explained()
def score(
    suite: StrPath | None = None,
    *,
    tasks: Sequence[str] = (),
    kinds: Sequence[str] = (),
    tags: Sequence[str] = (),
    paths: Sequence[StrPath] = (),
    models: Sequence[StrPath] = (),
    agents: Sequence[StrPath] = (),
    agent_cmd: str | None = None,
    skills: Sequence[StrPath] = (),
    force_skills: bool | None = None,
    placebo: bool | None = None,
    ablate: bool | None = None,
    judge: StrPath | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    repair: bool | None = None,
    max_steps: int | None = None,
    python: str | None = None,
    budget: float | str | None = "30m",
    resume: StrPath | None = None,
    out: StrPath | None = None,
    label: str | None = None,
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
    root, seconds = Path(root), _seconds(budget)
    given = {
        "suite": str(Path(suite).resolve()) if suite else None,
        "tasks": listed(tasks),
        "kinds": listed(kinds),
        "tags": listed(tags),
        "paths": listed(paths),
        "models": listed(models),
        "agents": agent_names(agents),
        "agent_cmd": agent_cmd,
        "skills": [os.path.abspath(skill) for skill in listed(skills)],
        "force_skills": force_skills,
        "placebo": placebo,
        "ablate": ablate,
        "judge": judge and str(judge),
        "repeats": repeats,
        "seed": seed,
        "repair": repair,
        "max_steps": max_steps,
        "python": python,
        "settings": model_settings(settings, "score"),
    }
    earlier = manifest_of(Path(resume)) if resume else None
    given = {key: value for key, value in given.items() if value not in (None, [], {})}
    defaults = earlier.options if earlier else Options(suite=str((root / SUITE).resolve()))
    options = Options.parse(defaults.model_dump() | given, "score")
    loadouts = loadouts_for(options.skills, options.force_skills)
    if not (suite or earlier):
        options = _with_evals(options)
    folder = Suite(Path(options.suite))
    chosen = choose_tasks(folder, options, earlier)
    out = Path(resume).parent if resume else Path(out or root / RESULTS)
    run = Run(options, folder, chosen, root, out, require_sandbox, unsandboxed_shell, earlier)
    return run.execute(loadouts, seconds, label, Path(resume) if resume else None)


def _with_evals(options: Options) -> Options:
    """With no tasks of the user's, a skill's own evals are the suite."""
    if not Suite(Path(options.suite)).files():
        for place in map(Path, options.skills):
            suite = Suite(place.parent if place.name.lower() == "skill.md" else place)
            if any(file.suffix == ".json" for file in suite.files()):
                log.info(
                    "There are no tasks in %s, so the evals in %s will run.", SUITE, suite.folder
                )
                return options.model_copy(update={"suite": str(suite.folder)})
    return options


def _seconds(budget: float | str | None) -> float | None:
    try:
        return None if budget in (None, "none") else parse_duration(budget)
    except ValueError as error:
        raise SkillbenchError(f"--budget: {error}, or `none`.") from error
