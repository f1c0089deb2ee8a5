"""Chooses how to compute a convolution: the method, its tile, and the order of the work-items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.dynamic import quantizing
from graph_examples.backends.cl.kernels.gemm import gemm
from graph_examples.backends.cl.kernels.sliding import can_slide, sliding, vectors_alive
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.kernels.staging import stage, staged
from graph_examples.backends.cl.kernels.tile_cost import SUMS_IN_FLIGHT, tile_cost
from graph_examples.backends.cl.kernels.vectors import Access
from graph_examples.backends.cl.kernels.winograd import Winograd
from graph_examples.backends.cl.tiles import Family, Features, Tile
from graph_examples.support.rounding import ceil_div

_WINOGRAD_OUTPUTS = {"winograd2": 2, "winograd4": 4}
METHODS = ("gemm", "sliding", *_WINOGRAD_OUTPUTS)
_FEW_INPUTS = 16
_GPU_BAND = 4
_MAX_BAND = 2**20
# What a CPU core keeps in its second-level cache while the other operand streams past.
_RESIDENT_BYTES = 128 * 1024
# One value's trip through a transform and scratch memory, in the flops that it displaces.
_TRANSFORM_FLOPS = 50


@dataclass(frozen=True)
class ConvPlan:
    method: str
    tile: Tile
    band: int  # Tiles of pixels that meet a set of filters in a row.
    group: int
    image: bool = False  # A product's weights, where the device allows.

    @property
    def is_winograd(self) -> bool:
        return self.method in _WINOGRAD_OUTPUTS


def _usable(features: Features, family: Family) -> Features:
    return replace(features, dot=features.dot and family.dot_products)


def product_kernel(
    layer: Convolution, plan: ConvPlan, family: Family, features: Features, stripe: int = 0
) -> Kernel:
    order, usable = (plan.tile, plan.band, plan.group), _usable(features, family)
    return gemm(layer, *order, family, usable, image=plan.image, stripe=stripe)


def kernels_for(
    layer: Convolution, plan: ConvPlan, family: Family, features: Features
) -> list[Kernel]:
    if plan.method == "sliding":
        return [sliding(layer, plan.tile, plan.group, family, _usable(features, family))]
    if plan.method == "gemm":
        padded = staged(layer, family)
        product = product_kernel(padded or layer, plan, family, features)
        codes = quantizing(layer, family) if layer.dynamic else []
        return [*codes, stage(layer, padded, family), product] if padded else [*codes, product]
    winograd = Winograd(layer, _WINOGRAD_OUTPUTS[plan.method])
    middle = winograd.products()
    return [
        winograd.transform_input(middle, family),
        product_kernel(middle, plan, family, features),
        winograd.transform_output(middle, family),
    ]


def default_plan(
    layer: Convolution, family: Family, winograd: bool = True, images: bool = True
) -> ConvPlan:
    plans = (plan for plans in plans_by_method(layer, family) for plan in plans)
    return next(p for p in plans if (winograd or not p.is_winograd) and (images or not p.image))


def plans_by_method(layer: Convolution, family: Family) -> Iterator[list[ConvPlan]]:
    """Each method that can compute the layer, with its tiles. The likeliest come first."""
    slides = can_slide(layer, family.width) and not layer.dynamic
    narrow = layer.groups > 1 and layer.group_filters <= family.width
    shallow = layer.kernel[1] > 1 and layer.group_inputs < _few_inputs(layer, family)
    if slides and (narrow or shallow):
        yield _sliding_plans(layer, family)
    products = {"gemm": layer}
    for method, outputs in _WINOGRAD_OUTPUTS.items():
        winograd = Winograd(layer, outputs)
        if outputs in family.winograd_widths and winograd.applies(family):
            products[method] = winograd.products()
    for method in sorted(products, key=lambda method: _method_cost(products[method], family)):
        yield _product_plans(method, products[method], family)
    if slides and layer.kernel[1] > 1 and not (narrow or shallow):
        yield _sliding_plans(layer, family)


def _few_inputs(layer: Convolution, family: Family) -> int:
    """Return the channels below which a layer slides. A GPU had better stage RGB as four."""
    return _FEW_INPUTS if family.serial or layer.groups > 1 else 3


def _product_plans(method: str, product: Convolution, family: Family) -> list[ConvPlan]:
    """List the plans that read an image, if the family has any, and then those for a buffer."""
    return [
        ConvPlan(method, tile, _band(product, tile, family), family.group, image)
        for image, tiles in ((True, _image_tiles), (False, _buffer_tiles))
        for tile in sorted(
            _fitting(tiles(product, family), product, family),
            key=lambda tile: _tile_cost(product, tile, family),
        )
    ]


def _image_tiles(layer: Convolution, family: Family) -> Sequence[Tile]:
    """Weights that serve one pixel stream from memory, whichever unit asks for them."""
    if not family.image_gemm or layer.pixels == 1:
        return ()
    kind = "pointwise" if layer.is_pointwise else "even" if layer.is_evenly_spaced else "any"
    return family.image_gemm[kind][layer.precision]


def _buffer_tiles(layer: Convolution, family: Family) -> Sequence[Tile]:
    windows = family.padded_gemm if layer.is_padded else family.unpadded_gemm or family.padded_gemm
    return (windows if windows and not layer.is_pointwise else family.gemm)[layer.precision]


def _fitting(tiles: Sequence[Tile], layer: Convolution, family: Family) -> Sequence[Tile]:
    if family.serial:
        return tiles
    if layer.pixels == 1:
        return [tile for tile in tiles if tile.pixels == 1]
    # A weight that serves one pixel, or a step that is cut short, costs more to load than to use.
    tiles = [tile for tile in tiles if tile.pixels > 1]
    channels = (staged(layer, family) or layer).group_inputs
    return [tile for tile in tiles if channels % tile.depth == 0] or tiles


def _sliding_plans(layer: Convolution, family: Family) -> list[ConvPlan]:
    batch, rows, columns, filters = layer.y_shape

    def cost(pixels: int) -> float:
        runs = ceil_div(columns, pixels)
        if family.serial:
            return runs * max(min(pixels, columns), SUMS_IN_FLIGHT - 1)
        items = batch * rows * runs * ceil_div(filters, family.width)
        return max(items, family.min_items) * (pixels + 1)

    fitting = [
        pixels
        for pixels in family.sliding_pixels
        if pixels == 1 or vectors_alive(layer, pixels, family.width) <= family.sliding_vectors
    ]
    tiles = [Tile(pixels, 1, family.width) for pixels in sorted(fitting, key=cost)]
    if wide := _wide_depthwise(layer, family):
        tiles.insert(0 if tiles[0].pixels > wide.pixels else 1, wide)
    return [ConvPlan("sliding", tile, 1, family.group) for tile in tiles]


def _wide_depthwise(layer: Convolution, family: Family) -> Tile | None:
    tile, across = family.half_depthwise, layer.across
    if not tile or layer.precision != "f16" or (layer.group_inputs, layer.group_filters) != (1, 1):
        return None
    is_aligned = Access.of(layer.x, layer.groups).multiple % tile.width == 0
    return tile if is_aligned and across.dilation == 1 and across.stride <= 2 else None


def _method_cost(product: Convolution, family: Family) -> float:
    """Estimate a method's cost in flops, with Winograd's transforms and larger weights.

    Halves take half the bytes, but are multiplied twice as fast, so they cost as floats do.
    """
    cost = (2 * product.pixels + 4 * family.flops_per_byte) * product.weights.size
    if product.group_steps:
        cost += _TRANSFORM_FLOPS * product.pixels * (product.x_shape[3] + product.y_shape[3])
    return cost


def _tile_cost(layer: Convolution, tile: Tile, family: Family) -> float:
    return tile_cost(layer.groups, layer.pixels, layer.group_filters, tile, family)


def _band(layer: Convolution, tile: Tile, family: Family) -> int:
    if not family.serial:
        # The shortest that leaves few work-items idle in the last band.
        tiles = ceil_div(layer.pixels, tile.pixels)
        return next(n for n in count(_GPU_BAND) if n >= tiles or -tiles % n <= tiles // 50)
    if layer.weights.nbytes // (layer.groups if layer.group_steps else 1) <= _RESIDENT_BYTES:
        return 1
    channels = layer.group_inputs if layer.group_steps else layer.x_shape[3]
    return max(_RESIDENT_BYTES // (tile.pixels * channels * layer.dtype.itemsize), 16)


def is_sound(plan: ConvPlan, layer: Convolution, family: Family) -> bool:
    """Whether a plan from a file, perhaps of another release's tiles, can compute the layer."""
    tile, sizes = plan.tile, (1, 2, 4, 8, 16)
    wide = _wide_depthwise(layer, family)
    return (
        plan.method in (plans[0].method for plans in plans_by_method(layer, family))
        and (plan.method != "sliding" or tile.width == family.width or tile == wide)
        and 1 <= tile.pixels <= 16
        and 1 <= tile.vectors <= 8
        and tile.width in sizes
        and tile.depth in sizes
        and 1 <= plan.band <= _MAX_BAND
        and 1 <= plan.group <= 256
    )


def schedules(plan: ConvPlan, family: Family) -> Iterator[ConvPlan]:
    """The same tile in other work-groups and orders."""
    for group in (4, 16) if family.serial else (4, 8, 16, 32, 64, 128, 256):
        yield replace(plan, group=group)
    if plan.method != "sliding":
        for band in (1, 4, 16, 64):
            yield replace(plan, band=band)
