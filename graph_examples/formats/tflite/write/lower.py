"""Restates a graph until each node is one TFLite operator, or a short run of them."""

from collections.abc import Sequence

import numpy as np

from graph_examples.formats.lowering import rules, windows
from graph_examples.formats.lowering.ends import tidy
from graph_examples.formats.lowering.retype import recoded, widened, with_codes
from graph_examples.formats.lowering.steps import Rule, Steps, rewrite
from graph_examples.formats.tflite.subgraph import SAME, VALID
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.support.errors import InputError

_FUSED = (ops.RELU, ops.RELU6)  # Those that every runtime takes.


def lower(graph: Graph, extra_rules: Sequence[Rule]) -> Graph:
    """`extra_rules` are for a runtime that lacks some of TFLite's operators."""
    graph = expand_transposed(_with_kernel_codes(tidy(widened(graph))))
    rectified = {node.output for node in graph.nodes if _rectifies(node.op)}

    def pad_apart(steps: Steps, node: Node) -> Tensor | None:
        if not isinstance(node.op, ops.Conv | ops.Pool) or padding(node) is not None:
            return None
        return windows.pad_apart(steps, node, never_negative=node.inputs[0] in rectified)

    return rewrite(
        graph,
        [
            rules.unfuse(_FUSED.__contains__),
            _unfuse_extremes,
            rules.spell_layers,
            rules.spell_activations(("leaky_relu", "hard_swish")),
            _spell_integer_activations,
            windows.rescale_in_floats,
            pad_apart,
            *extra_rules,
        ],
    )


def padding(node: Node) -> int | None:
    """TFLite's name for a convolution's or pool's padding, if it has one."""
    assert isinstance(node.op, ops.Conv | ops.Pool)
    if not windows.is_padded(node):
        return VALID
    sizes = zip(node.inputs[0].shape[1:3], node.output.shape[1:3], node.op.stride, strict=True)
    covers = all(out == -(-size // stride) for size, out, stride in sizes)
    centred = all(before == max(before + after, 0) // 2 for before, after in windows.margins(node))
    return SAME if covers and centred and not windows.averages_padding(node) else None


def _rectifies(op: ops.Op) -> bool:
    last = op.activation if isinstance(op, ops.FusesActivation) else op
    return isinstance(last, ops.Activation) and last.bounds is not None and last.bounds[0] >= 0


def _with_kernel_codes(graph: Graph) -> Graph:
    """TFLite has int8 layers with symmetric weights, and uint8 layers with one weight scale."""
    layers = [n for n in graph.nodes if isinstance(n.op, ops.Weighted) and not n.output.is_float]

    def fits(weights: Tensor, dtype: np.dtype[np.generic]) -> bool:
        if dtype == np.int8:
            return recoded(weights, np.int8).zero_point == 0
        return weights.quantization is not None and len(weights.quantization.scales) == 1

    pairs = [(node.inputs[1], node.output.dtype) for node in layers]
    if all(weights.dtype == dtype and fits(weights, dtype) for weights, dtype in pairs):
        return graph
    for dtype in (pairs[0][1], np.dtype(np.int8), np.dtype(np.uint8)):
        if all(fits(weights, dtype) for weights, _ in pairs):
            return with_codes(graph, dtype)
    raise InputError(
        "TFLite cannot hold both weights with a zero point and weights with a scale for each "
        "channel in one model. Export it as ONNX, or quantise its float version."
    )


def _unfuse_extremes(steps: Steps, node: Node) -> Tensor | None:
    op = node.op
    if isinstance(op, ops.Eltwise) and op.function in ("max", "min") and op.activation in _FUSED:
        return steps(op.activation, steps(ops.Eltwise(op.function), *node.inputs))
    return None


def _spell_integer_activations(steps: Steps, node: Node) -> Tensor | None:
    op, x, out = node.op, node.inputs[0], node.output
    if out.is_float:
        return None
    if isinstance(op, ops.Activation):
        if op in _FUSED or op.function in ("leaky_relu", "hard_swish"):
            return None
        if op.points and x.dtype == np.uint8:  # A concatenation of one part, which rescales it.
            return None
        if op.bounds is None:
            return rules.through_floats(steps, node)
        if x.quantization != out.quantization:
            return steps(op, steps.like(out, ops.Convert(), x))
    return None
