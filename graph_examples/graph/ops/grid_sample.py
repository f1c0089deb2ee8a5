"""Reading an image at computed places, as deformable attention and optical flow do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.ops.base import Op, Operand, Operands, require
from graph_examples.graph.ops.elementwise import Activation
from graph_examples.graph.ops.gather import Gather
from graph_examples.graph.ops.integer import Cast, IntegerEltwise
from graph_examples.graph.ops.movement import Pad, Transpose
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps


@dataclass(frozen=True)
class GridSample(Op):
    """Samples images (N, H, W, C) at a grid (N, h, w, 2) of x and y, which gives (N, h, w, C).

    −1 and 1 are the image's edges, or with `align_corners` the centres of its outermost pixels.
    `outside` says what lies beyond them. Places are worked out in float32 in every type.
    """

    kind: ClassVar[str] = "grid_sample"
    stays_whole: ClassVar[bool] = True
    needs_float32: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("x"), Operand("grid"))
    method: Literal["linear", "nearest"] = "linear"
    outside: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (images, _, _, channels), (grids, rows, columns, pair) = inputs
        require((grids, pair) == (images, 2), "each image needs a grid of pairs")
        return images, rows, columns, channels

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Gather whole pixels from an image with a margin of zeros, and blend them."""
        x, grid = (steps.as_float(tensor, np.float32) for tensor in node.inputs)
        images, height, width, channels = x.shape
        pairs = steps(Transpose((2, 0, 1)), steps.reshape(grid, (images, -1, 2)))
        across, down = (
            self._pixels(steps, steps.cut(pairs, 0, axis, 1), size)
            for axis, size in enumerate((width, height))
        )
        framed = steps(Pad(((0, 0), (1, 2), (1, 2), (0, 0))), x)
        pixels, pitch = steps.reshape(framed, (-1, channels)), width + 3
        whole = Activation("round" if self.method == "nearest" else "floor")
        left, top = steps(whole, across), steps(whole, down)

        def offset(function: Literal["add", "mul"], places: Tensor, by: object) -> Tensor:
            constant = Tensor.of(f"{steps.name}/constant", np.asarray(by, np.int32))
            return steps(IntegerEltwise(function), places, constant)

        rows = offset("mul", steps(Cast("int32"), top), pitch)
        places = steps(IntegerEltwise("add"), rows, steps(Cast("int32"), left))
        origins = np.arange(images)[:, None] * (height + 3) * pitch + pitch + 1

        def corner(distance: int) -> Tensor:
            return steps(Gather(), pixels, offset("add", places, origins + distance))

        if self.method == "nearest":
            y = corner(0)
        else:
            right, below = steps.combine("sub", across, left), steps.combine("sub", down, top)
            rest = Activation("linear", -1.0, 1.0)
            columns, y = (steps(rest, right), right), None
            for row, row_share in enumerate((steps(rest, below), below)):
                for column, column_share in enumerate(columns):
                    share = steps.combine("mul", row_share, column_share)
                    share = steps.reshape(share, (*share.shape, 1))
                    term = steps.combine("mul", corner(row * pitch + column), share)
                    y = steps.combine("add", y, term) if y else term
        assert y is not None
        return steps.as_float(steps.reshape(y, node.output.shape), node.output.dtype)

    def _pixels(self, steps: Steps, places: Tensor, size: int) -> Tensor:
        """Turn one coordinate into pixels, of which none lies more than one outside the image."""
        span = size - 1 if self.align_corners else size
        places = steps(Activation("linear", span / 2, (size - 1) / 2), places)
        if self.outside == "zeros":
            return steps(Activation("clamp", size, -1), places)
        if self.outside == "reflection" and span:
            edge = (size - 1 - span) / 2
            turns = steps(Activation("linear", 0.5 / span, -0.5 * edge / span), places)
            periods = steps(Activation("linear", 2 * span, edge), steps(Activation("round"), turns))
            distance = steps(Activation("abs"), steps.combine("sub", places, periods))
            places = steps.combine("add", distance, edge)
        return steps(Activation("clamp", size - 1, 0), places)
