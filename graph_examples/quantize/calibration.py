"""All that is learnt from the samples, and its place in the cache."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.quantize.equalization import apply_gains, choose_gains
from graph_examples.quantize.lowering import has_integer_form
from graph_examples.quantize.observation import Observed, Samples, observe
from graph_examples.quantize.ranges import choose_ranges
from graph_examples.quantize.weights import filter_scales
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import InputError

CACHE_KIND = "calibration"
# Scores that never pass this have too few of an integer softmax's 256 steps to rank the classes.
_FLAT_SCORE = 1 / 16


@dataclass(frozen=True)
class Calibration:
    """It serves int8 and uint8 alike. All but `gains` describe the equalised graph."""

    gains: dict[Tensor, Array]
    ranges: dict[Tensor, Array]  # The lowest and highest value.
    input_means: dict[Tensor, Array]  # By the output of each weighted layer, as are the scales.
    filter_scales: dict[Tensor, Array]
    flat_scores: dict[Tensor, Array]  # The highest score of each softmax that must stay float.


def step_of(real_range: Array) -> float:
    low, high = real_range.tolist()
    return float(np.float32((high - low) / 255)) if high - low > 1e-20 else 1.0


def integer_nodes(graph: Graph, flat_scores: Mapping[Tensor, Array]) -> list[Node]:
    """All that can be, but for those that only move what a float layer has made."""
    nodes, floats = [], set[Tensor]()
    for node in graph.nodes:
        moves_floats = isinstance(node.op, ops.Movement) and floats.issuperset(node.inputs)
        if has_integer_form(node.op) and not moves_floats and node.output not in flat_scores:
            nodes.append(node)
        else:
            floats.update(node.outputs)
    return nodes


def cache_key(samples: Samples, *graphs: Graph) -> str:
    if not len(samples):
        raise InputError("Calibration needs at least one sample. Give it some typical inputs.")
    arrays = (np.asarray(array, order="C") for sample in samples for array in sample)
    contents = (digest(a.dtype.str, str(a.shape), a.tobytes()) for a in arrays)
    fingerprints = (graph.fingerprint() for graph in graphs)
    return digest(source_digest(), *fingerprints, *contents)


def calibrate(graph: Graph, samples: Samples) -> Calibration:
    """`graph` is a lowered one. A cached result is found without loading any weights."""
    key = cache_key(samples, graph)
    tensors = list(dict.fromkeys(t for node in graph.nodes for t in node.inputs + node.outputs))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        return _unpack(entry, tensors)
    calibration = _measure(graph, observe(graph, samples))
    cache.store(CACHE_KIND, key, _pack(calibration, tensors))
    return calibration


def _measure(graph: Graph, observed: Mapping[Tensor, Observed]) -> Calibration:
    gains = choose_gains(graph, observed)
    observed = {t: seen.scaled(gains[t]) if t in gains else seen for t, seen in observed.items()}
    graph = apply_gains(graph, gains)
    scores = (node.output for node in graph.nodes if isinstance(node.op, ops.Softmax))
    flat = {t: peak for t in scores if (peak := observed[t].highs.max()) < _FLAT_SCORE}
    chosen = choose_ranges(graph, integer_nodes(graph, flat), observed)
    ranges = {tensor: np.array(pair, np.float32) for tensor, pair in chosen.items()}
    means, scales = {}, {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            x, out = node.inputs[0], node.output
            means[out] = observed[x].means.mean(0)
            scales[out] = filter_scales(node, step_of(ranges[x]), step_of(ranges[out]))
    return Calibration(gains, ranges, means, scales, flat)


def _pack(calibration: Calibration, tensors: list[Tensor]) -> bytes:
    """For each field, the length of every tensor's array, and then their values end to end."""
    stream, absent = io.BytesIO(), np.zeros(0, np.float32)
    for field in fields(Calibration):
        arrays = [np.ravel(getattr(calibration, field.name).get(t, absent)) for t in tensors]
        np.save(stream, [array.size for array in arrays])
        np.save(stream, np.concatenate([absent, *arrays]))
    return stream.getvalue()


def _unpack(entry: memoryview, tensors: list[Tensor]) -> Calibration:
    stream, tables = io.BytesIO(entry), []
    for _ in fields(Calibration):
        ends = np.cumsum(np.load(stream), dtype=np.int64)
        arrays = np.split(np.load(stream), ends)[:-1]
        tables.append({t: array for t, array in zip(tensors, arrays, strict=True) if array.size})
    return Calibration(*tables)
