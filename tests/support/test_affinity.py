"""A choice of cores for each model. What the kernel says of each thread is the judge."""

import os
import threading
from pathlib import Path

import pytest

import graph_examples as ge
from graph_examples.backends.base import Options
from graph_examples.support.errors import InputError
from tests.backends.cases import Builder

BAD_LISTS = ["", "big", "3-1", "1,", "-1", "0-", "1-2-3", "0 1", "1024", "0-300", "0.5", "٣"]


def work_for_two():
    b = Builder("float32")
    b.graph.outputs = [b.conv(b.input(1, 64, 64, 32), 32)]
    return b.graph, b.feed


def thread_ids():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


@pytest.mark.parametrize("cores", ["4-6,9", " 9, 4,5-6,5\n", [4, 5, 6, 9], {9, 6, 5, 4}])
def test_a_list_is_respelt_and_gives_a_thread_for_each_core(cores):
    assert (Options(cores=cores).cores, Options(cores=cores).thread_count) == ("4-6,9", 4)
    assert Options(cores=range(4, 8), threads=2).thread_count == 2


@pytest.mark.parametrize("cores", BAD_LISTS)
def test_a_bad_list_is_refused(cores):
    with pytest.raises(InputError, match="cores"):
        Options(cores=cores)


def test_a_core_that_is_not_there_is_refused():
    with pytest.raises(InputError, match=r"core 1000 of this machine .* Choose among \d"):
        ge.prepare(work_for_two()[0], cores=1000)


@pytest.mark.parametrize("target", ["neon", "cpu"])
def test_two_models_keep_to_their_own_cores(target, monkeypatch):
    graph, feed = work_for_two()
    mine, moves, move = os.sched_getaffinity(0), [], os.sched_setaffinity
    ge.prepare(graph, target, threads=2).close()  # Libraries start their own threads once.
    sessions = {}
    for core in (min(mine), max(mine)):
        before = thread_ids()
        sessions[core] = ge.prepare(graph, target, cores=[core], threads=2)
        workers = thread_ids() - before
        assert workers and all(os.sched_getaffinity(worker) == {core} for worker in workers)

    def noting(thread, cores):
        moves.append((threading.get_native_id(), cores))
        move(thread, cores)

    monkeypatch.setattr(os, "sched_setaffinity", noting)
    for core, session in sessions.items():
        moves.clear()
        with session:
            session.run(*feed)
        own = [cores for thread, cores in moves if thread == threading.get_native_id()]
        assert own == ([{core}, mine] if len(mine) > 1 else [])
    assert os.sched_getaffinity(0) == mine
