"""`report`: a comparison as one HTML file, with no script and nothing to fetch."""

import base64
import io
import logging
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

from skillbench.analysis import plots
from skillbench.analysis.compare import Comparison, compare
from skillbench.analysis.grouping import Group
from skillbench.analysis.load import Source
from skillbench.analysis.summary import Prices
from skillbench.analysis.tables import tables_of
from skillbench.analysis.traces import Section, sections
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import trace_path
from skillbench.storage import MB, write_bytes
from skillbench.tasks.trace import Trace
from skillbench.text import StrPath, clip, printable

log = logging.getLogger(__name__)

MAX_TASKS, MAX_TRIALS = 1_000, 5_000  # shown one by one
MAX_SECTION, MAX_TRACES = 20_000, 30 * MB  # characters


@dataclass(frozen=True)
class _Trial:
    title: str
    outcome: str
    detail: str
    sections: list[Section]


@explained()
def report(
    csvs: Source = "results",
    *,
    against: StrPath | None = None,
    k: int | None = None,
    prices: Prices | tuple[float, float] | None = None,
    traces: bool = True,
    out: StrPath = "report.html",
) -> Path:
    """Takes `compare`'s arguments, and returns the file's path. Traces quote your code."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise SkillbenchError("The report is a web page. Give --out a name that ends in .html.")
    comparison = compare(csvs, against=against, k=k, prices=prices)
    grid, groups = plots.grid(comparison), comparison._groups
    tasks = list(grid.index[:MAX_TASKS])
    trials, is_cut = _trials(groups, tasks, traces)
    kinds: list[plots.Kind] = [
        cost for cost in ("tokens", "seconds") if any(g.by_task[cost].any() for g in groups)
    ]
    kinds += ["history"] if plots.history(comparison) else []
    ends = (
        abs(end or 0) for pair in comparison.pairs for end in (pair.low, pair.high, pair.difference)
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    page = environment.get_template("report.html.jinja").render(
        comparison=comparison,
        tables=tables_of(comparison),
        reach=min(10 * (max(ends, default=0) // 10 + 1), 100),
        charts={kind: _chart(comparison, kind) for kind in kinds},
        grid={task: [None if pd.isna(x) else x for x in grid.loc[task]] for task in tasks},
        more_tasks=len(grid) - len(tasks),
        trials=trials,
        is_cut=is_cut,
        proxy_chart=comparison.fix_bits and _chart(comparison, "fix_bits"),
        setups={group.label: group.facts for group in groups},
        files=list(dict.fromkeys(Path(file).name for group in groups for file, _ in group.runs)),
    )
    write_bytes(Path(out), page.encode())
    if any(trial.sections for arms in trials.values() for own in arms.values() for trial in own):
        log.info("The report quotes your code. --no-traces makes one that doesn't.")
    return Path(out)


def _chart(comparison: Comparison, kind: plots.Kind) -> str:
    """As an image's address, from which no text can reach the page."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
    # The browser draws the text, so glyphs that matplotlib lacks don't matter.
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
        plots.plot(comparison, kind).savefig(
            svg := io.BytesIO(), format="svg", metadata={"Date": None}
        )
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _trials(
    groups: list[Group], tasks: list[str], with_traces: bool
) -> tuple[dict[str, dict[str, list[_Trial]]], bool]:
    """By task and arm, and whether the limits left any out."""
    found: dict[str, dict[str, list[_Trial]]] = {}
    rows = {group.label: group.trials.groupby("task_id").indices for group in groups}
    trials, room = 0, MAX_TRACES
    for task in tasks:
        for group in groups:
            own = found.setdefault(task, {}).setdefault(group.label, [])
            for row in group.trials.iloc[list(map(int, rows[group.label].get(task, [])))].to_dict(
                "records"
            ):
                if (trials := trials + 1) > MAX_TRIALS:
                    return found, True
                path = trace_path(Path(row["file"]), task, row["arm"], row["repeat"])
                parts = list(_sections(path)) if with_traces and room > 0 else []
                room -= sum(len(text) for _, text in parts)
                why = [
                    row["outcome"],
                    row["failure_mode"],
                    row["variant"] and f"as {row['variant']}",
                ]
                title = f"#{row['repeat']} {', '.join(filter(None, why))}"
                title += f" ({row['run'].partition('-')[0]})" if group.runs[1:] else ""
                own.append(_Trial(title, row["outcome"], row["detail"] * with_traces, parts))
    return found, room <= 0


def _sections(path: Path | None) -> Iterator[Section]:
    try:
        if path and path.is_file():
            for title, text in sections(Trace.read(path), path):
                yield title, clip(text, MAX_SECTION)
    except (SkillbenchError, OSError) as error:
        log.warning("A trace is left out. %s", error)
