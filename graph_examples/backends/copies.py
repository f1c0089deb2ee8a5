"""Restates each operator that only moves elements as strided copies, so one kernel serves all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graph_examples.graph import Node, Shape, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.views import View, row_length


@dataclass(frozen=True)
class Walk:
    """A path through the memory of `storage`, in elements."""

    storage: Tensor
    offset: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Copy:
    """For each index in `shape`, which has at least one axis, target[index] = source[index].

    A number as the source is the one element to fill with.
    """

    shape: Shape
    source: Walk | float
    target: Walk


def broadcast(tensor: Tensor, view: View, shape: Shape) -> Walk:
    """The walk that repeats `tensor` to fill `shape`, as NumPy would."""
    own = zip(tensor.shape, view.strides(tensor.shape), strict=True)
    strides = tuple(0 if size == 1 else stride for size, stride in own)
    return Walk(view.storage, view.offset, (0,) * (len(shape) - len(strides)) + strides)


def copies_for(node: Node, views: Mapping[Tensor, View]) -> list[Copy]:
    """The copies that make a `Movement` node's output, in order; none if views have done it."""
    op, x, out = node.op, node.inputs[0], node.output

    def walk(tensor: Tensor, start: Sequence[int] = ()) -> Walk:
        view = views[tensor]
        strides = view.strides(tensor.shape)
        skipped = sum(index * stride for index, stride in zip(start, strides, strict=False))
        return Walk(view.storage, view.offset + skipped, strides)

    def restride(path: Walk, *strides: int) -> Walk:
        return Walk(path.storage, path.offset, strides)

    source, target = walk(x), walk(out)
    match op:
        case ops.Reshape():
            dense = View(out, 0, row_length(x)).strides(x.shape)
            found = [Copy(x.shape, source, restride(target, *dense))]
        case ops.Prefix():
            found = [Copy(x.shape, source, target)]
        case ops.Transpose():
            found = [
                Copy(out.shape, restride(source, *(source.strides[i] for i in op.order)), target)
            ]
        case ops.Slice():
            strides = (a * b for a, b in zip(source.strides, op.steps, strict=True))
            found = [Copy(out.shape, restride(walk(x, op.starts), *strides), target)]
        case ops.Concat():
            found, start = [], 0
            for part in node.inputs:
                found.append(Copy(part.shape, walk(part), walk(out, [0] * op.axis + [start])))
                start += part.shape[op.axis]
        case ops.Pad():
            filler = int(to_codes(op.value, out)) if out.quantization else op.rounded(out.dtype)
            inside = walk(out, [before for before, _ in op.widths])
            found = [Copy(out.shape, filler, target), Copy(x.shape, source, inside)]
        case ops.ChannelShuffle():
            size = x.shape[-1] // op.groups
            source = restride(source, *source.strides[:-1], 1, size)
            target = restride(target, *target.strides[:-1], op.groups, 1)
            found = [Copy((*x.shape[:-1], size, op.groups), source, target)]
        case ops.Upsample():
            (batch, height, width, channels), (down, across) = x.shape, op.factors
            image, row, pixel, _ = source.strides
            source = restride(source, image, row, 0, pixel, 0, 1)
            image, row, pixel, _ = target.strides
            target = restride(target, image, row * down, row, pixel * across, pixel, 1)
            found = [Copy((batch, height, down, width, across, channels), source, target)]
        case _:
            raise AssertionError(f"{op.kind} does more than move elements")
    return [copy for copy in map(_simplify, found) if copy.source != copy.target]


def merge_axes(shape: Shape, *strides: Sequence[int]) -> tuple[Shape, list[tuple[int, ...]]]:
    """Drop axes of length 1, and join neighbours that all the walks cross with one stride."""
    sizes: list[int] = []
    kept: list[list[int]] = []
    for size, *own in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if sizes and kept[-1] == [stride * size for stride in own]:
            sizes[-1], kept[-1] = sizes[-1] * size, own
        else:
            sizes.append(size)
            kept.append(own)
    if not sizes:
        return (1,), [(1,)] * len(strides)
    return tuple(sizes), list(zip(*kept, strict=True))


def _simplify(copy: Copy) -> Copy:
    walks = [path for path in (copy.source, copy.target) if isinstance(path, Walk)]
    shape, strides = merge_axes(copy.shape, *(path.strides for path in walks))
    merged = [Walk(w.storage, w.offset, own) for w, own in zip(walks, strides, strict=True)]
    return Copy(shape, merged[0] if isinstance(copy.source, Walk) else copy.source, merged[-1])
