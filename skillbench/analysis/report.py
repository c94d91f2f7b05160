"""`report`: a comparison as one HTML file, with no script and nothing to fetch."""

import base64
import io
import logging
import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from skillbench.analysis import plots
from skillbench.analysis.compare import Comparison, Price, Prices, compare
from skillbench.analysis.files import keep_out_of_git, require_ours
from skillbench.analysis.findings import findings, proxy_findings
from skillbench.analysis.load import Source, or_none
from skillbench.analysis.mix import plural
from skillbench.analysis.origins import origin_by_task
from skillbench.analysis.overview import overview
from skillbench.analysis.report_attempts import Attempts
from skillbench.analysis.tables import tables_of
from skillbench.errors import SkillbenchError, explained
from skillbench.storage import write_bytes
from skillbench.text import StrPath, printable

log = logging.getLogger(__name__)

MAX_TASKS = 1_000  # that are shown one by one
_REPORT = re.compile("<title>skillbench report</title>")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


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
    attempts = Attempts(arms, tasks, traces)
    by_origin, origins = defaultdict(list), origin_by_task(arms)
    for task in tasks:
        by_origin[plural(origins[task]) if comparison.arms_by_origin else ""].append(task)
    charts: list[plots.Kind] = [
        cost for cost in ("tokens", "seconds") if any(arm.by_task[cost].any() for arm in arms)
    ]
    if plots.history(comparison):
        charts.append("history")
    found = findings(comparison)
    drawn = [pair for finding in found for pair in finding.pairs]
    ends = [abs(end or 0) for p in drawn for end in (p.low, p.high, p.difference)]
    page = _TEMPLATES.get_template("report.html.jinja").render(
        comparison=comparison,
        findings=found,
        proxy_findings=proxy_findings(comparison),
        overview=overview(comparison),
        tables=tables_of(comparison),
        axis_end=min(10 * (max(ends, default=0) // 10 + 1), 100),  # of the verdicts' intervals
        charts={kind: _chart(comparison, kind) for kind in charts},
        changes_chart=_chart(comparison, "changes") if plots.clearest_pair(comparison) else None,
        bits_chart=_chart(comparison, "fix_bits") if comparison.fix_bits else None,
        grid={task: list(map(or_none, grid.loc[task])) for task in tasks},
        more_tasks=len(grid) - len(tasks),
        by_origin=dict(sorted(by_origin.items())),
        attempts=attempts,
        setups={arm.label: arm.setup for arm in arms},
        files=list(dict.fromkeys(Path(file).name for arm in arms for file, _ in arm.runs)),
    )
    if traces:
        keep_out_of_git(Path(out))
    write_bytes(Path(out), page.encode())
    if attempts.quotes_code:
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
