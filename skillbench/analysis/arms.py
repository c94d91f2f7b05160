"""Which rows are one arm, which arm each is compared with, and how their set-ups differ."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import pandas as pd

from skillbench.analysis.doubts import is_error, is_guessed, is_void
from skillbench.analysis.identity import origins_of
from skillbench.analysis.load import superseded, trial_numbers
from skillbench.errors import SkillbenchError

TASK = ["task_id", "task_sha256", "judge_sha256"]  # an edit or a new judge makes it another task
IDENTITY = ("model", "agent", "skills")
VERSION = ("model_sha256", "pin_sha256", "agent_sha256", "skills_sha256", "engine", "backend")

# The parts of a set-up, and the columns that identify each. The first that both sides have decides.
_PARTS = {
    "model": ("model_sha256", "model"),
    "engine": ("engine",),
    "back end": ("backend",),
    "model settings": ("pin_sha256",),
    "harness": ("agent_sha256", "agent"),
    "skills": ("skills_sha256", "skills"),
}

Setup = Mapping[str, str]  # by the columns in IDENTITY and VERSION


@dataclass(eq=False)
class ArmTrials:
    """The rows of one version of one arm. Runs of the very same version count as repeats."""

    label: str  # unique among the arms that are compared
    name: str  # from the `arm` column
    setup: Setup
    rows: pd.DataFrame

    @cached_property
    def runs(self) -> list[tuple[str, str]]:
        """Each run's file and name."""
        return list(dict.fromkeys(zip(self.rows["file"], self.rows["run"], strict=True)))

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Each attempt at a task, once. A `--fix-bits-only` run has none, even among its errors."""
        rows = self.rows
        is_ungraded = rows["outcome"] == "ungraded"
        in_ungraded_run = is_ungraded.groupby([rows["file"], rows["run"]]).transform("any")
        attempts = rows[~is_ungraded & ~(in_ungraded_run & (rows["outcome"] == "error"))]
        return attempts[~superseded(attempts)]

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The trials that are not errors, with `passed`, `tokens` and `calls` added."""
        trials = self.trials[self.trials["outcome"] != "error"]
        calls = trials["tool_sequence"].map(lambda names: len(names.split())).astype(float)
        return trials.assign(
            passed=(trials["outcome"] == "passed").astype(float),
            tokens=trials[["prompt_tokens", "output_tokens"]].sum(axis=1, min_count=1),
            calls=calls if calls.any() else float("nan"),
        )

    @cached_property
    def by_task(self) -> pd.DataFrame:
        """Each task's means over its scored trials, and the number of those."""
        tasks = self.scored.groupby(TASK)
        columns = ["passed", "score", "prompt_tokens", "output_tokens", "tokens", "seconds"]
        return tasks[columns].mean().assign(trials=tasks.size())

    @cached_property
    def origins(self) -> pd.DataFrame:
        """Each task's `miner` and `cluster`, by its id."""
        return origins_of(self.rows)

    @cached_property
    def bits(self) -> pd.DataFrame:
        """`fix_bits` for each task, formatting and version of the measure."""
        measured = self.rows.dropna(subset="fix_bits")
        groups = measured.groupby([*TASK, "variant", "fix_bits_sha256"])
        return groups[["fix_bits"]].mean()

    @cached_property
    def unknown(self) -> "pd.Series[bool]":
        """Which of the `trials` could truly have any score."""
        return (is_error(self.trials) & ~is_void(self.trials)) | is_guessed(self.trials)

    def assuming(self, score: float, where: "pd.Series[bool]") -> "ArmTrials":
        """The arm as it would be if these of its `trials` had this score."""
        if not where.any():
            return self
        rows = self.trials.copy()
        rows.loc[where, ["outcome", "score"]] = ["passed" if score == 100 else "failed", score]
        return replace(self, rows=rows)

    @property
    def is_bits_only(self) -> bool:
        return self.trials.empty

    @property
    def has_skill(self) -> bool:
        if self.setup["skills"] or self.setup["agent_sha256"]:
            return bool(self.setup["skills"])
        return self.name.rpartition("/")[2] != "none"  # a bare CSV has only the name to go by

    def first(self, column: str) -> str:
        """The value of a column that is the same in all of the arm's rows."""
        return str(self.rows[column].iloc[0])

    def shares_a_run(self, other: "ArmTrials") -> bool:
        return not set(self.runs).isdisjoint(other.runs)

    def is_control_for(self, other: "ArmTrials") -> bool:
        """Whether this arm has no skill, and is otherwise the same as `other`."""
        shared = [column for column in self.setup if not column.startswith("skills")]
        if self.has_skill or not _agree(self, other, shared):
            return False
        has_same_prefix = self.name.rpartition("/")[0] == other.name.rpartition("/")[0]
        return bool(self.setup["agent_sha256"]) or has_same_prefix

    def as_graded_with(self, other: "ArmTrials") -> "ArmTrials":
        """Of a trial's copies, keep those from runs that `other` was in, if there are any.

        The tests may have changed between runs, and both arms must be held to the same ones.
        """
        if set(self.runs) <= set(other.runs) or not self.rows["cached"].any():
            return self
        numbers = trial_numbers(self.rows).sort_index()
        is_shared = pd.MultiIndex.from_frame(self.rows[["file", "run"]]).isin(other.runs)
        kept = self.rows[is_shared | ~numbers.isin(numbers[is_shared])]
        return replace(self, rows=kept.reset_index(drop=True))


Match = tuple[ArmTrials, ArmTrials]  # an arm, and the base that it is compared with


def split_revision(skills: str) -> tuple[str, tuple[bool, int, list[str]]]:
    """`AGENTS.md@HEAD~2` as the skill's name, and a key that sorts its revisions oldest first.

    Only names can say which is older: the files on disk are newest, and `v9` precedes `v10`.
    """
    name, _, revision = skills.partition("@")
    steps_back = sum(int(steps or 1) for steps in re.findall(r"[~^](\d{0,9})", revision))
    steps_back += bool(re.search("old|before|prev", revision))  # a folder's name, as in `tdd@old`
    parts = [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", revision)]
    return name, (revision in ("", "HEAD"), -steps_back + (not revision), parts)


def failure_modes(trials: pd.DataFrame) -> dict[str, int]:
    """How many trials failed in each way, the commonest first."""
    failed = trials[trials["outcome"] != "passed"]
    modes = Counter(failed["failure_mode"].where(failed["failure_mode"] != "", failed["outcome"]))
    return dict(sorted(modes.items(), key=lambda item: (-item[1], item[0])))


def group_arms(trials: pd.DataFrame, keep_runs_apart: bool = False) -> list[ArmTrials]:
    """Rows with the same set-up are one arm, whatever each run named it."""
    columns = [*IDENTITY, *VERSION]
    frames: dict[tuple[object, ...], list[pd.DataFrame]] = defaultdict(list)
    for run, rows in trials.groupby(["file", "run"], sort=False):
        seen = set()
        for (name, *values), frame in _join_agents(rows).groupby(["arm", *columns], sort=False):
            key = tuple(values)
            # Without hashes, nothing says that two runs had the same set-up.
            has_hashes = bool(frame["agent_sha256"].iloc[0])
            stands_alone = keep_runs_apart or not has_hashes or key in seen
            frames[(key, name, run) if stands_alone else key].append(frame)
            seen.add(key)
    arms = []
    for parts in frames.values():
        rows = pd.concat(parts, ignore_index=True)
        shortest = min(rows["arm"].unique(), key=lambda name: (len(name), name))
        setup = {column: rows[column].iloc[0] for column in columns}
        arms.append(ArmTrials(shortest, shortest, setup, rows))
    _make_labels_unique(arms)
    return arms


def _join_agents(rows: pd.DataFrame) -> pd.DataFrame:
    """An arm that gave mined tasks to one agent and written ones to another is still one arm."""
    by_arm = rows.groupby("arm")
    if not by_arm["agent"].nunique().gt(1).any():
        return rows
    joined = {
        column: by_arm[column].transform(lambda cells: "+".join(sorted(set(cells))))
        for column in ("agent", "agent_sha256", "skills_sha256")
    }
    return rows.assign(**joined)


def _make_labels_unique(arms: list[ArmTrials]) -> None:
    """Lengthen labels that clash: by model, agent, the way skills were loaded, and last by run."""
    for column in ("model", "agent"):
        for clash in _clashes(arms):
            if len({arm.setup[column] for arm in clash}) > 1:
                for arm in clash:
                    prefix = f"{arm.setup[column] or arm.setup['agent']}/"
                    arm.label = prefix + arm.label.removeprefix(prefix)
    for clash in _clashes(arms):
        if any(arm.first("skill_in") == "catalog" for arm in clash):
            for arm in clash:
                if arm.first("skill_in") in ("system", "user"):
                    arm.label += " (forced)"
    for clash in _clashes(arms):
        files = [Path(arm.rows["file"].max()).stem for arm in clash]
        times = [file.partition("Z-")[0] for file in files]
        runs = [arm.first("run") for arm in clash]
        numbers = [str(number + 1) for number in range(len(clash))]
        suffixes = next(x for x in (times, files, runs, numbers) if len(set(x)) == len(clash))
        for arm, suffix in zip(clash, suffixes, strict=True):
            arm.label += f"@{suffix}"


def _clashes(arms: list[ArmTrials]) -> list[list[ArmTrials]]:
    by_label = defaultdict(list)
    for arm in arms:
        by_label[arm.label].append(arm)
    return [same for same in by_label.values() if len(same) > 1]


def with_shared_formatting(trials: pd.DataFrame) -> pd.DataFrame:
    """Formatting can move a score, so its variants are left out unless every arm had the same."""
    if (trials["variant"] == "").all():
        return trials
    arms = [arm for arm in group_arms(trials) if not arm.is_bits_only]
    is_shared = len({frozenset(arm.trials["variant"]) for arm in arms}) <= 1
    return trials if is_shared else trials[trials["variant"] == ""]


def match_arms(trials: pd.DataFrame, against: str | None) -> tuple[list[ArmTrials], list[Match]]:
    """All the arms, and the pairs to compare. A base is never picked by its place in the file.

    `against` is an arm, a model or a CSV. By default each skill meets the same set-up without it,
    and its own older version. A model with no such pair meets the others of its run.
    """
    arms = group_arms(trials)
    if against is None:
        matches = [match for arm in arms if arm.has_skill for match in _default_matches(arm, arms)]
        matches += _revision_matches(arms)
        paired = {arm.setup["model"] for arm, _ in matches}
        matches += [m for m in _model_matches(arms) if not paired >= {a.setup["model"] for a in m}]
    else:
        arms, matches = _matches_against(against, arms, trials)
    return arms, [(arm.as_graded_with(base), base.as_graded_with(arm)) for arm, base in matches]


def _default_matches(arm: ArmTrials, arms: list[ArmTrials]) -> Iterator[Match]:
    """Skills and placebos meet `none`, a skill meets its placebo, and an ablation its set."""
    is_ablation, original = bool(arm.first("ablated")), arm.first("variant_of")
    controls = [other for other in arms if other.is_control_for(arm)]
    controls = [other for other in controls if other.shares_a_run(arm)] or controls
    if len(controls) == 1 and not is_ablation:
        yield arm, controls[0]
    for other in arms:
        is_original = original and other.setup["skills"] == original
        if is_original and _agree(arm, other, ("model", "agent")) and other.shares_a_run(arm):
            yield (arm, other) if is_ablation else (other, arm)


def _revision_matches(arms: list[ArmTrials]) -> Iterator[Match]:
    """A skill's newest version meets the others in its run, or failing those, the one before it."""
    versions = defaultdict(list)
    for arm in arms:
        if arm.has_skill and not arm.first("variant_of"):
            rest = [text for column, text in arm.setup.items() if not column.startswith("skills")]
            versions[_revision_of(arm)[0], arm.rows["skill_in"].max(), *rest].append(arm)
    for same in versions.values():
        *older, newest = sorted(same, key=lambda arm: _revision_of(arm)[1])
        earlier = [arm for arm in older if arm.setup != newest.setup]
        for other in [arm for arm in older if arm.shares_a_run(newest)] or earlier[-1:]:
            yield newest, other


def _model_matches(arms: list[ArmTrials]) -> Iterator[Match]:
    """Arms that ran together, with the same agent and skills. The base is the first by name."""
    with_models = sorted((arm for arm in arms if arm.setup["model"]), key=lambda arm: arm.label)
    for base, arm in combinations(with_models, 2):
        is_alike = _agree(arm, base, ("agent", "skills")) and arm.shares_a_run(base)
        if is_alike and not _agree(arm, base, ["model"]):
            yield arm, base


def _revision_of(arm: ArmTrials) -> tuple[str, tuple[object, ...]]:
    """Like `split_revision`, but runs break a tie. Their names start with their times."""
    name, order = split_revision(arm.setup["skills"] or arm.name)
    return name, (order, arm.rows["run"].max())


def _matches_against(
    against: str, arms: list[ArmTrials], trials: pd.DataFrame
) -> tuple[list[ArmTrials], list[Match]]:
    named = [arm for arm in arms if arm.label == against]
    named = named or [arm for arm in arms if (arm.rows["arm"] == against).any()]
    if len(named) == 1:
        return arms, [(arm, named[0]) for arm in arms if arm is not named[0]]
    if named:
        raise _no_base("Several arms are", against, named)

    path = Path(against).resolve()
    if files := {file for file in trials["file"].unique() if Path(file).resolve() == path}:
        arms = group_arms(trials, keep_runs_apart=True)
        bases = [arm for arm in arms if arm.first("file") in files]
        matches = list(_counterparts(arms, bases, IDENTITY))
    else:
        bases = [arm for arm in arms if arm.setup["model"] == against]
        matches = list(_counterparts(arms, bases, ("agent", "skills")))
    if not matches:
        raise _no_base("No arm with a counterpart is" if bases else "No arm is", against, arms)
    return arms, matches


def _no_base(problem: str, against: str, choices: list[ArmTrials]) -> SkillbenchError:
    labels = ", ".join(arm.label for arm in choices)
    return SkillbenchError(
        f"{problem} named {against!r}. Give --against a CSV, a model, or one of: {labels}."
    )


def _counterparts(
    arms: list[ArmTrials], bases: list[ArmTrials], columns: Sequence[str]
) -> Iterator[Match]:
    """Each other arm with the one base that agrees on `columns`. Run and then name break a tie."""
    for arm in (arm for arm in arms if arm not in bases):
        alike = [base for base in bases if _agree(arm, base, columns)]
        same_run = [base for base in alike if base.shares_a_run(arm)]
        same_name = [base for base in alike or bases if base.name == arm.name]
        for candidates in (alike, same_run, same_name):
            if len(candidates) == 1:
                yield arm, candidates[0]
                break


def _agree(one: ArmTrials, other: ArmTrials, columns: Sequence[str]) -> bool:
    return all(one.setup[column] == other.setup[column] for column in columns)


def setup_of(rows: pd.DataFrame) -> Setup:
    """Where the rows have several values for a column, they are joined by `+`."""
    columns = (column for columns in _PARTS.values() for column in columns)
    return {column: "+".join(sorted(set(rows[column].unique()) - {""})) for column in columns}


def changed_parts(one: Setup, other: Setup) -> list[str]:
    """The parts in which two set-ups are known to differ."""
    changed = []
    for part, columns in _PARTS.items():
        known = [column for column in columns if one.get(column) and other.get(column)]
        if part == "skills":
            known.append("skills")  # an empty cell is not unknown here: it means no skill
        if known and one.get(known[0], "") != other.get(known[0], ""):
            changed.append(part)
    if "model" in changed or "engine" in changed:  # the pin's hash covers those too
        return [part for part in changed if part != "model settings"]
    return changed


def what_differs(one: pd.DataFrame, other: pd.DataFrame) -> tuple[str, ...]:
    """The `changed_parts` between two sets of rows, and "tasks" if those differ as well."""
    parts = changed_parts(setup_of(one), setup_of(other))
    return tuple(parts) if tasks_in(one) == tasks_in(other) else (*parts, "tasks")


def tasks_in(rows: pd.DataFrame) -> set[tuple[str, ...]]:
    return set(rows[TASK].itertuples(index=False, name=None))
