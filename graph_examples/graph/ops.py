"""The operators: attributes, and the rule that gives each one's output shape.

Images are NHWC. Pads are top, left, bottom, right. An output has its first input's type, except
for `Convert`. Integer arithmetic is defined in `fixed_point`.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.tensor import Shape
from graph_examples.support.errors import GraphError
from graph_examples.support.rounding import ceil_div

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]
Rounding = Literal["double", "single"]
Function = Literal[
    "identity",
    "relu",
    "clamp",  # to b..a
    "leaky_relu",  # a·x below zero
    "linear",  # a·x + b
    "logistic",
    "tanh",  # a·tanh(b·x)
    "elu",  # a·(eˣ − 1) below zero
    "soft_relu",  # ln(1 + eˣ)
    "swish",  # x·logistic(a·x)
    "hard_swish",  # x·clamp(x/6 + ½, 0..1)
    "gelu",  # x·Φ(x)
    "abs",
    "square",
    "sqrt",
    "exp",
]


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise GraphError(complaint)


@dataclass(frozen=True)
class Op:
    kind: ClassVar[str]

    def shape(self, *inputs: Shape) -> Shape:
        _require(len(inputs) == 1, "it takes one input")
        return inputs[0]


@dataclass(frozen=True)
class Activation(Op):
    """A function of each element. It is also the last step of the operators that fuse one.

    `points` pins an 8-bit function to a format's own rounding: each is a real input and its result.
    """

    kind: ClassVar[str] = "activation"
    function: Function = "identity"
    a: float = 0.0
    b: float = 0.0
    points: tuple[tuple[float, float], ...] = field(default=(), repr=False)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest result, if the function does nothing but clamp."""
        return {
            "identity": (-math.inf, math.inf),
            "relu": (0.0, math.inf),
            "clamp": (self.b, self.a),
        }.get(self.function)


IDENTITY = Activation()
RELU = Activation("relu")
RELU6 = Activation("clamp", 6.0, 0.0)


@dataclass(frozen=True)
class Conv(Op):
    """activation(x ∗ weights + bias + residual). Depthwise is one group for each input channel.

    Inputs: x, constant OHWI weights, constant bias and, on float graphs, an optional residual.
    """

    kind: ClassVar[str] = "conv"
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    activation: Activation = IDENTITY
    rounding: Rounding = "double"

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias, *residual = inputs
        _check_filter(x, weights, bias, self.groups)
        _require(min(*self.stride, *self.dilation) > 0, "stride and dilation must be positive")
        _require(min(self.pads) >= 0, "pads cannot be negative")
        reach = [(weights[1 + i] - 1) * self.dilation[i] + 1 for i in (0, 1)]
        room = [x[1 + i] + self.pads[i] + self.pads[2 + i] - reach[i] for i in (0, 1)]
        _require(min(room) >= 0, "the kernel is larger than the padded input")
        result = (x[0], room[0] // self.stride[0] + 1, room[1] // self.stride[1] + 1, weights[0])
        _require(residual in ([], [result]), f"the residual must have shape {result}")
        return result


@dataclass(frozen=True)
class ConvTranspose(Op):
    """Each pixel adds its multiple of the kernel to the output; `pads` are cut off the result.

    Inputs: x, constant OHWI weights, constant bias. A negative trailing pad extends the output.
    """

    kind: ClassVar[str] = "conv_transpose"
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    activation: Activation = IDENTITY
    rounding: Rounding = "double"

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        _check_filter(x, weights, bias, 1)
        _require(min(self.stride) > 0, "the stride must be positive")
        _require(min(self.pads[:2]) >= 0, "leading pads cannot be negative")
        height, width = (
            (x[1 + i] - 1) * self.stride[i] + weights[1 + i] - self.pads[i] - self.pads[2 + i]
            for i in (0, 1)
        )
        return x[0], height, width, weights[0]


def _check_filter(x: Shape, weights: Shape, bias: Shape, groups: int) -> None:
    _require(len(x) == len(weights) == 4, "input and weights must have four axes")
    _require(groups > 0 and weights[0] % groups == 0, f"filters must divide into {groups} groups")
    _require(x[3] == weights[3] * groups, f"the weights expect {weights[3] * groups} channels")
    _require(bias == weights[:1], "the bias needs one value for each filter")


@dataclass(frozen=True)
class Dense(Op):
    """Over the last axis. Inputs: x, constant (outputs, inputs) weights, constant bias."""

    kind: ClassVar[str] = "dense"
    activation: Activation = IDENTITY
    rounding: Rounding = "single"

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        _require(len(weights) == 2 and x[-1:] == weights[1:], "the weights do not fit the input")
        _require(bias == weights[:1], "the bias needs one value for each output")
        return *x[:-1], weights[0]


@dataclass(frozen=True)
class Pool(Op):
    """An average divides by its window cut to the padded input, or to the real one if asked.

    `l2` is the root of the average square. With `ceil`, the last window may overhang the padding.
    """

    kind: ClassVar[str] = "pool"
    function: Literal["max", "avg", "l2"]
    kernel: Pair
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    ceil: bool = False
    exclude_padding: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(len(x) == 4, "the input must have four axes")
        _require(min(*self.kernel, *self.stride) > 0, "kernel and stride must be positive")
        _require(min(self.pads) >= 0, "pads cannot be negative")
        sizes = []
        for i in (0, 1):
            room = x[1 + i] + self.pads[i] + self.pads[2 + i] - self.kernel[i]
            steps = ceil_div(room, self.stride[i]) if self.ceil else room // self.stride[i]
            _require(steps >= 0, "the window is larger than the padded input")
            inside = steps * self.stride[i] - self.pads[i] < x[1 + i]
            _require(inside and self.pads[i] < self.kernel[i], "a window holds only padding")
            sizes.append(steps + 1)
        return x[0], *sizes, x[3]

    def counts(self, axis: int, size: int, outputs: int) -> list[int]:
        """Each window's share of the divisor, along height (0) or width (1) of length `size`."""
        before, after = self.pads[axis], self.pads[2 + axis]
        low, high = (0, size) if self.exclude_padding else (-before, size + after)
        starts = (index * self.stride[axis] - before for index in range(outputs))
        return [min(start + self.kernel[axis], high) - max(start, low) for start in starts]


@dataclass(frozen=True)
class Eltwise(Op):
    """Two inputs of one type, broadcast as NumPy does. Integers take add, sub and mul."""

    kind: ClassVar[str] = "eltwise"
    function: Literal["add", "sub", "mul", "div", "max", "min"]
    activation: Activation = IDENTITY

    def shape(self, *inputs: Shape) -> Shape:
        first, second = inputs
        return np.broadcast_shapes(first, second)


@dataclass(frozen=True)
class Affine(Op):
    """x·scale + shift, with a float constant of each for every channel: batch norm or scale."""

    kind: ClassVar[str] = "affine"
    activation: Activation = IDENTITY

    def shape(self, *inputs: Shape) -> Shape:
        x, scale, shift = inputs
        _require(scale == shift == x[-1:], "scale and shift need one value for each channel")
        return x


@dataclass(frozen=True)
class Lrn(Op):
    """x / (kappa + alpha/size · Σx²)^beta, over `size` centred channels. Float only."""

    kind: ClassVar[str] = "lrn"
    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    kappa: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        _require(self.size > 0 and self.size % 2 == 1, "the size must be odd")
        _require(all(inputs), "the input needs an axis of channels")
        return super().shape(*inputs)


@dataclass(frozen=True)
class Softmax(Op):
    """Of beta·x, over the last axis. Integer results have scale 1/256 from the lowest code."""

    kind: ClassVar[str] = "softmax"
    beta: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        _require(0 < self.beta < math.inf, "beta must be positive")
        return super().shape(*inputs)


@dataclass(frozen=True)
class Yolo(Op):
    """The logistic function, on all but each box's width and height. Float only."""

    kind: ClassVar[str] = "yolo"
    classes: int = 80

    def shape(self, *inputs: Shape) -> Shape:
        _require(all(inputs), "the input needs an axis of channels")
        return super().shape(*inputs)

    def is_size(self, channels: int) -> Array:
        """Whether each channel is a width or a height."""
        return np.isin(np.arange(channels) % (self.classes + 5), (2, 3))


@dataclass(frozen=True)
class Convert(Op):
    """Quantise, dequantise, requantise or change float width, as the two tensors' types say."""

    kind: ClassVar[str] = "convert"
    ties: Literal["away", "even"] = "away"


@dataclass(frozen=True)
class Movement(Op):
    """An operator that only moves elements: its inputs and output share one quantisation."""


@dataclass(frozen=True)
class Reshape(Movement):
    kind: ClassVar[str] = "reshape"
    to: Shape

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(math.prod(x) == math.prod(self.to), f"it cannot become {self.to}")
        return self.to


@dataclass(frozen=True)
class Transpose(Movement):
    kind: ClassVar[str] = "transpose"
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(sorted(self.order) == list(range(len(x))), f"{self.order} is no order of its axes")
        return tuple(x[axis] for axis in self.order)


@dataclass(frozen=True)
class Concat(Movement):
    kind: ClassVar[str] = "concat"
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        axis, first = self.axis, inputs[0]
        _require(all(0 <= axis < len(x) for x in inputs), f"there is no axis {axis}")
        others = {x[:axis] + x[axis + 1 :] for x in inputs}
        _require(len(others) == 1, f"the inputs may differ only along axis {axis}")
        return *first[:axis], sum(x[axis] for x in inputs), *first[axis + 1 :]


@dataclass(frozen=True)
class Slice(Movement):
    """`sizes` elements along each axis from `starts`, `steps` apart. A split is several slices."""

    kind: ClassVar[str] = "slice"
    starts: tuple[int, ...]
    sizes: Shape
    steps: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", self.steps or (1,) * len(self.sizes))

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        for length, start, size, step in zip(x, self.starts, self.sizes, self.steps, strict=True):
            inside = start >= 0 and step > 0 and start + (size - 1) * step < length
            _require(inside, "the slice leaves the input")
        return self.sizes


@dataclass(frozen=True)
class Pad(Movement):
    """Elements of the real number `value`, before and after each axis."""

    kind: ClassVar[str] = "pad"
    widths: tuple[Pair, ...]
    value: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(all(min(pair) >= 0 for pair in self.widths), "pads cannot be negative")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))


@dataclass(frozen=True)
class ChannelShuffle(Movement):
    """With groups of K channels, channel g·K + k moves to k·groups + g."""

    kind: ClassVar[str] = "channel_shuffle"
    groups: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(
            self.groups > 0 and x[-1] % self.groups == 0, "the groups must divide the channels"
        )
        return x


@dataclass(frozen=True)
class Upsample(Movement):
    """Repeats each pixel: nearest-neighbour enlargement by whole factors."""

    kind: ClassVar[str] = "upsample"
    factors: Pair = (2, 2)

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, height, width, channels),) = inputs
        return batch, height * self.factors[0], width * self.factors[1], channels


@dataclass(frozen=True)
class DetectionOutput(Op):
    """SSD's box decoding and suppression, always on the host and in float32.

    Inputs: offsets (batch, priors·4), scores (batch, priors·classes), and priors (2, priors·4) as
    corners and variances. Rows of the result are image, label, score, xmin, ymin, xmax, ymax, by
    label and then by falling score; unused rows are zero.
    """

    kind: ClassVar[str] = "detection_output"
    classes: int
    keep_top_k: int = 100
    top_k: int = 100
    nms: float = 0.45
    confidence: float = 0.25
    background: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (batch, offsets), scores, priors = inputs
        fits = scores == (batch, offsets // 4 * self.classes) and priors == (2, offsets)
        _require(fits, "offsets, scores and priors disagree on the number of boxes")
        return batch, self.keep_top_k, 7


@dataclass(frozen=True)
class Opaque(Op):
    """A serialised ONNX model that only `cpu` runs; its inputs and outputs are the node's."""

    kind: ClassVar[str] = "opaque"
    description: str
    model: bytes = field(repr=False)
    detects: bool = False  # Detection post-processing belongs on the host, and is no fallback.


FusesActivation = Conv | ConvTranspose | Dense | Eltwise | Affine
Weighted = Conv | ConvTranspose | Dense
KINDS = frozenset(
    op.kind for op in (*Op.__subclasses__(), *Movement.__subclasses__()) if op is not Movement
)
