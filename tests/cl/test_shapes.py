"""The kernels that are not windows, on random shapes and at the ends of their ranges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.cl import device
from graph_examples.backends.cl.tiles import Features
from graph_examples.graph import Graph, Quantization, ops
from graph_examples.graph.functions import activate
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref, require_opencl
from tests.cl import graphs
from tests.cl.test_families import pretend_dots

FLOATS = st.sampled_from(["float32", "float16"])
TYPES = FLOATS | st.sampled_from(["int8", "uint8"])
SIZES = st.sampled_from([1, 2, 3, 4, 7, 16, 21, 36, 64])
OFFSETS = st.sampled_from([0, 0, 1, 4])


@st.composite
def matmuls(draw):
    rows, terms, columns, offset = draw(st.tuples(SIZES, SIZES, SIZES, OFFSETS))
    left, right = (draw(st.sampled_from([(), (2, 1), (3,)])) for _ in range(2))
    op = ops.MatMul(draw(st.booleans()), draw(st.sampled_from(["single", "double"])))
    shapes = (*left, rows, terms), (*right, *(terms, columns)[:: -1 if op.transposed else 1])

    def build(b):
        operands = (graphs.inside(b, *shape, offset=offset) for shape in shapes)
        return b.add(op, *operands, quantization=b.quantization(0.1 * terms**0.5))

    return build, draw(TYPES)


@st.composite
def attentions(draw):
    queries, keys, inputs, outputs, offset = draw(st.tuples(*[SIZES] * 4, OFFSETS))
    mask = draw(st.sampled_from([None, None, (2, 1, 1, keys), (1, 2, queries, keys)]))
    return graphs.attention(queries, keys, 2, inputs, outputs, mask, offset), draw(FLOATS)


@st.composite
def along_axes(draw):
    shape, offset = draw(st.lists(SIZES, min_size=1, max_size=3)), draw(OFFSETS)
    axes, dtype = st.integers(0, len(shape) - 1), draw(TYPES)
    functions = st.sampled_from(["max", "min", "avg", "sum"][: 4 if "float" in dtype else 2])
    reduce = ops.Reduce(draw(functions), tuple(sorted(draw(st.sets(axes, min_size=1)))))
    find, take = draw(st.builds(ops.ArgMax, axes, st.booleans(), st.booleans())), draw(axes)

    def build(b):
        x = graphs.inside(b, *shape, offset=offset)
        if not b.integer:
            b.feed[-1] += 1  # A sum that cancels has no relative precision.
        places = b.plain(b.rng.integers(-70, 70, 5))
        results = [b.add(reduce, x), b.add(find, x), b.add(ops.Gather(take), x, places)]
        if not b.integer:
            results.append(b.add(ops.LayerNorm(), x, b.constant(shape[-1]), b.constant(shape[-1])))
        return results

    return build, dtype


@pytest.mark.slow
@pytest.mark.parametrize("kind", [matmuls, attentions, along_axes])
@given(data=st.data(), family=st.sampled_from(["valhall", "midgard", "cpu"]), dot=st.booleans())
def test_any_shape(kind, data, family, dot):
    require_opencl()
    with pytest.MonkeyPatch.context() as patch:
        pretend_dots(patch)
        patch.setattr(device, "detect_features", lambda info: Features(dot=dot))
        assert_agrees_with_ref(*cases.build(*data.draw(kind())), "cl", cl_tiles=family)


def test_a_long_sum_stays_precise():
    graph, (x,) = cases.build(cases.unary(ops.Reduce("avg", (0,)), 2**20), "float32")
    assert_agrees_with_ref(graph, [np.full_like(x, 0.1)], "cl")


def test_a_flat_row_is_normalised_to_its_shift():
    graph, (x,) = cases.build(cases.layer_norm(2, 77), "float32")
    assert_agrees_with_ref(graph, [np.full_like(x, 9000.3)], "cl")


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_the_first_keys_may_all_be_masked(masked):
    graph, feed = cases.build(graphs.attention(4, 20, 1, 4, 4, mask=(1, 1, 1, 20)), "float32")
    feed[-1][..., :17] = masked
    assert_agrees_with_ref(graph, feed, "cl")


def test_the_longest_product_of_codes_is_exact(monkeypatch):
    pretend_dots(monkeypatch)
    graph, shape = Graph(), (2, 2**15)
    inputs = [graph.add_input(n, shape, np.uint8, Quantization.per_tensor(1, 255)) for n in "ab"]
    scale = Quantization.per_tensor(1e7)
    graph.outputs = [graph.add(ops.MatMul(transposed=True), *inputs, quantization=scale)]
    extremes = np.repeat(np.array([[0], [255]], np.uint8), shape[1], axis=1)
    assert_agrees_with_ref(graph, [extremes, extremes], "cl", cl_tiles="valhall")


def test_gelu_is_accurate_everywhere():
    require_opencl()
    sizes = np.concatenate([np.linspace(0, 15, 3001), np.geomspace(1e-30, 3e38, 1500)])
    points = np.concatenate([sizes, -sizes, [np.inf, np.nan]]).astype(np.float32)
    gelu = ops.Activation("gelu")
    graph, _ = cases.build(cases.unary(gelu, len(points)), "float32")
    with Session(graph, "cl", fallback=False) as session:
        (actual,) = session.run(points)
    np.testing.assert_allclose(actual, activate(gelu, points.astype(float)), rtol=5e-7, atol=4e-7)
