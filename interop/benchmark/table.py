"""The results as Markdown."""

from collections.abc import Sequence
from statistics import median

from .groups import BEFORE
from .targets import BANDWIDTH, CALLS, OURS, PEERS, Row

HEADINGS = (
    "Case",
    "Through",
    "Target",
    "Result (min to max)",
    "Ours",
    "Theirs",
    "CPU ns/B, ours / theirs",
    "Verdict",
)


def table(rows: Sequence[Row]) -> str:
    return _markdown(HEADINGS, [*map(_cells, rows)])


def changes(rows: Sequence[Row]) -> str:
    """Each figure of ours, as the median of its ratios to the earlier build's in the same round."""
    lines = {}
    for row in rows:
        ours, earlier, metric = row.program, BEFORE + row.program, row.target.metric
        rounds = (it for it in row.results[row.target.case] if ours in it and earlier in it)
        if pairs := [(it[ours][metric], it[earlier][metric]) for it in rounds]:
            ratios = [now / before if before else 1 + now for now, before in pairs]
            lines[row.target.case, metric, ours] = [
                row.target.title,
                OURS[ours],
                f"{median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
                *(_figure(row, median(figures)) for figures in zip(*pairs, strict=True)),
            ]
    return _markdown(("Case", "Through", "Change (min to max)", "Now", "Before"), [*lines.values()])


def _markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    lines.insert(1, "|---" * len(headings) + "|")
    return "\n".join(lines)


def _cells(row: Row) -> list[str]:
    sides = row.program, row.target.peer
    figures = [_figure(row, median(it)) if it else "" for it in map(row.figures, sides)]
    costs = [row.figures(side, "cpu_ns_per_byte") for side in sides]
    cost = " / ".join(f"{median(it):.2f}" if it else "?" for it in costs) if any(costs) else ""
    verdict = "**missed**" if row.verdict == "missed" else row.verdict
    if row.values and row.failures:
        verdict += f"; {row.failures} of the rounds failed"
    return [
        row.target.title,
        OURS[row.program],
        _target(row),
        _result(row),
        *figures,
        cost,
        verdict,
    ]


def _target(row: Row) -> str:
    target = row.target
    if target.limit is None:
        return f"against {PEERS[target.peer]}" if target.peer else ""
    limit = f"{target.limit:g}x {PEERS[target.peer]}" if target.peer else _figure(row, target.limit)
    return f"{target.relation} {limit}"


def _result(row: Row) -> str:
    if not row.values:
        return ""
    least, most = min(row.values), max(row.values)
    if row.target.peer:
        return f"{row.value:.2f}x ({least:.2f} to {most:.2f})"
    return f"{_figure(row, least)} to {_figure(row, most)}"


def _figure(row: Row, value: float) -> str:
    metric = row.target.metric
    if row.target.case.endswith("/rate"):
        return f"{value / 64 / 1e6:.2f} M/s"
    if metric == BANDWIDTH:
        return f"{value / 1e9:.2f} GB/s"
    if metric == CALLS:
        return f"{value / 1e3:.1f} k/s"
    if metric.endswith("_us"):
        return f"{value:.{1 if value < 100 else 0}f} µs"
    return f"{value / 1024:.1f} KiB" if metric.endswith("_bytes") else f"{value:.4g}"
