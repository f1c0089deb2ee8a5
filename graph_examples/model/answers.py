"""Reads a model's outputs as answers about the user's pictures: classes, boxes or segments."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from accessors.decoding.decoders import (
    BOX_FIELDS,
    Classifier,
    Decoder,
    Detector,
    LoadedDecoder,
    Segmenter,
    View,
)
from accessors.detections import Detection, Keypoint
from accessors.masks import Mask, Segment
from accessors.pictures import Picture, as_frame
from accessors.top import Prediction, class_count
from graph_examples.frames.frame import Frame
from graph_examples.graph import Array
from graph_examples.graph.lengths import padded
from graph_examples.model import heads
from graph_examples.model.description import Model
from graph_examples.model.feeding import input_size, picture_layout, picture_tensor
from graph_examples.model.tasks import as_planes
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn

_SIZES_KEPT = 16
_LARGEST_SCORE = 1.01  # The codes of a probability may round it up.


@dataclass(frozen=True)
class CodedPrediction(Prediction):
    """A class of an 8-bit output, whose `score` is a code."""

    real_score: float


@dataclass(frozen=True)
class Answer:
    """What a model says of one picture, or of one row of its input."""

    row: int  # Within its batch.
    picture: "Picture | None"
    top: Sequence[Prediction] | None = None
    detections: Sequence[Detection] | None = None
    segments: Sequence[Segment] | None = None
    pixels: Array | None = None  # At the output's size: a class for each, or a picture's planes.

    @property
    def image(self) -> str | None:
        """The picture's file, or the frame's name."""
        if isinstance(self.picture, Frame):
            return self.picture.name
        return os.fspath(self.picture) if isinstance(self.picture, str | os.PathLike) else None

    def json(self) -> dict[str, object]:
        """Give the picture's name, and its `top`, `detections` or `segments`."""
        found: dict[str, object] = {"image": self.image}
        for key in ("top", "segments"):
            if (entries := getattr(self, key)) is not None:
                found[key] = [dict(vars(entry)) for entry in entries]
        if self.detections is not None:
            found["detections"] = [detection.json() for detection in self.detections]
        return found


def picture_view(model: Model, picture: Picture) -> View:
    """Say where a picture, or a frame's region, lies in a model's input."""
    region = as_frame(picture).region
    return View(*_placement(model, region[2], region[3]), *region)


def _placement(model: Model, width: int, height: int) -> tuple[int, int, int, int]:
    wide, high = input_size(model.graph)
    fit = model.preprocessing
    return fit.place((width, height), high, wide) if fit else (0, 0, wide, high)


def decoder_of(model: Model) -> Decoder | None:
    """Describe the routines that read a model's outputs, if they hold answers."""
    if model.task == "detect":
        return heads.detector(model)
    if model.task not in ("classify", "segment"):
        return None
    (first,) = heads.described(model.graph.outputs[:1])
    if model.task == "classify":
        return Classifier.of(first, class_count(first.shape))
    return Segmenter(
        input_size(model.graph) if picture_layout(model.graph) else first.grid, first.planes()
    )


def answer_rows(model: Model, decoder: Decoder | None) -> int:
    """Count the rows of a batch that have answers of their own."""
    first = model.graph.outputs[0]
    if isinstance(decoder, Classifier):
        return first.size // decoder.scores.columns
    if isinstance(decoder, Detector):
        return int(min(picture_tensor(model.graph).shape[0], decoder.images))
    return first.shape[0] if model.task in ("segment", "image") else 0


def shown_labels(model: Model) -> Sequence[str]:
    """Give the classes' names, unless the weights are seeded."""
    return () if model.weights.source == "synthetic" else model.labels or ()


class AnswerReader:
    """Is built once for a model, and then reads the outputs of each run."""

    def __init__(self, model: Model) -> None:
        self._model, self._decoder = model, decoder_of(model)
        self._tensors = model.graph.outputs[: None if model.task == "detect" else 1]
        self._labels = dict(enumerate(shown_labels(model)))
        self._rows = answer_rows(model, self._decoder)
        self._place = lru_cache(_SIZES_KEPT)(partial(_placement, model))
        if self._decoder:
            self._routines = LoadedDecoder(self._decoder)

    def read(
        self,
        outputs: Sequence[Array],
        pictures: "Sequence[Picture | None]" = (),
        min_score: float | None = None,
        *,
        masks: bool = True,
    ) -> list[Answer]:
        """Give an answer for each picture, or else for each row of the batch.

        Where there is no picture, places are in the input's own pixels.
        """
        answers, decoder = [], self._decoder
        arrays = self._as_described(outputs) if decoder else outputs
        for row, picture in enumerate(pictures[: self._rows] or [None] * self._rows):
            if isinstance(decoder, Detector):
                found = self._detections(decoder, arrays, row, picture, min_score, masks)
                answers.append(Answer(row, picture, detections=found))
            elif isinstance(decoder, Classifier):
                answers.append(Answer(row, picture, top=self._top(decoder, arrays, row)))
            elif decoder:
                answers.append(self._segments(decoder, arrays, row, picture))
            else:
                first = self._tensors[0]
                (planes,) = as_planes(first, first.real(outputs[0][row : row + 1]))
                answers.append(Answer(row, picture, pixels=planes))
        return answers

    def _seen(self, decoder: Decoder, picture: "Picture | None") -> tuple[View, tuple[int, int]]:
        """Say where a picture lies in the input, and give its whole size."""
        if picture is None:
            return decoder.own_view, decoder.own_view[-2:]
        frame = as_frame(picture)
        return View(*self._place(*frame.region[2:]), *frame.region), (frame.width, frame.height)

    def _as_described(self, outputs: Sequence[Array]) -> list[Array]:
        """Give the routines, which check no bounds, just the arrays that they were made for."""
        arrays = []
        for tensor, array in zip(self._tensors, outputs[: len(self._tensors)], strict=True):
            if array.shape != tensor.shape:
                array = padded(array, tensor)
            if array.size != tensor.size:
                raise InputError(
                    f"Output '{tensor.name}' has shape {array.shape} in place of {tensor.shape}, "
                    "so its answers cannot be read. Save it, and decode it yourself."
                )
            arrays.append(np.ascontiguousarray(array, tensor.dtype))
        return arrays

    def _top(self, decoder: Classifier, arrays: Sequence[Array], row: int) -> list[Prediction]:
        tensor, top = self._tensors[0], list[Prediction]()
        for index, score in self._routines.decode(arrays, row, decoder.own_view)[0].tolist():
            found = int(index), self._labels.get(index), score if tensor.is_float else int(score)
            if tensor.quantization:
                real = np.float32(score - tensor.zero_point) * np.float32(tensor.scale)
                top.append(CodedPrediction(*found, float(real)))
            else:
                top.append(Prediction(*found))
        return top

    def _detections(
        self,
        head: Detector,
        arrays: Sequence[Array],
        row: int,
        picture: "Picture | None",
        min_score: float | None,
        masks: bool,
    ) -> list[Detection]:
        least = head.min_score if min_score is None else min_score
        view, size = self._seen(head, picture)
        records, work = self._routines.decode(arrays, row, view, least)
        found = []
        for index, (class_id, score, *rest) in enumerate(records.tolist()):
            box, keypoints, mask = (rest[0], rest[1], rest[2], rest[3]), None, None
            if head.keypoints[0]:
                values = records[index, BOX_FIELDS:].reshape(-1, 3).tolist()
                keypoints = tuple(map(Keypoint._make, values))
            if head.prototypes and masks:
                corner, pixels = self._routines.mask(arrays, row, view, work, records[index])
                mask = Mask(size, corner, pixels)
            angle, label = rest[4] if head.is_rotated else None, self._labels.get(class_id)
            found.append(Detection(row, int(class_id), label, score, box, angle, keypoints, mask))
        if found and found[0].score > _LARGEST_SCORE:
            warn("Some scores exceed 1, so these may be logits, or a pose model's key points.")
        return found

    def _segments(
        self, decoder: Segmenter, arrays: Sequence[Array], row: int, picture: "Picture | None"
    ) -> Answer:
        records, work = self._routines.decode(arrays, row, self._seen(decoder, picture)[0])
        found = [Segment(int(id), self._labels.get(id), share) for id, share in records.tolist()]
        classes = work.view(np.int32)[: decoder.planes.rows]
        classes = classes.reshape(decoder.planes.output.grid[::-1]).copy()
        return Answer(row, picture, segments=found, pixels=classes)


def read_answers(
    model: Model,
    outputs: Sequence[Array],
    pictures: Sequence[Picture] = (),
    *,
    rows: int | None = None,
    min_score: float | None = None,
    masks: bool = True,
) -> list[Answer]:
    """Give an answer for each of a batch's pictures, or else for its first `rows`, or for all.

    Plain tensors hold no answers. Classes go unnamed where the weights are seeded.
    """
    shown: Sequence[Picture | None] = pictures or [None] * (rows or 0)
    return AnswerReader(model).read(outputs, shown, min_score, masks=masks)


def classes_in_region(model: Model, classes: Array, view: View) -> Array:
    """Give each pixel of a frame's region the class at its place in a segmenter's map, or −1."""
    decoder = decoder_of(model)
    if not isinstance(decoder, Segmenter) or classes.size != decoder.planes.rows:
        raise InputError(f"{model.name} gives no map of classes of shape {classes.shape}.")
    return LoadedDecoder(decoder).class_map(np.ascontiguousarray(classes, np.int32), view)
