"""How long a sum may be before a target must widen it: in integers, and in floats."""

import math

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.fixed_softmax import SUM_INTEGER_BITS
from graph_examples.graph.graph import Node
from graph_examples.graph.tensor import Tensor
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest

_CACHE_KIND = "sum-bounds"
_INT32_MAX = 2**31 - 1
# So many products of two centred codes fit 32 bits, whatever the codes.
MAX_INT32_PRODUCTS = _INT32_MAX // 255**2
# A running float32 sum of n equal terms is off by up to n / 2²⁶ of itself. A sum of more terms than
# this is taken in runs, each of which is carried into a more precise total.
MAX_FLOAT_TERMS, FLOAT_RUN = 1024, 256
# The same for a matrix product, which has no registers to spare. This is 3 × 3 × 1024.
MAX_FLOAT_PRODUCTS = 9216


def needs_wide_sums(node: Node) -> bool:
    """Whether some input could take one of the node's sums, whole or partial, beyond 32 bits.

    A weighted layer's answer rests on its real bias and weights. It is cached by their digests, so
    a warm start loads neither.
    """
    op = node.op
    if not isinstance(op, ops.Weighted | ops.Pool | ops.Softmax) or node.inputs[0].is_float:
        return False
    if isinstance(op, ops.Pool):  # A code is at most 255, and rounding adds half the count.
        return op.function != "max" and 256 * math.prod(op.kernel) > _INT32_MAX
    if isinstance(op, ops.Softmax):
        return math.prod(node.inputs[0].shape[-1:]) >= 1 << SUM_INTEGER_BITS
    x, weights, bias = map(node.operand, ("x", "weights", "bias"))
    reaches = repr((_reach(x), _reach(weights)))
    key = digest(source_digest(), reaches, weights.data.digest, bias.data.digest)
    if (known := cache.load(_CACHE_KIND, key)) is not None:
        return bool(known[0])
    wide = _products_could_overflow(x, weights, bias)
    cache.store(_CACHE_KIND, key, bytes([wide]))
    return wide


def _products_could_overflow(x: Tensor, weights: Tensor, bias: Tensor) -> bool:
    (below, above), filters = _reach(x), weights.shape[0]
    biases = bias.values().astype(np.int64)
    largest_product = max(below, above) * max(_reach(weights))
    if weights.size // filters * largest_product + int(np.abs(biases).max()) <= _INT32_MAX:
        return False
    centred = weights.values().reshape(filters, -1).astype(np.int16) - weights.zero_point
    positive = np.maximum(centred, 0).sum(axis=1, dtype=np.int64)
    negative = positive - centred.sum(axis=1, dtype=np.int64)
    upwards = above * positive + below * negative + np.maximum(biases, 0)
    downwards = below * positive + above * negative + np.maximum(-biases, 0)
    return bool(max(upwards.max(), downwards.max()) > _INT32_MAX)


def _reach(tensor: Tensor) -> tuple[int, int]:
    """How far a tensor's codes can lie below its zero point, and above it."""
    codes = np.iinfo(tensor.dtype)
    return tensor.zero_point - codes.min, codes.max - tensor.zero_point
