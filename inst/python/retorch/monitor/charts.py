"""Line charts as HTML."""

from __future__ import annotations

import math
from collections.abc import Sequence
from html import escape

Line = tuple[Sequence[float], Sequence[float]]
Panels = dict[str, dict[str, Line]]

_MOST_POINTS = 500
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 600, 165, 56, 16, 32, 20


def charts(title: str, panels: Panels, x_label: str) -> str:
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}
    legend = " ".join(f'<span style="color: {colours[name]}">&#9632; {escape(name)}</span>' for name in names)
    drawn = "".join(_chart(label, lines, colours) for label, lines in panels.items())
    return f'<p><b>{escape(title)}</b> &nbsp; {legend}</p>{drawn}<p style="text-align: center">{escape(x_label)}</p>'


def _chart(label: str, lines: dict[str, Line], colours: dict[str, str]) -> str:
    points = {name: _thinned(*line) for name, line in lines.items()}
    everything = [point for line in points.values() for point in line]
    if not everything:
        return ""
    x_ticks, y_ticks = (_ticks([point[axis] for point in everything], count) for axis, count in ((0, 6), (1, 3)))

    def across(x: float) -> float:
        return _LEFT + (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * (_WIDTH - _LEFT - _RIGHT)

    def down(y: float) -> float:
        return _HEIGHT - _BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (_HEIGHT - _TOP - _BOTTOM)

    parts = [f'<text x="{_LEFT}" y="22">{escape(label)}</text>']
    for y in y_ticks:
        parts.append(f'<path d="M{_LEFT} {down(y):.1f}H{_WIDTH - _RIGHT}" stroke="#e5e5e5"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{down(y) + 4:.1f}" text-anchor="end" fill="#666">{y:g}</text>')
    parts += [
        f'<text x="{across(x):.1f}" y="{_HEIGHT - 4}" text-anchor="middle" fill="#666">{x:g}</text>' for x in x_ticks
    ]
    for name, line in points.items():
        # The first point twice, so that a line of one point is a dot.
        path = " ".join(f"{across(x):.1f},{down(y):.1f}" for x, y in line[:1] + line)
        style = f'fill="none" stroke="{colours[name]}" stroke-width="2" stroke-linecap="round"'
        parts.append(f'<polyline points="{path}" {style}/>')
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img">{"".join(parts)}</svg>'


def _thinned(xs: Sequence[float], ys: Sequence[float]) -> list[tuple[float, float]]:
    stride = len(xs) // _MOST_POINTS + 1
    return [(x, y) for x, y in zip(xs[::-stride], ys[::-stride], strict=True) if abs(y) < 1e300]


def _ticks(values: list[float], count: int) -> list[float]:
    """Round numbers that enclose the values."""
    low, high = min(values), max(values)
    span = max(high - low, 0.02 * abs(high)) or 1
    unit = 10.0 ** math.floor(math.log10(max(span / count, 1e-300)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 1.001 >= span / count)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
