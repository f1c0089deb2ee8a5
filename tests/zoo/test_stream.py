"""Layers take and give NCHW, whatever the graph holds."""

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.graph import layers as L
from graph_examples.graph.layers import Stream, SubStream

X = np.random.default_rng(0).normal(size=(2, 4, 3, 5)).astype(np.float32)
CHANNELS = np.float32([1, 2, 3, 4])
PER_CHANNEL = CHANNELS[:, None, None]
DENSE = np.random.default_rng(1).normal(size=(7, 60))


def begin():
    return Stream() << L.InputLayer(X.shape)


def result(stream):
    with ge.prepare(stream << L.OutputLayer(), "ref") as session:
        return session.run(X)[0]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (L.FlattenLayer(), X.reshape(2, 60)),
        (L.ReshapeLayer((2, 2, -1, 3)), X.reshape(2, 2, 10, 3)),
        (L.PermuteLayer((0, 3, 1, 2)), X.transpose(0, 3, 1, 2)),
        (L.SliceLayer(1, -1, axis=3), X[..., 1:-1]),
        (L.PadLayer(((0, 0), (1, 0), (0, 2), (3, 0))), np.pad(X, ((0, 0), (1, 0), (0, 2), (3, 0)))),
        (L.UpsampleLayer((2, 3)), X.repeat(2, 2).repeat(3, 3)),
        (L.ChannelShuffleLayer(2), X[:, [0, 2, 1, 3]]),
        (L.PoolingLayer("max"), X.max((2, 3), keepdims=True)),
        (L.SoftmaxLayer(), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (L.ActivationLayer("tanh"), np.tanh(X)),
        (L.ActivationLayer("lu_bounded_relu", 1, -0.5), X.clip(-0.5, 1)),
        (L.ScaleLayer(CHANNELS, shift=False), X * PER_CHANNEL),
        (
            L.BatchNormalizationLayer(
                1, mean=CHANNELS, variance=CHANNELS, gamma=False, beta=-CHANNELS
            ),
            (X - PER_CHANNEL) / np.sqrt(PER_CHANNEL + 1) - PER_CHANNEL,
        ),
        (L.FullyConnectedLayer(7, weights=DENSE, bias=False), X.reshape(2, 60) @ DENSE.T),
        (
            L.DepthwiseConvolutionLayer(
                1, multiplier=2, weights=np.arange(8.0).reshape(8, 1, 1), bias=False
            ),
            X.repeat(2, 1) * np.arange(8)[:, None, None],
        ),
        (
            L.DeconvolutionLayer(
                1, 2, stride=2, weights=np.arange(16.0).reshape(1, 4, 2, 2), bias=False
            ),
            np.einsum("ncyx,cij->nyixj", X, np.arange(16).reshape(4, 2, 2)).reshape(2, 1, 6, 10),
        ),
        (
            [L.QuantizationLayer(L.Quantization.per_tensor(0.5), np.int8), L.DequantizationLayer()],
            np.rint(X * 2) / 2,
        ),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_layer_does_what_numpy_does(layer, expected):
    actual = result(begin() << layer)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_branches_split_broadcast_and_join():
    graph = begin()
    left, right = L.split(graph, 2)
    right << L.EltwiseLayer(right, SubStream(graph) << L.ConstantLayer((5,), np.arange(5.0)), "mul")
    graph << L.ConcatLayer(right, left, axis=2)
    expected = np.concatenate([X[:, 2:] * np.arange(5), X[:, :2]], 2)
    np.testing.assert_allclose(result(graph), expected, rtol=1e-6)


def test_an_accessor_fills_weights_and_later_changes_to_an_array_do_not_count():
    class Twos:
        def access_tensor(self, tensor):
            tensor[...] = 2
            return True

    bias = np.ones(1, np.float32)
    graph = begin() << L.ConvolutionLayer(1, 1, weights=Twos(), bias=bias)
    bias[0] = 9
    np.testing.assert_allclose(result(graph), 2 * X.sum(1, keepdims=True) + 1, atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([L.ActivationLayer(name="a"), L.SoftmaxLayer(name="a")], "Two layers are named 'a'"),
        (L.ConvolutionLayer(2, 1, name="c"), "'c' has no weights"),
        (L.ConvolutionLayer(2, 3, weights=np.zeros((3, 3, 4, 2))), "HWIO"),
        (L.ConvolutionLayer(2, 1, groups=3), "4 channels into 3 groups"),
        (L.ConvolutionLayer(2, 1, pad="valid"), "pad of layer"),
        ([L.FlattenLayer(), L.PoolingLayer("max", 2)], "needs an NCHW input"),
        (L.ActivationLayer("rleu"), "Choose from"),
        (L.SliceLayer(0, 1, axis=4), "axis 4"),
        (3, "Only layers"),
    ],
)
def test_mistakes_are_explained(layers, message):
    with pytest.raises(ge.InputError, match=message):
        begin() << layers


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (L.SoftmaxLayer(), softmax(X)),
        (L.FullyConnectedLayer(7, weights=DENSE[:, :5], bias=False), X @ DENSE[:, :5].T),
        (L.ScaleLayer(np.arange(5.0), shift=False), X * np.arange(5)),
        (L.PermuteLayer((0, 2, 1, 3)), X.transpose(0, 2, 1, 3)),
        (L.SliceLayer(1, 3), X[:, 1:3]),
        (L.PadLayer(((0, 0), (1, 0), (0, 2), (3, 0))), np.pad(X, ((0, 0), (1, 0), (0, 2), (3, 0)))),
        (L.FlattenLayer(), X.reshape(2, 60)),
        ([L.ReshapeLayer(X.shape), L.PoolingLayer("max")], X.max((2, 3), keepdims=True)),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
def test_a_plain_array_of_four_axes_is_no_image(layer, expected):
    plain_input = Stream() << L.InputLayer(X.shape).plain()
    assert plain_input.graph.inputs[0].layout is None
    for stream in (plain_input, begin() << L.ReshapeLayer(X.shape).plain()):
        actual = result(stream << layer)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_heads_of_attention_need_only_their_own_transpose():
    mask = np.float32(np.arange(5)).reshape(1, 1, 1, 5)
    graph = Stream() << L.InputLayer((2, 4, 15))
    graph << L.ReshapeLayer((2, 4, 3, 5)).plain() << L.PermuteLayer((0, 2, 1, 3))
    graph << L.EltwiseLayer(graph, SubStream(graph) << L.ConstantLayer(mask.shape, mask).plain())
    graph << L.SoftmaxLayer() << L.OutputLayer()
    assert [node.op.kind for node in graph.graph.nodes].count("transpose") == 1
    with ge.prepare(graph, "ref") as session:
        (actual,) = session.run(X.reshape(2, 4, 15))
    np.testing.assert_allclose(actual, softmax(X.transpose(0, 2, 1, 3) + mask), rtol=1e-5)


def test_an_image_joined_with_a_plain_array_is_an_image():
    graph = begin()
    plain = SubStream(graph) << L.ReshapeLayer(X.shape).plain() << L.SoftmaxLayer()
    graph << L.EltwiseLayer(plain, graph, "sub") << L.ConcatLayer(plain, graph, axis=2)
    assert graph.is_image and not plain.is_image
    expected = np.concatenate([softmax(X), softmax(X) - X], 2)
    np.testing.assert_allclose(result(graph), expected, atol=1e-5)
    with pytest.raises(ge.InputError, match="needs an NCHW input"):
        plain << L.UpsampleLayer()


def test_a_layer_of_your_own_that_returns_four_axes_gives_an_image():
    class Fold(L.Layer):
        kind = "fold"

        def attach(self, stream, name):
            return stream.reshape(stream.tail, X.shape, name)

    graph = begin() << L.FlattenLayer() << Fold() << L.PoolingLayer("max")
    np.testing.assert_array_equal(result(graph), X.max((2, 3), keepdims=True))
