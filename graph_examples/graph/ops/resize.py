"""Resizing an image to any size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.ops.base import Op, Pair, require
from graph_examples.graph.ops.elementwise import Convert
from graph_examples.graph.ops.gather import take
from graph_examples.graph.ops.movement import Upsample
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Coordinates = Literal[
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
]
Nearest = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
SHARE_BITS = 10
_ROUNDINGS: dict[Nearest, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


class Taps(NamedTuple):
    """For each sample along an axis: its two pixels, and the share of the second.

    Where that share is zero, both are the same pixel.
    """

    first: Array  # int32
    second: Array  # int32
    share: Array  # float32

    @property
    def fixed_share(self) -> Array:
        """The share in units of 2^−SHARE_BITS, as the integer form takes it."""
        return np.asarray(np.rint(self.share * 2**SHARE_BITS), np.int32)


@dataclass(frozen=True)
class Resize(Op):
    """Samples an image on a grid of `size`, by its nearest pixels or by blending four.

    `coordinates` says where the samples lie, and `nearest` how they are rounded, under ONNX's
    names. `scales` are ONNX's factors for height and width, which need not be the exact ratios of
    the sizes. Without `nearest` the rounding is LiteRT's. With `coarse`, the distance between
    samples is rounded to 1/1024 pixel, as in LiteRT's bilinear kernel for int8.

    The integer form keeps the quantisation. It sums the four codes times both their fixed shares,
    and rounds that once, with ties away from code 0.
    """

    kind: ClassVar[str] = "resize"
    stays_whole: ClassVar[bool] = True
    size: Pair
    method: Literal["nearest", "linear"] = "linear"
    coordinates: Coordinates = "half_pixel"
    scales: tuple[float, float] | None = None
    nearest: Nearest | None = None
    coarse: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, _, _, channels),) = inputs
        return batch, *self.size, channels

    @property
    def has_integer_form(self) -> bool:
        return True

    @property
    def selects(self) -> bool:
        return self.method == "nearest"

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        shared = inputs[0].quantization == output.quantization
        require(shared, "its input and output must share one quantisation")

    def taps(self, axis: int, old: int) -> Taps:
        """Return the tables for a height (0) or width (1) of `old` pixels."""
        places = self.places(axis, old)
        first, second = np.floor(places), np.ceil(places)
        return Taps(first.astype(np.int32), second.astype(np.int32), places - first)

    def places(self, axis: int, old: int) -> Array:
        """Return where each sample lies along a height (0) or width (1) of `old` pixels."""
        if self.method == "linear":
            at = self._coarse_grid(axis, old) if self.coarse else self._grid(axis, old)
        elif self.nearest:
            at = _ROUNDINGS[self.nearest](self._grid(axis, old))
        else:
            half = 0.0 if self.coordinates == "asymmetric" else 0.5
            at = np.floor(self._grid(axis, old) + half)
        return np.asarray(np.clip(at, 0, old - 1), np.float32)

    def _grid(self, axis: int, old: int) -> Array:
        """Return where each output lies among the inputs along an axis.

        The arithmetic is float32, in ONNX Runtime's order with `scales` and else in LiteRT's.
        """
        new, corners = self.size[axis], self.coordinates == "align_corners"
        offset = 0.5 if "half_pixel" in self.coordinates else 0.0
        at: Array = np.arange(new, dtype=np.float32) + offset
        if new == 1 and self.coordinates in ("align_corners", "pytorch_half_pixel"):
            return np.zeros(1, np.float32)
        if self.scales is None:
            at = at * np.float32((old - 1) / (new - 1) if corners else old / new)
        else:
            at = at * (old - 1) / (new - 1) if corners else at / np.float32(self.scales[axis])
        if self.coordinates == "half_pixel_symmetric" and self.scales:
            at = at + np.float32(old / 2 * (1 - new / (self.scales[axis] * old)))
        return at if self.coordinates == "tf_half_pixel_for_nn" else at - offset

    def _coarse_grid(self, axis: int, old: int) -> Array:
        new, one = self.size[axis], 2**SHARE_BITS
        aligned = self.coordinates == "align_corners" and new > 1
        before, after = (old - 1, new - 1) if aligned else (old, new)
        step = (one * before + after // 2) // after
        start = step // 2 - one // 2 if self.coordinates == "half_pixel" else 0
        return np.asarray((start + step * np.arange(new)) / one)

    def as_upsample(self, x: Shape) -> Upsample | None:
        """Return the operator that does the same by repeating pixels, if there is one."""
        for axis, (old, new) in enumerate(zip(x[1:3], self.size, strict=True)):
            if new % old or (self.places(axis, old) != np.arange(new) // (new // old)).any():
                return None
        return Upsample((self.size[0] // x[1], self.size[1] // x[2]))

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Gather the taps along each axis in turn, and blend them."""
        (x,) = node.inputs
        if upsample := self.as_upsample(x.shape):
            return steps(upsample, x)
        if x.quantization and self.method == "linear":
            return steps.like(x, Convert(), steps(self, steps.real(x)))
        for axis in (2, 1):
            first, second, share = self.taps(axis - 1, x.shape[axis])
            if not share.any():
                x = take(steps, x, axis, first)
                continue
            share = share.reshape(-1, *[1] * (3 - axis))
            near = steps.combine("mul", take(steps, x, axis, first), 1 - share)
            x = steps.combine(
                "add", near, steps.combine("mul", take(steps, x, axis, second), share)
            )
        return x
