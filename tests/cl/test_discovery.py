"""Choosing a device, and each diagnosis on a mock file tree."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from graph_examples.backends.cl import tiles
from graph_examples.backends.cl.discovery import DeviceInfo, diagnose, private_vendors, select
from graph_examples.support.errors import InputError, TargetError

MALI, MALI_ICD = "usr/lib/aarch64-linux-gnu/libmali.so.1", "etc/OpenCL/vendors/mali.icd"
LOADER = "usr/lib/libOpenCL.so.1"
WORKING = {
    MALI: "clGetPlatformIDs clIcdGetPlatformIDsKHR",
    MALI_ICD: f"/{MALI}\n",
    LOADER: "",
    "dev/mali0": "",
}
MESA = {MALI: None, MALI_ICD: None, "dev/mali0": None, "sys/bus/platform/drivers/panthor/f.gpu": ""}
RUSTICL = MESA | {
    "etc/OpenCL/vendors/rusticl.icd": "libRusticlOpenCL.so.1",
    "usr/lib/libRusticlOpenCL.so.1": "",
}
OCLGRIND_ICD = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
X11 = "usr/lib/aarch64-linux-gnu/libmali-x11/libmali.so.1"
ARMBIAN = {MALI: None, X11: WORKING[MALI]}


def on_mesa(device):
    return {MALI: None, MALI_ICD: None, "dev/mali0": None, f"sys/bus/platform/drivers/{device}": ""}


def board(root, changes):
    for name, content in (WORKING | changes).items():
        if content is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content)
    return root


@pytest.mark.parametrize(
    ("changes", "cause", "cure"),
    [
        ({LOADER: None}, "no OpenCL loader", "ocl-icd"),
        ({MALI: None, MALI_ICD: None, "dev/mali0": None}, "no ICD file", "pocl"),
        ({MALI_ICD: None}, "unregistered", "mali.icd"),
        ({MALI_ICD: "/usr/lib/gone/libmali.so"}, "unregistered", MALI),
        ({"etc/OpenCL/vendors/a.icd": "/gone.so"}, "does not exist", "Correct the path"),
        ({MALI_ICD: None, MALI: "clGetPlatformIDs"}, "no ICD, so", "--force-reinstall --no-deps"),
        ({"etc/OpenCL/vendors/a.icd": "libgone.so.1"}, "not exist on the library path", "install"),
        ({MALI_ICD: "libMaliOpenCL.so.1"}, "unregistered", MALI),
        (ARMBIAN | {MALI_ICD: None}, "unregistered", X11),
        (ARMBIAN | {MALI_ICD: "libmali.so.1"}, "unregistered", X11),
        (on_mesa("panthor/fb000000.gpu-panthor"), "not installed", "mesa-opencl-icd"),
        (on_mesa("panfrost/13000000.mali"), "not installed", "mesa-opencl-icd"),
        (on_mesa("panthor/fb000000.gpu") | {MALI: WORKING[MALI]}, "Mesa's", "mesa-opencl-icd"),
        (on_mesa("panfrost/uevent"), "no ICD file", "pocl"),
        (RUSTICL | {"usr/lib/libRusticlOpenCL.so.1": None}, "not installed", "mesa-opencl-icd"),
        ({MALI_ICD: None, MALI: "glClear"}, "without OpenCL", "variant"),
        ({MALI_ICD: None, MALI: None}, "no libmali", "vendor"),
        ({"dev/mali0": None}, "no /dev/mali0", "--device"),
        (MESA, "not installed", "mesa-opencl-icd"),
        (RUSTICL, "not enabled", "RUSTICL_ENABLE=panfrost"),
        ({"proc/device-tree/model": "Raspberry Pi 5 Model B\0"}, "Raspberry Pi", "--target=neon"),
    ],
)
def test_first_finding_has_cause_and_cure(tmp_path, changes, cause, cure):
    finding = diagnose(board(tmp_path, changes), {})[0]
    assert cause in finding.cause
    assert cure in finding.cure


def test_working_boards_have_no_findings(tmp_path):
    assert diagnose(board(tmp_path / "vendor", {}), {}) == []
    assert diagnose(board(tmp_path / "mesa", RUSTICL), {"RUSTICL_ENABLE": "panfrost"}) == []


def test_an_icd_file_may_name_any_library_that_the_linker_finds(tmp_path):
    root, folder = board(tmp_path, ARMBIAN | {MALI_ICD: "libmali.so.1"}), f"/{Path(X11).parent}"
    assert diagnose(root, {"LD_LIBRARY_PATH": folder}) == []
    board(root, {MALI: None, MALI_ICD: None, "etc/ld.so.conf.d/00-mali.conf": f"{folder} # GPU\n"})
    assert diagnose(root, {}) == []


def test_device_node_without_permission(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root ignores a file's mode.
    (finding,) = diagnose(board(tmp_path, {}), {})
    assert "permission" in finding.cause
    assert "video" in finding.cure


def test_private_folder_holds_libmali_and_the_registered_drivers(tmp_path):
    root = board(tmp_path, {MALI_ICD: None, "etc/OpenCL/vendors/pocl.icd": "libpocl.so.2"})
    with private_vendors(root, {}) as settings:
        folder = Path(settings["OCL_ICD_VENDORS"])
        named = {file.read_text().strip() for file in folder.glob("*.icd")}
    assert named == {str(root / MALI), "libpocl.so.2"}
    assert not folder.exists()
    with private_vendors(root, {"OCL_ICD_VENDORS": "/chosen"}) as settings:
        assert settings == {}


@pytest.mark.skipif(not OCLGRIND_ICD.exists(), reason="oclgrind is not installed")
def test_loader_finds_an_unregistered_library(tmp_path):
    (tmp_path / "libmali.so").symlink_to(OCLGRIND_ICD)
    script = "from graph_examples.backends.cl.discovery import *; print(list_devices())"
    environ = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "OCL_ICD_VENDORS": ""}
    assert b"Oclgrind" in subprocess.check_output([sys.executable, "-c", script], env=environ)


DEVICES = [
    DeviceInfo(0, "pthread-Cortex-A76", "cpu", "Portable Computing Language", "", 4, 0),
    DeviceInfo(1, "Mali-G610 r0p0", "gpu", "ARM Platform", "", 4, 0),
]


@pytest.mark.parametrize(
    ("wanted", "index"), [(None, 1), ("GPU", 1), ("0", 0), ("cortex", 0), ("610", 1), ("cpu", 0)]
)
def test_choice_of_device(wanted, index, monkeypatch):
    monkeypatch.delenv("GRAPH_EXAMPLES_CL_DEVICE", raising=False)
    assert select(DEVICES, wanted).index == index


@pytest.mark.parametrize("wanted", ["gpu", "7", "adreno"])
def test_absent_device_lists_those_present(wanted):
    with pytest.raises(TargetError, match="0: pthread-Cortex-A76"):
        select(DEVICES[:1], wanted)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Mali-G51BIG", "bifrost"),
        ("Mali-G51LIT", "bifrost"),
        ("Mali-G52LIT r1p0", "bifrost"),
        ("Mali-G510", "valhall"),
        ("Mali-T860", "midgard"),
        ("Mali-G52 r1 (Panfrost)", "bifrost"),
        ("Mali-G710", "valhall"),
        ("Mali-G310", "valhall"),
        ("Mali-LODX r0p0", "valhall"),
        ("Immortalis-G715", "valhall"),
        ("NVIDIA H100", "desktop"),
    ],
)
def test_family_of_a_gpu(name, family):
    assert tiles.family_name(name, is_gpu=True) == family


def test_unknown_family():
    with pytest.raises(InputError, match="bifrost"):
        tiles.find_family("utgard", tiles.cpu_family(8, 16))
