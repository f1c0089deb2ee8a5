"""A loaded model: its graph, and what is needed to feed it and to read its outputs."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from accessors.images import Preprocessing as Preprocessing
from graph_examples.graph import Array, Graph, Tensor
from graph_examples.graph.graph import Resizing
from graph_examples.graph.lengths import open_axes
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.options import option_name

DataType = Literal["F32", "F16", "QASYMM8", "QASYMM8_SIGNED"]
IoType = Literal["F32", "QASYMM8", "QASYMM8_SIGNED"]
IO_DTYPES = {"F32": "float32", "QASYMM8": "uint8", "QASYMM8_SIGNED": "int8"}
Task = Literal[
    "classify",  # The first output holds a score for each class.
    "detect",  # Boxes, in the form that the model's head gives them.
    "segment",  # The first output holds a class, or each class's score, for each pixel.
    "image",  # The output is a picture.
    "features",  # Tensors to compare or save.
]
Head = Literal[
    "yolov3",  # Three grids after `ops.Yolo`.
    "yolov5",  # For each anchor a centre, a size, a score for any object, and each class's score.
    "yolov7",  # The same, but for the anchors of its split form.
    "yolov8",  # The same with no score for any object, as YOLO11 has too.
    "yolox",  # As YOLOv5, with the centre as an offset in its cell and the size as a logarithm.
    "rtdetr",  # For each query a centre and a size, and each class's score or the best and its id.
    "end2end",  # Rows of corners, score and class, which need no suppression.
    "ssd",  # TFLite's four outputs, or Caffe's rows of image, class, score and corners.
    "detection_output",  # The rows of `ops.DetectionOutput`, shown as Compute Library shows them.
    "detr",  # Logits, whose last class is "none", beside a centre and a size for each query.
    "obb",  # As YOLOv8 or end2end, and then an angle,
    "pose",  # or key points,
    "segment",  # or the coefficients of a mask, whose prototypes are a further output.
]
# The words by which an `Example` or an export's metadata gives the task and the head at once.
DETECTOR_TASKS: dict[str, Head] = {"ssd": "detection_output", "yolo": "yolov3"}


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A code stands for scale · (code − zero_point); a float has neither.

    An output's `role` is what it holds: values, probabilities, indices, or rows in no fixed order.
    """

    name: str
    shape: tuple[int | None, ...]  # None stands for a length that depends on the data.
    dtype: np.dtype[Any]
    scale: float | None
    zero_point: int | None
    role: str | None = None

    @staticmethod
    def of(tensor: Tensor, role: str | None = None, open_axes: Container[int] = ()) -> "TensorInfo":
        scale, zero_point = (
            (tensor.scale, tensor.zero_point) if tensor.quantization else (None, None)
        )
        shape = tuple(None if a in open_axes else size for a, size in enumerate(tensor.shape))
        return TensorInfo(tensor.name, shape, tensor.dtype, scale, zero_point, role)

    def json(self) -> dict[str, object]:
        facts = vars(self) | {"dtype": self.dtype.name}
        return {key: value for key, value in facts.items() if key != "role" or value}


@dataclass(frozen=True)
class WeightsInfo:
    """Where a model's weights came from, and a digest of them."""

    source: Literal["pretrained", "data", "file", "synthetic"]
    digest: str
    origin: str = ""  # The hub's name for them, or the path.


@dataclass(frozen=True)
class Precision:
    """The exceptions to a narrow type: layers or operator kinds in F32, and the type of I/O."""

    keep_float: tuple[str, ...] = ()
    io_type: IoType | None = None
    min_agreement: float | None = None  # With float. None is the type's default.
    widened: tuple[str, ...] = ()  # The nodes that a search put in F32 to reach it,
    agreement: float | None = None  # and what it reached. None if there was no search.

    @property
    def has_coded_ends(self) -> bool:
        """Whether the inputs and outputs must be 8-bit."""
        return self.io_type not in (None, "F32")


@dataclass(frozen=True, kw_only=True)
class Model:
    """A graph with its weights' origin, its preprocessing and the meaning of its outputs."""

    name: str
    graph: Graph
    weights: WeightsInfo
    variant: Literal["acl", "timm"] | None = None  # None for a model file.
    task: Task = "features"
    head: Head | None = None  # Of a detector. None where its file leaves that open.
    keypoints: tuple[int, int] | None = None  # Their number and the values of each, if stated.
    preprocessing: Preprocessing | None = None  # It gives real values. None if there is no picture.
    knows_pixels: bool = True  # False where nothing states a float input's mean and deviation.
    labels: tuple[str, ...] | None = None
    download_failed: bool = False  # Whether seeded weights stand in for a checkpoint.
    data_type: DataType = "F32"
    output_range: tuple[float, float] | None = (0.0, 1.0)  # Black and white, if they are known.
    default_input: str | None = None  # A .npy file that comes with the weights.
    precision: Precision = Precision()  # What a conversion to a narrow type must honour.
    original: "Model | None" = None  # The float model that this one was converted from.
    calibration: Sequence[Sequence[Array]] = ()  # The original's inputs that set the 8-bit scales.
    has_made_up_scales: bool = False  # Whether those were stand-ins: our cat, or noise.
    fixed_inputs: Mapping[int, Tensor] = field(default_factory=dict)  # By their places in the file.
    resizing: Resizing | None = None  # If its file has open axes, and its type allows other sizes.

    @property
    def inputs(self) -> list[TensorInfo]:
        return [*map(TensorInfo.of, self.graph.inputs)]

    @property
    def outputs(self) -> list[TensorInfo]:
        from graph_examples.graph.origins import origins

        found, axes = origins(self.graph), open_axes(self.graph)
        return [
            TensorInfo.of(tensor, found[tensor].role, axes[tensor]) for tensor in self.graph.outputs
        ]

    @property
    def image_format(self) -> Preprocessing:
        """Its preprocessing, which for an 8-bit input ends in that input's codes."""
        if self.preprocessing is None:
            shapes = ", ".join(str(tensor.shape) for tensor in self.graph.inputs)
            raise NotApplicableError(
                f"{self.name} takes {shapes or 'no input'}, which is no picture. "
                "Give it tensors instead."
            )
        if not self.knows_pixels:
            raise InputError(
                f"{self.name} does not say how pictures are normalised for it. {usual_pixels()}"
            )
        from graph_examples.model.feeding import picture_tensor

        tensor = picture_tensor(self.graph)
        return replace(self.preprocessing, quantization=(tensor.scale, tensor.zero_point))


def usual_pixels() -> str:
    """Name the usual ways to normalise a picture, for a message."""

    def both(mean: str, deviation: str) -> str:
        return f"{option_name('mean', mean)} {option_name('deviation', deviation)}"

    return (
        "Give what it was trained on: "
        f"{both('123.675,116.28,103.53', '58.395,57.12,57.375')} for timm and torchvision, "
        f"{both('127.5', '127.5')} for -1..1, {option_name('deviation', 255)} for 0..1 as in "
        f"YOLO, or {option_name('deviation', 1)} for raw pixels."
    )
