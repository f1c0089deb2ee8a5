"""Learns ranges and gains from the samples, and caches them."""

import io
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields

import numpy as np

from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.quantize.equalization import apply_gains, choose_gains
from graph_examples.quantize.gates import find_uneven, saturations
from graph_examples.quantize.masks_and_floors import find_masked
from graph_examples.quantize.mixed_ranges import find_gridded, find_mixed, protected_nodes
from graph_examples.quantize.observation import ChannelStatistics, Samples, observe, pooled_fillers
from graph_examples.quantize.ranges import choose_ranges
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import InputError

CACHE_KIND = "calibration"
# Scores that seldom pass this have too few of an integer softmax's 256 steps to rank the classes.
FLAT_SCORE = 1 / 16


@dataclass(frozen=True)
class Calibration:
    """What the samples showed. All but `gains` describe the equalised graph.

    It serves int8 and uint8 alike, whichever layers stay float.
    """

    gains: dict[Tensor, Array]
    ranges: dict[Tensor, Array]  # The lowest and highest value, before any are shared.
    input_means: dict[Tensor, Array]  # By the output of each weighted layer, as are the next two.
    filter_peaks: dict[Tensor, Array]
    bias_sizes: dict[Tensor, Array]
    flat_scores: dict[Tensor, Array]  # The highest score of each softmax that must stay float.
    masked: dict[Tensor, Array]  # Its keys are the tensors from `find_masked`.
    mixed: dict[Tensor, Array]  # The ranges of the tensors from `find_mixed`,
    gridded: dict[Tensor, Array]  # and of those from `find_gridded`.
    uneven: dict[Tensor, Array]  # Its keys are the tensors from `find_uneven`.


def cache_key(samples: Samples, *graphs: Graph) -> str:
    """Digest the samples, the graphs and the code that works on them."""
    if not len(samples):
        raise InputError("Calibration needs at least one sample. Give it some typical inputs.")
    arrays = (np.asarray(array, order="C") for sample in samples for array in sample)
    contents = (digest(a.dtype.str, str(a.shape), a.tobytes()) for a in arrays)
    fingerprints = (graph.fingerprint() for graph in graphs)
    return digest(source_digest(), *fingerprints, *contents)


def calibrate(graph: Graph, samples: Samples, split: Collection[Tensor] = ()) -> Calibration:
    """Calibrate a lowered graph. A cached result is found without loading any weights.

    `split` are the tensors that `split_gates` was given, if it made the graph.
    """
    key = cache_key(samples, graph)
    tensors = list(dict.fromkeys(t for node in graph.nodes for t in node.inputs + node.outputs))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        return _unpack(entry, tensors)
    masked = find_masked(graph, pooled_fillers(graph))
    calibration = _measure(graph, observe(graph, samples, masked), masked, split)
    cache.store(CACHE_KIND, key, _pack(calibration, tensors))
    return calibration


def _measure(
    graph: Graph,
    observed: Mapping[Tensor, ChannelStatistics],
    masked: Collection[Tensor],
    split: Collection[Tensor],
) -> Calibration:
    uneven = dict.fromkeys(find_uneven(graph, observed), np.ones(1, np.float32))
    limits = saturations(graph, split)
    observed = {t: seen.within(*limits[t]) if t in limits else seen for t, seen in observed.items()}
    gains = choose_gains(graph, observed, split)
    observed = {t: seen.scaled(gains[t]) if t in gains else seen for t, seen in observed.items()}
    graph = apply_gains(graph, gains)
    scores = (node.output for node in graph.nodes if isinstance(node.op, ops.Softmax))
    best = {t: observed[t].highs.max(axis=1) for t in scores}
    flat = {t: peaks.max() for t, peaks in best.items() if np.median(peaks) < FLAT_SCORE}
    mixed, gridded = find_mixed(graph, observed), find_gridded(graph, observed)
    protected, _ = protected_nodes(graph, mixed, gridded)
    chosen = choose_ranges(graph, protected, observed, {*limits, *split})
    ranges = {tensor: np.array(pair, np.float32) for tensor, pair in chosen.items()}
    means, peaks, biases = {}, {}, {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            weights, bias = (np.abs(t.values()).astype(np.float32) for t in node.inputs[1:])
            means[node.output] = observed[node.inputs[0]].means.mean(0)
            peaks[node.output] = weights.reshape(len(weights), -1).max(1)
            biases[node.output] = bias
    mixes, grids = ({tensor: ranges[tensor] for tensor in found} for found in (mixed, gridded))
    marks = {n.output: np.ones(1, np.float32) for n in graph.nodes if n.output in masked}
    return Calibration(gains, ranges, means, peaks, biases, flat, marks, mixes, grids, uneven)


def _pack(calibration: Calibration, tensors: list[Tensor]) -> bytes:
    """Write, for each field, the length of every tensor's array and then all their values."""
    stream, absent = io.BytesIO(), np.zeros(0, np.float32)
    for field in fields(Calibration):
        arrays = [np.ravel(getattr(calibration, field.name).get(t, absent)) for t in tensors]
        np.save(stream, [array.size for array in arrays])
        np.save(stream, np.concatenate([absent, *arrays]))
    return stream.getvalue()


def _unpack(entry: memoryview, tensors: list[Tensor]) -> Calibration:
    stream, tables = io.BytesIO(entry), []
    for _ in fields(Calibration):
        stops = np.cumsum(np.load(stream), dtype=np.int64)
        arrays = np.split(np.load(stream), stops)[:-1]
        tables.append({t: array for t, array in zip(tensors, arrays, strict=True) if array.size})
    return Calibration(*tables)
