"""Retyping a graph, and replacing its inputs and outputs."""

from dataclasses import replace

import numpy as np

from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.graph.rewrite import replace_inputs, replace_outputs, rewrite, substitute
from graph_examples.graph.verify import verify

A, B = np.array([[1, -2]], np.float32), np.array([[3, 5]], np.float32)


def product():
    graph = Graph()
    a, b = graph.add_input("a", (1, 2)), graph.add_input("b", (1, 2))
    graph.outputs = [graph.add(ops.Eltwise("mul"), a, b, name="y")]
    return graph


def run(graph, *feed):
    verify(graph)
    return [array.tolist() for array in RefProgram(graph).run(feed)]


def test_substitute_retypes_every_use_of_a_tensor():
    graph = product()
    halved = substitute(graph, lambda tensor: replace(tensor, dtype=np.dtype(np.float16)))
    assert {tensor.dtype.name for tensor in halved.inputs + halved.outputs} == {"float16"}
    assert run(halved, A.astype("f2"), B.astype("f2")) == run(graph, A, B) == [[[3, -10]]]
    assert substitute(graph, lambda tensor: tensor).nodes == graph.nodes


def test_an_input_is_replaced_in_its_place():
    def column(steps, old):
        if old.name == "a":
            return steps.make(old, ops.Transpose((1, 0)), steps.input(replace(old, shape=(2, 1))))
        return None

    graph = product()
    turned = replace_inputs(graph, column)
    assert [(tensor.name, tensor.shape) for tensor in turned.inputs] == [
        ("a", (2, 1)),
        ("b", (1, 2)),
    ]
    assert run(turned, A.T, B) == run(graph, A, B) == [[[3, -10]]]


def test_an_input_becomes_a_constant():
    fixed = replace_inputs(product(), lambda _, x: Tensor.of("a", A) if x.name == "a" else None)
    assert run(fixed, B) == [[[3, -10]]]


def test_an_output_is_replaced_by_any_number():
    graph = product()
    both = replace_outputs(graph, lambda steps, y: [steps(ops.RELU, y), y])
    assert run(both, A, B) == [[[3, 0]], [[3, -10]]]
    assert replace_outputs(graph, lambda *_: []).outputs == []
    assert replace_outputs(graph, lambda *_: None).outputs == graph.outputs
    assert len(graph.nodes) == 1


def test_a_rule_applied_once_does_not_see_its_own_steps():
    def add_noise(steps, node):
        noise = steps.input(replace(node.output, name="noise"))
        return steps.combine("add", steps(node.op, *node.inputs), noise)

    assert run(rewrite(product(), [add_noise], once=True), A, B, B) == [[[6, -5]]]
