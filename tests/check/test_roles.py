"""Indices and rows are judged by what they mean, and not by their numbers or their places."""

from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, helper

import graph_examples as ge
from graph_examples import check
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.graph.origins import origins
from graph_examples.runtime import Session

OWN = check.Arithmetic()


def roles(graph):
    return [origins(graph)[tensor].role for tensor in graph.outputs]


def arg_max(dtype):
    """64 pixels of 21 classes, in the first of which classes 3 and 7 tie but for rounding."""
    graph = Graph()
    scores = graph.add(ops.Activation("linear", 0.3), graph.add_input("x", (1, 64, 21), dtype))
    graph.outputs = [graph.add(ops.Reshape((1, 64)), graph.add(ops.ArgMax(2), scores))]
    x = np.random.default_rng(0).standard_normal((1, 64, 21)).astype(dtype)
    x[0, 0, [3, 7]] = 5, np.nextafter(dtype(5), dtype(0))
    return graph, [x]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_index_is_right_only_if_its_score_ties_with_the_best(dtype):
    graph, feed = arg_max(dtype)
    expectation = check.Expectation(graph, feed, OWN)
    (right,) = expectation.values
    assert roles(graph) == ["indices"] and right[0, 0] == 3 and not expectation.weak

    def passes(place, index):
        changed = right.copy()
        changed[0, place] = index
        return expectation.judge([changed]).passed

    assert passes(0, 7) and not passes(0, 4) and not passes(1, feed[0][0, 1].argmin())
    assert not expectation.judge([right + 1]).passed


def test_a_comparison_may_go_either_way_only_at_a_tie():
    graph = Graph()
    scaled = graph.add(ops.Activation("linear", 0.3), graph.add_input("x", (3,)))
    graph.outputs = [graph.add(ops.Compare("less"), scaled, Tensor.of("edge", np.float32([0.3])))]
    expectation = check.Expectation(graph, [np.float32([0.5, 1, 1.5])], OWN)
    assert all(expectation.judge([np.int32([1, tie, 0])]).passed for tie in (0, 1))
    assert not expectation.judge([np.int32([1, 0, 1])]).passed


@pytest.fixture(scope="module")
def top_k(tmp_path_factory):
    """The best 5 of 40 boxes. The first two tie, and so do the fifth and the sixth."""
    nodes = [
        helper.make_node("Sigmoid", ["logits"], ["scores"]),
        helper.make_node("TopK", ["scores", "k"], ["best", "order"]),
        helper.make_node("Gather", ["boxes", "order"], ["kept"]),
    ]
    ends = [("logits", [1, 40]), ("boxes", [40, 4])], [("kept", [1, 5, 4]), ("best", [1, 5])]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in e] for e in ends]
    k = helper.make_tensor("k", TensorProto.INT64, [1], [5])
    graph = helper.make_graph(nodes, "top", *ends, [k])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path = tmp_path_factory.mktemp("top_k") / "top.onnx"
    path.write_bytes(model.SerializeToString())
    logits = np.float32([[3.1, 3.1, 2.1, 1.1, 0.1, 0.1, *np.linspace(-1, -5, 34)]])
    boxes = np.random.default_rng(0).uniform(0, 640, (40, 4)).astype(np.float32)
    with ge.prepare(ge.load(path), "neon") as session:
        assert roles(session.graph) == ["rows", "rows"]
        expectation = check.expect(session, [logits, boxes])
    return expectation, boxes, 1 / (1 + np.exp(-logits[0]))


@pytest.mark.parametrize(
    ("boxes_of", "scores_of", "passed"),
    [
        ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4], True),
        ([1, 0, 2, 3, 5], [1, 0, 2, 3, 5], True),
        ([0, 1, 2, 3, 6], [0, 1, 2, 3, 6], False),  # One that is clearly worse.
        ([0, 1, 2, 5, 4], [0, 1, 2, 5, 4], False),  # In place of one that is clearly better.
        ([0, 0, 2, 3, 4], [0, 0, 2, 3, 4], False),
        ([0, 1, 3, 2, 4], [0, 1, 2, 3, 4], False),  # A box with another's score.
    ],
)
def test_rows_of_a_top_k_come_and_go_only_at_a_tie(top_k, boxes_of, scores_of, passed):
    expectation, boxes, scores = top_k
    verdict = expectation.judge([boxes[None, boxes_of], scores[None, scores_of]])
    assert (verdict.passed, verdict.weak) == (passed, None)


@cache
def ssd(dtype):
    """Twelve boxes apart from each other, of which six are sure and one is at the threshold."""
    graph, corners = Graph(), np.linspace(0.02, 0.9, 12)[:, None] + [0, 0, 0.06, 0.06]
    priors = np.float32([corners.ravel(), np.full(48, 0.1)])
    ends = [graph.add_input(name, (1, size), dtype) for name, size in (("a", 48), ("b", 24))]
    ends = [graph.add(ops.Activation("linear", 0.3), end) for end in ends]
    ends = [graph.add(ops.Convert(), end, dtype=np.float32) for end in ends]
    graph.outputs = [graph.add(ops.DetectionOutput(2, 10), *ends, Tensor.of("priors", priors))]
    scores = np.float32([0.9, 0.9, 0.8, 0.7, 0.6, 0.5, 0.2500001, *[0.1] * 5])
    offsets = np.random.default_rng(0).standard_normal((1, 48))
    feed = [offsets.astype(dtype), (scores.repeat(2)[None] / 0.3).astype(dtype)]
    return check.Expectation(Session(graph, "ref").graph, feed, OWN)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_detections_are_matched_whole(dtype):
    expectation = ssd(dtype)
    (right,) = expectation.values

    def passes(where, values):
        changed = right.copy()
        changed[0][where] = values
        return expectation.judge([changed]).passed

    assert passes([0, 1], right[0, [1, 0]]) and passes(6, 0) and not expectation.weak
    assert not passes(2, 0) and not passes(7, right[0, 0]) and not passes((3, 1), 2)
    assert not passes(np.s_[:6, 3:], right[0, :6, 3:] + 0.02)
    assert not passes(np.s_[[2, 3], 3:], right[0, [3, 2], 3:])


def test_outputs_that_are_saturated_or_empty_are_no_check():
    graph = Graph()
    graph.outputs = [graph.add(ops.Softmax(), graph.add_input("x", (1, 3)))]
    assert roles(graph) == ["probabilities"]
    assert check.Expectation(graph, [np.float32([[900, 0, 1]])], OWN).weak
    sure = check.Expectation(graph, [np.float32([[40, 0, 1]])], OWN)
    assert not sure.weak and not sure.judge([sure.values[0] * np.float32([1, 1.1, 1])]).passed
    graph.outputs = [graph.add(ops.RELU, graph.inputs[0])]
    assert check.Expectation(graph, [np.float32([[-1, -2, -3]])], OWN).weak
