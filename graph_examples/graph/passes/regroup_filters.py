"""Reorders a layer's filters so that the channels which each reader takes lie together.

A layer that makes query, key and value head by head then needs no copy to part them.
"""

from dataclasses import replace

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.access_pattern import AccessPattern, Loop, Strided
from graph_examples.graph.constant import Constant
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.ops.dynamic import filter_scales
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.tensor import Quantization, Tensor
from graph_examples.graph.verify import graph_pass

Channels = tuple[int, ...]
_Readers = dict[Tensor, list[Node | None]]  # None reads one of the graph's outputs.


@graph_pass
def regroup_filters(graph: Graph) -> Graph:
    readers: _Readers = {x: [*nodes] for x, nodes in graph.consumers().items()}
    for output in graph.outputs:
        readers.setdefault(output, []).append(None)
    plans = {
        node: parts
        for node in graph.nodes
        if _has_free_filters(node) and (parts := _scattered_parts(readers, node))
    }
    waiting = {node.output: parts for node, parts in plans.items()}
    places: dict[Tensor, tuple[Tensor, int]] = {}

    def rule(steps: Steps, node: Node) -> Tensor | Node | None:
        if parts := waiting.pop(node.output, None):
            groups = list(dict.fromkeys(parts.values()))
            order = [channel for group in groups for channel in group]
            operands = (_reordered(tensor, order) for tensor in node.inputs[1:])
            y = steps(node.op, node.inputs[0], *operands, label="regrouped")
            places.update((part, (y, order.index(taken[0]))) for part, taken in parts.items())
        elif place := places.pop(node.output, None):
            (y, start), (*rows, width) = place, node.output.shape
            return steps.cut(steps.reshape(y, (*rows, -1)), len(rows), start, width)
        return replace(node) if parts else None  # The old layer is left for `drop_dead`.

    return rewrite(graph, [rule]) if plans else graph.with_nodes(graph.nodes)


def _has_free_filters(node: Node) -> bool:
    mixes = isinstance(node.op, ops.Dense) or (
        isinstance(node.op, ops.Conv) and node.op.groups == 1
    )
    return mixes and node.output.is_float and not node.residual


def _scattered_parts(readers: _Readers, layer: Node) -> dict[Tensor, Channels] | None:
    """Find the channels of each tensor that is cut from the layer's output, and computed with.

    None unless they are all choices of channels, none in two of them, and one has gaps.
    """
    parts, waiting = {}, [(layer.output, AccessPattern.whole(layer.output.size))]
    while waiting:
        x, pattern = waiting.pop()
        for reader in readers.get(x, ()):
            if reader and isinstance(reader.op, Strided):
                if (moved := pattern.after(reader.op, x.shape)) is None:
                    return None
                waiting.append((reader.output, moved))
            elif x is not layer.output and (taken := _channels(pattern, x, layer.output)):
                parts[x] = taken
            else:
                return None
    groups = set(parts.values())
    apart = len(set().union(*groups)) == sum(map(len, groups))
    gaps = any(group != tuple(range(group[0], group[-1] + 1)) for group in groups)
    return parts if apart and gaps else None


def _channels(pattern: AccessPattern, part: Tensor, whole: Tensor) -> Channels | None:
    """Return the channels that `part` takes, if it takes the same from each row, in their order."""
    width = whole.shape[-1]
    rows = whole.size // width
    if not part.shape or part.size != rows * part.shape[-1]:
        return None
    axes = pattern.by_axis((rows, part.shape[-1]))
    if axes is None or AccessPattern.of(0, axes[0]) != AccessPattern.of(0, [Loop(rows, width)]):
        return None
    taken = [pattern.offset]
    for size, stride in axes[1]:
        taken = [start + step * stride for start in taken for step in range(size)]
    return tuple(taken) if max(taken) < width else None


def _reordered(tensor: Tensor, order: list[int]) -> Tensor:
    shape, places = (len(order), *tensor.shape[1:]), Constant.of(np.array(order))
    rows = Constant.derive("rows", lambda values, at: values[at], tensor.data, places, shape=shape)
    codes = tensor.quantization and Quantization(
        tuple(filter_scales(tensor)[order]), tensor.zero_point
    )
    return Tensor.of(tensor.name, rows, codes)
