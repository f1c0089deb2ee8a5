"""Dynamic quantisation, for transformers: int8 dense layers that choose a scale for each token.

A few of a transformer's tokens are far larger than the rest, and which ones depends on the input,
so no scale that is set beforehand suits them all. Everything but the dense layers stays float32.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.model.description import Model
from graph_examples.quantize.calibration import CACHE_KIND
from graph_examples.quantize.lowering import lower
from graph_examples.quantize.precision import named_nodes
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest

_TOP_CODE = 127
_LEAST_DENSE_SHARE = 0.8  # Of the work with weights. Convolutions are better off calibrated.


def suits_dynamic(model: Model) -> bool:
    """Test for a float transformer whose inputs and outputs need no scale."""
    nodes = model.graph.nodes
    kinds = {type(node.op) for node in nodes}
    attends = ops.Attention in kinds or {ops.MatMul, ops.Softmax} <= kinds
    dense = sum(node.flops for node in nodes if isinstance(node.op, ops.Dense))
    weighted = sum(node.flops for node in nodes if isinstance(node.op, ops.Weighted))
    return attends and not model.precision.has_coded_ends and dense > _LEAST_DENSE_SHARE * weighted


@graph_pass
def to_dynamic(
    graph: Graph, *, keep_float: Sequence[str] = (), widened: Collection[str] = ()
) -> Graph:
    """Make each dense layer dynamic. `keep_float` and `widened` are as for `to_int8`."""
    named = named_nodes(graph, lower(graph), keep_float) if keep_float else ()
    floats = {*widened, *(node.name for node in named)}

    def rule(steps: Steps, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Dense) or node.name in floats:
            return None
        weights = _codes(node.operand("weights"))
        if weights is None or node.output.dtype != np.float32:
            return None
        return replace(node, op=replace(node.op, dynamic="row")).with_operands(weights=weights)

    return rewrite(optimize(graph), [rule], once=True)


def _codes(weights: Tensor) -> Tensor | None:
    """Round weights on demand, with a scale for each filter. Those must all be finite."""
    peaks = _peaks(weights.data)
    if not np.isfinite(peaks).all():
        return None
    scales = np.maximum(peaks / _TOP_CODE, np.finfo(np.float32).tiny)

    def rounded(values: Array, steps: Array) -> Array:
        return np.asarray(np.rint(values / steps[:, None]))

    codes = Constant.derive("round", rounded, weights.data, Constant.of(scales), dtype=np.int8)
    return Tensor.of(weights.name, codes, Quantization(tuple(scales.tolist())))


def _peaks(weights: Constant) -> Array:
    """Find each filter's largest weight. It is cached, so that a warm start loads none."""
    key = digest("peaks", source_digest(), weights.digest)
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        return np.frombuffer(entry, np.float32)
    peaks = np.abs(weights.load()).max(axis=1).astype(np.float32)
    cache.store(CACHE_KIND, key, peaks.tobytes())
    return np.asarray(peaks)
