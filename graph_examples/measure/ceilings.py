"""The two ceilings of a roofline: how fast the cores multiply, and how fast memory feeds them."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from graph_examples.backends.neon.layout import allocate
from graph_examples.backends.neon.thread_pool import preferred_cores
from graph_examples.codegen import jit
from graph_examples.codegen.function import Function, module_text
from graph_examples.codegen.linker import LoadedCode
from graph_examples.codegen.machine import Machine, detect
from graph_examples.codegen.values import Type
from graph_examples.support.affinity import confined

_ITERATIONS = 2_000_000
_ROUNDS = 12
_BUFFER_BYTES = 128 * 2**20  # Beyond the caches, and within a small board's memory.


def _source(machine: Machine, chains: int) -> str:
    f = Function("peak", machine)
    places = [f.arguments + machine.vector_bytes * index for index in range(chains + 1)]
    factor, *starts = (f.load(place, Type("float", machine.lanes)) for place in places)
    sums = [f.variable(start) for start in starts]
    for _ in f.loop(_ITERATIONS):
        for total in sums:
            total.set(factor.multiply_add(factor, total.get()))
    for place, total in zip(places, sums, strict=False):
        f.store(place, total.get())
    return module_text([f])


def fma_peak_gflops(threads: int) -> float:
    """Measure the best of several short rounds, on all the threads at once."""
    machine = detect()
    chains = machine.registers * 3 // 4
    library = LoadedCode([jit.object_code(_source(machine, chains), machine)])
    spin = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(library.address("peak"))

    def work(_: int) -> None:
        zeros = allocate(machine.vector_bytes * (chains + 1))
        with confined(preferred_cores(threads)):
            for _ in range(4):
                spin(zeros.ctypes.data)

    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_ROUNDS):
            start = time.perf_counter()
            list(pool.map(work, range(threads)))
            seconds.append(time.perf_counter() - start)
    return threads * 4 * _ITERATIONS * chains * machine.lanes * 2 / min(seconds) / 1e9


def measure_ceilings(threads: int) -> dict[str, float]:
    """Measure both, on this many threads."""
    return {"gflops": fma_peak_gflops(threads), "gbytes_per_s": _copy_bandwidth(threads)}


def _copy_bandwidth(threads: int) -> float:
    """GB read and written each second by the best of several large copies."""
    sources, copies = np.ones((2, threads, _BUFFER_BYTES // threads), np.uint8)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.copyto, copies, sources))
            seconds.append(time.perf_counter() - start)
    return float(2 * sources.nbytes / min(seconds) / 1e9)
