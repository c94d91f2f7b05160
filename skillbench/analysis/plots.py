"""`plot`: a comparison as a matplotlib figure."""

import io
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, Literal

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from skillbench.analysis.cells import GRADED
from skillbench.analysis.compare import Comparison
from skillbench.analysis.copies import trial_numbers
from skillbench.analysis.fix_bits import BitsPair
from skillbench.analysis.grouping import IDENTITY
from skillbench.analysis.pairing import Pair
from skillbench.errors import SkillbenchError
from skillbench.text import one_line

Kind = Literal["differences", "fix_bits", "tokens", "seconds", "grid", "history"]

MAX_GRID_TASKS = 100
VERDICT_COLOURS = {"helps": "#1a7f37", "hurts": "#cf222e", "costs more for no gain": "#9a6700"}
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_MARKERS = "osD^vPX"
_GREY, _BLUE = "#57606a", "#0969da"


def plot(comparison: Comparison, kind: Kind = "differences") -> Figure:
    """Differences in score or `fix_bits`, score against a cost, a grid, or the history."""
    if kind not in _DRAW:
        raise SkillbenchError(f"There is no plot {kind!r}. There are: {', '.join(_DRAW)}.")
    with matplotlib.rc_context(_STYLE):
        figure = _Shown(figsize=(5, 3.2), layout="constrained")
        _DRAW[kind](figure.subplots(), comparison)
    return figure


class _Shown(Figure):
    """A notebook shows it, though pyplot was never started."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=120)
        return image.getvalue()


def _label(text: object) -> str:
    return one_line(str(text), 48)


def _resize(axes: Axes, width: float, height: float) -> None:
    assert isinstance(axes.figure, Figure)
    axes.figure.set_size_inches(width, height)


def _legend(axes: Axes, names: list[str]) -> None:
    """Names are passed on, since matplotlib would hide one that starts with an underscore."""
    if names:
        _resize(axes, 5, 3 + 0.2 * len(names))
        axes.figure.legend(
            axes.lines,
            list(map(_label, names)),
            loc="outside lower left",
            frameon=False,
            fontsize=9,
        )
    axes.set(ylim=(-4, 104), ylabel="score")


def _differences(axes: Axes, comparison: Comparison) -> None:
    pairs = [pair for pair in comparison.pairs if pair.difference is not None]
    _intervals(axes, pairs, [VERDICT_COLOURS.get(pair.verdict, _GREY) for pair in pairs])
    axes.set_xlabel("difference in score, with its 95% interval")


def _fix_bits(axes: Axes, comparison: Comparison) -> None:
    """Red and green are kept for verdicts."""
    pairs = comparison.fix_bits
    _intervals(axes, pairs, [_GREY if p.direction == "can't tell yet" else _BLUE for p in pairs])
    axes.set_xlabel("difference in fix_bits, with its 95% interval; lower is better")


def _intervals(axes: Axes, pairs: Sequence[Pair | BitsPair], colours: list[str]) -> None:
    for row, (pair, colour) in enumerate(zip(pairs, colours, strict=True)):
        axes.plot([pair.low or 0, pair.high or 0], [row, row], color=colour, linewidth=2)
        axes.plot(pair.difference or 0, row, "o", color=colour)
    axes.axvline(0, color="#8c959f", linewidth=1)
    axes.set_yticks(
        range(len(pairs)), [f"{_label(p.arm)}\nagainst {_label(p.against)}" for p in pairs]
    )
    axes.set_ylim(len(pairs) - 0.5, -0.51)
    _resize(axes, 7.5, 1.2 + 0.5 * len(pairs))


def _against(cost: Literal["tokens", "seconds"]) -> Callable[[Axes, Comparison], None]:
    def draw(axes: Axes, comparison: Comparison) -> None:
        names, most = list[str](), 0.0
        for group, marker in zip(comparison._groups, cycle(_MARKERS)):
            spent, score = group.by_task[[cost, "score"]].mean()
            if pd.notna(spent):
                axes.plot(spent, score, marker, markersize=8, alpha=0.85)
                names, most = [*names, group.label], max(most, spent)
        axes.set(xlim=(0, most * 1.1 or 1), xlabel=f"{cost} for a trial")
        _legend(axes, names)

    return draw


def grid(comparison: Comparison) -> pd.DataFrame:
    """Mean scores, by task and arm. The tasks on which the arms differ most come first."""
    scores = {g.label: g.by_task["score"].groupby("task_id").mean() for g in comparison._groups}
    tasks = sorted(
        {task for group in comparison._groups for task in group.trials["task_id"].unique()}
    )
    table = pd.DataFrame(scores).reindex(tasks)
    spread = (table.min(axis=1) - table.max(axis=1)).fillna(0)
    return table.loc[spread.sort_values(kind="stable").index]


def _grid(axes: Axes, comparison: Comparison) -> None:
    table = grid(comparison).head(MAX_GRID_TASKS)
    image = axes.imshow(table, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    axes.set_xticks(
        range(table.shape[1]), list(map(_label, table.columns)), rotation=40, ha="right"
    )
    axes.set_yticks(range(len(table)), list(map(_label, table.index)))
    axes.figure.colorbar(image, label="score")
    _resize(axes, 4.5 + 0.4 * table.shape[1], 2.5 + 0.22 * len(table))


def history(comparison: Comparison) -> dict[str, pd.DataFrame]:
    """Each arm's `time` and `score` on its newest run's tasks, in the runs that have them all."""
    trials, lines = _as_first_run(comparison), {}
    trials = trials.assign(bare=trials["arm"].where(trials["agent_sha256"] == "", ""))
    for key, own in trials.dropna(subset="started_at").groupby([*IDENTITY, "bare"], sort=False):
        times = own[own["is_new"]].groupby(["file", "run"])["started_at"].min().sort_values()
        if len(times) < 2:
            continue
        scores = own.pivot_table("score", ["file", "run"], "task_id").reindex(times.index)
        scores = scores.loc[:, scores.iloc[-1].notna()].dropna()
        if len(scores) > 1:
            model, agent, skills, bare = map(str, key)
            name = bare or "/".join(filter(None, [model, agent, skills or "none"]))
            lines[name] = pd.DataFrame({"time": times[scores.index], "score": scores.mean(axis=1)})
    return lines


def _as_first_run(comparison: Comparison) -> pd.DataFrame:
    """The scored rows, with each trial's latest score. Only where it first appears `is_new`."""
    rows = pd.concat([group.rows for group in comparison._groups], ignore_index=True)
    rows = rows[rows["outcome"].isin(GRADED)]
    trial = trial_numbers(rows)
    latest = rows.loc[trial.index, "score"].groupby(trial).transform("last")
    return rows.assign(score=latest, is_new=~trial.duplicated())


def _history(axes: Axes, comparison: Comparison) -> None:
    lines = history(comparison)
    for line, marker in zip(lines.values(), cycle(_MARKERS)):
        axes.plot(line["time"], line["score"], marker=marker, alpha=0.85)
    if lines:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_xlabel("start of the run, in UTC" if lines else "no arm has two dated runs")
    _legend(axes, list(lines))


_DRAW = {
    "differences": _differences,
    "fix_bits": _fix_bits,
    "tokens": _against("tokens"),
    "seconds": _against("seconds"),
    "grid": _grid,
    "history": _history,
}
