"""Layers that exporters spell in small operators are found again, and near misses are not."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.copies import copies_for
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.rewrite import Steps
from graph_examples.graph.views import find_views
from tests.backends import cases
from tests.backends.random_graphs import RandomGraph


class Spelling(Steps):
    """Short names for the operators that exporters write."""

    def __init__(self, builder):
        super().__init__(builder.graph, "layer")
        self.b = builder

    def __getattr__(self, function):
        def apply(x, *others):
            if others:
                return self.combine(function, x, *others)
            return self(ops.Activation(function, 1, 1), x)

        return apply

    def turn(self, x, *order):
        return self(ops.Transpose(order), x)

    def mean(self, x, axis):
        return self(ops.Reduce("avg", (axis,)), x)

    def dense(self, x, outputs):
        return self(ops.Dense(), x, *self.b.parameters(outputs, x.shape[-1]))

    def matmul(self, first, second, transposed=False):
        return self(ops.MatMul(transposed), first, second)

    def softmax(self, x):
        return self(ops.Softmax(), x)


def work_of(spell):
    """Optimise, check the results against the graph as it was spelt, and count what is left."""
    graph, feed = cases.build(lambda b: spell(Spelling(b), b), "float32")
    result = optimize(graph)
    for ours, theirs in zip(*(RefProgram(g).run(feed) for g in (result, graph)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    assert optimize(result).fingerprint() == result.fingerprint()
    views = find_views(result)
    nodes = (n for n in result.nodes if not isinstance(n.op, ops.Movement) or copies_for(n, views))
    return Counter(node.op.kind for node in nodes)


def torch_norm(s, b, axis=2, variance_axis=None, leak=False):
    x = b.input(2, 6, 6)
    centred = s.sub(x, s.mean(x, axis))
    variance = s.mean(s.square(centred), variance_axis or axis)
    y = s.div(centred, s.sqrt(s.add(variance, 1e-2)))
    return [s.add(s.mul(y, b.constant(6)), b.constant(6)), *[variance] * leak]


def keras_norm(s, b):
    x = b.input(2, 5, 8)
    mean = s.mean(x, 2)
    gain = s.mul(s.rsqrt(s.add(s.mean(s.square(s.sub(x, mean)), 2), 1e-3)), b.constant(8))
    return s.add(s.mul(x, gain), s.sub(b.constant(8), s.mul(mean, gain)))


def channels_first_block(s, b):
    """ConvNeXt's norm over NCHW channels, its scale and its sum, between NHWC layers."""
    image = b.input(1, 4, 5, 8)
    x = s.turn(b.conv(image, 8), 0, 3, 1, 2)
    mean = s.mean(x, 1)
    centred = s.sub(x, mean)
    deviation = s.sqrt(s.add(s.mean(s.mul(centred, centred), 1), 1e-6))
    y = s.mul(s.sub(x, mean), s.reciprocal(deviation))
    y = s.add(s.mul(b.constant(8, 1, 1), y), b.constant(8, 1, 1))
    y = s.turn(s.dense(s.turn(y, 0, 2, 3, 1), 8), 0, 3, 1, 2)
    return s.turn(s.add(s.mul(y, b.constant(1, 8, 1, 1)), s.turn(image, 0, 3, 1, 2)), 0, 2, 3, 1)


def erf_gelu(s, b, root=2**0.5, leak=False):
    x = s.dense(b.input(3, 7), 9)
    gate = s.add(s.erf(s.div(x, root)), 1)
    return [s.mul(s.mul(x, gate), 0.5), *[gate] * leak]


def half_first_gelu(s, b):
    x = b.input(3, 7)
    return s.mul(s.add(s.erf(s.mul(x, 0.5**0.5)), 1), s.mul(x, 0.5))


def tanh_gelu(s, b):
    x = b.input(3, 7)
    inner = s.add(x, s.mul(s(ops.Activation("pow", 3), x), 0.044715))
    return s.mul(s.mul(x, 0.5), s.add(s.tanh(s.mul(inner, math.sqrt(2 / math.pi))), 1))


def quick_gelu(s, b):
    x = s.dense(b.input(3, 7), 9)
    return s.mul(s.logistic(s.mul(x, 1.702)), x)


def timm_attention(s, b, leak=False):
    packed = s.reshape(s.dense(b.input(2, 5, 12), 36), (2, 5, 3, 3, 4))
    packed = s.turn(packed, 2, 0, 3, 1, 4)
    query, key, value = (
        s(ops.Gather(), packed, Tensor.of("index", np.array(i, np.int32))) for i in (0, 1, -1)
    )
    key = s.reshape(s.turn(s.reshape(key, (6, 5, 4)), 0, 2, 1), (2, 3, 4, 5))
    shares = s.softmax(s.matmul(s.mul(query, 0.7), s.mul(key, 0.7)))
    y = s.reshape(s.turn(s.matmul(shares, value), 0, 2, 1, 3), (2, 5, 12))
    return [s.dense(y, 12), *[shares] * leak]


def bert_attention(s, b):
    x, memory = b.input(2, 5, 12), b.input(2, 7, 12)
    query, key, value = (s.reshape(s.dense(t, 12), (2, -1, 3, 4)) for t in (x, memory, memory))
    scores = s.div(s.matmul(s.turn(query, 0, 2, 1, 3), s.turn(key, 0, 2, 3, 1)), 2)
    y = s.matmul(s.softmax(s.add(scores, b.input(2, 1, 1, 7))), s.turn(value, 0, 2, 1, 3))
    return s.add(s.dense(s.reshape(s.turn(y, 0, 2, 1, 3), (2, 5, 12)), 12), x)


def heads_as_batch(s, b):
    x = b.input(1, 5, 12)
    query, key, value = (s.turn(s.reshape(s.dense(x, 12), (5, 3, 4)), 1, 0, 2) for _ in range(3))
    y = s.matmul(s.softmax(s.matmul(s.mul(query, 0.5), key, transposed=True)), value)
    return s.dense(s.reshape(s.turn(y, 1, 0, 2), (5, 12)), 12)


def windowed_attention(s, b):
    x = b.input(4, 5, 6)
    query, key, value = (s.turn(s.reshape(s.dense(x, 6), (4, 5, 2, 3)), 0, 2, 1, 3) for _ in "qkv")
    scores = s.add(s.matmul(query, key, transposed=True), b.constant(1, 2, 5, 5))
    scores = s.add(s.reshape(scores, (2, 2, 2, 5, 5)), b.constant(2, 1, 5, 5))
    y = s.matmul(s.softmax(s.reshape(scores, (4, 2, 5, 5))), value)
    return s.dense(s.reshape(s.turn(y, 0, 2, 1, 3), (4, 5, 6)), 6)


def yolo_attention(s, b):
    packed = s.turn(b.conv(b.input(1, 3, 5, 8), 20), 0, 3, 1, 2)
    packed = s.reshape(packed, (1, 2, 10, 15))
    query, key, value = (s.cut(packed, 2, *part) for part in ((0, 3), (3, 3), (6, 4)))
    shares = s.softmax(s.mul(s.matmul(s.turn(query, 0, 1, 3, 2), key), 0.5))
    y = s.matmul(value, s.turn(shares, 0, 1, 3, 2))
    y, value = (s.turn(s.reshape(x, (1, 8, 3, 5)), 0, 2, 3, 1) for x in (y, value))
    return s.add(y, b.conv(value, 8, (3, 3), pads=cases.SAME, groups=8))


def shared_keys(s, b):
    shares = s.softmax(s.matmul(b.input(2, 3, 5, 4), b.input(2, 1, 4, 5)))
    return s.matmul(shares, b.input(2, 1, 5, 4))


def softmax_down_columns(s, b):
    shares = s.softmax(s.matmul(b.input(2, 5, 4), b.input(2, 4, 5)))
    return s.matmul(s.turn(shares, 0, 2, 1), b.input(2, 5, 4))


def split_and_joined(s, b):
    x = b.conv(b.input(1, 4, 4, 3), 8)
    first, second = s.cut(x, 3, 0, 4), s.cut(x, 3, 4, 4)
    return s.dense(s(ops.Concat(3), first, second, b.conv(second, 4)), 5)


def cached_attention(s, b):
    """A decoder's step, whose keys and values lie head by head."""
    query = s.turn(s.reshape(s.dense(b.input(2, 1, 12), 12), (2, 1, 3, 4)), 0, 2, 1, 3)
    key, value = (s(ops.Concat(2), b.input(2, 3, 9, 4)) for _ in range(2))
    scores = s.add(s.matmul(query, s.turn(key, 0, 1, 3, 2)), b.input(1, 1, 1, 9))
    y = s.matmul(s.softmax(scores), value)
    return s.dense(s.reshape(s.turn(y, 0, 2, 1, 3), (2, 1, 12)), 12)


FOUND = {
    cached_attention: {"dense": 2, "attention": 1},
    torch_norm: {"layer_norm": 1},
    keras_norm: {"layer_norm": 1},
    channels_first_block: {"conv": 1, "layer_norm": 1, "dense": 1},
    erf_gelu: {"dense": 1},
    half_first_gelu: {"activation": 1},
    tanh_gelu: {"eltwise": 3, "affine": 1},
    quick_gelu: {"dense": 1},
    timm_attention: {"dense": 2, "attention": 1},
    bert_attention: {"dense": 4, "attention": 1},
    heads_as_batch: {"dense": 4, "attention": 1},
    windowed_attention: {"dense": 4, "attention": 1},
    yolo_attention: {"conv": 2, "attention": 1},
    split_and_joined: {"conv": 2, "dense": 1},
}
MISSED = [
    (lambda s, b: torch_norm(s, b, variance_axis=1), "pool"),
    (lambda s, b: torch_norm(s, b, leak=True), "pool"),
    (lambda s, b: erf_gelu(s, b, root=1.4), "eltwise"),
    (lambda s, b: erf_gelu(s, b, leak=True), "eltwise"),
    (lambda s, b: timm_attention(s, b, leak=True), "matmul"),
    (shared_keys, "matmul"),
    (softmax_down_columns, "matmul"),
]


@pytest.mark.parametrize("spell", FOUND)
def test_nothing_needless_is_left(spell):
    assert work_of(spell) == FOUND[spell]


@pytest.mark.parametrize(("spell", "kept"), MISSED)
def test_a_near_miss_or_a_piece_with_another_reader_stays_in_pieces(spell, kept):
    assert kept in work_of(spell)


@given(seed=st.integers(0, 2**32))
def test_any_chain_of_movements_keeps_its_elements(seed):
    b = RandomGraph("float32", seed)
    tensors = [b.add(ops.RELU, b.input(4, 6, 2, 12))]
    for _ in range(12):
        move = b.pick(b.reshape, b.reshape, b.transpose, b.transpose, b.slice)
        tensors.append(move(b.pick(*tensors[-2:])))
    graph, feed = b.finish(tensors[-3:])
    for ours, theirs in zip(
        *(RefProgram(g).run(feed) for g in (optimize(graph), graph)), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs, strict=True)
