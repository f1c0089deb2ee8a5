"""Post-training quantisation to 8 bits."""

from typing import Any

import numpy as np

from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.type_rules import softmax_quantization
from graph_examples.quantize.calibration import Calibration, calibrate, integer_nodes, step_of
from graph_examples.quantize.equalization import apply_gains
from graph_examples.quantize.lowering import lower
from graph_examples.quantize.observation import Samples
from graph_examples.quantize.ranges import only_selects, sharing_groups
from graph_examples.quantize.retyping import ElementType, Retyper, require_float
from graph_examples.quantize.weights import quantize_parameters


def to_int8(graph: Graph, samples: Samples, *, signed: bool) -> Graph:
    """The same network with int8 weights, and int8 or uint8 activations.

    Each sample holds one array for each of the graph's inputs, which keep their types.
    """
    graph, calibration = equalized(graph, samples)
    dtype = np.dtype(np.int8 if signed else np.uint8)
    nodes = integer_nodes(graph, calibration.flat_scores)
    types = _element_types(nodes, calibration, dtype)
    retyper, integer = Retyper(graph), set(nodes)
    for node in graph.nodes:
        out = node.output
        if node not in integer:
            retyper.keep(node)
        elif isinstance(node.op, ops.Weighted):
            x = retyper.read(node.inputs[0], types[node.inputs[0]])
            scales, means = calibration.filter_scales[out], calibration.input_means[out]
            retyper.add(node, (x, *quantize_parameters(node, x.scale, scales, means)), types[out])
        else:
            is_concat = isinstance(node.op, ops.Concat)
            inputs = [retyper.read(t, types[out if is_concat else t]) for t in node.inputs]
            is_softmax = isinstance(node.op, ops.Softmax)
            retyper.add(node, inputs, _score_type(dtype) if is_softmax else types[out])
    return retyper.finish({tensor: types[tensor] for tensor in calibration.flat_scores})


def equalized(graph: Graph, samples: Samples) -> tuple[Graph, Calibration]:
    """The float graph that the 8-bit one follows node for node, and its calibration."""
    require_float(graph)
    lowered = lower(graph)
    calibration = calibrate(lowered, samples)
    return apply_gains(lowered, calibration.gains), calibration


def _element_types(
    nodes: list[Node], calibration: Calibration, dtype: np.dtype[Any]
) -> dict[Tensor, ElementType]:
    """The type in which integer layers read each tensor."""
    types = {}
    for tensor, real_range in calibration.ranges.items():
        step = step_of(real_range)
        zero_point = np.iinfo(dtype).min + min(round(-float(real_range[0]) / step), 255)
        types[tensor] = ElementType(dtype, Quantization.per_tensor(step, zero_point))
    # Scores keep the softmax's own steps, unless they are mixed with other values.
    scores = {node.output for node in nodes if isinstance(node.op, ops.Softmax)}
    moved = {n.output for n in nodes if only_selects(n)}
    for group in sharing_groups(nodes):
        if scores.issuperset(set(group) - moved):
            scores.update(group)
        else:
            scores.difference_update(group)
    return types | dict.fromkeys(scores, _score_type(dtype))


def _score_type(dtype: np.dtype[Any]) -> ElementType:
    return ElementType(dtype, softmax_quantization(dtype))
