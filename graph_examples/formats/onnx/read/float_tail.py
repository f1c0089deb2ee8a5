"""Finds the last layers of an ONNX model that stay float when the model is quantised.

These operators give a float output, as those that only `cpu` runs do, and callers rely on its type.
"""

from collections.abc import Container, Sequence

import onnx

from graph_examples.graph import Graph, Node, Tensor, ops

# An output of one of these is 8-bit, but for the forms that `gives_float` names.
_NARROWED = frozenset({
    "Abs", "Add", "AveragePool", "BatchNormalization", "Cast", "Clip", "Concat", "Conv",
    "ConvTranspose", "Div", "Elu", "Exp", "Gelu", "Gemm", "GlobalAveragePool", "GlobalMaxPool",
    "HardSigmoid", "HardSwish", "LRN", "LeakyRelu", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg",
    "PRelu", "ReduceMax", "ReduceMean", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt", "Sub",
    "Sum", "Swish", "Tanh",
})  # fmt: skip


def gives_float(source: onnx.NodeProto, layers: Sequence[Node]) -> bool:
    """Whether the output of `source`, which was read as `layers`, stays float."""
    operators = [layer.op for layer in layers]
    if source.op_type == "Pow":
        return ops.Activation("square") not in operators[-1:]
    return source.op_type not in _NARROWED or any(
        isinstance(op, ops.MatMul | ops.TanhGelu) for op in operators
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
