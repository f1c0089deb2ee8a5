"""Brings a model's outputs back to the user's picture, undoing the crop or the letterbox."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from accessors import decode_yolo
from accessors.masks import UNSEEN
from accessors.pictures import place_picture
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.model.tasks import as_planes, detector_form, input_size

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # Width and height.
_USUAL_MIN_SCORES = {"detect": 0.25, "yolo": 0.5, "ssd": 0.0}


def boxes_in_pictures(
    model: Model, outputs: Sequence[Array], sizes: Sequence[Size], min_score: float | None
) -> Array:
    """Decode a detector's outputs into rows of image, class, score and corners in 0..1."""
    tensors, size = model.graph.outputs, input_size(model.graph)
    real = [tensor.real(array) for tensor, array in zip(tensors, outputs, strict=True)]
    least = _USUAL_MIN_SCORES[model.task] if min_score is None else min_score
    if model.task == "detect":
        rows = detector_form(model.graph).rows(real, size, least)
    elif model.task == "yolo":
        rows = decode_yolo([*map(as_planes, tensors, real)], size, least)
    else:
        rows = real[0].reshape(-1, 7)
    rows = rows[rows[:, 2] > least].astype(np.float64)
    for image, picture in enumerate(sizes):
        start, extent = _extent(model, picture)
        own = rows[:, 0] == image
        corners = (rows[own, 3:] - np.tile(start, 2)) / np.tile(extent, 2)
        # Compute Library's SSD lets its boxes hang over the edge.
        rows[own, 3:] = corners if model.task == "ssd" else corners.clip(0, 1)
    return np.asarray(rows)


def classes_in_picture(model: Model, classes: Array, picture: Size) -> Array:
    """Give each pixel of a picture the class at its place in the model's map."""
    start, extent = _extent(model, picture)
    columns, rows = (
        np.floor((at + (np.arange(pixels) + 0.5) / pixels * length) * cells).astype(int)
        for at, length, pixels, cells in zip(
            start, extent, picture, classes.shape[::-1], strict=True
        )
    )
    framed = np.pad(classes, 1, constant_values=UNSEEN)
    height, width = classes.shape
    return np.asarray(framed[np.ix_(rows.clip(-1, height) + 1, columns.clip(-1, width) + 1)])


def without_bars(model: Model, output: "Image", picture: Size) -> "Image":
    """Cut from an output picture what the model made of the letterbox's bars."""
    start, extent = _extent(model, picture)
    left, top, right, bottom = np.rint([start * output.size, (start + extent) * output.size]).flat
    return output.crop((left, top, right, bottom))


def likely_range(values: Array) -> tuple[float, float]:
    """Guess black and white from among the usual ones, allowing for some overshoot."""
    low, high = np.nanquantile(values.astype(np.float32), [0.01, 0.99])
    return (0, 255) if high > 4 else (-1, 1) if low < -0.25 else (0, 1)


def _extent(model: Model, picture: Size) -> tuple[Array, Array]:
    """Give the picture's corner and its size, as fractions of the model's input."""
    if model.preprocessing is None:
        return np.zeros(2), np.ones(2)
    (width, height), fit = input_size(model.graph), model.preprocessing
    place = place_picture(picture, height, width, fit.crop, fit.letterbox)
    start, extent = np.reshape(place, (2, 2)) / (width, height)
    return start, extent
