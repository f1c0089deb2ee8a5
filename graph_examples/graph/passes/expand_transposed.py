"""Restates a transposed convolution as an ordinary one and a shuffle of its pixels.

Each of the stride's phases becomes its own set of filters, so no multiply is spent on inserted
zeros, and integer results stay exact. Backends run this pass rather than keep another kernel.
"""

from dataclasses import replace

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor
from graph_examples.support.rounding import ceil_div


def expand_transposed(graph: Graph) -> Graph:
    """The last node of each expansion keeps the layer's name and output."""
    expanded = graph.with_nodes(graph.nodes)
    expanded.nodes.clear()
    for node in graph.nodes:
        if isinstance(node.op, ops.ConvTranspose):
            _expand(expanded, node, node.op)
        else:
            expanded.nodes.append(node)
    return expanded


def _expand(graph: Graph, node: Node, op: ops.ConvTranspose) -> None:
    x, weights, bias = node.inputs
    batch, height, width, filters = node.output.shape
    (down, across), (top, left) = op.stride, op.pads[:2]
    rows, columns = ceil_div(top + height, down), ceil_div(left + width, across)
    phased = _phase_filters(weights, op.stride)
    pads = (
        phased.shape[1] - 1,
        phased.shape[2] - 1,
        max(rows - x.shape[1], 0),
        max(columns - x.shape[2], 0),
    )
    biases = Constant.derive(
        "tile", lambda values: np.tile(values, down * across), bias.data, shape=phased.shape[:1]
    )
    y = graph.add(
        ops.Conv(pads=pads, activation=op.activation, rounding=op.rounding),
        *(x, phased, Tensor.of(bias.name, biases)),
        name=f"{node.name}/phases",
        quantization=node.output.quantization,
    )
    rows, columns = y.shape[1:3]
    for step in (
        ops.Reshape((batch * rows, columns, down, across * filters)),
        ops.Transpose((0, 2, 1, 3)),
        ops.Reshape((batch, rows * down, columns * across, filters)),
    ):
        y = graph.add(step, y, name=f"{node.name}/{step.kind}")
    crop = ops.Slice((0, top, left, 0), node.output.shape)
    graph.nodes.append(replace(node, op=crop, inputs=(y,)))


def _phase_filters(weights: Tensor, stride: ops.Pair) -> Tensor:
    filters, height, width, channels = weights.shape
    down, across = stride
    rows, columns = ceil_div(height, down), ceil_div(width, across)

    def split(values: Array) -> Array:
        margins = ((0, 0), (0, rows * down - height), (0, columns * across - width), (0, 0))
        whole = np.pad(values, margins, constant_values=weights.zero_point)
        taps = whole.reshape(filters, rows, down, columns, across, channels)
        return taps[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)

    shape = (down * across * filters, rows, columns, channels)
    recipe = f"phases{stride}{weights.zero_point}"
    quantization = weights.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(quantization, scales=quantization.scales * (down * across))
    phased = Constant.derive(recipe, split, weights.data, shape=shape)
    return Tensor.of(weights.name, phased, quantization)
