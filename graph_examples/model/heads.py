"""Detectors' heads: which of them a graph's outputs can be, and how each gives its boxes."""

from collections.abc import Sequence

import numpy as np

from accessors.detections import YOLOV3_ANCHORS, best_boxes, decode_yolo
from graph_examples.graph import Array, Graph, ops
from graph_examples.model.description import Head, Model
from graph_examples.model.feeding import input_size
from graph_examples.model.tasks import as_planes, planar_shape
from graph_examples.support.errors import NotApplicableError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name

UNDECODED: dict[Head | None, str] = {
    "obb": "rotated boxes",
    "pose": "key points",
    "segment": "masks of instances",
}
# The heads that give one table, by the number of its columns that come before the classes' scores.
_LEADING_COLUMNS: dict[Head, int] = {"yolov5": 5, "yolov8": 4, "yolox": 5, "rtdetr": 4}
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # Of YOLO's grids.
_ANCHORS_IN_A_CELL = 3  # In YOLOv3 and YOLOv5. Later ones have one.
_COCO_CLASSES = 80
_FINISHED_ROW = 6  # A box, a score and a class.
_OVERLAP, _MOST_BOXES = 0.45, 300
_LARGEST_FRACTION = 4  # No box in pixels is as small, and none in fractions is as large.
_USUAL_MIN_SCORES: dict[Head, float] = {"yolov3": 0.5, "detection_output": 0.0}


def fits(head: Head, graph: Graph) -> bool:
    """Whether a graph's outputs have the shapes that this head gives."""
    shapes = [tensor.shape for tensor in graph.outputs]
    ranks = sorted(map(len, shapes))
    if head == "detection_output":
        return len(shapes) == 1 and shapes[0][-1:] == (7,)
    if head == "ssd":
        is_tflites = ranks == [1, 2, 2, 3] and max(shapes, key=len)[2] == 4
        return is_tflites or (ranks == [4] and (shapes[0][1], shapes[0][3]) == (1, 7))
    if head == "yolov3":
        if ranks != [4] * len(YOLOV3_ANCHORS):
            return False
        planes, *others = {planar_shape(tensor)[1] for tensor in graph.outputs}
        return not others and planes % _ANCHORS_IN_A_CELL == 0 and planes > 5 * _ANCHORS_IN_A_CELL
    if head == "end2end":
        return ranks == [3] and shapes[0][2] == _FINISHED_ROW
    if head not in _LEADING_COLUMNS or not (table := _table_size(head, graph)):
        return False
    rows, columns = table
    return columns > _LEADING_COLUMNS[head] and (head != "yolox" or rows in _grids(graph))


def only_head(graph: Graph, classes: int | None) -> Head | None:
    """Name the head, if the outputs' shapes and the number of classes leave only one reading."""
    if fits("ssd", graph):
        return "ssd"
    if [len(tensor.shape) for tensor in graph.outputs] != [3]:
        return None
    (_, first, second), grids = graph.outputs[0].shape, _grids(graph)
    if first / _ANCHORS_IN_A_CELL in grids and fits("yolov5", graph):
        return "yolov5"
    # The heads of rotated boxes and of key points are laid out as YOLOv8's, with more rows.
    if second in grids and first - _LEADING_COLUMNS["yolov8"] in (1, classes or _COCO_CLASSES):
        return "yolov8"
    return None


def unknown_head(model: Model) -> NotApplicableError:
    """Make the error for a detector whose head neither its file nor its shapes settle."""
    known: list[Head] = ["yolov3", *_LEADING_COLUMNS, "end2end"]
    outputs = f"its outputs of shape {output_shapes(model.graph)}"
    if fitting := [head for head in known if fits(head, model.graph)]:
        return NotApplicableError(
            f"{model.name} does not say which detector it is, and {outputs} can be read in more "
            f"than one way. Give {option_name('head')}, which may be {', '.join(fitting)}."
        )
    return NotApplicableError(
        f"{model.name} cannot be read as a detector: {outputs} are not those of "
        f"{', '.join(known)} or ssd. Save them, and decode them yourself."
    )


def output_shapes(graph: Graph) -> str:
    """List the shapes of a graph's outputs, for a message."""
    return ", ".join(str(tensor.shape) for tensor in graph.outputs)


def head_classes(head: Head, graph: Graph) -> int | None:
    """Count a detector's classes, where its graph tells."""
    if head == "yolov3":
        return planar_shape(graph.outputs[0])[1] // _ANCHORS_IN_A_CELL - 5
    if head in _LEADING_COLUMNS and (table := _table_size(head, graph)):
        may_be_finished = head == "rtdetr" and table[1] == _FINISHED_ROW
        return None if may_be_finished else table[1] - _LEADING_COLUMNS[head]
    if head == "detection_output":
        operators = (node.op for node in graph.nodes)
        return next((op.classes for op in operators if isinstance(op, ops.DetectionOutput)), None)
    return None


def decode(head: Head, graph: Graph, outputs: Sequence[Array], min_score: float | None) -> Array:
    """Decode outputs into rows of image, class, score, and corners as fractions of the input."""
    real = [tensor.real(array) for tensor, array in zip(graph.outputs, outputs, strict=True)]
    least = _USUAL_MIN_SCORES.get(head, 0.25) if min_score is None else min_score
    if head == "yolov3":
        planes = [*map(as_planes, graph.outputs, real)]
        return decode_yolo(planes, input_size(graph), least).astype(np.float64)
    if head == "detection_output" or (head == "ssd" and len(real) == 1):
        rows = real[0].reshape(-1, 7).astype(np.float64)
        return np.asarray(rows[(rows[:, 2] > least) & (rows[:, 0] >= 0)])
    overlap = _OVERLAP if head in ("yolov5", "yolov8", "yolox") else None
    found = []
    for image in range(len(real[0])):
        parts = [np.asarray(output[image], np.float64) for output in real]
        boxes = _ssd_boxes(parts) if head == "ssd" else _table_boxes(head, graph, parts)
        found += [[image, *row] for row in best_boxes(boxes, least, overlap, _MOST_BOXES)]
    return np.array(found, np.float64).reshape(-1, 7)


def _grids(graph: Graph) -> dict[int, list[tuple[int, int, int]]]:
    """List the columns, rows and stride of each of YOLO's usual sets of grids, by their cells."""
    width, height = input_size(graph)
    sets = ([(-(-width // step), -(-height // step), step) for step in one] for one in _STRIDES)
    return {sum(columns * rows for columns, rows, _ in one): one for one in sets}


def _table_size(head: Head, graph: Graph) -> tuple[int, int] | None:
    """Count the candidates, and the values of each, in one output or in boxes beside scores."""
    sides = [tensor.shape[1:] for tensor in graph.outputs]
    if [*map(len, sides)] not in ([2], [2, 2]):
        return None
    if len(sides) == 2:
        places, scores = sorted(sides, key=lambda pair: 4 not in pair)
        rows = places[0] * places[1] // 4
        # A DETR that gives two outputs gives logits, whose last class may or may not be "none".
        if 4 not in places or not rows or rows not in scores or head == "rtdetr":
            return None
        return rows, 4 + scores[0] * scores[1] // rows
    usual = sides[0][::-1] if head == "yolov8" else sides[0]
    cells = _grids(graph)
    counts = [_ANCHORS_IN_A_CELL * one for one in cells] if head == "yolov5" else [*cells]
    is_transposed = head != "rtdetr" and usual[0] not in counts and usual[1] in counts
    rows, columns = usual[::-1] if is_transposed else usual
    return rows, columns


def _table_boxes(head: Head, graph: Graph, parts: list[Array]) -> Array:
    """Give each of one image's candidates a row of class, score and corners."""
    rows, _ = _table_size(head, graph) or (0, 0)
    parts = [part if len(part) == rows else part.T for part in parts]
    table = np.hstack(sorted(parts, key=lambda part: part.shape[1] != 4))
    places, scores, size = table[:, :4], table[:, 4:], input_size(graph) * 2
    if head == "yolox":
        places = _from_cells(places, _grids(graph)[rows]) / size
    elif np.nanmax(places, initial=0) > _LARGEST_FRACTION:  # TFLite exports give fractions.
        places = places / size
    if head != "end2end":
        centres, halves = places[:, :2], places[:, 2:] / 2
        places = np.hstack([centres - halves, centres + halves])
    has_class_ids = table.shape[1] == _FINISHED_ROW and not (scores[:, 1] % 1).any()
    if head == "end2end" or (head == "rtdetr" and has_class_ids):
        return np.hstack([scores[:, ::-1], places])
    if head in ("yolov5", "yolox"):
        scores = scores[:, 1:] * scores[:, :1]
    if np.nanmax(scores, initial=0) > 1.01:
        warn("Some scores exceed 1, so these may be logits, or a pose model's key points.")
    return np.column_stack([scores.argmax(axis=1), scores.max(axis=1), places])


def _from_cells(places: Array, grids: Sequence[tuple[int, int, int]]) -> Array:
    """Turn YOLOX's offsets and logarithms into centres and sizes in pixels."""
    cells = np.array(
        [(x, y, step) for columns, rows, step in grids for y in range(rows) for x in range(columns)]
    )
    with np.errstate(over="ignore"):
        steps = np.hstack([places[:, :2] + cells[:, :2], np.exp(places[:, 2:])])
        return np.asarray(steps * cells[:, 2:])


def _ssd_boxes(parts: list[Array]) -> Array:
    """Read TFLite's four outputs, whose order depends on the version of TensorFlow."""
    count, first, second, corners = sorted(parts, key=lambda part: part.ndim)
    # TensorFlow 1 puts the boxes first and classes before scores. TensorFlow 2 does neither.
    classes, scores = (first, second) if parts[0] is corners else (second, first)
    if (classes % 1).any():
        classes, scores = scores, classes
    return np.column_stack([classes, scores, corners[:, [1, 0, 3, 2]]])[: int(np.nan_to_num(count))]
