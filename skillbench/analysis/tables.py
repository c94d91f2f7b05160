"""A comparison as tables of text, for the terminal and the report to lay out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skillbench.analysis.compare import Comparison
from skillbench.text import count

MAX_MOVES = 20


@dataclass(frozen=True)
class Table:
    title: str
    labels: Sequence[str]  # the first columns, which hold text
    figures: Sequence[str]
    rows: Sequence[Sequence[str]]
    footnote: str = ""


def figure(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def tables_of(comparison: Comparison) -> list[Table]:
    tables = [_arms(comparison), *_pairs(comparison), *_costs(comparison), *_behaviour(comparison)]
    return [table for table in tables if table.rows]


def _arms(comparison: Comparison) -> Table:
    arms, k = comparison.arms, comparison.arms[0].k
    columns = {"tasks": [str(arm.tasks or arm.fix_bits_tasks) for arm in arms]}
    if is_graded := any(arm.trials for arm in arms):
        columns["score"] = [figure(arm.score, ".1f") for arm in arms]
        columns["pass rate"] = [figure(arm.pass_rate, ".0%") for arm in arms]
    if any(arm.fix_bits_tasks for arm in arms):
        columns["fix_bits (proxy)"] = [figure(arm.fix_bits, ".3f") for arm in arms]
    if is_graded and k > 1:
        columns[f"pass@{k}"] = [figure(arm.pass_at_k, ".0%") for arm in arms]
        columns[f"pass^{k}"] = [figure(arm.pass_hat_k, ".0%") for arm in arms]
    if is_graded:
        columns["errors"] = [str(arm.errors) for arm in arms]
    rows = zip((arm.arm for arm in arms), *columns.values(), strict=True)
    return Table("Arms", ["arm"], list(columns), list(rows))


def _corrected(pairs: int) -> str:
    return f"p is corrected for the {pairs} pairs." if pairs > 1 else ""


def _pairs(comparison: Comparison) -> Iterator[Table]:
    yield Table(
        "Paired by task",
        ["arm", "against"],
        ["difference", "95% interval", "win/loss/tie", "p", "detectable"],
        [
            [
                *(p.arm, p.against, figure(p.difference, "+.1f")),
                f"{figure(p.low, '+.0f')} to {figure(p.high, '+.0f')}",
                *(f"{p.wins}/{p.losses}/{p.ties}", f"{p.p_adjusted:.2g}"),
                "nothing" if p.detectable is None else f"{p.detectable:.0f}",
            ]
            for p in comparison.pairs
        ],
        _corrected(len(comparison.pairs)),
    )
    yield Table(
        "A proxy, paired by task: fix_bits, where lower is better",
        ["arm", "against"],
        ["difference", "95% interval", "win/loss/tie", "p"],
        [
            [
                *(p.arm, p.against, f"{p.difference:+.3f}"),
                "-" if p.low is None else f"{p.low:+.3f} to {p.high:+.3f}",
                *(f"{p.wins}/{p.losses}/{p.ties}", f"{p.p_adjusted:.2g}"),
            ]
            for p in comparison.fix_bits
        ],
        _corrected(len(comparison.fix_bits)),
    )
    yield Table(
        "What each skill is worth to its set",
        ["set", "skill", "standing"],
        ["points", "95% interval"],
        [
            [w.arm, w.skill, w.standing, f"{w.points:+.1f}", f"{w.low:+.0f} to {w.high:+.0f}"]
            for w in comparison.ablation
        ],
    )


def _costs(comparison: Comparison) -> Iterator[Table]:
    is_priced = any(arm.cost_per_solved is not None for arm in comparison.arms)
    yield Table(
        "Costs, for a trial and for a solved task",
        ["arm"],
        ["tokens in", "tokens out", "seconds", "tokens/solved", "seconds/solved"]
        + ["money/solved"] * is_priced,
        [
            [
                *(a.arm, figure(a.prompt_tokens, ",.0f"), figure(a.output_tokens, ",.0f")),
                *(figure(a.seconds, ",.1f"), figure(a.tokens_per_solved, ",.0f")),
                figure(a.seconds_per_solved, ",.1f"),
                *[figure(a.cost_per_solved, ".3g")] * is_priced,
            ]
            for a in comparison.arms
            if a.seconds or a.output_tokens
        ],
    )


def _behaviour(comparison: Comparison) -> Iterator[Table]:
    yield Table(
        "Failure modes",
        ["arm", "trials"],
        [],
        [
            [arm.arm, ", ".join(f"{mode} {times}" for mode, times in arm.failure_modes.items())]
            for arm in comparison.arms
            if arm.failure_modes
        ],
    )
    yield Table(
        "Skills loaded from the catalog",
        ["arm", "skill"],
        ["loaded", "in its own tasks"],
        [
            [
                *(p.arm, p.skill, f"{p.loaded} of {p.trials}"),
                f"{p.loaded_where_meant} of {p.trials_where_meant}"
                if p.trials_where_meant
                else "-",
            ]
            for p in comparison.pickups
        ],
    )
    yield Table(
        "Tool sequences that changed most",
        ["arm", "against", "tools"],
        ["was", "now"],
        [
            [pair.arm, pair.against, habit.tools, f"{habit.was:.0%}", f"{habit.now:.0%}"]
            for pair in comparison.pairs
            for habit in pair.habits
        ],
    )
    moves = sorted(comparison.moves, key=lambda move: -abs(move.now - move.was))
    more = len(moves[MAX_MOVES:])
    yield Table(
        "Checks that moved",
        ["arm", "against", "task", "check"],
        ["was", "now"],
        [
            [m.arm, m.against, m.task_id, m.check, f"{m.was:.0%}", f"{m.now:.0%}"]
            for m in moves[:MAX_MOVES]
        ],
        f"{count(more, 'more check')} moved. `compare --json` lists them." if more else "",
    )
