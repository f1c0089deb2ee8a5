"""The geometry of a sliding window, shared by convolutions and pools."""

from dataclasses import dataclass

from graph_examples.graph import Node, ops


@dataclass(frozen=True)
class Axis:
    size: int
    outputs: int
    kernel: int
    stride: int
    pad: int
    dilation: int = 1

    def position(self, output: int, tap: int) -> int:
        return output * self.stride - self.pad + tap * self.dilation

    def taps(self, output: int) -> list[int]:
        """Those that fall inside the input, and not on its padding."""
        return [tap for tap in range(self.kernel) if 0 <= self.position(output, tap) < self.size]

    @property
    def is_identity(self) -> bool:
        return self.kernel == 1 and self.stride == 1 and self.size == self.outputs


def axes_of(node: Node) -> tuple[Axis, Axis]:
    """Down and across."""
    op, x, out = node.op, node.inputs[0].shape, node.output.shape
    assert isinstance(op, ops.Conv | ops.Pool)
    kernel = op.kernel if isinstance(op, ops.Pool) else node.inputs[1].shape[1:3]
    dilation = op.dilation if isinstance(op, ops.Conv) else (1, 1)
    down, across = (
        Axis(x[1 + i], out[1 + i], kernel[i], op.stride[i], op.pads[i], dilation[i]) for i in (0, 1)
    )
    return down, across
