"""Any convolution or dense layer as a matrix product, with a tile of sums held in registers.

A tile's pixels are consecutive in the whole batch, so small images waste none of it. For each tap,
each pixel points at its input or at a blank, and the loop over channels has no branch.
"""

from graph_examples.backends.cl.kernels.filters import Layer
from graph_examples.backends.cl.kernels.products import Features, Plain, choose_products
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    loop,
    table,
)
from graph_examples.backends.cl.kernels.vectors import Lanes
from graph_examples.backends.cl.tiles import Family, Tile
from graph_examples.support.rounding import ceil_div


def gemm(
    layer: Layer, tile: Tile, band: int, group: int, family: Family, features: Features
) -> Kernel:
    """Work-items take `band` tiles of pixels through one set of filters before the next set."""
    lanes = Lanes.fit(layer.group_filters, tile.width, tile.vectors)
    pixels = min(tile.pixels, layer.pixels)
    products = choose_products(layer, lanes, pixels, tile.depth, features)
    weights, finish = products.weights(), products.finish()
    tiles = ceil_div(layer.pixels, pixels)
    bands = ceil_div(tiles, band)
    band = ceil_div(tiles, bands)
    panel = weights.shape[0] // (layer.op.groups * lanes.tiles)
    y_step = layer.group_steps[1] if layer.group_steps else layer.group_filters
    body = [
        f"const int pixel = (band * {band} + tile) * {pixels};",
        f"if (pixel >= {layer.pixels}) continue;",
        f"__global const {C_TYPES[weights.dtype.name]}* b = "
        f"w + (group * {lanes.tiles} + filters) * {panel};",
        *products.begin(),
        *_sum(layer, products),
    ]
    vectors = [f"filters * {lanes.together} + {v}" for v in range(lanes.together)]
    for v, vector in enumerate(vectors):
        body += finish.prepare(v, f"group * {y_step} + {lanes.start(vector)}")
    for p in range(pixels):
        stores = [
            line
            for v, vector in enumerate(vectors)
            for line in finish.store(products.result(p, v), v, f"pixel + {p}", vector)
        ]
        guard = f"if (pixel + {p} < {layer.pixels})"
        body += block(guard, stores) if _may_overhang(layer, pixels, p) else stores
    # Groups that lie side by side share their pixels' cache lines, so a band takes them all.
    outer = {"group": layer.op.groups, "band": bands}
    axes = outer if layer.group_steps else dict(reversed(outer.items()))
    blank = {"blank": layer.blank(layer.group_inputs)} if any(layer.op.pads) else {}
    return kernel_over(
        f"gemm {pixels}×{lanes.together * lanes.width}{products.label}",
        axes | {"filters": lanes.tiles, "tile": band},
        body,
        {"x": layer.x, "w": table(weights), **blank, **finish.arguments},
        family,
        work=2 * pixels * panel,
        group=group,
    )


def _may_overhang(layer: Layer, pixels: int, p: int) -> bool:
    return 0 < layer.pixels % pixels <= p


def _sum(layer: Layer, products: Plain) -> list[str]:
    op, (_, height, width, _), (_, rows, columns, _) = layer.op, layer.x_shape, layer.y_shape
    pointer = f"__global const {C_TYPES[layer.dtype.name]}*"
    base = f"x + group * {layer.group_steps[0] if layer.group_steps else layer.group_inputs}"
    pixels = [
        f"min(pixel + {p}, {layer.pixels - 1})"
        if _may_overhang(layer, products.pixels, p)
        else f"(pixel + {p})"
        for p in range(products.pixels)
    ]
    if layer.kernel == op.stride == (1, 1) and not any(op.pads):
        inputs = [f"{pointer} a{p} = {base} + {m} * {layer.x.pitch};" for p, m in enumerate(pixels)]
        return inputs + _channels(layer, products)
    corners, inputs = [], []
    for p, m in enumerate(pixels):
        corners += [
            f"const uint m{p} = {m};",
            f"const int top{p} = (int)(m{p} / {columns} % {rows}) * {op.stride[0]} - {op.pads[0]};",
            f"const int left{p} = (int)(m{p} % {columns}) * {op.stride[1]} - {op.pads[1]};",
            f"const int corner{p} = "
            f"((int)(m{p} / {rows * columns}) * {height} + top{p}) * {width} + left{p};",
        ]
        address = f"{base} + (corner{p} + dy * {width} + dx) * {layer.x.pitch}"
        inside = f"((uint)(top{p} + dy) < {height}) & ((uint)(left{p} + dx) < {width})"
        chosen = f"{inside} ? {address} : blank" if any(op.pads) else address
        inputs.append(f"{pointer} a{p} = {chosen};")
    steps = [f"const int dy = ky * {op.dilation[0]}, dx = kx * {op.dilation[1]};"]
    row = loop("kx", 0, layer.kernel[1], steps, inputs, _channels(layer, products))
    return corners + loop("ky", 0, layer.kernel[0], row)


def _channels(layer: Layer, products: Plain) -> list[str]:
    depth, lanes = products.depth, products.lanes
    advance = f"k += {depth}, b += {depth * lanes.together * lanes.width}"
    head = f"for (int k = 0; k < {layer.group_inputs}; {advance})"
    return [f"#pragma unroll {2 if depth == 1 else 1}", *block(head, products.step())]
