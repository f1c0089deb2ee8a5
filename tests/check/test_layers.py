import numpy as np
import pytest

from graph_examples import compare_layers, dump_layers
from graph_examples.check import Arithmetic
from graph_examples.check.layer_files import read_layers, write_layers
from graph_examples.check.layers import compare_traces
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.measure.small import disturb, residual_network


def traces(monkeypatch, change, **network):
    graph, feed = residual_network(**network)
    session = Session(graph, "ref")
    expected = session.trace(*feed)
    disturb(monkeypatch, change)
    return session.graph, feed, session.trace(*feed), expected, Arithmetic()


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
    comparison = compare_traces(*traces(monkeypatch, one_value_off(layer, 1e-3), gain=gain))
    assert comparison.first_bad == layer
    assert comparison.format().endswith(f"First layer out of tolerance: {layer}")


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8"])
def test_a_fault_is_named_in_narrow_types(monkeypatch, dtype):
    changed = traces(monkeypatch, one_value_off("conv_3", 0.1), dtype=dtype)
    assert compare_traces(*changed).first_bad == "conv_3"


@pytest.mark.parametrize(
    ("dtype", "noise", "gain"), [("float32", 1e-5, 1e4), ("float16", 1e-3, 1)], ids=["F32", "F16"]
)
def test_rounding_that_piles_up_over_sixty_layers_is_no_fault(monkeypatch, dtype, noise, gain):
    rng = np.random.default_rng(0)

    def rounded(_, values):
        return values * (1 + noise * rng.uniform(-1, 1, values.shape))

    changed = traces(monkeypatch, rounded, dtype=dtype, blocks=30, gain=gain)
    assert compare_traces(*changed).passed
    assert not compare_traces(*changed, (1e-4, 1e-4)).passed


def test_only_the_layer_at_fault_is_out(monkeypatch):
    layers = compare_traces(*traces(monkeypatch, one_value_off("conv_2", 0.5))).layers
    assert [layer.name for layer in layers if not layer.passed] == ["conv_2"]


def test_nan_is_a_fault(monkeypatch):
    comparison = compare_traces(*traces(monkeypatch, one_value_off("conv_2", np.nan)))
    assert comparison.json()["passed"] is False
    assert comparison.first_bad == "conv_2"


def test_a_fault_in_a_layer_that_was_fused_away_shows_in_the_next(monkeypatch):
    graph, feed, actual, expected, own = traces(monkeypatch, one_value_off("conv_3", 0.5))
    del actual["conv_3"]
    comparison = compare_traces(graph, feed, actual, expected, own)
    assert (comparison.first_bad, comparison.not_compared) == ("conv_4", ["conv_3"])


def test_runs_that_cannot_be_compared_are_refused(monkeypatch):
    graph, feed, actual, expected, own = traces(monkeypatch, lambda _, values: values)
    with pytest.raises(InputError, match="no layer in common"):
        compare_traces(graph, feed, actual, {"other": expected["conv"]}, own)
    with pytest.raises(InputError, match=r"'conv' is float32 .* but float16"):
        compare_traces(graph, feed, actual, {"conv": expected["conv"].astype(np.float16)}, own)


def test_layer_names_stay_out_of_paths_and_come_back_whole(tmp_path):
    graph, feed = residual_network()
    names = ["../../up", "/absolute", "a/b", "a_b", "..", "x" * 500, "é\0\n"]
    layers = {name: np.full(3, index) for index, name in enumerate(names)}
    folder = tmp_path / "deep" / "dump"
    write_layers(folder, graph, feed, layers, Arithmetic())
    assert {path.parent for path in tmp_path.rglob("*.npy")} == {folder}
    dump = read_layers(folder)
    assert {name: values[0] for name, values in dump.layers.items()} == {
        name: index for index, name in enumerate(names)
    }


def test_a_folder_of_another_input_or_model_is_bad_input(tmp_path):
    graph, (x,) = residual_network()
    session = Session(graph, "ref")
    dump_layers(session, tmp_path, x)
    assert compare_layers(session, tmp_path, x).passed
    with pytest.raises(InputError, match="another input"):
        compare_layers(session, tmp_path, x + 1)
    with pytest.raises(InputError, match="other weights"):
        last = graph.nodes[-1]
        doubled = Tensor.of("doubled", 2 * last.operand("weights").values())
        other = graph.with_nodes([*graph.nodes[:-1], last.with_operands(weights=doubled)])
        compare_layers(Session(other, "ref"), tmp_path, x)


def test_a_session_that_is_compared_with_itself_proves_nothing():
    graph, feed = residual_network()
    assert compare_layers(Session(graph, "ref"), Session(graph, "ref"), *feed).weak
    assert not compare_layers(Session(graph, "ref"), Session(graph, "cpu"), *feed).weak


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
    write_layers(tmp_path, *residual_network(), {"a": np.zeros(2)}, Arithmetic())
    index = tmp_path / "layers.json"
    index.write_text(index.read_text().replace(old, new))
    with pytest.raises(InputError, match=complaint):
        read_layers(tmp_path)


def test_integer_layers_must_give_the_same_bits(monkeypatch):
    def one_step_off(node, values):
        return values ^ np.eye(1, values.size, dtype=values.dtype).reshape(values.shape)

    assert compare_traces(*traces(monkeypatch, one_step_off, dtype="int8")).first_bad == "conv"


def test_scores_cannot_hide_beside_boxes():
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (1, 50, 5), np.float16), name="y")]
    right = np.random.default_rng(0).uniform(0, [640] * 4 + [1], (1, 50, 5)).astype(np.float16)
    wrong = right * np.float16([1, 1, 1, 1, 0])
    assert compare_traces(graph, [right], {"y": wrong}, {"y": right}, Arithmetic()).first_bad == "y"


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
    session, x = Session(graph, "ref"), np.float32([[400.5, 400]])
    expected, rounded = session.trace(x), session.trace(np.float32([[400.5002, 400]]))
    assert compare_traces(session.graph, [x], rounded, expected, Arithmetic()).passed
    rounded["squeezed"] = rounded["squeezed"] + np.float32(0.01)
    assert compare_traces(session.graph, [x], rounded, expected, Arithmetic()).first_bad


def test_the_other_side_is_held_to_the_same_bits(monkeypatch):
    def one_step_off(node, values):
        return values ^ np.eye(1, values.size, dtype=values.dtype).reshape(values.shape)

    graph, feed, wrong, right, own = traces(monkeypatch, one_step_off, dtype="int8")
    assert compare_traces(graph, feed, right, wrong, own).first_bad == "conv"


def test_a_nan_that_the_layer_should_give_is_no_fault_of_the_target():
    graph = Graph()
    graph.outputs = [graph.add(ops.Activation("log"), graph.add_input("x", (3,)))]
    x = np.float32([-1, 1, 2])
    assert compare_layers(Session(graph, "cpu"), Session(graph, "ref"), x).passed
