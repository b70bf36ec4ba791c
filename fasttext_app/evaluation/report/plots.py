"""The report's plots, as inline SVG."""

import math
from collections.abc import Callable

import numpy as np

from fasttext_app.evaluation.metrics import CoveragePoint, ReliabilityBin

# Of a plot's axes.
_LEFT = 76
_TOP = 14
_WIDTH = 380
_HEIGHT = 260
MAX_POINTS = 2000

Ticks = Callable[[float], str]  # Names a place on an axis that runs from 0 to 1.


def reliability_plot(bins: list[ReliabilityBin]) -> str:
    largest = max((each.examples for each in bins), default=1)
    marks = [_line([(0, 0), (1, 1)], "ideal")]
    marks.append(_line([(each.probability, each.accuracy) for each in bins], "curve"))
    for each in bins:
        note = f"{each.examples:,} texts at {each.probability:.0%}: {each.accuracy:.1%} right"
        radius = 2.5 + 7 * math.sqrt(each.examples / largest)
        marks.append(_dot(each.probability, each.accuracy, radius, note))
    return _plot(marks, "probability of the best label", "share that is right", _percent, _percent)


def coverage_plot(points: tuple[CoveragePoint, ...]) -> str:
    lowest = min((point.precision for point in points), default=0)
    floor = min(math.floor(lowest * 20), 19) / 20
    places = [(point.coverage, (point.precision - floor) / (1 - floor)) for point in points]
    marks = [_line(places, "curve")]
    for (x, y), at in zip(places, points, strict=True):
        note = f"Threshold {at.threshold:g} answers {at.coverage:.0%}: {at.precision:.1%} right"
        marks.append(_dot(x, y, 2, note))
    return _plot(
        marks,
        "coverage: texts answered",
        "precision",
        _percent,
        lambda at: _percent(floor + at * (1 - floor)),
    )


def value_plot(points: np.ndarray) -> str:
    """`points` has a true and a predicted value in each row. Both axes have the same range."""
    low, span = _axis(float(points.min()), float(points.max()))
    written = value_format(points)
    shown = np.random.default_rng(0).choice(len(points), min(len(points), MAX_POINTS), False)

    def tick(at: float) -> str:
        return written(round((low + at * span) / span, 9) * span)

    marks = []
    for true, predicted in points[shown].tolist():
        note = f"True {true:.6g}, predicted {predicted:.6g}"
        marks.append(_dot((true - low) / span, (predicted - low) / span, 2, note))
    marks = ['<g class="cloud">', *marks, "</g>", _line([(0, 0), (1, 1)], "ideal")]
    return _plot(marks, "true value", "predicted value", tick, tick)


def value_format(values: np.ndarray) -> Callable[[float], str]:
    """Writes a number with enough digits to tell these values apart, on any scale."""
    span = float(np.ptp(values)) or 1.0
    digits = 3 + max(0, round(math.log10(max(float(abs(values).max()), span) / span)))
    return lambda value: f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"


def _axis(low: float, high: float) -> tuple[float, float]:
    """The start and the length of an axis that has five round steps, and holds both numbers."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5 or 1))
    start = math.floor(low / unit) * unit
    spans = (5 * unit * step for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15))
    return start, next(span for span in spans if start + span >= high)


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _plot(marks: list[str], across: str, up: str, x_ticks: Ticks, y_ticks: Ticks) -> str:
    axes = []
    for step in (0, 0.2, 0.4, 0.6, 0.8, 1):
        x, y = _place(step, step)
        axes += [
            _line([(0, step), (1, step)], "grid"),
            f'<text x="{x}" y="{_TOP + _HEIGHT + 20}">{x_ticks(step)}</text>',
            f'<text class="end" x="{_LEFT - 8}" y="{y + 4}">{y_ticks(step)}</text>',
        ]
    x, y = _place(0.5, 0.5)
    axes.append(f'<text x="{x}" y="{_TOP + _HEIGHT + 40}">{across}</text>')
    axes.append(f'<text transform="translate(13 {y}) rotate(-90)">{up}</text>')
    size = f"0 0 {_LEFT + _WIDTH + 28} {_TOP + _HEIGHT + 48}"
    content = "".join(axes + marks)
    return f'<svg viewBox="{size}" role="img" aria-label="{up} by {across}">{content}</svg>'


def _place(x: float, y: float) -> tuple[float, float]:
    return round(_LEFT + x * _WIDTH, 1), round(_TOP + (1 - y) * _HEIGHT, 1)


def _line(places: list[tuple[float, float]], kind: str) -> str:
    points = " ".join("{},{}".format(*_place(*place)) for place in places)
    return f'<polyline class="{kind}" points="{points}"/>'


def _dot(x: float, y: float, radius: float, note: str) -> str:
    x, y = _place(x, y)
    return f'<circle cx="{x}" cy="{y}" r="{radius:.1f}"><title>{note}</title></circle>'
