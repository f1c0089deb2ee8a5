"""The optimised graph that the cache holds is the one that the passes make."""

from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.graph import ops
from graph_examples.graph.passes import optimize, pipeline
from graph_examples.graph.passes.cached import optimize_cached
from tests.backends import cases


def network(seed=0):
    def build(b):
        x = b.input(1, 4, 4, 8)
        for _ in range(3):
            x = b.add(ops.RELU, b.add(ops.Affine(), b.conv(x, 8), b.constant(8), b.constant(8)))
        x = b.add(ops.Reshape((1, 16, 8)), x)
        return b.add(ops.LayerNorm(1e-6), x, b.constant(8), b.constant(8))

    return cases.build(build, "float32", seed)


def described(graph):
    return graph.fingerprint(), [(n.name, n.fused, n.output.name) for n in graph.nodes]


def everything(node):
    return True


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_no_pass_runs_until_a_folded_constant_is_loaded(monkeypatch):
    cold = optimize_cached(network()[0], everything)
    graph, feed = network()
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "run_passes", pytest.fail)
        warm = optimize_cached(graph, everything)
    assert described(warm) == described(cold) and len(warm.nodes) < len(graph.nodes)
    assert (warm.inputs, warm.outputs) == (graph.inputs, graph.outputs)
    np.testing.assert_allclose(RefProgram(warm).run(feed), RefProgram(graph).run(feed), atol=1e-4)


def test_other_weights_names_and_targets_get_their_own():
    graph = network()[0]
    renamed = graph.with_nodes(replace(node, name=f"my {node.name}") for node in graph.nodes)
    requests = [
        (graph, everything),
        (network(seed=1)[0], everything),
        (renamed, everything),
        (graph, lambda node: not isinstance(node.op, ops.LayerNorm)),
    ]
    expected = [described(optimize(each, supports=supports)) for each, supports in requests]
    assert len(set(map(repr, expected))) == len(requests)
    for _ in range(2):
        assert [described(optimize_cached(*request)) for request in requests] == expected


def test_an_answer_about_a_recognised_layer_is_asked_again(monkeypatch):
    graph = network()[0]
    *rest, norm = graph.nodes
    source = graph.with_nodes([*rest, replace(norm, op=ops.RELU, inputs=norm.inputs[:1])])
    monkeypatch.setattr(pipeline, "recognise_norms", lambda _: graph)
    assert optimize_cached(source, everything).nodes[-1].op == norm.op
    assert optimize_cached(source, lambda node: node.op != norm.op).nodes[-1].op != norm.op
