"""Finds each kind of head among a network's outputs, and gives it its makers' defaults."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

from accessors.decoding.decoders import Detector, Level
from accessors.decoding.tables import Output, Table

Anchors = Sequence[Sequence[tuple[int, int]]]  # Sizes in pixels, for each grid from the finest.
_YOLO_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_YOLOV7_ANCHORS = (
    ((12, 16), (19, 36), (40, 28)),
    ((36, 75), (76, 55), (72, 146)),
    ((142, 110), (192, 243), (459, 401)),
)
COCO_KEYPOINTS = (17, 3)
COCO_CLASSES = 80
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # Of YOLO's grids.
_ANCHORS = 3  # In a cell of YOLOv3 and YOLOv5. Later ones have one.
_FINISHED = 6  # The columns of a box, a score and a class.
_CLASS_TYPES = ("int32", "int64")
_BINS = 16  # Of the distribution of each side of a YOLOv8's box.
_ULTRALYTICS: dict[str, Any] = {"unit": "either", "overlap": 0.7}
_YOLOV5: dict[str, Any] = {"unit": "either", "overlap": 0.45, "most": 1000, "unrounded": "centre"}
_ROCKCHIP: dict[str, Any] = {"overlap": 0.45, "unrounded": "bars"}


@dataclass(frozen=True)
class Outputs:
    """All that a head is recognised by. `keypoints` is their shape, where the file states it."""

    size: tuple[int, int]
    tensors: tuple[Output, ...]
    keypoints: tuple[int, int] | None = None

    @property
    def ranks(self) -> list[int]:
        return sorted(tensor.rank for tensor in self.tensors)

    @property
    def grids(self) -> dict[int, list[tuple[int, int]]]:
        """List YOLO's usual sets of grids, by their number of cells."""
        width, height = self.size
        sets = ([(-(-width // step), -(-height // step)) for step in one] for one in _STRIDES)
        return {sum(map(math.prod, one)): one for one in sets}

    def planar(self, tensor: Output) -> Output:
        """Settle which axes are a grid: those in the input's proportions, or else as stated."""
        for one in (tensor, replace(tensor, channels_last=not tensor.channels_last)):
            across, down = (side / max(n, 1) for side, n in zip(self.size, one.grid, strict=True))
            if math.isclose(across, down, rel_tol=0.01):
                return one
        return tensor

    def table(self, tensor: Output, anchors: int = 1, columns_first: bool = False) -> Table:
        """Give a row for each candidate. The number of cells tells if the usual order is turned."""
        usual = tensor.table().transposed() if columns_first else tensor.table()
        counts = [anchors * cells for cells in self.grids]
        return usual.transposed() if usual.columns in counts and usual.rows not in counts else usual


def _boxes_and_scores(
    given: Outputs, anchors: int = 1, columns_first: bool = False
) -> Iterator[tuple[Table, Table]]:
    """Find candidates' boxes and their other values, in one output or in two."""
    if given.ranks == [3]:
        table = given.table(given.tensors[0], anchors, columns_first)
        if table.columns > 4:
            yield table.cut(0, 4), table.cut(4)
    elif given.ranks == [3, 3]:
        first, second = sorted(given.tensors, key=lambda x: 4 not in x.shape[1:])
        boxes = first.table() if first.shape[2] == 4 else first.table().transposed()
        scores = second.table() if second.shape[1] == boxes.rows else second.table().transposed()
        if boxes.columns == 4 and scores.rows == boxes.rows:
            yield boxes, scores


def _queries(given: Outputs) -> Iterator[tuple[Table, Table]]:
    """Find a DETR's boxes and scores. If both have four columns, its logits are the first."""
    return _boxes_and_scores(replace(given, tensors=given.tensors[::-1]), anchors=0)


def _with_objectness(boxes: Table, rest: Table) -> Level:
    return Level(boxes, rest.cut(1), objectness=rest.cut(0, 1))


def _finished(table: Table) -> Level:
    extras = table.cut(_FINISHED) if table.columns > _FINISHED else None
    return Level(table.cut(0, 4), table.cut(4, 1), ids=table.cut(5, 1), extras=extras)


def _grids(
    given: Outputs, anchors: int, sizes: Anchors = _YOLO_ANCHORS
) -> Iterator[tuple[Level, ...]]:
    """Find three grids whose planes hold a box, an objectness and scores for each anchor."""
    if given.ranks != [4] * len(sizes):
        return
    tables = sorted((given.planar(x).planes() for x in given.tensors), key=lambda t: -t.rows)
    each, spare = divmod(tables[0].columns, anchors)
    if spare or each <= 5 or any(table.columns != tables[0].columns for table in tables):
        return
    parts = (
        (table.cut(index * each, each), own[index])
        for table, own in zip(tables, sizes, strict=True)
        for index in range(anchors)
    )
    yield tuple(
        replace(_with_objectness(own.cut(0, 4), own.cut(4)), grid=own.output.grid, anchor=anchor)
        for own, anchor in parts
    )


def _split(given: Outputs, coefficients: int = 0) -> Iterator[tuple[Level, ...]]:
    """Find Rockchip's grids: each has distances, scores, perhaps their sum, and coefficients."""
    if set(given.ranks) != {4}:
        return
    levels = []
    for grid, group in groupby(map(given.planar, given.tensors), key=lambda x: x.grid):
        boxes, *rest = (x.planes() for x in group)
        extras = rest.pop() if rest and coefficients else None
        if boxes.columns % 4 or not rest or [x.columns for x in rest[1:]] not in ([], [1]):
            return
        if extras and extras.columns != coefficients:
            return
        levels.append(Level(boxes, rest[0], extras=extras, grid=grid))
    is_even = len({(level.boxes.columns, level.scores.columns) for level in levels}) == 1
    if is_even and sum(level.boxes.rows for level in levels) in given.grids:
        yield tuple(levels)


def _split_logits(given: Outputs, extras: int) -> Iterator[Detector]:
    """Find grids of distances and logits, and one output with all cells' angles or key points.

    Rockchip's have each grid in one output. Himax's have it in two, and leave key points in cells.
    """
    for cells, grids in given.grids.items():
        for last in given.tensors:
            if last.rank < 3 or math.prod(last.shape[1:]) != cells * extras:
                continue
            others = [x for x in given.tensors if x is not last]
            is_himaxs = {x.rank for x in others} == {3}
            table = last.table(extras) if is_himaxs else last.table(cells).transposed()
            tables = [given.planar(x).planes() if x.rank == 4 else x.table() for x in others]
            levels = []
            for grid, first in zip(
                grids, accumulate(map(math.prod, grids), initial=0), strict=False
            ):
                own = [one for one in tables if one.rows == math.prod(grid)]
                if len(own) == 1 and own[0].columns > 4 * _BINS and not is_himaxs:
                    own = [own[0].cut(0, 4 * _BINS), own[0].cut(4 * _BINS)]
                own.sort(key=lambda one: one.columns != 4 * _BINS)
                if len(own) == 2 and own[0].columns == 4 * _BINS:
                    more = table.some_rows(first, own[0].rows)
                    levels.append(Level(own[0], own[1], extras=more, grid=grid))
            is_even = len({level.scores.columns for level in levels}) == 1
            if is_even and len(levels) == len(grids) == len(others) / (1 + is_himaxs):
                found = Detector(given.size, tuple(levels), "distances", activation="logistic")
                yield replace(
                    found,
                    keypoints_in_cells=is_himaxs,
                    min_score=0.5,
                    overlap=0.4,
                    unrounded="bars",
                )


def _with_extras(given: Outputs, tensor: Output, extras: int) -> Iterator[Detector]:
    """Find Ultralytics' candidates or its finished rows, with so many further values for each."""
    if tensor.rank != 3:
        return
    table = given.table(tensor, columns_first=True)
    classes = table.columns - 4 - extras
    if tensor.shape[2] == _FINISHED + extras:
        rows = _finished(tensor.table())
        yield Detector(given.size, (rows,), "corners", "either", most=tensor.shape[1])
    elif classes > 0 and table.rows in given.grids:
        level = Level(table.cut(0, 4), table.cut(4, classes), extras=table.cut(4 + classes))
        yield Detector(given.size, (level,), **_ULTRALYTICS)


def _lists(given: Outputs) -> Iterator[Detector]:
    """Find finished boxes, scores and integer classes in three outputs, with a batch or without."""
    if given.ranks not in ([1, 1, 2], [2, 2, 3]):
        return
    scores, ids, corners = (
        replace(x, shape=(1,) * (given.ranks[0] == 1) + x.shape)
        for x in sorted(given.tensors, key=lambda x: (x.rank, x.dtype in _CLASS_TYPES))
    )
    are_told_apart = ids.dtype in _CLASS_TYPES and scores.dtype not in _CLASS_TYPES
    if are_told_apart and corners.shape == (*ids.shape, 4) and ids.shape == scores.shape:
        level = Level(corners.table(), scores.table(1), ids=ids.table(1))
        yield Detector(given.size, (level,), "corners", "either", most=corners.shape[1])


def _yolov3(given: Outputs) -> Iterator[Detector]:
    for levels in _grids(given, _ANCHORS):
        yield Detector(given.size, levels, "yolov3", min_score=0.5, overlap=0.45, most=100)


def _yolov5(given: Outputs, sizes: Anchors = _YOLO_ANCHORS) -> Iterator[Detector]:
    for boxes, rest in _boxes_and_scores(given, anchors=_ANCHORS):
        if rest.columns > 1:
            yield Detector(given.size, (_with_objectness(boxes, rest),), **_YOLOV5)
    for levels in _grids(given, _ANCHORS, sizes):
        yield Detector(given.size, levels, "yolov5", **_ROCKCHIP)


def _yolov8(given: Outputs) -> Iterator[Detector]:
    for boxes, scores in _boxes_and_scores(given, columns_first=True):
        yield Detector(given.size, (Level(boxes, scores),), **_ULTRALYTICS)
    for levels in _split(given):
        yield Detector(given.size, levels, "distances", **_ROCKCHIP)


def _yolox(given: Outputs) -> Iterator[Detector]:
    for boxes, rest in _boxes_and_scores(given):
        if rest.columns > 1 and (grids := given.grids.get(boxes.rows)):
            spans = zip(accumulate(map(math.prod, grids), initial=0), grids, strict=False)
            levels = tuple(
                replace(
                    _with_objectness(*(x.some_rows(first, math.prod(grid)) for x in (boxes, rest))),
                    grid=grid,
                )
                for first, grid in spans
            )
            found = Detector(given.size, levels, "yolox", min_score=0.3, overlap=0.45)
            yield replace(found, across_classes=True, counts_edges=True, unrounded="corner")
    for levels in _grids(given, 1):
        yield Detector(given.size, levels, "yolox", across_classes=True, **_ROCKCHIP)


def _rtdetr(given: Outputs) -> Iterator[Detector]:
    for boxes, scores in _queries(given):
        found = Detector(given.size, (Level(boxes, scores),), unit="either", most=boxes.rows)
        if len(given.tensors) == 2:  # Hugging Face's.
            yield replace(found, activation="logistic", each_class=True, min_score=0.5)
        elif scores.columns == 2:  # A score and its class, or two classes' scores.
            rows = _finished(given.tensors[0].table())
            yield replace(found, levels=(rows,), otherwise=found.levels[0])
        else:
            yield found
    yield from _lists(given)


def _detr(given: Outputs) -> Iterator[Detector]:
    for boxes, scores in _queries(given):
        if len(given.tensors) == 2 and scores.columns > 1:
            found = Detector(given.size, (Level(boxes, scores),), "centre", "fractions", "softmax")
            yield replace(found, background=scores.columns - 1, min_score=0.5, most=boxes.rows)


def _end2end(given: Outputs) -> Iterator[Detector]:
    if given.ranks == [3] and given.tensors[0].shape[2] == _FINISHED:
        yield from _with_extras(given, given.tensors[0], 0)
    for levels in _split(given):
        yield Detector(given.size, levels, "distances", each_class=True, unrounded="bars")
    yield from _lists(given)


def _caffe_rows(given: Outputs) -> Iterator[Detector]:
    if len(given.tensors) == 1 and (tensor := given.tensors[0]).shape[-1:] == (7,):
        rows = Table(tensor, math.prod(tensor.shape[:-1]), 7, 7, 1, 0)
        level = Level(rows.cut(3), rows.cut(2, 1), ids=rows.cut(1, 1), images=rows.cut(0, 1))
        yield Detector(given.size, (level,), "corners", "fractions", most=rows.rows)


def _detection_output(given: Outputs) -> Iterator[Detector]:
    return (replace(found, min_score=0, is_caffes=True) for found in _caffe_rows(given))


def _ssd(given: Outputs) -> Iterator[Detector]:
    if given.ranks == [4] and given.tensors[0].shape[1] == 1:
        yield from _caffe_rows(given)
    if given.ranks != [1, 2, 2, 3]:
        return
    count, first, second, corners = sorted(given.tensors, key=lambda x: x.rank)
    if corners.shape != (*first.shape, 4) or first.shape != second.shape:
        return
    # TensorFlow 1 puts the boxes first and classes before scores. TensorFlow 2 does neither.
    ids, scores = (first, second) if given.tensors[0] is corners else (second, first)
    level = Level(corners.table(), scores.table(1), ids=ids.table(1))
    found = Detector(given.size, (level,), "corners_yx", "fractions", most=corners.shape[1])
    swapped = Level(corners.table(), ids.table(1), ids=scores.table(1))
    yield replace(found, otherwise=swapped, count=count.table(1))


def _obb(given: Outputs) -> Iterator[Detector]:
    if len(given.tensors) == 1:
        for found in _with_extras(given, given.tensors[0], 1):
            yield replace(found, coding="centre", is_rotated=True)
    yield from (replace(found, is_rotated=True) for found in _split_logits(given, 1))


def _pose(given: Outputs) -> Iterator[Detector]:
    shape = given.keypoints or COCO_KEYPOINTS
    whole = _with_extras(given, given.tensors[0], math.prod(shape)) if given.ranks == [3] else ()
    for found in (*whole, *_split_logits(given, math.prod(shape))):
        # Unless the shape is stated, more classes and more key points look alike.
        if shape[1] in (2, 3) and (given.keypoints or found.classes in (None, 1)):
            yield replace(found, keypoints=shape)


def _segment(given: Outputs) -> Iterator[Detector]:
    planar = [given.planar(x).planes() for x in given.tensors if x.rank == 4]
    if not planar:
        return
    masks = max(planar, key=lambda table: table.rows)
    rest = replace(given, tensors=tuple(x for x in given.tensors if x.index != masks.output.index))
    if rest.ranks == [3]:
        for found in _with_extras(rest, rest.tensors[0], masks.columns):
            yield replace(found, prototypes=masks)
    for found in _yolov5(rest) if rest.ranks == [3] else ():
        (level,) = found.levels
        classes = level.scores.columns - masks.columns
        if classes > 0 and level.boxes.rows / _ANCHORS in given.grids:
            level = replace(
                level, scores=level.scores.cut(0, classes), extras=level.scores.cut(classes)
            )
            yield replace(found, levels=(level,), prototypes=masks)
    for levels in _split(rest, masks.columns):
        yield Detector(given.size, levels, "distances", prototypes=masks, **_ROCKCHIP)


LAYOUTS: dict[str, Callable[[Outputs], Iterator[Detector]]] = {
    "yolov3": _yolov3,
    "yolov5": _yolov5,
    "yolov7": partial(_yolov5, sizes=_YOLOV7_ANCHORS),
    "yolov8": _yolov8,
    "yolox": _yolox,
    "rtdetr": _rtdetr,
    "detr": _detr,
    "end2end": _end2end,
    "ssd": _ssd,
    "detection_output": _detection_output,
    "obb": _obb,
    "pose": _pose,
    "segment": _segment,
}


def find_head(name: str, given: Outputs) -> Detector | None:
    """Lay out the head of this name, if the outputs have its shapes."""
    if not all(tensor.rank and math.prod(tensor.shape) for tensor in given.tensors):
        return None
    return next(LAYOUTS[name](given), None)


def only_head(given: Outputs, classes: int | None) -> str | None:
    """Name the head, if the outputs' shapes and the number of classes leave only one reading."""
    if find_head("ssd", given):
        return "ssd"
    if len(given.tensors) > 2:
        names = ("yolov8", "pose", "obb", "segment")  # Three plain grids may be of several heads.
        return next((name for name in names if find_head(name, given)), None)
    if given.ranks == [3, 4]:
        found = find_head("segment", given)
        return "segment" if found and found.classes else None
    if given.ranks != [3]:
        return None
    (_, first, second), grids = given.tensors[0].shape, given.grids
    if first / _ANCHORS in grids and find_head("yolov5", given):
        return "yolov5"
    # The heads of rotated boxes and of key points are laid out as YOLOv8's, with more rows.
    if second in grids and first - 4 in (1, classes or COCO_CLASSES):
        return "yolov8"
    return None
