"""Shows a model's answers as text, and draws them as pictures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from accessors.detections import draw_detections, format_detections
from accessors.masks import draw_mask
from accessors.pictures import as_frame, as_picture
from accessors.writers import picture_format, save_picture, to_picture
from graph_examples.graph import Array
from graph_examples.model.answers import Answer, CodedPrediction, classes_in_region, picture_view
from graph_examples.model.description import Model
from graph_examples.model.feeding import input_size
from graph_examples.support.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


def format_answers(model: Model, answers: Sequence[Answer], titled: bool = False) -> str:
    """Format the answers of one batch or more. `titled` names the picture even if it is alone."""
    titled = titled or len(answers) > 1
    if model.task == "detect":
        starts = [index for index, answer in enumerate(answers) if answer.row == 0]
        spans = zip(starts, [*starts[1:], len(answers)], strict=False)
        return "\n".join(_boxes(answers[start:end], titled) for start, end in spans)
    sections = []
    for answer in answers:
        if lines := _classes(answer):
            title = f"Image : {answer.image}" if answer.image else f"Row : {answer.row}"
            sections.append("\n".join([title, *lines] if titled else lines))
    return "\n\n".join(sections)


def format_outputs(model: Model, outputs: Sequence[Array]) -> str:
    """Give the range of each output, for a model that has no classes or boxes to show."""
    lines = []
    for tensor, array in zip(model.graph.outputs, outputs, strict=True):
        line = f"Output {tensor.name!r} : {array.dtype} {array.shape}"
        if array.size and array.dtype.kind in "fiub":
            with np.errstate(invalid="ignore"):
                mean = array.mean(dtype=np.float64)
            line += f", min {float(array.min()):.4g}, mean {mean:.4g}, max {float(array.max()):.4g}"
        lines.append(line)
    if model.task == "detect" and not model.head:
        lines.append("To see boxes, give --head.")
    elif model.task == "features" and model.preprocessing and not (model.variant or model.head):
        lines.append("To see boxes, a mask or a picture, give --task.")
    return "\n".join(lines)


def require_drawable(model: Model, has_pictures: bool, path: str) -> None:
    """Refuse --save-image before anything is compiled, if there will be nothing to draw."""
    picture_format(path)
    if model.task in ("classify", "features"):
        cure = "Save" if model.variant else "Give it a --task, or save"
        raise InputError(
            "--save-image is for detectors, segmenters and image-to-image networks, and "
            f"{model.name} is not known as one. {cure} its tensors with --save-output."
        )
    if model.task == "detect" and not model.head:
        raise InputError(f"{model.name} gives no boxes to draw. Use --save-output.")
    if model.task != "image" and not has_pictures:
        raise InputError("--save-image draws on a picture. Give one with --image.")


def save_drawings(
    model: Model, answers: Sequence[Answer], path: str, first: int = 0, numbered: bool = False
) -> list[str]:
    """Draw each answer, and return the lines that tell of it.

    Several pictures, or any if `numbered`, get a number in their names, counting from `first`.
    """
    lines = []
    if model.task == "image" and not model.output_range:
        black, white = _likely_range(np.array([answer.pixels for answer in answers]))
        lines.append(f"Black is taken to be {black:g}, and white {white:g}.")
        model = replace(model, output_range=(black, white))
    for number, answer in enumerate(answers, first):
        file = Path(path)
        if numbered or len(answers) > 1:
            file = file.with_stem(f"{file.stem}-{number}")
        save_picture(file, _draw(model, answer))
        lines.append(f"Saved {file}")
    return lines


def _classes(answer: Answer) -> list[str]:
    if answer.segments is not None:
        return ["---------- Segments ----------\n", *map(str, answer.segments)]
    if answer.top is None:
        return []
    lines = [f"---------- Top {len(answer.top)} predictions ----------\n", *map(str, answer.top)]
    if coded := [one for one in answer.top if isinstance(one, CodedPrediction)]:
        # On a line of their own, as scripts take the rest of the lines above for the label.
        pairs = (f"{one.score} = {one.real_score:.4f}" for one in coded)
        lines.append(f"Real scores : {', '.join(pairs)}")
    return lines


def _boxes(batch: Sequence[Answer], titled: bool) -> str:
    titles = [f"Image {answer.row} : {answer.image}" for answer in batch if titled and answer.image]
    boxes = [box for answer in batch for box in answer.detections or ()]
    return "\n".join([*titles, format_detections(boxes)])


def _draw(model: Model, answer: Answer) -> "Image":
    pixels, fit = answer.pixels, model.preprocessing
    if pixels is not None and model.task == "image":
        black, white = model.output_range or (0, 1)
        output = to_picture(pixels, black, white, bool(fit and fit.bgr))
        if answer.picture is None or not (fit and fit.letterbox):
            return output
        # Cut off what the model made of the letterbox's bars.
        x, y, wide, high = picture_view(model, answer.picture)[:4]
        scale = np.divide(output.size, input_size(model.graph))
        left, top, right, bottom = np.rint(np.array([(x, y), (x + wide, y + high)]) * scale).flat
        return output.crop((left, top, right, bottom))
    assert answer.picture is not None
    frame = as_frame(answer.picture)
    picture = as_picture(frame)
    if pixels is None:
        return draw_detections(picture, answer.detections or ())
    (x, y, width, height), classes = frame.region, np.zeros(picture.size[::-1], np.int32)
    view = picture_view(model, frame)
    classes[y : y + height, x : x + width] = classes_in_region(model, pixels, view)
    return draw_mask(picture, classes)


def _likely_range(values: Array) -> tuple[float, float]:
    """Choose black and white from among the usual ones, allowing for some overshoot."""
    low, high = np.nanquantile(values.astype(np.float32), [0.01, 0.99])
    return (0, 255) if high > 4 else (-1, 1) if low < -0.25 else (0, 1)
