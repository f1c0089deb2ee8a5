"""Top-k, sampling, spectra, and lists whose length depends on the data, against ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from graph_examples import check
from graph_examples.graph.lengths import untrimmed, with_counts
from graph_examples.graph.origins import origins
from graph_examples.quantize import to_half, to_int8
from graph_examples.quantize.faults import judged_tensors
from graph_examples.runtime import Session
from graph_examples.support.errors import GraphExamplesError
from tests.onnx_format.models import Sketch, assert_close, opaque_nodes, read, run_in_runtime

sizes = st.integers(1, 9)


def ints(*values):
    return np.array(values, np.int64)


def assert_as_runtime(s, outputs, element=TensorProto.FLOAT, elsewhere=(), feeds=()):
    model = s.model(outputs, element)
    with tempfile.TemporaryDirectory() as folder:
        graph = read(model, Path(folder))
    assert opaque_nodes(graph) == list(elsewhere)
    with Session(graph, "neon") as session:
        for feed in (s.feed, *feeds):
            assert_close(session.run(*feed), run_in_runtime(model, feed))


@given(st.lists(sizes, min_size=1, max_size=4), st.data(), st.booleans(), st.booleans())
def test_top_k(shape, data, largest, whole):
    s, axis = Sketch(), data.draw(st.integers(-len(shape), len(shape) - 1))
    x = s.input(*shape, values=np.round(2 * s.random(*shape)).astype("i4" if whole else "f4"))
    count = ints(data.draw(st.integers(1, shape[axis])))
    found = s.TopK(x, count, axis=axis, largest=int(largest), outputs=2)
    assert_as_runtime(s, [s.Cast(y, to=TensorProto.FLOAT) for y in found])


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@given(st.sampled_from(["bilinear", "nearest"]), st.tuples(*[st.integers(2, 7)] * 6), st.booleans())
@pytest.mark.slow
def test_grid_sample(outside, mode, shape, corners):
    s = Sketch()
    grid = s.input(shape[0], *shape[4:], 2)
    s.feed[0] *= 2
    options = {"mode": mode, "padding_mode": outside, "align_corners": int(corners)}
    assert_as_runtime(s, s.GridSample(s.input(*shape[:4]), grid, **options))


@given(sizes, st.integers(2, 70), st.integers(2, 70))
def test_a_real_fourier_transform(rows, samples, length):
    s = Sketch()
    y = s.DFT(s.input(rows, samples, 1), np.int64(length), onesided=1)
    assert_as_runtime(s, s.ReduceL2(y, axes=[-1]))


@given(st.integers(1, 2), st.integers(2, 40), st.integers(1, 20), st.booleans())
def test_a_short_time_fourier_transform(rows, length, step, windowed):
    s = Sketch()
    window = s.random(length) if windowed else ""
    assert_as_runtime(s, s.STFT(s.input(rows, 90, 1), np.int64(step), window, np.int64(length)))


@given(st.lists(sizes, min_size=1, max_size=3))
def test_non_zero(shape):
    s = Sketch()
    y = s.NonZero(s.Relu(s.input(*shape)))
    feeds = [[np.full(shape, value, np.float32)] for value in (-1, 1)]
    assert_as_runtime(s, y, TensorProto.INT64, feeds=feeds)


@given(
    st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 60)),
    st.integers(1, 70),
    st.sampled_from([0.0, 0.21, 0.61]),
    st.sampled_from([(), (0.5,), (9.0,)]),
    st.booleans(),
)
def test_non_max_suppression(shape, most, overlap, least, centred):
    s = Sketch()
    boxes = s.input(shape[0], shape[2], 4)
    s.feed[0] = np.abs(s.feed[0]) if centred else s.feed[0]
    limits = ints(most), overlap, *least
    y = s.NonMaxSuppression(boxes, s.input(*shape), *limits, center_point_box=int(centred))
    assert_as_runtime(s, y, TensorProto.INT64)


def where_true(s, x, mask):
    return s.GatherND(x, s.Transpose(s.NonZero(mask), perm=[1, 0]))


def chosen(s, x, scores):
    return where_true(s, x, s.Greater(scores, 0.0))


def padded_detections(s, most=8):
    """The tail that Ultralytics exports: filter, suppress, keep the best, and pad with zeros."""
    scores, boxes = s.Mul(s.input(30), 0.3), s.input(30, 4)
    places = s.Transpose(s.NonZero(s.Greater(scores, 0.0)), perm=[1, 0])
    boxes, scores = s.GatherND(boxes, places), s.GatherND(scores, places)
    column = s.Reshape(scores, s.Concat(s.Shape(scores), ints(1), axis=0))
    wanted = s.Concat(s.Shape(scores), ints(4), axis=0)
    wanted = s.Where(s.Equal(wanted, ints(-1, -1)), ints(1, 1), wanted)
    moved = s.Unsqueeze(s.Add(boxes, s.Expand(column, wanted)), ints(0))
    kept = s.NonMaxSuppression(moved, s.Unsqueeze(scores, ints(0, 1)), ints(2**63 - 1), 0.4)
    kept = s.Slice(s.Squeeze(s.Gather(kept, ints(2), axis=1), ints(1)), ints(0), ints(most))
    rows = s.Concat(s.Gather(boxes, kept), s.Gather(column, kept), axis=1)
    spare = s.Mul(s.Sub(ints(most), s.Gather(s.Shape(rows), ints(0))), ints(5))
    flat = s.Pad(s.Reshape(rows, ints(-1)), s.Concat(ints(0), spare, axis=0))
    return s.Reshape(flat, ints(1, most, 5))


@pytest.mark.parametrize("most", [3, 20, 40])
def test_a_detector_s_tail_is_padded_to_a_fixed_length(most):
    s = Sketch()
    y = padded_detections(s, most)
    assert_as_runtime(s, y, feeds=[[s.feed[0] + shift, s.feed[1]] for shift in (-1, 1, 9)])


FOLLOWED = {
    "reduce_a_row": lambda s, rows: s.ReduceMax(rows, axes=[1], keepdims=0),
    "broadcast": lambda s, rows: s.Mul(s.Transpose(rows), s.random(2, 4, 1)),
    "flatten": lambda s, rows: s.Reshape(rows, ints(1, -1)),
    "first_rows": lambda s, rows: s.Slice(rows, ints(0), ints(5)),
    "split_a_row": lambda s, rows: s.Split(rows, axis=1, outputs=2)[1],
}
NOT_FOLLOWED = {
    "reduce_the_rows": lambda s, rows: s.ReduceMax(rows, axes=[0]),
    "last_row": lambda s, rows: s.Gather(rows, ints(-1)),
    "last_rows": lambda s, rows: s.Slice(rows, ints(-2), ints(99)),
    "twice": lambda s, rows: s.Concat(rows, rows, axis=0),
    "flatten_columns": lambda s, rows: s.Reshape(s.Transpose(rows), ints(-1)),
    "fold": lambda s, rows: s.Reshape(rows, ints(2, -1)),
    "pad": lambda s, rows: s.Pad(rows, ints(0, 0, 1, 0)),
    "softmax": lambda s, rows: s.Softmax(rows, axis=0),
    "outer_sum": lambda s, rows: s.Add(s.Unsqueeze(rows, ints(0)), s.Unsqueeze(rows, ints(1))),
    "length": lambda s, rows: s.Cast(s.Shape(rows), to=TensorProto.FLOAT),
    "squared_length": lambda s, rows: s.ConstantOfShape(s.Mul(s.Shape(rows), s.Shape(rows))),
}


@pytest.mark.parametrize("name", FOLLOWED | NOT_FOLLOWED)
def test_a_list_stays_with_us_only_where_its_empty_rows_change_nothing(name):
    s = Sketch()
    rows = chosen(s, s.Tanh(s.input(12, 4)), s.input(12))
    y, feeds = (FOLLOWED | NOT_FOLLOWED)[name](s, rows), [[s.feed[0], s.feed[1] + 1]]
    assert_as_runtime(s, y, elsewhere=[] if name in FOLLOWED else ["the tail"], feeds=feeds)


def given_ints(s, *values):
    return s.input(len(values), values=ints(*values))


@pytest.mark.parametrize("is_cast_too", [False, True])
def test_non_zero_refuses_what_32_bits_cannot_hold(is_cast_too, tmp_path):
    s = Sketch()
    x = given_ints(s, 0, 2**31 - 1, 0, -1)
    low = [s.Cast(s.Cast(x, to=TensorProto.INT32), to=TensorProto.INT64)] if is_cast_too else []
    model = s.model([*low, s.NonZero(x)], TensorProto.INT64)
    with Session(read(model, tmp_path), "neon") as session:
        assert_close(session.run(*s.feed), run_in_runtime(model, s.feed))
        with pytest.raises(GraphExamplesError, match="computes int64 in 32 bits"):
            session.run(ints(0, 2**32, 0, 1))


BEYOND_32_BITS = {
    "mask": lambda s, x: s.NonZero(s.Mul(x, ints(2**32))),
    "rows": lambda s, x: s.Mul(s.NonZero(x), ints(2**32)),
    "product": lambda s, x: s.Mul(s.NonZero(x), ints(2**30)),
    "table": lambda s, x: s.Gather(ints(1, 2**40, 3, 2**33), s.NonZero(x)),
}


@pytest.mark.parametrize("name", BEYOND_32_BITS)
def test_a_list_that_needs_64_bits_has_them(name, tmp_path):
    s = Sketch()
    model = s.model(BEYOND_32_BITS[name](s, given_ints(s, 0, 5, 0, 1)), TensorProto.INT64)
    with Session(read(model, tmp_path), "neon") as session:
        assert session.run(*s.feed)[0].tolist() == run_in_runtime(model, s.feed)[0].tolist()


def embedded(s):
    ids = given_ints(s, 1, 2, -100, 3, -100, 4)
    return s.Gather(s.random(10, 4), where_true(s, ids, s.GreaterOrEqual(ids, ints(0))))


def first_three(s):
    return s.NonZero(s.input(6, values=np.float32([1, 0, 1, 0, 0, 0])))


def whole_numbers(s):
    x = s.input(4, values=np.float32([2.5, -np.inf, 7, -1e30]))
    return s.Cast(s.Cast(chosen(s, x, x), to=TensorProto.INT64), to=TensorProto.FLOAT)


STRAY_IN_EMPTY_ROWS = {
    "ids": embedded,
    "next": lambda s: s.Gather(s.input(6), s.Add(first_three(s), ints(1))),
    "short_table": lambda s: s.Gather(s.input(9, 3), first_three(s), axis=1),
    "short_table_nd": lambda s: s.GatherND(s.input(3, 9), s.Transpose(first_three(s))),
    "cast": whole_numbers,
}


@pytest.mark.parametrize("name", STRAY_IN_EMPTY_ROWS)
def test_no_guard_judges_an_empty_row(name):
    s = Sketch()
    assert_as_runtime(s, STRAY_IN_EMPTY_ROWS[name](s))


def test_a_stray_index_in_a_real_row_is_an_error(tmp_path):
    s = Sketch()
    graph = read(s.model(embedded(s)), tmp_path)
    with Session(graph, "neon") as session, pytest.raises(GraphExamplesError, match="outside its"):
        session.run(ints(1, 2, -100, 10, -100, 4))


@pytest.mark.parametrize("least", [(), (-np.inf,)])
def test_only_a_threshold_drops_a_score_of_minus_infinity(least):
    s = Sketch()
    boxes = s.input(1, 4, 4)
    scores = s.input(1, 1, 4, values=np.float32([[[-np.inf, 1, -np.inf, -3]]]))
    y = s.NonMaxSuppression(boxes, scores, ints(4), 1.0, *least)
    assert_as_runtime(s, y, TensorProto.INT64)


def test_a_tail_names_each_of_its_blockers(tmp_path):
    s = Sketch()
    distinct = s.Unique(s.Tanh(s.input(12)))
    y = s.Hardmax(s.Compress(distinct, s.GreaterOrEqual(distinct, 0.0)))
    with Session(read(s.model(y), tmp_path), "neon") as session:
        assert session.fallback_operators == ["Compress", "Hardmax", "Unique"]


@pytest.mark.parametrize("is_padded", [False, True])
def test_the_judge_takes_a_list_as_rows(is_padded, tmp_path):
    s = Sketch()
    y = padded_detections(s) if is_padded else chosen(s, s.input(1, 9, 4), s.Tanh(s.input(1, 9)))
    with Session(read(s.model(y), tmp_path), "neon") as session:
        assert origins(session.graph)[session.graph.outputs[0]].role == "rows"
        expectation, (right,) = check.expect(session, s.feed), session.run(*s.feed)
    assert expectation.judge([right]).passed and expectation.judge([right[..., ::-1, :]]).passed
    short = right * (np.arange(8) > 0)[:, None] if is_padded else right[1:]
    assert not expectation.judge([short.astype("f4")]).passed
    assert not expectation.judge([right * np.float32(1.01)]).passed


@pytest.mark.parametrize("bits", [16, 8])
def test_a_narrow_type_brings_no_empty_row_into_a_list(bits, tmp_path):
    s = Sketch()
    scores, boxes = s.Mul(s.input(30), 0.3), s.input(30, 4)
    given = s.Unsqueeze(where_true(s, boxes, mask := s.Greater(scores, 0.0)), ints(0))
    scored = s.Unsqueeze(where_true(s, scores, mask), ints(0, 1))
    model = s.model(s.NonMaxSuppression(given, scored, ints(30), 1.0), TensorProto.INT64)
    graph = read(model, tmp_path)
    graph = to_half(graph) if bits == 16 else to_int8(graph, [s.feed], signed=True, io_type="f4")
    with Session(graph, "neon", fallback=False) as session:
        assert session.run(*s.feed)[0].shape == run_in_runtime(model, s.feed)[0].shape


def test_a_narrow_type_is_judged_by_the_scores_that_a_list_is_chosen_by(tmp_path):
    s = Sketch()
    graph = read(s.model(padded_detections(s)), tmp_path)
    for form in graph, to_half(graph):
        assert [tensor.shape for tensor in judged_tensors(form)] == [(30,)]


def kept_rows(length, tmp_path):
    """A list of the rows whose score is above 0.3."""
    s = Sketch()
    y = chosen(s, s.input(length, 4), s.Add(s.Tanh(s.input(length)), -np.tanh(np.float32(0.3))))
    return read(s.model(y), tmp_path), s.feed[0]


@pytest.mark.parametrize("target", ["ref", "neon"])
@pytest.mark.parametrize(
    ("length", "counts", "narrow"),
    [(41, range(42), False), (41, range(42), True), (4100, [2049, 4099], True)],
)
def test_a_list_has_every_row_whatever_its_length(length, counts, narrow, target, tmp_path):
    graph, rows = kept_rows(length, tmp_path)
    with Session(to_half(graph) if narrow else graph, target) as session:
        for count in counts:
            assert len(session.run(rows, np.float32(np.arange(length) < count))[0]) == count


@pytest.mark.parametrize("at_threshold", [0, 1])
def test_a_count_is_off_by_no_more_than_the_rows_at_a_threshold(at_threshold, tmp_path):
    graph, rows = kept_rows(12, tmp_path)
    scores = np.float32([1] * 5 + [0.3000001 if at_threshold else 1] + [0] * 6)
    expectation = check.Expectation(
        untrimmed(with_counts(graph)), [rows, scores], check.Arithmetic()
    )

    def passes(length, count):
        kept = rows * (np.arange(12) < length)[:, None]
        return expectation.judge([kept, np.int32([count])]).passed

    assert passes(6, 6) and passes(5, 5) == at_threshold and not expectation.weak
    assert not (passes(4, 4) or passes(6, 4) or passes(6, 8))


def test_a_sum_of_whole_numbers_is_whole_on_ref(tmp_path):
    s = Sketch()
    y = s.Cast(s.ReduceSum(s.input(42, 41), ints(1)), to=TensorProto.INT32)
    with Session(read(s.model(y, TensorProto.INT32), tmp_path), "ref") as session:
        (sums,) = session.run(np.tri(42, 41, -1, np.float32))
    assert sums.ravel().tolist() == list(range(42))
