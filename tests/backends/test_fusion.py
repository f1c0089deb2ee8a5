"""Which nodes may join a group, and a group's way through `cl`."""

from dataclasses import replace

import numpy as np

from graph_examples.backends.base import Options
from graph_examples.backends.cl import lowering
from graph_examples.backends.cl.backend import ClBackend
from graph_examples.backends.cl.discovery import choose_device
from graph_examples.backends.common.fusion import alone, fuse
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, ops
from tests.backends import cases
from tests.backends.agreement import require_opencl


def grouped(layers, outputs, **how):
    """`layers` are words such as "ca": layer c reads a. Every offer is taken."""
    graph = Graph()
    made = {"x": graph.add_input("x", (1, 2))}
    for name, *inputs in layers.split():
        op = ops.Eltwise("add") if inputs[1:] else ops.RELU
        made[name] = graph.add(op, *map(made.get, inputs), name=name)
    groups = fuse(alone(graph.nodes), "any", lambda *_: True, map(made.get, outputs), **how)
    return " ".join("".join(node.name for node in group.nodes) for group in groups)


def test_only_a_sole_reader_joins():
    assert grouped("ax ba cb", "c") == "abc"
    assert grouped("ax ba cb", "bc") == "ab c"
    assert grouped("ax ba cab", "c") == "a bc"
    assert grouped("ax baa", "b") == "a b"


def test_a_reader_moves_up_only_if_allowed():
    assert grouped("ax bx ca db", "cd") == "a b c d"
    assert grouped("ax bx ca db", "cd", adjacent=False) == "ac bd"


def test_a_matcher_and_an_emitter_are_all_that_cl_needs(monkeypatch):
    require_opencl()

    def matcher(context, parts, reader):
        return parts[-1].first.op == ops.Eltwise("mul") and reader.first.op == ops.RELU

    def emit(group, context):
        node = replace(group.first, op=ops.Eltwise("mul", ops.RELU), outputs=(group.output,))
        return lowering.EMITTERS["elementwise"](node, context)

    def build(b):
        x = b.input(2, 9)
        return b.add(ops.Softmax(), b.add(ops.RELU, b.add(ops.Eltwise("mul"), x, b.input(2, 9))))

    monkeypatch.setitem(lowering.FUSIONS, "gate", lowering.Fusion(matcher, emit))
    graph, feed = cases.build(build, "float32")
    program = ClBackend(choose_device(None), Options(cl_cache=False)).compile(graph)
    schedule = program._compiled.schedule
    assert [launch.layer for launch in schedule.launches] == [1, 2]
    assert schedule.layers[0] == ("fused", None)
    traced, expected = dict(program.trace(feed)), dict(RefProgram(graph).trace(feed))
    assert list(traced) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(traced[name], values, atol=1e-6)
