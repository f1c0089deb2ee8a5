"""The report's plots, as inline SVG. Colours come from the classes of the report's style sheet."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

from graph_examples.measure.profile import gflops
from graph_examples.measure.soak import Soak
from graph_examples.runtime import LayerTime
from graph_examples.support.tables import format_ms

FAMILIES = ("convolution", "dense", "pooling", "transfer", "other")
_FAMILY_OF = {
    "conv": "convolution",
    "conv_transpose": "convolution",
    "dense": "dense",
    "pool": "pooling",
    "transfer": "transfer",
}
_WIDTH, _HEIGHT = 520, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 508, 12, 192
_Scale = tuple[list[float], Callable[[float], float]]


def family(layer: LayerTime) -> str:
    return _FAMILY_OF.get(layer.kind, "other")


def soak_plot(soak: Soak, name: str, title: str, unit: str) -> str:
    """One field of a soak's timeline against its seconds. The time has its longest runs too."""
    curves = {"curve": soak.series(name)}
    if name == "median_ms":
        curves["curve longest"] = soak.series("max_ms")
    values = [value for points in curves.values() for _, value in points]
    y_ticks, y_of = _linear_scale(min(0, *values), max(values), _BOTTOM, _TOP)
    x_ticks, x_of = _linear_scale(0, soak.timeline[-1].seconds, _LEFT, _RIGHT)
    parts = _axes("Seconds", unit, y_ticks, y_of) + _x_grid(x_ticks, x_of)
    faults = (x_of(span.seconds) for span in soak.timeline if span.wrong_runs)
    parts += [_line(x, _TOP, x, _BOTTOM, "fail") for x in faults]
    for style, points in curves.items():
        path = "L".join(f"{x_of(seconds):.1f} {y_of(value):.1f}" for seconds, value in points)
        parts.append(f'<path d="M{path}h0" class="{style}"/>')
    return _svg(parts, title)


def layer_plot(layers: Sequence[LayerTime]) -> str:
    """A column for each layer, in running order."""
    longest = max(layer.milliseconds for layer in layers)
    ticks, y_of = _linear_scale(0, longest, _BOTTOM, _TOP)
    parts = _axes("Layers in running order", "ms", ticks, y_of)
    pitch = (_RIGHT - _LEFT) / len(layers)
    for place, layer in enumerate(layers):
        top = y_of(layer.milliseconds)
        x = _LEFT + pitch * (place + 0.1)
        parts.append(_bar(x, top, 0.8 * pitch, _BOTTOM - top, family(layer), _tip(layer)))
    return _svg(parts, "Time of each layer")


def roofline_plot(layers: Sequence[LayerTime], ceiling: Mapping[str, float] | None) -> str | None:
    """Each weighted layer's rate against its operations a byte. A dot's area is its time."""
    dots = [
        (layer, layer.flops / layer.bytes_moved, rate)
        for layer in layers
        if min(layer.bytes_moved, layer.flops) > 0
        and (rate := gflops(layer.flops, layer.milliseconds))
    ]
    if not dots:
        return None
    intensities, rates = [dot[1] for dot in dots], [dot[2] for dot in dots]
    if ceiling:
        peak, bandwidth = ceiling["gflops"], ceiling["gbytes_per_s"]
        intensities += [peak / bandwidth / 2, peak / bandwidth * 2]
        rates.append(1.5 * peak)
    x_ticks, x_of = _log_scale(intensities, _LEFT, _RIGHT)
    y_ticks, y_of = _log_scale(rates, _BOTTOM, _TOP)
    parts = _axes("Operations per byte of inputs, weights and output", "GFLOP/s", y_ticks, y_of)
    parts += _x_grid(x_ticks, x_of)
    if ceiling:
        start, ridge = max(x_ticks[0], y_ticks[0] / bandwidth), x_of(peak / bandwidth)
        parts += [
            _line(x_of(start), y_of(start * bandwidth), ridge, y_of(peak), "roof"),
            _line(ridge, y_of(peak), _RIGHT, y_of(peak), "roof"),
        ]
    longest = max(layer.milliseconds for layer, *_ in dots)
    for layer, intensity, rate in dots:
        radius = max(2.0, 8 * math.sqrt(layer.milliseconds / longest))
        parts.append(
            f'<circle cx="{x_of(intensity):.1f}" cy="{y_of(rate):.1f}" r="{radius:.1f}" '
            f'class="{family(layer)}"><title>{escape(_tip(layer))}</title></circle>'
        )
    return _svg(parts, "Roofline")


def _linear_scale(low: float, high: float, start: float, end: float) -> _Scale:
    """Round numbers from `low` to `high`, and the map from a value to its place on the axis."""
    extent = max(high - low, 1e-3)
    power = 10.0 ** math.floor(math.log10(extent / 6))
    step = next(n * power for n in (1, 2, 5, 10) if extent / (n * power) <= 6)
    first = math.floor(low / step)
    ticks = [n * step for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]
    return ticks, lambda value: start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0])


def _log_scale(values: Sequence[float], start: float, end: float) -> _Scale:
    """The powers of ten around `values`, and the map from a value to its place on the axis."""
    low = math.floor(math.log10(min(values)))
    high = max(low + 1, math.ceil(math.log10(max(values))))
    ticks = [10.0**power for power in range(low, high + 1)]
    return ticks, lambda value: start + (end - start) * (math.log10(value) - low) / (high - low)


def _axes(
    x_title: str, y_title: str, y_ticks: Sequence[float], y_of: Callable[[float], float]
) -> list[str]:
    upright = f'transform="translate(8 {(_TOP + _BOTTOM) / 2}) rotate(-90)"'
    parts = [
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_title, "middle"),
        f"<g {upright}>{_text(0, 0, y_title, 'middle')}</g>",
    ]
    for tick in y_ticks:
        parts.append(_line(_LEFT, y_of(tick), _RIGHT, y_of(tick), "grid"))
        parts.append(_text(_LEFT - 6, y_of(tick), f"{tick:g}", "end"))
    return parts


def _x_grid(ticks: Sequence[float], x_of: Callable[[float], float]) -> list[str]:
    lines = [_line(x_of(tick), _TOP, x_of(tick), _BOTTOM, "grid") for tick in ticks]
    return lines + [_text(x_of(tick), _BOTTOM + 11, f"{tick:g}", "middle") for tick in ticks]


def _tip(layer: LayerTime) -> str:
    return f"{layer.name}: {format_ms(layer.milliseconds)} ms, {layer.kernel}"


def _svg(parts: Sequence[str], title: str) -> str:
    head = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">'
    return f"{head}{''.join(parts)}</svg>"


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{escape(text)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" class="{style}"/>'


def _bar(x: float, y: float, width: float, height: float, style: str, tip: str) -> str:
    box = f'x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}"'
    return f'<rect {box} class="{escape(style)}"><title>{escape(tip)}</title></rect>'
