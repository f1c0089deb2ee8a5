"""Any convolution or dense layer as a matrix product, with a tile of sums held in registers.

A tile's pixels are consecutive in the whole batch, so small images waste none of it. For each tap,
each pixel points at its input or at a blank, and the loop over channels has no branch.
"""

import math
from dataclasses import replace

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.epilogue import TileWriter
from graph_examples.backends.cl.kernels.microkernels import (
    MultiplyAdd,
    choose_microkernel,
)
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Image,
    Kernel,
    block,
    kernel_over,
    loop,
    table,
)
from graph_examples.backends.cl.kernels.vectors import Access, Lanes
from graph_examples.backends.cl.tiles import Family, Features, Tile
from graph_examples.support.rounding import ceil_div


def gemm(
    layer: Convolution,
    tile: Tile,
    band: int,
    group: int,
    family: Family,
    features: Features,
    *,
    image: bool = False,
    stripe: int = 0,
) -> Kernel:
    """Work-items take `band` tiles of pixels through one panel of filters before the next.

    With a `stripe`, a band is that many pixels instead, and no tile leaves its own. The weights
    are an `image` only if the device can hold them as one.
    """
    lanes = Lanes.fit(layer.group_filters, tile.width, tile.vectors)
    if layer.has_wide_sums:
        lanes = Lanes.fit(layer.group_filters, 1, 2)
    span = stripe or layer.pixels
    pixels, depth = min(tile.pixels, span), math.gcd(tile.depth, _run_length(layer))
    arithmetic = choose_microkernel(layer, lanes, depth, features)
    microkernel = arithmetic(layer, lanes, layer.groups, pixels, depth, 1, family)
    if image := image and microkernel.fits_image(features.image_side):
        microkernel = replace(microkernel, image=True)
    weights, layout, epilogue = microkernel.weights(), microkernel.layout, microkernel.epilogue()
    tiles = ceil_div(span, pixels)
    if stripe:
        bands, band = layer.pixels // stripe, tiles
        number, start, is_whole = "tile", f"band * {stripe} + ", f"tile != {tiles - 1}"
    else:
        bands = ceil_div(tiles, band)
        band = ceil_div(tiles, bands)
        number, start, is_whole = f"(band * {band} + tile)", "", f"pixel != {span - pixels}"
    y_step = layer.group_steps[1] if layer.group_steps else layer.group_filters
    first_weight = layout.stream_start(f"group * {layout.panels} + panel", "neighbour")
    stream = f"__global const {C_TYPES[weights.dtype.name]}* b = w + {first_weight};"
    body = [
        f"const int wanted = {number} * {pixels};",
        f"const int filters = panel * {layout.panel_tiles} + neighbour;",
        f"if (wanted >= {span} || filters >= {lanes.tiles}) continue;",
        "// The last tile is moved back, and stores only the pixels that are its own.",
        f"const int pixel = {start}min(wanted, {span - pixels});",
        f"int u = group * {lanes.tiles} + filters, b = 0;" if image else stream,
        *(
            f"const int c{v} = group * {y_step} + {lanes.start(number)};"
            for v, number in _vector_numbers(lanes).items()
        ),
        *microkernel.begin(),
        *microkernel.carry.begin(),
        *(_pointwise_sum if layer.is_pointwise else _window_sum)(layer, microkernel),
        *microkernel.carry.finish(),
    ]
    body += _store(microkernel, epilogue, -span % pixels, is_whole)
    # Groups that lie side by side share their pixels' cache lines, so a band takes them all.
    outer = {"group": layer.groups, "band": bands}
    axes = outer if layer.group_steps else dict(reversed(outer.items()))
    blank = {"blank": layer.blank(layer.group_inputs)} if layer.is_padded else {}
    label = f"gemm {pixels}×{lanes.together * lanes.width}{microkernel.label}"
    w = Image(**vars(table(weights))) if image else table(weights)
    return kernel_over(
        f"{label} image" if image else label,
        axes | {"panel": layout.panels, "tile": band, "neighbour": layout.panel_tiles},
        body,
        {"x": layer.x, "w": w, **blank, **epilogue.arguments},
        family,
        work=2 * pixels * layout.stream_length,
        group=group,
    )


def _vector_numbers(lanes: Lanes) -> dict[int, str]:
    return {v: f"filters * {lanes.together} + {v}" for v in range(lanes.together)}


def _store(
    microkernel: MultiplyAdd, epilogue: TileWriter, repeated: int, is_whole: str
) -> list[str]:
    """Store a tile, but for its first `repeated` pixels unless it `is_whole`.

    A CPU fills each pixel's cache lines in turn. A GPU has registers for one vector's biases.
    """
    lanes, lines = microkernel.lanes, []
    numbers, scalar = _vector_numbers(lanes), microkernel.family.scalar
    for vectors in [list(numbers)] if microkernel.family.serial else [[v] for v in numbers]:
        for v in vectors:
            sums = [microkernel.result(p, v) for p in microkernel.rows]
            lines += epilogue.apply(sums, v, scalar)
        for p in microkernel.rows:
            stores = [s for v in vectors for s in epilogue.store(p, v, p, numbers[v], scalar)]
            lines += block(f"if ({is_whole})", stores) if p < repeated else stores
    return lines


def _joins_taps(layer: Convolution) -> bool:
    """Whether the channels of a whole row of taps lie one after another in the input."""
    return (
        not layer.is_padded and layer.across.dilation == 1 and layer.x.pitch == layer.group_inputs
    )


def _run_length(layer: Convolution) -> int:
    """The inputs that the innermost loop covers."""
    return layer.group_inputs * (layer.kernel[1] if _joins_taps(layer) else 1)


def _group_start(layer: Convolution) -> str:
    return f"x + group * {layer.group_steps[0] if layer.group_steps else layer.group_inputs}"


def _pointwise_sum(layer: Convolution, microkernel: MultiplyAdd) -> list[str]:
    """The pixels are evenly spaced, so one pointer steps through them all."""
    pitch = layer.x.pitch
    addresses = [Access(layer.dtype).past("a", p * pitch) for p in microkernel.rows]
    return [
        f"{_pointer_type(layer)} a = {_group_start(layer)} + pixel * {pitch};",
        *_channels(layer, microkernel, addresses, f"a += {microkernel.depth};"),
    ]


def _window_sum(layer: Convolution, microkernel: MultiplyAdd) -> list[str]:
    down, across, pitch = layer.down, layer.across, layer.x.pitch
    rows, columns = down.outputs, across.outputs
    corners, pointers, access = [], [], Access(layer.dtype)
    masks, tests = _padding_tests(layer, microkernel.pixels)
    for p, outside in enumerate(tests):
        corners += [
            f"const uint m{p} = pixel + {p};",
            f"const int top{p} = (int)(m{p} / {columns} % {rows}) * {down.stride} - {down.pad};",
            f"const int left{p} = (int)(m{p} % {columns}) * {across.stride} - {across.pad};",
        ]
        if p and layer.is_evenly_spaced:  # One pointer then serves all, and saves registers.
            address = access.past("corner0", f"tap + {p * pitch}u")
        else:
            corners.append(
                f"{_pointer_type(layer)} corner{p} = {_group_start(layer)} + (((int)(m{p} / "
                f"{rows * columns}) * {down.size} + top{p}) * {across.size} + left{p}) * {pitch};"
            )
            address = access.past(f"corner{p}", "tap")
        chosen = f"{outside} ? blank : {address}" if outside else address
        pointers.append(f"{_pointer_type(layer)} a{p} = {chosen};")
    # One offset for all the pixels costs less than stepping their pointers. But Mesa would then
    # work out again at each step any pointer that is no choice between two.
    names, depth = [f"a{p}" for p in microkernel.rows], microkernel.depth
    if layer.is_padded:
        inner = _channels(layer, microkernel, [access.past(a, f"(uint)k * {depth}") for a in names])
    else:
        inner = _channels(layer, microkernel, names, *(f"{a} += {depth};" for a in names))
    tap = [
        f"const uint tap = ky * {down.dilation * across.size * pitch}u "
        f"+ kx * {across.dilation * pitch}u;",
        *pointers,
        *inner,
    ]
    row = loop("kx", 0, 1 if _joins_taps(layer) else layer.kernel[1], tap)
    return corners + masks + loop("ky", 0, layer.kernel[0], row)


def _padding_tests(layer: Convolution, pixels: int) -> tuple[list[str], list[str]]:
    """Statements to run beforehand, and each pixel's test of whether tap (ky, kx) is padding.

    A pixel has a bit for each row and column of its window, and pixels share 32-bit masks.
    """
    (_, height, width, _), (rows, columns) = layer.x_shape, layer.kernel

    def above_or_below(p: int, ky: int | str) -> str:
        return f"((uint)(top{p} + {ky} * {layer.down.dilation}) >= {height})"

    def beside(p: int, kx: int | str) -> str:
        return f"((uint)(left{p} + {kx} * {layer.across.dilation}) >= {width})"

    if not layer.is_padded:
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


def _pointer_type(layer: Convolution) -> str:
    return f"__global const {C_TYPES[layer.dtype.name]}*"


def _channels(
    layer: Convolution, microkernel: MultiplyAdd, addresses: list[str], *after_step: str
) -> list[str]:
    """The innermost loop. `addresses` are those of the pixels' inputs at step `k`."""
    names = [f"x{p}" for p in microkernel.rows]
    body = [*map(microkernel.load, names, addresses), *microkernel.step([names]), *after_step]
    steps = _run_length(layer) // microkernel.depth
    return loop(
        "k", 0, steps, body, microkernel.carry.step(), unroll=2 if microkernel.depth == 1 else 1
    )
