"""Runs a depthwise layer and the pointwise one after it in one launch, a stripe of rows at a time.

A work-group computes its stripe of the first layer, waits at a barrier, and then computes the same
pixels of the second while they are in the core's cache. So no value is computed twice. The stripe
lies in global memory, since a Mali's local memory is the same cached RAM.
"""

from dataclasses import dataclass, replace

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.source import Kernel, block
from graph_examples.backends.cl.kernels.staging import staged
from graph_examples.backends.cl.kernels.vectors import Lanes
from graph_examples.backends.cl.plans import ConvPlan, kernels_for, product_kernel
from graph_examples.backends.cl.tiles import Family, Features, Tile
from graph_examples.support.rounding import ceil_div, round_up

_CORES, _WARP = 4, 16  # As in the commonest Valhall, an RK3588's.
_GROUP = 128
_MOST_SUMS = 16


@dataclass(frozen=True)
class Stripes:
    """Two layers of which the second reads the first, each with its own plan."""

    first: Convolution
    first_plan: ConvPlan
    second: Convolution
    second_plan: ConvPlan
    family: Family

    def pays(self) -> bool:
        """Whether the layers fit, and idle cores and lanes cost less than the launch they save."""
        first, second = self.first, self.second
        if (self.first_plan.method, self.second_plan.method) != ("sliding", "gemm"):
            return False
        if first.group_inputs > 1 or not second.is_pointwise or second.groups > 1:
            return False
        if second.x != first.y or second.has_wide_sums or staged(second, self.family):
            return False
        alone = round_up(second.pixels, min(self.second_plan.tile.pixels, second.pixels))
        wasted = self._pixels_paid_for(self._stripe()) - alone
        return 2 * wasted * (first.weights.size + second.weights.size) < self.family.launch_work

    def kernel(self, features: Features) -> Kernel:
        family, stripe = self.family, self._stripe()
        (first,) = kernels_for(self.first, self.first_plan, family, features)
        plan = replace(self.second_plan, tile=self._tile)
        second = product_kernel(self.second, plan, family, features, stripe)
        stripes = self.second.pixels // stripe
        # Few stripes need larger work-groups to keep a core's lanes busy.
        group = _GROUP if stripes * _GROUP >= family.min_items else 2 * _GROUP
        return _in_turn(first, second, stripes, group)

    @property
    def _tile(self) -> Tile:
        """The second layer's. A large one gives up a pixel's registers to the stripe's loop."""
        tile = self.second_plan.tile
        is_large = tile.pixels > 1 and tile.pixels * tile.vectors * tile.width > _MOST_SUMS
        return replace(tile, pixels=tile.pixels - 1) if is_large else tile

    def _stripe(self) -> int:
        """Return the pixels of a stripe: one row, or two if that wastes less."""
        batch, rows, columns, _ = self.first.y_shape
        stripes = (n * columns for n in (1, 2) if batch * rows % n == 0)
        return min(stripes, key=self._pixels_paid_for)

    def _pixels_paid_for(self, stripe: int) -> float:
        """Count the second layer's pixels, with those of idle lanes and idle cores."""
        tile = self._tile
        filters = Lanes.fit(self.second.group_filters, tile.width, tile.vectors).tiles
        items = round_up(ceil_div(stripe, tile.pixels) * filters, _WARP)
        return round_up(self.second.pixels // stripe, _CORES) * items / filters * tile.pixels


def _in_turn(first: Kernel, second: Kernel, stripes: int, group: int) -> Kernel:
    """Join two kernels whose items go stripe by stripe. A driver may shrink the work-group."""
    names = (
        {name: f"{name}0" for name in first.arguments} | {"y": "between"},
        {name: f"{name}1" for name in second.arguments} | {"x": "between", "y": "y"},
    )

    def turn(kernel: Kernel, renamed: dict[str, str]) -> list[str]:
        share = kernel.items // stripes
        head = f"for (uint i = lane; i < {share}; i += lanes)"
        call = f"{kernel.name}_item(stripe * {share} + i, {', '.join(renamed.values())});"
        return ["#pragma unroll 1", *block(head, [call])]

    body = [
        "const uint lanes = get_local_size(0), lane = get_local_id(0);",
        "const uint stripe = (id - lane) / lanes;",
        f"if (stripe >= {stripes}) return;",
        *turn(first, names[0]),
        "barrier(CLK_GLOBAL_MEM_FENCE);",
        *turn(second, names[1]),
    ]
    arguments = {
        renamed[name]: view
        for kernel, renamed in zip((first, second), names, strict=True)
        for name, view in kernel.arguments.items()
    }
    label, work = f"stripes of {first.label}, {second.label}", first.work + second.work
    return Kernel(label, tuple(body), arguments, stripes * group, group, work, (first, second))
