"""The TFLite reader does what LiteRT's reference kernels do, or refuses: it never guesses."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph import Quantization, Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.formats import operators
from tests.formats.operators import edited, ints, scalar
from tests.formats.oracles import assert_close, run_litert

TARGETS = ["ref", "neon", "cl"]
WINDOW = {"StrideH": 1, "StrideW": 1}


def assert_agrees(content, feed, target="ref"):
    if target == "cl":
        require_opencl()
    with Session(from_tflite(content, "model"), target, fallback=False) as session:
        assert_close(session.run(*feed), run_litert(content, feed))


def first_input(model, index=0):
    main = model.subgraphs[0]
    return main.tensors[main.operators[0].inputs[index]]


@pytest.mark.parametrize("cleared", ["builtinCode", "deprecatedBuiltinCode"])
@pytest.mark.parametrize("name", ["mul", "sub", "max_pool", "dense_rank_kept", "flatten_by_shape"])
def test_either_field_names_an_operator(name, cleared):
    def clear(model):
        for code in model.operatorCodes:
            setattr(code, cleared, 0)

    assert_agrees(*edited(operators.ALL[name], "float32", clear))


def weight_only(name, shape, x_shape, axis, kind, symmetric, **options):
    rng = np.random.default_rng(0)
    reach = 8 if kind == "INT4" else 128
    codes = rng.integers(-reach, reach, shape).astype(np.int8)

    def case(m):
        weights = m.op("DEQUANTIZE", Tensor.of("w", codes, Quantization((1.0,))))
        bias = [] if name == "MUL" else [m.constant(shape[3 if "DEPTH" in name else 0])]
        m.op(name, m.input(*x_shape), weights, *bias, **options)

    def edit(model):
        tensor = first_input(model)
        tensor.type, stored = getattr(schema.TensorType, kind), tensor.quantization
        stored.scale, stored.quantizedDimension = rng.uniform(0.01, 0.1, shape[axis]), axis
        stored.scale = stored.scale.astype(np.float32)
        stored.zeroPoint = rng.integers(0, 1 if symmetric else 7, shape[axis])
        if kind == "INT4":
            halves = np.pad(codes.reshape(-1), (0, codes.size % 2)).view(np.uint8) & 15
            model.buffers[tensor.buffer].data = halves[::2] | halves[1::2] << 4

    return edited(case, "float32", edit)


@pytest.mark.parametrize("target", TARGETS)
def test_weight_only_depthwise(target):
    layer = "DEPTHWISE_CONV_2D", (1, 3, 3, 4), (1, 6, 6, 4), 3
    assert_agrees(*weight_only(*layer, "INT8", True, DepthMultiplier=1, **WINDOW), target)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("kind", ["INT8", "UINT8", "INT4"])
@pytest.mark.parametrize(
    ("layer", "options"),
    [
        *((("CONV_2D", (3, 3, 3, 3), (1, 5, 5, 3), axis), WINDOW) for axis in range(4)),
        *((("FULLY_CONNECTED", (4, 4), (2, 4), axis), {}) for axis in range(2)),
        (("MUL", (2, 3, 5), (2, 3, 5), 1), {}),
    ],
)
def test_weight_only_along_any_axis(layer, options, kind, symmetric):
    assert_agrees(*weight_only(*layer, kind, symmetric, **options))


def concatenation(grids, axis):
    """Every code of each part. The last of the (scale, zero point) pairs is the output's."""
    *parts, out = (Tensor("", (), np.dtype(np.uint8), Quantization((s,), z)) for s, z in grids)

    def case(m):
        m.op("CONCATENATION", *(m.input(4, 8, 8, like=x) for x in parts), like=out, Axis=axis)

    codes = np.arange(256, dtype=np.uint8).reshape(4, 8, 8)
    return operators.build(case, "uint8")[0], [codes] * len(parts)


@pytest.mark.parametrize("target", TARGETS)
def test_uint8_concatenation_rescales_as_litert_does(target):
    # Round ratios put many results on a tie, where only LiteRT's own order of operations agrees.
    grids = [(0.0813, 158), (0.05, 3), (0.15, 131), (0.07, 77), (0.1, 180), (0.1, 9), (0.1, 180)]
    assert_agrees(*concatenation(grids, -1), target)


@pytest.mark.parametrize("seed", range(12))
def test_uint8_concatenation_on_any_axis_and_written_again(seed):
    rng = np.random.default_rng(seed)
    grids = [(rng.uniform(0.001, 0.5), rng.integers(256)) for _ in range(5)]
    content, feed = concatenation(grids, seed % 3)
    assert_agrees(content, feed)
    again = to_tflite(from_tflite(content, "model"))
    assert_close(run_litert(again, feed), run_litert(content, feed))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "case",
    [
        lambda m: m.op("RESHAPE", m.input(4, 60), ints(-1)),
        lambda m: m.op("TRANSPOSE", m.input(4, 60), ints(1, 0)),
        lambda m: m.op("SLICE", m.input(4, 60), ints(1, 0), ints(2, 50)),
        lambda m: m.op("PAD", m.input(4, 60), ints([1, 0], [2, 1])),
        lambda m: m.op("SPLIT", scalar(0), m.input(4, 60), count=2, NumSplits=2),
        lambda m: m.op("RESIZE_NEAREST_NEIGHBOR", m.input(1, 4, 4, 9), ints(8, 8)),
        lambda m: m.op("MAXIMUM", m.input(4, 60), m.input(4, 60)),
    ],
)
def test_moved_codes_are_not_rescaled(case, dtype):
    assert_agrees(*operators.build(case, dtype))


def test_shape_arithmetic_heeds_its_fused_activation():
    def case(m):
        sizes = m.op("ADD", ints(3, 1), ints(9, 1), like=ints(), FusedActivationFunction=3)
        m.op("RESHAPE", m.input(12), sizes)

    assert_agrees(*operators.build(case, "float32"))


def option(name, value):
    return lambda model: setattr(model.subgraphs[0].operators[0].builtinOptions, name, value)


def in_blocks(model):
    stored = first_input(model, 1).quantization
    stored.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    stored.details = schema.BlockwiseQuantizationT()


def without_scale(model):
    first_input(model).quantization = None


def off_centre_filters(model):
    stored = first_input(model, 1).quantization
    stored.zeroPoint = stored.zeroPoint + 3


def half_output(model):
    main = model.subgraphs[0]
    main.tensors[main.outputs[0]].type = schema.TensorType.FLOAT16


@pytest.mark.parametrize(
    ("name", "dtype", "edit", "complaint"),
    [
        ("add", "float32", option("fusedActivationFunction", 4), "fused activation 4"),
        ("max_pool", "float32", option("padding", 2), "neither SAME nor VALID"),
        ("reflect", "float32", option("mode", 2), "neither REFLECT nor SYMMETRIC"),
        ("bilinear_corners", "float32", option("halfPixelCenters", True), "cannot both"),
        ("dense_rank_kept", "int8", option("quantSpec", [1]), "option QuantSpec"),
        ("dense_rank_kept", "int8", in_blocks, "in blocks"),
        ("add", "int8", without_scale, "has no scale"),
        ("transposed_same", "int8", off_centre_filters, "zero point 0"),
        ("reshape", "float32", half_output, "into float16"),
    ],
)
def test_what_is_not_understood_is_refused(name, dtype, edit, complaint):
    RefProgram(from_tflite(operators.build(operators.ALL[name], dtype)[0], "model"))
    with pytest.raises(InputError, match=complaint):
        from_tflite(edited(operators.ALL[name], dtype, edit)[0], "model")
