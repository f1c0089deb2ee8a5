"""Finds the last layers of an ONNX model that stay float when the model is quantised.

These operators give a float output, as those that only `cpu` runs do, and callers rely on its type.
"""

from collections.abc import Container, Sequence

import onnx

from graph_examples.graph import Graph, Node, Tensor, ops


def gives_float(source: onnx.NodeProto, layers: Sequence[Node]) -> bool:
    """Whether `source`, read as `layers`, is a bilinear resize, a sum, a tanh GELU or a cube."""
    operators = [layer.op for layer in layers]
    if source.op_type == "Pow":
        return ops.Eltwise("mul") in operators
    return source.op_type == "ReduceSum" or any(
        isinstance(op, ops.Resize | ops.TanhGelu) for op in operators
    )


def float_tail(graph: Graph, results: Container[Tensor]) -> tuple[str, ...]:
    """Name the makers of those `results` that are only moved on their way to an output."""
    wanted, names = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.output in wanted and (node.output in results or isinstance(node.op, ops.Movement)):
            wanted.update(node.inputs)
            if not isinstance(node.op, ops.Movement):
                names.append(node.name)
    return tuple(names)
