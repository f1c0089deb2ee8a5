"""A loaded model: its graph, and what is needed to feed it and to read its outputs."""

from dataclasses import dataclass
from typing import Literal

from graph_examples.graph import Graph

DataType = Literal["F32", "F16", "QASYMM8", "QASYMM8_SIGNED"]
IoType = Literal["F32", "QASYMM8", "QASYMM8_SIGNED"]
Task = Literal[
    "classify",  # The first output holds a score for each class.
    "features",  # Tensors to compare or save.
    "image",  # The output is a picture.
    "ssd",  # Rows of `ops.DetectionOutput`.
    "yolo",  # Three heads after `ops.Yolo`, not yet decoded.
]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From a picture to the input: resize, crop, order the channels, (pixel − mean) / deviation.

    Pixels are 0..255. `mean` and `deviation` hold one value, or one a channel in tensor order.
    With a `crop` fraction, the short side is resized to size / crop and the centre is cut out, as
    timm does; without one, the whole picture is stretched to the input's size.
    An 8-bit input takes the result as its codes.
    """

    bgr: bool = False
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)
    crop: float | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"


@dataclass(frozen=True)
class WeightsInfo:
    """Where a model's weights came from, and a digest of them."""

    source: Literal["pretrained", "data", "file", "synthetic"]
    digest: str
    origin: str = ""  # The hub's name for them, or the path.


@dataclass(frozen=True)
class Precision:
    """The exceptions to a narrow type: layers or operator kinds that stay F32, and the ends."""

    keep_float: tuple[str, ...] = ()
    io_type: IoType | None = None


@dataclass(frozen=True, kw_only=True)
class Model:
    """A graph with its weights' origin, its preprocessing and the meaning of its outputs."""

    name: str
    graph: Graph
    weights: WeightsInfo
    variant: Literal["acl", "timm"] | None = None  # None for a model file.
    task: Task = "features"
    preprocessing: Preprocessing | None = None  # None if the input is no picture.
    labels: tuple[str, ...] | None = None  # Only where the weights are real and the classes known.
    data_type: DataType = "F32"
    output_range: tuple[float, float] = (0.0, 1.0)  # Black and white, for the "image" task.
    default_input: str | None = None  # A .npy file that comes with the weights.
    precision: Precision = Precision()  # What a conversion to a narrow type must honour.
