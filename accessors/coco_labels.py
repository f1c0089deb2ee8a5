"""Reads the boxes of a COCO annotation file."""

import json
import math
import os
from pathlib import Path
from typing import Any

from accessors.base import AccessorError
from accessors.box_labels import BoxedImage, BoxLabels, LabelledBox
from accessors.picture_lists import locate
from accessors.text import read_text

_LISTS = ("images", "annotations", "categories")
_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def read_coco(path: str, folder: str | None = None) -> BoxLabels:
    """Read the pictures in the order of their ids, by which COCO's evaluator settles ties.

    Without a `folder`, they are looked for where the common tools put them.
    """
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise AccessorError(f"{path} is not JSON ({error}). Export it again.") from error
    if not (isinstance(content, dict) and all(isinstance(content.get(k), list) for k in _LISTS)):
        raise AccessorError(
            f"{path} lacks one of the lists {', '.join(_LISTS)}. Give COCO's annotations of "
            "objects, such as instances_val2017.json."
        )
    images, names = (_by_id(path, content, key) for key in ("images", "categories"))
    numbers = {key: number for number, key in enumerate(names)}
    boxes: dict[object, list[LabelledBox]] = {key: [] for key in images}
    for place, entry in enumerate(content["annotations"]):
        try:
            for key, known in (("image_id", images), ("category_id", names)):
                if entry[key] not in known:
                    raise ValueError(f"its {key} {entry[key]!r} is not listed")
            boxes[entry["image_id"]].append(_box(entry, numbers[entry["category_id"]]))
        except _DAMAGE as error:
            raise _damaged(path, "annotations", place, error) from error
    order = sorted(images, key=lambda key: (isinstance(key, str), key))
    folder = folder or _likely_folder(path, [images[key][0] for key in order])
    return BoxLabels(
        path,
        [BoxedImage(locate(images[k][0], folder, path), boxes[k], images[k][1]) for k in order],
        {numbers[key]: name for key, (name, _) in names.items()},
    )


def _by_id(path: str, content: Any, key: str) -> dict[Any, tuple[str, tuple[float, float] | None]]:
    """Give each picture's or category's name, and a picture's size if it is stated."""
    found = {}
    for place, entry in enumerate(content[key]):
        try:
            if not isinstance(entry["id"], int | float | str) or entry["id"] in found:
                raise ValueError(f"its id {entry['id']!r} is taken, or is no number")
            name = str(entry["file_name" if key == "images" else "name"])
            width, height = (float(entry.get(side) or 0) for side in ("width", "height"))
            is_sized = 0 < width < math.inf and 0 < height < math.inf
            found[entry["id"]] = name, (width, height) if is_sized else None
        except _DAMAGE as error:
            raise _damaged(path, key, place, error) from error
    return found


def _box(entry: Any, class_id: int) -> LabelledBox:
    values = [*map(float, entry["bbox"])] if isinstance(entry["bbox"], list) else []
    if len(values) != 4 or not all(map(math.isfinite, values)) or min(values[2:]) < 0:
        raise ValueError(f"its bbox {entry['bbox']!r:.60} is no left, top, width and height")
    left, top, width, height = values
    return LabelledBox(class_id, left, top, width, height, bool(int(entry.get("iscrowd") or 0)))


def _damaged(path: str, key: str, place: int, error: Exception) -> AccessorError:
    cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
    return AccessorError(
        f"Entry {place} of the {key} in {path} cannot be read: {cause}. Mend or remove it."
    )


def _likely_folder(path: str, names: list[str]) -> str:
    """Find the pictures of annotations/instances_SPLIT.json, unless they lie beside it."""
    file = Path(path)
    above, split = os.path.normpath(file.parent / os.pardir), file.stem.rpartition("_")[2]
    folders = ["", f"{file.parent}/images"]
    folders += [f"{above}/{name}" for name in (split, f"images/{split}", "images")]
    holding = (f for f in folders if any(os.path.isfile(locate(n, f, path)) for n in names[:20]))
    return next(holding, "")
