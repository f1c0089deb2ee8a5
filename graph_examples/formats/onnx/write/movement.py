"""The operators that only move elements. Transposes and reshapes are put off until needed."""

from dataclasses import replace

import numpy as np

from graph_examples.formats.onnx.axes import natural, permute, regroup, significant
from graph_examples.formats.onnx.write.builder import OnnxBuilder, OnnxValue
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.lengths import Length
from graph_examples.graph.tensor import TO_NCHW


def _form(builder: OnnxBuilder, x: Tensor) -> OnnxValue:
    return builder.arranged(x) if x.constant else builder.forms[x]


def transpose(builder: OnnxBuilder, node: Node, op: ops.Transpose) -> None:
    form = _form(builder, node.inputs[0])
    builder.forms[node.output] = replace(form, order=tuple(map(op.order.index, form.order)))


def prefix(builder: OnnxBuilder, node: Node, op: ops.Prefix) -> None:
    builder.forms[node.output] = _form(builder, node.inputs[0])


def trim(builder: OnnxBuilder, output: Tensor, length: Length) -> None:
    """Cut an output of the graph to its length."""
    start, axis = (builder.literal([number], np.int32) for number in (0, length.axis))
    name = builder.emit("Slice", builder.raw(output), start, builder.raw(length.count), axis)
    builder.forms[output] = OnnxValue(name, natural(len(output.shape)), output.shape)
    builder.open_shapes.add(output)


def reshape(builder: OnnxBuilder, node: Node, op: ops.Reshape) -> None:
    (x,), out = node.inputs, node.output
    form = _form(builder, x)
    before, after = regroup(x.shape, form.order, out.shape)
    if significant(x.shape, before) != significant(x.shape, form.order):
        if _weights_can_follow(builder, node, form):
            builder.flattened[out], after = (x.shape, form.order), natural(2)
        else:
            form = builder.arranged(x, before)
    builder.forms[out] = replace(form, order=after)


def _weights_can_follow(builder: OnnxBuilder, node: Node, form: OnnxValue) -> bool:
    """Whether only dense layers read this flattened tensor: their columns can take any order."""
    (x,), out = node.inputs, node.output
    readers = builder.consumers.get(out, [])
    private = out not in builder.outputs and all(isinstance(r.op, ops.Dense) for r in readers)
    return private and form.order[0] == 0 and out.shape[:-1] == x.shape[:1]


def concat(builder: OnnxBuilder, node: Node, op: ops.Concat) -> None:
    order = builder.order(max(node.inputs, key=lambda t: (not t.constant, t.size)))
    parts = [builder.real(tensor, order) for tensor in node.inputs]
    builder.define(node.output, builder.emit("Concat", *parts, axis=order.index(op.axis)), order)


def slice_(builder: OnnxBuilder, node: Node, op: ops.Slice) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    starts, sizes, steps = (np.array(permute(v, order)) for v in (op.starts, op.sizes, op.steps))
    bounds = starts, starts + (sizes - 1) * steps + 1, natural(len(order)), steps
    y = builder.emit("Slice", builder.real(x, order), *map(builder.literal, bounds))
    builder.define(node.output, y, order)


def pad(builder: OnnxBuilder, node: Node, op: ops.Pad) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    widths = builder.literal(np.transpose(permute(op.widths, order)).reshape(-1))
    filler = (
        x.real(to_codes(op.value, x)) if x.quantization else np.array(op.rounded(x.dtype), x.dtype)
    )
    y = builder.emit("Pad", builder.real(x, order), widths, builder.literal(filler, filler.dtype))
    builder.define(node.output, y, order)


def channel_shuffle(builder: OnnxBuilder, node: Node, op: ops.ChannelShuffle) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    shape, axis = permute(x.shape, order), order.index(len(order) - 1)
    split = (*shape[:axis], op.groups, shape[axis] // op.groups, *shape[axis + 1 :])
    swap = (*range(axis), axis + 1, axis, *range(axis + 2, len(split)))
    y = builder.emit("Transpose", builder.real(x, order, split), perm=swap)
    builder.define(node.output, y, order, permute(split, swap))


def upsample(builder: OnnxBuilder, node: Node, op: ops.Upsample) -> None:
    y = builder.emit(
        "Resize",
        builder.real(node.inputs[0], TO_NCHW),
        "",
        builder.literal((1, 1, *op.factors), np.float32),
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    builder.define(node.output, y, TO_NCHW)
