"""Rounds the float input of a dynamically quantised layer to the int8 codes that it multiplies."""

import math

from graph_examples.backends.cl.kernels.convolution import Convolution, DynamicInput
from graph_examples.backends.cl.kernels.source import (
    Kernel,
    kernel_over,
    loop,
    scratch,
    steps_along,
)
from graph_examples.backends.cl.kernels.vectors import Access, Lanes, lanes_of, literal, suffix
from graph_examples.backends.cl.tiles import Family
from graph_examples.graph.ops.dynamic import LEAST_WIDTH, STEPS
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div

_MOST_IN_ONE_PASS = 8192  # The elements that one work-item may take the range of.


def quantizing(layer: Convolution, family: Family) -> list[Kernel]:
    """Find each span's grid, in two passes if spans are long, and then write the codes."""
    given = layer.dynamic
    assert given is not None
    *pixels, length = given.shape
    rows, source, kernels = math.prod(pixels) // given.spans, given.source, []
    if rows > 1 and rows * length > _MOST_IN_ONE_PASS:
        parts = min(rows, math.isqrt(rows * length // 2))
        parts = ceil_div(rows, ceil_div(rows, parts))
        ranges = View(scratch(2 * parts * given.spans), 0, 2 * parts)
        kernels.append(_extremes(source, ranges, (given.spans, rows, length), parts, family))
        source, rows, length = ranges, 1, 2 * parts
    kernels.append(_extremes(source, given.grids, (given.spans, rows, length), 0, family))
    return [*kernels, _codes(layer, given, family)]


def _extremes(
    source: View, target: View, shape: tuple[int, int, int], parts: int, family: Family
) -> Kernel:
    """Store the range of so many `parts` of each span, or with no parts each span's grid.

    `shape` is the spans, their rows and their length. The floats are compared as integers, which
    keeps any NaN: the highest has the largest signed bits, and the lowest the largest unsigned.
    """
    spans, rows, length = shape
    width, each = Lanes.fit(length, family.width).width, ceil_div(rows, parts or 1)

    def step(count: int) -> list[str]:
        lows, highs = (lanes_of(name, width, range(count)) for name in ("lows", "highs"))
        return [
            f"const float{suffix(count)} e = {Access.of(source, count).load('a', count)};",
            f"{lows} = max({lows}, as_uint{suffix(count)}(e));",
            f"{highs} = max({highs}, as_int{suffix(count)}(e));",
            f"a += {count};",
        ]

    row = [
        f"__global const float* a = x + (span * {rows} + row) * {source.pitch};",
        *steps_along(length, width, step),
    ]
    body = [
        f"uint{suffix(width)} lows = 0x80000000u;",
        f"int{suffix(width)} highs = 0;",
        *loop("row", f"part * {each}", f"min((part + 1) * {each}, {rows})", row),
        "uint low = 0;",
        "int high = 0;",
        *(f"low = max(low, {lanes_of('lows', width, [i])});" for i in range(width)),
        *(f"high = max(high, {lanes_of('highs', width, [i])});" for i in range(width)),
        f"__global float* out = y + span * {target.pitch} + 2 * part;",
    ]
    if parts:
        body += ["out[0] = as_float(low);", "out[1] = as_float(high);"]
    else:
        body += [
            "const float reach = as_float(high) - as_float(low);",
            f"const float width = fmax(reach, {literal(LEAST_WIDTH)}), gain = {STEPS} / width;",
            f"out[0] = isfinite(reach) ? width / {STEPS} : NAN;",
            "out[1] = rint(-as_float(low) * gain) - 128;",
            "out[2] = gain;",
        ]
    axes, arguments = {"span": spans, "part": parts or 1}, {"x": source, "y": target}
    label = "ranges" if parts else "grids"
    return kernel_over(label, axes, body, arguments, family, work=4 * each * length)


def _codes(layer: Convolution, given: DynamicInput, family: Family) -> Kernel:
    """Fill the layer's input, whose border is the code of zero."""
    (batch, rows, columns, channels), (_, height, width, _) = layer.x_shape, given.shape
    lanes = Lanes.fit(channels, family.width)
    n, (top, left) = suffix(lanes.width), given.corner
    value = lanes.access(given.source).load(f"x + (pixel * {given.source.pitch} + c)", lanes.width)
    target = f"y + (((image * {rows} + row) * {columns} + column) * {layer.x.pitch} + c)"
    body = [
        f"const int iy = row - {top}, ix = column - {left}, c = {lanes.start('vector')};",
        f"const int pixel = (image * {height} + clamp(iy, 0, {height - 1})) * {width} "
        f"+ clamp(ix, 0, {width - 1});",
        f"__global const float* grid = grids + pixel / {batch * height * width // given.spans} "
        f"* {given.grids.pitch};",
        f"const float gain = ((uint)iy < {height}) & ((uint)ix < {width}) ? grid[2] : 0.0f;",
        f"const int{n} v = convert_int{n}(fmin(rint({value} * gain) + grid[1], 127.0f));",
        *lanes.store(lanes.access(layer.x), "v", target, "vector"),
    ]
    axes = {"image": batch, "row": rows, "column": columns, "vector": lanes.tiles}
    arguments = {"x": given.source, "grids": given.grids, "y": layer.x}
    return kernel_over("quantize", axes, body, arguments, family, work=8 * lanes.width)
