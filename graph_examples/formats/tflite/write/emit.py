"""The nodes of a lowered graph as TFLite operators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.formats.lowering import windows
from graph_examples.formats.lowering.retype import recoded
from graph_examples.formats.lowering.rules import is_depthwise
from graph_examples.formats.lowering.windows import rescales
from graph_examples.formats.tflite.subgraph import (
    ACTIVATIONS,
    ELTWISE,
    FUSED_ACTIVATIONS,
    INTEGER_ELTWISE,
    NAMED_ALIKE,
    SAME,
    VALID,
    Operator,
    Subgraph,
    dynamic_span,
)
from graph_examples.formats.tflite.write.restate import bilinear_form
from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.ops.dynamic import Span, filter_scales, span_count

_BY_FUNCTION = {op.function: name for name, op in ACTIVATIONS.items() if op.bounds is None} | {
    name: name.upper() for name in NAMED_ALIKE
}
_INT32 = 2  # In the schema's TensorType.
_BY_BOUNDS = {ops.RELU.bounds: "RELU", ops.RELU6.bounds: "RELU6"}


def emit(graph: Graph) -> Subgraph:
    emitter = _Emitter()
    for node in graph.nodes:
        _WRITERS[type(node.op)](emitter, node, node.op)
    outputs = [emitter.copied(t) if t.constant else t for t in graph.outputs]
    return Subgraph(graph.inputs, emitter.operators, outputs)


def has_writer(node: Node) -> bool:
    """Whether TFLite has an operator for the node, once it is unfused and padded."""
    if isinstance(node.op, ops.Resize):
        return bilinear_form(node) is not None
    if isinstance(node.op, ops.Conv | ops.Dense) and node.op.dynamic:
        return _rounds_as_litert(node, node.op, node.op.dynamic)
    return type(node.op) in _WRITERS and getattr(node.op, "function", None) not in ("l2", "erf")


def _rounds_as_litert(node: Node, op: ops.Conv | ops.Dense, span: Span) -> bool:
    """Whether a dynamic layer has the grids and the weights of a dynamic-range operator."""
    x, weights = node.inputs[:2]
    if weights.is_float or recoded(weights, np.int8).zero_point:
        return False
    if isinstance(op, ops.Conv) and padding(node) is None:  # Its padding becomes a layer apart.
        op = replace(op, pads=(0, 0, 0, 0))
    return span_count(span, x.shape) == span_count(dynamic_span(op, weights.shape), x.shape)


def padding(node: Node) -> int | None:
    """Return TFLite's name for a convolution's or pool's padding, if it has one."""
    assert isinstance(node.op, ops.Conv | ops.Pool)
    if not windows.is_padded(node):
        return VALID
    sizes = zip(node.inputs[0].shape[1:3], node.output.shape[1:3], node.op.stride, strict=True)
    covers = all(out == -(-size // stride) for size, out, stride in sizes)
    centred = all(before == max(before + after, 0) // 2 for before, after in windows.margins(node))
    return SAME if covers and centred and not windows.averages_padding(node) else None


def _integers(values: Any) -> Tensor:
    return Tensor.of("parameter", np.array(values, np.int32))


def _filler(value: float, like: Tensor) -> Tensor:
    real = np.full((1,) * len(like.shape), value, np.float32)
    if like.quantization:
        return Tensor.of("value", to_codes(real, like), like.quantization)
    return Tensor.of("value", np.full(real.shape, value, np.int32) if like.is_index else real)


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
        """Widen float16 weights, which TFLite stores but cannot compute with."""
        if tensor.dtype == np.float16 and tensor not in self._widened:
            wide = self._widened[tensor] = Tensor(tensor.name, tensor.shape, np.dtype(np.float32))
            self.operators.append(Operator("DEQUANTIZE", (tensor,), (wide,)))
        return self._widened.get(tensor, tensor)

    def pool(self, node: Node, op: ops.Pool) -> None:
        if rescales(node):
            self.put("MEAN", [*node.inputs, _integers([1, 2])], node.output, KeepDims=True)
            return
        name = "MAX_POOL_2D" if op.function == "max" else "AVERAGE_POOL_2D"
        window = {"FilterHeight": op.kernel[0], "FilterWidth": op.kernel[1], **_strides(op)}
        self.put(name, node.inputs, node.output, Padding=padding(node), **window)

    def eltwise(self, node: Node, op: ops.Eltwise) -> None:
        fused = FUSED_ACTIVATIONS.index(op.activation)
        operands = [_with_rank(tensor, len(node.output.shape)) for tensor in node.inputs]
        self.put(ELTWISE[op.function], operands, node.output, FusedActivationFunction=fused)

    def integer_eltwise(self, node: Node, op: ops.IntegerEltwise) -> None:
        self.put(INTEGER_ELTWISE[op.function], node.inputs, node.output)

    def compare(self, node: Node, op: ops.Compare) -> None:
        truth = replace(node.output, dtype=np.dtype(bool))
        self.put("CAST", [self.put(op.function.upper(), node.inputs, truth)], node.output)

    def arg_max(self, node: Node, op: ops.ArgMax) -> None:
        out, name = node.output, "ARG_MIN" if op.smallest else "ARG_MAX"
        places = replace(out, shape=out.shape[: op.axis] + out.shape[op.axis + 1 :])
        operands = [*node.inputs, _integers(op.axis)]
        self.reshape(self.put(name, operands, places, OutputType=_INT32), out)

    def top_k(self, node: Node, op: ops.TopK) -> None:
        (x,), places = map(self._wide, node.inputs), node.output
        values = Tensor(f"{places.name}/values", places.shape, x.dtype, x.quantization)
        self.operators.append(Operator("TOPK_V2", (x, _integers(op.count)), (values, places)))

    def gather(self, node: Node, op: ops.Gather) -> None:
        """GATHER refuses a negative index, and one that is too large."""
        x, places = node.inputs
        length = x.shape[op.axis]
        if places.constant:
            places = _integers(places.values().clip(-length, length - 1) % length)
        else:
            for name, bound in ("MAXIMUM", -length), ("MINIMUM", length - 1), ("FLOOR_MOD", length):
                places = self.put(name, [places, _integers(bound)], replace(places))
        self.put("GATHER", [x, places], node.output, Axis=op.axis)

    def matmul(self, node: Node, op: ops.MatMul) -> None:
        self.put("BATCH_MATMUL", node.inputs, node.output, AdjY=op.transposed)

    def resize(self, node: Node, op: ops.Resize) -> None:
        mode = bilinear_form(node)
        grid = {"AlignCorners": mode == "align_corners", "HalfPixelCenters": mode == "half_pixel"}
        self.put("RESIZE_BILINEAR", [*node.inputs, _integers(op.size)], node.output, **grid)

    def softmax(self, node: Node, op: ops.Softmax) -> None:
        self.put("SOFTMAX", node.inputs, node.output, Beta=op.beta)

    def lrn(self, node: Node, op: ops.Lrn) -> None:
        terms = {"Alpha": op.alpha / op.size, "Beta": op.beta, "Bias": op.kappa}
        name = "LOCAL_RESPONSE_NORMALIZATION"
        self.put(name, node.inputs, node.output, Radius=op.size // 2, **terms)

    def convert(self, node: Node, op: ops.Convert) -> None:
        self.put("DEQUANTIZE" if node.output.is_float else "QUANTIZE", node.inputs, node.output)

    def weighted(self, node: Node, op: ops.Conv | ops.Dense) -> None:
        (x, weights, bias), out = node.inputs, node.output
        options = {"FusedActivationFunction": FUSED_ACTIVATIONS.index(op.activation)}
        if op.dynamic:
            codes = Quantization(tuple(filter_scales(weights)))
            weights = replace(recoded(weights, np.int8), quantization=codes)
            options |= {"AsymmetricQuantizeInputs": True} if isinstance(op, ops.Dense) else {}
        elif weights.quantization:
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

    def activation(self, node: Node, op: ops.Activation) -> None:
        (x,), out = node.inputs, node.output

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
        elif op.function == "reciprocal":
            self.put("DIV", [_filler(1, out), x], out)
        elif op.function == "pow":
            self.put("POW", [x, _filler(op.a, out)], out)
        elif op.function == "soft_relu":  # max(x, 0) + ln(1 + exp(−|x|)), which cannot overflow.
            small = step("EXP", step("NEG", step("ABS", x)))
            self.put(
                "ADD", [step("RELU", x), step("LOG", step("ADD", small, _filler(1, out)))], out
            )
        else:
            self.put(_BY_FUNCTION[op.function], [x], out)

    def transpose(self, node: Node, op: ops.Transpose) -> None:
        self.put("TRANSPOSE", [*node.inputs, _integers(op.order)], node.output)

    def concat(self, node: Node, op: ops.Concat) -> None:
        self.put("CONCATENATION", node.inputs, node.output, Axis=op.axis)

    def slice(self, node: Node, op: ops.Slice) -> None:
        (x,), out = node.inputs, node.output
        if max(op.steps, default=1) == 1:
            self.put("SLICE", [x, _integers(op.starts), _integers(op.sizes)], out)
            return
        ends = np.add(op.starts, np.subtract(op.sizes, 1) * op.steps) + 1
        self.put("STRIDED_SLICE", [x, *map(_integers, (op.starts, ends, op.steps))], out)

    def pad(self, node: Node, op: ops.Pad) -> None:
        (x,), out = node.inputs, node.output
        if op.value == 0:
            self.put("PAD", [x, _integers(op.widths)], out)
        else:
            self.put("PADV2", [x, _integers(op.widths), _filler(op.value, out)], out)

    def upsample(self, node: Node, op: ops.Upsample) -> None:
        # Sampling at pixel centres keeps a float scale factor from rounding to a neighbour.
        operands = [*node.inputs, _integers(node.output.shape[1:3])]
        centred = any(factor & factor - 1 for factor in op.factors)
        self.put("RESIZE_NEAREST_NEIGHBOR", operands, node.output, HalfPixelCenters=centred)


_WRITERS: dict[type[ops.Op], Callable[[_Emitter, Node, Any], object]] = {
    ops.Activation: _Emitter.activation,
    ops.ArgMax: _Emitter.arg_max,
    ops.Cast: lambda emitter, node, op: emitter.put("CAST", node.inputs, node.output),
    ops.Compare: _Emitter.compare,
    ops.Concat: _Emitter.concat,
    ops.Conv: _Emitter.weighted,
    ops.Convert: _Emitter.convert,
    ops.Dense: _Emitter.weighted,
    ops.Eltwise: _Emitter.eltwise,
    ops.Gather: _Emitter.gather,
    ops.IntegerEltwise: _Emitter.integer_eltwise,
    ops.Lrn: _Emitter.lrn,
    ops.MatMul: _Emitter.matmul,
    ops.Pad: _Emitter.pad,
    ops.Pool: _Emitter.pool,
    ops.Reshape: lambda emitter, node, op: emitter.reshape(node.inputs[0], node.output),
    ops.Resize: _Emitter.resize,
    ops.Slice: _Emitter.slice,
    ops.Softmax: _Emitter.softmax,
    ops.TopK: _Emitter.top_k,
    ops.Transpose: _Emitter.transpose,
    ops.Upsample: _Emitter.upsample,
}


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Give a constant leading axes, since some runtimes broadcast only between equal ranks."""
    if tensor.constant is None or len(tensor.shape) == rank:
        return tensor
    shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
    return Tensor.of(tensor.name, tensor.constant.reshape(*shape), tensor.quantization)
