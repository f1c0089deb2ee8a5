"""Spares a convolution the pixels that its readers all skip.

Where every reader of a 1×1 convolution takes only every s-th pixel, the convolution takes that
stride itself. The saving then passes to the convolution before it, whatever its kernel.
"""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Rule, Steps, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def subsample_early(graph: Graph) -> Graph:
    while strides := _wanted_strides(graph):
        graph = rewrite(graph, [_hoisting(graph, strides)])
    return graph.with_nodes(graph.nodes)


def _sampling(node: Node) -> ops.Pair | None:
    """Return the stride of a node that looks at single pixels of its input."""
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool) or any(op.pads) or ops.dynamic_span(op):
        return None  # A dynamic layer looks at every pixel, for the range.
    kernel = op.kernel if isinstance(op, ops.Pool) else node.operand("weights").shape[1:3]
    return op.stride if kernel == (1, 1) else None


def _wanted_strides(graph: Graph) -> dict[str, ops.Pair]:
    """Find the convolutions whose readers all sample with one stride, by their names."""
    consumers, outputs, wanted = graph.consumers(), set(graph.outputs), {}
    for conv in graph.nodes:
        if (
            isinstance(conv.op, ops.Conv)
            and conv.op.dynamic != "row"
            and conv.output not in outputs
        ):
            readers = consumers.get(conv.output, [])
            strides = {_sampling(reader) for reader in readers}
            stride = strides.pop() if len(strides) == 1 else None
            if stride and stride != (1, 1) and all(r.residual is not conv.output for r in readers):
                wanted[conv.name] = stride
    return wanted


def _hoisting(graph: Graph, strides: dict[str, ops.Pair]) -> Rule:
    """Make the rule that gives those convolutions their strides, and takes them from readers."""
    consumers = graph.consumers()
    hoisted = [node for node in graph.nodes if node.name in strides]
    readers = {reader.name for conv in hoisted for reader in consumers[conv.output]}

    def rule(steps: Steps, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Conv | ops.Pool):
            return None
        if node.name in readers:
            readers.remove(node.name)
            return replace(node, op=replace(node.op, stride=(1, 1)))
        if (stride := strides.pop(node.name, None)) is None:
            return None
        sample = ops.Pool("max", (1, 1), stride)
        if node.residual:
            node = node.with_operands(residual=steps(sample, node.residual, label="shortcut"))
        assert isinstance(node.op, ops.Conv)
        longer = (node.op.stride[0] * stride[0], node.op.stride[1] * stride[1])
        small = replace(node.output, shape=sample.shape(node.output.shape))
        return replace(node, op=replace(node.op, stride=longer), outputs=(small,))

    return rule
