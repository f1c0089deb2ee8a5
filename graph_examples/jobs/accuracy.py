"""Reads the labelled pictures of a run, and scores a classifier on them."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from accessors.base import AccessorError
from accessors.top import class_count
from graph_examples.graph import Array
from graph_examples.jobs.options import picture_files
from graph_examples.model.description import Model
from graph_examples.model.feeding import as_nchw, blank_input, picture_inputs, picture_tensor
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.options import Files, option, option_name

if TYPE_CHECKING:
    from accessors.box_labels import BoxedImage
    from accessors.picture_lists import LabelledImage

Labelled: TypeAlias = "Sequence[LabelledImage] | Sequence[BoxedImage]"
Item = TypeVar("Item")


def _validated_files(path: str, options: "AccuracyOptions") -> Files:
    def pictures() -> list[str]:
        from accessors.coco_labels import read_coco
        from accessors.picture_lists import read_validation_list
        from accessors.yolo_labels import list_yolo_pictures

        folder = options.validation_path
        if path.lower().endswith(".json"):
            return [image.path for image in read_coco(path, folder).images]
        with suppress(AccessorError):
            return list_yolo_pictures(path, folder)[0]
        return [image.path for image in read_validation_list(path, folder or "", find_class=len)]

    return Files(path, listed=pictures)


def _folder_files(path: str, options: "AccuracyOptions") -> Files:
    return Files(path) if options.validation_file else picture_files(path, options)


def _range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*(?:[,-]\s*([0-9]{1,10})\s*)?", text)
    if not match or int(match[1]) > int(match[2] or match[1]):
        raise ValueError(f"'{text}' is neither FIRST,LAST in rising order nor one number")
    return int(match[1]), int(match[2] or match[1])


@dataclass(frozen=True, kw_only=True)
class AccuracyOptions:
    """Names a list of labelled pictures to score the model on."""

    validation_file: str | None = option(
        None,
        "lines of 'picture class'; for a detector, COCO's JSON, or YOLO's YAML or list",
        "FILE",
        files=_validated_files,
    )
    validation_path: str | None = option(
        None,
        "where the pictures are; alone, a folder for each class, or pictures with YOLO's labels",
        "DIR",
        files=_folder_files,
    )
    validation_range: tuple[int, int] | None = option(
        None, "inclusive, from 0", "FIRST,LAST", parse=_range
    )

    @property
    def source(self) -> str | None:
        """The list, or else the folder of folders."""
        return self.validation_file or self.validation_path

    def in_range(self, pictures: list[Item]) -> list[Item]:
        """Keep the pictures that the range chooses."""
        first, last = self.validation_range or (0, len(pictures))
        if first >= len(pictures):
            raise InputError(
                f"{self.source} has {len(pictures)} pictures, and none from number {first} on."
            )
        return pictures[first : last + 1]


@dataclass(frozen=True)
class PictureResult:
    """A picture's class, and the model's best five. It has none if it could not be scored."""

    image: str
    expected: int
    top: list[int]
    correct: bool


@dataclass(frozen=True)
class Accuracy:
    """The fractions of the pictures whose class came first, and among the best five."""

    top1: float
    top5: float
    images: int
    unreadable: list[str]
    pictures: list[PictureResult]

    @property
    def headline(self) -> tuple[str, float]:
        """The name and the value of the figure that a limit holds."""
        return "top-1 accuracy", self.top1

    def format(self) -> str:
        from accessors.validation import format_accuracy

        return format_accuracy(self.top1, self.top5, self.images, len(self.unreadable))


def read_labelled_pictures(asked: AccuracyOptions, model: Model) -> "Labelled | None":
    """Read the labelled pictures, if there are any, and check them against the model."""
    path, folder = asked.source, option_name("validation_path")
    if not path:
        if asked.validation_range:
            raise InputError(
                f"{option_name('validation_range')} has no pictures to choose from. "
                f"Give {folder} or {option_name('validation_file')}."
            )
        return None
    if model.task not in ("classify", "detect"):
        raise NotApplicableError(f"{model.name} yields no classes here, so {path} cannot score it.")
    model.image_format  # noqa: B018 (It refuses a model that cannot be given pictures.)
    if len(picture_inputs(model.graph)) > 1:
        raise NotApplicableError(f"{model.name} takes several pictures, so {path} cannot score it.")
    images = (_boxed_pictures if model.task == "detect" else _classed_pictures)(path, asked, model)
    if not any(os.path.isfile(image.path) for image in images):
        raise InputError(
            f"None of the pictures in {path} exists; the first is {images[0].path}. "
            f"Give their folder with {folder}."
        )
    return images


def _boxed_pictures(path: str, asked: AccuracyOptions, model: Model) -> "Labelled":
    from graph_examples.jobs.box_accuracy import read_boxed_pictures

    found = read_boxed_pictures(asked.validation_file, asked.validation_path, model)
    images = asked.in_range(found)
    has_boxes = any(not box.is_crowd for image in images for box in image.boxes)
    if not has_boxes and any(os.path.isfile(image.path) for image in images):
        raise InputError(f"The pictures of {path} have no boxes, so no mAP. Give some that have.")
    return images


def _classed_pictures(path: str, asked: AccuracyOptions, model: Model) -> "Labelled":
    from accessors.class_lookup import ClassLookup
    from accessors.picture_lists import read_class_folders, read_validation_list

    classes, labels = class_count(model.graph.outputs[0].shape), model.labels
    find_class, (first, last) = (
        ClassLookup(labels, classes).find,
        asked.validation_range or (0, None),
    )
    if asked.validation_file:
        images = read_validation_list(path, asked.validation_path or "", first, last, find_class)
    else:
        images = asked.in_range(read_class_folders(path, find_class, classes, not labels))
    if stray := next((image for image in images if not 0 <= image.class_id < classes), None):
        raise InputError(
            f"{path} gives {stray.path} class {stray.class_id}, but {model.name} has classes 0 to "
            f"{classes - 1}. If the list counts from 1 or has a background class, renumber it."
        )
    return images


def score(
    run: Callable[[Array], list[Array]],
    model: Model,
    pictures: Sequence["LabelledImage"],
    on_batch: Callable[[range, list[Array]], None] | None = None,
) -> Accuracy:
    """Run the pictures a batch at a time, and count the right answers.

    `on_batch` gets each batch's places among `pictures`, and the outputs with a row for each.
    """
    from accessors.validation import PictureBatches, Tally

    array = blank_input(picture_tensor(model.graph))
    batches = PictureBatches(pictures, model.image_format)
    tally = Tally(batches)
    for _ in range(0, len(pictures), len(array)):
        batches.load(as_nchw(model.graph, array))
        outputs = run(array)
        tally.add(outputs[0])
        if on_batch:
            on_batch(batches.rows, [output[: len(batches.rows)] for output in outputs])
    results = [
        PictureResult(image.path, image.class_id, best, best[:1] == [image.class_id])
        for image, best in zip(pictures, tally.best, strict=True)
    ]
    return Accuracy(tally.accuracy(1), tally.accuracy(5), tally.images, batches.unreadable, results)
