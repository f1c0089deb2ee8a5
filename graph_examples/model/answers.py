"""Reads a model's outputs as answers about the user's pictures: classes, boxes or segments."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accessors.detections import Detection, to_detections
from accessors.masks import UNSEEN, Segment, class_map, count_segments
from accessors.pictures import Picture, as_picture
from accessors.top import Prediction, best_classes, score_rows
from graph_examples.graph import Array, Tensor
from graph_examples.model.description import Model
from graph_examples.model.feeding import input_size
from graph_examples.model.tasks import as_planes

Size = tuple[int, int]  # Width and height.
_TOP = 5


@dataclass(frozen=True)
class CodedPrediction(Prediction):
    """A class of an 8-bit output, whose `score` is a code."""

    real_score: float


@dataclass(frozen=True)
class Answer:
    """What a model says of one picture, or of one row of its input."""

    row: int  # Within its batch.
    image: str | None  # The picture's file.
    top: Sequence[Prediction] | None = None
    detections: Sequence[Detection] | None = None
    segments: Sequence[Segment] | None = None
    pixels: Array | None = None  # At the output's size: a class for each, or a picture's planes.

    def json(self) -> dict[str, object]:
        """Give the picture's name, and its `top`, `detections` or `segments`."""
        found: dict[str, object] = {"image": self.image}
        for key in ("top", "detections", "segments"):
            if (entries := getattr(self, key)) is not None:
                found[key] = [dict(vars(entry)) for entry in entries]
        return found


def read_answers(
    model: Model,
    outputs: Sequence[Array],
    pictures: Sequence[Picture] = (),
    *,
    rows: int | None = None,
    min_score: float | None = None,
) -> list[Answer]:
    """Give an answer for each of a batch's pictures, or else for its first `rows`, or for all.

    Plain tensors hold no answers. Classes go unnamed where the weights are seeded.
    """
    names = [os.fspath(one) if isinstance(one, str | os.PathLike) else None for one in pictures]
    images, count = dict(enumerate(names)), len(pictures) or rows
    labels = None if model.weights.source == "synthetic" else model.labels
    first = model.graph.outputs[0]
    if model.task == "classify":
        return [
            Answer(row, images.get(row), top=_top(first, scores, labels))
            for row, scores in enumerate(score_rows(outputs[0])[:count])
        ]
    if model.task == "detect" and model.head:
        from graph_examples.model.heads import decode

        sizes = [as_picture(picture).size for picture in pictures]
        boxes = _in_pictures(model, decode(model.head, model.graph, outputs, min_score), sizes)
        sizes = sizes or [input_size(model.graph)] * model.graph.inputs[0].shape[0]
        found = to_detections(boxes, sizes, labels)
        return [
            Answer(row, images.get(row), detections=[box for box in found if box.image == row])
            for row in range(len(sizes))
        ]
    if model.task not in ("segment", "image"):
        return []
    answers = []
    for row, planes in enumerate(as_planes(first, first.real(outputs[0][:count]))):
        if model.task == "image":
            answers.append(Answer(row, images.get(row), pixels=planes))
            continue
        seen = classes = class_map(planes)
        if pictures:
            seen = classes_in_picture(model, classes, as_picture(pictures[row]).size)
        segments = count_segments(seen, labels)
        answers.append(Answer(row, images.get(row), segments=segments, pixels=classes))
    return answers


def classes_in_picture(model: Model, classes: Array, picture: Size) -> Array:
    """Give each pixel of a picture the class at its place in the model's map."""
    start, extent = picture_extent(model, picture)
    columns, rows = (
        np.floor((at + (np.arange(pixels) + 0.5) / pixels * length) * cells).astype(int)
        for at, length, pixels, cells in zip(
            start, extent, picture, classes.shape[::-1], strict=True
        )
    )
    framed = np.pad(classes, 1, constant_values=UNSEEN)
    height, width = classes.shape
    return np.asarray(framed[np.ix_(rows.clip(-1, height) + 1, columns.clip(-1, width) + 1)])


def picture_extent(model: Model, picture: Size) -> tuple[Array, Array]:
    """Give a picture's corner and its size, as fractions of the model's input."""
    if model.preprocessing is None:
        return np.zeros(2), np.ones(2)
    width, height = input_size(model.graph)
    place = model.preprocessing.place(picture, height, width)
    start, extent = np.reshape(place, (2, 2)) / (width, height)
    return start, extent


def _top(tensor: Tensor, scores: Array, labels: Sequence[str] | None) -> list[Prediction]:
    top: list[Prediction] = []
    for index in best_classes(scores, _TOP):
        found = index, labels[index] if labels else None, scores[index].item()
        if tensor.quantization:
            top.append(CodedPrediction(*found, float(tensor.real(scores[index]))))
        else:
            top.append(Prediction(*found))
    return top


def _in_pictures(model: Model, boxes: Array, sizes: Sequence[Size]) -> Array:
    """Move the corners from fractions of the input to fractions of each picture."""
    for image, size in enumerate(sizes):
        start, extent = picture_extent(model, size)
        own = boxes[:, 0] == image
        boxes[own, 3:] = (boxes[own, 3:] - np.tile(start, 2)) / np.tile(extent, 2)
    if model.head != "detection_output":  # Compute Library lets its boxes hang over the edge.
        boxes[:, 3:] = boxes[:, 3:].clip(0, 1)
    return boxes
