"""Restates a graph until each node is one TFLite operator, or a short run of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_examples.formats.lowering import rules, windows
from graph_examples.formats.lowering.exportable import tidy
from graph_examples.formats.lowering.retype import recoded, widened, with_codes
from graph_examples.formats.tflite.write import restate
from graph_examples.formats.tflite.write.emit import has_writer, padding
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.fixed_point import code_range
from graph_examples.graph.passes.decompose import (
    decompose,
    decomposing,
    through_floats,
    unfuse,
)
from graph_examples.graph.rewrite import Rule, Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.support.errors import InputError

_FUSED = (ops.RELU, ops.RELU6)  # Those that every runtime takes.


@graph_pass
def lower_for_tflite(graph: Graph, extra_rules: Sequence[Rule]) -> Graph:
    """Apply TFLite's rules, and `extra_rules` for a runtime that lacks some of its operators."""
    graph = decompose(_with_kernel_codes(tidy(widened(graph))), has_writer)
    rectified = {node.output for node in graph.nodes if _rectifies(node.op)}

    def pad_apart(steps: Steps, node: Node) -> Tensor | None:
        if not isinstance(node.op, ops.Conv | ops.Pool) or padding(node) is not None:
            return None
        return windows.pad_apart(steps, node, never_negative=node.inputs[0] in rectified)

    lowered = rewrite(
        graph,
        [
            _drop_idle_clamp,
            unfuse(_FUSED.__contains__),
            _unfuse_extremes,
            *restate.RULES,
            decomposing(has_writer),
            rules.spell_activations(("leaky_relu", "hard_swish")),
            _spell_integer_activations,
            windows.rescale_in_floats,
            pad_apart,
            *extra_rules,
        ],
    )
    return rules.require_writable(lowered, has_writer, "TFLite")


def _rectifies(op: ops.Op) -> bool:
    last = op.activation if isinstance(op, ops.FusesActivation) else op
    return isinstance(last, ops.Activation) and last.bounds is not None and last.bounds[0] >= 0


def _with_kernel_codes(graph: Graph) -> Graph:
    """Choose int8, whose weights must be symmetric, or uint8, whose weights have one scale."""
    layers = [n for n in graph.nodes if isinstance(n.op, ops.Weighted) and not n.output.is_float]

    def fits(weights: Tensor, dtype: np.dtype[np.generic]) -> bool:
        if dtype == np.int8:
            return recoded(weights, np.int8).zero_point == 0
        return weights.quantization is not None and len(weights.quantization.scales) == 1

    pairs = [(node.operand("weights"), node.output.dtype) for node in layers]
    if all(weights.dtype == dtype and fits(weights, dtype) for weights, dtype in pairs):
        return graph
    for dtype in (pairs[0][1], np.dtype(np.int8), np.dtype(np.uint8)):
        if all(fits(weights, dtype) for weights, _ in pairs):
            return with_codes(graph, dtype)
    raise InputError(
        "TFLite cannot hold both weights with a zero point and weights with a scale for each "
        "channel in one model. Export it as ONNX, or quantise its float version."
    )


def _drop_idle_clamp(steps: Steps, node: Node) -> Node | None:
    """Leave out a clamp that TFLite cannot fuse, if the output's codes end within it anyway."""
    op, out = node.op, node.output
    if not isinstance(op, ops.FusesActivation) or not out.quantization:
        return None
    codes = np.iinfo(out.dtype)
    if op.activation in (ops.IDENTITY, *_FUSED) or code_range(node) != (codes.min, codes.max):
        return None
    return replace(node, op=replace(op, activation=ops.IDENTITY))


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
            return through_floats(steps, node)
        if x.quantization != out.quantization:
            return steps(op, steps.like(out, ops.Convert(), x))
    return None
