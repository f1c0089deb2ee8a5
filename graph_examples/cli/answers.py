"""Shows a run's outputs as what they are: classes, boxes, a picture or plain tensors."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from accessors import (
    DetectionOutputAccessor,
    TopNPredictionsAccessor,
    decode_yolo,
    draw_detections,
    read_labels,
)
from accessors.pictures import read_picture
from accessors.top import class_count, score_rows
from accessors.writers import picture_format, save_picture, to_picture
from graph_examples.api.inputs import Inputs
from graph_examples.cli.run_request import OutputOptions
from graph_examples.graph import Array, Tensor, ops
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn
from graph_examples.support.samples import resolve
from graph_examples.zoo.feeding import image_format
from graph_examples.zoo.model import Model

if TYPE_CHECKING:
    from PIL.Image import Image


class AnswerPrinter:
    """Prints and draws the answers, and keeps one in `rows` for each picture or input row.

    It checks its options when it is made, which is before anything is compiled.
    """

    def __init__(self, options: OutputOptions, model: Model, inputs: Inputs) -> None:
        self.rows: list[dict[str, object]] = []
        self._inputs = inputs
        self._labels = _labels(options, model)
        self._save_to = options.save_image or ""
        self._saved = 0
        if self._save_to:
            picture_format(self._save_to)
            _check_can_draw(model, inputs)

    def show(self, model: Model, outputs: Sequence[Array], pictures: Sequence[str]) -> None:
        """Show one batch. Rows that only repeat a picture, or repeat noise, are left out."""
        given = len(pictures) or (1 if self._inputs.source == "random" else None)
        if model.task == "classify":
            self._classes(model.graph.outputs[0], score_rows(outputs[0])[:given], pictures)
        elif model.task in ("ssd", "yolo"):
            self._boxes(model, outputs, pictures)
        else:
            _summarize(model, outputs)
            if self._save_to:
                self._picture(model, outputs[0][:given])

    def _classes(self, tensor: Tensor, scores: Array, pictures: Sequence[str]) -> None:
        top = TopNPredictionsAccessor(self._labels)
        for index, row in enumerate(scores):
            image = pictures[index] if pictures else None
            if len(self._inputs.pictures) > 1 or len(scores) > 1:
                print("\n" * bool(self.rows) + (f"Image : {image}" if image else f"Row : {index}"))
            top.access_tensor(row)
            best = [dict(vars(prediction)) for prediction in top.predictions[0]]
            if tensor.quantization:
                # On a line of their own, as scripts take the rest of the lines above for the label.
                for one in best:
                    one["real_score"] = float(tensor.real(row[one["id"]]))
                pairs = (f"{one['score']} = {one['real_score']:.4f}" for one in best)
                print(f"Real scores : {', '.join(pairs)}")
            self.rows.append({"image": image, "top": best})

    def _boxes(self, model: Model, outputs: Sequence[Array], paths: Sequence[str]) -> None:
        batch, _, height, width = model.graph.inputs[0].shape
        pictures = [read_picture(path) for path in paths]
        sizes = [picture.size for picture in pictures] or [(width, height)] * batch
        if len(self._inputs.pictures) > 1:
            print(*(f"Image {row} : {path}" for row, path in enumerate(paths)), sep="\n")
        table = DetectionOutputAccessor(sizes, self._labels)
        real = [t.real(array) for t, array in zip(model.graph.outputs, outputs, strict=True)]
        table.access_tensor(real[0] if model.task == "ssd" else decode_yolo(real, (width, height)))
        for row in range(len(sizes)):
            found = [box for box in table.detections if box.image == row]
            image = paths[row] if paths else None
            self.rows.append({"image": image, "detections": [vars(box) for box in found]})
            if self._save_to:
                self._save(draw_detections(pictures[row], found), len(sizes))

    def _picture(self, model: Model, rows: Array) -> None:
        bgr = model.preprocessing is not None and image_format(model).bgr
        for planes in model.graph.outputs[0].real(rows):
            self._save(to_picture(planes, *model.output_range, bgr), len(rows))

    def _save(self, picture: "Image", rows: int) -> None:
        path = Path(self._save_to)
        if max(rows, len(self._inputs.pictures)) > 1:
            path = path.with_stem(f"{path.stem}-{self._saved}")
        save_picture(path, picture)
        self._saved += 1
        print(f"Saved {path}")


def _labels(options: OutputOptions, model: Model) -> Sequence[str] | None:
    labels: Sequence[str] | None = model.labels
    if options.labels and options.labels != options.reference:
        classes = _classes(model)
        labels = read_labels(resolve(options.labels), classes, background=model.task == "ssd")
        if classes is None:
            warn(f"{model.name} yields no classes here, so {options.labels} is not used.")
    return None if model.weights.source == "synthetic" else labels


def _classes(model: Model) -> int | None:
    if model.task == "classify":
        return class_count(model.graph.outputs[0].shape)
    detectors = (node.op for node in model.graph.nodes)
    return next(
        (op.classes for op in detectors if isinstance(op, ops.Yolo | ops.DetectionOutput)), None
    )


def _check_can_draw(model: Model, inputs: Inputs) -> None:
    if model.task not in ("image", "ssd", "yolo"):
        raise InputError(
            f"--save-image is for detectors and image-to-image networks, and {model.name} is "
            "neither. Save its tensors with --save-output."
        )
    if model.task != "image" and not inputs.pictures:
        raise InputError("--save-image draws the boxes on a picture. Give one with --image.")


def _summarize(model: Model, outputs: Sequence[Array]) -> None:
    for tensor, array in zip(model.graph.outputs, outputs, strict=True):
        line = f"Output {tensor.name!r} : {array.dtype} {array.shape}"
        if array.size and array.dtype.kind in "fiub":
            with np.errstate(invalid="ignore"):
                mean = array.mean(dtype=np.float64)
            line += f", min {float(array.min()):.4g}, mean {mean:.4g}, max {float(array.max()):.4g}"
        print(line)
