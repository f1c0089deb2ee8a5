"""Kernels, strides and pads, from the short forms that layers take."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.tensor import Tensor
from graph_examples.support.errors import GraphError

Size = int | ops.Pair
Padding = int | ops.Pair | ops.Pads | Literal["same"]


@dataclass(frozen=True)
class Window:
    """A kernel's size, stride and pads, with each spelled out for height and width."""

    kernel: ops.Pair
    stride: ops.Pair
    pads: ops.Pads

    @staticmethod
    def over(
        x: Tensor, name: str, kernel: Size, stride: Size, pad: Padding, dilation: Size = 1
    ) -> "Window":
        """Spell out a window over an image. The pad "same" is TensorFlow's."""
        kernel, stride, dilation = pair(kernel), pair(stride), pair(dilation)
        if min(*kernel, *stride) < 1:
            raise GraphError(f"The kernel and stride of layer '{name}' must be positive.")
        if pad == "same":
            (top, bottom), (left, right) = (
                ops.same_padding(x.shape[1 + i], (kernel[i] - 1) * dilation[i] + 1, stride[i])
                for i in (0, 1)
            )
            pad = top, left, bottom, right
        pads = (pad,) if isinstance(pad, int) else pad
        if isinstance(pads, str) or len(pads) not in (1, 2, 4):
            raise GraphError(f"The pad of layer '{name}' must be 1, 2 or 4 numbers, or \"same\".")
        top, left, bottom, right = (tuple(pads) * 4)[:4]
        return Window(kernel, stride, (top, left, bottom, right))


def pair(size: Size) -> ops.Pair:
    height, width = np.broadcast_to(size, 2).tolist() if not isinstance(size, int) else (size, size)
    return height, width
