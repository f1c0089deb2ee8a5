"""Every limit that is stated is held to, and a baseline's cells are all accounted for."""

from dataclasses import replace
from pathlib import Path

import pytest

from graph_examples.backends.cl.discovery import list_devices
from graph_examples.cli.dispatch import build_parser
from graph_examples.jobs.suite import read_suite
from graph_examples.measure.limits import held_to_limits
from tests.measure.cells import cell, sweep


def parsed(*flags):
    line = build_parser().read(["benchmark", *flags])
    return line.request.cells, line.invocation.given


@pytest.mark.parametrize(
    ("name", "stricter"),
    [("max_ms", 0.2), ("max_p99_ms", 0.2), ("min_fps", 0.4), ("min_accuracy", 0.4)],
)
def test_repeated_limits_add_up(name, stricter):
    values = "neon=0.2", "cl=0.3", "0.9", "neon=0.4", "neon=0.3"
    limits = parsed(*(f"--{name.replace('_', '-')}={value}" for value in values))[0].limits
    assert getattr(limits, name) == {"neon": stricter, "cl": 0.3, None: 0.9}


def test_a_suite_replaces_limits_target_by_target(tmp_path):
    (tmp_path / "s.toml").write_text("""
        max-ms = { neon = 1, cl = 2 }
        models = [
            { model = "lenet", max-ms = { cpu = 4 } },
            { model = "lenet", max-ms = ["neon=5", "cpu=6"] },
            { model = "lenet", max-ms = 7 },
            { model = "lenet", targets = "neon" },
        ]""")
    suite = read_suite(str(tmp_path / "s.toml"), *parsed("--max-ms=cl=3"))
    assert [model.options.limits.max_ms for model in suite.models] == [
        {"neon": 1, "cl": 3, "cpu": 4},
        {"neon": 5, "cl": 3, "cpu": 6},
        {None: 7},
        {"neon": 1},
    ]


def test_a_shared_limit_on_a_target_that_no_model_runs_on_is_refused(command):
    Path("s.toml").write_text('max-ms = { cl = 9 }\n[[models]]\nmodel = "lenet"\ntargets = "cpu"')
    status, _, error = command("benchmark", "--suite=s.toml")
    assert status == 2 and "has a limit on cl" in error


@pytest.mark.parametrize(
    ("kind", "mali", "named", "device", "status"),
    [
        ("cpu", False, False, None, 0),
        ("cpu", True, False, None, 2),
        ("cpu", False, True, None, 2),
        ("cpu", True, True, "CPU", 0),
        ("gpu", True, True, None, 0),
    ],
)
def test_a_processor_signs_off_for_a_gpu_only_when_asked(kind, mali, named, device, status):
    ran = cell(target="cl", named_by_limit=named, device_requested=device)
    machine = ran.measured.machine | {"device_type": kind, "mali": mali}
    ran = replace(ran, measured=replace(ran.measured, machine=machine))
    assert sweep(cell(), held_to_limits(ran)).exit_status == status


def test_a_limit_on_cl_is_not_kept_by_pocl(command, in_process):
    line = "benchmark", "small.tflite", "--targets=cl", "--iterations=1", "--max-ms=cl=1e6"
    if not any("Portable" in device.platform for device in list_devices()):
        pytest.skip("PoCL is not installed")
    assert command(*line, "--device=cpu")[0] == 0
    status, printed, _ = command(*line, "--device=portable", "--json=r.json")
    assert status == 2 and "--device=cpu" in printed and command("report", "r.json")[0] == 2


def test_a_baselines_cell_that_the_sweep_lacks_is_reported(command, in_process):
    line = "benchmark", "small.tflite", "--iterations=1"
    assert command(*line, "--targets=cpu,ref", "--json=old.json")[0] == 0
    flags = "--targets=cpu", "--baseline=old.json", "--json=new.json", "--html=r.html"
    printed = " ".join(command(*line, *flags, "--junit=r.xml")[1].split())
    assert "small.tflite on ref" in printed and "1 cell of the baseline left out" in printed
    for name in ("new.json", "r.html", "r.xml"):
        assert "small.tflite on ref" in Path(name).read_text()
    assert "left out" in command("report", "new.json")[1]
    assert "small.tflite on ref" in command("report", "old.json", "new.json")[1]
