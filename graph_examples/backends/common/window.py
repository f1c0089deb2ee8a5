"""The geometry of the windows that convolutions and pools slide over an image."""

from dataclasses import dataclass

from graph_examples.graph import Node, ops


@dataclass(frozen=True)
class WindowAxis:
    """How a window of `kernel` taps moves along one axis, from `size` inputs to `outputs`."""

    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int  # Before the first input.
    dilation: int = 1

    def position(self, output: int, tap: int) -> int:
        """The input that a tap meets. It is on the padding if negative, or `size` and more."""
        return output * self.stride - self.pad + tap * self.dilation

    def taps(self, output: int) -> list[int]:
        """The taps of an output's window that fall inside the input."""
        return [tap for tap in range(self.kernel) if 0 <= self.position(output, tap) < self.size]

    @property
    def reach(self) -> int:
        """The inputs from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def is_identity(self) -> bool:
        return self.kernel == 1 and self.stride == 1 and self.size == self.outputs


ONE_PIXEL = WindowAxis(1, 1, kernel=1, stride=1, pad=0)


def axes_of(node: Node) -> tuple[WindowAxis, WindowAxis]:
    """A convolution's or a pool's axes: down, then across."""
    op, x, out = node.op, node.inputs[0].shape, node.output.shape
    assert isinstance(op, ops.Conv | ops.Pool)
    kernel = op.kernel if isinstance(op, ops.Pool) else node.inputs[1].shape[1:3]
    dilation = op.dilation if isinstance(op, ops.Conv) else (1, 1)
    down, across = (
        WindowAxis(x[1 + i], out[1 + i], kernel[i], op.stride[i], op.pads[i], dilation[i])
        for i in (0, 1)
    )
    return down, across


@dataclass(frozen=True)
class ConvGeometry:
    """The sizes of a convolution. A dense layer is one whose images are each a single pixel."""

    batch: int
    down: WindowAxis
    across: WindowAxis
    groups: int
    group_inputs: int
    group_filters: int

    @staticmethod
    def of(node: Node) -> "ConvGeometry":
        x, weights = node.inputs[:2]
        filters, inputs = weights.shape[0], weights.shape[-1]
        if isinstance(node.op, ops.Dense):
            return ConvGeometry(x.size // inputs, ONE_PIXEL, ONE_PIXEL, 1, inputs, filters)
        assert isinstance(node.op, ops.Conv)
        groups = node.op.groups
        return ConvGeometry(x.shape[0], *axes_of(node), groups, inputs, filters // groups)

    @property
    def image_pixels(self) -> int:
        """The output pixels of one image."""
        return self.down.outputs * self.across.outputs

    @property
    def pixels(self) -> int:
        """The output pixels of the whole batch."""
        return self.batch * self.image_pixels

    @property
    def depth(self) -> int:
        """The products in each sum."""
        return self.down.kernel * self.across.kernel * self.group_inputs

    @property
    def is_pointwise(self) -> bool:
        return self.down.is_identity and self.across.is_identity
