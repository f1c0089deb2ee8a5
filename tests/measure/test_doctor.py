import os
from dataclasses import replace

import pytest

from graph_examples.backends.base import Device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.cli import doctor_command
from graph_examples.cli.json_output import JsonOptions
from graph_examples.cli.parser import Invocation
from graph_examples.measure.checkup import check_target
from graph_examples.measure.isolation import Failure
from graph_examples.support import cache
from tests.measure.small import disturb, write_tree

LIBS = "usr/lib/aarch64-linux-gnu"
LOADER, LIBMALI, ICD = f"{LIBS}/libOpenCL.so.1", f"{LIBS}/libmali.so", "etc/OpenCL/vendors/mali.icd"
MALI_BOARD = {LOADER: "", LIBMALI: "clIcdGetPlatformIDsKHR", ICD: f"/{LIBMALI}", "dev/mali0": ""}
MESA = {LIBMALI: None, ICD: None, "dev/mali0": None, "sys/bus/platform/drivers/panfrost/f.gpu": ""}
RUSTICL = MESA | {
    "etc/OpenCL/vendors/rusticl.icd": "libRusticlOpenCL.so.1",
    "usr/lib/libRusticlOpenCL.so.1": "",
}
POCL = DeviceInfo(0, "pthread", "cpu", "PoCL", "PoCL 3.0", 4, 0)
MALI = DeviceInfo(0, "Mali-G610", "gpu", "ARM", "ARM 3.0", 4, 0)
WORKS, NO_BUILD = Device("the good one", "cpu", 1), Failure("error", "It cannot build.")


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """Runs on a healthy Mali board's tree with `changes`, where None removes a file."""
    for name in (
        "OCL_ICD_VENDORS",
        "RUSTICL_ENABLE",
        "LD_LIBRARY_PATH",
        "GRAPH_EXAMPLES_CL_DEVICE",
    ):
        monkeypatch.delenv(name, raising=False)

    def run(changes, devices=(), verdicts=(), **targets):
        def answer(function, target=None, device=None, remote=None, *, timeout):
            if device:
                return verdicts[int(device)], []
            return targets.get(target, Device("device", "cpu", 1)) if target else devices, []

        monkeypatch.setattr(doctor_command, "call_isolated", answer)
        files = {name: text for name, text in (MALI_BOARD | changes).items() if text is not None}
        write_tree(tmp_path / "root", files)
        request = doctor_command.DoctorRequest(root=tmp_path / "root")
        status = doctor_command.run(request, Invocation("doctor", JsonOptions()))
        return status, capsys.readouterr().out

    return run


@pytest.mark.parametrize("changes", [{}, RUSTICL], ids=["libmali", "Rusticl"])
def test_a_healthy_board_gets_no_diagnosis(doctor, monkeypatch, changes):
    monkeypatch.setenv("RUSTICL_ENABLE", "panfrost")
    assert "Cause" not in doctor(changes)[1]


@pytest.mark.parametrize(
    ("changes", "cause", "cure"),
    [
        ({LOADER: None}, "no OpenCL loader", "ocl-icd-libopencl1"),
        ({ICD: None, LIBMALI: None, "dev/mali0": None}, "no ICD file", "OpenCL driver"),
        ({ICD: None}, "present but unregistered", "/etc/OpenCL/vendors/mali.icd"),
        ({ICD: None, LIBMALI: "clGetPlatformIDs"}, "is no ICD", "from source"),
        ({ICD: None, LIBMALI: "eglInitialize"}, "without OpenCL", "vendor's libmali"),
        ({LIBMALI: None}, "does not exist", "Correct the path"),
        ({"dev/mali0": None}, "no /dev/mali0", "--device /dev/mali0"),
        (MESA, "Rusticl is not installed", "mesa-opencl-icd"),
        (RUSTICL, "Rusticl is not enabled", "RUSTICL_ENABLE=panfrost"),
        ({"proc/device-tree/model": "Raspberry Pi 5 Model B\0"}, "has no Mali", "--target=neon"),
    ],
)
def test_each_missing_thing_gets_its_cause_and_cure(doctor, changes, cause, cure):
    status, printed = doctor(changes)
    assert status == 0
    assert cure in printed.partition(cause)[2].splitlines()[1]


def test_a_gpu_that_this_user_may_not_open(doctor, monkeypatch):
    # File modes do not bind root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("dev/mali0"))
    printed = doctor({})[1]
    assert "no permission to open /dev/mali0" in printed and "usermod -aG video" in printed


def test_clusters_are_listed_big_first(doctor, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    parts = [("0xd03", "1416000")] * 4 + [("0xd08", "1800000")] * 2
    tree = {
        f"sys/devices/system/cpu/cpu{index}/cpufreq/cpuinfo_max_freq": khz
        for index, (_, khz) in enumerate(parts)
    }
    blocks = (f"processor: {index}\nCPU part: {part}" for index, (part, _) in enumerate(parts))
    assert (
        "  Cluster: 2 x cortex-a72 at up to 1800 MHz, used by default\n"
        "  Cluster: 4 x cortex-a53 at up to 1416 MHz, unused by default\n"
    ) in doctor(tree | {"proc/cpuinfo": "\n\n".join(blocks)})[1]


def test_a_missing_target_passes_and_a_broken_one_does_not(doctor):
    status, printed = doctor({}, [MALI], [WORKS], armnn=Failure("unavailable", "Install it."))
    assert (status, printed.splitlines()[-1]) == (0, "Ready: neon, cl, cpu, ref, litert.")
    assert doctor({}, cpu=Failure("wrong", "Off by 1."))[0] == 1
    status, printed = doctor({ICD: "/gone.so"}, devices=Failure("crashed", "Stopped by signal 11."))
    assert status == 1
    assert "signal 11" in printed and "unregistered" in printed


@pytest.mark.parametrize(
    ("first", "verdicts", "of_cl", "status"),
    [
        (POCL, [NO_BUILD, WORKS], "ok the good one", 0),
        (MALI, [NO_BUILD, WORKS], "ok the good one", 1),
        (POCL, [NO_BUILD, NO_BUILD], "error It cannot build.", 1),
        (POCL, [Failure("wrong", "Off by 1."), WORKS], "wrong Off by 1.", 1),
        (POCL, [WORKS, Failure("crashed", "Signal 6.")], "ok the good one", 1),
    ],
)
def test_each_device_is_judged(doctor, first, verdicts, of_cl, status):
    actual, printed = doctor({}, [first, replace(POCL, index=1)], verdicts)
    assert actual == status
    assert f"cl {of_cl}" in " ".join(printed.split())
    for index, verdict in enumerate(verdicts):
        line = printed.partition(f"Device {index}:")[2].splitlines()[2]
        assert line.startswith(f"    {getattr(verdict, 'status', 'ok')}: ")


def test_the_small_check_can_fail(monkeypatch):
    assert isinstance(check_target("ref"), Device)
    disturb(monkeypatch, lambda _, values: values + 0.01)
    assert check_target("ref").status == "wrong"


def test_caches_are_listed_and_cleared(doctor, command, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cache.store("code", "key", bytes(2_000_000))
    assert "code: 2 MB" in doctor({})[1]
    assert command("doctor", "--clear-caches")[0] == 0
    assert cache.load("code", "key") is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "small.tflite"))
    assert "Point XDG_CACHE_HOME at a writable folder" in doctor({})[1]


@pytest.mark.slow
def test_this_machine_is_ready(command_json):
    status, result = command_json("doctor")
    assert {result["targets"][name]["status"] for name in ("neon", "cpu", "ref")} == {"ok"}
    armnn = result["targets"]["armnn"]
    assert armnn["status"] == "ok" or "python3-pyarmnn" in armnn["reason"]
    statuses = [device["status"] for device in result["opencl"]["devices"]]
    assert (result["targets"]["cl"]["status"] == "ok") == ("ok" in statuses)
    assert set(statuses) <= {"ok", "error"}
    assert status == 0 or "error" in statuses
