"""A target gets an operator whole if it runs it, and otherwise its pieces."""

import numpy as np
import pytest

from graph_examples.backends.neon import NeonBackend
from graph_examples.backends.neon.operators import LOWERINGS
from graph_examples.check.layers import compare_layers
from graph_examples.graph import Graph, ops
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError

X = np.random.default_rng(0).standard_normal((1, 3, 5, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def neon_lacks_resize(monkeypatch):
    monkeypatch.delitem(LOWERINGS, ops.Resize)


def resizing(size=(7, 9)):
    """A resize between the transposes that its first and last pieces fuse with."""
    graph = Graph()
    x = graph.add(ops.Transpose(TO_NHWC), graph.add_input("x", X.shape), name="before")
    x = graph.add(ops.Resize(size), x, name="larger")
    graph.outputs = [graph.add(ops.Transpose(TO_NCHW), x, name="after")]
    return graph


def kinds(session):
    with session:
        return {row.kind: row.target for row in session.profile(X)}


def test_only_a_target_that_lacks_an_operator_gets_its_pieces():
    assert kinds(Session(resizing(), "cpu"))["resize"] == "cpu"
    assert kinds(Session(resizing(), "neon", fallback=False))["gather"] == "neon"


@pytest.mark.parametrize("key", ["resize", "larger"])
def test_a_pinned_layer_stays_whole_for_its_own_target(key):
    assert kinds(Session(resizing(), "neon", op_targets={key: "cpu"}))["resize"] == "cpu"


def test_the_target_that_takes_over_gets_the_operator_whole(monkeypatch):
    def refuse(self, graph):
        raise TargetError("No.")

    monkeypatch.setattr(NeonBackend, "compile", refuse)
    assert kinds(Session(resizing(), "neon"))["resize"] == "cpu"


@pytest.mark.parametrize("size", [(7, 9), (5, 9), (7, 4)])
def test_layers_line_up_between_whole_and_decomposed(size):
    with Session(resizing(size), "cpu") as whole, Session(resizing(size), "ref") as pieces:
        for ours, theirs in ((whole, pieces), (pieces, whole)):
            assert compare_layers(ours, theirs, X).passed
