"""Shape and type rules, and what a user is told when a layer breaks them."""

import numpy as np
import pytest

from graph_examples.graph import Constant, Graph, Quantization, Tensor, ops
from graph_examples.support.errors import GraphError

IMAGE = (1, 10, 12, 8)


def add(op, x, *constants):
    graph = Graph()
    others = (Tensor.of("c", np.zeros(shape, np.float32)) for shape in constants)
    return graph.add(op, graph.add_input("x", x), *others, name="culprit")


@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        (
            ops.Conv((2, 2), (3, 3, 3, 3)),
            [(1, 224, 224, 3), (64, 7, 7, 3), (64,)],
            (1, 112, 112, 64),
        ),
        (ops.Conv(dilation=(2, 3), groups=4), [IMAGE, (4, 3, 3, 2), (4,)], (1, 6, 6, 4)),
        (ops.ConvTranspose((2, 2), (1, 1, 0, 0)), [IMAGE, (3, 3, 3, 8), (3,)], (1, 20, 24, 3)),
        (ops.Dense(), [(2, 5, 8), (3, 8), (3,)], (2, 5, 3)),
        (ops.Pool("max", (3, 3), (2, 2)), [IMAGE], (1, 4, 5, 8)),
        (ops.Pool("max", (3, 3), (2, 2), ceil=True), [IMAGE], (1, 5, 6, 8)),
        (ops.Eltwise("add"), [(2, 1, 8), (5, 1)], (2, 5, 8)),
        (ops.Concat(1), [IMAGE, (1, 3, 12, 8)], (1, 13, 12, 8)),
        (ops.Transpose((0, 3, 1, 2)), [IMAGE], (1, 8, 10, 12)),
        (ops.Slice((1, 0), (3, 2), (3, 1)), [(8, 2)], (3, 2)),
        (ops.Pad(((1, 2), (0, 3))), [(4, 4)], (7, 7)),
        (ops.Upsample((2, 3)), [IMAGE], (1, 20, 36, 8)),
        (ops.DetectionOutput(3, 50), [(1, 40), (1, 30), (2, 40)], (1, 50, 7)),
    ],
)
def test_output_shape(op, shapes, expected):
    assert add(op, *shapes).shape == expected


@pytest.mark.parametrize(
    ("op", "shapes", "cause"),
    [
        (ops.Conv(), [IMAGE, (4, 1, 1, 3), (4,)], "expect 3 channels"),
        (ops.Conv(), [IMAGE, (4, 11, 1, 8), (4,)], "larger than the padded input"),
        (ops.Conv(), [IMAGE, (4, 1, 1, 8), (5,)], "one value for each filter"),
        (ops.Conv(), [IMAGE, (4, 1, 1, 8), (4,), IMAGE], "residual"),
        (ops.Conv(), [IMAGE], "operands are x, weights, bias"),
        (ops.Conv(groups=3), [IMAGE, (4, 1, 1, 8), (4,)], "3 groups"),
        (ops.Conv(stride=(0, 1)), [IMAGE, (4, 1, 1, 8), (4,)], "must be positive"),
        (ops.Dense(), [(1, 9), (3, 8), (3,)], "do not fit"),
        (ops.Pool("max", (2, 2), pads=(2, 0, 0, 0)), [IMAGE], "only padding"),
        (ops.Eltwise("add"), [(2, 3), (4,)], "number or shapes"),
        (ops.Concat(3), [IMAGE, (1, 3, 12, 8)], "only along axis 3"),
        (ops.Reshape((7,)), [IMAGE], "cannot become"),
        (ops.Transpose((0, 0)), [(2, 2)], "no order"),
        (ops.Slice((6,), (3,)), [(8,)], "leaves the input"),
        (ops.Slice((0,), (0,)), [(8,)], "empty"),
        (ops.ChannelShuffle(3), [IMAGE], "divide the channels"),
        (ops.Lrn(4), [IMAGE], "odd"),
        (ops.Lrn(), [()], "axis of channels"),
        (ops.Yolo(), [()], "axis of channels"),
        (ops.Upsample((10**5, 10**5)), [IMAGE], "2,147,483,647 elements"),
    ],
)
def test_error_names_the_layer_its_input_and_the_cause(op, shapes, cause):
    with pytest.raises(GraphError, match=cause) as raised:
        add(op, *shapes)
    assert "'culprit'" in str(raised.value)
    assert str(shapes[0]) in str(raised.value)


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (ops.Lrn(), "no integer form"),
        (ops.Reshape((960,)), "share one quantisation"),
        (ops.Pool("max", (2, 2)), "only an average"),
        (ops.Softmax(), "1/256"),
    ],
)
def test_integer_rules(op, cause):
    graph = Graph()
    x = graph.add_input("x", IMAGE, np.int8, Quantization.per_tensor(0.5))
    with pytest.raises(GraphError, match=cause):
        graph.add(op, x, quantization=Quantization.per_tensor(0.25))


def test_names_are_made_unique():
    graph = Graph()
    x = graph.add_input("x", IMAGE)
    assert [graph.add(ops.RELU, x, name="a").name for _ in range(3)] == ["a", "a_2", "a_3"]


def test_fingerprint_follows_weights_and_attributes_but_not_names():
    def fingerprint(name="a", weight=1.0, activation=ops.RELU):
        graph = Graph()
        parameters = Tensor.of("w", np.float32([[weight]])), Tensor.of("b", np.float32([0]))
        x = graph.add_input(name, (1, 1))
        graph.outputs = [graph.add(ops.Dense(activation), x, *parameters, name=name)]
        return graph.fingerprint()

    assert fingerprint() == fingerprint(name="b")
    assert len({fingerprint(), fingerprint(weight=2), fingerprint(activation=ops.RELU6)}) == 3


def test_derived_constants_load_only_on_demand():
    loads = []
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    source = Constant((2, 3), values.dtype, "key", lambda: loads.append(1) or values)
    derived = source.transpose(1, 0).reshape(6).astype(np.float16)
    assert (derived.shape, loads) == ((6,), [])
    assert derived.load().tolist() == [0, 3, 1, 4, 2, 5]
