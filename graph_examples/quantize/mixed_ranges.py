"""Finds the tensors whose parts differ too much in size for one 8-bit scale, and their layers.

The usual case is a detector's output, which joins boxes in pixels and scores below 1. A quiet
channel deep in a network is no such case: it matters little, and equalisation serves it.
"""

from collections.abc import Collection, Mapping

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.quantize.observation import ChannelStatistics
from graph_examples.quantize.topology import head_nodes, sums_channels, upstream

Statistics = Mapping[Tensor, ChannelStatistics]

# A part is lost if it is this many times smaller than its tensor, which leaves it 16 codes in
# the head, where each value is an answer, and 4 before a layer that sums many of them.
_HEAD_RATIO, _BODY_RATIO = 16, 64
_GRID_RATIO = 0.25  # A grid this wide, beside the offsets added to it, takes codes from them.
_TELLING_SHARE = 0.01  # Of the energy of a layer's sums.
_DEAD = 1e-5  # A channel this far below the loudest carries nothing.


def find_mixed(graph: Graph, seen: Statistics) -> list[Tensor]:
    """Find the tensors in which values of very different sizes first come together."""
    head, producers = head_nodes(graph), graph.producers()
    logits = upstream(
        graph,
        (node.inputs[0] for node in head if isinstance(node.op, ops.Softmax)),
        lambda node: True,
    )
    decoded = {*graph.outputs, *(tensor for node in head for tensor in node.inputs)}
    mixed = [tensor for tensor in graph.inputs if _has_mixed_features(tensor, seen)]
    for node in graph.nodes:
        out, ratio = node.output, _HEAD_RATIO if node in head else _BODY_RATIO
        if out not in seen:
            continue
        if isinstance(node.op, ops.Concat | ops.Pad):
            found = _span(seen[out]) > ratio * _quietest_part(node, producers, seen)
            if found and node not in head and isinstance(node.op, ops.Concat):
                found = _quiet_part_matters(graph, spread(graph, [out], head), seen)
        elif isinstance(node.op, ops.Weighted):
            found = out in decoded and node not in logits and _has_quiet_filters(node, seen)
        elif _function(node) in ("mul", "div"):
            factors = (np.abs(tensor.values()) for tensor in node.inputs if tensor.constant)
            found = node in head and any(quiet_group(values).any() for values in factors)
        else:
            found = _adds_wide_constant(node, seen, _BODY_RATIO)
        if found:
            mixed.append(out)
    return mixed


def find_gridded(graph: Graph, seen: Statistics) -> list[Tensor]:
    """Find where a head adds offsets to a grid. Sizes are small differences of the results."""
    head = head_nodes(graph)
    adds = [n for n in graph.nodes if n in head and _adds_wide_constant(n, seen, _GRID_RATIO)]
    # A grid repeats its coordinates, which a learnt constant does not.
    return [
        node.output
        for node in adds
        if any(t.constant and 2 * np.unique(t.values()).size <= t.size for t in node.inputs)
    ]


def spread(graph: Graph, mixed: Collection[Tensor], head: Collection[Node]) -> set[Tensor]:
    """Follow mixed tensors until a layer sums their parts, or brings them to one size."""
    tensors = set(mixed)
    for node in graph.nodes:
        sums = sums_channels(node) and node not in head
        if not tensors.isdisjoint(node.inputs) and not sums and not _is_score(node):
            tensors.update(node.outputs)
    return tensors


def protected_nodes(
    graph: Graph, mixed: Collection[Tensor], gridded: Collection[Tensor]
) -> tuple[set[Node], set[Tensor]]:
    """Choose the nodes that stay float, and say which tensors must never be quantised.

    They are the nodes that make or read a mixed tensor, and all of the head that leads to them.
    """
    if not mixed and not gridded:
        return set(), set()
    head = head_nodes(graph)
    wide = spread(graph, mixed, head)
    touched = wide | spread(graph, gridded, head)
    nodes = {node for node in graph.nodes if not touched.isdisjoint(node.inputs + node.outputs)}
    operands = (tensor for node in nodes for tensor in node.inputs)
    return nodes | upstream(graph, operands, head.__contains__), wide


def _function(node: Node) -> str | None:
    return node.op.function if isinstance(node.op, ops.Eltwise | ops.Activation) else None


def _is_score(node: Node) -> bool:
    return isinstance(node.op, ops.Softmax) or _function(node) == "logistic"


def _span(seen: ChannelStatistics) -> float:
    return max(float(seen.highs.max()), 0) - min(float(seen.lows.min()), 0)


def _quietest_part(node: Node, producers: Mapping[Tensor, Node], seen: Statistics) -> float:
    """Give the least span among the parts that a node joins, leaving out those that are all zero.

    Scores count as one part: a class or a level that finds nothing is rightly near zero.
    """
    spans, scores = list[float](), [0.0]
    waiting = list(node.inputs)
    for part in waiting:
        maker = producers.get(part)
        if maker and isinstance(maker.op, ops.Movement) and not isinstance(maker.op, ops.Slice):
            waiting += [
                tensor for tensor in maker.inputs if tensor in seen and tensor not in waiting
            ]
            continue
        while maker and isinstance(maker.op, ops.Movement) and len(maker.inputs) == 1:
            maker = producers.get(maker.inputs[0])
        (scores if maker and _is_score(maker) else spans).append(_span(seen[part]))
    return min((span for span in (*spans, max(scores)) if span), default=np.inf)


def _quiet_part_matters(graph: Graph, tensors: Collection[Tensor], seen: Statistics) -> bool:
    """Test whether the layers that read a concat give weight to its quiet channels.

    A branch that is quiet and not amplified again adds next to nothing, and may as well be lost.
    """
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted) and node.inputs[0] in tensors:
            peaks, weights = seen[node.inputs[0]].peaks, node.inputs[1].values()
            quiet = _HEAD_RATIO * peaks < peaks.max()
            if weights.shape[-1] != peaks.size or not quiet.any():
                return True  # The layer has groups, or the parts lie along another axis.
            energies = np.square(weights * peaks).reshape(-1, peaks.size).sum(0)
            if energies[quiet].sum() > _TELLING_SHARE * energies.sum():
                return True
    return not set(tensors).isdisjoint(graph.outputs)


def _adds_wide_constant(node: Node, seen: Statistics, ratio: float) -> bool:
    if _function(node) not in ("add", "sub"):
        return False
    variable, constant = sorted(node.inputs, key=lambda tensor: tensor.constant is not None)
    if not constant.constant:
        return False
    return 0 < ratio * _span(seen[variable]) < _span(seen[constant])


def _has_mixed_features(tensor: Tensor, seen: Statistics) -> bool:
    """Test an input that is rows of features. A picture's channels share one unit."""
    if tensor not in seen or len(tensor.shape) not in (2, 3):
        return False
    rows = len(seen[tensor].highs) * tensor.size // tensor.shape[-1]
    return rows >= 16 and bool(quiet_group(seen[tensor].peaks).any())


def _has_quiet_filters(node: Node, seen: Statistics) -> bool:
    """Test for channels that are quiet by their weights, and not just on these samples."""
    quiet = quiet_group(seen[node.output].peaks)
    if not quiet.any():
        return False
    weights, bias = (tensor.values() for tensor in node.inputs[1:])
    gains = np.linalg.norm(weights.reshape(len(weights), -1), axis=1)
    reach = gains * seen[node.inputs[0]].peaks.mean() + np.abs(bias)
    return bool((quiet & (_HEAD_RATIO / 2 * reach < reach.max())).any())


def quiet_group(sizes: Array) -> Array:
    """Mark the sizes that lie below a wide gap. Sizes that thin out gradually have none."""
    top = sizes.max()
    live = np.unique(sizes[sizes > _DEAD * top])
    gaps = (live[1:] > _HEAD_RATIO * live[:-1]) & (2 * _HEAD_RATIO * live[1:] > top)
    return np.asarray((sizes > _DEAD * top) & (sizes <= live[:-1][gaps].max(initial=0)))
