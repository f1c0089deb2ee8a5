"""The table of calls loops over rows and over the batch."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.planning.loops import EncodedCall, InputWord, encode_loops
from graph_examples.backends.neon.planning.tasks import call
from graph_examples.backends.neon.routines.im2col import Im2col
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.codegen.machine import NEON
from graph_examples.graph import ops
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE
from tests.neon.tables import listed_calls, task_calls


def layers(b, x):
    """One of each way to divide work: chains, Winograd, im2col, pools, copies and formulas."""
    y = b.conv(b.conv(x, 32), 32, (3, 3), pads=cases.SAME, groups=32)
    dense = b.conv(b.conv(y, 16), 16, (3, 3), pads=cases.SAME)
    strided = b.conv(dense, 24, (3, 3), stride=(2, 2))
    pooled = b.add(ops.Pool("avg", (3, 3), (1, 1), cases.SAME), strided)
    depthwise = b.conv(strided, 24, (3, 3), pads=cases.SAME, groups=24)
    moved = b.add(ops.Transpose((0, 3, 1, 2)), b.add(ops.Eltwise("mul"), pooled, depthwise))
    return [b.add(ops.Dense(), moved, *b.parameters(40, moved.shape[3])), pooled]


def planned(case, shape, machine=NEON):
    b = cases.Builder("float32")
    graph, _ = b.finish(case(b, b.graph.add_input("x", shape)))
    return plan_graph(graph, CompileSettings(machine, threads=4))


def test_a_plan_does_not_grow_with_the_batch():
    def calls_planned(batch):
        steps = planned(layers, (batch, 40, 40, 8)).steps
        return sum(len(task) for step in steps for group in step for task in group.tasks)

    assert calls_planned(20_000) < 1.5 * calls_planned(1000) < 10_000


@pytest.mark.parametrize("fused", [False, True])
def test_rows_are_a_loop(fused):
    def case(b, x):
        y = b.conv(x, 32) if fused else x
        return b.conv(y, 32, (3, 3), pads=cases.SAME, groups=32)

    short, tall = (planned(case, (1, height, 64, 32)) for height in (200, 1000))
    assert len(tall.steps) == 1
    few, many = encode(short).table, encode(tall).table
    assert sum(map(len, listed_calls(many)[0])) >= 1000
    assert len(many.loops) < 1.5 * len(few.loops)


def chain(b):
    y = b.conv(b.input(233, 8, 8, 8), 32)
    return b.conv(y, 32, (3, 3), pads=cases.SAME, groups=32)


BATCHES = {
    "fused": chain,
    "winograd": cases.conv((401, 10, 10, 16), 16, (3, 3), pads=cases.SAME),
    "im2col": cases.conv((101, 7, 7, 8), 24, (2, 2)),
    "gemm": cases.conv((211, 7, 7, 64), 100),  # Its weights are too large to stay in the cache.
    "sliding": cases.conv((233, 9, 9, 24), 24, (3, 3), pads=cases.SAME, groups=24),
    "pool": cases.unary(ops.Pool("avg", (3, 3), (1, 1), cases.SAME), 701, 3, 3, 8),
    "elementwise": cases.unary(ops.RELU, 701, 9, 9, 9),
    "softmax": cases.unary(ops.Softmax(), 701, 100),
}


@pytest.mark.parametrize("kernel", BATCHES)
def test_repeated_tasks_cover_an_uneven_batch(kernel, pretend):
    machine = replace(MACHINE, l1_bytes=1024, l2_bytes=24 * 1024, memory_bytes_per_cycle=100)
    pretend(machine)
    graph, feed = cases.build(BATCHES[kernel], "float32")
    plan = plan_graph(graph, CompileSettings(machine, threads=3))
    assert all(kernel in record.kernel for record in plan.records.values())
    assert all(any(group.repeats > 1 for group in step) for step in plan.steps)
    assert_agrees_with_ref(graph, feed, "neon", threads=3)


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 2), max_size=3), st.integers(1, 6), st.integers(-2, 2))
    )
)
def test_loops_give_back_the_calls_that_they_were_rolled_from(runs):
    calls = [
        EncodedCall(
            routine, 0, [routine % 2] * routine, [None] * routine, [iteration * stride] * routine
        )
        for body, iterations, stride in runs
        for iteration in range(iterations)
        for routine in body
    ]
    expected = [(c.routine, 0, [word + 5 * (c.routine % 2) for word in c.words]) for c in calls]
    assert list(task_calls(encode_loops(calls), repeat=5)) == expected


def test_a_call_must_name_exactly_its_routines_arguments():
    assert call(Im2col, None, count=4, first=3, rows=2, source=1).arguments == (1, 2, 3, 4)
    with pytest.raises(TypeError, match="count"):
        call(Im2col, None, source=1, rows=2, first=3)


def test_a_loop_does_not_run_from_one_movable_input_into_the_next():
    calls = [EncodedCall(0, 0, [0], [number], [64 * number]) for number in range(4)]
    marked = [word for word in encode_loops(calls) if isinstance(word, InputWord)]
    assert [(word.input, word) for word in marked] == [(0, 0), (1, 64), (2, 128), (3, 192)]
