"""Spares a convolution the pixels that its readers all skip.

Where every reader of a 1×1 convolution takes only every s-th pixel, the convolution takes that
stride itself. The saving then passes to the convolution before it, whatever its kernel.
"""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor


def subsample_early(graph: Graph) -> Graph:
    while (rewritten := _hoist_one(graph)) is not None:
        graph = rewritten
    return graph


def _sampling(node: Node) -> ops.Pair | None:
    """The stride of a node that looks at single pixels of its first input."""
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool) or any(op.pads):
        return None
    kernel = op.kernel if isinstance(op, ops.Pool) else node.inputs[1].shape[1:3]
    return op.stride if kernel == (1, 1) else None


def _hoist_one(graph: Graph) -> Graph | None:
    consumers = graph.consumers()
    for conv in reversed(graph.nodes):
        if not isinstance(conv.op, ops.Conv) or conv.output in graph.outputs:
            continue
        readers = consumers.get(conv.output, [])
        strides = {None if conv.output in r.inputs[1:] else _sampling(r) for r in readers}
        stride = strides.pop() if len(strides) == 1 else None
        if stride is not None and stride != (1, 1):
            return _hoist(graph, conv, readers, stride)
    return None


def _hoist(graph: Graph, conv: Node, readers: list[Node], stride: ops.Pair) -> Graph:
    assert isinstance(conv.op, ops.Conv)
    rewritten = graph.with_nodes(graph.nodes)
    rewritten.nodes.clear()
    small: Tensor = replace(conv.output, shape=(*readers[0].output.shape[:3], conv.output.shape[3]))
    for node in graph.nodes:
        if node is conv:
            residual = [
                rewritten.add(ops.Pool("max", (1, 1), stride), tensor, name=f"{conv.name}/shortcut")
                for tensor in conv.inputs[3:]
            ]
            longer = (conv.op.stride[0] * stride[0], conv.op.stride[1] * stride[1])
            inputs = (*conv.inputs[:3], *residual)
            node = replace(
                conv, op=replace(conv.op, stride=longer), inputs=inputs, outputs=(small,)
            )
        elif node in readers:
            assert isinstance(node.op, ops.Conv | ops.Pool)
            node = replace(
                node, op=replace(node.op, stride=(1, 1)), inputs=(small, *node.inputs[1:])
            )
        rewritten.nodes.append(node)
    return rewritten
