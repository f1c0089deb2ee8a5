"""Each pass does its rewrite, leaves alone what it must, and keeps the results of `ref`."""

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.passes.decompose import expand_transposed
from tests.backends import cases

SHAPE = (2, 8, 8, 4)
TO_NCHW, TO_NHWC = ops.Transpose((0, 3, 1, 2)), ops.Transpose((0, 2, 3, 1))


def affine(b, x, activation=ops.IDENTITY):
    return b.add(ops.Affine(activation), x, b.constant(4), b.constant(4))


def dead_branch(b):
    x = b.input(*SHAPE)
    b.conv(x, 4)
    return b.add(ops.RELU, x)


def norm_scale_bias_relu(b):
    y = affine(b, b.conv(b.input(*SHAPE), 4, (3, 3)))
    y = b.add(ops.Eltwise("mul"), b.constant(4), b.add(ops.Activation("linear", 0.5, 2), y))
    return b.add(ops.RELU, b.add(ops.Eltwise("add"), y, b.constant(1)))


def norm_after_relu(b):
    return affine(b, b.conv(b.input(*SHAPE), 4, activation=ops.RELU))


def norm_after_residual(b):
    x = b.input(*SHAPE)
    return affine(b, b.add(ops.Eltwise("add"), b.conv(x, 4), x))


def output_before_norm(b):
    y = b.conv(b.input(*SHAPE), 4)
    return y, affine(b, y)


def padded(value):
    pad = ops.Pad(((0, 0), (1, 2), (0, 1), (0, 0)), value)
    return lambda b: b.conv(b.add(pad, b.input(*SHAPE)), 4, (3, 3), pads=cases.SAME)


def padded_pool(value, activation, function="max", width=1):
    def case(b):
        y = b.conv(b.input(*SHAPE), 4, activation=activation)
        y = b.add(ops.Pad(((0, 0), (1, width), (1, 1), (0, 0)), value), y)
        return b.add(ops.Pool(function, (3, 3), (2, 2)), y)

    return case


def residual(b):
    x = b.input(*SHAPE)
    return b.conv(x, 4, residual=x)


def added_to_itself(b):
    y = b.conv(b.input(*SHAPE), 4)
    return b.add(ops.Eltwise("add"), y, y)


def cancelling_transposes(b):
    return b.add(ops.RELU, b.add(TO_NHWC, b.add(TO_NCHW, b.conv(b.input(*SHAPE), 4))))


def flatten_by_channel(b):
    flat = b.add(ops.Reshape((2, 60)), b.add(TO_NCHW, b.input(2, 3, 4, 5)))
    return b.add(ops.Dense(), flat, *b.parameters(6, 60))


def strided_readers(b):
    x = b.input(1, 9, 9, 4)
    y = b.conv(b.conv(x, 4, (3, 3), pads=cases.SAME, activation=ops.RELU), 4, residual=x)
    return b.conv(y, 6, stride=(2, 2)), b.conv(y, 3, stride=(2, 2))


def rewritten(case, dtype="float32", rewrite=optimize):
    graph, feed = cases.build(case, dtype)
    result = rewrite(graph)
    assert (result.inputs, result.outputs) == (graph.inputs, graph.outputs)
    assert len({node.name for node in result.nodes}) == len(result.nodes)
    for actual, expected in zip(*(RefProgram(g).run(feed) for g in (result, graph)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return result


@pytest.mark.parametrize(
    ("case", "kinds"),
    [
        (dead_branch, "activation"),
        (norm_scale_bias_relu, "conv"),
        (norm_after_relu, "conv affine"),
        (norm_after_residual, "conv affine"),
        (output_before_norm, "conv affine"),
        (padded(0), "conv"),
        (padded(1), "pad conv"),
        (padded_pool(0, ops.RELU), "conv pool"),
        (padded_pool(-np.inf, ops.IDENTITY), "conv pool"),
        (padded_pool(0, ops.IDENTITY), "conv pad pool"),
        (padded_pool(0.5, ops.RELU), "conv pad pool"),
        (padded_pool(0, ops.RELU, "avg"), "conv pad pool"),
        (padded_pool(0, ops.RELU, width=4), "conv pad pool"),
        (residual, "conv"),
        (added_to_itself, "conv eltwise"),
        (cancelling_transposes, "conv"),
        (flatten_by_channel, "reshape dense"),
    ],
)
def test_what_is_left(case, kinds):
    assert [node.op.kind for node in rewritten(case).nodes] == kinds.split()


@pytest.mark.parametrize(
    ("value", "activation", "nodes"),
    [(0, ops.RELU, 2), (-1e4, ops.IDENTITY, 2), (0.5, ops.RELU, 3)],
)
def test_a_max_pool_of_codes_takes_in_padding_that_cannot_win(value, activation, nodes):
    assert len(rewritten(padded_pool(value, activation), "int8").nodes) == nodes


def test_a_fused_layer_keeps_its_name_and_lists_the_others():
    (node,) = rewritten(residual).nodes
    assert (node.name, node.fused) == ("conv", ("eltwise",))


def test_residuals_stay_apart_on_request_and_in_integers():
    assert len(rewritten(residual, rewrite=lambda g: optimize(g, residuals=False)).nodes) == 2
    assert len(rewritten(residual, "int8").nodes) == 2


def test_a_stride_moves_up_to_the_first_convolution():
    convs = [node for node in rewritten(strided_readers).nodes if node.op.kind == "conv"]
    assert [node.op.stride for node in convs] == [(2, 2), (1, 1), (1, 1), (1, 1)]


def test_a_padded_pool_keeps_its_stride():
    pool = ops.Pool("max", (1, 1), (2, 2), (0, 0, 1, 1))
    assert rewritten(lambda b: b.add(pool, b.conv(b.input(1, 5, 5, 4), 4))).nodes[1].op == pool


def test_folding_into_half_weights_keeps_a_float32_layers_precision():
    def case(b):
        halves = (Tensor.of("w", t.data.astype(np.float16)) for t in b.parameters(4, 1, 1, 4))
        return affine(b, b.add(ops.Conv(), b.input(*SHAPE), *halves))

    assert len(rewritten(case).nodes) == 1


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@pytest.mark.parametrize("name", ["transposed_2x2", "transposed_3x4"])
def test_transposed_convolution_becomes_an_ordinary_one(name, dtype):
    result = rewritten(cases.ANY_TYPE[name], dtype, expand_transposed)
    assert "conv_transpose" not in {node.op.kind for node in result.nodes}


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("name", ["inverted_residual", "branches", "slices", "eltwise"])
def test_optimising_twice_changes_nothing(name, dtype):
    once = rewritten(cases.ANY_TYPE[name], dtype)
    assert optimize(once).fingerprint() == once.fingerprint()


def encoder(first, count, mask=None, also_whole=False):
    def case(b):
        def dense(x, *residual):
            return b.add(ops.Dense(), x, *b.parameters(8, 8), *residual)

        x = dense(b.input(2, 6, 8))
        masks = [b.input(*mask)] if mask else []
        x = dense(b.add(ops.Attention(2, 0.5), dense(x), dense(x), dense(x), *masks), x)
        y = dense(b.add(ops.LayerNorm(1e-5), x, b.constant(8), b.constant(8)), x)
        tokens = b.add(ops.Slice((0, first, 0), (2, count, 8)), y)
        return (tokens, x) if also_whole else tokens

    return case


@pytest.mark.parametrize(
    ("case", "tokens"),
    [
        (encoder(0, 1), [6, 1, 6, 6, 1, 1]),
        (encoder(4, 2, mask=(2, 1, 1, 6)), [6, 2, 6, 6, 2, 2]),
        (encoder(5, 1, mask=(1, 1, 6, 6)), [6, 6, 6, 6, 1, 1]),
        (encoder(0, 1, also_whole=True), [6, 6, 6, 6, 6, 1]),
    ],
)
def test_the_last_layers_make_only_the_tokens_that_are_read(case, tokens):
    dense = [node for node in rewritten(case).nodes if node.op.kind == "dense"]
    assert [node.output.shape[1] for node in dense] == tokens
