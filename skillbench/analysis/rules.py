"""How often each arm followed each rule, and whether a skill is the cause."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import pandas as pd

from skillbench.analysis.arms import TASK, ArmTrials, Match
from skillbench.analysis.behaviour import json_cells
from skillbench.analysis.doubts import is_error
from skillbench.analysis.metrics import SCORE, MetricPair, PairedTasks, compare_pairs
from skillbench.analysis.statistics import MIN_CLUSTERS
from skillbench.analysis.verdicts import NO_LARGE_GAIN, interval_text
from skillbench.text import count

USUALLY, SELDOM = 0.9, 0.1  # shares of the trials to which a rule applied

RuleVerdict = Literal[
    "caused",
    "followed more",
    "followed less",
    "followed anyway",
    "ignored",
    "no difference",
    "can't tell yet",
    "unknown",
    "never applied",
]
EFFECTS = ("caused", "followed more", "followed less")


@dataclass(frozen=True)
class RuleSummary:
    """One arm's trials under one rule."""

    rule: str
    arm: str
    followed: int
    applied: int  # those that followed it or broke it
    unknown: int

    @property
    def share(self) -> float:
        return self.followed / self.applied

    @property
    def tally(self) -> str:
        if self.applied:
            return f"{self.followed:,} of {self.applied:,}"
        return "unknown" if self.unknown else "never applied"


@dataclass(frozen=True, kw_only=True)
class RulePair(MetricPair):
    """`arm` against another, in points of the share of trials that followed a rule."""

    rule: str
    verdict: RuleVerdict
    summary: str


class RuleTrials:
    """An arm's trials under one version of a rule."""

    def __init__(self, rule: str, version: str, arm: ArmTrials) -> None:
        self.rule, self.arm = rule, arm
        has_version = json_cells(arm.trials["rules"]).map(lambda own: own.get(rule) == version)
        self.rows = arm.trials[has_version.astype(bool)]

    @cached_property
    def results(self) -> "pd.Series[str]":
        """For each of the `rows`: followed, broken, unknown, or empty if the rule didn't apply."""

        def result(checks: Mapping[str, object]) -> str:
            if not isinstance(passed := checks.get(self.rule), bool):
                return "unknown" if self.rule in checks else ""
            return "followed" if passed else "broken"

        return json_cells(self.rows["checks"]).map(result).mask(is_error(self.rows), "")

    def tasks_applied(self, among: pd.Index) -> int:
        rows = self.rows[self.results.isin(["followed", "broken"])]
        return len(among.intersection(pd.MultiIndex.from_frame(rows[TASK])))

    def summary(self, tasks: pd.Index | None = None) -> RuleSummary:
        results = self.results
        if tasks is not None:
            results = results[pd.MultiIndex.from_frame(self.rows[TASK]).isin(tasks)]
        followed, broken, unknown = (
            int((results == result).sum()) for result in ("followed", "broken", "unknown")
        )
        return RuleSummary(self.rule, self.arm.label, followed, followed + broken, unknown)

    def as_scores(self) -> ArmTrials:
        """The arm as if following the rule scored 100, so that it is tested as a score is."""
        results = self.results
        outcomes = results.map({"followed": "passed", "broken": "failed"})
        rows = self.rows.assign(
            outcome=outcomes.mask(is_error(self.rows), "error"),
            score=results.map({"followed": 100.0, "broken": 0.0}),
            judge_check="",
        )
        return replace(self.arm, rows=rows.dropna(subset="outcome").reset_index(drop=True))


def rule_versions(rows: pd.DataFrame) -> dict[str, str]:
    """Each rule's version in the latest run that had it."""
    cells = rows[["run", "rules"]].drop_duplicates().sort_values("run", kind="stable")["rules"]
    return {rule: str(version) for own in json_cells(cells) for rule, version in own.items()}


def rule_summaries(arms: Sequence[ArmTrials], versions: Mapping[str, str]) -> list[RuleSummary]:
    trials = (RuleTrials(*rule, arm) for rule in versions.items() for arm in arms)
    return [own.summary() for own in trials if len(own.rows)]


def unchecked_trials(arms: Sequence[ArmTrials], versions: Mapping[str, str]) -> Iterator[str]:
    """A warning for the trials that some rule, as it now is, never saw."""
    missed = {
        rule: sum(len(arm.trials) - len(RuleTrials(rule, version, arm).rows) for arm in arms)
        for rule, version in versions.items()
    }
    if most := max(missed.values(), default=0):
        yield (
            f"{count(most, 'trial')} had other rules, or none, and so may not count towards these. "
            "`skillbench regrade CSV` applies today's."
        )


def rule_verdicts(matches: Sequence[Match], versions: Mapping[str, str]) -> list[RulePair]:
    """One for each rule and match, corrected together."""
    sides = [
        (RuleTrials(*rule, arm), RuleTrials(*rule, base))
        for rule in versions.items()
        for arm, base in matches
    ]
    sides = [(arm, base) for arm, base in sides if len(arm.rows) and len(base.rows)]
    paired = [PairedTasks(SCORE, arm.as_scores(), base.as_scores()) for arm, base in sides]
    # A rule on which too few tasks differ can't give a false verdict, so costs the rest nothing.
    family = [each for each in paired if each.differing_clusters >= MIN_CLUSTERS]
    corrected = dict(zip(family, compare_pairs(family), strict=True))
    figures = [corrected.get(each) or compare_pairs([each])[0] for each in paired]
    # To be the cause, a skill must beat its placebo as well as `none`.
    doubtful = {
        (arm.rule, arm.arm.label)
        for (arm, base), own in zip(sides, figures, strict=True)
        if _is_control(base.arm, arm.arm) and (own.low or 0) <= 0
    }
    return [
        _verdict(arm, base, own, may_cause=(arm.rule, arm.arm.label) not in doubtful)
        for (arm, base), own in zip(sides, figures, strict=True)
    ]


def _is_control(base: ArmTrials, arm: ArmTrials) -> bool:
    """Whether `arm` has a real skill, and `base` has none or its placebo."""
    is_placebo = base.first("variant_of") == arm.setup["skills"] != "" and not base.first("ablated")
    return (
        arm.has_skill and not arm.first("variant_of") and (base.is_control_for(arm) or is_placebo)
    )


def _verdict(arm: RuleTrials, base: RuleTrials, figures: MetricPair, may_cause: bool) -> RulePair:
    shared = arm.arm.by_task.index.intersection(base.arm.by_task.index)
    now, was = arm.summary(shared), base.summary(shared)
    verdict = _choose(arm.arm, base.arm, now, was, figures, may_cause)
    if verdict in ("unknown", "never applied"):
        why = ", since the trials can't show it" if verdict == "unknown" else ""
        summary = f'"{arm.rule}": {verdict}{why}.'
    else:
        words = f"{now.arm} causes it" if verdict == "caused" else verdict
        tallies = f"Followed in {now.tally}" if now.applied else now.tally.capitalize()
        tallies += f" with {now.arm}, and {'in ' * bool(was.applied)}{was.tally} with {was.arm}"
        if figures.difference is not None:
            interval = interval_text(figures.low, figures.high, 0)
            is_part = figures.tasks < max(arm.tasks_applied(shared), base.tasks_applied(shared))
            where = f" on the {count(figures.tasks, 'task')} where both applied" * is_part
            tallies += f" ({figures.difference:+z.0f} points{where}, 95% interval {interval})"
        summary = f'"{arm.rule}": {words}. {tallies}.'
        if verdict not in (*EFFECTS, "followed anyway") and (
            unread := _trials_with_no_skill(arm.arm)
        ):
            summary += f" No skill was loaded in {count(unread, 'trial')}."
    return RulePair(**vars(figures), rule=arm.rule, verdict=verdict, summary=summary)


def _trials_with_no_skill(arm: ArmTrials) -> int:
    return int(((arm.scored["skill_in"] == "catalog") & (arm.scored["skills_loaded"] == "")).sum())


def _choose(
    arm: ArmTrials,
    base: ArmTrials,
    now: RuleSummary,
    was: RuleSummary,
    figures: MetricPair,
    may_cause: bool,
) -> RuleVerdict:
    if not (now.applied or was.applied):
        return "unknown" if now.unknown or was.unknown else "never applied"
    low, high = figures.low, figures.high
    if low is None or high is None:
        return "can't tell yet"
    if low > 0:
        return "caused" if may_cause and _is_control(base, arm) else "followed more"
    if high < 0:
        return "followed less"
    if _is_control(base, arm) and base.is_control_for(arm) and figures.clusters >= MIN_CLUSTERS:
        if min(now.share, was.share) >= USUALLY:
            return "followed anyway"
        if now.share <= SELDOM and 2 * _trials_with_no_skill(arm) < len(arm.scored):
            return "ignored"
    return "no difference" if max(-low, high) < NO_LARGE_GAIN else "can't tell yet"
