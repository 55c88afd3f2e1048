"""The ratios as an SVG bar chart."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from .targets import BANDWIDTH, CALLS, OURS, PEERS, Row

COLORS = {"api": "#2b6cb0", "perftest": "#dd8a2e", "verbs": "#2f855a"}
RATES = (BANDWIDTH, CALLS)
WIDTH, LEFT, RIGHT, BAR, GAP = 860, 330, 800, 11, 8
TICKS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16)


def plot(rows: Sequence[Row]) -> str:
    shapes, y = [*_legend()], 40
    ratios = [row for row in rows if row.target.peer and row.values]
    for heading, is_bandwidth in (
        ("Latency: lower is better", False),
        ("Throughput: higher is better", True),
    ):
        if panel := [row for row in ratios if (row.target.metric in RATES) == is_bandwidth]:
            height = len(panel) * BAR + len({row.target for row in panel}) * GAP
            shapes.append(_text(12, y + 14, heading, 'font-weight="bold" font-size="13"'))
            shapes += [*_grid(y + 22, height), *_bars(panel, y + 22 + GAP // 2)]
            y += height + 36
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}"'
            ' font-family="sans-serif" font-size="11" fill="#222">',
            "<title>iwarp's figures divided by those of its peers</title>",
            _rectangle(0, 0, WIDTH, y, "white"),
            *shapes,
            "</svg>\n",
        ]
    )


def _legend() -> Iterator[str]:
    for x, (program, name) in zip((12, 90, 162), OURS.items(), strict=True):
        yield _rectangle(x, 12, BAR, BAR, COLORS[program])
        yield _text(x + 16, 22, name)
    yield _line(255, 10, 255, 25, "#c53030", 2)
    yield _text(262, 22, "target")
    yield _text(LEFT, 22, "Ours divided by theirs: median, and min to max. Logarithmic scale.")


def _grid(top: int, height: int) -> Iterator[str]:
    for tick in TICKS:
        yield _line(_x(tick), top, _x(tick), top + height, "#555" if tick == 1 else "#e2e2e2")
        yield _text(_x(tick), top - 6, f"{tick:g}x", 'text-anchor="middle"')


def _bars(rows: Sequence[Row], y: int) -> Iterator[str]:
    for target, group in groupby(rows, lambda row: row.target):
        top = y
        for row in group:
            start, end = sorted((_x(1), _x(row.value)))
            least, most, middle = _x(min(row.values)), _x(max(row.values)), y + (BAR - 1) / 2
            yield _rectangle(start, y, max(end - start, 1), BAR - 1, COLORS[row.program])
            yield _line(least, middle, most, middle, "#222")
            yield _text(
                WIDTH - 12, y + BAR - 2, f"{row.value:.2f}x", 'text-anchor="end" font-size="10"'
            )
            y += BAR
        label = f"{target.title} / {PEERS[target.peer or '']}"
        yield _text(LEFT - 12, (top + y) / 2 + 3, label, 'text-anchor="end"')
        if target.limit:
            yield _line(_x(target.limit), top - 2, _x(target.limit), y + 1, "#c53030", 2)
        y += GAP


def _x(ratio: float) -> float:
    """A ratio beyond the axis is drawn at its end."""
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return LEFT + min(max(share, 0), 1) * (RIGHT - LEFT)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def _line(x1: float, y1: float, x2: float, y2: float, color: str, width: int = 1) -> str:
    return f'<path d="M{x1:.1f} {y1}L{x2:.1f} {y2}" stroke="{color}" stroke-width="{width}"/>'
