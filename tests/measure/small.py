"""A small residual network, and ways to break one of its layers."""

import numpy as np

from graph_examples.backends import ref
from graph_examples.graph import ops
from tests.backends.cases import Builder


def residual_network(dtype="float32", blocks=2, gain=1.0):
    """Its convolutions are conv, conv_2, …; `gain` scales a float input."""
    b = Builder(dtype)
    x = b.input(1, 8, 8, 8)
    if gain != 1:
        b.feed[0] *= gain
    for _ in range(blocks):
        y = b.conv(x, 8, (3, 3), pads=(1, 1, 1, 1), activation=ops.RELU)
        x = b.conv(y, 8, residual=x)
    b.graph.outputs = [b.conv(x, 5)]
    return b.graph, b.feed


def disturb(monkeypatch, change):
    """Make `ref` return change(node, output) for each layer, which later layers then read."""
    evaluate = ref.evaluate

    def disturbed(node, inputs):
        return np.asarray(change(node, evaluate(node, inputs)), node.output.dtype)

    monkeypatch.setattr(ref, "evaluate", disturbed)


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
