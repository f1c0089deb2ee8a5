"""Operators that no kernel of ours has. They run on `cpu`, as ONNX."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.formats.tflite.read.reader import OperatorReader, Translation
from graph_examples.graph import Shape, Tensor, ops
from graph_examples.support.errors import GraphError

MAX_DETECTIONS = 100_000
_OPSET, _IR_VERSION = 17, 8
_DECODE = """
    codes = Div(in0, scales)
    shift, growth = Split<axis = 2>(codes)
    anchor_centre, anchor_size = Split<axis = 1>(in2)
    moved = Mul(shift, anchor_size)
    centre = Add(moved, anchor_centre)
    factor = Exp(growth)
    size = Mul(factor, anchor_size)
    reach = Mul(size, half)
    low = Sub(centre, reach)
    high = Add(centre, reach)
    boxes = Concat<axis = 2>(low, high)
"""
_SUPPRESS_IN_EACH_CLASS = """
    by_class = Transpose<perm = [0, 2, 1]>(in1)
    kept = NonMaxSuppression(boxes, by_class, per_class, overlap, least)
    image, label, box = Split<axis = 1>(kept)
"""
_SUPPRESS_ACROSS_CLASSES = """
    best = ReduceMax<axes = [2]>(in1)
    by_class = Transpose<perm = [0, 2, 1]>(best)
    kept = NonMaxSuppression(boxes, by_class, most, overlap, least)
    image, only, box = Split<axis = 1>(kept)
    labels = ArgMax<axis = 2>(in1)
    all_labels = Squeeze(labels, first)
    label = GatherND(all_labels, box)
"""
_RANK = """
    all_boxes = Squeeze(boxes, first)
    corners = GatherND(all_boxes, box)
    score = GatherND(by_class, kept)
    score_column = Unsqueeze(score, second)
    label_column = Cast<to = 1>(label)
    found = Concat<axis = 1>(corners, label_column, score_column)
    rows = Concat<axis = 0>(found, blank_rows)
    keys = Concat<axis = 0>(score, blank_keys)
    sorted_keys, order = TopK(keys, most)
    top = Gather(rows, order)
    top_corners, top_labels, top_scores = Split<axis = 1>(top, columns)
    out0 = Unsqueeze(top_corners, first)
    out1 = Transpose(top_labels)
    out2 = Transpose(top_scores)
    count = Shape(score)
    shown = Min(count, most)
    out3 = Cast<to = 1>(shown)
"""


def _opaque(
    layer: OperatorReader,
    body: str,
    inputs: Sequence[Tensor],
    shapes: Sequence[Shape],
    constants: Mapping[str, ArrayLike],
) -> list[Tensor]:
    """Add a node that `cpu` runs.

    `body` is ONNX's text form. It reads in0, in1… and writes out0, out1…
    """
    from onnx import helper, numpy_helper, parser

    outputs = [
        Tensor(declared.name, shape, declared.dtype)
        for declared, shape in zip(layer.operator.outputs, shapes, strict=True)
    ]
    graph = parser.parse_graph(f"host () => () {{{body}}}")
    for values, prefix, tensors in ((graph.input, "in", inputs), (graph.output, "out", outputs)):
        values.extend(
            helper.make_tensor_value_info(
                f"{prefix}{index}", helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape
            )
            for index, tensor in enumerate(tensors)
        )
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(values), name)
        for name, values in constants.items()
        if name in body
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    description = layer.operator.name.removeprefix("custom ")
    op = ops.Opaque(description, model.SerializeToString(), detects="Detection" in description)
    layer.graph.add_opaque(op, inputs, outputs, layer.name)
    return outputs


def _detect(layer: OperatorReader) -> list[Tensor]:
    """Detect, giving boxes as ymin, xmin, ymax, xmax, classes, falling scores and a count."""
    options, (offsets, scores, anchors) = layer.options, map(layer.real, layer.inputs)
    (count, _), most, classes = anchors.shape, options["max_detections"], options["num_classes"]
    if (offsets.shape, scores.shape[:-1], anchors.shape[1]) != ((1, count, 4), (1, count), 4):
        raise GraphError("it takes one image, with four offsets for each anchor")
    if options["max_classes_per_detection"] != 1 or not 0 < most <= MAX_DETECTIONS:
        raise GraphError(f"it may give 1 to {MAX_DETECTIONS:,} boxes, with one class each")
    if any(t.dtype != np.float32 for t in (offsets, scores, anchors, *layer.operator.outputs)):
        raise GraphError("it computes in float32")
    scores = layer.cut(scores, 2, scores.shape[2] - classes, classes)  # Without the background.
    constants = {
        "scales": np.array([options[f"{axis}_scale"] for axis in "yxhw"], np.float32),
        "half": np.float32(0.5),
        "overlap": np.float32(options["nms_iou_threshold"]),
        # TFLite keeps a score that equals the threshold, and ONNX does not.
        "least": np.nextafter(np.float32(options["nms_score_threshold"]), np.float32(-np.inf)),
        "per_class": [options.get("detections_per_class", 100)],
        "most": [most],
        "first": [0],
        "second": [1],
        "columns": [4, 1, 1],
        "blank_rows": np.zeros((most, 6), np.float32),
        "blank_keys": np.full(most, -np.inf, np.float32),
    }
    regular = options.get("use_regular_nms")
    body = _DECODE + (_SUPPRESS_IN_EACH_CLASS if regular else _SUPPRESS_ACROSS_CLASSES) + _RANK
    shapes = [(1, most, 4), (1, most), (1, most), (1,)]
    return _opaque(layer, body, [offsets, scores, anchors], shapes, constants)


TRANSLATIONS: dict[str, Translation] = {
    "custom TFLite_Detection_PostProcess": _detect,
}
