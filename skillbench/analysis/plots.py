"""`plot`: a comparison as a matplotlib figure."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, Literal

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from skillbench.analysis.arms import IDENTITY
from skillbench.analysis.compare import Comparison
from skillbench.analysis.load import GRADED, trial_numbers
from skillbench.analysis.metrics import SCORE, PairedTasks
from skillbench.analysis.mix import plural
from skillbench.analysis.origins import origin_by_task
from skillbench.analysis.verdicts import BitsPair, Pair
from skillbench.errors import SkillbenchError
from skillbench.text import one_line

Kind = Literal["differences", "changes", "fix_bits", "tokens", "seconds", "grid", "history"]

MAX_GRID_TASKS = 100
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_MARKERS = "osD^vPX"
_VERDICT_COLOURS = {"helps": "#1a7f37", "hurts": "#cf222e", "costs more for no gain": "#9a6700"}
_GREY, _BLUE = "#57606a", "#0969da"
_ORIGIN_COLOURS = (_BLUE, "#e16f24", "#8250df")


class _NotebookFigure(Figure):
    """A figure that a notebook can show without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=120)
        return image.getvalue()


def plot(comparison: Comparison, kind: Kind = "differences") -> Figure:
    """Differences in score or `fix_bits`, tasks' changes, score against a cost, a grid, history."""
    if kind not in _DRAW:
        raise SkillbenchError(f"There is no plot {kind!r}. There are: {', '.join(_DRAW)}.")
    with matplotlib.rc_context(_STYLE):
        figure = _NotebookFigure(figsize=(5, 3.2), layout="constrained")
        _DRAW[kind](figure.subplots(), comparison)
    return figure


def grid(comparison: Comparison) -> pd.DataFrame:
    """Mean scores, by task and arm. The tasks on which the arms differ most come first."""
    arms = comparison._trials
    scores = {arm.label: arm.by_task["score"].groupby("task_id").mean() for arm in arms}
    tasks = sorted({task for arm in arms for task in arm.trials["task_id"].unique()})
    table = pd.DataFrame(scores).reindex(tasks)
    spread = (table.max(axis=1) - table.min(axis=1)).fillna(0)
    return table.loc[spread.sort_values(ascending=False, kind="stable").index]


def clearest_pair(comparison: Comparison) -> Pair | None:
    pairs = (pair for pair in comparison.pairs if pair.difference is not None)
    return min(pairs, key=lambda pair: pair.p_value, default=None)


def history(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """Each arm's `time` and `score` on its newest run's tasks, in the runs that have them all.

    A trial has its latest score, and a run of nothing but copies adds no point.
    """
    rows = pd.concat([arm.rows for arm in comparison._trials], ignore_index=True)
    rows = rows[rows["outcome"].isin(GRADED)]
    trial = trial_numbers(rows)
    rows = rows.assign(
        score=rows.loc[trial.index, "score"].groupby(trial).transform("last"),
        is_original=~trial.duplicated(),
        name=rows["arm"].where(rows["agent_sha256"] == "", ""),  # all that a bare CSV has
    )
    lines = {}
    for key, own in rows.dropna(subset="started_at").groupby([*IDENTITY, "name"], sort=False):
        times = own[own["is_original"]].groupby(["file", "run"])["started_at"].min().sort_values()
        if len(times) < 2:
            continue
        scores = own.pivot_table("score", ["file", "run"], "task_id").reindex(times.index)
        scores = scores.loc[:, scores.iloc[-1].notna()].dropna()
        if len(scores) > 1:
            model, agent, skills, name = map(str, key)
            name = name or "/".join(filter(None, [model, agent, skills or "none"]))
            lines[name] = pd.DataFrame({"time": times[scores.index], "score": scores.mean(axis=1)})
    return lines


def _draw_differences(axes: Axes, comparison: Comparison) -> None:
    pairs = [pair for pair in comparison.pairs if pair.difference is not None]
    _draw_intervals(axes, pairs, [_VERDICT_COLOURS.get(pair.verdict, _GREY) for pair in pairs])
    axes.set_xlabel("difference in score, with its 95% interval")


def _draw_changes(axes: Axes, comparison: Comparison) -> None:
    """Each task's change in score, in the `clearest_pair`."""
    axes.axhline(0, color="#8c959f", linewidth=1)
    axes.set(xticks=[], ylim=(-105, 105), ylabel="change in score")
    axes.spines["bottom"].set_visible(False)
    _resize(axes, 6, 2.9)
    if not (pair := clearest_pair(comparison)):
        axes.set_xlabel("no two arms are paired")
        return
    arms = {arm.label: arm for arm in comparison._trials}
    changes = PairedTasks(SCORE, arms[pair.arm], arms[pair.against]).changes.sort_values()
    origins = changes.index.get_level_values("task_id").map(origin_by_task(comparison._trials))
    tasks = pd.DataFrame({"change": changes.to_numpy(), "origin": origins})
    colours = dict(zip(tasks["origin"].value_counts().index, cycle(_ORIGIN_COLOURS)))
    for origin, colour in colours.items():
        own = tasks.loc[tasks["origin"] == origin, "change"]
        axes.vlines(own.index, 0, own, color=colour, linewidth=1.5, alpha=0.6)
        axes.plot(own, "o", color=colour, markersize=3, label=plural(origin))
    if len(colours) > 1:
        axes.legend(loc="upper left", frameon=False, markerscale=2)
    axes.set_title(f"{_label(pair.arm)} against {_label(pair.against)}", fontsize=11)
    axes.set_xlabel(f"tasks: {pair.losses} worse, {pair.ties} level, {pair.wins} better")


def _draw_fix_bits(axes: Axes, comparison: Comparison) -> None:
    """In blue, since red and green are kept for verdicts on scores."""
    colours = [_GREY if p.direction == "can't tell yet" else _BLUE for p in comparison.fix_bits]
    _draw_intervals(axes, comparison.fix_bits, colours)
    axes.set_xlabel("difference in fix_bits, with its 95% interval; lower is better")


def _draw_intervals(axes: Axes, pairs: Sequence[Pair | BitsPair], colours: list[str]) -> None:
    for row, (pair, colour) in enumerate(zip(pairs, colours, strict=True)):
        axes.plot([pair.low or 0, pair.high or 0], [row, row], color=colour, linewidth=2)
        axes.plot(pair.difference or 0, row, "o", color=colour)
    axes.axvline(0, color="#8c959f", linewidth=1)
    labels = [f"{_label(pair.arm)}\nagainst {_label(pair.against)}" for pair in pairs]
    axes.set_yticks(range(len(pairs)), labels)
    axes.set_ylim(len(pairs) - 0.5, -0.51)  # the limits must differ, even with no pairs
    _resize(axes, 7.5, 1.2 + 0.5 * len(pairs))


def _draw_cost(cost: str, axes: Axes, comparison: Comparison) -> None:
    costs = {}
    for arm, marker in zip(comparison._trials, cycle(_MARKERS)):
        spent, score = arm.by_task[[cost, "score"]].mean()
        if pd.notna(spent):
            axes.plot(spent, score, marker, markersize=8, alpha=0.85)
            costs[arm.label] = spent
    axes.set(xlim=(0, max(costs.values(), default=0) * 1.1 or 1), xlabel=f"{cost} for a trial")
    _label_scores(axes, list(costs))


def _draw_grid(axes: Axes, comparison: Comparison) -> None:
    table = grid(comparison).head(MAX_GRID_TASKS)
    tasks, arms = table.shape
    image = axes.imshow(table, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(range(arms), list(map(_label, table.columns)), rotation=40, ha="right")
    axes.set_yticks(range(tasks), list(map(_label, table.index)))
    axes.figure.colorbar(image, label="score")
    _resize(axes, 4.5 + 0.4 * arms, 2.5 + 0.22 * tasks)


def _draw_history(axes: Axes, comparison: Comparison) -> None:
    lines = history(comparison)
    for line, marker in zip(lines.values(), cycle(_MARKERS)):
        axes.plot(line["time"], line["score"], marker=marker, alpha=0.85)
    if lines:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_xlabel("start of the run, in UTC" if lines else "no arm has two dated runs")
    _label_scores(axes, list(lines))


def _label_scores(axes: Axes, arms: list[str]) -> None:
    """The score's axis, and a legend."""
    axes.set(ylim=(-4, 104), ylabel="score")
    if arms:
        _resize(axes, 5, 3 + 0.2 * len(arms))
        # Given here and not on the lines, where matplotlib hides those that start with `_`.
        labels = list(map(_label, arms))
        axes.figure.legend(axes.lines, labels, loc="outside lower left", frameon=False, fontsize=9)


def _label(text: object) -> str:
    return one_line(str(text), 48)


def _resize(axes: Axes, width: float, height: float) -> None:
    assert isinstance(axes.figure, Figure)
    axes.figure.set_size_inches(width, height)


_DRAW: dict[str, Callable[[Axes, Comparison], None]] = {
    "differences": _draw_differences,
    "changes": _draw_changes,
    "fix_bits": _draw_fix_bits,
    "tokens": partial(_draw_cost, "tokens"),
    "seconds": partial(_draw_cost, "seconds"),
    "grid": _draw_grid,
    "history": _draw_history,
}
