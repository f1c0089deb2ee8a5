"""Turns each float layer that stands between dequantise and quantise into an integer layer.

A layer that has no integer form stays as the file has it, which gives the same results.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graph_examples.formats.onnx.read.call import Codes, Declined, need
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.drop_dead import drop_dead
from graph_examples.support.errors import GraphError

_MAX_DEPTH = 32  # Of the moves that are looked through.


def fuse_qdq(graph: Graph, constants: Mapping[Tensor, Codes]) -> Graph:
    fuser = _Fuser(constants)
    same: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        node = replace(node, inputs=tuple(same.get(tensor, tensor) for tensor in node.inputs))
        if isinstance(node.op, ops.Convert) and not node.output.is_float:
            try:
                same[node.output] = fuser.quantized(node.inputs[0], node.output, _MAX_DEPTH)
                continue
            except (Declined, GraphError):
                pass
        fuser.keep(node)
    outputs = [same.get(tensor, tensor) for tensor in graph.outputs]
    live = drop_dead(Graph(graph.inputs, fuser.nodes, outputs))
    names = Graph()
    return live.with_nodes(replace(n, name=names.unique_name(n.name)) for n in live.nodes)


def _only_selects(op: ops.Op) -> bool:
    """Whether it makes no difference if quantising comes before or after."""
    return isinstance(op, ops.Movement) or (isinstance(op, ops.Pool) and op.function == "max")


class _Fuser:
    def __init__(self, constants: Mapping[Tensor, Codes]) -> None:
        self.nodes: list[Node] = []
        self._constants = constants
        self._producers: dict[Tensor, Node] = {}
        # The codes that a float tensor is an exact image of.
        self._codes = {t: codes.tensor for t, codes in constants.items() if codes.axis is None}
        self._made: dict[tuple[object, ...], Tensor] = {}

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        self._producers[node.output] = node
        if isinstance(node.op, ops.Convert) and not node.inputs[0].is_float:
            self._codes[node.output] = node.inputs[0]
        elif _only_selects(node.op) and not (isinstance(node.op, ops.Pad) and node.op.value):
            sources = [self._codes[tensor] for tensor in node.inputs if tensor in self._codes]
            if len(sources) == len(node.inputs) and len(set(map(_grid, sources))) == 1:
                self._codes[node.output] = self._add(node.name, node.op, sources, sources[0])

    def quantized(self, real: Tensor, like: Tensor, depth: int) -> Tensor:
        """Compute `real` from codes alone, in the type and quantisation of `like`."""
        key = real, _grid(like)
        if key not in self._made:
            self._made[key] = self._compute(real, like, depth)
        return self._made[key]

    def _compute(self, real: Tensor, like: Tensor, depth: int) -> Tensor:
        if codes := self._codes.get(real):
            if _grid(codes) == _grid(like):
                return codes
            return self._add(like.name, ops.Convert("even"), [codes], like)
        need(real in self._producers and depth)
        node = self._producers[real]
        op = node.op
        if _only_selects(op):
            inputs = [self.quantized(tensor, like, depth - 1) for tensor in node.inputs]
            return self._add(node.name, op, inputs, like)
        before = self._producers.get(node.inputs[0]) if isinstance(op, ops.Activation) else None
        if isinstance(op, ops.Activation) and before and isinstance(before.op, ops.FusesActivation):
            node, op = before, replace(before.op, activation=op)
        if isinstance(op, ops.Weighted):
            return self._add(node.name, op, self._weighted_inputs(node), like)
        need(not isinstance(op, ops.Opaque) and all(t in self._codes for t in node.inputs))
        return self._add(node.name, op, [self._codes[tensor] for tensor in node.inputs], like)

    def _weighted_inputs(self, node: Node) -> list[Tensor]:
        real, real_weights, bias = node.inputs
        need(real in self._codes and real_weights in self._constants)
        x, weights = self._codes[real], self._constants[real_weights]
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
        self.nodes += scratch.nodes
        return self.nodes[-1].output


def _grid(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.quantization
