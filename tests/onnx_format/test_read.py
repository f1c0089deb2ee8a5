"""Imported models against ONNX Runtime."""

from collections import Counter
from itertools import groupby

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from graph_examples.graph import ops
from graph_examples.graph.passes import optimize
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError, TargetError
from tests.onnx_format import fuzzing
from tests.onnx_format.models import (
    Sketch,
    assert_close,
    opaque_nodes,
    read,
    run,
    run_in_runtime,
    to_model,
)


def checked(sketch, outputs, folder, element=TensorProto.FLOAT, **tolerance):
    """The optimised graph, once it has given ONNX Runtime's answer."""
    model = sketch.model(outputs, element)
    graph = read(model, folder)
    assert_close(run(graph, sketch.feed), run_in_runtime(model, sketch.feed), **tolerance)
    return optimize(graph)


def kinds(graph):
    return Counter(node.op.kind for node in graph.nodes)


def computed_flatten(s, x):
    """As PyTorch writes x.view(x.size(0), -1)."""
    batch = s.Unsqueeze(s.Gather(s.Shape(x), np.int64(0)), [0])
    return s.Reshape(x, s.Concat(batch, [-1], axis=0))


def test_residual_network_fuses_and_changes_layout_once(tmp_path):
    s = Sketch()

    def unit(x, channels):
        y = s.Conv(x, s.filters(8, channels, 3, 3), pads=[1] * 4)
        return s.BatchNormalization(y, *s.random(3, 8), np.exp(s.random(8)))

    x = s.MaxPool(s.Relu(unit(s.input(2, 3, 12, 12), 3)), kernel_shape=[2, 2], strides=[2, 2])
    y = s.Relu(s.Add(unit(s.Clip(unit(x, 8), 0.0, 6.0), 8), x))
    y = s.Gemm(computed_flatten(s, s.Dropout(y)), s.filters(5, 288), s.random(5), transB=1)
    graph = checked(s, y, tmp_path)
    assert kinds(graph) == Counter(transpose=1, conv=3, pool=1, reshape=1, dense=1)
    assert (graph.inputs[0].layout, graph.outputs[0].name) == ("NCHW", y)


def test_channels_last_model_needs_no_transpose(tmp_path):
    s = Sketch()
    y = s.Conv(s.Transpose(s.input(1, 3, 6, 5), perm=[0, 3, 1, 2]), s.filters(4, 5, 2, 2))
    graph = checked(s, s.Transpose(y, perm=[0, 2, 3, 1]), tmp_path)
    assert kinds(graph) == Counter(conv=1)
    assert graph.inputs[0].layout == graph.outputs[0].layout == "NHWC"


@pytest.mark.parametrize("ending", ["GlobalAveragePool", "ReduceMax"])
def test_one_dimensional_network_runs_on_our_kernels(ending, tmp_path):
    s = Sketch()
    y = s.Conv(s.input(2, 4, 21), s.filters(6, 2, 3), group=2, pads=[2, 1], dilations=[2])
    y = s.Relu(s.BatchNormalization(y, *s.random(3, 6), np.exp(s.random(6))))
    y = s.MaxPool(y, kernel_shape=[3], strides=[2], ceil_mode=1)
    y = s.Conv(y, s.filters(5, 6, 4), s.random(5), strides=[2], auto_pad="SAME_LOWER")
    y = s.ConvTranspose(y, s.filters(5, 3, 3), strides=[2], pads=[1, 0], output_padding=[1])
    y = s.GlobalAveragePool(y) if ending == "GlobalAveragePool" else s.ReduceMax(y, axes=[2])
    assert not opaque_nodes(checked(s, y, tmp_path))


def one_plus_erf(s, x):
    return s.Add(s.Erf(s.Div(x, 2**0.5)), 1.0)


@pytest.mark.parametrize(
    ("function", "spell"),
    [
        ("swish", lambda s, x: s.Mul(s.Sigmoid(x), x)),
        ("hard_swish", lambda s, x: s.Mul(x, s.HardSigmoid(x, alpha=1 / 6))),
        ("identity", lambda s, x: s.Mul(x, s.HardSigmoid(x))),
        ("identity", lambda s, x: s.Mul(x, s.Sigmoid(s.Abs(x)))),
        ("swish", lambda s, x: s.Mul(x, s.Sigmoid(s.Neg(x)))),
        ("gelu", lambda s, x: s.Mul(s.Mul(x, one_plus_erf(s, x)), 0.5)),
        ("gelu", lambda s, x: s.Mul(s.Mul(0.5, x), one_plus_erf(s, x))),
        ("gelu", lambda s, x: s.Mul(x, s.Mul(0.5, one_plus_erf(s, x)))),
        ("identity", lambda s, x: s.Mul(x, s.Mul(0.4, one_plus_erf(s, x)))),
    ],
)
def test_spelt_out_activations_fuse_and_near_misses_do_not(function, spell, tmp_path):
    s = Sketch()
    graph = checked(s, spell(s, s.image(1, 4, 3, 3)), tmp_path)
    assert [n.op.activation.function for n in graph.nodes if n.op.kind == "conv"] == [function]


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
def test_other_nodes_fall_back_alone(opset, tmp_path, capsys):
    s = Sketch(opset)
    y = s.LpPool(s.image(1, 4, 5, 5), kernel_shape=[2, 2])
    graph = checked(s, s.Softmax(s.Conv(s.Atan(y), s.filters(3, 4, 3, 3))), tmp_path)
    assert opaque_nodes(graph) == ["LpPool", "Atan"]
    assert "cpu takes over" in capsys.readouterr().err
    expected = run(graph, s.feed)
    assert_close(run(graph, s.feed, "cpu"), expected)
    assert_close(run_in_runtime(to_model(graph), s.feed), expected)
    with pytest.raises(TargetError, match="LpPool"):
        Session(graph, "ref", fallback=False)


def test_integer_arithmetic_is_not_taken_for_quantised(tmp_path):
    s = Sketch()
    x = s.input(3, values=np.uint8([3, 100, 200]))
    y = s.Add(s.DequantizeLinear(x, 0.5, np.uint8(9)), s.Cast(s.Add(x, x), to=TensorProto.FLOAT))
    assert opaque_nodes(checked(s, y, tmp_path)) == ["Add"]


def test_float16(tmp_path):
    s = Sketch()
    x = s.Cast(s.input(1, 4, 5, 5), to=TensorProto.FLOAT16)
    y = s.Relu(s.Conv(x, np.float16(s.filters(3, 4, 3, 3))))
    graph = checked(s, y, tmp_path, TensorProto.FLOAT16, relative=4e-3)
    assert [n.output.dtype for n in graph.nodes if n.op.kind == "conv"] == [np.float16]


def test_four_bit_weights_run_on_cpu(tmp_path):
    s = Sketch(21)
    s.weights.append(helper.make_tensor("codes", TensorProto.INT4, (2, 3), [-8, 7, 0, 1, 2, -3]))
    y = s.MatMul(s.input(4, 2), s.DequantizeLinear("codes", 0.5))
    assert opaque_nodes(checked(s, y, tmp_path)) == ["DequantizeLinear"]


@pytest.mark.parametrize("code", [np.int8, np.uint8])
def test_qdq_becomes_integer_layers(code, tmp_path):
    s = Sketch()

    def rounded(x, scale, zero=100):
        grid = scale, code(np.iinfo(code).min + zero)
        return s.DequantizeLinear(s.QuantizeLinear(x, *grid), *grid)

    def weights(*shape, axis=0):
        """As training with quantisation leaves them: in float, with a Q of their own."""
        grid = np.float32(s.rng.uniform(0.004, 0.008, shape[axis])), np.zeros(shape[axis], np.int8)
        codes = s.QuantizeLinear(s.filters(*shape), *grid, axis=axis)
        return s.DequantizeLinear(codes, *grid, axis=axis)

    x = rounded(s.input(1, 4, 6, 6), 0.03)
    y = rounded(s.Relu(s.Conv(x, weights(4, 4, 3, 3), s.random(4), pads=[1] * 4)), 0.02, 0)
    y = rounded(s.Concat(rounded(s.Add(x, y), 0.04), y, axis=1), 0.04)
    y = rounded(s.Flatten(s.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])), 0.04)
    y = s.QuantizeLinear(s.MatMul(y, weights(72, 5, axis=1)), 0.1, code(60))
    graph = checked(s, y, tmp_path, helper.np_dtype_to_tensor_dtype(np.dtype(code)), steps=1)
    assert not any(node.output.is_float for node in graph.nodes)
    assert kinds(graph)["conv"] == kinds(graph)["dense"] == 1


def test_scales_along_the_input_channels_stay_in_float(tmp_path):
    s = Sketch()
    x = s.DequantizeLinear(s.QuantizeLinear(s.input(2, 3), 0.02, np.int8(0)), 0.02, np.int8(0))
    codes = np.int8(s.rng.integers(-99, 99, (3, 3)))
    y = s.MatMul(x, s.DequantizeLinear(codes, np.float32([0.001, 0.01, 0.02]), axis=0))
    graph = checked(s, s.QuantizeLinear(y, 0.05, np.int8(0)), tmp_path, TensorProto.INT8, steps=1)
    assert [n.output.is_float for n in graph.nodes if isinstance(n.op, ops.Dense)] == [True]


def branch(s):
    x = s.image(1, 20, 2, 2)
    arms = {}
    for arm, op_type in (("then_branch", "Neg"), ("else_branch", "Exp")):
        result = helper.make_tensor_value_info(arm, TensorProto.FLOAT, None)
        arms[arm] = helper.make_graph([helper.make_node(op_type, [x], [arm])], arm, [], [result])
    return s.If(s.Greater(s.ReduceSum(x, keepdims=0), 0.0), **arms)


def data_dependent(s):
    return s.Cast(s.Unique(s.Round(s.image(1, 20, 2, 2))), to=TensorProto.FLOAT)


def branch_between_layers(s):
    return s.Conv(branch(s), s.filters(3, 20, 1, 1))


@pytest.mark.parametrize(
    ("build", "blocker", "targets"),
    [
        (branch, "If", ["ref", "cpu"]),
        (branch_between_layers, "If", ["ref", "cpu", "ref"]),
        (data_dependent, "Unique", ["ref", "cpu"]),
    ],
)
def test_only_what_cannot_be_taken_apart_runs_on_cpu(build, blocker, targets, tmp_path, capsys):
    s = Sketch()
    model = s.model(build(s))
    graph = read(model, tmp_path)
    with Session(graph, "ref") as session:
        assert [target for target, _ in groupby(session.placement.values())] == targets
        assert session.fallback_operators == [blocker] and blocker in capsys.readouterr().err
        for feed in (s.feed, [-s.feed[0]]):
            expected = run_in_runtime(model, feed)
            assert_close(session.run(*feed), expected)
            assert_close(run_in_runtime(to_model(graph), feed), expected)


def open_model():
    s = Sketch()
    x = s.input(1, 3, 4, 4, declared=["batch", 3, "height", None])
    return s.model([s.Relu(x), s.Relu(s.input(1, 2, declared=["batch", 2]))])


def test_input_shapes_fix_open_axes_and_their_namesakes(tmp_path):
    graph = read(open_model(), tmp_path, {"x0": (5, 3, 6, 7)})
    assert [tensor.shape for tensor in graph.outputs] == [(5, 3, 6, 7), (5, 2)]


@pytest.mark.parametrize(("given", "batch"), [(None, 1), ({None: (3, 4)}, 3)])
def test_open_batch_defaults_to_one(given, batch, tmp_path):
    s = Sketch()
    model = s.model(s.Relu(s.input(1, 4, declared=["N", 4])))
    assert read(model, tmp_path, given).inputs[0].shape == (batch, 4)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (None, r"'x0' open: \(batch, 3, height, \?\).*--input-shape"),
        ({None: (1, 3, 4, 4)}, "has 2 inputs"),
        ({"image": (1, 3, 4, 4)}, "no input 'image'.*x0, x1"),
        ({"x0": (1, 4, 4, 4)}, "Keep the fixed axes"),
        ({"x0": (1, 3, 4)}, "Keep the fixed axes"),
        ({"x0": (1, 3, -1, 4)}, "Keep the fixed axes"),
        ({"x0": (1, 3, 10**6, 10**6)}, "elements"),
    ],
)
def test_bad_input_shapes(given, complaint, tmp_path):
    with pytest.raises(InputError, match=f"model.onnx.*{complaint}"):
        read(open_model(), tmp_path, given)


def test_string_input_is_refused(tmp_path):
    s = Sketch()
    model = s.model(s.Identity(s.input(1)), TensorProto.STRING)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.STRING
    with pytest.raises(InputError, match="no tensor of plain numbers"):
        read(model, tmp_path)


@pytest.mark.parametrize("seed", [*range(60), 866])
def test_random_chain_of_layers(seed, tmp_path):
    fuzzing.check_sound(seed, tmp_path)
