"""`score`: plan a run, or pick up an unfinished one."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from skillbench.config import RESULTS, SUITE, parse_duration
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.options import Options, agent_names, model_settings
from skillbench.runs.results import manifest_of
from skillbench.runs.run import Run
from skillbench.runs.selection import choose_tasks, within_baseline
from skillbench.skills.sets import skill_sets_for
from skillbench.skills.styles import VARIANTS
from skillbench.storage import read_versioned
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
    baseline: StrPath | None = None,
    models: Sequence[StrPath] = (),
    agents: Sequence[StrPath] = (),
    agent_cmd: str | None = None,
    skills: Sequence[StrPath] = (),
    force_skills: bool | None = None,
    placebo: bool | None = None,
    ablate: bool | None = None,
    judge: StrPath | None = None,
    arms: Sequence[str] = (),
    repeats: int | None = None,
    variants: int | None = None,
    no_cache: bool | None = None,
    fix_bits: bool | None = None,
    fix_bits_only: bool | None = None,
    seed: int | None = None,
    repair: bool | None = None,
    max_steps: int | None = None,
    python: str | None = None,
    budget: float | str | None = "30m",
    resume: StrPath | None = None,
    scheduler: str | None = None,
    out: StrPath | None = None,
    label: str | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | str | None,
) -> Path:
    """Run every arm on the suite's tasks, smallest first, and return the path of the CSV.

    `budget` is seconds, text such as "30m", or None for no limit. `settings` override the pins
    for this run: see `pin`. `root` is the folder that holds `.bench/`. With `resume`, arguments
    left out are taken from that run, and any that would change it are refused. `scheduler` is
    the address of a Dask scheduler, whose workers then run the trials.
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
        "arms": listed(arms),
        "repeats": repeats,
        "variants": variants,
        "no_cache": no_cache,
        "fix_bits": fix_bits,
        "fix_bits_only": fix_bits_only,
        "seed": seed,
        "repair": repair,
        "max_steps": max_steps,
        "python": python,
        "settings": model_settings(settings, "score"),
    }
    earlier = manifest_of(Path(resume)) if resume else None
    given = {key: value for key, value in given.items() if value not in (None, [], {})}
    defaults = earlier.options if earlier else Options(suite=str((root / SUITE).resolve()))
    accepted = read_versioned(Path(baseline), is_json=True) if baseline else {}
    design = {key: accepted[key] for key in ("repeats", "variants") if key in accepted}
    options = Options.parse(defaults.model_dump() | design | given, "score")
    if options.fix_bits_only:  # nothing is sampled, so a repeat could only be a copy
        options = options.model_copy(update={"repeats": 1, "kinds": options.kinds or ["fix"]})
    skill_sets = skill_sets_for(options.skills, options.force_skills)
    if not (suite or earlier):
        options = _with_evals(options)
    folder = Suite(Path(options.suite))
    chosen = choose_tasks(folder, options, earlier)
    chosen = within_baseline(chosen, accepted) if baseline else chosen
    out = Path(resume).parent if resume else Path(out or root / RESULTS)
    consent = (require_sandbox, unsandboxed_shell)
    run = Run(options, folder, chosen, root, out, *consent, earlier, scheduler)
    return run.execute(skill_sets, seconds, label, Path(resume) if resume else None)


def rerun(
    csv: Path,
    arm: str,
    tasks: Sequence[str],
    repeats: int,
    reformat: bool,
    confined: bool,
    root: Path,
) -> Path:
    """Some of a run's trials again, with other seeds, and with `reformat` in every formatting."""
    earlier = manifest_of(csv)
    changes = {"tasks": tasks, "arms": [arm], "seed": earlier.options.seed + 1, "no_cache": True}
    changes |= {"repeats": repeats, "variants": len(VARIANTS) if reformat else 0, "fix_bits": False}
    options, suite = earlier.options.model_copy(update=changes), Suite(Path(earlier.options.suite))
    run = Run(options, suite, suite.load(tasks), root, csv.parent, require_sandbox=confined)
    again = run.execute(skill_sets_for(options.skills, options.force_skills), None, "confirm")
    now = manifest_of(again)
    if any(a not in earlier.arms for a in now.arms) or now.tasks.items() - earlier.tasks.items():
        raise SkillbenchError(f"The set-up has changed since {csv}, so reruns can't confirm it.")
    return again


def _with_evals(options: Options) -> Options:
    """With no tasks of the user's, a skill's own evals are the suite."""
    if Suite(Path(options.suite)).files():
        return options
    places = (p.parent if p.name.lower() == "skill.md" else p for p in map(Path, options.skills))
    found = {s.folder for s in map(Suite, places) if any(f.suffix == ".json" for f in s.files())}
    if len(found) > 1:
        raise SkillbenchError(
            "Several of the skills have evals. Choose with --suite, or name their folder."
        )
    for folder in found:
        log.info("There are no tasks in %s, so the evals in %s will run.", SUITE, folder)
        return options.model_copy(update={"suite": str(folder)})
    return options


def _seconds(budget: float | str | None) -> float | None:
    try:
        return None if budget in (None, "none") else parse_duration(budget)
    except ValueError as error:
        raise SkillbenchError(f"--budget: {error}, or `none`.") from error
