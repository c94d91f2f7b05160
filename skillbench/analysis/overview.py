"""The table under the verdict: each arm, its tasks by origin, and its differences."""

from collections import defaultdict
from collections.abc import Iterator

from skillbench.analysis.compare import ArmSummary, Comparison
from skillbench.analysis.mix import plural
from skillbench.analysis.origins import OriginSummary
from skillbench.analysis.tables import Table, ablation_table, figure
from skillbench.analysis.verdicts import BitsPair, Pair, interval_text

Row = dict[str, str]  # cells, by heading

_FIGURES = ("tasks", "passed", "score", "fix_bits", "against", "change", "95% interval")
_INDENT = "  "


def overview(comparison: Comparison) -> list[Table]:
    """The arms of an ablation are ranked in a second table."""
    ablated = {part.without for part in comparison.ablation}
    arms = _arms([arm for arm in comparison.arms if arm.arm not in ablated], comparison)
    return [arms, ablation_table(comparison.ablation)] if ablated else [arms]


def _arms(shown: list[ArmSummary], comparison: Comparison) -> Table:
    """To fit in 80 columns, what starts several arms' names is said once, above them."""
    groups = defaultdict(list)
    for arm in shown:
        head, slash, _ = arm.arm.rpartition("/")
        groups[head + slash].append(arm)
    rows: list[Row] = []
    for prefix, arms in groups.items():
        shared = prefix if len(arms) > 1 else ""
        if shared:
            rows.append({"arm": shared})
        for row in (row for arm in arms for row in _rows(arm, comparison)):
            for heading in {"arm", "against"} & row.keys():
                row[heading] = row[heading].removeprefix(shared)
            rows.append(row | {"arm": _INDENT * bool(shared) + row["arm"]})
    used = {heading for row in rows for heading in row}
    # Unless some trial earned partial credit, the score only repeats the pass rate.
    if all(row["passed"] in ("-", f"{row['score']}%") for row in rows if "score" in row):
        used.discard("score")
    figures = [heading for heading in _FIGURES if heading in used]
    cells = [[row.get(heading, "") for heading in ("arm", *figures)] for row in rows]
    return Table("", ["arm"], figures, cells)


def _rows(arm: ArmSummary, comparison: Comparison) -> Iterator[Row]:
    """An arm's row holds its first pair. Each further pair has a row of its own."""
    is_graded = any(each.trials for each in comparison.arms)
    pairs = comparison.pairs if is_graded else comparison.fix_bits
    first, *others = [_pair_cells(pair) for pair in pairs if pair.arm == arm.arm] or [{}]
    bits = {"tasks": str(arm.fix_bits_tasks), "fix_bits": figure(arm.fix_bits, ".3f")}
    yield {"arm": arm.arm} | (_score_cells(arm) if is_graded else bits) | first
    changes = {
        part.origin: {"change": f"{part.difference:+z.1f}"}
        for part in comparison.pairs_by_origin
        if (part.arm, part.against) == (arm.arm, first.get("against"))
    }
    parts = [part for part in comparison.arms_by_origin if part.arm == arm.arm]
    for part in parts if len(parts) > 1 else ():
        title = _INDENT + plural(part.origin)
        yield {"arm": title} | _score_cells(part) | changes.get(part.origin, {})
    yield from ({"arm": arm.arm} | cells for cells in others)


def _score_cells(of: ArmSummary | OriginSummary) -> Row:
    passed, score = figure(of.pass_rate, ".0%"), figure(of.score, ".0f")
    return {"tasks": str(of.tasks), "passed": passed, "score": score}


def _pair_cells(pair: Pair | BitsPair) -> Row:
    style, end_digits = ("+z.1f", 0) if isinstance(pair, Pair) else ("+z.3f", 3)
    return {
        "against": pair.against,
        "change": figure(pair.difference, style),
        "95% interval": interval_text(pair.low, pair.high, end_digits),
    }
