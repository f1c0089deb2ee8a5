"""A loaded model: its graph, and what is needed to feed it and to read its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from accessors import ImageFormat, MeanDeviationPreprocessor
from graph_examples.graph import Array, Graph, Shape, Tensor
from graph_examples.support.errors import NotApplicableError

DataType = Literal["F32", "F16", "QASYMM8", "QASYMM8_SIGNED"]
IoType = Literal["F32", "QASYMM8", "QASYMM8_SIGNED"]
Task = Literal[
    "classify",  # The first output holds a score for each class.
    "features",  # Tensors to compare or save.
    "image",  # The output is a picture.
    "ssd",  # Rows of `ops.DetectionOutput`.
    "yolo",  # Three heads after `ops.Yolo`, not yet decoded.
    "detect",  # A model file's boxes, in one of the forms of `DetectorForm`.
    "segment",  # The first output holds a class, or each class's score, for each pixel.
]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From a picture to the input: resize, crop, order the channels, (pixel − mean) / deviation.

    Pixels are 0..255. `mean` and `deviation` hold one value, or one a channel in tensor order.
    With a `crop` fraction, the short side is resized to size / crop and the centre is cut out, as
    timm does. A `letterbox` fits the whole picture between grey bars. Otherwise it is stretched.
    An 8-bit input takes the result as its codes.
    """

    bgr: bool = False
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)
    crop: float | None = None
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    letterbox: bool = False


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A code stands for scale · (code − zero_point); a float has neither."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    scale: float | None
    zero_point: int | None

    @staticmethod
    def of(tensor: Tensor) -> "TensorInfo":
        codes = (tensor.scale, tensor.zero_point) if tensor.quantization else (None, None)
        return TensorInfo(tensor.name, tensor.shape, tensor.dtype, *codes)

    def json(self) -> dict[str, object]:
        return vars(self) | {"dtype": self.dtype.name}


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
    knows_pixels: bool = True  # False where a model file gets raw pixels for want of anything else.
    labels: tuple[str, ...] | None = None  # Only where the weights are real and the classes known.
    data_type: DataType = "F32"
    output_range: tuple[float, float] | None = (0.0, 1.0)  # Black and white, if they are known.
    default_input: str | None = None  # A .npy file that comes with the weights.
    precision: Precision = Precision()  # What a conversion to a narrow type must honour.
    original: "Model | None" = None  # The float model that this one was converted from.
    calibration: Sequence[Sequence[Array]] = ()  # The original's inputs that set the 8-bit scales.

    @property
    def inputs(self) -> list[TensorInfo]:
        return [*map(TensorInfo.of, self.graph.inputs)]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [*map(TensorInfo.of, self.graph.outputs)]

    @property
    def image_format(self) -> ImageFormat:
        """Its preprocessing, as the accessors take it."""
        wanted = self.preprocessing
        if wanted is None:
            shapes = ", ".join(str(tensor.shape) for tensor in self.graph.inputs)
            raise NotApplicableError(
                f"{self.name} takes {shapes or 'no input'}, which is no picture. "
                "Give it tensors instead."
            )
        return ImageFormat(
            bgr=wanted.bgr,
            preprocessor=MeanDeviationPreprocessor(wanted.mean, wanted.deviation),
            crop=wanted.crop,
            interpolation=wanted.interpolation,
            letterbox=wanted.letterbox,
        )
