"""`report`: a comparison as one HTML file, with no script and nothing to fetch."""

import base64
import io
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from skillbench.analysis import plots
from skillbench.analysis.arms import ArmTrials
from skillbench.analysis.compare import Comparison, Price, Prices, compare
from skillbench.analysis.files import keep_out_of_git, require_ours
from skillbench.analysis.load import Source, or_none
from skillbench.analysis.tables import tables_of
from skillbench.analysis.traces import Section, sections
from skillbench.errors import SkillbenchError, explained
from skillbench.runs.results import trace_path
from skillbench.storage import MB, write_bytes
from skillbench.tasks.trace import Trace
from skillbench.text import StrPath, clip, printable

log = logging.getLogger(__name__)

MAX_TASKS, MAX_TRIALS = 1_000, 5_000  # that are shown one by one
MAX_SECTION, MAX_TRACES = 20_000, 30 * MB  # characters
_REPORT = re.compile("<title>skillbench report</title>")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


@dataclass(frozen=True)
class _ShownTrial:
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
    prices: Prices | Price | None = None,
    traces: bool = True,
    out: StrPath = "report.html",
) -> Path:
    """Takes `compare`'s arguments, and returns the file's path.

    Traces quote your code, so git is told to ignore a report that has them.
    """
    is_stream = Path(out).is_fifo() or Path(out).is_char_device()
    # A clone's report.html could be a link to any file.
    if Path(out).resolve().suffix.lower() not in (".html", ".htm") and not is_stream:
        raise SkillbenchError("The report is a web page. Give --out a name that ends in .html.")
    require_ours(Path(out), _REPORT, "a report")
    comparison = compare(csvs, against=against, k=k, prices=prices)
    arms, grid = comparison._trials, plots.grid(comparison)
    tasks = list(grid.index[:MAX_TASKS])
    trials, is_cut = _shown_trials(arms, tasks, traces)
    charts: list[plots.Kind] = [
        cost for cost in ("tokens", "seconds") if any(arm.by_task[cost].any() for arm in arms)
    ]
    if plots.history(comparison):
        charts.append("history")
    ends = [abs(end or 0) for p in comparison.pairs for end in (p.low, p.high, p.difference)]
    page = _TEMPLATES.get_template("report.html.jinja").render(
        comparison=comparison,
        tables=tables_of(comparison),
        axis_end=min(10 * (max(ends, default=0) // 10 + 1), 100),  # of the verdicts' intervals
        charts={kind: _chart(comparison, kind) for kind in charts},
        bits_chart=_chart(comparison, "fix_bits") if comparison.fix_bits else None,
        grid={task: list(map(or_none, grid.loc[task])) for task in tasks},
        more_tasks=len(grid) - len(tasks),
        trials=trials,
        is_cut=is_cut,
        setups={arm.label: arm.setup for arm in arms},
        files=list(dict.fromkeys(Path(file).name for arm in arms for file, _ in arm.runs)),
    )
    if traces:
        keep_out_of_git(Path(out))
    write_bytes(Path(out), page.encode())
    if any(x.sections for by_arm in trials.values() for shown in by_arm.values() for x in shown):
        log.info(
            "The report quotes your code, so git ignores it. --no-traces makes one that doesn't."
        )
    return Path(out)


def _chart(comparison: Comparison, kind: plots.Kind) -> str:
    """A data URL. As an image, the SVG can't put users' text into the page itself."""
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}
    svg = io.BytesIO()
    # The browser draws the text, so warnings of glyphs that matplotlib lacks don't matter.
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
        plots.plot(comparison, kind).savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _shown_trials(
    arms: list[ArmTrials], tasks: list[str], with_traces: bool
) -> tuple[dict[str, dict[str, list[_ShownTrial]]], bool]:
    """The trials by task and arm, and whether the limits left anything out."""
    shown: dict[str, dict[str, list[_ShownTrial]]] = defaultdict(lambda: defaultdict(list))
    rows, room = _rows_by_task(arms, tasks), MAX_TRACES
    for arm, row in islice(rows, MAX_TRIALS):
        parts = list(_trace_sections(row)) if with_traces and room > 0 else []
        room -= sum(len(text) for _, text in parts)
        words = [row["outcome"], row["failure_mode"], row["variant"] and f"as {row['variant']}"]
        title = f"#{row['repeat']} {', '.join(filter(None, words))}"
        if len(arm.runs) > 1:
            title += f" ({row['run'].partition('-')[0]})"
        trial = _ShownTrial(title, row["outcome"], row["detail"] if with_traces else "", parts)
        shown[row["task_id"]][arm.label].append(trial)
    return shown, room <= 0 or next(rows, None) is not None


def _rows_by_task(
    arms: list[ArmTrials], tasks: list[str]
) -> Iterator[tuple[ArmTrials, dict[Hashable, Any]]]:
    positions = {arm: arm.trials.groupby("task_id").indices for arm in arms}
    for task in tasks:
        for arm in arms:
            for position in positions[arm].get(task, []):
                yield arm, arm.trials.iloc[position].to_dict()


def _trace_sections(row: dict[Hashable, Any]) -> Iterator[Section]:
    path = trace_path(Path(row["file"]), row["task_id"], row["arm"], row["repeat"])
    try:
        if path and path.is_file():
            for title, text in sections(Trace.read(path), path):
                yield title, clip(text, MAX_SECTION)
    except (SkillbenchError, OSError) as error:
        log.warning("A trace is left out. %s", error)
