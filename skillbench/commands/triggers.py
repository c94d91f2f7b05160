"""`triggers`: is each skill loaded for the requests that it is meant for, and only those?"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from miners.tree import Tree
from skillbench.agents.external.adapter import Adapters
from skillbench.analysis.load import load_trials
from skillbench.errors import SkillbenchError, explained
from skillbench.project import Project
from skillbench.runs.arms import ArmPlan
from skillbench.runs.options import Options, agent_names, model_settings
from skillbench.runs.run import Run
from skillbench.runs.score import score_run
from skillbench.skills.sets import SkillSet, skill_sets_for
from skillbench.storage import digest
from skillbench.tasks.evals import EVALS, QUERIES, Query, read_queries
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.withheld import grading_files, private_files
from skillbench.tasks.written import QUERY_ID, TaskFile, Trigger, WrittenTask
from skillbench.text import StrPath
from skillbench.workspace.trees import read_folder

log = logging.getLogger(__name__)

STEPS = 3  # an agent may look around before it loads a skill


@dataclass(frozen=True)
class Triggering:
    """One skill's trials. Those in which the model never made a call are only `undecided`."""

    skill: str
    hits: int
    misses: int
    false_alarms: int
    quiet: int  # rightly not loaded
    undecided: int
    missed: list[str]  # queries
    wrongly_loaded: list[str]
    rivals: dict[str, list[str]]  # by missed query, the skills that were loaded instead

    @property
    def precision(self) -> float | None:
        return self.hits / loads if (loads := self.hits + self.false_alarms) else None

    @property
    def recall(self) -> float | None:
        return self.hits / meant if (meant := self.hits + self.misses) else None


@dataclass(frozen=True)
class Triggers:
    csv: Path
    skills: list[Triggering]

    def to_json(self) -> dict[str, object]:
        skills = [asdict(s) | {"precision": s.precision, "recall": s.recall} for s in self.skills]
        return {"csv": str(self.csv), "skills": skills}


@explained()
def triggers(
    skill: StrPath,
    *,
    queries: StrPath | None = None,
    workspace: StrPath | None = None,
    model: StrPath | None = None,
    agent: StrPath = "tools",
    repeats: int = 1,
    seed: int = 0,
    max_steps: int = STEPS,
    jobs: int | None = None,
    out: StrPath | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> Triggers:
    """`skill` may be a set, whose skills then compete. Queries default to each skill's own."""
    project = Project.open(
        root, out=out, require_sandbox=require_sandbox, unsandboxed_shell=unsandboxed_shell
    )
    outside = Adapters(project.config.harness).find(str(agent).partition(":")[0])
    if agent in ("edit", "reference", "noop") or (outside and outside[1].skills == "prompt"):
        raise SkillbenchError(f"`{agent}` never chooses a skill. Use `tools`, or an agent's file.")
    (skill_set,) = skill_sets_for([os.path.abspath(skill)])
    if skill_set.up_front:
        raise SkillbenchError(f"{skill_set.label} is always loaded, so nothing can trigger it.")
    found = _queries(skill_set, Path(queries)) if queries else _own_queries(skill_set)
    asked = {f"{QUERY_ID}{digest(query.skill, query.query)[:10]}": query for query in found}
    if not asked:
        raise SkillbenchError(
            f"There are no queries for {skill_set.label}. Write {QUERIES} in the skill's folder, "
            'or give --queries: a JSON list of {"query": "...", "should_trigger": true}.'
        )
    files = _workspace(Path(workspace)) if workspace else {}
    tasks = [_task(name, query, files) for name, query in asked.items()]
    given = {
        "suite": "",
        "models": [str(model)] if model else [],
        "agents": agent_names([agent]),
        "control": False,
        "repeats": repeats,
        "seed": seed,
        "max_steps": max_steps,
        "jobs": jobs,
        "settings": model_settings(settings, "triggers"),
    }
    with Run(project, Options.parse(given, "triggers"), tasks, rules=[]) as run:
        csv = score_run(run, ArmPlan.of(run, [skill_set]), f"triggers-{skill_set.label}")
    return Triggers(csv, list(_tally(csv, asked)))


def _queries(skill_set: SkillSet, file: Path) -> Iterator[Query]:
    names = [skill.name for skill in skill_set.skills]
    for number, query in enumerate(read_queries(file), start=1):
        if (name := query.skill or (None if names[1:] else names[0])) not in names:
            raise SkillbenchError(f"{file}: give query {number} a `skill`: {', '.join(names)}.")
        yield query.model_copy(update={"skill": name})


def _own_queries(skill_set: SkillSet) -> list[Query]:
    """A bad file is named and left out, unless there are no other queries."""
    found, problems = list[Query](), list[SkillbenchError]()
    for skill in skill_set.skills:
        paths = [skill.folder / name for name in (QUERIES, EVALS) if skill.folder]
        for path in filter(Path.exists, paths):
            try:
                found += (q.model_copy(update={"skill": skill.name}) for q in read_queries(path))
            except SkillbenchError as error:
                problems.append(error)
    if problems and not found:
        raise problems[0]
    for problem in problems:
        log.warning("Leaving out %s", problem)
    return found


def _workspace(folder: Path) -> Tree:
    files = read_folder(folder)
    withheld = {*grading_files(files), *private_files(folder, files)}
    return {path: blob for path, blob in files.items() if path not in withheld}


def _task(name: str, query: Query, files: Tree) -> WrittenTask:
    key = "calls" if query.should_trigger else "never_calls"
    oracle = ArtifactOracle.parse({"type": "artifact", key: f"skill {query.skill}"}, name)
    skills = [str(query.skill)] if query.should_trigger else []
    file = TaskFile(statement=query.query, skills=skills, oracle=[oracle])
    return WrittenTask(name, file, files, trigger=Trigger(str(query.skill), query.should_trigger))


def _tally(csv: Path, asked: dict[str, Query]) -> Iterator[Triggering]:
    cases: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    rivals: dict[tuple[str, str], set[str]] = defaultdict(set)
    for trial in load_trials(csv).to_dict("records"):
        query, loaded = asked[trial["task_id"]], set(trial["skills_loaded"].split(";")) - {""}
        if query.skill in loaded:
            case = "hits" if query.should_trigger else "false_alarms"
        elif trial["outcome"] != "error" and set(trial["tool_sequence"].split()) - {"invalid"}:
            case = "misses" if query.should_trigger else "quiet"
            rivals[str(query.skill), query.query] |= loaded
        else:
            case = "undecided"
        cases[str(query.skill)][case].append(query.query)
    for skill, own in cases.items():
        yield Triggering(
            skill=skill,
            hits=len(own["hits"]),
            misses=len(own["misses"]),
            false_alarms=len(own["false_alarms"]),
            quiet=len(own["quiet"]),
            undecided=len(own["undecided"]),
            missed=list(dict.fromkeys(own["misses"])),
            wrongly_loaded=list(dict.fromkeys(own["false_alarms"])),
            rivals={query: sorted(rivals[skill, query]) for query in own["misses"]},
        )
