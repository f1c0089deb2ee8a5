"""Narrow types against float, on graphs whose fate follows from their numbers."""

from pathlib import Path

import numpy as np
import pytest

from graph_examples import InputError, jobs
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.model.imported import imported_model
from graph_examples.quantize import faults, to_half, to_int8
from graph_examples.quantize.comparison import compare_with_float
from graph_examples.quantize.faults import narrowing_fault
from tests.quantize.narrow_models import narrow_model

RANDOM = np.random.default_rng(0)


def dense(graph, x, weights, name, bias=0.0, activation=ops.IDENTITY):
    weights = np.asarray(weights, np.float32)
    parameters = (weights, np.full(len(weights), bias, np.float32))
    constants = (Tensor.of(f"{name}/{index}", values) for index, values in enumerate(parameters))
    return graph.add(ops.Dense(activation), x, *constants, name=name)


def chain(*gains, rows=16, last=None):
    """Dense layers l0, l1, … that each multiply by a gain. Returns the graph and its inputs."""
    graph = Graph()
    x = graph.add_input("x", (rows, 8))
    for index, gain in enumerate(gains):
        x = dense(graph, x, gain * np.eye(8), f"l{index}")
    graph.outputs = [graph.add(last, x, name="last") if last else x]
    return graph, [[RANDOM.uniform(1, 2, (rows, 8)).astype(np.float32)]]


def half_fault(graph, inputs):
    fault = narrowing_fault(narrow_model(graph, to_half(graph)), *inputs[0])
    return fault and (fault.kind, fault.layer)


@pytest.mark.parametrize(
    ("gains", "fault"),
    [
        ((100, 100, 1e-4), None),
        ((100, 1000, 1e-4), ("overflow", "l1")),
        ((1, 1e-4, 1e-4, 1e4, 1e4), ("lost", "l2")),
        ((1, 1e-9, 1e4), ("lost", "l1")),
    ],
)
def test_the_layer_that_leaves_the_range_of_f16_is_named(gains, fault):
    assert half_fault(*chain(*gains)) == fault


def test_an_overflow_counts_though_the_output_is_finite():
    graph, inputs = chain(1000, 1000)
    graph.outputs = [graph.add(ops.Eltwise("div"), graph.inputs[0], graph.outputs[0])]
    assert half_fault(graph, inputs) == ("overflow", "l1")


def test_an_input_too_large_for_f16_is_laid_at_its_reader():
    graph, ((x,),) = chain(1e-3)
    assert half_fault(graph, [[x * 1e5]]) == ("overflow", "l0")


def test_an_infinity_that_float_gives_too_is_no_overflow():
    graph, inputs = chain(100, last=ops.Activation("exp"))
    assert half_fault(graph, inputs) is None


def test_a_model_stored_in_f16_is_judged_against_its_wide_form():
    graph, inputs = chain(1000, 1000)
    stored = to_half(graph)
    assert narrowing_fault(imported_model(stored, "stored"), *inputs[0]).layer == "l1"


@pytest.mark.parametrize("gain", [1e-3, 0.1, 3])
def test_a_flat_softmax_is_sound(gain):
    graph = Graph()
    logits = dense(graph, graph.add_input("x", (1, 8)), gain * RANDOM.normal(size=(1000, 8)), "fc")
    graph.outputs = [graph.add(ops.Softmax(), logits)]
    inputs = [[RANDOM.normal(size=(1, 8)).astype(np.float32)] for _ in range(3)]
    assert half_fault(graph, inputs) is None
    assert narrowing_fault(narrow_model(graph, to_int8(graph, inputs, signed=True), inputs)) is None


@pytest.mark.parametrize(("boxes", "scores"), [(4, 1), (4, 80)])
@pytest.mark.parametrize("step", [None, 2.5])
def test_scores_that_share_a_step_with_pixel_boxes_are_lost(boxes, scores, step):
    graph = Graph()
    x = graph.add_input("x", (1, 50, boxes + scores))
    graph.outputs = [graph.add(ops.Reshape(x.shape), x, name="head")]
    values = RANDOM.uniform(0, 1e-3, x.shape).astype(np.float32)
    values[..., :boxes] *= 6e5
    values[0, 7, -1] = 0.9
    narrowed = Graph(graph.inputs)
    y = x
    if step:
        codes = Quantization.per_tensor(step)
        y = narrowed.add(ops.Convert(), x, dtype=np.uint8, quantization=codes)
    narrowed.outputs = [narrowed.add(ops.Reshape(x.shape), y, name="head")]
    fault = narrowing_fault(narrow_model(graph, narrowed, [[values]]))
    assert (fault and fault.layer) == (step and "head")


def test_an_input_far_from_the_calibration_is_judged_as_it_is():
    graph, inputs = chain(1, 1)
    model = narrow_model(graph, to_int8(graph, inputs, signed=False), inputs)
    assert narrowing_fault(model) is None
    assert narrowing_fault(model, inputs[0][0] / 1000).layer == "l0"


@pytest.mark.parametrize(("scale", "fault"), [(1, None), (1e-6, ("overflow", "l1"))])
def test_an_infinity_is_a_fault_only_if_it_changes_an_output(scale, fault):
    graph, inputs = chain(1000, 1000, last=ops.Activation("linear", scale, 0))
    graph.outputs = [graph.add(ops.Activation("tanh", 1, 1), graph.outputs[0])]
    graph.outputs.append(graph.add(ops.Activation("abs"), graph.nodes[1].output))
    graph.outputs[1] = graph.add(ops.Activation("logistic"), graph.outputs[1])
    assert half_fault(graph, inputs) == fault


def test_the_square_in_a_tanh_gelu_may_overflow(cli):
    model = Path(__file__).parents[1] / "faults" / "gelu_tanh"
    line = f"run {model}.onnx --input={model}.in.npz --type=F16 --compare-with=ref"
    assert cli(line).status == 0


def test_a_second_judgement_runs_nothing(monkeypatch):
    graph, (inputs,) = chain(1000, 999)
    model = narrow_model(graph, to_half(graph))
    first = narrowing_fault(model, *inputs)
    monkeypatch.setattr(faults, "float_graph", None)
    assert first.kind == "overflow" and narrowing_fault(model, {"x": inputs[0]}) == first
    assert compare_with_float(model, *inputs).fault == first


def test_only_a_narrow_model_is_compared_with_float():
    model = imported_model(chain(1)[0], "wide")
    assert narrowing_fault(model) is None
    with pytest.raises(InputError, match="wide runs in F32 already"):
        compare_with_float(model)


@pytest.mark.parametrize("data_type", ["F16", "QASYMM8_SIGNED"])
@pytest.mark.parametrize(
    "name",
    [
        "lenet",
        pytest.param("mobilenet", marks=pytest.mark.slow),
        pytest.param("ssd_mobilenet", marks=pytest.mark.slow),
    ],
)
def test_seeded_networks_are_sound(name, data_type):
    assert narrowing_fault(jobs.load(name, weights="random", data_type=data_type)) is None
