"""The nodes of a lowered graph as TFLite operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.formats.lowering.rules import is_depthwise
from graph_examples.formats.lowering.windows import rescales
from graph_examples.formats.tflite.subgraph import (
    ACTIVATIONS,
    ELTWISE,
    FUSED_ACTIVATIONS,
    Operator,
    Subgraph,
)
from graph_examples.formats.tflite.write.lower import padding
from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.support.errors import InputError

_BY_FUNCTION = {op.function: name for name, op in ACTIVATIONS.items() if op.bounds is None}
_BY_BOUNDS = {ops.RELU.bounds: "RELU", ops.RELU6.bounds: "RELU6"}


def emit(graph: Graph) -> Subgraph:
    emitter = _Emitter()
    for node in graph.nodes:
        emitter.add(node)
    outputs = [emitter.copied(t) if t.constant else t for t in graph.outputs]
    return Subgraph(graph.inputs, emitter.operators, outputs)


def _integers(values: Any) -> Tensor:
    return Tensor.of("parameter", np.array(values, np.int32))


def _filler(value: float, like: Tensor) -> Tensor:
    real = np.full((1,) * len(like.shape), value, np.float32)
    return Tensor.of("value", real if like.is_float else to_codes(real, like), like.quantization)


def _strides(op: ops.Conv | ops.Pool) -> dict[str, int]:
    return {"StrideH": op.stride[0], "StrideW": op.stride[1]}


class _Emitter:
    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._widened: dict[Tensor, Tensor] = {}

    def put(self, name: str, inputs: Sequence[Tensor], out: Tensor, **options: Any) -> Tensor:
        given = tuple(map(self._wide, inputs))
        self.operators.append(Operator(name, given, (out,), options))
        return out

    def reshape(self, x: Tensor, out: Tensor) -> Tensor:
        return self.put("RESHAPE", [x, _integers(out.shape)], out, NewShape=out.shape)

    def copied(self, constant: Tensor) -> Tensor:
        return self.reshape(constant, replace(self._wide(constant), constant=None))

    def _wide(self, tensor: Tensor) -> Tensor:
        """TFLite stores float16 weights, but computes in float32."""
        if tensor.dtype == np.float16 and tensor not in self._widened:
            wide = self._widened[tensor] = Tensor(tensor.name, tensor.shape, np.dtype(np.float32))
            self.operators.append(Operator("DEQUANTIZE", (tensor,), (wide,)))
        return self._widened.get(tensor, tensor)

    def add(self, node: Node) -> None:
        op, x, out = node.op, node.inputs[0], node.output
        match op:
            case ops.Conv() | ops.Dense():
                self._weighted(node, op)
            case ops.Pool() if rescales(node):
                self.put("MEAN", [x, _integers([1, 2])], out, KeepDims=True)
            case ops.Pool(function, (height, width)):
                name = "MAX_POOL_2D" if function == "max" else "AVERAGE_POOL_2D"
                window = {"FilterHeight": height, "FilterWidth": width, **_strides(op)}
                self.put(name, [x], out, Padding=padding(node), **window)
            case ops.Eltwise(function, activation):
                fused = FUSED_ACTIVATIONS.index(activation)
                operands = [_with_rank(tensor, len(out.shape)) for tensor in node.inputs]
                self.put(ELTWISE[function], operands, out, FusedActivationFunction=fused)
            case ops.Activation():
                self._activation(op, x, out)
            case ops.Softmax(beta):
                self.put("SOFTMAX", [x], out, Beta=beta)
            case ops.Lrn(size, alpha, beta, kappa):
                terms = {"Radius": size // 2, "Alpha": alpha / size, "Beta": beta, "Bias": kappa}
                self.put("LOCAL_RESPONSE_NORMALIZATION", [x], out, **terms)
            case ops.Convert():
                self.put("DEQUANTIZE" if out.is_float else "QUANTIZE", [x], out)
            case _:
                self._movement(node)

    def _weighted(self, node: Node, op: ops.Conv | ops.Dense) -> None:
        (x, weights, bias), out = node.inputs, node.output
        options = {"FusedActivationFunction": FUSED_ACTIVATIONS.index(op.activation)}
        if weights.quantization:
            scales = tuple(x.scale * scale for scale in weights.quantization.scales)
            bias = replace(bias, quantization=Quantization(scales))
        if isinstance(op, ops.Dense):
            if len(x.shape) == 2:
                self.put("FULLY_CONNECTED", [x, weights, bias], out, **options)
                return
            rows = x.size // x.shape[-1]
            x = self.reshape(x, replace(x, shape=(rows, x.shape[-1]), constant=None))
            flat = replace(out, shape=(rows, out.shape[-1]))
            self.reshape(self.put("FULLY_CONNECTED", [x, weights, bias], flat, **options), out)
            return
        options |= {"DilationHFactor": op.dilation[0], "DilationWFactor": op.dilation[1]}
        name = "CONV_2D"
        if is_depthwise(node):
            name, options["DepthMultiplier"] = "DEPTHWISE_CONV_2D", out.shape[3] // op.groups
            turned = weights.data.transpose(3, 1, 2, 0)
            weights = Tensor.of(weights.name, turned, weights.quantization)
        self.put(name, [x, weights, bias], out, Padding=padding(node), **_strides(op), **options)

    def _activation(self, op: ops.Activation, x: Tensor, out: Tensor) -> None:
        def step(name: str, *inputs: Tensor) -> Tensor:
            return self.put(name, inputs, replace(out))

        if op.points:
            self.put("CONCATENATION", [x], out, Axis=0)
        elif op.bounds in _BY_BOUNDS:
            self.put(_BY_BOUNDS[op.bounds], [x], out)
        elif op.bounds:
            low, high = (_filler(bound, out) for bound in op.bounds)
            self.put("MINIMUM", [step("MAXIMUM", x, low), high], out)
        elif op.function == "leaky_relu":
            self.put("LEAKY_RELU", [x], out, Alpha=op.a)
        elif op.function == "gelu":
            self.put("GELU", [x], out)
        elif op.function == "soft_relu":  # max(x, 0) + ln(1 + exp(−|x|)), which cannot overflow.
            small = step("EXP", step("NEG", step("ABS", x)))
            self.put(
                "ADD", [step("RELU", x), step("LOG", step("ADD", small, _filler(1, out)))], out
            )
        else:
            self.put(_BY_FUNCTION[op.function], [x], out)

    def _movement(self, node: Node) -> None:
        x, out = node.inputs[0], node.output
        match node.op:
            case ops.Reshape():
                self.reshape(x, out)
            case ops.Transpose(order):
                self.put("TRANSPOSE", [x, _integers(order)], out)
            case ops.Concat(axis):
                self.put("CONCATENATION", node.inputs, out, Axis=axis)
            case ops.Slice(starts, sizes, steps) if max(steps, default=1) == 1:
                self.put("SLICE", [x, _integers(starts), _integers(sizes)], out)
            case ops.Slice(starts, sizes, steps):
                ends = np.add(starts, np.subtract(sizes, 1) * steps) + 1
                self.put("STRIDED_SLICE", [x, *map(_integers, (starts, ends, steps))], out)
            case ops.Pad(widths, 0):
                self.put("PAD", [x, _integers(widths)], out)
            case ops.Pad(widths, value):
                self.put("PADV2", [x, _integers(widths), _filler(value, out)], out)
            case ops.Upsample():
                # Sampling at pixel centres keeps a float scale factor from rounding to a neighbour.
                size = _integers(out.shape[1:3])
                centred = any(factor & factor - 1 for factor in node.op.factors)
                self.put("RESIZE_NEAREST_NEIGHBOR", [x, size], out, HalfPixelCenters=centred)
            case _:
                raise InputError(
                    f"Layer '{node.name}' ({node.op.kind}) cannot be written as TFLite. "
                    "Export the model as ONNX instead."
                )


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Some runtimes broadcast only between equal ranks."""
    if tensor.constant is None or len(tensor.shape) == rank:
        return tensor
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    return Tensor.of(tensor.name, tensor.constant.reshape(*shape), tensor.quantization)
