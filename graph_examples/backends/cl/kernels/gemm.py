"""Any convolution or dense layer as a matrix product, with a tile of sums held in registers.

A tile's pixels are consecutive in the whole batch, so small images waste none of it. For each tap,
each pixel points at its input or at a blank, and the loop over channels has no branch.
"""

import math

from graph_examples.backends.cl.kernels.filters import Finish, Layer
from graph_examples.backends.cl.kernels.products import Features, Plain, choose_products
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    loop,
    table,
)
from graph_examples.backends.cl.kernels.vectors import Access, Lanes
from graph_examples.backends.cl.tiles import Family, Tile
from graph_examples.support.rounding import ceil_div


def gemm(
    layer: Layer, tile: Tile, band: int, group: int, family: Family, features: Features
) -> Kernel:
    """Work-items take `band` tiles of pixels through one panel of filters before the next."""
    lanes = Lanes.fit(layer.group_filters, tile.width, tile.vectors)
    if layer.has_wide_sums:
        lanes = Lanes.fit(layer.group_filters, 1, 2)
    pixels, depth = min(tile.pixels, layer.pixels), math.gcd(tile.depth, _run_length(layer))
    arithmetic = choose_products(layer, lanes, depth, features)
    products = arithmetic(layer, lanes, layer.op.groups, pixels, depth, 1, family)
    weights, packing, finish = products.weights(), products.packing, products.finish()
    tiles = ceil_div(layer.pixels, pixels)
    bands = ceil_div(tiles, band)
    band = ceil_div(tiles, bands)
    y_step = layer.group_steps[1] if layer.group_steps else layer.group_filters
    body = [
        f"const int wanted = (band * {band} + tile) * {pixels};",
        f"const int filters = panel * {packing.panel_tiles} + neighbour;",
        f"if (wanted >= {layer.pixels} || filters >= {lanes.tiles}) continue;",
        "// The last tile is moved back, and stores only the pixels that are its own.",
        f"const int pixel = min(wanted, {layer.pixels - pixels});",
        f"__global const {C_TYPES[weights.dtype.name]}* b = "
        f"w + {packing.stream_start(f'group * {packing.panels} + panel', 'neighbour')};",
        *(
            f"const int c{v} = group * {y_step} + {lanes.start(number)};"
            for v, number in _vector_numbers(lanes).items()
        ),
        *products.begin(),
        *(_pointwise_sum if layer.is_pointwise else _window_sum)(layer, products),
    ]
    body += _store(layer, products, finish)
    # Groups that lie side by side share their pixels' cache lines, so a band takes them all.
    outer = {"group": layer.op.groups, "band": bands}
    axes = outer if layer.group_steps else dict(reversed(outer.items()))
    blank = {"blank": layer.blank(layer.group_inputs)} if any(layer.op.pads) else {}
    return kernel_over(
        f"gemm {pixels}×{lanes.together * lanes.width}{products.label}",
        axes | {"panel": packing.panels, "tile": band, "neighbour": packing.panel_tiles},
        body,
        {"x": layer.x, "w": table(weights), **blank, **finish.arguments},
        family,
        work=2 * pixels * packing.stream_length,
        group=group,
    )


def _vector_numbers(lanes: Lanes) -> dict[int, str]:
    return {v: f"filters * {lanes.together} + {v}" for v in range(lanes.together)}


def _store(layer: Layer, products: Plain, finish: Finish) -> list[str]:
    """A CPU fills each pixel's cache lines in turn. A GPU has registers for one vector's biases."""
    lanes, lines = products.lanes, []
    numbers = _vector_numbers(lanes)
    for vectors in [list(numbers)] if products.family.serial else [[v] for v in numbers]:
        for v in vectors:
            sums = [products.result(p, v) for p in products.rows]
            lines += finish.apply(sums, v, products.family.scalar)
        for p in products.rows:
            stores = [line for v in vectors for line in finish.store(p, v, p, numbers[v])]
            repeated = p < -layer.pixels % products.pixels
            lines += block("if (pixel == wanted)", stores) if repeated else stores
    return lines


def _joins_taps(layer: Layer) -> bool:
    """Whether the channels of a whole row of taps lie one after another in the input."""
    op = layer.op
    return not any(op.pads) and op.dilation[1] == 1 and layer.x.pitch == layer.group_inputs


def _run_length(layer: Layer) -> int:
    """The inputs that the innermost loop covers."""
    return layer.group_inputs * (layer.kernel[1] if _joins_taps(layer) else 1)


def _group_start(layer: Layer) -> str:
    return f"x + group * {layer.group_steps[0] if layer.group_steps else layer.group_inputs}"


def _pointwise_sum(layer: Layer, products: Plain) -> list[str]:
    """The pixels are evenly spaced, so one pointer serves them all."""
    pitch = layer.x.pitch
    addresses = [Access(layer.dtype).past("a", p * pitch) for p in products.rows]
    return _channels(layer, products, {"a": f"{_group_start(layer)} + pixel * {pitch}"}, addresses)


def _window_sum(layer: Layer, products: Plain) -> list[str]:
    op, (_, height, width, _), (_, rows, columns, _) = layer.op, layer.x_shape, layer.y_shape
    corners, pointers = [], {}
    masks, tests = _padding_tests(layer, products.pixels)
    for p, outside in enumerate(tests):
        corners += [
            f"const uint m{p} = pixel + {p};",
            f"const int top{p} = (int)(m{p} / {columns} % {rows}) * {op.stride[0]} - {op.pads[0]};",
            f"const int left{p} = (int)(m{p} % {columns}) * {op.stride[1]} - {op.pads[1]};",
            f"{_pointer_type(layer)} corner{p} = {_group_start(layer)} + (((int)(m{p} / "
            f"{rows * columns}) * {height} + top{p}) * {width} + left{p}) * {layer.x.pitch};",
        ]
        address = Access(layer.dtype).past(f"corner{p}", "tap")
        pointers[f"a{p}"] = f"{outside} ? blank : {address}" if outside else address
    down, across = op.dilation[0] * width * layer.x.pitch, op.dilation[1] * layer.x.pitch
    tap = [
        f"const uint tap = ky * {down}u + kx * {across}u;",
        *_channels(layer, products, pointers, list(pointers)),
    ]
    row = loop("kx", 0, 1 if _joins_taps(layer) else layer.kernel[1], tap)
    return corners + masks + loop("ky", 0, layer.kernel[0], row)


def _padding_tests(layer: Layer, pixels: int) -> tuple[list[str], list[str]]:
    """Statements to run beforehand, and each pixel's test of whether tap (ky, kx) is padding.

    A pixel has a bit for each row and column of its window, and pixels share 32-bit masks.
    """
    op, (_, height, width, _), (rows, columns) = layer.op, layer.x_shape, layer.kernel

    def above_or_below(p: int, ky: int | str) -> str:
        return f"((uint)(top{p} + {ky} * {op.dilation[0]}) >= {height})"

    def beside(p: int, kx: int | str) -> str:
        return f"((uint)(left{p} + {kx} * {op.dilation[1]}) >= {width})"

    if not any(op.pads):
        return [], [""] * pixels
    sharing = 32 // (rows + columns)
    if not sharing:
        return [], [f"{above_or_below(p, 'ky')} | {beside(p, 'kx')}" for p in range(pixels)]
    lines, tests = [f"uint padding{n} = 0;" for n in range(ceil_div(pixels, sharing))], []
    for p in range(pixels):
        mask, first = f"padding{p // sharing}", p % sharing * (rows + columns)
        outside = [above_or_below(p, ky) for ky in range(rows)]
        outside += [beside(p, kx) for kx in range(columns)]
        lines += [f"{mask} |= (uint){test} << {first + bit};" for bit, test in enumerate(outside)]
        tests.append(f"({mask} & (1u << ky | {1 << rows}u << kx) << {first})")
    return lines, tests


def _pointer_type(layer: Layer) -> str:
    return f"__global const {C_TYPES[layer.dtype.name]}*"


def _channels(
    layer: Layer, products: Plain, pointers: dict[str, str], addresses: list[str]
) -> list[str]:
    """Declare `pointers`, and step them through the channels. `addresses` are the pixels'."""
    depth, names = products.depth, [f"x{p}" for p in products.rows]
    return [
        *(f"{_pointer_type(layer)} {name} = {start};" for name, start in pointers.items()),
        *loop(
            "k",
            0,
            _run_length(layer) // depth,
            map(products.load, names, addresses),
            products.step([names]),
            (f"{name} += {depth};" for name in pointers),
            unroll=2 if depth == 1 else 1,
        ),
    ]
