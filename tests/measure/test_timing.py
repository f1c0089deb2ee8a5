import csv
import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from graph_examples.backends.base import Device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.measure import machine, phases
from graph_examples.measure.profile import format_profile, write_chrome_trace
from graph_examples.measure.timing import Timer
from graph_examples.runtime import LayerTime, session
from tests.measure.small import write_tree

CLOCKS = "sys/devices/system/cpu/cpu1/cpufreq"
QUIET_BOARD = {
    "proc/cpuinfo": "processor: 0\nCPU part: 0xd05\n\nprocessor: 1\nCPU part: 0xd0b\n",
    "proc/device-tree/model": "Some Board\0",
    f"{CLOCKS}/scaling_governor": "performance\n",
    f"{CLOCKS}/scaling_cur_freq": "2256000\n",
    f"{CLOCKS}/scaling_max_freq": "2400000\n",
    f"{CLOCKS}/cpuinfo_max_freq": "2400000\n",
    "sys/class/thermal/thermal_zone0/temp": "41500\n",
    "sys/class/thermal/thermal_zone1/temp": "",
    "sys/class/thermal/cooling_device0/type": "cpufreq-cpu4\n",
    "sys/class/thermal/cooling_device0/cur_state": "0\n",
    "sys/class/devfreq/fb000000.gpu/governor": "simple_ondemand\n",
    "sys/class/devfreq/fb000000.gpu/cur_freq": "300000000\n",
}
STEADY = [10.0, 10.2, 9.9] * 4


@pytest.fixture
def timed(monkeypatch):
    """Phases of known length, on a clock that only the test moves."""
    clock, lengths = [100.0], iter([0.5, 0.25, 0.004, 0.001, 0.003, 0.002])

    def advance(seconds):
        clock[0] += seconds

    monkeypatch.setattr(phases, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(phases, "_process_age", lambda: 0.1)
    watch = phases.Phases()
    with watch.phase("load"):
        advance(1)
    advance(0.04)
    with watch.phase("prepare"):
        advance(2)
    monkeypatch.setattr(session, "time", phases.time)
    fake = SimpleNamespace(
        run=lambda: advance(next(lengths)), reset=lambda: None, keeps_state=False, on_board=None
    )
    fake.timed_runs = partial(session.Session.timed_runs, fake)
    timer = Timer(watch, fake, [])
    timer.warm_up(2)
    timer.time(4)
    return watch


def test_each_run_counts_in_one_phase(timed):
    spans = {"startup": 100, "load": 1000, "prepare": 2000, "first_run": 500, "warmup": 250}
    spans |= {"steady": 10, "other": 40, "wall": 3900}
    steady = {"min": 1, "median": 2.5, "mean": 2.5, "p90": 3.7, "max": 4, "deviation": 1.2909944}
    assert timed.timing_ms() == pytest.approx(spans | steady | {"p99": 3.97})


def test_the_csv_has_the_columns_of_one_and_no_formula(timed, tmp_path):
    timed.write_csv(tmp_path / "t.csv", "=1+1", "cl")
    header, row = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert ",".join(header) == (
        "Model,Backend,ModelLoad_Time,Prepare_Time,Execute_Time_Min,Execute_Time_Max,"
        "Execute_Time_Mean,ModelLoad_RSS,Prepare_RSS,Execute_RSS,Peak_RSS,"
        "ModelLoad_HWM,Prepare_HWM,Execute_HWM,Peak_HWM"
    )
    assert row[:7] == ["'=1+1", "cl", "1000.0", "2000.0", "1.0", "4.0", "2.5"]


def test_memory_follows_an_allocation():
    watch = phases.Phases()
    with watch.phase("load"):
        block = np.ones(80_000_000, np.uint8)
    with watch.phase("prepare"):
        del block
    memory = watch.memory_mb()
    assert memory["load"]["resident"] - memory["prepare"]["resident"] == pytest.approx(80, abs=10)
    assert memory["prepare"]["peak"] > memory["prepare"]["resident"] + 70


def board(root, changes, kind="cpu", threads=2):
    write_tree(root, QUIET_BOARD | changes)
    return machine.record(Device("device", kind, threads), root, allowed={0, 1})


def test_a_quiet_board_is_recorded_without_doubts(tmp_path):
    record = board(tmp_path, {})
    assert machine.format_record(record) == (
        "Machine: Some Board, 1 x cortex-a76 + 1 x cortex-a55, governor performance, 2256 MHz, "
        "42 C, GPU at 300 MHz"
    )
    assert record["versions"]["numpy"] == np.__version__
    assert machine.doubts(record, STEADY) == []


@pytest.mark.parametrize(
    ("changes", "device", "samples", "doubt"),
    [
        ({f"{CLOCKS}/scaling_governor": "ondemand"}, {}, STEADY, "CPU governor is 'ondemand'"),
        ({f"{CLOCKS}/scaling_max_freq": "1200000"}, {}, STEADY, "held to 1200 of 2400 MHz"),
        ({"sys/class/thermal/thermal_zone1/temp": "85000"}, {}, STEADY, "at 85 C"),
        ({"sys/class/thermal/cooling_device0/cur_state": "2"}, {}, STEADY, "cpufreq-cpu4"),
        ({"sys/devices/platform/soc/soc:firmware/get_throttled": "50001"}, {}, STEADY, "voltage"),
        ({}, {"kind": "gpu"}, STEADY, "GPU governor is 'simple_ondemand'"),
        ({}, {"threads": 4}, STEADY, "4 threads share 2"),
        ({}, {}, [10, 15, 10] * 4, "vary widely"),
        ({}, {}, [10] * 6 + [12] * 6, "20% longer"),
    ],
)
def test_each_reason_for_doubt_gets_a_warning(tmp_path, changes, device, samples, doubt):
    (warning,) = machine.doubts(board(tmp_path, changes, **device), samples)
    assert doubt in warning


@pytest.mark.parametrize(
    ("files", "has_mali"),
    [
        ({"dev/mali0": ""}, True),
        ({"sys/bus/platform/drivers/panthor/fb000000.gpu/uevent": ""}, True),
        ({"sys/bus/platform/devices/fb000000.gpu/modalias": "of:NgpuCarm,mali-bifrost"}, True),
        ({"sys/bus/platform/devices/3d00000.gpu/modalias": "of:NgpuCqcom,adreno"}, False),
        ({"sys/bus/platform/drivers/panthor/bind": ""}, False),
    ],
)
def test_a_mali_is_recorded_with_or_without_a_driver(tmp_path, files, has_mali):
    assert board(tmp_path, files)["mali"] is has_mali


def test_the_release_of_arms_driver_comes_from_the_devices_version():
    mali = DeviceInfo(0, "Mali-G610", "gpu", "ARM", "ARM 3.0", 4, 0)
    assert replace(mali, version="OpenCL 3.0 v1.g13p0-01eac0").release == "ARM 3.0 v1.g13p0-01eac0"
    assert replace(mali, version="OpenCL 3.0 ").release == "ARM 3.0"


def test_the_profile_and_its_trace_count_transfers(tmp_path):
    rows = [
        LayerTime("upload", "transfer", "cl", "upload", 1.0, 0, 0),
        LayerTime("first\x1b[2J", "conv", "cl", "direct", 2.0, 8_000_000, 100),
        LayerTime("last", "softmax", "cpu", "Softmax", 1.0, 0, 100),
    ]
    lines = [line.split() for line in format_profile(rows).splitlines()]
    assert lines[2] == ["first?[2J", "cl", "2.000", "50.0", "4.0", "direct"]
    assert lines[-4:] == [
        ["conv", "1", "2.000", "50.0", "4.0"],
        ["transfer", "1", "1.000", "25.0"],
        ["softmax", "1", "1.000", "25.0"],
        ["Total", "3", "4.000", "100.0", "2.0"],
    ]
    write_chrome_trace(tmp_path / "t.json", rows)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [(event["ts"], event["dur"], event["tid"]) for event in events if event["ph"] == "X"]
    assert spans == [(0, 1000, 1), (1000, 2000, 1), (3000, 1000, 2)]
