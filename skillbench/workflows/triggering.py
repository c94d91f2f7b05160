"""`triggers`: is each skill loaded for the requests that it is meant for, and only those?"""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from skillbench.analysis.loading import load_trials
from skillbench.config import RESULTS
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.execution import Run
from skillbench.runs.options import Options, agent_names, model_settings
from skillbench.skills.loadout import Loadout, loadouts_for
from skillbench.storage import digest
from skillbench.tasks.evals import EVALS, QUERIES, Query, read_queries
from skillbench.tasks.oracles import ArtifactOracle
from skillbench.tasks.suite import Suite
from skillbench.tasks.written import TaskFile, WrittenTask
from skillbench.text import StrPath
from skillbench.workspace.folders import read_folder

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
    out: StrPath | None = None,
    require_sandbox: bool = False,
    unsandboxed_shell: bool = False,
    root: StrPath = ".",
    **settings: float | bool | None,
) -> Triggers:
    """`skill` may be a set, whose skills then compete. Queries default to each skill's own."""
    if agent in ("edit", "reference", "noop"):
        raise SkillbenchError(f"`{agent}` never chooses a skill. Use `tools`, or an agent's file.")
    (loadout,) = loadouts_for([os.path.abspath(skill)])
    asked = list(_queries(loadout, Path(queries) if queries else None))
    if not asked:
        raise SkillbenchError(
            f"There are no queries for {loadout.label}. Write {QUERIES} in the skill's folder, or "
            'give --queries: a JSON list of {"query": "...", "should_trigger": true}.'
        )
    files = read_folder(Path(workspace)) if workspace else {}
    tasks = {}
    for name, query in asked:
        patterns = {"calls" if query.should_trigger else "never_calls": f"skill {name}"}
        oracle = ArtifactOracle.parse({"type": "artifact", **patterns}, "triggers")
        file = TaskFile(
            statement=query.query, skills=[name] * query.should_trigger, oracle=[oracle]
        )
        task = WrittenTask(f"query-{digest(name, query.query)[:10]}", file, files)
        tasks[task.id] = task, name, query
    given = {"models": [str(model)] if model else [], "agents": agent_names([agent])}
    numbers = {"repeats": repeats, "seed": seed, "max_steps": max_steps}
    fixed = {"suite": "", "control": False, "settings": model_settings(settings, "triggers")}
    options = Options.parse({**given, **numbers, **fixed}, "triggers")
    folder, chosen = Path(out or Path(root) / RESULTS), [task for task, _, _ in tasks.values()]
    run = Run(
        options, Suite(folder), chosen, Path(root), folder, require_sandbox, unsandboxed_shell
    )
    csv = run.execute([loadout], budget=None, label=f"triggers-{loadout.label}")
    return Triggers(csv, list(_tally(csv, {key: value[1:] for key, value in tasks.items()})))


def _queries(loadout: Loadout, file: Path | None) -> Iterator[tuple[str, Query]]:
    names = [skill.name for skill in loadout.on_demand]
    if not names:
        raise SkillbenchError(f"{loadout.label} is always loaded, so nothing can trigger it.")
    for number, query in enumerate(read_queries(file) if file else [], start=1):
        if (name := query.skill or (None if names[1:] else names[0])) not in names:
            raise SkillbenchError(f"{file}: give query {number} a `skill`: {', '.join(names)}.")
        yield str(name), query
    for skill in [] if file else loadout.on_demand:
        for path in (skill.folder / name for name in (QUERIES, EVALS) if skill.folder):
            yield from (
                (skill.name, query) for query in (read_queries(path) if path.exists() else [])
            )


def _tally(csv: Path, asked: dict[str, tuple[str, Query]]) -> Iterator[Triggering]:
    trials = load_trials(csv).to_dict("records")
    for skill in dict.fromkeys(name for name, _ in asked.values()):
        cases: dict[tuple[bool, bool], list[str]] = {
            (a, b): [] for a in (True, False) for b in (True, False)
        }
        own = [trial for trial in trials if asked[trial["task_id"]][0] == skill]
        for trial in own:
            query, loaded = asked[trial["task_id"]][1], skill in trial["skills_loaded"].split(";")
            has_chosen = set(trial["tool_sequence"].split()) - {"invalid"}
            if loaded or (has_chosen and trial["outcome"] != "error"):
                cases[query.should_trigger, loaded].append(query.query)
        hits, misses, false_alarms, quiet = map(len, cases.values())
        missed, wrong = (list(dict.fromkeys(cases[key])) for key in ((True, False), (False, True)))
        undecided = len(own) - hits - misses - false_alarms - quiet
        yield Triggering(skill, hits, misses, false_alarms, quiet, undecided, missed, wrong)
