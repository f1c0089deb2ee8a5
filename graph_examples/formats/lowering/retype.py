"""Changes the element type of a whole graph."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, replace_inputs, replace_outputs, rewrite, substitute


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
    """Hold every 8-bit tensor as `dtype`. Inputs and outputs keep their type, and are converted."""
    inner = cache(lambda tensor: recoded(tensor, dtype))
    outer = {inner(t): t for t in (*graph.inputs, *graph.outputs) if inner(t) is not t}
    unconverted = set(graph.producers())

    def take(steps: Steps, held: Tensor) -> Tensor | None:
        if held not in outer:
            return None
        return steps.make(held, ops.Convert(), steps.input(outer[held]), label="recode")

    def give(steps: Steps, held: Tensor) -> Tensor | None:
        if (given := outer.get(held)) and given in unconverted:
            unconverted.remove(given)
            steps.make(given, ops.Convert(), held, label="recode")
        return given

    return replace_outputs(replace_inputs(substitute(graph, inner), take), give)


def widened(graph: Graph) -> Graph:
    """Make every float16 tensor float32, but for parameters, which keep their width."""
    narrow: dict[Tensor, Tensor] = {}

    def widen(tensor: Tensor) -> Tensor:
        if tensor.dtype != np.float16:
            return tensor
        constant = tensor.constant and tensor.constant.astype(np.float32)
        wide = replace(tensor, dtype=np.dtype(np.float32), constant=constant)
        narrow[wide] = tensor
        return wide

    def mend(steps: Steps, node: Node) -> Node:
        if isinstance(node.op, ops.Convert) and node.inputs[0].is_float and node.output.is_float:
            return replace(node, op=ops.Reshape(node.output.shape))
        if node.op == ops.Cast("float16"):
            return replace(node, op=ops.Cast("float32"))
        parameters = {o.name: node.operand(o.name) for o in node.op.operands if o.parameter}
        return node.with_operands(**{name: narrow.get(x, x) for name, x in parameters.items()})

    return rewrite(substitute(graph, widen), [mend], once=True)
