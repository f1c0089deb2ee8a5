"""The litert target: a baseline for any graph, and the fallback for a TFLite file."""

import json

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from graph_examples.backends.ref import RefProgram
from graph_examples.cli import main
from graph_examples.formats import read_model, write_model
from graph_examples.graph import Quantization, Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError, TargetError
from tests.backends import cases
from tests.formats import operators
from tests.formats.oracles import assert_close, run_litert

CASES = cases.ANY_TYPE | cases.FLOAT_ONLY


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in CASES]
    + [(name, dtype) for name in cases.ANY_TYPE for dtype in ("float16", "int8")],
)
def test_operator(name, dtype):
    graph, feed = cases.build(CASES[name], dtype)
    with Session(graph, "litert", fallback=False) as session:
        actual = session.run(*feed)
    assert [array.dtype for array in actual] == [tensor.dtype for tensor in graph.outputs]
    assert_close(actual, RefProgram(graph).run(feed), steps=2)  # XNNPACK requantises in floats.


def test_trace_and_profile_cover_the_layers():
    graph, feed = cases.build(cases.residual_block, "float32")
    with Session(graph, "litert", fallback=False) as session:
        expected = dict(RefProgram(session.graph).trace(feed))
        traced, (row,) = session.trace(*feed), session.profile(*feed)
    assert list(traced) == list(expected) and row.target == "litert"
    assert_close(traced.values(), expected.values())


def saved(folder, case, dtype="float32", edit=lambda model: None):
    content, feed = operators.edited(case, dtype, edit)
    (folder / "model.tflite").write_bytes(content)
    return folder / "model.tflite", feed


def foreign(m):
    m.op("ATAN2", m.op("RELU", m.op("ATAN2", x := m.input(2, 3), x)), m.op("BITCAST", x))


def test_only_the_operators_that_we_lack_go_to_litert(tmp_path, capsys):
    path, feed = saved(tmp_path, foreign)
    graph = read_model(path, {None: (2, 3)})
    with Session(graph) as session:
        assert (session.target, session.fallback_operators) == ("neon", ["ATAN2", "BITCAST"])
        assert [*session.placement.values()] == ["litert", "neon", "litert", "litert"]
        assert_close(session.run(*feed), run_litert(path.read_bytes(), feed))
    assert "(ATAN2), so litert takes over" in capsys.readouterr().err
    with pytest.raises(TargetError, match=r"ATAN2.*BITCAST.*choose target litert"):
        Session(graph, "cpu", fallback=False)
    with pytest.raises(InputError, match="cannot be exported"):
        write_model(graph, tmp_path / "again.onnx")


def test_int16_goes_to_litert_at_any_input_shape(tmp_path):
    def case(m):
        x = m.graph.add_input("x", (1, 4), np.int16, Quantization((0.5,)))
        m.op("RELU", x, like=x)

    graph = read_model(saved(tmp_path, case)[0], {"x": (2, 1)})
    assert (graph.outputs[0].shape, graph.outputs[0].scale) == ((2, 1), 0.5)
    with Session(graph) as session:
        assert session.run(np.int16([[-9], [900]]))[0].tolist() == [[0], [900]]
        assert session.fallback_operators == ["int16 input"]


def test_a_custom_operator_that_litert_lacks_is_an_error(tmp_path):
    path, _ = saved(tmp_path, operators.unary("SIN"), edit=operators.as_custom("Mine"))
    with pytest.raises(InputError, match=r"custom Mine.*LiteRT refuses it too: .*Mine"):
        read_model(path)


def test_a_model_with_variables_streams_and_is_judged_by_its_first_run(tmp_path, capsys):
    def case(m):
        state = Tensor("state", (1, 3), m.dtype)
        m.op("RNN", m.input(1, 2), m.constant(3, 2), m.constant(3, 3), m.constant(3), state)

    def edit(model):
        main = model.subgraphs[0]
        (operator,) = main.operators
        main.tensors[operator.inputs[4]].isVariable = True
        operator.builtinOptionsType = schema.BuiltinOptions.RNNOptions
        operator.builtinOptions = schema.RNNOptionsT()

    path, (x,) = saved(tmp_path, case, edit=edit)
    plain, expected = Interpreter(str(path)), []
    plain.allocate_tensors()
    for _ in range(2):
        plain.set_tensor(plain.get_input_details()[0]["index"], x)
        plain.invoke()
        expected.append(plain.get_tensor(plain.get_output_details()[0]["index"]))
    assert not np.allclose(*expected)
    with Session(read_model(path), "litert") as session:
        assert_close([session.run(x)[0] for _ in range(2)], expected)

    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", expected[0])
    flags = [f"--input={tmp_path}/x.npy", f"--reference={tmp_path}/y.npy", "--iterations=2"]
    assert main(["run", str(path), *flags, "--json=-"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["target"], result["fallback_operators"]) == ("litert", ["RNN"])
