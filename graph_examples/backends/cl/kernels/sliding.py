"""Convolutions with few inputs to a filter: depthwise, narrow groups, and a network's first layer.

A tile is one vector of filters on a run of pixels in a row, so each input that it loads serves
every tap that meets it. Narrow groups lie side by side in the vector, and a swizzle hands each
lane its own group's input.
"""

from graph_examples.backends.cl.kernels.filters import Finish, Layer, pack
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    loop,
    table,
)
from graph_examples.backends.cl.kernels.vectors import Lanes, lanes_of, register_type
from graph_examples.backends.cl.tiles import Family, Tile
from graph_examples.support.rounding import ceil_div

_MAX_TAPS = 16  # A row of taps is unrolled.


def _groups_in_vector(layer: Layer, lanes: Lanes) -> int:
    return max(lanes.width // layer.group_filters, 1)


def can_slide(layer: Layer, width: int) -> bool:
    """Each vector must lie in one group, or hold whole groups whose inputs fit one load."""
    lanes = Lanes.fit(layer.y_shape[3], width)
    if layer.kernel[1] > _MAX_TAPS or layer.group_steps:
        return False
    if layer.op.groups == 1 or layer.group_filters % lanes.width == 0:
        return True
    inputs = _groups_in_vector(layer, lanes) * layer.group_inputs
    return lanes.width % layer.group_filters == 0 and inputs in (2, 4, 8, 16)


def sliding(layer: Layer, tile: Tile, group: int, family: Family) -> Kernel:
    op, (batch, rows, columns, filters) = layer.op, layer.y_shape
    lanes, pixels = Lanes.fit(filters, tile.width), min(tile.pixels, columns)
    finish = Finish(layer, lanes)
    weights = pack(layer.weights.data, lanes, 1, layer.weight_type)
    panel = weights.shape[0] // lanes.tiles
    row = [
        f"const int iy = oy * {op.stride[0]} - {op.pads[0]} + ky * {op.dilation[0]};",
        f"if ((uint)iy >= {layer.x_shape[1]}) continue;",
        f"__global const {C_TYPES[layer.dtype.name]}* a = x + channel + "
        f"((image * {layer.x_shape[1]} + iy) * {layer.x_shape[2]} + left) * {layer.x.pitch};",
        f"__global const {C_TYPES[weights.dtype.name]}* b = "
        f"w + vector * {panel} + ky * {panel // layer.kernel[0]};",
        *_row_of_taps(layer, lanes, pixels),
    ]
    body = [
        "// The last run of a row is moved back, and stores only the pixels that are its own.",
        f"const int ox = min(run * {pixels}, {columns - pixels});",
        f"const int left = ox * {op.stride[1]} - {op.pads[1]};",
        f"const int channel = (uint)({lanes.start('vector')}) / {layer.group_filters} "
        f"* {layer.group_inputs};",
        *(f"{register_type(layer.dtype, lanes.width)} s{p} = 0;" for p in range(pixels)),
        *loop("ky", 0, layer.kernel[0], row),
        *finish.prepare(0, lanes.start("vector")),
        f"const int pixel = (image * {rows} + oy) * {columns} + ox;",
    ]
    for p in range(pixels):
        store = finish.store(f"s{p}", 0, f"pixel + {p}", "vector")
        body += block(f"if (ox == run * {pixels})", store) if p < -columns % pixels else store
    return kernel_over(
        f"sliding {pixels}×{lanes.width}",
        {"image": batch, "oy": rows, "run": ceil_div(columns, pixels), "vector": lanes.tiles},
        body,
        {
            "x": layer.x,
            "w": table(weights),
            "blank": layer.blank(max(layer.group_inputs, 16)),
            **finish.arguments,
        },
        family,
        work=2 * pixels * panel,
        group=group,
    )


def _row_of_taps(layer: Layer, lanes: Lanes, pixels: int) -> list[str]:
    op, groups = layer.op, _groups_in_vector(layer, lanes)
    uses: dict[int, list[tuple[int, int]]] = {}
    for p in range(pixels):
        for kx in range(layer.kernel[1]):
            uses.setdefault(p * op.stride[1] + kx * op.dilation[1], []).append((p, kx))
    uses = dict(sorted(uses.items()))
    pointers = [_column(layer, pixels, column) for column in uses]
    if groups == 1:
        inputs = {column: layer.load_input(f"a{column} + k") for column in uses}
        step = _multiply(layer, lanes, uses, inputs, 1)
        return pointers + loop("k", 0, layer.group_inputs, step)
    span = groups * layer.group_inputs
    for k in range(layer.group_inputs):
        own = [lane // layer.group_filters * layer.group_inputs + k for lane in range(lanes.width)]
        inputs = {c: lanes_of(layer.load_input(f"a{c}", span), span, own) for c in uses}
        step = _multiply(layer, lanes, uses, inputs, lanes.width)
        pointers += block("", [f"const int k = {k};"], step)
    return pointers


def _column(layer: Layer, pixels: int, column: int) -> str:
    """Only a column that lies in the padding for the first or the last run needs a test."""
    op, width = layer.op, layer.x_shape[2]
    address = f"a + {column * layer.x.pitch}"
    last_left = (layer.y_shape[2] - pixels) * op.stride[1] - op.pads[1]
    if column < op.pads[1] or last_left + column >= width:
        address = f"(uint)(left + {column}) < {width} ? {address} : blank"
    return f"__global const {C_TYPES[layer.dtype.name]}* a{column} = {address};"


def _multiply(
    layer: Layer,
    lanes: Lanes,
    uses: dict[int, list[tuple[int, int]]],
    inputs: dict[int, str],
    input_width: int,
) -> list[str]:
    """Add input channel `k` of each column to the pixels that use it, through their taps."""
    lines = []
    for kx in range(layer.kernel[1]):
        tap = layer.load_weights(
            f"b + ({kx * layer.group_inputs} + k) * {lanes.width}", lanes.width
        )
        lines.append(f"const {register_type(layer.dtype, lanes.width)} w{kx} = {tap};")
    for column, pairs in uses.items():
        kind = register_type(layer.dtype, input_width)
        lines.append(f"const {kind} x{column} = {inputs[column]};")
        lines += [f"s{p} += x{column} * w{kx};" for p, kx in pairs]
    return lines
