"""Cores, memory and sensors, read from mock /proc and /sys trees."""

import os
from pathlib import Path

import pytest

from graph_examples.backends.base import Options
from graph_examples.measure import machine
from graph_examples.support import cpu, limits, sysfs
from graph_examples.support.errors import InputError

A53, A55, A72, A73, A76, A78, X1 = 0xD03, 0xD05, 0xD08, 0xD09, 0xD0B, 0xD41, 0xD44
RK3588 = [(A55, 1800)] * 4 + [(A76, 2256)] * 2 + [(A76, 2352)] * 2


def write(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def write_all(root, files):
    for name, text in files.items():
        write(root, name, f"{text}\n")


def big_cores(root, layout, allowed=None, implementer=0x41):
    blocks = (
        f"processor\t: {i}\nCPU implementer\t: {implementer:#x}\nCPU part\t: {part:#x}\n"
        for i, (part, _) in enumerate(layout)
    )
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
        ([(A55, 1416)] * 4 + [(A55, 2000)] * 4, set(range(8))),  # Allwinner A527
        ([(0xFFE, 2000)] * 2 + [(0xFFF, 2150)] * 2, {2, 3}),  # Two designs that have no name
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
    with pytest.raises(InputError, match="0 to 256"):
        Options(threads=threads)


@pytest.mark.parametrize(
    ("implementer", "part", "model", "in_order"),
    [
        (0x51, 0x801, "cortex-a53", True),
        (0x51, 0x803, "cortex-a55", True),
        (0x51, 0x805, "cortex-a55", True),
        (0x48, 0xD40, "cortex-a76", False),
        (0x41, 0xD40, "neoverse-v1", False),
        (0x41, 0xD42, "cortex-a78ae", False),
        (0x41, 0xD87, "cortex-a725", False),
        (0x41, 0xD4E, "cortex-x3", False),
        (0x41, 0xD82, "cortex-x4", False),
        (0x41, 0xD85, "cortex-x925", False),
        (0x41, 0xD8E, "neoverse-n3", False),
        (0x41, 0xD84, "neoverse-v3", False),
        (0x48, 0xD03, "part 0xd03 of maker 0x48", False),
    ],
)
def test_a_part_is_read_with_its_implementer(tmp_path, implementer, part, model, in_order):
    (core,) = big_cores(tmp_path, [(part, 2000)], implementer=implementer)
    assert (core.model, core.in_order) == (model, in_order)


V2, V1 = "0::/a.slice/b.scope", "4:memory:/a/b\n3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/"
DOCKER_V1 = "2:cpu,cpuacct:/docker/f00d/job"  # Its mount starts at /docker/f00d.


def cgroup_tree(root, membership, files):
    write(root, "proc/self/cgroup", membership)
    write_all(root / "sys/fs/cgroup", files)


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        (V2, {"a.slice/b.scope/cpu.max": "250000 100000"}, 3),
        (V2, {"a.slice/b.scope/cpu.max": "800000 100000", "a.slice/cpu.max": "4000 1000"}, 4),
        (V2, {"a.slice/b.scope/cpu.max": "max 100000", "other/cpu.max": "1000 1000"}, 64),
        (V1, quota("cpu/a/b", -1) | quota("cpu/a", 200_000), 2),
        (V1, quota("cpu/a/b", -1), 64),
        (DOCKER_V1, quota("cpu", 300_000), 3),
        (DOCKER_V1, quota("cpu", 300_000) | quota("cpu/job", 100_000), 1),
    ],
)
def test_threads_keep_within_the_cgroups_quota(tmp_path, membership, files, threads):
    cgroup_tree(tmp_path, membership, files)
    assert cpu.default_threads(tmp_path, set(range(64))) == threads
    assert machine.record(root=tmp_path, allowed=set(range(64)))["cores_available"] == threads


def test_only_the_default_number_of_threads_heeds_a_quota(monkeypatch):
    monkeypatch.setattr(sysfs, "cpu_limit", lambda root: 1)
    assert (Options().thread_count, Options(threads=3).thread_count) == (1, 3)


@pytest.mark.parametrize(
    ("membership", "files", "left"),
    [
        (V2, {"a.slice/b.scope/memory.max": 900}, 900),
        (V2, {"a.slice/b.scope/memory.max": "max", "a.slice/memory.max": 700}, 700),
        (
            V2,
            {
                "a.slice/b.scope/memory.max": 900,
                "a.slice/memory.max": 1000,
                "a.slice/memory.current": 800,
                "a.slice/memory.stat": "anon 500\nactive_file 100\ninactive_file 200",
            },
            500,
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/a/b/memory.limit_in_bytes": 600,
                "memory/a/b/memory.usage_in_bytes": 300,
                "memory/a/b/memory.stat": "inactive_file 7\ntotal_inactive_file 100",
            },
            400,
        ),
    ],
)
def test_memory_keeps_within_every_cgroup_above_the_process(tmp_path, membership, files, left):
    cgroup_tree(tmp_path, membership, files)
    assert limits.available_memory(tmp_path) == left


def zones(root, **millidegrees):
    for index, (kind, reading) in enumerate(millidegrees.items()):
        write_all(root / f"sys/class/thermal/thermal_zone{index}", {"type": kind, "temp": reading})


def test_an_orins_idle_zone_is_left_out(tmp_path, monkeypatch):
    """An empty pipe that may not block gives EAGAIN, as such a zone does."""
    zones(tmp_path, cv0=99_000, cpu=48_500, off=-256_000)
    idle, writer = os.pipe2(os.O_NONBLOCK)
    real_open = Path.open

    def open_zone(path, *arguments, **keywords):
        if path.match("thermal_zone0/temp"):
            return open(os.dup(idle), *arguments, **keywords)
        return real_open(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", open_zone)
    try:
        assert machine.record(root=tmp_path)["temperature_c"] == 48.5
    finally:
        os.close(idle)
        os.close(writer)


def test_a_nanos_power_chip_is_not_taken_for_heat(tmp_path):
    zones(tmp_path, **{"PMIC-Die": 100_000, "CPU-therm": 41_000})
    record = machine.record(root=tmp_path)
    assert (record["temperature_c"], machine.doubts(record, [])) == (41, [])


@pytest.mark.parametrize("soc", ["soc", "soc@107c000000"], ids=["Pi 4", "Pi 5"])
def test_a_pis_low_voltage_is_reported(tmp_path, soc):
    write(tmp_path, f"sys/devices/platform/{soc}/{soc}:firmware/get_throttled", "50001\n")
    assert machine.record(root=tmp_path)["throttling"] == ["the firmware reports under-voltage"]
