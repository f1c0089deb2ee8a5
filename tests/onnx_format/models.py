"""Builds small ONNX models, and runs them in ONNX Runtime for the expected values."""

import tempfile

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graph_examples.formats.onnx import read_onnx, write_onnx
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import ops
from graph_examples.runtime import Session


class Sketch:
    """`sketch.Relu(x)` adds a node. Operands are value names, or arrays, which become weights."""

    def __init__(self, opset=17, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.feed = [], [], [], []

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def filters(self, *shape):
        return self.random(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def input(self, *shape, declared=None, values=None):
        self.feed.append(self.random(*shape) if values is None else values)
        element = helper.np_dtype_to_tensor_dtype(self.feed[-1].dtype)
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or shape))
        return name

    def image(self, *shape):
        """A convolution's output, which the reader holds channels-last."""
        return self.Conv(self.input(*shape), self.filters(shape[1], shape[1], 1, 1))

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, **attributes):
            names = [f"{op_type}{len(self.nodes)}_{index}" for index in range(outputs)]
            inputs = [self._name(operand) for operand in operands]
            self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        values = np.float32(operand) if isinstance(operand, float) else operand
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def model(self, outputs, element=onnx.TensorProto.FLOAT):
        names = [outputs] if isinstance(outputs, str) else outputs
        results = [helper.make_tensor_value_info(name, element, None) for name in names]
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def run_in_runtime(model, feed, *, optimize=False):
    """`model` is a message or a path. Without optimising, QDQ layers compute in float."""
    ort = runtime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = ort.InferenceSession(source, options, enable_fallback=0)
    return session.run(None, {v.name: x for v, x in zip(session.get_inputs(), feed, strict=True)})


def read(model, folder, input_shapes=None):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return read_onnx(folder / "model.onnx", input_shapes)


def to_model(graph):
    with tempfile.TemporaryDirectory() as folder:
        write_onnx(graph, path := f"{folder}/model.onnx")
        return onnx.load(path)


def run(graph, feed, target="ref"):
    """Run our reading of a model, which a copy of the graph is even on cpu."""
    with Session(graph.with_nodes(graph.nodes), target) as session:
        return session.run(*feed)


def opaque_nodes(graph):
    return [node.op.description for node in graph.nodes if isinstance(node.op, ops.Opaque)]


def assert_close(actual, expected, relative=1e-4, steps=0):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        allowed = relative * largest if ours.dtype.kind == "f" else steps
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=allowed)
