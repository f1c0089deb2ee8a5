"""The kernels that are not windows, on random shapes, against `ref`."""

from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.graph import ops
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref

TYPES = st.sampled_from(["float32", "float16", "int8", "uint8"])
SIZES = st.sampled_from([1, 2, 3, 4, 5, 16, 21, 37])
few = settings(max_examples=settings.default.max_examples)


def check(case, dtype, seed=0):
    assert_agrees_with_ref(*cases.build(case, dtype, seed), "neon")


@few
@given(data=st.data(), shape=st.lists(SIZES, min_size=2, max_size=4), dtype=TYPES)
def test_any_transpose(data, shape, dtype):
    order = data.draw(st.permutations(range(len(shape))))
    check(cases.unary(ops.Transpose(tuple(order)), *shape), dtype)
