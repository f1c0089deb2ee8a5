"""Changes the element type of a whole graph."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import Constant, Graph, Node, Tensor, ops


def recoded(tensor: Tensor, dtype: DTypeLike) -> Tensor:
    """Return the same real numbers in int8 or uint8, whose codes are 128 apart."""
    wanted = np.dtype(dtype)
    if tensor.quantization is None or tensor.dtype.itemsize != 1 or tensor.dtype == wanted:
        return tensor
    shift = 128 if wanted == np.uint8 else -128
    constant = tensor.constant and Constant.derive(
        "recode", lambda codes: codes.astype(np.int16) + shift, tensor.constant, dtype=wanted
    )
    quantization = replace(tensor.quantization, zero_point=tensor.zero_point + shift)
    return replace(tensor, dtype=wanted, quantization=quantization, constant=constant)


def with_codes(graph: Graph, dtype: DTypeLike) -> Graph:
    """Hold every 8-bit tensor as `dtype`. The ends keep their type, and are converted."""
    inner = cache(lambda tensor: recoded(tensor, dtype))
    result = graph.with_nodes(_retyped(node, inner) for node in graph.nodes)

    def conversion(source: Tensor, target: Tensor) -> Node:
        name = result.unique_name(f"{source.name}/recode")
        return Node(name, ops.Convert(), (source,), (target,))

    result.nodes[:0] = [conversion(t, inner(t)) for t in graph.inputs if inner(t) is not t]
    made = graph.producers()
    outputs = [t for t in dict.fromkeys(graph.outputs) if t in made and inner(t) is not t]
    result.nodes += [conversion(inner(t), t) for t in outputs]
    return result


def widened(graph: Graph) -> Graph:
    """Compute in float32 what was float16, ends included. Parameters keep their width."""

    @cache
    def wide(tensor: Tensor) -> Tensor:
        if tensor.dtype != np.float16:
            return tensor
        constant = tensor.constant and tensor.constant.astype(np.float32)
        return replace(tensor, dtype=np.dtype(np.float32), constant=constant)

    def widen(node: Node) -> Node:
        kept = {o.name: node.operand(o.name) for o in node.op.operands if o.parameter}
        return _retyped(node, wide).with_operands(**kept)

    nodes = [*map(widen, graph.nodes)]
    for place, node in enumerate(nodes):
        if isinstance(node.op, ops.Convert) and node.inputs[0].is_float and node.output.is_float:
            nodes[place] = replace(node, op=ops.Reshape(node.output.shape))
        elif node.op == ops.Cast("float16"):
            nodes[place] = replace(node, op=ops.Cast("float32"))
    return Graph([*map(wide, graph.inputs)], nodes, [*map(wide, graph.outputs)])


def _retyped(node: Node, change: Callable[[Tensor], Tensor]) -> Node:
    inputs, outputs = tuple(map(change, node.inputs)), tuple(map(change, node.outputs))
    return replace(node, inputs=inputs, outputs=outputs)
