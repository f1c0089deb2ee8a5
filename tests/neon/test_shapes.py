"""The kernels that are not windows, on random shapes, against `ref`."""

import typing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.neon.operators import rewrite
from graph_examples.backends.neon.planning import plan
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import ops
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref

FLOATS = st.sampled_from(["float32", "float16"])
TYPES = FLOATS | st.sampled_from(["int8", "uint8"])
SIZES = st.sampled_from([1, 2, 3, 4, 5, 16, 21, 37])
SHAPES = st.lists(SIZES, min_size=1, max_size=3) | st.just([2, 3, 5, 70])


def check(data, case, dtype):
    """Draw how the work is shared, and whether each input is a view with gaps between its rows."""
    b = cases.Builder(dtype, data.draw(st.integers(0, 99)))
    if data.draw(st.booleans()):
        dense = b.input

        def view(*shape):
            wide = dense(*shape[:-1], shape[-1] + 3)
            return b.add(ops.Slice((0,) * (len(shape) - 1) + (2,), shape), wide)

        b.input = view
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_LEAST_TASK_CYCLES", data.draw(st.sampled_from([20, 12_000])))
        assert_agrees_with_ref(*b.finish(case(b)), "neon", threads=data.draw(st.integers(1, 3)))


@given(data=st.data(), shape=st.lists(SIZES, min_size=2, max_size=4), dtype=TYPES)
def test_any_transpose(data, shape, dtype):
    order = data.draw(st.permutations(range(len(shape))))
    check(data, cases.unary(ops.Transpose(tuple(order)), *shape), dtype)


@given(data=st.data(), sizes=st.tuples(SIZES, SIZES, SIZES), transposed=st.booleans(), dtype=TYPES)
def test_any_product(data, sizes, transposed, dtype):
    rows, depth, columns = sizes
    stacks = st.sampled_from([(), (3,), (2, 1), (2, 3), (5, 1, 1)])
    first, second = (*data.draw(stacks), rows, depth), data.draw(stacks)
    second += (columns, depth) if transposed else (depth, columns)
    check(data, cases.matmul(first, second, transposed), dtype)


@given(data=st.data(), sizes=st.tuples(SIZES, SIZES | st.just(450), SIZES, SIZES), dtype=FLOATS)
def test_any_attention(data, sizes, dtype):
    (queries, keys, depth, width), (batch, heads) = (
        sizes,
        data.draw(st.sampled_from([(1, 1), (1, 3), (3, 2)])),
    )
    shapes = [
        (batch, queries, heads * depth),
        (batch, keys, heads * depth),
        (batch, keys, heads * width),
    ]
    if data.draw(st.booleans()):
        shapes.append([data.draw(st.sampled_from([1, n])) for n in (batch, heads, queries, keys)])
    op = ops.Attention(heads, depth**-0.5)
    check(data, lambda b: b.add(op, *(b.input(*shape) for shape in shapes)), dtype)


@given(data=st.data(), shape=SHAPES, dtype=FLOATS)
def test_any_layer_norm(data, shape, dtype):
    check(data, cases.layer_norm(*shape), dtype)


@given(data=st.data(), shape=SHAPES, dtype=TYPES)
def test_any_softmax(data, shape, dtype):
    check(data, cases.softmax(*shape), dtype)


@given(data=st.data(), shape=SHAPES, dtype=TYPES)
def test_any_fold(data, shape, dtype):
    axes = tuple(sorted(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))))
    function = data.draw(
        st.sampled_from(["max", "min", "avg", "sum"][: 4 if "float" in dtype else 2])
    )
    folds = (
        ops.Reduce(function, axes),
        ops.ArgMax(axes[-1], *data.draw(st.tuples(st.booleans(), st.booleans()))),
    )
    check(data, lambda b: [b.add(op, b.input(*shape)) for op in folds], dtype)


@given(data=st.data(), shape=SHAPES, dtype=TYPES)
def test_any_gather(data, shape, dtype):
    op = ops.Gather(data.draw(st.integers(0, len(shape) - 1)))
    size = data.draw(st.sampled_from([(), (1,), (40,), (3, 2)]))
    check(data, lambda b: b.add(op, b.input(*shape), b.plain(b.rng.integers(-40, 40, size))), dtype)


def resize(op, shape, planar):
    def build(b):
        y = b.add(op, b.input(*shape))
        return b.add(ops.Transpose(TO_NCHW), y) if planar else y

    return build


@given(data=st.data(), sizes=st.tuples(*[SIZES] * 5), planar=st.booleans(), dtype=TYPES)
def test_any_resize(data, sizes, planar, dtype):
    method = data.draw(st.sampled_from(["linear", "linear", "nearest"]))
    op = ops.Resize(sizes[:2], method, data.draw(st.sampled_from(typing.get_args(ops.Coordinates))))
    check(data, resize(op, (data.draw(st.integers(1, 2)), *sizes[2:]), planar), dtype)


def test_a_resize_that_writes_planes_is_traced_like_any_other():
    graph, feed = cases.build(resize(ops.Resize((33, 40)), (2, 4, 5, 21), planar=True), "float32")
    with Session(graph, "neon", Options(threads=2), fallback=False) as session:
        assert "resize to planes" in [row.kernel for row in session.profile(*feed)]
        traced, expected = session.trace(*feed), dict(RefProgram(session.graph).trace(feed))
    assert list(traced) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(traced[name], values, atol=1e-5)


def test_an_infinite_pixel_spoils_only_the_samples_that_it_has_a_share_in():
    op = ops.Resize((8, 8), coordinates="asymmetric")
    graph, feed = cases.build(cases.unary(op, 1, 4, 4, 3), "float32")
    feed[0][0, 2, 1] = np.inf
    with Session(graph, "neon", fallback=False) as session:
        np.testing.assert_allclose(session.run(*feed), RefProgram(graph).run(feed), atol=1e-6)


@given(
    data=st.data(), size=st.tuples(st.integers(3, 20), st.sampled_from([5, 16, 33])), dtype=TYPES
)
def test_any_wide_dilation(data, size, dtype):
    dilation = data.draw(st.tuples(st.integers(2, 14), st.integers(1, 20)))
    stride = data.draw(st.sampled_from([(1, 1), (1, 1), (2, 3)]))
    attributes = {"dilation": dilation, "pads": dilation * 2, "stride": stride}

    def build(b):
        x = b.input(data.draw(st.integers(1, 2)), *size, 6)
        return b.conv(x, 6, (3, 3), residual=x if stride == (1, 1) else None, **attributes)

    check(data, build, dtype)


@pytest.mark.parametrize(("dilation", "taps"), [(2, 9), (12, 4.5), (24, 1)])
def test_taps_on_padding_are_not_multiplied(dilation, taps):
    case = cases.conv((1, 16, 16, 8), 8, (3, 3), dilation=(dilation,) * 2, pads=(dilation,) * 4)
    graph, feed = cases.build(case, "float32")
    assert rewrite(graph).flops == graph.flops * taps / 9
    assert_agrees_with_ref(graph, feed, "neon")
