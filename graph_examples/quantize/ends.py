"""Changes the type in which a narrowed model takes its inputs and gives its outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import recentring
from graph_examples.graph.passes.drop_dead import drop_dead
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name


@graph_pass
def with_ends(graph: Graph, dtype: np.dtype[Any]) -> Graph:
    """Give the graph inputs and outputs of `dtype`, under their old names.

    An 8-bit end takes the scale of the codes next to it. Ends that hold plain integers stay.
    """
    graph = graph.with_nodes(graph.nodes)
    for old in graph.inputs:
        if _must_change(old, dtype):
            graph = _with_new_input(graph, old, dtype)
    for place, old in enumerate(graph.outputs):
        if _must_change(old, dtype):
            graph.outputs[place] = _new_output(graph, old, dtype)
    return drop_dead(graph)


def _must_change(end: Tensor, dtype: np.dtype[Any]) -> bool:
    return end.dtype != dtype and (end.is_float or end.quantization is not None)


def _with_new_input(graph: Graph, old: Tensor, dtype: np.dtype[Any]) -> Graph:
    readers = graph.consumers().get(old, [])
    quantizers = [n for n in readers if isinstance(n.op, ops.Convert) and n.output.quantization]
    new = _retyped(old, dtype, [old, *(node.output for node in quantizers)])
    inner = replace(old, name=graph.unique_name(f"{old.name}/{old.dtype}"))
    front = Node(inner.name, ops.Convert(), (new,), (old,))
    bypassed = {node.name for node in quantizers if new.quantization}

    def rule(steps: Steps, node: Node) -> Tensor | Node | None:
        if node is front:
            return replace(front, outputs=(inner,))
        if node.name not in bypassed:
            return None
        bypassed.remove(node.name)
        same = (node.output.dtype, node.output.quantization) == (new.dtype, new.quantization)
        return new if same else node.with_operands(x=new)

    inputs = [new if tensor is old else tensor for tensor in graph.inputs]
    return rewrite(Graph(inputs, [front, *graph.nodes], graph.outputs), [rule])


def _new_output(graph: Graph, old: Tensor, dtype: np.dtype[Any]) -> Tensor:
    maker = graph.producers().get(old)
    dequantizes = maker and isinstance(maker.op, ops.Convert) and old.is_float
    source = maker.inputs[0] if maker and dequantizes else old
    new = _retyped(old, dtype, [source])
    name = graph.unique_name(f"{old.name}/{dtype}")
    graph.nodes.append(Node(name, ops.Convert(), (source,), (new,)))
    return new


def _retyped(end: Tensor, dtype: np.dtype[Any], neighbours: list[Tensor]) -> Tensor:
    if dtype.kind == "f":
        return replace(end, dtype=dtype, quantization=None, constant=None)
    codes = next((tensor for tensor in neighbours if tensor.quantization), None)
    if codes is None:
        raise InputError(
            f"The model has no 8-bit scale for '{end.name}', so that end cannot be {dtype}. "
            f"Leave out {option_name('io_type')}, or start from the float model."
        )
    zero_point = codes.zero_point + recentring(codes.dtype, dtype)
    quantization = Quantization.per_tensor(codes.scale, zero_point)
    return replace(end, dtype=dtype, quantization=quantization, constant=None)
