"""The operators. Each states its operands, rules, cost and decomposition as `Op` describes."""

from graph_examples.graph.ops.attention import Attention, MatMul
from graph_examples.graph.ops.base import KINDS, Op, Operand, Operands, Pads, Pair, require
from graph_examples.graph.ops.elementwise import (
    IDENTITY,
    RELU,
    RELU6,
    Activation,
    Affine,
    Arithmetic,
    Convert,
    Eltwise,
    Function,
    PRelu,
    TanhGelu,
    Yolo,
)
from graph_examples.graph.ops.gather import (
    Border,
    BorderPad,
    Gather,
    GatherElements,
    GatherNd,
    Select,
)
from graph_examples.graph.ops.grid_sample import GridSample
from graph_examples.graph.ops.host import DetectionOutput, Opaque
from graph_examples.graph.ops.integer import (
    ArgMax,
    Cast,
    Compare,
    Comparison,
    Guard,
    IntegerArithmetic,
    IntegerEltwise,
    PlainType,
)
from graph_examples.graph.ops.movement import (
    ChannelShuffle,
    Concat,
    DepthToSpace,
    Movement,
    Pad,
    Reshape,
    Slice,
    SpaceToDepth,
    Transpose,
    Upsample,
)
from graph_examples.graph.ops.normalization import LayerNorm, Lrn, Softmax
from graph_examples.graph.ops.pooling import Pool, Reduce, same_padding
from graph_examples.graph.ops.ranking import Prefix, Suppression, TopK
from graph_examples.graph.ops.recurrent import Gru, Lstm
from graph_examples.graph.ops.resize import SHARE_BITS, Coordinates, Nearest, Resize, Taps
from graph_examples.graph.ops.spectrum import Fourier, Magnitude
from graph_examples.graph.ops.state import ReadState, WriteState
from graph_examples.graph.ops.weighted import Conv, ConvTranspose, Dense, Rounding, Weighted

FusesActivation = Conv | ConvTranspose | Dense | Eltwise | Affine

__all__ = [
    "IDENTITY",
    "KINDS",
    "RELU",
    "RELU6",
    "SHARE_BITS",
    "Activation",
    "Affine",
    "ArgMax",
    "Arithmetic",
    "Attention",
    "Border",
    "BorderPad",
    "Cast",
    "ChannelShuffle",
    "Compare",
    "Comparison",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Convert",
    "Coordinates",
    "Dense",
    "DepthToSpace",
    "DetectionOutput",
    "Eltwise",
    "Fourier",
    "Function",
    "FusesActivation",
    "Gather",
    "GatherElements",
    "GatherNd",
    "GridSample",
    "Gru",
    "Guard",
    "IntegerArithmetic",
    "IntegerEltwise",
    "LayerNorm",
    "Lrn",
    "Lstm",
    "Magnitude",
    "MatMul",
    "Movement",
    "Nearest",
    "Op",
    "Opaque",
    "Operand",
    "Operands",
    "PRelu",
    "Pad",
    "Pads",
    "Pair",
    "PlainType",
    "Pool",
    "Prefix",
    "ReadState",
    "Reduce",
    "Reshape",
    "Resize",
    "Rounding",
    "Select",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "Suppression",
    "TanhGelu",
    "Taps",
    "TopK",
    "Transpose",
    "Upsample",
    "Weighted",
    "WriteState",
    "Yolo",
    "require",
    "same_padding",
]
