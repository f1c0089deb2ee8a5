"""Cores and memory, read from mock /proc and /sys trees."""

import pytest

from graph_examples.backends.base import Options
from graph_examples.support import cpu, limits
from graph_examples.support.errors import InputError

A53, A55, A72, A73, A76, A78, X1 = 0xD03, 0xD05, 0xD08, 0xD09, 0xD0B, 0xD41, 0xD44
RK3588 = [(A55, 1800)] * 4 + [(A76, 2256)] * 2 + [(A76, 2352)] * 2


def write(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def big_cores(root, layout, allowed=None):
    blocks = (f"processor\t: {i}\nCPU part\t: {part:#x}\n" for i, (part, _) in enumerate(layout))
    write(root, "proc/cpuinfo", "\n".join(blocks))
    for index, (_, mhz) in enumerate(layout):
        if mhz:
            clock = f"sys/devices/system/cpu/cpu{index}/cpufreq/cpuinfo_max_freq"
            write(root, clock, f"{mhz * 1000}\n")
    return cpu.big_cores(cpu.cores(root, allowed or set(range(len(layout)))))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (RK3588, {4, 5, 6, 7}),
        ([(A53, 1416)] * 4 + [(A72, 1800)] * 2, {4, 5}),
        ([(A72, 1500)] * 4, {0, 1, 2, 3}),
        ([(A72, 2000), (A72, 2100)], {0, 1}),
        ([(A53, None)] * 2, {0, 1}),
        ([(A53, 1896)] * 2 + [(A73, 1800)] * 4, {2, 3, 4, 5}),
        ([(A55, None)] * 2 + [(A76, None)] * 2, {2, 3}),
        ([(A53, 1400)] * 2 + [(A53, 2000)] * 2, {2, 3}),
        ([(A55, 1800)] * 4 + [(A78, 2420)] * 3 + [(X1, 2840)], {4, 5, 6, 7}),
    ],
)
def test_big_cores(tmp_path, layout, expected):
    assert {core.index for core in big_cores(tmp_path, layout)} == expected


def test_a_process_held_to_little_cores_uses_them(tmp_path):
    found = big_cores(tmp_path, RK3588, {0, 1})
    assert [(core.index, core.model) for core in found] == [(0, "cortex-a55"), (1, "cortex-a55")]


def test_memory_is_the_least_of_the_kernel_and_the_container(tmp_path):
    assert limits.available_memory(tmp_path) is None
    write(tmp_path, "proc/meminfo", "MemAvailable:  3000 kB\nSwapFree: 1000 kB\n")
    write(tmp_path, "sys/fs/cgroup/memory.max", "max\n")
    assert limits.available_memory(tmp_path) == 4000 * 1024
    write(tmp_path, "sys/fs/cgroup/memory.max", "12345\n")
    assert limits.available_memory(tmp_path) == 12345


def test_work_beyond_memory_is_refused_with_its_sizes(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 100_000_000)
    limits.require_memory("Small", weights=99_000_000)
    with pytest.raises(InputError, match=r"80 MB for weights and 30 MB for tensors, but 100 MB"):
        limits.require_memory("Large", weights=80_000_000, tensors=30_000_000)


@pytest.mark.parametrize("threads", [-1, limits.MAX_THREADS + 1])
def test_thread_limit(threads):
    with pytest.raises(InputError, match="out of range"):
        Options(threads=threads)
