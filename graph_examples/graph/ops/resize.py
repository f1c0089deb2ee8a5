"""Resizing an image to any size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.ops.base import Op, Pair
from graph_examples.graph.ops.movement import Concat, Transpose, Upsample
from graph_examples.graph.ops.weighted import Dense
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Coordinates = Literal["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"]
_WHOLE_AXIS = 64  # Up to this length, one matrix blends a whole axis.
_BAND = 32  # Beyond it, each matrix takes about so many inputs.


@dataclass(frozen=True)
class Resize(Op):
    """Samples an image on a grid of `size`, by its nearest pixels or by blending four.

    `coordinates` says where the samples lie, under ONNX's names. `scales` are ONNX's factors for
    height and width, which need not be the exact ratios of the sizes.
    """

    kind: ClassVar[str] = "resize"
    size: Pair
    method: Literal["nearest", "linear"] = "linear"
    coordinates: Coordinates = "half_pixel"
    scales: tuple[float, float] | None = None

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, _, _, channels),) = inputs
        return batch, *self.size, channels

    def places(self, axis: int, old: int) -> Array:
        """Return where each sample lies along a height (0) or width (1) of `old` pixels.

        The arithmetic is in float32, in ONNX Runtime's order with `scales` and LiteRT's without.
        """
        new, corners = self.size[axis], self.coordinates == "align_corners"
        offset = 0.5 * self.coordinates.endswith("half_pixel")
        at: Array = np.arange(new, dtype=np.float32) + offset
        if new == 1 and self.coordinates in ("align_corners", "pytorch_half_pixel"):
            return np.zeros(1, np.float32)
        if self.scales is None:
            at = at * np.float32((old - 1) / (new - 1) if corners else old / new)
        else:
            at = at * (old - 1) / (new - 1) if corners else at / np.float32(self.scales[axis])
        at = at - offset if self.method == "linear" else np.floor(at + 0.5 * corners)
        return np.asarray(np.clip(at, 0, old - 1), np.float32)

    def as_upsample(self, x: Shape) -> Upsample | None:
        """Return the operator that does the same by repeating pixels, if there is one."""
        for axis, (old, new) in enumerate(zip(x[1:3], self.size, strict=True)):
            if new % old or (self.places(axis, old) != np.arange(new) // (new // old)).any():
                return None
        return Upsample((self.size[0] // x[1], self.size[1] // x[2]))

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Blend along each axis in turn with dense layers, whose weights are the shares."""
        (x,) = node.inputs
        if upsample := self.as_upsample(x.shape):
            return steps(upsample, x)
        y = _blend(steps, steps(Transpose((0, 3, 2, 1)), x), self.places(0, x.shape[1]))
        y = _blend(steps, steps(Transpose((0, 1, 3, 2)), y), self.places(1, x.shape[2]))
        return steps(Transpose((0, 2, 3, 1)), y)


def _blend(steps: Steps, x: Tensor, places: Array) -> Tensor:
    """Sample the last axis. A long one goes in bands, so that work grows only with its length."""
    length = x.shape[-1]
    if np.array_equal(places, np.arange(length)):
        return x
    starts = np.flatnonzero(np.diff(places // (_BAND if length > _WHOLE_AXIS else length))) + 1
    parts = []
    for band in np.split(places, starts):
        first, count = int(band[0]), math.ceil(band[-1]) - int(band[0]) + 1
        shares = Constant.derive(
            "blend", partial(_shares, count), Constant.of(band - first), shape=(len(band), count)
        )
        source = x if count == length else steps.cut(x, len(x.shape) - 1, first, count)
        bias = Tensor.of(f"{steps.name}/bias", np.zeros(len(band), np.float32))
        parts.append(steps(Dense(), source, Tensor.of(f"{steps.name}/shares", shares), bias))
    return parts[0] if len(parts) == 1 else steps(Concat(len(x.shape) - 1), *parts)


def _shares(count: int, places: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(count, dtype="f")), 0))
