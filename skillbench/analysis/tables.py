"""A comparison as tables of text, for the terminal and the report to lay out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skillbench.analysis.ablation import SkillContribution
from skillbench.analysis.behaviour import CheckChange, Pickup
from skillbench.analysis.compare import ArmSummary, Comparison
from skillbench.analysis.costs import CostPair
from skillbench.analysis.origins import OriginPair, OriginSummary
from skillbench.analysis.rules import RulePair, RuleSummary
from skillbench.analysis.verdicts import BitsPair, Pair, interval_text
from skillbench.text import count

MAX_CHECKS = 20

Columns = Mapping[str, Sequence[str]]  # the cells under each heading


@dataclass(frozen=True)
class Table:
    title: str
    labels: Sequence[str]  # the headings of the first columns, which hold text
    figures: Sequence[str]  # those of the rest, which hold numbers
    rows: Sequence[Sequence[str]]  # a first cell that starts with spaces is indented
    footnote: str = ""


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def tables_of(comparison: Comparison) -> list[Table]:
    pairs, bits = comparison.pairs, comparison.fix_bits
    detectable = ["nothing" if p.detectable is None else f"{p.detectable:.0f}" for p in pairs]
    tables = [
        _arms(comparison.arms),
        _pairs("Paired by task", pairs, "+z.1f", 0, detectable=detectable),
        _arms_by_origin(comparison.arms_by_origin),
        _pairs_by_origin(comparison.pairs_by_origin),
        _pairs("A proxy, paired by task: fix_bits, where lower is better", bits, "+z.3f", 3),
        _rules(comparison.rules),
        _rule_pairs(comparison.rule_pairs),
        ablation_table(comparison.ablation),
        _costs(comparison.arms),
        _cost_pairs(comparison.costs),
        _failure_modes(comparison.arms),
        _pickups(comparison.pickups),
        _tool_sequences(pairs),
        _checks(comparison.moves),
    ]
    return [table for table in tables if table.rows]


def _table(title: str, labels: Columns, figures: Columns, footnote: str = "") -> Table:
    rows = list(zip(*labels.values(), *figures.values(), strict=True))
    return Table(title, list(labels), list(figures), rows, footnote)


def _arms(arms: list[ArmSummary]) -> Table:
    k, is_graded = arms[0].k, any(arm.trials for arm in arms)
    figures = {"tasks": [str(arm.tasks or arm.fix_bits_tasks) for arm in arms]}
    if is_graded:
        figures["score"] = [figure(arm.score, ".1f") for arm in arms]
        figures["pass rate"] = [figure(arm.pass_rate, ".0%") for arm in arms]
    if any(arm.fix_bits_tasks for arm in arms):
        figures["fix_bits (proxy)"] = [figure(arm.fix_bits, ".3f") for arm in arms]
    if is_graded and k > 1:
        figures[f"pass@{k}"] = [figure(arm.pass_at_k, ".0%") for arm in arms]
        figures[f"pass^{k}"] = [figure(arm.pass_hat_k, ".0%") for arm in arms]
    if is_graded:
        figures["errors"] = [str(arm.errors) for arm in arms]
    if any(arm.suspect_passes for arm in arms):
        figures["suspect passes"] = [str(arm.suspect_passes) for arm in arms]
    return _table("Arms", {"arm": [arm.arm for arm in arms]}, figures)


def _pairs(
    title: str, pairs: Sequence[Pair | BitsPair], style: str, end_digits: int, **more: Sequence[str]
) -> Table:
    labels = {"arm": [p.arm for p in pairs], "against": [p.against for p in pairs]}
    figures = {
        "difference": [figure(p.difference, style) for p in pairs],
        "95% interval": [interval_text(p.low, p.high, end_digits) for p in pairs],
        "win/loss/tie": [f"{p.wins}/{p.losses}/{p.ties}" for p in pairs],
        "p": [f"{p.p_adjusted:.2g}" for p in pairs],
    }
    footnote = f"p is corrected for the {len(pairs)} pairs." if len(pairs) > 1 else ""
    return _table(title, labels, {**figures, **more}, footnote)


def _arms_by_origin(parts: list[OriginSummary]) -> Table:
    rows = [[p.arm, p.origin, str(p.tasks), f"{p.score:.1f}", f"{p.pass_rate:.0%}"] for p in parts]
    return Table("Arms, by origin", ["arm", "origin"], ["tasks", "score", "pass rate"], rows)


def _pairs_by_origin(parts: list[OriginPair]) -> Table:
    rows = [[p.arm, p.against, p.origin, str(p.tasks), f"{p.difference:+z.1f}"] for p in parts]
    return Table("Pairs, by origin", ["arm", "against", "origin"], ["tasks", "difference"], rows)


def _rules(rules: list[RuleSummary]) -> Table:
    rows = [[r.rule, r.arm, r.tally, str(r.unknown)] for r in rules]
    return Table("Rules", ["rule", "arm"], ["followed in", "unknown"], rows)


def _rule_pairs(pairs: list[RulePair]) -> Table:
    labels = {
        name: [getattr(p, name) for p in pairs] for name in ("rule", "arm", "against", "verdict")
    }
    figures = {
        "points": [figure(p.difference, "+z.0f") for p in pairs],
        "95% interval": [interval_text(p.low, p.high, 0) for p in pairs],
        "p": [f"{p.p_adjusted:.2g}" for p in pairs],
    }
    return _table("Rules, paired by task", labels, figures, "p is corrected for all of these.")


def ablation_table(parts: list[SkillContribution]) -> Table:
    labels = {"in": [p.arm for p in parts], "part": [p.skill for p in parts]}
    figures = {}
    if any(p.points is not None for p in parts):
        labels["standing"] = [p.summary for p in parts]
        figures["points"] = [figure(p.points, "+z.1f") for p in parts]
        figures["95% interval"] = [interval_text(p.low, p.high, 0) for p in parts]
    if any(p.fix_bits is not None for p in parts):
        figures["fix_bits"] = [figure(p.fix_bits, "+z.3f") for p in parts]
    if any(p.tokens is not None for p in parts):
        figures["tokens"] = [figure(p.tokens, "+,.0f") for p in parts]
    return _table("What each part adds, the most useful first", labels, figures)


def _cost_pairs(pairs: list[CostPair]) -> Table:
    labels = {
        name: [getattr(p, name) for p in pairs] for name in ("arm", "against", "cost", "verdict")
    }
    figures = {
        "growth": [f"{p.growth:+z.0%}" for p in pairs],
        "a trial": [figure(p.difference, f"+,.{p.digits}f") for p in pairs],
        "95% interval": [interval_text(p.low, p.high, p.digits) for p in pairs],
    }
    return _table("Costs, paired by task", labels, figures)


def _costs(all_arms: list[ArmSummary]) -> Table:
    arms = [arm for arm in all_arms if arm.seconds or arm.output_tokens]
    figures = {
        "tokens in": [figure(arm.prompt_tokens, ",.0f") for arm in arms],
        "tokens out": [figure(arm.output_tokens, ",.0f") for arm in arms],
        "seconds": [figure(arm.seconds, ",.1f") for arm in arms],
        "tokens/solved": [figure(arm.tokens_per_solved, ",.0f") for arm in arms],
        "seconds/solved": [figure(arm.seconds_per_solved, ",.1f") for arm in arms],
    }
    if any(arm.cost_per_solved is not None for arm in all_arms):
        figures["money/solved"] = [figure(arm.cost_per_solved, ".3g") for arm in arms]
    title = "Costs, for a trial and for a solved task"
    return _table(title, {"arm": [arm.arm for arm in arms]}, figures)


def _failure_modes(arms: list[ArmSummary]) -> Table:
    rows = [
        [arm.arm, ", ".join(f"{mode} {times}" for mode, times in arm.failure_modes.items())]
        for arm in arms
        if arm.failure_modes
    ]
    return Table("Failure modes", ["arm", "trials"], [], rows)


def _pickups(pickups: list[Pickup]) -> Table:
    rows = []
    for p in pickups:
        meant = f"{p.loaded_where_meant} of {p.trials_where_meant}" if p.trials_where_meant else "-"
        rows.append([p.arm, p.skill, f"{p.loaded} of {p.trials}", meant])
    title = "Skills loaded from the catalog"
    return Table(title, ["arm", "skill"], ["loaded", "in its own tasks"], rows)


def _tool_sequences(pairs: list[Pair]) -> Table:
    rows = [
        [pair.arm, pair.against, change.tools, f"{change.was:.0%}", f"{change.now:.0%}"]
        for pair in pairs
        for change in pair.habits
    ]
    title = "Tool sequences that changed most"
    return Table(title, ["arm", "against", "tools"], ["was", "now"], rows)


def _checks(changes: list[CheckChange]) -> Table:
    largest = sorted(changes, key=lambda change: -abs(change.now - change.was))[:MAX_CHECKS]
    rows = [[c.arm, c.against, c.task_id, c.check, f"{c.was:.0%}", f"{c.now:.0%}"] for c in largest]
    more = len(changes) - len(largest)
    footnote = f"{count(more, 'more check')} moved. `compare --json` lists them." if more else ""
    labels = ["arm", "against", "task", "check"]
    return Table("Checks that moved", labels, ["was", "now"], rows, footnote)
