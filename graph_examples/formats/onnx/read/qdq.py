"""Turns each float layer that stands between dequantise and quantise into an integer layer.

A layer that has no integer form stays as the file has it, which gives the same results.
"""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graph_examples.formats.onnx.read.reader import Codes, Declined, need
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Rewriter, drop_dead, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.support.errors import GraphError

_MAX_DEPTH = 32  # Of the moves that are looked through.
_Made = dict[tuple[object, ...], Tensor]  # From a float tensor and a type to the codes for it.


@graph_pass
def fuse_qdq(graph: Graph, constants: Mapping[Tensor, Codes]) -> Graph:
    made: _Made = {}

    def fuse(steps: Rewriter, node: Node) -> Tensor | Node | None:
        if not isinstance(node.op, ops.Convert) or node.output.is_float:
            return None
        if not node.inputs[0].is_float:
            return None
        fuser = _Fuser(steps, constants, made)
        try:
            codes = fuser.quantized(node.inputs[0], node.output, _MAX_DEPTH)
        except (Declined, GraphError):
            return None
        made.update(fuser.made.maps[0])
        added = steps.graph.nodes
        return added.pop() if added and added[-1].output is codes else codes

    # An integer layer has the name of its float one, which is mostly dead by now.
    live, names = drop_dead(rewrite(graph, [fuse])), Graph()
    return rewrite(live, [lambda _, n: replace(n, name=names.unique_name(n.name))], once=True)


class _Fuser:
    """Adds the integer layers that give one quantised tensor."""

    def __init__(self, steps: Rewriter, constants: Mapping[Tensor, Codes], made: _Made) -> None:
        self._steps = steps
        self._constants = constants
        self.made = ChainMap({}, made)  # What this one adds counts only if it succeeds.

    def quantized(self, real: Tensor, like: Tensor, depth: int) -> Tensor:
        """Compute `real` from codes alone, in the type and quantisation of `like`."""
        key = real, _grid(like)
        if key not in self.made:
            self.made[key] = self._compute(real, like, depth)
        return self.made[key]

    def _codes(self, real: Tensor, depth: int = _MAX_DEPTH) -> Tensor | None:
        """Return the codes that a float tensor is an exact image of, if there are any."""
        if constant := self._constants.get(real):
            return constant.tensor if constant.axis is None else None
        node = self._steps.producer(real)
        if node is None or not depth:
            return None
        if isinstance(node.op, ops.Convert) and not node.inputs[0].is_float:
            return node.inputs[0]
        if not node.op.selects or (isinstance(node.op, ops.Pad) and node.op.value):
            return None
        if (real,) not in self.made:
            sources: list[Tensor] = []
            for tensor in node.inputs:
                codes = self._codes(tensor, depth - 1) if tensor.is_float else tensor
                if codes is None or (
                    sources and tensor.is_float and _grid(codes) != _grid(sources[0])
                ):
                    return None
                sources.append(codes)
            self.made[real,] = self._add(node.name, node.op, sources, sources[0])
        return self.made[real,]

    def _exact_codes(self, real: Tensor) -> Tensor:
        if (codes := self._codes(real)) is None:
            raise Declined
        return codes

    def _compute(self, real: Tensor, like: Tensor, depth: int) -> Tensor:
        if codes := self._codes(real):
            if _grid(codes) == _grid(like):
                return codes
            return self._add(like.name, ops.Convert("even"), [codes], like)
        node = self._steps.producer(real)
        if node is None or not depth or isinstance(node.op, ops.Opaque):
            raise Declined
        op = node.op
        if op.selects:
            inputs = [self.quantized(x, like, depth - 1) if x.is_float else x for x in node.inputs]
            return self._add(node.name, op, inputs, like)
        before = self._steps.producer(node.inputs[0])
        if isinstance(op, ops.Activation) and before and isinstance(before.op, ops.FusesActivation):
            node, op = before, replace(before.op, activation=op)
        if isinstance(op, ops.Weighted):
            return self._add(node.name, op, self._weighted_inputs(node), like)
        return self._add(node.name, op, [*map(self._exact_codes, node.inputs)], like)

    def _weighted_inputs(self, node: Node) -> list[Tensor]:
        real, real_weights, bias = node.inputs
        need(real_weights in self._constants)
        x, weights = self._exact_codes(real), self._constants[real_weights]
        need(weights.axis in (None, 0))
        assert weights.tensor.quantization is not None
        with np.errstate(all="ignore"):
            steps = np.rint(
                bias.values() / (x.scale * np.array(weights.tensor.quantization.scales))
            )
        need(np.all(np.abs(steps) < 2**30))
        return [x, weights.tensor, Tensor.of(bias.name, steps.astype(np.int32))]

    def _add(self, name: str, op: ops.Op, inputs: list[Tensor], like: Tensor) -> Tensor:
        scratch = Graph()
        scratch.add(op, *inputs, name=name, dtype=like.dtype, quantization=like.quantization)
        self._steps.insert(scratch.nodes[0])
        return scratch.nodes[0].output


def _grid(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.quantization
