"""Pictures with labelled boxes, and the matching of their classes with a detector's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from accessors.base import AccessorError
from accessors.class_lookup import plain_name
from accessors.labels import is_background
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

# Pascal VOC's and Darknet's names for what COCO calls otherwise.
_COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class LabelledBox(NamedTuple):
    """An object, or a crowd of them in which a detection is neither right nor wrong."""

    class_id: int
    left: float
    top: float
    width: float
    height: float
    is_crowd: bool = False


@dataclass(frozen=True)
class BoxedImage:
    """A picture and its boxes, as they would lie in it at `size`. None is the picture's own."""

    path: str
    boxes: Sequence[LabelledBox]
    size: tuple[float, float] | None


@dataclass(frozen=True)
class BoxLabels:
    """A set of pictures, and the names of its class ids if it has any."""

    source: str
    images: Sequence[BoxedImage]
    names: Mapping[int, str] | None

    def in_classes_of(self, labels: Sequence[str] | None, classes: int | None) -> list[BoxedImage]:
        """Renumber the boxes as a detector's classes: by name, or as they are if they have none."""
        used = sorted({box.class_id for image in self.images for box in image.boxes})
        if self.names is None:
            self._require_own_numbers(labels, len(labels) if labels else classes)
            return list(self.images)
        if unnamed := [number for number in used if number not in self.names]:
            raise AccessorError(
                f"{self.source} has boxes of class {unnamed[0]}, and no name for it. Add the class."
            )
        if not labels:
            raise AccessorError(
                f"{self.source} names its classes, and the model's have no names to match them "
                f"with. Give {option_name('labels')}."
            )
        ids = self._matched(self.names, used, labels)

        def renumbered(image: BoxedImage) -> BoxedImage:
            known = (box for box in image.boxes if box.class_id in ids)
            return replace(image, boxes=[box._replace(class_id=ids[box.class_id]) for box in known])

        return [*map(renumbered, self.images)]

    def _require_own_numbers(self, labels: Sequence[str] | None, classes: int | None) -> None:
        if filler := next(filter(is_background, labels or ()), None):
            raise AccessorError(
                f"The model counts {filler!r} among its classes, so the numbers in {self.source} "
                "may not be its own. Name them in a classes.txt among the label files, or give "
                f"the set's YAML file as {option_name('validation_file')}."
            )
        for image in self.images:
            highest = max((box.class_id for box in image.boxes), default=0)
            if classes and highest >= classes:
                raise AccessorError(
                    f"The labels of {image.path} have class {highest}, but the model has classes "
                    f"0 to {classes - 1}. Renumber them, or give the model that they are for."
                )

    def _matched(
        self, names: Mapping[int, str], used: Sequence[int], labels: Sequence[str]
    ) -> dict[int, int]:
        """Pair the classes by name. Either side may have more, but not both: that is a slip."""
        own = [*map(_spelt_as_coco, labels)]
        theirs = {number: _spelt_as_coco(name) for number, name in names.items()}
        if twice := next((names[n] for n in used if own.count(theirs[n]) > 1), None):
            raise AccessorError(
                f"The model has two classes called {twice!r}, as one in {self.source} is. Give "
                f"{option_name('labels')} with a name for each."
            )
        unknown = [names[number] for number in used if theirs[number] not in own]
        spare = [
            label
            for label, name in zip(labels, own, strict=True)
            if name not in theirs.values() and not is_background(label) and not label.isdecimal()
        ]
        if unknown and (spare or len(unknown) == len(used)):
            beside = f", and no class there is called {spare[0]!r}" if spare else ""
            raise AccessorError(
                f"The model has no class {unknown[0]!r}, which {self.source} has boxes of{beside}. "
                f"Give {option_name('labels')} with that file's names, in the model's order."
            )
        if unknown:
            more = f" and {len(unknown) - 1} more" if unknown[1:] else ""
            warn(
                f"Leaving out the class {unknown[0]!r}{more} of {self.source}: the model has none."
            )
        return {number: own.index(theirs[number]) for number in used if theirs[number] in own}


def _spelt_as_coco(name: str) -> str:
    return _COCO_SPELLINGS.get(plain_name(name), plain_name(name))
