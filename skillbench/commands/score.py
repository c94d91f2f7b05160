"""`score`: plan a run, or pick up an unfinished one."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from miners.manifests import tables
from skillbench.config import SUITE, parse_duration
from skillbench.errors import SkillbenchError, explained
from skillbench.integrations.dask import require_dask
from skillbench.project import Project
from skillbench.runs.arms import ArmPlan
from skillbench.runs.options import Options, agent_names, model_settings
from skillbench.runs.repeats import with_default_sampling
from skillbench.runs.results import manifest_of
from skillbench.runs.rules import rules_for
from skillbench.runs.run import Run
from skillbench.runs.score import OpenExecutor, score_run
from skillbench.runs.selection import (
    choose_tasks,
    within_baseline,
    without_own_skills,
    without_quoted_fixes,
)
from skillbench.skills.sets import skill_sets_for
from skillbench.skills.styles import VARIANTS
from skillbench.storage import read_versioned
from skillbench.tasks.rules import Rule
from skillbench.tasks.suite import STARTER, Suite, suite_folder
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
    budget: float | str | None = "auto",
    token_budget: int | str | None = None,
    cost_budget: float | str | None = None,
    prices: Sequence[str] = (),
    jobs: int | None = None,
    resume: StrPath | None = None,
    scheduler: str | None = None,
    out: StrPath | None = None,
    label: str | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | str | None,
) -> Path:
    """Run every arm on the suite's tasks, and return the path of the CSV.

    `budget` is seconds, text such as "30m", or None for no limit. By default it is 30 minutes,
    or with a `baseline`, unlimited. `settings` override the pins for this run: see `pin`. `root` is
    the folder that holds `.bench/`. With `resume`, arguments left out are taken from that run, and
    any that would change it are refused. `scheduler` is the address of a Dask scheduler, whose
    workers then run the trials.

    `jobs` is how many trials run at once: by default 4 on a hosted model, and otherwise 1.
    `token_budget`, such as "2M", and `cost_budget`, in US dollars, limit what this call spends, and
    "none" lifts a resumed run's. `prices`, such as "3,15" or "MODEL=3,15", are the dollars for a
    million tokens in and out, for servers that report no cost.
    """
    given = _as_options(locals())
    if budget == "auto":  # the gate needs every one of a baseline's tasks
        budget = None if baseline else "30m"
    seconds = _seconds(budget)
    if scheduler:
        if jobs not in (None, 1):
            raise SkillbenchError("With --scheduler, add workers instead of giving --jobs.")
        require_dask()

    # Later sources win: the defaults or the resumed run, then the baseline, then the arguments.
    earlier = manifest_of(Path(resume)) if resume else None
    options = earlier.options if earlier else Options(suite=str(Path(root, SUITE).resolve()))
    accepted = read_versioned(Path(baseline), is_json=True) if baseline else {}
    from_baseline = {name: accepted.get(name) for name in ("repeats", "variants")}
    given["settings"] = options.settings | given["settings"]
    options = options.overriding(from_baseline, "score").overriding(given, "score")
    if options.fix_bits_only:  # nothing is sampled, so a repeat could only be a copy
        options = options.model_copy(update={"repeats": 1, "kinds": options.kinds or ["fix"]})
    skill_sets = skill_sets_for(options.skills, options.force_skills)
    rules = [] if options.fix_bits_only else rules_for(Path(root), skill_sets)
    if not (suite or earlier):
        options = options.model_copy(update={"suite": str(_default_suite(options, rules))})

    project = Project.open(
        root,
        options.suite,
        Path(resume).parent if resume else out,
        python=options.python,
        require_sandbox=require_sandbox,
        unsandboxed_shell=unsandboxed_shell,
    )
    chosen = choose_tasks(project.suite, options, earlier)
    if not earlier:
        chosen = without_own_skills(chosen, skill_sets)
    if baseline:
        chosen = within_baseline(chosen, accepted)
    elif not earlier:
        chosen = without_quoted_fixes(chosen)
    has_greedy_baseline = any(arm.get("greedy") for arm in tables(accepted.get("arms")))
    if not (earlier or has_greedy_baseline):
        repeats_given = bool(repeats or from_baseline["repeats"])
        options = with_default_sampling(options, chosen, project.root, repeats_given)
    with Run(project, options, chosen, earlier=earlier, budget=seconds, rules=rules) as run:
        plan = ArmPlan.of(run, skill_sets)
        cluster = _on_cluster(scheduler, plan) if scheduler else None
        return score_run(run, plan, label, Path(resume) if resume else None, cluster)


def rerun(
    csv: Path,
    arm: str,
    tasks: Sequence[str],
    repeats: int,
    reformat: bool,
    confined: bool,
    root: Path,
) -> Path:
    """Run some of a run's trials again with other seeds, for `gate --confirm`.

    `reformat` adds a repeat in each other formatting. `confined` requires the sandbox.
    """
    earlier = manifest_of(csv)
    changes = {
        "tasks": tasks,
        "arms": [arm],
        "seed": earlier.options.seed + 1,
        "repeats": repeats,
        "variants": len(VARIANTS) if reformat else 0,
        "no_cache": True,
        "fix_bits": False,
    }
    options = earlier.options.model_copy(update=changes)
    project = Project.open(
        root, options.suite, csv.parent, python=options.python, require_sandbox=confined
    )
    skill_sets = skill_sets_for(options.skills, options.force_skills)
    rules = rules_for(project.root, skill_sets)
    with Run(project, options, project.suite.load(tasks), rules=rules) as run:
        plan = ArmPlan.of(run, skill_sets)
        again = score_run(run, plan, "confirm")
    now = manifest_of(again)
    if any(a not in earlier.arms for a in now.arms) or now.tasks.items() - earlier.tasks.items():
        raise SkillbenchError(f"The set-up has changed since {csv}, so reruns can't confirm it.")
    return again


def _as_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `score`'s arguments that `Options` holds, in the form that it holds them.

    Paths are made absolute, so that the run can be resumed from any folder.
    """
    given = {name: value for name, value in arguments.items() if name in Options.model_fields}
    for name in ("tasks", "kinds", "tags", "paths", "models", "arms", "prices"):
        given[name] = listed(given[name])
    return given | {
        "suite": str(suite_folder(given["suite"])) if given["suite"] else None,
        "agents": agent_names(given["agents"]),
        "skills": [os.path.abspath(skill) for skill in listed(given["skills"])],
        "judge": given["judge"] and str(given["judge"]),
        "settings": model_settings(given["settings"], "score"),
    }


def _on_cluster(address: str, plan: ArmPlan) -> OpenExecutor:
    from skillbench.integrations.dask.commands import scoring_executor

    return partial(scoring_executor, address, plan)


def _default_suite(options: Options, rules: Sequence[Rule]) -> Path:
    """The user's tasks, or else a skill's own evals, or else tasks on which to check its rules."""
    if Suite(own := Path(options.suite)).files():
        return own
    places = (p.parent if p.name.lower() == "skill.md" else p for p in map(Path, options.skills))
    found = {s.folder for s in map(Suite, places) if any(f.suffix == ".json" for f in s.files())}
    if len(found) > 1:
        raise SkillbenchError(
            "Several of the skills have evals. Choose with --suite, or name their folder."
        )
    for folder in found:
        log.info("There are no tasks in %s, so the evals in %s will run.", SUITE, folder)
        return folder
    if not (rules and options.skills):
        return own
    log.warning(
        "There are no tasks in %s, so the rules will be checked on our small starter tasks. "
        "`skillbench mine` makes tasks from your own code.",
        SUITE,
    )
    return STARTER


def _seconds(budget: float | str | None) -> float | None:
    try:
        return None if budget in (None, "none") else parse_duration(budget)
    except ValueError as error:
        raise SkillbenchError(f"--budget: {error}, or `none`.") from error
