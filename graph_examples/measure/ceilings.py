"""The two ceilings of a roofline: how fast the cores multiply, and how fast memory feeds them."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from graph_examples.backends.neon.peak import fma_peak_gflops

_BUFFER_BYTES = 128 * 2**20  # Beyond the caches, and within a small board's memory.


def measure_ceilings(threads: int) -> dict[str, float]:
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
