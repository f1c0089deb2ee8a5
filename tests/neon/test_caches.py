"""Plans follow the processor's caches, and keep what they can in them."""

from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.loader import LoadedModel
from graph_examples.backends.neon.planning import plan, plan_graph
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import AVX2, NEON, machine_of, named_machine
from graph_examples.graph import ops
from graph_examples.graph.passes import optimize
from graph_examples.runtime import Session
from graph_examples.support import cpu
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE

A76 = named_machine("cortex-a76")


@pytest.mark.parametrize(
    ("model", "l2", "sharers", "kilobytes"),
    [
        ("cortex-a76", "512K", "1", 512),
        ("cortex-a76", "256K", "10", 256),
        ("cortex-a72", "1024K", "f", 256),
        ("cortex-a72", "1024K", "00000000,00000030", 512),
        ("cortex-a76", None, "f", 512),
        ("cortex-a53", "512K", None, 128),
        ("Xeon", "2048K", "11", 2048),
    ],
)
def test_a_core_is_planned_for_its_share_of_l2(tmp_path, model, l2, sharers, kilobytes):
    levels = [(1, "Data", "48K", "1"), (1, "Instruction", "16K", "1"), (2, "Unified", l2, sharers)]
    for index, facts in enumerate(levels):
        folder = tmp_path / f"sys/devices/system/cpu/cpu4/cache/index{index}"
        folder.mkdir(parents=True)
        for name, value in zip(("level", "type", "size", "shared_cpu_map"), facts, strict=True):
            if value:
                (folder / name).write_text(f"{value}\n")
    features = (AVX2 if model == "Xeon" else NEON).features
    machine = machine_of(cpu.Core(4, model, None), features, cpu.caches(4, tmp_path), None)
    assert (machine.l1_bytes, machine.l2_bytes) == (48 * 1024, kilobytes * 1024)


@pytest.fixture
def starved(pretend, monkeypatch):
    """A machine on which small tensors overflow the caches, and threads queue for DRAM."""
    machine = replace(
        MACHINE, l2_bytes=16 * 1024, l3_bytes=8 * 1024, memory_cores=1, memory_bytes_per_cycle=100
    )
    pretend(machine)
    monkeypatch.setattr(plan, "_LEAST_TASK_CYCLES", 500)
    return machine


def bottlenecks(batch=1, pads=cases.SAME, dilation=(1, 1), keeps=False):
    def network(b):
        x = first = b.conv(b.input(batch, 41, 16, 4), 24)
        for _ in range(3):
            y = b.conv(x, 32, activation=ops.RELU)
            y = b.conv(y, 32, (3, 3), pads=pads, dilation=dilation, groups=32)
            x = b.conv(y, 24, residual=x)
        return (x, first) if keeps else x

    return network


def planned(graph, machine, threads):
    return plan_graph(optimize(graph), CompileSettings(machine, threads))


@pytest.mark.parametrize(
    ("network", "threads", "in_place"),
    [
        (bottlenecks(), 2, 3),
        (bottlenecks(), 5, 3),
        (bottlenecks(batch=3), 4, 3),
        (bottlenecks(pads=(2, 1, 0, 1)), 3, 3),
        (bottlenecks(pads=(2, 1, 2, 1), dilation=(2, 1)), 3, 3),
        (bottlenecks(pads=(1, 1, 3, 1), dilation=(2, 1)), 3, 0),
        (bottlenecks(keeps=True), 3, 2),
    ],
)
def test_a_block_runs_over_its_input_if_nothing_else_needs_that(
    network, threads, in_place, starved
):
    graph, feed = cases.build(network, "float32")
    overwritten = planned(graph, starved, threads).overwritten
    assert sum(node.residual is old for old, node in overwritten.items()) == in_place
    assert_agrees_with_ref(graph, feed, "neon", threads=threads)


def basic_blocks(b):
    x = b.conv(b.input(1, 22, 21, 4), 16)
    for _ in range(2):
        y = b.conv(x, 16, (3, 3), pads=cases.SAME, activation=ops.RELU)
        x = b.conv(y, 16, (3, 3), pads=cases.SAME, residual=x)
    return b.conv(x, 16, (3, 3), pads=cases.SAME, residual=x)


@pytest.mark.parametrize("l3_kilobytes", [8, 100], ids=["in_stages", "in_blocks"])
@pytest.mark.parametrize("threads", [2, 3])
def test_winograd_over_its_planes_and_its_residual(l3_kilobytes, threads, starved, pretend):
    pretend(machine := replace(starved, l2_bytes=8 * 1024, l3_bytes=l3_kilobytes * 1024))
    graph, feed = cases.build(basic_blocks, "float32")
    made = planned(graph, machine, threads)
    assert sum("winograd" in record.kernel for record in made.records.values()) == 5
    assert len(made.overwritten) == 2  # The last layer's residual is its input too.
    assert_agrees_with_ref(graph, feed, "neon", threads=threads)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("network", [bottlenecks(), basic_blocks])
def test_layers_that_are_written_over_can_be_traced(network, dtype, starved):
    graph, feed = cases.build(network, dtype)
    with Session(graph, "neon", Options(threads=3)) as session:
        traced = session.trace(*feed)
        for name, expected in RefProgram(session.graph).trace(feed):
            allowed = {"float32": 1e-4, "float16": 2e-2, "int8": 0}[dtype]
            np.testing.assert_allclose(traced[name], expected, atol=allowed * abs(expected).max())


@pytest.mark.parametrize("threads", [1, 3])
def test_operands_and_packed_rows_take_the_place_of_what_is_dead(threads, starved):
    def network(b):
        x = b.conv(b.conv(b.input(1, 40, 40, 8), 32, (2, 2), stride=(2, 2)), 8)
        y = b.add(
            ops.Activation("abs"), b.conv(x, 300, (3, 3), stride=(2, 2), activation=ops.RELU6)
        )
        return b.conv(b.add(ops.Eltwise("mul"), y, b.input(1, 1, 1, 300)), 8)

    graph, feed = cases.build(network, "float32")
    kinds = [node.op.kind for node in planned(graph, starved, threads).overwritten.values()]
    assert kinds.count("activation") == kinds.count("eltwise") == 1
    assert ("conv" in kinds) == (threads > 1)
    assert_agrees_with_ref(graph, feed, "neon", threads=threads)


def test_half_sums_keep_their_residual_since_an_overflow_reads_it_again():
    def network(b):
        x = b.conv(b.input(1, 56, 56, 8), 256)
        return b.conv(b.conv(x, 512, (3, 3), pads=cases.SAME), 256, residual=x)

    for dtype, in_place in (("float32", True), ("float16", False)):
        overwritten = planned(cases.build(network, dtype)[0], A76, 4).overwritten
        assert any(node.residual is old for old, node in overwritten.items()) == in_place


def test_winograd_is_one_step_on_four_cores_of_a_pi_5():
    graph, _ = cases.build(cases.conv((1, 56, 56, 64), 64, (3, 3), pads=cases.SAME), "float32")
    made = planned(graph, A76, 4)
    assert ["winograd" in record.kernel for record in made.records.values()] == [True]
    assert len(made.steps) == 1


def test_threads_that_queue_for_dram_take_smaller_weights():
    def network(b):
        first = b.conv(b.input(1, 64, 64, 512), 512)
        return first, b.conv(b.input(1, 14, 14, 256), 256, (3, 3), pads=cases.SAME)

    graph, _ = cases.build(network, "float32")
    for threads, tile in ((1, "4x4"), (4, "2x2")):
        kernels = " ".join(r.kernel for r in planned(graph, A76, threads).records.values())
        assert f"winograd {tile}" in kernels


def decoder_step(b):
    query, key, value = b.input(3, 1, 64), b.input(3, 200, 64), b.input(3, 200, 64)
    past, pixels = b.input(3, 100, 64), b.input(1, 20, 20, 64)
    y = b.add(ops.Attention(1, 0.125), query, key, value)
    return b.add(ops.Concat(1), past, y), b.conv(pixels, 8)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_cache_is_read_where_the_caller_has_it(threads):
    graph, feed = cases.build(decoder_step, "float32")
    model = compile_graph(graph, CompileSettings(MACHINE, threads))
    assert set(model.table.input_words[::2]) == {1, 2, 3}
    loaded = LoadedModel(model)
    # Arrays at other addresses, and then some that must be copied after all.
    for inputs in (feed, [x * 2 for x in feed], [np.asfortranarray(-x) for x in feed], feed):
        before = [x.copy() for x in inputs]
        for ours, theirs in zip(loaded.run(inputs), RefProgram(graph).run(before), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
        assert all(map(np.array_equal, inputs, before))
    loaded.close()
