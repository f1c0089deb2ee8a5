"""A validation run: top-1 and top-5 accuracy over a list of pictures."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from accessors import ValidationInputAccessor, ValidationOutputAccessor, read_validation_list
from accessors.top import class_count
from graph_examples.cli.terminal import above
from graph_examples.cli.verdict import OutputWatch
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.zoo.feeding import as_nchw, blank_input, image_format
from graph_examples.zoo.model import Model

_FOR_ONE_RUN = ("input", "load", "reference", "save_output", "dump", "save_image")


def add_accuracy_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("accuracy").add_argument
    add("--validation-file", metavar="FILE", help="lines of 'picture class_id'")
    add("--validation-path", metavar="DIR", help="where the pictures are")
    add("--validation-range", metavar="FIRST,LAST", type=_range, help="inclusive, from 0")


def read_validation(args: Namespace, model: Model) -> ValidationInputAccessor | None:
    path = args.validation_file
    if not path:
        if args.validation_path or args.validation_range:
            warn("--validation-path and --validation-range do nothing without --validation-file.")
        return None
    for name in _FOR_ONE_RUN:
        if getattr(args, name):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not go with --validation-file. Keep one.")
    if model.task != "classify":
        raise InputError(f"{model.name} yields no classes here, so {path} cannot score it.")
    if args.image:
        warn(f"Ignoring {args.image}, since the pictures come from {path}.")
    images = read_validation_list(path, args.validation_path or "", *args.validation_range or ())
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
) -> dict[str, object]:
    """Print the accuracy, and return it for the JSON."""
    scorer = ValidationOutputAccessor(source)
    array = blank_input(session.graph.inputs[0])
    for _ in (bar := progress(range(0, len(source.images), len(array)), "Validating")):
        with above(bar):
            source.access_tensor(as_nchw(session.graph, array))
            scorer.access_tensor(watch.run(array)[0])
    return {
        "top1": scorer.accuracy(1),
        "top5": scorer.accuracy(5),
        "images": scorer.images,
        "unreadable": source.unreadable,
    }


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:[,-]\s*([0-9]{1,10})\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ArgumentTypeError(f"'{text}' is neither FIRST,LAST in rising order nor one number")
    return int(match[1]), int(match[2] or match[1])
