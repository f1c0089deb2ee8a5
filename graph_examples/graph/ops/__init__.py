"""The operators. Each states its operands, rules, cost and decomposition as `Op` describes."""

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
from graph_examples.graph.ops.host import DetectionOutput, Opaque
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
from graph_examples.graph.ops.normalization import Lrn, Softmax
from graph_examples.graph.ops.pooling import Pool, Reduce, same_padding
from graph_examples.graph.ops.resize import Coordinates, Resize
from graph_examples.graph.ops.weighted import Conv, ConvTranspose, Dense, Rounding, Weighted

FusesActivation = Conv | ConvTranspose | Dense | Eltwise | Affine

__all__ = [
    "IDENTITY",
    "KINDS",
    "RELU",
    "RELU6",
    "Activation",
    "Affine",
    "Arithmetic",
    "ChannelShuffle",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Convert",
    "Coordinates",
    "Dense",
    "DepthToSpace",
    "DetectionOutput",
    "Eltwise",
    "Function",
    "FusesActivation",
    "Lrn",
    "Movement",
    "Op",
    "Opaque",
    "Operand",
    "Operands",
    "PRelu",
    "Pad",
    "Pads",
    "Pair",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Rounding",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "TanhGelu",
    "Transpose",
    "Upsample",
    "Weighted",
    "Yolo",
    "require",
    "same_padding",
]
