"""Small plots as SVG, which a file, a report and the panel all show alike."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from napari_evseg.annotations.contents import plain_name
from napari_evseg.result.records.classes import Colour
from napari_evseg.result.targets import check_target
from src_models.errors import EvsegError
from src_models.support.outputs import Outputs

WIDTH, HEIGHT = 380, 230
_LEFT, _RIGHT, _TOP, _BOTTOM, _LINE, _LETTER = 58, 16, 10, 38, 16, 6.5
Values = Sequence[float | None]
"""None is not known, and leaves a gap."""


@dataclass(frozen=True)
class Series:
    """Dots of one colour, with any intervals around them."""

    name: str
    rgb: Colour
    x: Sequence[float]
    y: Values
    intervals: Sequence[tuple[float, float] | None] = ()
    labels: Sequence[str] = ()
    """What the mouse shows over each dot. Dots that have labels are not joined."""


@dataclass(frozen=True)
class Plot:
    """Both axes always include 0."""

    x_title: str
    y_title: str
    series: Sequence[Series]
    levels: Sequence[tuple[str, float]] = ()
    """Named values of y, which get a dashed line."""


def as_svg(plots: Sequence[Plot]) -> str:
    """Draw plots side by side, each over its legend."""
    legends = [list(_legend(plot)) for plot in plots]
    width, height = WIDTH * len(plots), max(y for keys in legends for _, y, _ in keys) + _LINE // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" font-family="sans-serif" font-size="11">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for place, (plot, keys) in enumerate(zip(plots, legends, strict=True)):
        parts += [f'<g transform="translate({place * WIDTH})">', *_drawn(plot)]
        for x, y, series in keys:
            parts += [_dot(x, y - 4, series.rgb), _text(x + 8, y, series.name, "start")]
        parts.append("</g>")
    return "\n".join([*parts, "</svg>"])


def check_plot_target(out: Path, outputs: Outputs) -> None:
    """Refuse a plot's path before any slow work."""
    if out.suffix.lower() != ".svg":
        raise EvsegError(f"{out}: plots are written as SVG. End its name in .svg.")
    check_target(out, outputs, {})


def write_plots(plots: Sequence[Plot], out: Path, outputs: Outputs) -> None:
    with outputs.writing(out) as draft:
        draft.write_text(as_svg(plots), encoding="utf-8")


def _drawn(plot: Plot) -> Iterator[str]:
    ends = [end for series in plot.series for pair in series.intervals if pair for end in pair]
    heights = [y for series in plot.series for y in series.y if y is not None]
    x_ticks = _ticks([x for series in plot.series for x in series.x])
    y_ticks = _ticks([*heights, *ends, *(level for _, level in plot.levels)])
    left, right, top, bottom = _LEFT, WIDTH - _RIGHT, _TOP, HEIGHT - _BOTTOM

    def across(x: float) -> float:
        return round(float(np.interp(x, (x_ticks[0], x_ticks[-1]), (left, right))), 1)

    def up(y: float) -> float:
        return round(float(np.interp(y, (y_ticks[0], y_ticks[-1]), (bottom, top))), 1)

    for tick in x_ticks:
        yield _path(f"M{across(tick)} {top}V{bottom}", "#e1e4e8" if tick else "#59636e")
        yield _text(across(tick), bottom + 14, f"{tick:,g}")
    for tick in y_ticks:
        yield _path(f"M{left} {up(tick)}H{right}", "#e1e4e8" if tick else "#59636e")
        yield _text(left - 5, up(tick) + 4, f"{tick:,g}", "end")
    yield _text((left + right) / 2, bottom + 30, plot.x_title)
    yield f'<g transform="rotate(-90)">{_text(-(top + bottom) / 2, 13, plot.y_title)}</g>'
    for name, level in plot.levels:
        yield _path(f"M{left} {up(level)}H{right}", "black", 'stroke-dasharray="4 3"')
        yield _text(right - 2, up(level) - 3, name, "end")
    for series in plot.series:
        colour, line, move = f"rgb{series.rgb}", "", "M"
        for at, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
            if y is not None:
                line += f"{move}{across(x)} {up(y)}"
                yield _dot(across(x), up(y), series.rgb, series.labels[at] if series.labels else "")
            move = "M" if y is None else "L"
        for x, pair in zip(series.x, series.intervals, strict=False):
            if pair:
                yield _path(f"M{across(x)} {up(pair[0])}V{up(pair[1])}", colour)
        if line and not series.labels:
            yield _path(line, colour, 'stroke-width="2"')


def _legend(plot: Plot) -> Iterator[tuple[float, int, Series]]:
    x, y = float(_LEFT), HEIGHT + _LINE // 2
    for series in plot.series:
        room = 24 + _LETTER * len(plain_name(series.name))
        if x > _LEFT and x + room > WIDTH:
            x, y = _LEFT, y + _LINE
        yield x, y, series
        x += room


def _ticks(values: Sequence[float]) -> list[float]:
    """Return a few round numbers whose ends hold 0 and all values."""
    low, high = min(0, *values, 0), max(0, *values, 0)
    rough = (high - low or 1) / 5
    decade = 10 ** math.floor(math.log10(rough))
    step = next(factor * decade for factor in (1, 2, 2.5, 5, 10) if factor * decade >= rough * 0.9)
    first = math.floor(low / step)
    return [count * step for count in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _path(steps: str, colour: str, more: str = "") -> str:
    return f'<path d="{steps}" fill="none" stroke="{colour}" {more}/>'


def _dot(x: float, y: float, rgb: Colour, label: str = "") -> str:
    title = f"<title>{escape(plain_name(label))}</title>" if label else ""
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="rgb{rgb}">{title}</circle>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(plain_name(text))}</text>'
