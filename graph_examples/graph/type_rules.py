"""Which element types each operator takes. Kernels rely on these and do not check again."""

from collections.abc import Sequence

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.tensor import Quantization, Tensor
from graph_examples.support.errors import GraphError

FLOAT_TYPES = (np.dtype(np.float32), np.dtype(np.float16))
CODE_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
_FLOAT_ONLY = {"eltwise": ("div", "max", "min"), "pool": ("l2",)}


def softmax_quantization(dtype: np.dtype[np.integer]) -> Quantization:
    return Quantization.per_tensor(1 / 256, np.iinfo(dtype).min)


def check_types(op: ops.Op, inputs: Sequence[Tensor], output: Tensor) -> None:
    """Activations are float32, float16, or 8-bit codes with one scale.

    Float layers take float constants of either width. Integer ones take 8-bit weights of either
    sign, and an int32 bias whose scale is the input's times the weights'.
    """
    has_parameters = isinstance(op, ops.Weighted | ops.Affine)
    parameters = inputs[1:3] if has_parameters else ()
    operands = [inputs[0], *inputs[3:]] if has_parameters else inputs
    if not all(tensor.constant for tensor in parameters):
        raise GraphError("its weights must be constants")
    for tensor in (*operands, output):
        scales = len(tensor.quantization.scales) if tensor.quantization else 0
        if tensor.dtype not in {0: FLOAT_TYPES, 1: CODE_TYPES}.get(scales, ()):
            raise GraphError("tensors must be float32, float16, or 8-bit with one scale")
    if isinstance(op, ops.Convert):
        return
    if any(tensor.dtype != output.dtype for tensor in operands):
        raise GraphError("its inputs and output must have one type")
    if not output.is_float:
        _check_integer(op, inputs, output)
    elif any(tensor.dtype not in FLOAT_TYPES for tensor in parameters):
        raise GraphError("a float layer needs float weights")


def _check_integer(op: ops.Op, inputs: Sequence[Tensor], output: Tensor) -> None:
    rescales = any(tensor.quantization != output.quantization for tensor in inputs)
    if isinstance(op, ops.Affine | ops.Lrn | ops.Yolo | ops.DetectionOutput):
        raise GraphError("it has no integer form")
    if isinstance(op, ops.Eltwise | ops.Pool) and op.function in _FLOAT_ONLY[op.kind]:
        raise GraphError(f"{op.function} has no integer form")
    if isinstance(op, ops.FusesActivation) and op.activation.bounds is None:
        raise GraphError("an integer layer can only fuse a clamp")
    if isinstance(op, ops.Movement) and rescales:
        raise GraphError("its inputs and output must share one quantisation")
    if isinstance(op, ops.Pool) and rescales and (op.function != "avg" or any(op.pads) or op.ceil):
        raise GraphError("only an average of whole windows can change the quantisation")
    if isinstance(op, ops.Softmax) and output.quantization != softmax_quantization(output.dtype):
        raise GraphError("its output must have scale 1/256 from the lowest code")
    if isinstance(op, ops.Weighted):
        _, weights, bias, *residual = inputs
        scales = len(weights.quantization.scales) if weights.quantization else 0
        if weights.dtype not in CODE_TYPES or scales not in (1, weights.shape[0]):
            raise GraphError("it needs 8-bit weights with one scale, or one for each filter")
        if bias.dtype != np.int32 or residual:
            raise GraphError("it needs an int32 bias, and cannot fuse a residual")
