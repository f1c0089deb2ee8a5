"""Changes the type in which a narrowed model takes its inputs and gives its outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import recentring
from graph_examples.graph.rewrite import Steps, drop_dead, replace_inputs, replace_outputs, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name


@graph_pass
def with_io_type(graph: Graph, dtype: np.dtype[Any]) -> Graph:
    """Give the graph inputs and outputs of `dtype`, under their old names.

    An 8-bit one takes the scale of the codes next to it. Those that hold plain integers stay.
    """
    return drop_dead(_with_outputs_in(_with_inputs_in(graph, dtype), dtype))


def _with_inputs_in(graph: Graph, dtype: np.dtype[Any]) -> Graph:
    consumers = graph.consumers()
    coded_inputs: dict[Tensor, Tensor] = {}  # By what each is converted to for the old readers.

    def convert_input(steps: Steps, old: Tensor) -> Tensor | None:
        if not _must_change(old, dtype):
            return None
        quantized = (node.output for node in consumers.get(old, []) if _quantizes(node))
        new = steps.input(_retyped(old, dtype, [old, *quantized]))
        inner = replace(old, name=f"{old.name}/{old.dtype}")
        if new.quantization:
            coded_inputs[inner] = new
        return steps.make(inner, ops.Convert(), new, label=old.dtype.name)

    def skip_round_trip(steps: Steps, node: Node) -> Tensor | Node | None:
        if not (_quantizes(node) and (new := coded_inputs.get(node.inputs[0]))):
            return None
        same = (node.output.dtype, node.output.quantization) == (new.dtype, new.quantization)
        return new if same else node.with_operands(x=new)

    return rewrite(replace_inputs(graph, convert_input), [skip_round_trip], once=True)


def _with_outputs_in(graph: Graph, dtype: np.dtype[Any]) -> Graph:
    producers = graph.producers()

    def convert_output(steps: Steps, old: Tensor) -> Tensor | None:
        if not _must_change(old, dtype):
            return None
        maker = producers.get(old)
        dequantizes = maker and isinstance(maker.op, ops.Convert) and old.is_float
        source = maker.inputs[0] if maker and dequantizes else old
        return steps.make(_retyped(old, dtype, [source]), ops.Convert(), source, label=dtype.name)

    return replace_outputs(graph, convert_output)


def _must_change(tensor: Tensor, dtype: np.dtype[Any]) -> bool:
    return tensor.dtype != dtype and (tensor.is_float or tensor.quantization is not None)


def _quantizes(node: Node) -> bool:
    return isinstance(node.op, ops.Convert) and node.output.quantization is not None


def _retyped(tensor: Tensor, dtype: np.dtype[Any], neighbours: list[Tensor]) -> Tensor:
    """Copy an input or output in `dtype`. Codes take the scale of the first coded neighbour."""
    if dtype.kind == "f":
        return replace(tensor, dtype=dtype, quantization=None, constant=None)
    codes = next((other for other in neighbours if other.quantization), None)
    if codes is None:
        raise InputError(
            f"The model has no 8-bit scale for '{tensor.name}', so it cannot be {dtype}. "
            f"Leave out {option_name('io_type')}, or start from the float model."
        )
    zero_point = codes.zero_point + recentring(codes.dtype, dtype)
    quantization = Quantization.per_tensor(codes.scale, zero_point)
    return replace(tensor, dtype=dtype, quantization=quantization, constant=None)
