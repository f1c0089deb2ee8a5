"""Scores a classifier on a list of labelled pictures."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from accessors import ValidationInputAccessor, ValidationOutputAccessor, read_validation_list
from accessors.top import class_count
from graph_examples.graph import Array, Graph
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import Files, option, option_name, reads
from graph_examples.zoo.feeding import as_nchw, blank_input, image_format
from graph_examples.zoo.model import Model


def _validated_files(path: str, options: "AccuracyOptions") -> Files:
    def pictures() -> list[str]:
        listed = read_validation_list(path, options.validation_path or "")
        return [os.fspath(image.path) for image in listed]

    return Files(path, listed=pictures)


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:[,-]\s*([0-9]{1,10})\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(f"'{text}' is neither FIRST,LAST in rising order nor one number")
    return int(match[1]), int(match[2] or match[1])


@dataclass(frozen=True, kw_only=True)
class AccuracyOptions:
    """Names a list of labelled pictures to score the model on."""

    validation_file: str | None = option(
        None, "lines of 'picture class_id'", "FILE", files=_validated_files
    )
    validation_path: str | None = option(None, "where the pictures are", "DIR", files=reads())
    validation_range: tuple[int, int] | None = option(
        None, "inclusive, from 0", "FIRST,LAST", parse=_range
    )


@dataclass(frozen=True)
class Accuracy:
    """The fractions of the pictures whose class came first, and among the best five."""

    top1: float
    top5: float
    images: int
    unreadable: list[str]


def read_labelled_pictures(asked: AccuracyOptions, model: Model) -> ValidationInputAccessor | None:
    """Read the list of pictures, if there is one, and check it against the model."""
    path, folder = asked.validation_file, option_name("validation_path")
    if not path:
        if asked.validation_path or asked.validation_range:
            warn(
                f"{folder} and {option_name('validation_range')} do nothing without "
                f"{option_name('validation_file')}."
            )
        return None
    if model.task != "classify":
        raise NotApplicableError(f"{model.name} yields no classes here, so {path} cannot score it.")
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
            f"Give their folder with {folder}."
        )
    return ValidationInputAccessor(images, image_format(model))


class Scoring:
    """Runs the labelled pictures a batch at a time. The accessors print Compute Library's lines."""

    def __init__(
        self, graph: Graph, source: ValidationInputAccessor, run: Callable[[Array], list[Array]]
    ) -> None:
        self._graph, self._source, self._run = graph, source, run
        self._scorer = ValidationOutputAccessor(source)
        self._array = blank_input(graph.inputs[0])
        self.batches = range(0, len(source.images), len(self._array))

    def score_next_batch(self) -> None:
        self._source.access_tensor(as_nchw(self._graph, self._array))
        self._scorer.access_tensor(self._run(self._array)[0])

    def result(self) -> Accuracy:
        scorer = self._scorer
        return Accuracy(
            scorer.accuracy(1), scorer.accuracy(5), scorer.images, self._source.unreadable
        )
