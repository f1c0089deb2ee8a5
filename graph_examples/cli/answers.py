"""Shows a run's outputs as what they are: classes, boxes, a mask, a picture or plain tensors."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from accessors import (
    DetectionOutputAccessor,
    TopNPredictionsAccessor,
    draw_detections,
    read_labels,
)
from accessors.labels import without_background
from accessors.masks import class_map, count_segments, draw_mask
from accessors.pictures import read_picture
from accessors.top import score_rows
from accessors.writers import picture_format, save_picture, to_picture
from graph_examples.cli.run_request import OutputOptions
from graph_examples.graph import Array, Tensor
from graph_examples.jobs.inputs import Inputs
from graph_examples.model.decoding import (
    boxes_in_pictures,
    classes_in_picture,
    likely_range,
    without_bars,
)
from graph_examples.model.description import Model
from graph_examples.model.tasks import as_planes, classes_of, detector_form, input_size
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn
from graph_examples.support.samples import resolve

if TYPE_CHECKING:
    from PIL.Image import Image

_DETECTORS = ("ssd", "yolo", "detect")


class AnswerPrinter:
    """Prints and draws the answers, and keeps one in `rows` for each picture or input row.

    It checks its options when it is made, which is before anything is compiled.
    """

    def __init__(
        self, options: OutputOptions, model: Model, inputs: Inputs, labels: Sequence[str] | None
    ) -> None:
        self.rows: list[dict[str, object]] = []
        self._inputs = inputs
        self.labels = None if model.weights.source == "synthetic" else labels
        self._min_score = options.min_score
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
        elif model.task in _DETECTORS:
            self._boxes(model, outputs, pictures)
        elif model.task == "segment":
            self._masks(model, outputs[0][:given], pictures)
        else:
            _summarize(model, outputs)
            if self._save_to:
                self._picture(model, outputs[0][:given], pictures)

    def _classes(self, tensor: Tensor, scores: Array, pictures: Sequence[str]) -> None:
        top = TopNPredictionsAccessor(self.labels)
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
        pictures = [read_picture(path) for path in paths]
        sizes = [picture.size for picture in pictures] or [
            input_size(model.graph)
        ] * model.graph.inputs[0].shape[0]
        if len(self._inputs.pictures) > 1:
            print(*(f"Image {row} : {path}" for row, path in enumerate(paths)), sep="\n")
        table = DetectionOutputAccessor(sizes, self.labels)
        table.access_tensor(boxes_in_pictures(model, outputs, sizes, self._min_score))
        for row in range(len(sizes)):
            found = [box for box in table.detections if box.image == row]
            image = paths[row] if paths else None
            self.rows.append({"image": image, "detections": [vars(box) for box in found]})
            if self._save_to:
                self._save(draw_detections(pictures[row], found), len(sizes))

    def _masks(self, model: Model, rows: Array, paths: Sequence[str]) -> None:
        tensor = model.graph.outputs[0]
        for row, planes in enumerate(as_planes(tensor, tensor.real(rows))):
            classes, image = class_map(planes), paths[row] if paths else None
            if picture := image and read_picture(image):
                classes = classes_in_picture(model, classes, picture.size)
            segments = count_segments(classes, self.labels)
            if len(self._inputs.pictures) > 1:
                print("\n" * bool(self.rows) + f"Image : {image}")
            print("---------- Segments ----------\n", *segments, sep="\n")
            self.rows.append({"image": image, "segments": [*map(vars, segments)]})
            if picture and self._save_to:
                self._save(draw_mask(picture, classes), len(rows))

    def _picture(self, model: Model, rows: Array, paths: Sequence[str]) -> None:
        tensor, preprocessing = model.graph.outputs[0], model.preprocessing
        planes = as_planes(tensor, tensor.real(rows))
        black, white = model.output_range or likely_range(planes)
        if not model.output_range:
            print(f"Black is taken to be {black:g}, and white {white:g}.")
        for row, one in enumerate(planes):
            picture = to_picture(one, black, white, bool(preprocessing and preprocessing.bgr))
            if paths and preprocessing and preprocessing.letterbox:
                picture = without_bars(model, picture, read_picture(paths[row]).size)
            self._save(picture, len(rows))

    def _save(self, picture: "Image", rows: int) -> None:
        path = Path(self._save_to)
        if max(rows, len(self._inputs.pictures)) > 1:
            path = path.with_stem(f"{path.stem}-{self._saved}")
        save_picture(path, picture)
        self._saved += 1
        print(f"Saved {path}")


def read_class_names(options: OutputOptions, model: Model) -> Sequence[str] | None:
    """Read the user's labels, or else take the model's."""
    if not options.labels or options.labels == options.reference:
        return model.labels
    classes = classes_of(model.task, model.graph)
    labels = read_labels(resolve(options.labels), classes, background=model.task == "ssd")
    if model.task in ("features", "image"):
        warn(f"{model.name} yields no classes here, so {options.labels} is not used.")
    # TFLite's SSD counts from the first real class, though its usual list begins with "???".
    is_tflite_ssd = model.task == "detect" and detector_form(model.graph).kind == "ssd"
    return without_background(labels) if is_tflite_ssd else labels


def _check_can_draw(model: Model, inputs: Inputs) -> None:
    if model.task in ("classify", "features"):
        cure = "Save" if model.variant else "Give it a --task, or save"
        raise InputError(
            "--save-image is for detectors, segmenters and image-to-image networks, and "
            f"{model.name} is not known as one. {cure} its tensors with --save-output."
        )
    if model.task != "image" and not inputs.pictures:
        raise InputError("--save-image draws on a picture. Give one with --image.")


def _summarize(model: Model, outputs: Sequence[Array]) -> None:
    for tensor, array in zip(model.graph.outputs, outputs, strict=True):
        line = f"Output {tensor.name!r} : {array.dtype} {array.shape}"
        if array.size and array.dtype.kind in "fiub":
            with np.errstate(invalid="ignore"):
                mean = array.mean(dtype=np.float64)
            line += f", min {float(array.min()):.4g}, mean {mean:.4g}, max {float(array.max()):.4g}"
        print(line)
    if model.task == "features" and model.variant is None and model.preprocessing:
        print("To see boxes, a mask or a picture, give --task.")
