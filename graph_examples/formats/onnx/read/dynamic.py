"""Finds the layers that are quantised dynamically, and restates each as its float layer.

ONNX Runtime's `quantize_dynamic` spells one as DynamicQuantizeLinear, MatMulInteger or ConvInteger,
a Cast, and a Mul by both scales. The nodes before that Mul are read as for `cpu`, and then die.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import permutations

import numpy as np
import onnx
from onnx.helper import make_node

from graph_examples.formats.onnx import row_scales
from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS
from graph_examples.formats.onnx.read.bodies import Body
from graph_examples.formats.onnx.read.reader import ImportState
from graph_examples.graph import Array, ops
from graph_examples.graph.ops.dynamic import Span

_OPSET = 20
_FLOAT_FORMS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


@dataclass(frozen=True)
class DynamicLayer:
    """The names of a layer's operands in the file, of which the last two may be empty."""

    name: str
    x: str
    weights: str
    scales: str
    zero_points: str = ""
    bias: str = ""
    _: KW_ONLY
    op_type: str = "MatMul"
    attributes: Sequence[onnx.AttributeProto] = ()
    span: Span = "tensor"

    def body(self, state: ImportState, output: str) -> Body | None:
        """Give the nodes of the float layer, if its weights are constants that go by filter."""
        weights = state.values.get(self.weights)
        scales = _constant(state, self.scales)
        zeros = _constant(state, self.zero_points) if self.zero_points else np.zeros(())
        if not (weights and weights.tensor.constant) or scales is None or zeros is None:
            return None
        # `after` counts the axes of the result that follow the filters' own.
        axis, after = (0, len(weights.shape) - 2) if self.op_type == "Conv" else (1, 0)
        if axis and len(weights.shape) != 2:
            return None
        filters, rank = weights.shape[axis], len(state.values[self.x].shape)
        by_filter = scales.size == filters and scales.shape[-after - 1 :] == (filters, *[1] * after)
        if not (scales.size == 1 or by_filter) or scales.ndim > rank or filters % zeros.size:
            return None
        grid = np.resize(scales, filters), np.resize(zeros, filters).astype(weights.tensor.dtype)
        names = [f"{output}/{part}" for part in ("scales", "zero_points", "weights", "product")]
        nodes = [
            make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(values))
            for name, values in zip(names, grid, strict=False)
        ]
        nodes += [
            make_node("DequantizeLinear", [self.weights, *names[:2]], [names[2]], axis=axis),
            make_node(self.op_type, [self.x, names[2]], [names[3]], self.name),
        ]
        nodes[-1].attribute.extend(self.attributes)
        if self.bias:
            nodes.append(make_node("Add", [names[3], self.bias], [output]))
        nodes[-1].output[:] = [output]
        return Body(nodes, _OPSET)

    def mark(self, state: ImportState, first: int) -> None:
        """Make the layer that `body` gave dynamic. It is among the nodes from `first` on."""
        nodes = state.graph.nodes
        for place, node in enumerate(nodes[first:], first):
            if isinstance(node.op, ops.Weighted):
                # Weights with several zero points have no codes of ours, and stay floats.
                real = node.operand("weights")
                weights = state.codes[real].tensor if real in state.codes else real
                dynamic = replace(node, op=replace(node.op, dynamic=self.span))
                nodes[place] = dynamic.with_operands(weights=weights)


def dynamic_layer(
    state: ImportState, node: onnx.NodeProto, function: onnx.FunctionProto | None
) -> DynamicLayer | None:
    """Describe the layer that a node ends, if any. `function` is the file's own for the node."""
    inputs, layer = [*node.input, *[""] * 7], None
    if len(node.output) != 1:
        return None
    name = node.name or node.output[0]
    if function:
        if node.domain == row_scales.DOMAIN:
            is_ours = function == row_scales.row_scales_function(state.opset)
            layer = DynamicLayer(name, *inputs[:4], span="row") if is_ours else None
    elif node.op_type == "Mul" and node.domain in DEFAULT_DOMAINS:
        layer = next(
            filter(None, (_spelt_out(state, *two) for two in permutations(inputs[:2]))), None
        )
    elif (node.domain, node.op_type) == ("com.microsoft", "DynamicQuantizeMatMul"):
        layer = DynamicLayer(name, *inputs[:5])
    elif (node.domain, node.op_type) == ("com.microsoft", "MatMulIntegerToFloat"):
        codes, weights, step, scales, zero_point, zero_points, bias = inputs[:7]
        x = _rounded_input(state, codes, step, zero_point)
        layer = DynamicLayer(name, x, weights, scales, zero_points, bias)
    given = layer and state.values.get(layer.x)
    return (
        layer if given and given.tensor.dtype == np.float32 and not given.tensor.constant else None
    )


def _spelt_out(state: ImportState, real_sums: str, both_scales: str) -> DynamicLayer | None:
    cast, product = _maker(state, real_sums, "Cast"), _maker(state, both_scales, "Mul")
    sums = cast and _maker(state, cast.input[0], *_FLOAT_FORMS)
    if not (sums and product) or state.types[real_sums] != np.float32:
        return None
    codes, weights, zero_point, zero_points = [*sums.input, "", ""][:4]
    for step, scales in permutations(product.input):
        if x := _rounded_input(state, codes, step, zero_point):
            name = sums.name.removesuffix("_quant")  # As it was before it was quantised.
            form = {"op_type": _FLOAT_FORMS[sums.op_type], "attributes": sums.attribute}
            return DynamicLayer(name, x, weights, scales, zero_points, **form)
    return None


def _rounded_input(state: ImportState, *outputs: str) -> str:
    """Name the input of the DynamicQuantizeLinear that has just these outputs, if there is one."""
    node = _maker(state, outputs[0], "DynamicQuantizeLinear")
    return node.input[0] if node and tuple(node.output) == outputs else ""


def _maker(state: ImportState, name: str, *op_types: str) -> onnx.NodeProto | None:
    node = state.producers.get(name)
    return node if node and node.op_type in op_types and node.domain in DEFAULT_DOMAINS else None


def _constant(state: ImportState, name: str) -> Array | None:
    value = state.values.get(name)
    return state.arranged(value).values() if value and value.tensor.constant else None
