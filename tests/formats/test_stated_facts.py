"""What a TFLite file states about its sizes, layouts, signatures and scales is what runs."""

import json
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from graph_examples.cli import main
from graph_examples.formats import read_model
from graph_examples.formats.tflite.read import from_tflite, read_tflite
from graph_examples.formats.tflite.subgraph import VALID, Operator, Subgraph
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.graph import Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.formats.operators import ints
from tests.formats.oracles import run_litert

FAULTS = Path(__file__).parents[1] / "faults"
FLOAT = np.dtype(np.float32)


@pytest.fixture(params=["neon", "cl", "litert"])
def target(request):
    if request.param == "cl":
        require_opencl()
    return request.param


def edited(content, edit):
    model = schema.ModelT.InitFromPackedBuf(content)
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def fault(name, edit):
    return edited((FAULTS / f"{name}.tflite").read_bytes(), edit)


@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("open_size_same.tflite", ["--input-shape=1,10,14,3"]),
        ("open_size_valid.tflite", ["--input-shape=1,10,14,3"]),
        ("planar_masks.tflite", []),
        ("two_signatures.tflite", ["--signature=decode"]),
        ("per_axis.tflite", []),
    ],
)
def test_the_command_line_gives_literts_values_with_no_fallback(file, flags, target):
    path = FAULTS / file
    data = [
        f"--input={path.with_suffix('.in.npz')}",
        f"--reference={path.with_suffix('.expected.npz')}",
    ]
    assert main(["run", str(path), *data, *flags, f"--target={target}", "--no-fallback"]) == 0


def test_an_open_size_is_that_of_the_picture_or_is_asked_for(capsys):
    picture = [f"--image={FAULTS}/open_size_same.ppm", "--deviation=255"]
    reference = f"--reference={FAULTS}/open_size_same.expected.npz"
    assert main(["run", f"{FAULTS}/open_size_same.tflite", *picture, reference]) == 0
    assert main(["run", f"{FAULTS}/open_size_same.tflite"]) == 2
    assert "--input-shape=1,SIZE,SIZE,3" in capsys.readouterr().err


def adding(*tensors):
    """A model that adds its inputs, each given as its stored shape and its shape signature."""
    inputs = [Tensor(f"x{place}", shape, FLOAT) for place, (shape, _) in enumerate(tensors)]
    y = Tensor("y", (), FLOAT)

    def open_axes(model):
        for tensor, (_, signature) in zip(model.subgraphs[0].tensors, tensors, strict=False):
            tensor.shapeSignature = signature

    operator = Operator("ADD", (inputs[0], inputs[-1]), (y,))
    return edited(encode(Subgraph(inputs, [operator], [y])), open_axes)


def test_an_open_batch_is_one_and_a_stored_size_is_believed():
    assert from_tflite(adding(((1, 4), [-1, 4])), "m").inputs[0].shape == (1, 4)
    assert from_tflite(adding(((1, 4), [1, -1])), "m").inputs[0].shape == (1, 4)
    assert from_tflite(adding(((1, 4), [-1, 4])), "m", {None: (3, 4)}).outputs[0].shape == (3, 4)


def test_a_lone_open_axis_and_the_batch_of_a_second_input_are_not_guessed():
    with pytest.raises(InputError, match="--input-shape=SIZE"):
        from_tflite(adding(((1,), [-1])), "waveform")
    with pytest.raises(InputError, match="--input-shape=x1:SIZE,4"):
        from_tflite(adding(((1, 4), [-1, 4]), ((1, 4), [-1, 4])), "m", {"x0": (3, 4)})


def test_planar_masks_are_classes_and_not_columns(capsys, target):
    flags = [f"--image={FAULTS}/planar_masks.ppm", "--deviation=255", "--task=segment"]
    path = f"{FAULTS}/planar_masks.tflite"
    assert main(["run", path, *flags, f"--target={target}", "--json=-"]) == 0
    segments = json.loads(capsys.readouterr().out)["segments"]
    classes = np.load(FAULTS / "planar_masks.expected.npz")["arr_0"].argmax(1)
    shares = {label: np.mean(classes == label) for label in np.unique(classes)}
    assert {row["id"]: row["share"] for row in segments} == pytest.approx(shares)


POOL = {"Padding": VALID, "StrideH": 1, "StrideW": 1, "FilterHeight": 1, "FilterWidth": 1}
PLANAR, PACKED, SINGLE = (1, 3, 4, 5), (1, 4, 5, 3), (1, 4, 5, 1)
TO_PACKED, TO_PLANAR = ("TRANSPOSE", PACKED, 0, 2, 3, 1), ("TRANSPOSE", PLANAR, 0, 3, 1, 2)
CHAINS = {
    "plain": (PACKED, [("MAX_POOL_2D", PACKED)], ["NHWC", "NHWC"]),
    "output alone": (PACKED, [("MAX_POOL_2D", PACKED), TO_PLANAR], ["NHWC", "NCHW"]),
    "past other layers": (
        PLANAR,
        [("ABS", PLANAR), TO_PACKED, ("MAX_POOL_2D", PACKED), TO_PLANAR, ("ABS", PLANAR)],
        ["NCHW", "NCHW"],
    ),
    "there and back": (PACKED, [TO_PLANAR, TO_PACKED, ("MAX_POOL_2D", PACKED)], ["NHWC", "NHWC"]),
    "one channel": (
        (1, 1, 4, 5),
        [
            ("RESHAPE", SINGLE, *SINGLE),
            ("MAX_POOL_2D", SINGLE),
            ("RESHAPE", (1, 1, 4, 5), 1, 1, 4, 5),
        ],
        ["NCHW", "NCHW"],
    ),
    "whole on litert": (
        PLANAR,
        [TO_PACKED, ("MAX_POOL_2D", PACKED), ("ATAN2", PACKED), TO_PLANAR],
        ["NCHW", "NCHW"],
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_the_way_to_an_image_operator_gives_the_layout(name):
    shape, chain, layouts = CHAINS[name]
    tensors, operators = [Tensor("x", shape, FLOAT)], []
    for operator, shape, *numbers in chain:
        inputs = [tensors[-1], ints(*numbers)] if numbers else [tensors[-1]]
        tensors.append(Tensor("y", shape, FLOAT))
        options = POOL if operator == "MAX_POOL_2D" else {}
        inputs = inputs * 2 if operator == "ATAN2" else inputs
        operators.append(Operator(operator, tuple(inputs), (tensors[-1],), options))
    graph = read_tflite(encode(Subgraph(tensors[:1], operators, tensors[-1:])), "m")
    assert [graph.inputs[0].layout, graph.outputs[0].layout] == layouts


def test_each_signature_runs_under_its_own_names(target):
    path, x = FAULTS / "two_signatures.tflite", np.load(FAULTS / "two_signatures.in.npz")["arr_0"]
    results = []
    for name in ("decode", "encode"):
        results.append(Interpreter(str(path)).get_signature_runner(name)(x=x)["y"])
        with Session(read_model(path, signature=name), target, fallback=False) as session:
            np.testing.assert_allclose(session.run({"x": x})[0], results[-1], atol=1e-5)
    assert not np.allclose(*results)


def test_a_later_signature_leaves_an_operator_to_litert():
    def add_foreign_operator(model):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.deprecatedBuiltinCode = schema.BuiltinOperator.ATAN2, 127
        operator.opcodeIndex = len(model.operatorCodes)
        operator.inputs, operator.outputs = [3, 3], [4]
        graph = model.subgraphs[1]
        model.operatorCodes.append(code)
        graph.operators.append(operator)
        graph.tensors.append(graph.tensors[3])
        graph.outputs, model.signatureDefs[1].outputs[0].tensorIndex = [4], 4

    content, x = fault("two_signatures", add_foreign_operator), np.ones((1, 6), np.float32)
    expected = Interpreter(model_content=content).get_signature_runner("encode")(x=x)["y"]
    with Session(read_tflite(content, "m", signature="encode"), "neon") as session:
        assert (session.target, session.fallback_operators) == ("neon", ["ATAN2"])
        np.testing.assert_allclose(session.run(x)[0], expected, rtol=1e-6)


def test_serving_default_is_the_default():
    def rename(model):
        model.signatureDefs[1].signatureKey = "serving_default"

    file = from_tflite(fault("two_signatures", rename), "m").file
    assert (file.signature, file.subgraph) == ("serving_default", 1)


@pytest.mark.parametrize("flags", [[], ["--signature=other"]])
def test_a_signature_that_is_not_certain_is_asked_for(flags, capsys):
    assert main(["run", f"{FAULTS}/two_signatures.tflite", *flags]) == 2
    error = " ".join(capsys.readouterr().err.split())
    assert "--signature" in error and "decode, encode" in error


@pytest.mark.parametrize(("flags", "shown"), [([], "decode"), (["--signature=encode"], "encode")])
def test_inspect_names_every_signature(flags, shown, capsys):
    assert main(["inspect", f"{FAULTS}/two_signatures.tflite", *flags, "--json=-"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["signatures"], facts["signature"]) == (["decode", "encode"], shown)


@pytest.mark.parametrize("gives_codes", [False, True])
def test_each_channel_has_its_scale_and_zero_point(gives_codes, target):
    def edit(model):
        graph = model.subgraphs[0]
        graph.tensors[1].quantization.scale = [0.5, 0.25, 2.0, 0.125]
        graph.tensors[1].quantization.zeroPoint = [3, -7, 0, 100]
        graph.outputs = [1 if gives_codes else 2]

    content, x = fault("per_axis", edit), np.float32([[-0.25, 0.625, -999, 9]])  # Ties and limits.
    with Session(from_tflite(content, "m"), target, fallback=False) as session:
        np.testing.assert_array_equal(session.run(x)[0], run_litert(content, [x])[0], strict=True)
