"""A TFLite model as plain records, between the flatbuffer and our graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graph_examples.graph import Shape, Tensor, ops
from graph_examples.graph.ops.dynamic import Span

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
SAME, VALID = 0, 1
RELU_N1_TO_1 = ops.Activation("clamp", 1.0, -1.0)
TANH = ops.Activation("tanh", 1.0, 1.0)
# By their codes. The schema goes on to TANH and SIGN_BIT, which LiteRT's kernels pass over.
FUSED_ACTIVATIONS = (ops.IDENTITY, ops.RELU, RELU_N1_TO_1, ops.RELU6)
ELTWISE = {
    "add": "ADD",
    "sub": "SUB",
    "mul": "MUL",
    "div": "DIV",
    "max": "MAXIMUM",
    "min": "MINIMUM",
}
ACTIVATIONS = {
    "RELU": ops.RELU,
    "RELU6": ops.RELU6,
    "RELU_N1_TO_1": RELU_N1_TO_1,
    "TANH": TANH,
    "LOGISTIC": ops.Activation("logistic"),
    "HARD_SWISH": ops.Activation("hard_swish"),
    "ABS": ops.Activation("abs"),
    "SQRT": ops.Activation("sqrt"),
    "EXP": ops.Activation("exp"),
}
# Functions whose operator has their name, in capitals.
NAMED_ALIKE: tuple[ops.Function, ...] = (
    "log", "rsqrt", "sin", "cos", "floor", "ceil", "round", "sign",
)  # fmt: skip
INTEGER_ELTWISE = ELTWISE | {"floor_div": "FLOOR_DIV", "mod": "FLOOR_MOD"}
TRANSPOSED_WITH_BIAS = "custom Convolution2DTransposeBias"  # MediaPipe's.
DETECTION = "custom TFLite_Detection_PostProcess"
COMPOSITE = "STABLEHLO_COMPOSITE"
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
RESOURCE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
TYPES = {
    name.upper(): np.dtype(name)
    for name in (
        "float32",
        "float16",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "bool",
        "complex64",
    )
}
# The schema's table of options, for the operators whose options matter.
OPTION_TABLES = {
    "ADD": "AddOptions",
    "ARG_MAX": "ArgMaxOptions",
    "ARG_MIN": "ArgMinOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "CONCATENATION": "ConcatenationOptions",
    "CONV_2D": "Conv2DOptions",
    "CUMSUM": "CumsumOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DEPTH_TO_SPACE": "DepthToSpaceOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GATHER": "GatherOptions",
    "GELU": "GeluOptions",
    "L2_NORMALIZATION": "L2NormOptions",
    "L2_POOL_2D": "Pool2DOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "LOCAL_RESPONSE_NORMALIZATION": "LocalResponseNormalizationOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "MIRROR_PAD": "MirrorPadOptions",
    "MUL": "MulOptions",
    "ONE_HOT": "OneHotOptions",
    "PACK": "PackOptions",
    **{f"REDUCE_{name}": "ReducerOptions" for name in ("ALL", "ANY", "MAX", "MIN", "PROD")},
    "RESHAPE": "ReshapeOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "SHAPE": "ShapeOptions",
    "SOFTMAX": "SoftmaxOptions",
    "SPACE_TO_DEPTH": "SpaceToDepthOptions",
    "SPLIT": "SplitOptions",
    "SPLIT_V": "SplitVOptions",
    "SQUEEZE": "SqueezeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "SUB": "SubOptions",
    "SUM": "ReducerOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    LSTM: "UnidirectionalSequenceLSTMOptions",
    "UNPACK": "UnpackOptions",
    "VAR_HANDLE": "VarHandleOptions",
}
# The options that the reader heeds. A model that sets any other is refused.
OPTIONS_UNDERSTOOD = frozenset({
    "AlignCorners", "Alpha", "Approximate", "Axis", "BeginMask", "Beta", "Bias", "BlockSize",
    "DilationHFactor", "DilationWFactor", "EllipsisMask", "EndMask", "FilterHeight", "FilterWidth",
    "FusedActivationFunction", "HalfPixelCenters", "KeepDims", "KeepNumDims", "Mode",
    "NewAxisMask", "NewShape", "Offset", "Padding", "Radius", "ShrinkAxisMask", "SqueezeDims",
    "StrideH", "StrideW", "WeightsFormat", "AdjX", "AdjY", "BatchDims", "Exclusive", "Reverse",
    "CellClip", "Container", "ProjClip", "SharedName", "TimeMajor",
    # These repeat what the tensors say.
    "DepthMultiplier", "Num", "NumSplits", "OutType", "OutputType", "QuantizedBiasType",
    "ValuesCount",
    # These concern only int16 layers, and the rounding of a float layer's input to 8 bits.
    "AsymmetricQuantizeInputs", "PotScaleInt16",
})  # fmt: skip
# LiteRT runs these on the codes as they are, even if the output has another scale.
KEEP_CODES = frozenset({
    "AVERAGE_POOL_2D", "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "EXPAND_DIMS", "MAXIMUM",
    "MAX_POOL_2D", "MINIMUM", "MIRROR_PAD", "PAD", "PADV2", "REDUCE_MAX", "RESHAPE",
    "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH",
    "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TRANSPOSE", "UNPACK", "BROADCAST_TO", "FILL",
    "GATHER", "GATHER_ND", "REDUCE_MIN", "REVERSE_V2", "SELECT", "SELECT_V2", "TILE",
})  # fmt: skip


def dynamic_span(op: ops.Weighted, weights: Shape) -> Span:
    """Return what shares a grid when LiteRT runs a dynamic-range layer, as it does with XNNPACK."""
    is_pointwise = isinstance(op, ops.Conv) and ops.is_pointwise(op, weights)
    return "row" if is_pointwise or isinstance(op, ops.Dense) else "image"


@dataclass(frozen=True)
class Operator:
    """One operator of a TFLite file.

    `name` and the keys of `options` are the schema's. None stands for an input left out.
    """

    name: str
    inputs: tuple[Any, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    place: int = 0  # Among the operators of its subgraph, in the file that it was read from.
    refusal: str = ""  # Why we cannot run it, if the decoder can tell.

    def scale_axis(self, index: int) -> int:
        """Return the axis along which an input may have a scale for each channel."""
        return 3 if (self.name, index) == ("DEPTHWISE_CONV_2D", 1) else 0


@dataclass
class Subgraph:
    """The operators that one signature runs, in order."""

    inputs: list[Tensor]
    operators: list[Operator]
    outputs: list[Tensor]
    metadata: dict[str, str] = field(default_factory=dict)
    has_dynamic_range: bool = False  # Some float layer has 8-bit weights, which we widen.
    numbers: dict[Tensor, int] = field(default_factory=dict)  # Those that the file gives tensors.
