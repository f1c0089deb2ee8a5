import numpy as np
import pytest

from graph_examples.check.box_order import in_order_of
from graph_examples.check.layer_files import read_layers, write_layers
from graph_examples.check.layers import compare_layers
from graph_examples.check.tolerance import Tolerance, default_tolerance, output_error
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.measure.small import disturb, residual_network


def traces(monkeypatch, change, **network):
    graph, feed = residual_network(**network)
    session = Session(graph, "ref")
    expected = session.trace(*feed)
    disturb(monkeypatch, change)
    return session.graph, session.trace(*feed), expected


def one_value_off(layer, share):
    def change(node, values):
        if node.name == layer:
            values = values.copy()
            values.flat[np.abs(values.astype(float)).argmax()] *= 1 - share
        return values

    return change


@pytest.mark.parametrize("gain", [1e-4, 1, 1e4])
@pytest.mark.parametrize("layer", ["conv", "conv_4", "conv_5"])
def test_a_small_fault_is_named_at_any_scale(monkeypatch, gain, layer):
    comparison = compare_layers(*traces(monkeypatch, one_value_off(layer, 1e-3), gain=gain))
    assert comparison.first_bad == layer
    assert comparison.format().endswith(f"First layer out of tolerance: {layer}")


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8"])
def test_a_fault_is_named_in_narrow_types(monkeypatch, dtype):
    changed = traces(monkeypatch, one_value_off("conv_3", 0.1), dtype=dtype)
    assert compare_layers(*changed).first_bad == "conv_3"


@pytest.mark.parametrize(
    ("dtype", "noise", "gain"), [("float32", 2e-5, 1e4), ("float16", 2e-3, 1)], ids=["F32", "F16"]
)
def test_rounding_that_piles_up_over_sixty_layers_is_no_fault(monkeypatch, dtype, noise, gain):
    rng = np.random.default_rng(0)

    def rounded(_, values):
        return values + noise * np.abs(values).max() * rng.uniform(-1, 1, values.shape)

    changed = traces(monkeypatch, rounded, dtype=dtype, blocks=30, gain=gain)
    assert compare_layers(*changed).passed
    assert not compare_layers(*changed, Tolerance(1e-4, 1e-4)).passed


def test_nan_is_a_fault(monkeypatch):
    comparison = compare_layers(*traces(monkeypatch, one_value_off("conv_2", np.nan)))
    assert comparison.json()["passed"] is False
    assert comparison.first_bad == "conv_2"


def test_a_fault_in_a_layer_that_was_fused_away_shows_in_the_next(monkeypatch):
    graph, actual, expected = traces(monkeypatch, one_value_off("conv_3", 0.5))
    del actual["conv_3"]
    comparison = compare_layers(graph, actual, expected)
    assert (comparison.first_bad, comparison.not_compared) == ("conv_4", ["conv_3"])


def test_runs_that_cannot_be_compared_are_refused(monkeypatch):
    graph, actual, expected = traces(monkeypatch, lambda _, values: values)
    with pytest.raises(InputError, match="no layer in common"):
        compare_layers(graph, actual, {"other": expected["conv"]})
    with pytest.raises(InputError, match=r"'conv' is float32 .* but float16"):
        compare_layers(graph, actual, {"conv": expected["conv"].astype(np.float16)})


def test_layer_names_stay_out_of_paths_and_come_back_whole(tmp_path, capsys):
    graph, feed = residual_network()
    names = ["../../up", "/absolute", "a/b", "a_b", "..", "x" * 500, "é\0\n"]
    layers = {name: np.full(3, index) for index, name in enumerate(names)}
    folder = tmp_path / "deep" / "dump"
    write_layers(folder, graph, feed, layers)
    assert {path.parent for path in tmp_path.rglob("*.npy")} == {folder}
    dump = read_layers(folder)
    assert {name: values[0] for name, values in dump.layers.items()} == {
        name: index for index, name in enumerate(names)
    }
    dump.warn_if_foreign(graph, feed)
    assert not capsys.readouterr().err
    dump.warn_if_foreign(residual_network(blocks=1)[0], [feed[0] + 1])
    warnings = capsys.readouterr().err
    assert "other weights" in warnings and "another input" in warnings


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 1', '"version": 2', "version is 2"),
        ('"layers"', '"rows"', "no index of layers"),
        ("0000_a.npy", "../0000_a.npy", "no .npy file of that folder"),
        ("0000_a.npy", "absent.npy", "Cannot read .*absent.npy"),
        ("{", "[", "no index of layers"),
    ],
)
def test_a_damaged_dump_is_bad_input(tmp_path, old, new, complaint):
    write_layers(tmp_path, *residual_network(), {"a": np.zeros(2)})
    index = tmp_path / "layers.json"
    index.write_text(index.read_text().replace(old, new))
    with pytest.raises(InputError, match=complaint):
        read_layers(tmp_path)


def test_default_tolerances_follow_the_type():
    def tolerance(dtype, expected):
        graph = Graph()
        codes = None if np.dtype(dtype).kind == "f" else Quantization.per_tensor(0.5)
        narrow = graph.add(ops.Reshape((2,)), graph.add_input("x", (1, 2), dtype, codes))
        widen = expected.dtype == np.float32 and dtype != "float32"
        output = graph.add(ops.Convert(), narrow, dtype=np.float32) if widen else narrow
        return default_tolerance(graph, output, expected)

    real = np.array([-10, np.inf], np.float32)
    assert tolerance("float32", real) == (1e-4, 1e-4)
    assert tolerance("float16", real) == pytest.approx((0.2, 0.02))
    assert tolerance("int8", np.zeros(2, np.int8)) == (3, 0)
    assert tolerance("uint8", real) == (1.75, 0)


def test_the_output_error_is_the_worst_and_keeps_nan():
    graph = Graph()
    graph.outputs = [graph.add_input(name, (2,)) for name in "ab"]
    good = np.array([3.0, 4.0])
    assert output_error(graph, [good, good + np.array([0, 1])], [good, good]) == pytest.approx(0.2)
    assert np.isnan(output_error(graph, [good, good * np.nan], [good, good]))


def test_a_softmax_that_is_sure_of_one_class_still_shows_an_error():
    graph = Graph()
    graph.outputs = [graph.add(ops.Softmax(), graph.add_input("x", (1, 3)))]
    sure, other = np.float32([[1, 1e-9, 0]]), np.float32([[1, 2e-9, 0]])
    assert output_error(graph, [sure], [sure]) == 0
    assert output_error(graph, [other], [sure]) > 1e-3


def dequantised_parts(change):
    """Codes, their real values, a quiet part of those and its square; and two runs' layers."""
    graph = Graph()
    x = graph.add_input("x", (1, 16), np.int8, Quantization.per_tensor(0.5))
    real = graph.add(ops.Convert(), graph.add(ops.RELU, x, name="codes"), dtype=np.float32)
    part = graph.add(ops.Slice((0, 0), (1, 8)), real, name="part")
    graph.outputs = [graph.add(ops.Eltwise("add"), part, part, name="sum")]
    session, codes = Session(graph, "ref"), np.int8([[2] * 8 + [100] * 8])
    return session.graph, session.trace(codes + change), session.trace(codes)


def test_a_copy_is_not_blamed_for_its_inputs_error():
    step = np.eye(1, 16, dtype=np.int8)
    graph, actual, expected = dequantised_parts(step)
    assert compare_layers(graph, actual, expected).passed
    actual["part"] = actual["part"] + 0.5
    assert compare_layers(graph, actual, expected).first_bad == "part"
    layers = compare_layers(*dequantised_parts(9 * step)).layers
    assert {layer.name: layer.passed for layer in layers}.items() >= {
        ("codes", False),
        ("part", True),
    }


def test_scores_cannot_hide_beside_boxes_in_an_output_layer():
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (1, 50, 5), np.float16), name="y")]
    right = np.random.default_rng(0).uniform(0, [640] * 4 + [1], (1, 50, 5)).astype(np.float16)
    wrong = right * np.float16([1, 1, 1, 1, 0])
    assert compare_layers(graph, {"y": wrong}, {"y": right}).first_bad == "y"


def test_detections_may_change_places_and_differ_at_the_cut():
    rows = np.zeros((1, 5, 7), np.float32)
    rows[0, :3, 1:] = [1, 0.9, 0, 0, 0.5, 0.5], [1, 0.9, 0.5, 0.5, 1, 1], [2, 0.251, 0, 0, 1, 1]

    def agrees(order, cleared=()):
        other = rows[:, order]
        other[0, list(cleared)] = 0
        return np.array_equal(in_order_of(rows, other, 0.25, 0.01), rows)

    assert agrees([1, 0, 2, 3, 4]) and agrees([1, 0, 2, 3, 4], [2])
    assert not agrees([1, 0, 2, 3, 4], [0]) and not agrees([0, 0, 2, 3, 4])
    assert not agrees([0, 1, 2, 1, 4])


@pytest.mark.parametrize(
    "squeeze",
    [ops.Activation("logistic"), ops.Activation("tanh", 1, 1), ops.Activation("clamp", 1)],
)
def test_a_fused_activation_that_squeezes_large_sums_keeps_their_error(squeeze):
    graph = Graph()
    large = graph.add(ops.RELU, graph.add_input("x", (1, 2)), name="large")
    weights = Tensor.of("weights", np.float32([[1, -1]]))
    bias = Tensor.of("bias", np.float32([0]))
    graph.outputs = [
        graph.add(ops.Dense(activation=squeeze), large, weights, bias, name="squeezed")
    ]
    session = Session(graph, "ref")
    expected = session.trace(np.float32([[4000.5, 4000]]))
    rounded = session.trace(np.float32([[4000.502, 4000]]))
    assert compare_layers(session.graph, rounded, expected).passed
    rounded["squeezed"] = rounded["squeezed"] + np.float32(0.01)
    assert compare_layers(session.graph, rounded, expected).first_bad == "squeezed"
