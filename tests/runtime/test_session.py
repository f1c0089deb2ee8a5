"""A prepared network under bad input, threads, a fork and long use."""

import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.formats.tosa import to_tosa
from graph_examples.graph import Graph, ops
from graph_examples.runtime import Session
from graph_examples.support import limits
from graph_examples.support.errors import GraphExamplesError, InputError, TargetError
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.support.processes import finish, start

SMALL = cases.conv((1, 8, 8, 16), 16, activation=ops.RELU)


def prepare(target):
    graph, (x,) = cases.build(SMALL, "float32")
    return Session(graph, target, Options(threads=2), fallback=False), x


@pytest.mark.parametrize(
    ("feed", "cause"),
    [
        ([], "takes 1 input"),
        ([np.zeros((1, 16, 8, 8))], r"\(1, 8, 8, 16\), not \(1, 16, 8, 8\)"),
        ([np.zeros((1, 8, 8, 16), complex)], "float32, not complex"),
    ],
)
def test_wrong_inputs_are_refused(feed, cause):
    with pytest.raises(InputError, match=cause):
        prepare("ref")[0].run(*feed)


def test_any_memory_order_and_float_type_is_taken(target):
    session, x = prepare(target)
    np.testing.assert_array_equal(session.run(np.asfortranarray(x, ">f8")), session.run(x))


def test_a_closed_session_refuses(target):
    session, x = prepare(target)
    session.close()
    session.close()
    with pytest.raises(TargetError, match="closed"):
        session.run(x)


def test_threads_may_share_a_session_or_prepare_their_own(target):
    shared, x = prepare(target)

    def work(factor):
        sessions = shared, prepare(target)[0]
        return [session.run(x * factor)[0] for _ in range(20) for session in sessions]

    with ThreadPoolExecutor(4) as pool:
        for factor, results in enumerate(pool.map(work, range(4))):
            (expected,) = RefProgram(shared.graph).run([x * factor])
            np.testing.assert_allclose(results, [expected] * 40, atol=1e-4)


FORKING = """
import os, signal, sys
from graph_examples.support.errors import TargetError
from tests.runtime.test_session import prepare
session, x = prepare(sys.argv[1])
(before,) = session.run(x)
if os.fork() == 0:
    signal.alarm(60)
    for attempt in (lambda: session, lambda: prepare(sys.argv[1])[0]):
        try:
            print("same" if (attempt().run(x)[0] == before).all() else "wrong")
        except TargetError as error:
            print("refused" if "fork" in str(error) else error)
    sys.exit()
print(os.wait()[1], (session.run(x)[0] == before).all())
"""


def test_a_forked_child_is_refused_clearly_and_the_parent_goes_on(target):
    status, output = finish(start(FORKING, target))
    inherited, fresh, *parent = output.split()
    assert (status, inherited, parent) == (0, "refused", ["0", "True"])
    # An OpenCL driver's own threads do not survive a fork.
    assert fresh in (("same", "refused") if target == "cl" else ("same",))


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_ten_thousand_runs_do_not_leak(target):
    session, x = prepare(target)
    for _ in range(500):
        session.run(x)
    before = resident_bytes()
    for _ in range(10_000):
        session.run(x)
    assert resident_bytes() - before < 1_500_000


def test_dropped_sessions_give_back_their_threads_and_files(target):
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd"))

    prepare(target)
    before = held()
    for _ in range(8):
        session, x = prepare(target)
        session.run(x)
    del session
    time.sleep(0.05)
    assert held() < before + 4


def test_names_reach_neither_code_nor_paths(target, cold_cache, tmp_path):
    name = '../../../escaped */ "; }\n#error %s {0} \\ \0 é' + "x" * 300
    graph, feed = cases.build(SMALL, "float32")
    (node,) = graph.nodes
    inputs = tuple(replace(tensor, name=name) for tensor in node.inputs)
    output = replace(node.output, name=name)
    node = replace(node, name=name, inputs=inputs, outputs=(output,))
    assert_agrees_with_ref(Graph([inputs[0]], [node], [output]), feed, target)
    for path in tmp_path.rglob("*"):
        assert "escaped" not in path.name
        assert path.is_dir() or b"escaped" not in path.read_bytes()


@pytest.mark.parametrize("name", ["neon", "ref"])
def test_a_network_beyond_memory_is_refused_with_the_sizes(name, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 50_000_000)
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (8, 512, 512, 16)))]
    with pytest.raises(GraphExamplesError, match=r"needs .* MB .* but 50 MB"):
        Session(graph, name, fallback=False)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_filler_beyond_half_precision_is_infinite_with_no_warning(target):
    graph, feed = cases.build(cases.unary(ops.Pad(((0, 0), (1, 0)), -1e9), 1, 2), "float16")
    assert to_tosa(graph) and to_tflite(graph)
    for each in (target, "cpu", "ref"):
        with Session(graph, each, fallback=False) as session:
            assert session.run(*feed)[0].tolist() == [[-np.inf, *feed[0][0]]]
