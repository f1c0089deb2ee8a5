"""Files with one unusual operator each run on our kernels, and only what we lack runs elsewhere."""

from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.cli import main
from graph_examples.formats import read_model, write_model
from graph_examples.formats.tflite.read import from_tflite, read_tflite
from graph_examples.formats.tflite.subgraph import Operator
from graph_examples.graph import Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.formats import operators
from tests.formats.oracles import assert_close, run_litert

FAULTS = Path(__file__).parents[1] / "faults"
OURS = [
    "top_k.tflite",
    "spectrum.tflite",
    "composite.tflite",
    "two_classes_a_box.tflite",
    "old_comparison.onnx",
    "suppressing_tail.onnx",
    "grid_sample.onnx",
]


def flags_for(name, reference=True):
    path = FAULTS / name
    flags = [str(path), f"--input={path.with_suffix('.in.npz')}"]
    return [*flags, f"--reference={path.with_suffix('.expected.npz')}"] if reference else flags


def typed(dtype):
    return Tensor("", (), np.dtype(dtype))


@pytest.mark.parametrize("target", ["neon", "cl"])
@pytest.mark.parametrize("name", OURS)
def test_a_file_runs_wholly_on_our_kernels(name, target):
    if target == "cl":
        require_opencl()
    assert main(["run", *flags_for(name), f"--target={target}", "--no-fallback"]) == 0


@pytest.mark.parametrize("narrow", ["F16", "QASYMM8_SIGNED"])
@pytest.mark.parametrize("name", OURS)
@pytest.mark.slow
def test_a_narrow_type_leaves_it_sound(name, narrow):
    flags = [f"--type={narrow}", "--no-fallback", "--compare-with=ref"]
    assert main(["run", *flags_for(name, reference=False), *flags]) == 0


@pytest.mark.parametrize("name", OURS)
def test_its_export_gives_the_same_in_onnx_runtime(name, tmp_path):
    write_model(read_model(FAULTS / name), tmp_path / "again.onnx")
    with Session(read_model(tmp_path / "again.onnx"), "cpu") as session:
        assert session.runs_file
        actual = session.run(*np.load((FAULTS / name).with_suffix(".in.npz")).values())
    assert_close(actual, [*np.load((FAULTS / name).with_suffix(".expected.npz")).values()])


def test_a_list_that_is_trimmed_is_not_exported_with_its_empty_rows(tmp_path):
    with pytest.raises(InputError, match="depends on the data"):
        write_model(read_model(FAULTS / "suppressing_tail.onnx"), tmp_path / "again.tflite")


@pytest.mark.parametrize("target", ["neon", "cl"])
def test_a_node_that_we_lack_is_named_and_matches(target, capsys):
    if target == "cl":
        require_opencl()
    assert main(["run", *flags_for("conv_3d.tflite"), f"--target={target}"]) == 0
    assert "(CONV_3D), so litert takes over" in capsys.readouterr().err


def placed(content, feed, shapes=None):
    """Check a model against LiteRT, and give its targets in order and the operators at fault."""
    with Session(read_tflite(content, "model", shapes), "neon") as session:
        for scale in 1, -1:
            given = [scale * x for x in feed]
            assert_close(session.run(*given), run_litert(content, given))
        targets = [target for target, _ in groupby(session.placement.values())]
        return targets, session.fallback_operators


def test_layers_on_both_sides_of_a_foreign_node_stay_with_us():
    def case(m):
        x = m.op("TANH", m.input(2, 3))
        m.op("MUL", m.op("ATAN2", x, m.op("ABS", m.constant(2, 3))), x)

    assert placed(*operators.build(case, "float32")) == (["neon", "litert", "neon"], ["ATAN2"])


def test_a_tail_whose_shapes_depend_on_the_data_is_split_off():
    def case(m):
        x = m.op("TANH", m.input(7))
        is_large = m.op("GREATER", x, Tensor.of("zero", np.float32([0])), like=typed(bool))
        m.op("EXP", m.op("GATHER_ND", x, m.op("WHERE", is_large, like=typed("int64"))))

    assert placed(*operators.build(case, "float32")) == (["neon", "litert"], ["WHERE"])


def test_an_operator_that_we_have_in_another_form_says_why_it_falls_back(capsys):
    def case(m):
        m.op("RELU", m.op("POW", m.op("EXP", x := m.input(2, 3)), x))

    assert placed(*operators.build(case, "float32")) == (["neon", "litert", "neon"], ["POW"])
    assert "one constant exponent" in capsys.readouterr().err


def edited_composite(edit):
    model = schema.ModelT.InitFromPackedBuf((FAULTS / "composite.tflite").read_bytes())
    edit(model, model.subgraphs[1])
    return operators.packed(model), [*np.load(FAULTS / "composite.in.npz").values()]


def test_a_composite_whose_body_we_lack_goes_to_litert_alone():
    def edit(model, body):
        code = model.operatorCodes[body.operators[1].opcodeIndex]
        code.builtinCode, code.deprecatedBuiltinCode = schema.BuiltinOperator.ATAN2, 127

    assert placed(*edited_composite(edit)) == (["neon", "litert"], ["STABLEHLO_COMPOSITE"])


def test_a_composite_that_calls_itself_is_an_error():
    def edit(model, body):
        body.operators[0] = call = schema.OperatorT()
        vars(call).update(vars(model.subgraphs[0].operators[1]), inputs=[0], outputs=[1])

    with pytest.raises(InputError, match="nested too deeply"):
        read_tflite(edited_composite(edit)[0], "model")


def assert_as_litert(case, dtype, steps=0):
    content, feed = operators.build(case, dtype)
    with Session(from_tflite(content, "model"), "neon", fallback=False) as session:
        assert_close(session.run(*feed), run_litert(content, feed), steps)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
@given(rows=st.integers(1, 3), length=st.integers(1, 400), share=st.floats(0, 1))
def test_top_k(rows, length, share, dtype):
    def case(m):
        x, count = m.input(rows, length), operators.scalar(max(round(share * length), 1))
        outputs = Tensor("values", (), x.dtype, x.quantization), typed("int32")
        m.operators.append(Operator("TOPK_V2", (x, count), outputs))

    assert_as_litert(case, dtype)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@given(sizes=st.tuples(*[st.integers(1, 50)] * 3), activation=st.sampled_from([0, 1, 3]))
def test_a_dense_layer_with_computed_weights(sizes, activation, dtype):
    def case(m):
        rows, depth, columns = sizes
        x, weights = m.input(1, rows, depth), m.input(columns, depth)
        like = m.fixed(0.3, 100)
        m.op("FULLY_CONNECTED", x, weights, None, like=like, FusedActivationFunction=activation)

    assert_as_litert(case, dtype)


@pytest.mark.parametrize("result", ["COMPLEX_ABS", "REAL", "IMAG"])
@given(rows=st.integers(1, 4), samples=st.integers(2, 300), bits=st.integers(2, 9))
def test_a_real_fourier_transform(rows, samples, bits, result):
    def case(m):
        like = typed("complex64")
        y = m.op("RFFT2D", m.input(rows, 1, samples), operators.ints(1, 2**bits), like=like)
        m.op(result, m.op("RESHAPE", y, operators.ints(rows, -1), like=like))

    assert_as_litert(case, "float32")
