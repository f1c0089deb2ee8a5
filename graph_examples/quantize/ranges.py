"""Chooses the real range that each tensor's 256 codes cover."""

from collections.abc import Collection, Mapping

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.quantize.observation import ChannelStatistics, coverage
from graph_examples.quantize.topology import connected, head_nodes, upstream

Range = tuple[float, float]

_CANDIDATES = np.linspace(0.3, 1, 71)
# A channel's extreme stands for a patch of pixels, not for one, and a strong response matters
# more than its share of the squared error. So it counts as at least this part of its channel.
_PEAK_SHARE = 1 / 100
# For inputs that calibration did not see, at the least and the most `coverage`.
_HEADROOM = (1.5, 1.0)
_MAX_COST = 4  # How many times coarser sharing may make a tensor's steps.
# Gated activations: the input below which each is zero to within a thousandth, and its minimum.
# Most of a map's values lie near these, so they are no outliers to be clipped.
_GATES = {"hard_swish": (-3.0, -0.375), "gelu": (-3.5, -0.17), "swish": (-9.0, -0.28)}
_CERTAIN_LOGIT = 4.0  # A score of 0.98.


def step_of(real_range: Range) -> float:
    """Give the scale at which 256 codes cover a range."""
    low, high = real_range
    return float(np.float32((high - low) / 255)) if high - low > 1e-20 else 1.0


def shares_quantization(node: Node) -> bool:
    """Test whether a node's inputs and output must have one scale.

    Of the pools only a global average rescales, which is what TFLite's MEAN can express.
    """
    if isinstance(node.op, ops.Pool):
        is_global = node.op.kernel == node.inputs[0].shape[1:3] and not any(node.op.pads)
        return node.op.function != "avg" or not is_global or node.op.ceil
    return node.op.selects or isinstance(node.op, ops.Resize)


def sharing_groups(nodes: list[Node]) -> list[list[Tensor]]:
    """Group the tensors that `nodes` require to have one quantisation."""
    return connected([*_values(node), node.output] for node in nodes if shares_quantization(node))


def _values(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if not tensor.is_index]


def choose_ranges(
    graph: Graph,
    protected: Collection[Node],
    observed: Mapping[Tensor, ChannelStatistics],
    saturating: Collection[Tensor],
) -> dict[Tensor, Range]:
    """Choose each tensor's own range. `protected` nodes stay float to save small values.

    The extremes of the `saturating` tensors are common values, and are not clipped.
    """
    producers = graph.producers()
    scorers = [node for node in head_nodes(graph) if node.op == ops.Activation("logistic")]
    # The largest score or box is the answer, and no outlier.
    whole = {*graph.outputs, *(n.inputs[0] for n in graph.nodes if isinstance(n.op, ops.Softmax))}
    whole |= _sources(graph, [*scorers, *protected]) | {node.output for node in scorers}
    whole.update(saturating)
    # A float score can reach 1 even if the samples held nothing to detect.
    logits = _sources(graph, [node for node in scorers if node in protected])
    ranges, lows = {}, _lows_around_gates(graph)
    for tensor, seen in observed.items():
        low, high = min(float(seen.lows.min()), 0), max(float(seen.highs.max()), 0)
        if maker := producers.get(tensor):
            if tensor not in whole:
                low, high = _least_error(seen, low, high)
            low, high = _with_headroom(maker, low, high)
            if tensor in lows:
                low = max(lows[tensor], _HEADROOM[0] * min(float(seen.lows.min()), 0))
        ranges[tensor] = low, max(high, _CERTAIN_LOGIT) if tensor in logits else high
    return ranges


def _lows_around_gates(graph: Graph) -> dict[Tensor, float]:
    """Give the lowest value that matters in the input and the result of each gated activation."""
    consumers, lows = graph.consumers(), {}
    for node in graph.nodes:
        op = node.op
        if (
            isinstance(op, ops.Activation)
            and op.function in _GATES
            and (op.function != "swish" or op.a > 0)
        ):
            flat, least = (x / op.a if op.function == "swish" else x for x in _GATES[op.function])
            lows[node.output] = least
            if consumers[node.inputs[0]] == [node] and node.inputs[0] not in graph.outputs:
                lows[node.inputs[0]] = flat
    return lows


def _sources(graph: Graph, nodes: list[Node]) -> set[Tensor]:
    """Collect the operands of `nodes`, and all the tensors that are only moved to become them."""
    operands = {tensor for node in nodes for tensor in node.inputs}
    movers = upstream(graph, operands, lambda node: isinstance(node.op, ops.Movement))
    return operands.union(*(node.inputs for node in movers))


def share_ranges(
    graph: Graph, integer_nodes: list[Node], ranges: Mapping[Tensor, Array]
) -> dict[Tensor, Range]:
    """Give one range to tensors that must share a quantisation, so that few concats rescale.

    An input of a concat keeps its own if other layers need it, and sharing would cost it too much.
    """
    own = {tensor: (float(low), float(high)) for tensor, (low, high) in ranges.items()}
    sharers = [node for node in integer_nodes if shares_quantization(node)]
    concats = [node for node in sharers if isinstance(node.op, ops.Concat)]
    together = _merged(sharers, own, set())
    if not concats:
        return together
    alone = _merged(sharers, own, {tensor for node in concats for tensor in node.inputs})
    computed = set(graph.outputs).union(*(n.inputs for n in set(graph.nodes) - set(sharers)))
    groups = sharing_groups([node for node in sharers if node not in concats])
    needed = computed.union(*(group for group in groups if not computed.isdisjoint(group)))
    costly = {t for t in needed & set(own) if _width(together[t]) > _MAX_COST * _width(alone[t])}
    return _merged(sharers, own, costly) if costly else together


def _width(real_range: Range) -> float:
    return real_range[1] - real_range[0]


def _merged(
    sharers: list[Node], own: dict[Tensor, Range], rescaled: set[Tensor]
) -> dict[Tensor, Range]:
    """Give each group of sharers one range. A concat's `rescaled` inputs stay out of its group."""
    links, selected = [], set()
    for node in sharers:
        values = _values(node)
        kept = [t for t in values if t not in rescaled or not isinstance(node.op, ops.Concat)]
        links.append([*kept, node.output])
        if only_selects(node) and len(kept) == len(values):
            selected.add(node.output)
    ranges = dict(own)
    for group in connected(links):
        lows, highs = zip(*(own[t] for t in group if t not in selected), strict=True)
        ranges.update(dict.fromkeys(group, (min(lows), max(highs))))
    return ranges


def only_selects(node: Node) -> bool:
    """Test whether a node's results all lie within the range of its inputs."""
    return shares_quantization(node) and not isinstance(node.op, ops.Pad)


def _least_error(seen: ChannelStatistics, low: float, high: float) -> Range:
    """Weigh the squared error of clipping the channels' extremes against that of rounding."""
    lows, highs = low * _CANDIDATES, high * _CANDIDATES
    clipping = _clipping_error(-seen.lows, -lows)[:, None] + _clipping_error(seen.highs, highs)
    rounding = ((highs - lows[:, None]) / 255) ** 2 / 12
    best_low, best_high = np.unravel_index(np.argmin(clipping + rounding), rounding.shape)
    return float(lows[best_low]), float(highs[best_high])


def _clipping_error(peaks: Array, limits: Array) -> Array:
    beyond = peaks[peaks > limits[0]].astype(np.float64)
    errors = [np.square(np.maximum(beyond - limit, 0)).sum() for limit in limits]
    return np.asarray(np.array(errors) * _PEAK_SHARE / peaks.size)


def _with_headroom(maker: Node, low: float, high: float) -> Range:
    op = maker.op.activation if isinstance(maker.op, ops.FusesActivation) else maker.op
    floor, ceiling = (isinstance(op, ops.Activation) and op.bounds) or (-np.inf, np.inf)
    headroom = float(np.interp(coverage(maker.output), (0, 1), _HEADROOM))
    return max(low * headroom, min(floor, 0)), min(high * headroom, max(ceiling, 0))
