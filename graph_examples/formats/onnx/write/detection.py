"""Top-k, box suppression and SSD's post-processing, each with a result of fixed size."""

import numpy as np
import onnx

from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.write.builder import OnnxBuilder
from graph_examples.graph import Node, Shape, Tensor, ops

_FLOAT = onnx.TensorProto.FLOAT


def top_k(builder: OnnxBuilder, node: Node, op: ops.TopK) -> None:
    _define_places(builder, node, _top(builder, builder.real(node.inputs[0]), op.count)[1])


def suppression(builder: OnnxBuilder, node: Node, op: ops.Suppression) -> None:
    boxes, scores = map(builder.real, node.inputs)
    survivors = _survivors(builder, op, boxes, scores, node.inputs[1].shape)
    best, places = _top(builder, survivors, op.most)
    found = builder.emit("Greater", best, builder.literal(-np.inf, np.float32))
    _define_places(builder, node, builder.emit("Where", found, places, builder.literal(-1)))


def _define_places(builder: OnnxBuilder, node: Node, places: str) -> None:
    narrow = builder.emit("Cast", places, to=onnx.TensorProto.INT32)
    builder.define(node.output, narrow, natural(len(node.output.shape)))


def detection_output(builder: OnnxBuilder, node: Node, op: ops.DetectionOutput) -> None:
    emit, literal = builder.emit, builder.literal
    offsets, scores, priors = node.inputs
    batch, count = offsets.shape[0], offsets.shape[1] // 4
    boxes = _decode(
        builder,
        _single(builder, offsets, (batch, count, 4)),
        _single(builder, priors, (2, count, 4)),
    )
    by_class = emit(
        "Transpose", _single(builder, scores, (batch, count, op.classes)), perm=(0, 2, 1)
    )
    survivors = _suppress(builder, op, boxes, by_class, (batch, op.classes, count))

    rows = min(op.keep_top_k, op.classes * count)
    score, place = _top(builder, builder.reshape(survivors, (batch, -1)), rows)
    found = emit("Greater", score, literal(-np.inf, np.float32))
    label = emit("Cast", emit("Div", place, literal(count)), to=_FLOAT)
    box = builder.reshape(emit("Mod", place, literal(count)), (batch, rows, 1))
    table = emit(
        "Concat",
        literal(np.repeat(np.arange(batch), rows).reshape(batch, rows, 1), np.float32),
        *(builder.reshape(column, (batch, rows, 1)) for column in (label, score)),
        emit("GatherND", boxes, box, batch_dims=1),
        axis=2,
    )
    table = emit("Where", builder.reshape(found, (batch, rows, 1)), table, literal(0, np.float32))
    # TopK keeps the order of ties, so scores still fall within each label.
    key = emit("Where", found, emit("Neg", label), literal(-np.inf, np.float32))
    by_label = builder.reshape(_top(builder, key, rows)[1], (batch, rows, 1))
    table = emit("GatherND", table, by_label, batch_dims=1)
    if rows < op.keep_top_k:
        table = emit("Pad", table, literal([0, 0, 0, 0, op.keep_top_k - rows, 0]))
    if node.output.dtype != np.float32:
        table = emit("Cast", table, to=onnx.helper.np_dtype_to_tensor_dtype(node.output.dtype))
    builder.define(node.output, table, natural(3))


def _single(builder: OnnxBuilder, tensor: Tensor, shape: Shape) -> str:
    name = builder.real(tensor, shape=shape)
    return name if tensor.dtype == np.float32 else builder.emit("Cast", name, to=_FLOAT)


def _top(builder: OnnxBuilder, x: str, count: int) -> tuple[str, str]:
    """Find the largest values along the last axis, and their places."""
    values = builder.emit("TopK", x, builder.literal([count]))
    places = builder.unique(f"{values}/places")
    builder.nodes[-1].output.append(places)
    return values, places


def _decode(builder: OnnxBuilder, offsets: str, priors: str) -> str:
    emit, half = builder.emit, builder.literal(0.5, np.float32)

    def halves(x: str) -> list[str]:
        return [emit("Gather", x, builder.literal(pair), axis=-1) for pair in ((0, 1), (2, 3))]

    corners, variances = (emit("Gather", priors, builder.literal(row)) for row in (0, 1))
    (low, high), (shift, growth) = halves(corners), halves(emit("Mul", offsets, variances))
    size = emit("Sub", high, low)
    centre = emit("Add", emit("Mul", emit("Add", low, high), half), emit("Mul", shift, size))
    reach = emit("Mul", emit("Mul", size, emit("Exp", growth)), half)
    return emit("Concat", emit("Sub", centre, reach), emit("Add", centre, reach), axis=2)


def _suppress(
    builder: OnnxBuilder, op: ops.DetectionOutput, boxes: str, scores: str, shape: Shape
) -> str:
    """Return `scores`, with −∞ for every box that is dropped."""
    emit, literal = builder.emit, builder.literal
    nothing = emit("Expand", literal(-np.inf, np.float32), literal(shape))
    is_background = np.arange(op.classes)[:, None] == op.background
    scores = emit("Where", literal(is_background, bool), nothing, scores)
    best, places = _top(builder, scores, min(op.top_k, shape[2]))
    candidates = emit("ScatterElements", nothing, places, best, axis=2)
    rule = ops.Suppression(op.top_k, op.nms, op.confidence)
    return _survivors(builder, rule, boxes, candidates, shape)


def _survivors(
    builder: OnnxBuilder, op: ops.Suppression, boxes: str, scores: str, shape: Shape
) -> str:
    """Return `scores`, with −∞ for every box that is not kept."""
    emit, literal = builder.emit, builder.literal
    nothing = emit("Expand", literal(-np.inf, np.float32), literal(shape))
    thresholds = (literal([value], np.float32) for value in (op.overlap, op.least))
    kept = emit("NonMaxSuppression", boxes, scores, literal([op.most]), *thresholds)
    return emit("ScatterND", nothing, kept, emit("GatherND", scores, kept))
