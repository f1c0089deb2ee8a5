"""Which layers Arm NN runs: those that its parser knows, and that its backend then accepts."""

from dataclasses import replace

import numpy as np

from graph_examples.backends.armnn.network import ComputeDevice, translate
from graph_examples.formats.tflite.subgraph import Operator
from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import substitute
from graph_examples.support.errors import InputError, TargetError

MAX_RANK = 4
# Those that our exporter writes and the parser of Arm NN 20.08 reads.
_PARSED = frozenset(
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE DIV EXP "  # noqa: SIM905
    "FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL NEG PAD "
    "QUANTIZE RELU RELU6 RESHAPE RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX STRIDED_SLICE SUB TANH "
    "TRANSPOSE".split()
)


def alone(node: Node) -> Graph:
    """Make a graph of one layer, with zeros for constants: Arm NN looks only at shapes."""
    graph = Graph.of_nodes([node], [node.output])
    return substitute(graph, lambda tensor: _zeros(tensor) if tensor.constant else tensor)


def overflows(engine: ComputeDevice, node: Node) -> bool:
    """Whether an int8 weight is −128, which overflows Compute Library's 16-bit pairs."""
    if engine.name == "CpuRef" or not isinstance(node.op, ops.Weighted):
        return False
    weights = node.inputs[1]
    return weights.dtype == np.int8 and bool(weights.values().min() == -128)


def runs(engine: ComputeDevice, graph: Graph) -> bool:
    """Whether TFLite's table of writers covers a one-layer graph, and Arm NN takes the result."""
    (node,) = graph.nodes
    tensors = [node.output, *node.inputs]
    if not graph.inputs or ops.dynamic_span(node.op):
        return False
    if any(tensor.dtype == np.float16 for tensor in tensors):
        return False
    try:
        subgraph = translate(graph)
        if not all(_parses(step) and not _is_faulty(step) for step in subgraph.operators):
            return False
        engine.optimize(subgraph)
    except (InputError, TargetError):
        return False
    return True


def _parses(operator: Operator) -> bool:
    tensors = (*operator.inputs, *operator.outputs)
    return operator.name in _PARSED and all(0 < len(t.shape) <= MAX_RANK for t in tensors)


def _is_faulty(operator: Operator) -> bool:
    """Whether Arm NN 20.08 accepts an operator, and then gets it wrong or aborts."""
    name, (x, *others) = operator.name, operator.inputs
    per_channel = any(t.quantization and len(t.quantization.scales) > 1 for t in others)
    if name == "PAD":  # It pads with the code 0, not with the zero point.
        return bool(x.zero_point)
    return name == "FULLY_CONNECTED" and per_channel


def _zeros(tensor: Tensor) -> Tensor:
    shape, dtype = tensor.shape, tensor.dtype
    return replace(tensor, constant=Constant(shape, dtype, "zeros", lambda: np.zeros(shape, dtype)))
