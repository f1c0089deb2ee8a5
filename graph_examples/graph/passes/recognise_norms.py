"""Finds layer norm where exporters have spelt it in means and arithmetic.

PyTorch writes (x − mean) / √(variance + ε), and leaves the scale and shift to `fold_affine`.
Keras writes x · gain + (shift − mean · gain), where the gain is scale / √(variance + ε).
"""

from dataclasses import dataclass, field

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.passes.matching import as_line, either_way, function_of, power_of
from graph_examples.graph.rewrite import Rewriter, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass


@graph_pass
def recognise_norms(graph: Graph) -> Graph:
    return rewrite(graph, [_recognise], if_any=ops.Reduce)


def _recognise(steps: Rewriter, node: Node) -> Node | None:
    function = function_of(node)
    if function not in ("mul", "div", "add"):
        return None
    for first, second in either_way(node)[: 1 if function == "div" else 2]:
        match = _Match(steps)
        if function == "add":
            found = match.is_folded(first, second)
        else:
            power = 0.5 if function == "div" else -0.5
            found = match.is_centred(first) and match.is_deviation(second, power)
        if found and steps.are_private(match.parts, node):
            return match.fused(node)
    return None


@dataclass
class _Match:
    """What is known so far of one layer norm."""

    steps: Rewriter
    parts: list[Node] = field(default_factory=list)
    mean: Node | None = None  # It gives the input and the axis.
    epsilon: float = 0.0
    scale: Tensor | None = None
    shift: Tensor | None = None

    def take(self, y: Tensor, function: str | None = None) -> Node | None:
        node = self.steps.producer(y)
        if node is None or (function and function_of(node) != function):
            return None
        self.parts.append(node)
        return node

    def is_mean(self, y: Tensor, x: Tensor) -> bool:
        node = self.take(y)
        if node is None or not isinstance(node.op, ops.Reduce) or node.inputs[0] is not x:
            return False
        self.mean = self.mean or node
        same = (node.op, node.inputs) == (self.mean.op, self.mean.inputs)
        return same and node.op.function == "avg" and len(node.op.axes) == 1

    def is_centred(self, y: Tensor) -> bool:
        node = self.take(y, "sub")
        return node is not None and self.is_mean(node.inputs[1], node.inputs[0])

    def is_deviation(self, y: Tensor, power: float) -> bool:
        """Whether `y` is variance + ε to this power."""
        for _ in range(2):  # A root, and perhaps its reciprocal.
            if power != 1 and (raised := power_of(self.take(y))) and raised[1] in (0.5, -0.5, -1):
                y, power = raised[0], power / raised[1]
        if (line := as_line(self.steps.producer(y))) and line.slope == 1 and line.offset > 0:
            y, self.epsilon = line.x, line.offset
            self.parts += line.nodes
        variance = self.take(y)
        if power != 1 or variance is None or not isinstance(variance.op, ops.Reduce):
            return False
        squared = power_of(self.take(variance.inputs[0]))
        if not (squared and squared[1] == 2 and self.is_centred(squared[0])):
            return False
        return self.mean is not None and variance.op == self.mean.op

    def is_folded(self, scaled: Tensor, offset: Tensor) -> bool:
        """Whether the sum of the two is Keras's form."""
        product, difference = self.take(scaled, "mul"), self.take(offset, "sub")
        moved = difference and self.take(difference.inputs[1], "mul")
        if not (product and difference and moved):
            return False
        pairs = (
            (x, mean, gain)
            for x, gain in either_way(product)
            for mean, same in either_way(moved)
            if same is gain
        )
        if (found := next(pairs, None)) is None:
            return False
        x, mean, gain = found
        self.shift = difference.inputs[0]
        if scaling := self.take(gain, "mul"):
            gain, self.scale = sorted(scaling.inputs, key=lambda t: t.constant is not None)
        if not (self.is_mean(mean, x) and self.is_deviation(gain, -0.5)):
            return False
        given = [tensor for tensor in (self.scale, self.shift) if tensor]
        fits = all(t.constant and t.shape[-1:] == x.shape[-1:] == (t.size,) for t in given)
        return fits and self.axis == len(x.shape) - 1 and scaled.shape == offset.shape == x.shape

    @property
    def axis(self) -> int:
        assert self.mean and isinstance(self.mean.op, ops.Reduce)
        return self.mean.op.axes[0]

    def fused(self, node: Node) -> Node:
        assert self.mean
        x, axis, steps = self.mean.inputs[0], self.axis, self.steps
        length, op = x.shape[axis], ops.LayerNorm(self.epsilon)
        parameters = [
            Tensor.of(given.name, given.data.reshape(length))
            if given
            else Tensor.of(f"{node.name}/{name}", np.full(length, neutral, np.float32))
            for given, name, neutral in ((self.scale, "scale", 1), (self.shift, "shift", 0))
        ]
        if axis == len(x.shape) - 1:
            return steps.fuse(self.parts, node, op, x, *parameters)
        order = (*(other for other in range(len(x.shape)) if other != axis), axis)
        y = steps(op, steps(ops.Transpose(order), x), *parameters)
        return steps.fuse(self.parts, node, ops.Transpose(tuple(np.argsort(order).tolist())), y)
