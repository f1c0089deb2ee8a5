"""Rules that spell out what a format has no operator for."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.graph import Supports
from graph_examples.graph.passes.decompose import decomposing, describe_unsupported
from graph_examples.graph.rewrite import Rule, Steps
from graph_examples.support.errors import InputError


def spell_activations(native: Collection[ops.Function]) -> Rule:
    """Make a rule that decomposes the activation functions that are not `native`, where it can."""
    return decomposing(lambda n: not isinstance(n.op, ops.Activation) or n.op.function in native)


def require_writable(graph: Graph, has_writer: Supports, format_name: str) -> Graph:
    """Return a lowered graph, or refuse it with the names of the operators that are left over."""
    if missing := describe_unsupported(graph, has_writer):
        raise InputError(
            f"{format_name} has no operator for {missing}, and there is no decomposition. "
            "Choose another format, or end the model before that layer."
        )
    return graph


def is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and 1 < node.op.groups == node.inputs[0].shape[3]


def split_groups(steps: Steps, node: Node) -> Tensor | None:
    """Make one convolution for each group, unless the layer is depthwise."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups == 1 or is_depthwise(node):
        return None
    x, weights, bias = node.inputs
    width, filters = weights.shape[3], weights.shape[0] // op.groups
    # The parts share one load, since folded weights are computed again on each.
    whole = [(tensor, _loaded_once(tensor.data)) for tensor in (weights, bias)]
    parts = [
        steps.like(
            node.output,
            replace(op, groups=1),
            steps.cut(x, 3, group * width, width),
            *(_rows(tensor, data, group * filters, filters) for tensor, data in whole),
        )
        for group in range(op.groups)
    ]
    return steps(ops.Concat(3), *parts)


def _loaded_once(constant: Constant) -> Constant:
    return replace(constant, load=cache(constant.load))


def _rows(tensor: Tensor, data: Constant, start: int, count: int) -> Tensor:
    rows, quantization = slice(start, start + count), tensor.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(quantization, scales=quantization.scales[rows])
    part = Constant.derive(str(rows), lambda v: v[rows], data, shape=(count, *data.shape[1:]))
    return Tensor.of(f"{tensor.name}/{start}", part, quantization)
