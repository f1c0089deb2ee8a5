"""Reads boxes in YOLO's text form: a file for each picture, and a line for each object."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accessors.base import AccessorError
from accessors.box_labels import BoxedImage, BoxLabels, LabelledBox
from accessors.labels import read_labels
from accessors.picture_lists import locate
from accessors.pictures import PICTURE_SUFFIXES, list_pictures
from accessors.text import read_lines, read_text, unquote
from graph_examples.support.notices import warn, warnings_to
from graph_examples.support.options import option_name

_OVERHANG = 0.01  # Of a picture's side: what rounding leaves in real sets.
_LEAST_POLYGON = 6  # Values.


def read_yolo(file: str | None, folder: str | None, keypoint_values: int = 0) -> BoxLabels:
    """Read the pictures of a set's YAML file, of a list of their paths, or else of a folder.

    A line that has `keypoint_values` numbers after a box is a pose, and no polygon.
    """
    source = file or folder or ""
    pictures, names = list_yolo_pictures(file, folder)
    files = [*map(_label_file, pictures)]
    found = [label for label in files if label]
    if not found and any(map(os.path.isfile, pictures)):
        raise AccessorError(
            f"No picture of {source} has labels. Those of images/NAME.jpg belong in "
            f"labels/NAME.txt, or beside it. COCO's JSON is for {option_name('validation_file')}."
        )
    if names is None and found and (listed := found[0].with_name("classes.txt")).is_file():
        names = dict(enumerate(read_labels(listed)))
    images = [
        BoxedImage(picture, _boxes(label, keypoint_values) if label else [], (1, 1))
        for picture, label in zip(pictures, files, strict=True)
    ]
    return BoxLabels(source, images, names)


def list_yolo_pictures(
    file: str | None, folder: str | None
) -> tuple[list[str], Mapping[int, str] | None]:
    """List a set's pictures, and its classes' names if a YAML file gives them."""
    if file and file.lower().endswith((".yaml", ".yml")):
        return _from_yaml(file, folder)
    return _listed(file, folder) if file else _in_folder(folder or ""), None


def _listed(file: str, folder: str | None) -> list[str]:
    names = []
    for number, line in read_lines(file):
        names.append(unquote(line))
        if not names[-1].lower().endswith(PICTURE_SUFFIXES):
            raise AccessorError(
                f"Line {number} of {file} is '{line[:80]}'. For a detector, list one picture a "
                "line, or give COCO's JSON or a set's YAML file."
            )
    return [locate(name, folder or "", file) for name in names]


def _in_folder(folder: str) -> list[str]:
    inner = os.path.join(folder, "images")
    left_out: list[str] = []
    with warnings_to(left_out.append):
        pictures = list_pictures(inner if os.path.isdir(inner) else folder)
    for warning in left_out:
        if ".txt," not in warning:  # Labels may lie beside their pictures.
            warn(warning)
    parts = {part.lower() for path in pictures for part in path.relative_to(folder).parts[:-1]}
    if all(any(part.startswith(split) for part in parts) for split in ("train", "val")):
        raise AccessorError(
            f"{folder} holds pictures for training as well as for validation. Give the folder of "
            "those to score."
        )
    return [*map(str, pictures)]


def _from_yaml(file: str, folder: str | None) -> tuple[list[str], Mapping[int, str] | None]:
    """Read `val` and `names`. The set lies in `folder`, or at its `path`, or around the file."""
    import yaml

    try:
        content: Any = yaml.load(read_text(file), yaml.BaseLoader)  # A class "no" stays text.
        given, names = content["val"], content.get("names") or {}
        splits = [*map(_with_slashes, given if isinstance(given, list) else [given])]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        names = {int(number): str.strip(name) for number, name in pairs}
        here, path = Path(file).parent, _with_slashes(content.get("path", ""))
        roots = [Path(folder)] if folder else [here / path, Path(path), here]
    except AccessorError:
        raise
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())[:200]
        raise AccessorError(f"{file} is not YAML ({cause}). Mend it.") from error
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise AccessorError(
            f"{file} is not a set's YAML file, with its pictures' folder as 'val' and its classes "
            "as 'names'. Check it."
        ) from error
    pictures = []
    for split in splits:
        # Roboflow writes ../valid/images for a folder beside the file.
        places = [root / name for root in roots for name in (split, split.removeprefix("../"))]
        if not split or not (place := next(filter(os.path.exists, places), None)):
            raise AccessorError(
                f"{file} has its pictures in '{split}', which is not in {roots[0]}. Give the "
                f"set's folder with {option_name('validation_path')}."
            )
        pictures += _in_folder(str(place)) if place.is_dir() else _listed(str(place), None)
    return pictures, names or None


def _with_slashes(path: str) -> str:
    """Read a path that was written on Windows too."""
    return path.replace("\\", "/")


def _label_file(picture: str) -> Path | None:
    """Find a picture's labels: in `labels` for its last `images`, or else beside it."""
    beside = Path(os.path.abspath(picture)).with_suffix(".txt")
    above, images, below = str(beside).rpartition("/images/")
    places = [Path(f"{above}/labels/{below}"), beside] if images else [beside]
    return next(filter(os.path.lexists, places), None)


def _boxes(path: Path, keypoint_values: int) -> list[LabelledBox]:
    """Read a file's boxes, each once. It is empty for a picture with no objects."""
    boxes = []
    for number, text in enumerate(read_text(path).splitlines(), 1):
        line = text.replace("\ufeff", "").partition("#")[0].strip()
        try:
            if line:
                boxes.append(_box([*map(float, line.split())], keypoint_values))
        except ValueError as error:
            raise AccessorError(
                f"Line {number} of {path} is '{line[:80]}'. Write a class's number, then a box's "
                "centre, width and height or a polygon's points, as fractions of the picture."
            ) from error
    return list(dict.fromkeys(boxes))


def _box(row: Sequence[float], keypoint_values: int) -> LabelledBox:
    class_id, *values = row
    if len(values) == 4 + keypoint_values:
        del values[4:]
    is_class = class_id >= 0 and class_id.is_integer()
    if not (is_class and all(-_OVERHANG <= value <= 1 + _OVERHANG for value in values)):
        raise ValueError("out of range")
    if len(values) >= _LEAST_POLYGON and len(values) % 2 == 0:
        left, top = min(values[::2]), min(values[1::2])
        width, height = max(values[::2]) - left, max(values[1::2]) - top
    else:
        x, y, width, height = values
        left, top = x - width / 2, y - height / 2
    if min(width, height) < 0:
        raise ValueError("a negative size")
    return LabelledBox(int(class_id), left, top, width, height)
