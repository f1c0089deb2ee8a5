"""SSD's post-processing and box suppression, whose results have room for the most boxes."""

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation
from graph_examples.formats.tflite.subgraph import DETECTION
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError

MAX_DETECTIONS = 100_000


def _just_below(threshold: float) -> float:
    """Turn a threshold that equal values pass into one that they must exceed."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _detect(layer: OperatorReader) -> list[Tensor]:
    """Detect, giving boxes as ymin, xmin, ymax, xmax, classes, falling scores and a count.

    With several classes for a box, each has a row, and the count is still that of the boxes.
    """
    options, (offsets, scores, anchors) = layer.options, map(layer.real, layer.inputs)
    (count, _), most, classes = anchors.shape, options["max_detections"], options["num_classes"]
    each = options["max_classes_per_detection"]
    if (offsets.shape, scores.shape[:-1], anchors.shape[1]) != ((1, count, 4), (1, count), 4):
        raise GraphError("it takes one image, with four offsets for each anchor")
    if min(most, each) < 1 or most * each > MAX_DETECTIONS:
        raise GraphError(f"it may give 1 to {MAX_DETECTIONS:,} rows")
    if any(t.dtype != np.float32 for t in (offsets, scores, anchors, *layer.operator.outputs)):
        raise GraphError("it computes in float32")
    boxes = _decoded(layer, offsets, anchors)
    scores = layer.cut(scores, 2, scores.shape[2] - classes, classes)  # Without the background.
    is_regular = options.get("use_regular_nms")
    choose = _best_in_each_class if is_regular else _best_across_classes
    places, labels, chosen, found = choose(layer, boxes, scores)
    corners = layer(ops.Gather(), layer.reshape(boxes, (count, 4)), places)
    columns = (
        layer.reshape(x, (*places.shape, 1)) for x in (layer(ops.Cast("float32"), labels), chosen)
    )
    table, (kept, filled) = layer(ops.Concat(2), corners, *columns), places.shape
    rows, unit = (most * each, 1) if is_regular else (most, each)
    table = layer(ops.Pad(((0, rows - kept), (0, unit - filled), (0, 0))), table)
    used = composites.combine(layer, "mul", found, unit)
    table = composites.prefix(layer, layer.reshape(table, (1, -1, 6)), used, ops.Prefix(1))
    by_row = (layer.reshape(layer.cut(table, 2, column, 1), (1, -1)) for column in (4, 5))
    return [layer.cut(table, 2, 0, 4), *by_row, layer(ops.Cast("float32"), found)]


def _decoded(layer: OperatorReader, offsets: Tensor, anchors: Tensor) -> Tensor:
    codes = layer.combine("div", offsets, np.array([layer.options[f"{a}_scale"] for a in "yxhw"]))
    shift, growth = (layer.cut(codes, 2, start, 2) for start in (0, 2))
    middle, size = (layer.cut(anchors, 1, start, 2) for start in (0, 2))
    centre = layer.combine("add", layer.combine("mul", shift, size), middle)
    reach = layer.combine(
        "mul", layer.combine("mul", layer(ops.Activation("exp"), growth), size), 0.5
    )
    return layer(
        ops.Concat(2), layer.combine("sub", centre, reach), layer.combine("add", centre, reach)
    )


def _suppressed(layer: OperatorReader, boxes: Tensor, scores: Tensor, most: int) -> list[Tensor]:
    least = _just_below(layer.options["nms_score_threshold"])
    op = ops.Suppression(min(most, boxes.shape[1]), layer.options["nms_iou_threshold"], least)
    return composites.suppress(layer, op, boxes, scores)


def _best_across_classes(layer: OperatorReader, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """Give each row's box, class and score, all as boxes × classes, and the number of boxes."""
    _, count, classes = scores.shape
    best = layer.reshape(layer(ops.Reduce("max", (2,)), scores), (1, 1, count))
    places, is_kept = _suppressed(layer, boxes, best, layer.options["max_detections"])
    places = layer.reshape(places, (-1,))
    own = layer(ops.Gather(), layer.reshape(scores, (count, classes)), places)
    chosen, labels = composites.top_k(
        layer, own, min(layer.options["max_classes_per_detection"], classes)
    )
    places = composites.tile(layer, layer.reshape(places, (-1, 1)), labels.shape)
    return [places, labels, chosen, composites.count_true(layer, is_kept)]


def _best_in_each_class(layer: OperatorReader, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """Give each row's box, class and score, all as columns, and the number of rows."""
    most, by_class = layer.options["max_detections"], layer(ops.Transpose((0, 2, 1)), scores)
    each = min(layer.options.get("detections_per_class", 100), most)
    places, is_kept = _suppressed(layer, boxes, by_class, each)
    nothing = composites.constant_like(layer, scores, -np.inf)
    kept = layer(ops.Select(), layer(ops.GatherElements(2), by_class, places), nothing, is_kept)
    chosen, order = composites.top_k(layer, layer.reshape(kept, (-1,)), min(most, kept.size))
    labels = composites.combine(layer, "div", order, places.shape[2])
    places = layer(ops.Gather(), layer.reshape(places, (-1,)), order)
    found = composites.combine(layer, "min", composites.count_true(layer, is_kept), most)
    return [*(layer.reshape(x, (-1, 1)) for x in (places, labels, chosen)), found]


def _suppress(layer: OperatorReader) -> list[Tensor]:
    """Give the kept boxes' places, in the later version their scores too, and their number."""
    (boxes, scores), (most,) = layer.inputs[:2], layer.integers(2)
    overlap, least, *softness = (x.values().item() for x in layer.inputs[3:])
    if any(softness) or most > MAX_DETECTIONS:
        raise GraphError(f"it may give {MAX_DETECTIONS:,} boxes, and cannot lower their scores")
    op = ops.Suppression(min(most, scores.size), _just_below(overlap), least)
    given = layer.reshape(boxes, (1, -1, 4)), layer.reshape(scores, (1, 1, -1))
    places, is_kept = composites.suppress(layer, op, *given)
    places = layer(ops.Pad(((0, most - op.most),)), layer.reshape(places, (-1,)))
    found = composites.count_true(layer, is_kept)
    lists = [places, layer(ops.Gather(), scores, places)] if softness else [places]
    padded = (composites.prefix(layer, x, found, ops.Prefix(0)) for x in lists)
    return [*padded, layer.reshape(found, ())]


TRANSLATIONS: dict[str, Translation] = {
    DETECTION: _detect,
    "NON_MAX_SUPPRESSION_V4": _suppress,
    "NON_MAX_SUPPRESSION_V5": _suppress,
}
