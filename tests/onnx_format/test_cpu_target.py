"""What the cpu target adds to ONNX Runtime. Its operators are tested with the other targets'."""

import os
import signal
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

from graph_examples.backends.base import Options
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError
from tests.backends import cases
from tests.onnx_format.models import Sketch, read, run


def test_telemetry_is_off():
    runtime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_extreme_int8_products_do_not_saturate():
    graph = Graph()
    x = graph.add_input("x", (1, 4, 4, 64), np.int8, Quantization.per_tensor(1, -128))
    weights = Tensor.of("w", np.full((16, 1, 1, 64), 127, np.int8), Quantization.per_tensor(1))
    step = Quantization.per_tensor(64 * 255 * 127 / 100)
    bias = Tensor.of("b", np.zeros(16, np.int32))
    graph.outputs = [graph.add(ops.Conv(), x, weights, bias, quantization=step)]
    assert np.all(run(graph, [np.full(x.shape, 127, np.int8)], "cpu")[0] == 100)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_profile_gives_each_convolution_its_kernel(dtype, capfd):
    graph, feed = cases.build(cases.inverted_residual, dtype)
    with Session(graph, "cpu", Options(threads=1)) as session:
        rows = [row for row in session.profile(*feed) if row.kind == "conv"]
    assert len(rows) == 6
    assert all("Conv" in row.kernel for row in rows)
    assert capfd.readouterr() == ("", "")


def test_close_ends_the_threads():
    graph, _ = cases.build(cases.residual_block, "float32")
    runtime()
    before = set(os.listdir("/proc/self/task"))
    with Session(graph, "cpu", Options(threads=3)):
        started = set(os.listdir("/proc/self/task")) - before
    assert len(started) >= 2
    assert len(started & set(os.listdir("/proc/self/task"))) <= len(started) - 2


def test_failure_in_a_run_names_the_layer(tmp_path):
    s = Sketch()
    model = s.model(s.Gather(np.zeros((3, 2), np.int16), s.input(1, values=np.int64([7]))))
    model.graph.node[0].name = "embedding"
    with pytest.raises(TargetError, match=r"cannot run.*embedding.*out of data bounds") as error:
        run(read(model, tmp_path), s.feed, "cpu")
    assert "ONNXRuntimeError" not in str(error.value)


def test_ctrl_c_ends_an_endless_run(tmp_path):
    s = Sketch()
    step, going, x, still, y = (
        helper.make_tensor_value_info(name, element, ())
        for name, element in zip(
            ("step", "going", "x", "still", "y"),
            (TensorProto.INT64, *[TensorProto.BOOL, TensorProto.FLOAT] * 2),
            strict=True,
        )
    )
    nodes = [
        helper.make_node("Identity", ["going"], ["still"]),
        helper.make_node("Neg", ["x"], ["y"]),
    ]
    body = helper.make_graph(nodes, "body", [step, going, x], [still, y])
    graph = read(s.model(s.Loop("", np.True_, s.input(), body=body)), tmp_path)
    interrupt = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with Session(graph, "cpu") as session, pytest.raises(KeyboardInterrupt):
            interrupt.start()
            session.run(*s.feed)
    finally:
        signal.signal(signal.SIGINT, previous)
