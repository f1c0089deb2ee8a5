"""A validation run: top-1 and top-5 accuracy over a list of pictures."""

import os
from dataclasses import dataclass

from accessors import ValidationInputAccessor, ValidationOutputAccessor, read_validation_list
from accessors.top import class_count
from graph_examples.api.verdict import OutputWatch
from graph_examples.cli.run_request import RunRequest
from graph_examples.cli.terminal import above
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import option_name
from graph_examples.zoo.feeding import as_nchw, blank_input, image_format
from graph_examples.zoo.model import Model


@dataclass(frozen=True)
class Accuracy:
    """The fractions of the pictures whose class came first, and among the best five."""

    top1: float
    top5: float
    images: int
    unreadable: list[str]


def read_validation(request: RunRequest, model: Model) -> ValidationInputAccessor | None:
    """Read the list of pictures, if there is one, and check it against the model."""
    asked = request.accuracy
    path = asked.validation_file
    if not path:
        if asked.validation_path or asked.validation_range:
            warn("--validation-path and --validation-range do nothing without --validation-file.")
        return None
    given = vars(request.inputs) | vars(request.outputs)
    for name in ("input", "load", "reference", "save_output", "dump", "save_image"):
        if given[name]:
            raise InputError(f"{option_name(name)} does not go with --validation-file. Keep one.")
    if model.task != "classify":
        raise InputError(f"{model.name} yields no classes here, so {path} cannot score it.")
    if request.inputs.image:
        warn(f"Ignoring {request.inputs.image}, since the pictures come from {path}.")
    images = read_validation_list(path, asked.validation_path or "", *asked.validation_range or ())
    classes = class_count(model.graph.outputs[0].shape)
    if stray := next((image for image in images if not 0 <= image.class_id < classes), None):
        raise InputError(
            f"{path} gives {stray.path} class {stray.class_id}, but {model.name} has classes 0 to "
            f"{classes - 1}. If the list counts from 1 or has a background class, renumber it."
        )
    if not any(os.path.isfile(image.path) for image in images):
        raise InputError(
            f"None of the pictures in {path} exists; the first is {images[0].path}. "
            "Give their folder with --validation-path."
        )
    return ValidationInputAccessor(images, image_format(model))


def measure_accuracy(
    session: Session, source: ValidationInputAccessor, watch: OutputWatch
) -> Accuracy:
    """Run every picture. The accessors print Compute Library's lines as they go."""
    scorer = ValidationOutputAccessor(source)
    array = blank_input(session.graph.inputs[0])
    for _ in (bar := progress(range(0, len(source.images), len(array)), "Validating")):
        with above(bar):
            source.access_tensor(as_nchw(session.graph, array))
            scorer.access_tensor(watch.run(array)[0])
    return Accuracy(scorer.accuracy(1), scorer.accuracy(5), scorer.images, source.unreadable)
