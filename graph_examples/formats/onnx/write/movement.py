"""The operators that only move elements. Transposes and reshapes are put off until needed."""

from dataclasses import replace

import numpy as np

from graph_examples.formats.onnx.axes import natural, permute, regroup, significant
from graph_examples.formats.onnx.write.draft import Draft, Form
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.tensor import TO_NCHW


def _form(draft: Draft, x: Tensor) -> Form:
    return draft.arranged(x) if x.constant else draft.forms[x]


def transpose(draft: Draft, node: Node, op: ops.Transpose) -> None:
    form = _form(draft, node.inputs[0])
    draft.forms[node.output] = replace(form, order=tuple(map(op.order.index, form.order)))


def reshape(draft: Draft, node: Node, op: ops.Reshape) -> None:
    (x,), out = node.inputs, node.output
    form = _form(draft, x)
    before, after = regroup(x.shape, form.order, out.shape)
    if significant(x.shape, before) != significant(x.shape, form.order):
        if _weights_can_follow(draft, node, form):
            draft.flattened[out], after = (x.shape, form.order), natural(2)
        else:
            form = draft.arranged(x, before)
    draft.forms[out] = replace(form, order=after)


def _weights_can_follow(draft: Draft, node: Node, form: Form) -> bool:
    """Whether only dense layers read this flattened tensor: their columns can take any order."""
    (x,), out = node.inputs, node.output
    readers = draft.consumers.get(out, [])
    private = out not in draft.outputs and all(isinstance(r.op, ops.Dense) for r in readers)
    return private and form.order[0] == 0 and out.shape[:-1] == x.shape[:1]


def concat(draft: Draft, node: Node, op: ops.Concat) -> None:
    order = draft.order(max(node.inputs, key=lambda t: (not t.constant, t.size)))
    parts = [draft.real(tensor, order) for tensor in node.inputs]
    draft.define(node.output, draft.emit("Concat", *parts, axis=order.index(op.axis)), order)


def slice_(draft: Draft, node: Node, op: ops.Slice) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    starts, sizes, steps = (np.array(permute(v, order)) for v in (op.starts, op.sizes, op.steps))
    bounds = starts, starts + (sizes - 1) * steps + 1, natural(len(order)), steps
    y = draft.emit("Slice", draft.real(x, order), *map(draft.literal, bounds))
    draft.define(node.output, y, order)


def pad(draft: Draft, node: Node, op: ops.Pad) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    widths = draft.literal(np.transpose(permute(op.widths, order)).reshape(-1))
    filler = np.asarray(op.value, x.dtype) if x.is_float else x.real(to_codes(op.value, x))
    y = draft.emit("Pad", draft.real(x, order), widths, draft.literal(filler, filler.dtype))
    draft.define(node.output, y, order)


def channel_shuffle(draft: Draft, node: Node, op: ops.ChannelShuffle) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    shape, axis = permute(x.shape, order), order.index(len(order) - 1)
    split = (*shape[:axis], op.groups, shape[axis] // op.groups, *shape[axis + 1 :])
    swap = (*range(axis), axis + 1, axis, *range(axis + 2, len(split)))
    y = draft.emit("Transpose", draft.real(x, order, split), perm=swap)
    draft.define(node.output, y, order, permute(split, swap))


def upsample(draft: Draft, node: Node, op: ops.Upsample) -> None:
    y = draft.emit(
        "Resize",
        draft.real(node.inputs[0], TO_NCHW),
        "",
        draft.literal((1, 1, *op.factors), np.float32),
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    draft.define(node.output, y, TO_NCHW)
