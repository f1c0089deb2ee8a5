"""Loading from memory, and a choice of cores: in the library, in `run` and on a board."""

import os
from pathlib import Path

import pytest

import graph_examples as ge
from graph_examples.support.errors import InputError
from tests.bundle.conftest import SANITIZE, needs, result_of, start
from tests.support.test_affinity import BAD_LISTS, work_for_two

CORE = max(os.sched_getaffinity(0))


def test_run_takes_cores(bundled, cli):
    run = bundled() / "run"
    here = cli(f"run tiny.onnx --cores={CORE},{CORE} --json=-").json
    for result in (here, result_of(run, f"--cores={CORE},{CORE}")):
        assert (result["cores"], result["threads"]) == (str(CORE), 1)
        assert result["machine"]["cores_available"] == 1
    for cores in [*BAD_LISTS, "1000"]:
        done = start(run, f"--cores={cores}")
        assert done.returncode == 2 and "--cores: " in done.stderr, cores


def test_a_board_takes_cores(board):
    graph, feed = work_for_two()
    with ge.prepare(graph, remote=board.url, cores=CORE, threads=2) as session:
        session.run(*feed)
        (server,) = board.servers()
        workers = [task for task in (server / "task").iterdir() if task.name != server.name]
        assert [os.sched_getaffinity(int(worker.name)) for worker in workers] == [{CORE}]
    with pytest.raises(InputError, match="core 1000 of adb:"):
        ge.prepare(graph, remote=board.url, cores=1000)


def test_the_library_loads_from_memory_onto_chosen_cores(bundled):
    needs("cc")
    folder, source = bundled("--name=lenet", "lenet"), Path(__file__).with_name("loading.c")
    words = "-Wall", "-Werror", *SANITIZE, f"-I{folder}/include", source
    built = start("cc", *words, folder / "lib/liblenet_network.a", "-pthread")
    assert built.returncode == 0, built.stderr
    done = start("./a.out", folder, str(CORE))
    assert (done.returncode, done.stderr) == (0, "")
