"""The layers of transformers and the resize, against NumPy."""

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.graph import layers

X = np.random.default_rng(0).standard_normal((2, 5, 12)).astype(np.float32)


def run(stream, x):
    with ge.Session((stream << layers.OutputLayer()).graph, "neon", fallback=False) as session:
        return session.run(x)[0]


def begin(x):
    return ge.Stream() << layers.InputLayer(x.shape)


def test_masked_attention_after_a_layer_norm():
    causal = np.triu(np.full((1, 1, 5, 5), -np.inf, np.float32), 1)
    stream = begin(X) << layers.LayerNormLayer(0, gamma=False, beta=False)
    mask = ge.SubStream(stream) << layers.ConstantLayer(causal.shape, causal).plain()
    stream << layers.AttentionLayer(stream, stream, stream, heads=3, mask=mask)

    normal = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)
    heads = normal.reshape(2, 5, 3, 4).transpose(0, 2, 1, 3)
    weights = np.exp(heads @ heads.swapaxes(2, 3) / 2 + causal)
    expected = (weights / weights.sum(-1, keepdims=True) @ heads).transpose(0, 2, 1, 3)
    np.testing.assert_allclose(run(stream, X), expected.reshape(X.shape), atol=1e-5)


def test_a_product_of_branches():
    stream = begin(X)
    stream << layers.MatMulLayer(stream, stream, transposed=True)
    np.testing.assert_allclose(run(stream, X), X @ X.swapaxes(1, 2), atol=1e-5)


def test_a_resize_with_aligned_corners_keeps_a_ramp():
    ramp = np.arange(3, dtype=np.float32).reshape(1, 1, 1, 3)
    stream = begin(ramp) << layers.ResizeLayer((2, 5), coordinates="align_corners")
    assert run(stream, ramp).tolist() == [[[[0, 0.5, 1, 1.5, 2]] * 2]]


def test_an_image_is_no_operand_of_attention():
    stream = begin(X[None])
    with pytest.raises(ge.InputError, match="plain arrays, not images"):
        stream << layers.AttentionLayer(stream, stream, stream)
