"""Makes concat, slice and reshape free, by letting tensors lie inside one another."""

import math
from dataclasses import dataclass

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor


@dataclass(frozen=True)
class View:
    """Where a tensor lies in the memory of `storage`, in elements.

    The tensor is rows of its last axis, `pitch` apart, from `offset`.
    """

    storage: Tensor
    offset: int
    pitch: int

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The distance between neighbours along each axis of the tensor that is viewed."""
        rows = tuple(self.pitch * math.prod(shape[axis + 1 : -1]) for axis in range(len(shape) - 1))
        return (*rows, 1) if shape else ()


def row_length(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def find_views(graph: Graph) -> dict[Tensor, View]:
    """Find a view for every tensor. Constants and graph inputs are their own dense storage."""
    producers = graph.producers()
    views: dict[Tensor, View] = {}

    def view(tensor: Tensor) -> View:
        return views.setdefault(tensor, View(tensor, 0, row_length(tensor)))

    def is_free(tensor: Tensor) -> bool:
        """Whether a layer computes the tensor, and has not been told where to put it."""
        maker = producers.get(tensor)
        return maker is not None and tensor not in views and not isinstance(maker.op, ops.Movement)

    # Backwards, so that a concat that lies in another has its place before its parts ask for it.
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Concat):
            for part, place in _concat_places(node, view(node.output)):
                maker = producers.get(part)
                if maker is None or part in views:
                    continue
                if not isinstance(maker.op, ops.Reshape):
                    views[part] = place
                elif place.pitch == row_length(part) and is_free(x := maker.inputs[0]):
                    views[part], views[x] = place, View(place.storage, place.offset, row_length(x))
    alias_targets = {
        node.output for node in graph.nodes if isinstance(node.op, ops.Reshape | ops.Slice)
    } - set(views)
    for node in graph.nodes:
        source = view(node.inputs[0]) if node.inputs else None
        if source and node.output in alias_targets and (alias := _alias(node, source)):
            views[node.output] = alias
        for tensor in node.inputs + node.outputs:
            view(tensor)
    for tensor in graph.inputs + graph.outputs:
        view(tensor)
    return views


def _concat_places(node: Node, whole: View) -> list[tuple[Tensor, View]]:
    assert isinstance(node.op, ops.Concat)
    axis, shape = node.op.axis, node.output.shape
    if axis != len(shape) - 1 and math.prod(shape[:axis]) > 1:
        return []
    places, offset = [], whole.offset
    for part in node.inputs:
        places.append((part, View(whole.storage, offset, whole.pitch)))
        offset += part.shape[axis] * whole.strides(shape)[axis]
    return places


def _alias(node: Node, source: View) -> View | None:
    x, out = node.inputs[0], node.output
    if x.constant:
        return None
    if isinstance(node.op, ops.Reshape):
        dense = source.pitch == row_length(x) or x.size == row_length(x)
        return View(source.storage, source.offset, row_length(out)) if dense else None
    assert isinstance(node.op, ops.Slice)
    cut = [axis for axis in range(len(x.shape) - 1) if out.shape[axis] != x.shape[axis]]
    if set(node.op.steps) - {1} or (cut and math.prod(out.shape[: cut[-1]]) > 1):
        return None
    skipped = sum(a * b for a, b in zip(node.op.starts, source.strides(x.shape), strict=True))
    return View(source.storage, source.offset + skipped, source.pitch)
