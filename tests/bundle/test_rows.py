"""A bundle's own check matches the rows of a TopK as a set, as Python's does."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from graph_examples.backends.neon import NeonCompiler
from graph_examples.graph import Tensor, ops
from tests.bundle.conftest import start
from tests.cli.test_verdict import node
from tests.cli.test_verdict import save_model as save_picture_model


def save_model():
    """The best 5 of 40 boxes. The first two tie, and so do the fifth and the sixth."""
    nodes = [
        helper.make_node("Sigmoid", ["logits"], ["scores"]),
        helper.make_node("TopK", ["scores", "k"], ["best", "order"]),
        helper.make_node("Gather", ["boxes", "order"], ["kept"]),
    ]
    ends = [("logits", [1, 40]), ("boxes", [40, 4])], [("kept", [1, 5, 4]), ("best", [1, 5])]
    ends = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in e] for e in ends]
    graph = helper.make_graph(nodes, "top", *ends, [helper.make_tensor("k", 7, [1], [5])])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    Path("m.onnx").write_bytes(model.SerializeToString())
    logits = np.float32([[3.1, 3.1, 2.1, 1.1, 0.1, 0.1, *np.linspace(-1, -5, 34)]])
    np.savez("x.npz", logits, np.random.default_rng(0).uniform(0, 640, (40, 4)).astype(np.float32))


@pytest.mark.parametrize(
    ("chosen", "status"), [([1, 0, 2, 3, 5], 0), ([0, 1, 2, 3, 6], 1), ([0, 1, 2, 5, 4], 1)]
)
def test_rows_come_and_go_only_at_a_tie(cli, monkeypatch, chosen, status):
    sound_compile = NeonCompiler.compile

    def choosing(compiler, graph):
        """Give the TopK scores by which it makes this choice."""
        scores = np.zeros((1, 40), np.float32)
        scores[0, chosen] = 5, 4, 3, 2, 1
        nodes = [
            replace(n, inputs=(Tensor.of("s", scores),)) if isinstance(n.op, ops.TopK) else n
            for n in graph.nodes
        ]
        return sound_compile(compiler, graph.with_nodes(nodes))

    save_model()
    monkeypatch.setattr(NeonCompiler, "compile", choosing)
    assert cli("bundle m.onnx --input=x.npz -o bundle").status == 0
    done = start("bundle/run")
    assert done.returncode == status and "rows match as a set" in done.stdout, done.stdout


def test_a_file_that_states_no_preprocessing_is_bundled_for_tensors(cli):
    save_picture_model("m.onnx", [node("Tanh", ["x"], ["y"])], np.zeros((1, 3, 8, 8), np.float32))
    assert cli("bundle m.onnx -o bundle").status == 0
    assert "Test passed" in start("bundle/run").stdout
