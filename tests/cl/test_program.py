"""Memory, caches, launches and faults."""

import itertools
import os
import signal
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.cl import binaries, memory, program, schedule
from graph_examples.backends.cl.device import open_device
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.errors import InputError
from tests.backends import cases


def chain(b):
    """Five layers of one shape, whose tensors of 4 KiB are alive three at a time."""
    x = b.conv(b.input(1, 8, 8, 16), 16)
    return b.conv(b.add(ops.Eltwise("mul"), b.conv(b.conv(x, 16), 16), x), 16)


def compiled(device, graph):
    return program.ClProgram(device, device.compiler(Options()).compile(graph))


def assert_right(device, graph, feed, built=None):
    actual = compiled(device, built or graph).run(feed)[0]
    np.testing.assert_allclose(actual, RefProgram(graph).run(feed)[0], atol=1e-4)


def unloadable(graph):
    def hide(tensor):
        if not tensor.constant:
            return tensor
        return replace(tensor, constant=replace(tensor.constant, load=pytest.fail))

    return graph.with_nodes(replace(n, inputs=tuple(map(hide, n.inputs))) for n in graph.nodes)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_warm_start_neither_loads_weights_nor_compiles(opened, own_cache, monkeypatch):
    graph, feed = cases.build(chain, "float32")
    assert_right(opened, graph, feed)
    monkeypatch.setattr(binaries, "_launch_idle", pytest.fail)
    with monkeypatch.context() as patch:
        patch.setattr("graph_examples.backends.cl.lowering.lower", pytest.fail)
        assert_right(opened, graph, feed, unloadable(graph))
    assert_right(opened, *cases.build(chain, "float32", seed=1))  # Other weights, the same code.


def test_refused_binary_is_rebuilt(opened, own_cache):
    if opened.info.platform == "rusticl":
        pytest.skip("Rusticl aborts on a foreign binary, which the cache's key keeps from it")
    graph, feed = cases.build(chain, "float32")
    compiled(opened, graph)
    (entry,) = (cache.folder() / "cl-programs").iterdir()
    cache.store("cl-programs", entry.name, b"no binary of this driver's")
    assert_right(opened, graph, feed)


def test_cache_can_be_turned_off(opened, own_cache):
    Session(cases.build(chain, "float32")[0], "cl", Options(cl_cache=False), fallback=False)
    assert cache.usage().keys() <= {"source-digest"}


@pytest.mark.parametrize(
    "change", [{"shares_memory": False}, {"shares_memory": True}, {"max_buffer_bytes": 5000}]
)
def test_other_kinds_of_memory(opened, change):
    assert_right(replace(opened, **change), *cases.build(chain, "float32"))


def test_long_kernels_are_sliced(opened, monkeypatch):
    monkeypatch.setitem(schedule.JOB_WORK, opened.info.kind, 5000)
    lanes = replace(opened, family=replace(opened.family, serial=False, group=2))
    assert_right(lanes, *cases.build(chain, "float32"))


def test_too_large_for_the_device(opened):
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (25, 10**6)))]
    with pytest.raises(InputError, match=r"tensor of 100 MB.* is 64 MB"):
        compiled(replace(opened, max_buffer_bytes=64 * 10**6), graph)
    with pytest.raises(InputError, match=r"200 MB for tensors.* has 150 MB"):
        compiled(replace(opened, info=replace(opened.info, memory_bytes=150 * 10**6)), graph)


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_profile_has_each_layer_and_transfer(opened, has_timestamps):
    graph, feed = cases.build(chain, "float32")
    steps = compiled(replace(opened, has_timestamps=has_timestamps), graph).profile(feed)
    assert [step.layer for step in steps if step.layer] == [node.name for node in graph.nodes]
    assert [step.kernel for step in steps if not step.layer] == ["upload", "queue", "download"]


def test_names_and_repeats_stay_out_of_the_code(opened):
    graph, hostile = Graph(), "*/ #error"
    x = graph.add_input(hostile, (4, 8))
    for _ in range(3):
        weights = Tensor.of(hostile, np.ones((8, 8), np.float32))
        x = graph.add(ops.Dense(), x, weights, Tensor.of(hostile, np.ones(8, "f4")), name=hostile)
    graph.outputs = [x]
    lowered = opened.compiler(Options()).compile(graph).lowered
    (source,) = {kernel.source for kernel in lowered.kernels}
    assert "error" not in source


PREPARE = """
import os
from graph_examples.backends.base import Options
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError
from tests.backends import cases
graph, feed = cases.build(cases.dense((4, 8), 8), "float32")
session = Session(graph, "cl", Options(threads=1), fallback=False)
"""
FORK = """
print(session.device.threads, flush=True)
if os.fork() == 0:
    try:
        Session(graph, "cl", fallback=False)
    except TargetError as error:
        print(error)
    raise SystemExit
assert os.wait()[1] == 0
session.run(*feed)
"""
FOREVER = """
try:
    print(flush=True)
    while True:
        session.run(*feed)
except KeyboardInterrupt:
    print(session.run(*feed)[0].shape)
"""


def test_thread_limit_and_refusal_after_fork(opened, pytestconfig):
    command = [sys.executable, "-c", PREPARE + FORK]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=120)
    takes_a_limit = "Portable" in opened.info.platform or opened.info.kind == "gpu"
    assert output.startswith("1\n" if takes_a_limit else f"{opened.info.compute_units}\n")
    assert "spawn" in output


def test_interrupt_leaves_a_session_usable(opened, pytestconfig):
    command = [sys.executable, "-c", PREPARE + FOREVER]
    with subprocess.Popen(
        command,
        cwd=pytestconfig.rootpath,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=120)[0] == b"(4, 8)\n"


@pytest.mark.slow
def test_no_leak(opened):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    graph, feed = cases.build(chain, "float32")
    ready = compiled(opened, graph)
    sizes = []
    for runs in (500, 10_000):
        for _ in range(runs):
            ready.run(feed)
        sizes.append(resident())
    assert sizes[1] - sizes[0] < 2**20


def as_gpu(opened, **changes):
    return replace(opened, info=replace(opened.info, kind="gpu"), **changes)


@pytest.mark.parametrize("largest_buffer", [4096 + 256, 2**20])
def test_every_tensor_has_spare_bytes_after_it(opened, largest_buffer):
    graph, _ = cases.build(chain, "float32")
    small = replace(opened, max_buffer_bytes=largest_buffer)
    model = small.compiler(Options()).compile(graph)
    buffers = memory.Memory(small, model).buffers
    for kernel, launch in zip(model.lowered.kernels, model.schedule.launches, strict=True):
        for view, (buffer, first) in zip(kernel.arguments.values(), launch.arguments, strict=True):
            end = (first - view.offset) * view.storage.dtype.itemsize + view.storage.nbytes
            assert end + 64 <= buffers[buffer].size <= largest_buffer


def test_a_gpu_gets_whole_copies_cold_and_warm(opened, own_cache):
    graph, feed = cases.build(lambda b: b.conv(b.conv(b.input(1, 2, 2, 48), 48), 48), "float32")
    for _ in range(2):
        assert_right(as_gpu(opened), graph, feed)


@pytest.mark.parametrize(
    ("kind", "name", "cores", "most"),
    [
        ("gpu", "Mali-T860", 4, 2e8),
        ("gpu", "Mali-G52 r1 (Panfrost)", 2, 2e8),
        ("gpu", "Mali-G71", 8, 2e8),
        ("gpu", "Mali-G57 (Panfrost)", 1, 2.6e8),
        ("gpu", "Mali-LODX r0p0", 4, 2e9),
        ("gpu", "Mali-G610 (Panfrost)", 9999, 2e9),
        ("cpu", "pthread", 4, 2e9),
    ],
)
def test_no_job_outlasts_a_watchdog(opened, monkeypatch, kind, name, cores, most):
    """Kernels that claim much work are sliced, and no more than one slice's work is flushed."""
    graph, feed = cases.build(chain, "float32")
    lanes = replace(opened.family, serial=False, group=1)
    info = replace(opened.info, kind=kind, name=name, compute_units=cores)
    posing = replace(opened, family=lanes, info=info)
    model = posing.compiler(Options()).compile(graph)
    launches = model.schedule.launches
    launches[:] = [launch._replace(work=10**9) for launch in launches]
    ready = program.ClProgram(posing, model)
    np.testing.assert_allclose(ready.run(feed)[0], RefProgram(graph).run(feed)[0], atol=1e-4)
    jobs = [0]

    def enqueue(launch, queue):
        jobs[-1] += launch.work
        return SimpleNamespace(wait=lambda: None)

    monkeypatch.setattr(program._Launch, "enqueue", enqueue)
    ready._enqueue(SimpleNamespace(flush=lambda: jobs.append(0)), ready._launches)
    assert sum(jobs) == pytest.approx(1e9 * len(launches))
    assert 0.4 * most < max(jobs) <= 1.3 * most


class Clockless:
    """A device as Rusticl describes it on Linux 6.1."""

    profiling_timer_resolution = 0

    def __init__(self, handle):
        self._handle = handle

    def __getattr__(self, name):
        return getattr(self._handle, name)


def test_a_device_without_a_clock_is_timed_by_the_host(opened):
    info = replace(opened.info, handle=Clockless(opened.info.handle))
    assert not open_device(info, None, use_cache=True).has_timestamps


@pytest.mark.parametrize("fault", ["refuses the queue", "stamps zeros"])
def test_so_is_one_that_only_claims_a_clock(opened, monkeypatch, fault):
    graph, feed = cases.build(chain, "float32")
    ready = compiled(replace(opened, has_timestamps=True), graph)

    def refuse(*_, **__):
        raise program.cl.LogicError("clCreateCommandQueue failed: INVALID_QUEUE_PROPERTIES")

    if fault == "stamps zeros":
        monkeypatch.setattr(program.cl.Event, "profile", SimpleNamespace(start=0, end=0))
    else:
        monkeypatch.setattr(program.cl, "CommandQueue", refuse)
    monkeypatch.setattr(program.time, "perf_counter", itertools.count().__next__)
    assert [step.milliseconds for step in ready.profile(feed) if step.layer] == [1e3] * 5


UPLOAD = """
import numpy as np
from dataclasses import replace
from graph_examples.backends.base import Options
from graph_examples.backends.cl import device, discovery, memory
from graph_examples.graph import Constant, Graph, Tensor, ops

def kilobytes(name):
    return next(int(x.split()[1]) for x in open("/proc/self/status") if x.startswith(name))

opened = device.open_device(discovery.choose_device(None), None, use_cache=False)
gpu = replace(opened, info=replace(opened.info, kind="gpu"))
graph = Graph()
x = graph.add_input("x", (1, 1024))
for layer in range(32):
    ones = Constant((1024, 1024), x.dtype, f"ones {layer}", lambda: np.ones((1024, 1024), "f4"))
    x = graph.add(ops.Dense(), x, Tensor.of("w", ones), Tensor.of("b", np.ones(1024, "f4")))
model = gpu.compiler(Options(cl_cache=False)).compile(graph.with_outputs([x]))
before = kilobytes("VmRSS")
buffers = memory.Memory(gpu, model).buffers
print((kilobytes("VmHWM") - before) / 2**17)
"""


def test_weights_are_never_in_memory_twice(opened, pytestconfig):
    command = [sys.executable, "-c", UPLOAD]
    assert float(subprocess.check_output(command, cwd=pytestconfig.rootpath)) < 1.5


EXPONENTIAL = """
import numpy as np
from graph_examples.backends import open_backend
from graph_examples.backends.base import Options
from graph_examples.graph import Graph, ops
graph = Graph()
graph.outputs = [graph.add(ops.Softmax(), graph.add_input("x", (1, 2)))]
program = open_backend("cl", Options()).compile(graph)
print(program.digest, program.run([np.array([[1, 0]], "f4")])[0][0, 0])
"""


@pytest.mark.slow
def test_a_binary_does_not_outlive_the_flags_that_it_was_built_with(opened, own_cache):
    if "Portable" not in opened.info.platform:
        pytest.skip("Only PoCL takes these flags")

    def run(**variables):
        command = [sys.executable, "-c", EXPONENTIAL]
        digest, score = subprocess.check_output(command, env=os.environ | variables).split()
        return digest, float(score)

    faulty = {"POCL_EXTRA_BUILD_FLAGS": "-D_cl_exp=_cl_exp2"}
    spoilt, sound = run(**faulty), run()
    assert (run(**faulty), run()) == (spoilt, sound) and spoilt[0] != sound[0]
    assert sound[1] == pytest.approx(np.e / (np.e + 1))
    if "debian" in opened.info.driver:  # Other builds name their functions otherwise.
        assert spoilt[1] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("name", "matters"),
    [("PAN_MESA_DEBUG", True), ("POCL_LLVM_CPU_NAME", True), ("POCL_MAX_PTHREAD_COUNT", False)],
)
def test_binaries_are_keyed_on_the_drivers_settings(opened, monkeypatch, name, matters):
    before = binaries._key(opened, "source")
    monkeypatch.setenv(name, "7")
    assert (binaries._key(opened, "source") != before) == matters
