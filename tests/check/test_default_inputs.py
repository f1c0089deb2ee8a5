"""A model with no input gets one on which a check can fail, and a weak check is followed up."""

from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples import check
from graph_examples.backends.neon import NeonCompiler
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.model.imported import imported_model
from tests.backends.cases import SAME, Builder
from tests.check.spoiling import faulty_compile
from tests.cli.tiny import tiny_stream


def test_a_picture_model_gets_the_photograph():
    model = ge.load(tiny_stream(), mean=100, deviation=50)
    np.testing.assert_allclose(*check.default_inputs(model), ge.preprocess(model, "cat.ppm"))


def test_ids_fill_their_table_masks_end_in_padding_and_roots_get_no_negatives():
    graph = Graph()
    ids, mask = (graph.add_input(name, (1, 64), np.int32) for name in ("ids", "attention_mask"))
    power, wave = (graph.add_input(name, (1, 64)) for name in ("power", "wave"))
    table = Tensor.of("table", np.zeros((500, 2), np.float32))
    graph.outputs = [graph.add(ops.Gather(0), table, ids, dtype=np.float32), mask, wave]
    graph.outputs.append(graph.add(ops.Activation("log"), graph.add(ops.Reshape((64,)), power)))
    ids, mask, power, wave = check.default_inputs(imported_model(graph, "text"))
    assert 0 <= ids.min() < 100 and 400 < ids.max() < 500
    assert mask.tolist() == [[1] * 48 + [0] * 16]
    assert power.min() > 0 > wave.min()


def verdict_of(graph, feed):
    model = imported_model(graph, "model")
    with ge.prepare(model, "neon") as session:
        first = check.expect(session, feed).judge(session.run(*feed))
        return first, check.strengthen(model, session, feed, first)


def test_a_weak_input_is_followed_by_the_default_one():
    graph = Graph()
    graph.outputs = [graph.add(ops.Softmax(), graph.add_input("x", (1, 4)))]
    first, last = verdict_of(graph, [np.float32([[900, 0, 1, 2]])])
    assert first.weak and last.passed and not last.weak and "another was checked" in last.note


@pytest.mark.parametrize("fault", [None, "lost last channel"])
def test_layers_are_checked_where_their_results_die_out(fault, monkeypatch):
    b = Builder("float32")
    inner = b.conv(b.input(1, 8, 8, 5), 12, (3, 3), pads=SAME, activation=ops.RELU)
    graph, feed = b.finish(b.conv(b.add(ops.Activation("linear", 1e-12), inner), 4))
    if fault:
        monkeypatch.setattr(NeonCompiler, "compile", faulty_compile(fault))
    first, last = verdict_of(graph, feed)
    assert first.passed and "one by one" in last.note
    assert (last.passed, last.bad_layer) == ((False, "conv") if fault else (True, None))


def test_a_golden_gets_an_input_that_does_not_saturate():
    graph = Graph()
    loud = graph.add(ops.Activation("linear", 1e4), graph.add_input("x", (1, 4)))
    graph.outputs = [graph.add(ops.Softmax(), loud)]
    model, own = imported_model(graph, "loud"), check.Arithmetic()
    assert check.Expectation(graph, check.default_inputs(model), own).weak
    assert not check.Expectation(graph, check.sound_inputs(model, graph, own), own).weak


def test_a_model_that_ref_has_no_room_for_is_not_checked(monkeypatch):
    graph = Graph()
    graph.outputs = [graph.add(ops.Activation("abs"), graph.add_input("x", (1, 7)))]
    model, feed = imported_model(graph, "large"), [np.arange(7, dtype=np.float32)[None]]
    with ge.prepare(model, "neon") as session:
        monkeypatch.setattr("graph_examples.support.limits.available_memory", lambda: 1)
        verdict = check.expect(session, feed).judge(session.run(*feed))
        assert "no room" in check.strengthen(model, session, feed, verdict).weak


def test_a_default_input_that_the_model_cannot_take_is_no_fault_of_the_target():
    graph = Graph()
    shifted = graph.add(ops.Activation("linear", 1.0, -50.0), graph.add_input("x", (1, 4)))
    graph.outputs = [graph.add(ops.Activation("sqrt"), shifted)]
    first, last = verdict_of(graph, [np.full((1, 4), 60, np.float32)])
    assert first.weak and last.passed and not last.weak


def test_a_detector_that_finds_nothing_in_the_photograph_gets_noise():
    model = ge.load(Path(__file__).parents[1] / "faults/suppressing_tail.onnx")
    with ge.prepare(model, "ref") as session:
        assert not session.run(*check.default_inputs(model))[0].size
        sound = check.sound_inputs(model, session.graph, check.Arithmetic())
        assert session.run(*sound)[0].size and not check.expect(session, sound).weak
