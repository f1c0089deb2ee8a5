"""The work of planning grows in step with a model's outputs, and not with their square."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.compiler import compiler_for
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.graph import Tensor, ops
from graph_examples.graph.arena import plan_arena
from graph_examples.graph.passes import optimize
from graph_examples.runtime.partition import partition
from tests.backends import cases


def lines_run(work, monkeypatch):
    """Count lines of Python. A search through a list of tensors counts each that it meets."""
    count, before = 0, sys.gettrace()

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    monkeypatch.setattr(Tensor, "__eq__", lambda self, other: self is other)
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def many_outputs(count):
    def build(b):
        x, outputs = b.input(1, 2, 2, 4), []
        for _ in range(count):
            x = b.add(ops.Pool("max", (1, 1)), x)
            outputs += [x, b.add(ops.Resize((3, 3)), b.conv(x, 4))]
        return outputs

    return cases.build(build, "float32")[0]


def on_neon(graph):
    encode(plan_graph(graph, compiler_for("neon", Options(), "cortex-a76").settings))


def on_cl(graph):
    compiler_for("cl", Options(cl_cache=False), gpu="mali-g610").compile(graph)


def in_parts(graph):
    partition(graph, {node: node.op.kind for node in graph.nodes})


@pytest.mark.parametrize("stage", [optimize, in_parts, on_neon, on_cl])
def test_work_for_each_output_stays_the_same(stage, monkeypatch):
    stage(many_outputs(1))  # Imports are not the stage's work.
    small, large = many_outputs(10), many_outputs(100)
    assert lines_run(lambda: stage(large), monkeypatch) < 11 * lines_run(
        lambda: stage(small), monkeypatch
    )


def test_an_arena_with_many_outputs_of_mixed_sizes(monkeypatch):
    def work(count):
        sizes = dict(enumerate(np.random.default_rng(0).integers(1, 10**5, 2 * count).tolist()))
        steps = [[i, count + i, count + max(i - 1, 0)] for i in range(count)] + [range(count)]
        return lines_run(lambda: plan_arena(steps, sizes), monkeypatch)

    assert work(1000) < 20 * work(100)


@given(st.lists(st.lists(st.integers(0, 11), max_size=3), max_size=14), st.randoms())
def test_each_buffer_takes_the_lowest_place_that_fits(steps, random):
    sizes = {buffer: random.randint(0, 4) for buffer in range(12)}
    offsets = plan_arena(steps, sizes, alignment=1).offsets
    taken = [set() for _ in steps]
    in_order_of_use = dict.fromkeys(buffer for step in steps for buffer in step)
    for buffer in sorted(in_order_of_use, key=lambda buffer: -sizes[buffer]):
        uses = [index for index, step in enumerate(steps) if buffer in step]
        lifetime = taken[uses[0] : uses[-1] + 1]
        busy, size = set().union(*lifetime), sizes[buffer]
        lowest = next(at for at in range(99) if busy.isdisjoint(range(at, at + size)))
        assert offsets[buffer] == lowest
        for step in lifetime:
            step.update(range(lowest, lowest + size))
