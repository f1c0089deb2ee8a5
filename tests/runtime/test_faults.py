"""No fault in the cache or the process gives a wrong answer, or breaks a later run."""

import signal
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.graph import Constant, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support import digest
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.support.processes import finish, start

pytestmark = pytest.mark.usefixtures("cold_cache")
CHECK = "import sys; from tests.runtime.test_faults import check; check(sys.argv[1])"


def check(target, seed=0):
    case = cases.conv((1, 6, 6, 16), 24, (3, 3))
    assert_agrees_with_ref(*cases.build(case, "float32", seed), target)


def test_changed_weights_never_meet_a_stale_entry(target):
    for seed in (0, 1, 0):
        check(target, seed)


def test_changed_code_never_meets_weights_that_the_old_code_made(target, tmp_path, monkeypatch):
    """A recipe's name stays the same when a new version changes what it computes."""
    monkeypatch.setattr(digest, "_PACKAGES", [tmp_path])
    try:
        for factor in (1, 2):
            (tmp_path / "network.py").write_text(f"FACTOR = {factor}")
            digest.source_digest.cache_clear()
            b = cases.Builder("float32")
            weights, bias = b.parameters(8, 8)
            made = Constant.derive("scale", partial(np.multiply, factor), weights.data)
            y = b.add(ops.Dense(), b.input(1, 8), Tensor.of("w", made), bias)
            assert_agrees_with_ref(*b.finish(y), target)
    finally:
        digest.source_digest.cache_clear()


@pytest.mark.slow
def test_corrupt_entries_are_rebuilt(target, cold_cache):
    assert finish(start(CHECK, target))[0] == 0
    entries = [path for path in cold_cache.glob("*/*") if path.is_file()]
    assert entries
    for entry in entries:
        content = entry.read_bytes()
        entry.write_bytes(content[:64] + bytes(reversed(content[64:-64])) + content[-64:])
    assert finish(start(CHECK, target))[0] == 0


def test_a_cache_that_cannot_be_written_costs_only_a_warning(target, cold_cache, capsys):
    cold_cache.parent.mkdir(exist_ok=True)
    cold_cache.write_text("a file where the folder belongs stops root too")
    check(target)
    assert capsys.readouterr().err.count("Cannot write the cache") == 1


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["cache.store", "cache._trailer", "os.replace"])
def test_a_kill_while_preparing_does_no_harm(target, moment):
    """The moments: after compiling, in the middle of a write, and just before its rename."""
    trap = "import os; from graph_examples.support import cache\n"
    trap += f"{moment} = lambda *_: os.kill(os.getpid(), 9)\n"
    assert finish(start(trap + CHECK, target))[0] == -signal.SIGKILL
    assert finish(start(CHECK, target))[0] == 0


@pytest.mark.slow
def test_eight_runs_at_once_on_a_cold_cache(target, cold_cache):
    runs = [start(CHECK, target) for _ in range(8)]
    assert [finish(run)[0] for run in runs] == [0] * 8
    assert not list(cold_cache.glob("*/*.partial"))
    check(target)


def test_a_run_after_an_interrupted_one_is_right(target):
    graph, (x,) = cases.build(cases.residual_block, "float32")
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with Session(graph, target, Options(threads=3), fallback=False) as session:
            expected = session.run(x)
            for delay in np.geomspace(1e-5, 1e-2, 40):
                with suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, delay)
                    for _ in range(1000):
                        session.run(-x)
                np.testing.assert_array_equal(session.run(x), expected)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


LONG_RUN = """
import signal, sys
from graph_examples.graph import ops
from graph_examples.runtime import Session
from tests.backends import cases
signal.signal(signal.SIGINT, signal.default_int_handler)
b = cases.Builder("float32")
y, parameters = b.input(1, 160, 160, 128), b.parameters(128, 5, 5, 128)
for _ in range(100):
    y = b.add(ops.Conv(pads=(2, 2, 2, 2), activation=ops.RELU6), y, *parameters)
graph, feed = b.finish(y)
session = Session(graph, sys.argv[1], fallback=False)
try:
    print("running", flush=True)
    session.run(*feed)
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


@pytest.mark.slow
def test_ctrl_c_stops_native_code(target):
    """The run is 2,000 GFLOP, many seconds on any processor, so it cannot just have ended."""
    process = start(LONG_RUN, target)
    try:
        assert process.stdout.readline() == "running\n"
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=3)[0] == "interrupted\n"
        assert process.returncode == 0
    finally:
        process.kill()
