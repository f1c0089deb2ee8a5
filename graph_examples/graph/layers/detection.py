"""The heads of object detectors."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Constant
from graph_examples.graph.stream import Layer, Stream
from graph_examples.graph.tensor import Tensor


@dataclass(eq=False, repr=False)
class YOLOLayer(Layer):
    """Applies the logistic function to all but each box's width and height."""

    kind: ClassVar[str] = "yolo"
    classes: int = 80

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(ops.Yolo(self.classes), stream.tail, name=name)


@dataclass(eq=False, repr=False)
class PriorBoxLayer(Layer):
    """SSD's default boxes for each cell of the tail: a row of corners and a row of variances.

    A cell has the square of `min_size` pixels, the square between that and `max_size`, and then
    each aspect ratio and its reciprocal. Corners are fractions of the size of `image`.
    """

    kind: ClassVar[str] = "prior_box"
    image: Stream
    min_size: float
    max_size: float | None = None
    _: KW_ONLY
    aspect_ratios: tuple[float, ...] = ()
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2)
    offset: float = 0.5

    def attach(self, stream: Stream, name: str) -> Tensor:
        stream.image(name)
        side = self.min_size
        squares = [side, math.sqrt(side * self.max_size)] if self.max_size else [side]
        roots = [math.sqrt(ratio) ** sign for ratio in self.aspect_ratios for sign in (1, -1)]
        sizes = [(s, s) for s in squares] + [(side * root, side / root) for root in roots]
        halves = np.array(sizes) / self.image.shape[:1:-1] / 2
        across, down = ((np.arange(cells) + self.offset) / cells for cells in stream.shape[:1:-1])
        centres = np.stack(np.meshgrid(across, down), -1).reshape(-1, 1, 2)
        corners = np.concatenate([centres - halves, centres + halves], -1).reshape(-1)
        rows = np.array([corners, np.tile(self.variances, corners.size // 4)], np.float32)
        return stream.constant(name, Constant.of(rows))


@dataclass(eq=False, repr=False)
class DetectionOutputLayer(Layer):
    """Turns the tail's offsets into rows of image, label, score, xmin, ymin, xmax, ymax."""

    kind: ClassVar[str] = "detection_output"
    scores: Stream
    priors: Stream
    classes: int
    _: KW_ONLY
    keep_top_k: int = 100
    top_k: int = 100
    nms: float = 0.45
    confidence: float = 0.25

    def attach(self, stream: Stream, name: str) -> Tensor:
        op = ops.DetectionOutput(
            self.classes, self.keep_top_k, self.top_k, self.nms, self.confidence
        )
        return stream.graph.add(op, stream.tail, self.scores.tail, self.priors.tail, name=name)
