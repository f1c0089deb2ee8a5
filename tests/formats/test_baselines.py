"""Given a file of its own format, `cpu` or `litert` runs that file and not our reading of it."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import graph_examples
from graph_examples.cli import main
from graph_examples.formats.onnx.read import elementwise, importer
from graph_examples.formats.tflite import read as tflite
from graph_examples.graph import Quantization, Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError
from tests.formats import operators
from tests.onnx_format.models import Sketch, assert_close, read, run_in_runtime

FAULTS = Path(__file__).parents[1] / "faults"


def network(folder):
    s = Sketch()
    model = s.model(s.Tanh(s.Relu(s.image(1, 16, 6, 6))))
    model.graph.node[0].name = "conv"
    return read(model, folder), s.feed, run_in_runtime(model, s.feed)


def test_cpu_does_not_share_a_fault_of_the_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(importer.CONVERTERS, "Tanh", elementwise.CONVERTERS["Sigmoid"])
    _, feed, expected = network(tmp_path)
    model = graph_examples.load(tmp_path / "model.onnx")
    with graph_examples.prepare(model, "cpu") as session:
        assert_close(session.run(*feed), expected)
    with graph_examples.prepare(model, "ref") as session:
        assert not np.allclose(session.run(*feed), expected, atol=0.1)


def test_litert_does_not_share_a_fault_of_the_reader(tmp_path, monkeypatch):
    monkeypatch.setitem(tflite.TRANSLATIONS, "TANH", tflite.TRANSLATIONS["LOGISTIC"])
    content, (x,) = operators.build(operators.unary("TANH"), "float32")
    (tmp_path / "m.tflite").write_bytes(content)
    with graph_examples.prepare(graph_examples.load(tmp_path / "m.tflite"), "litert") as session:
        np.testing.assert_allclose(session.run(x)[0], np.tanh(x), atol=1e-5)


def test_a_file_has_a_profile_and_a_trace(tmp_path):
    graph, feed, expected = network(tmp_path)
    with Session(graph, "cpu") as session:
        rows = {row.name: row for row in session.profile(*feed)}
        assert session.runs_file and rows["conv"].flops == graph.flops
        assert list(session.trace(*feed)) == [node.name for node in session.graph.nodes]
    with Session(graph, "cpu", op_targets={"conv": "neon"}) as session:
        assert not session.runs_file and set(session.devices) == {"cpu", "neon"}
        assert_close(session.run(*feed), expected)


def test_a_converted_model_is_not_the_file(tmp_path):
    network(tmp_path)
    model = graph_examples.load(tmp_path / "model.onnx", data_type="F16")
    with graph_examples.prepare(model, "cpu") as session:
        assert not session.runs_file


def test_a_file_that_has_changed_is_not_run_in_the_models_place(tmp_path, capsys):
    graph, feed, expected = network(tmp_path)
    s = Sketch()
    read(s.model(s.Neg(s.input(1, 16, 6, 6))), tmp_path)
    with pytest.raises(TargetError, match="has changed"):
        Session(graph, "cpu", fallback=False)
    with Session(graph, "cpu") as session:
        assert_close(session.run(*feed), expected)
    assert "our translation" in capsys.readouterr().err


@pytest.mark.slow
def test_dynamic_range_weights_run_as_litert_runs_them_and_fail_nothing(tmp_path):
    def case(m):  # One large input leaves the rest few of the 8 bits, and has no weight.
        codes = m.rng.integers(-127, 128, (8, 64)).astype(np.int8)
        codes[:, 0] = 0
        m.op("FULLY_CONNECTED", m.input(1, 64), Tensor.of("w", codes, Quantization((0.01,))), None)

    content, (x,) = operators.build(case, "float32")
    x[0, 0], path = 500, tmp_path / "m.tflite"
    path.write_bytes(content)
    plain = Interpreter(model_content=content)
    plain.allocate_tensors()
    plain.set_tensor(plain.get_input_details()[0]["index"], x)
    plain.invoke()
    expected = plain.get_tensor(plain.get_output_details()[0]["index"])
    model = graph_examples.load(path)
    for target in ("neon", "litert"):
        with graph_examples.prepare(model, target) as session:
            np.testing.assert_allclose(session.run(x)[0], expected, rtol=1e-5)
    np.save(tmp_path / "x.npy", x)
    for target in ("neon", "litert"):
        assert main(["run", str(path), f"--input={tmp_path}/x.npy", f"--target={target}"]) == 0
    assert main(["benchmark", str(path), "--targets=neon,litert", "--iterations=1"]) == 0


@pytest.mark.parametrize("target", ["neon", "cpu"])
def test_a_weight_that_nothing_reads_is_no_fault(target):
    name = FAULTS / "unused_weight"
    data = [f"--input={name}.in.npz", f"--reference={name}.expected.npz"]
    assert main(["run", f"{name}.onnx", *data, f"--target={target}"]) == 0
