"""A board's sensors and OpenCL drivers, from a made-up /sys and a library that lists a Mali."""

import re
import shutil
from pathlib import Path

import pytest

import graph_examples as ge
from graph_examples.backends import open_backend
from graph_examples.backends.base import Options
from graph_examples.backends.native import programs, sources
from graph_examples.measure import machine
from tests.bundle.boards import start
from tests.measure.small import residual_network, write_tree

PANTHOR = {"sys/bus/platform/drivers/panthor/fb000000.gpu/uevent": ""}
LIBRARY = r"""
#include <stdlib.h>
#include <string.h>
int clGetPlatformIDs(int most, void **ids, int *count) { *count = 1; return 0; }
int clGetDeviceIDs(void *platform, long type, int most, void **ids, int *count) {
    const char *enabled = getenv("RUSTICL_ENABLE");
    *count = !IS_RUSTICL || (enabled && strstr(enabled, "panfrost"));
    return 0;
}
int clGetPlatformInfo(void *platform, int what, size_t size, char *text, void *used) {
    return !strcpy(text, "ARM Platform");
}
int clGetDeviceInfo(void *device, int what, size_t size, char *text, void *used) {
    if (what == 0x102B) strcpy(text, "Mali-G610 r0p0");
    if (what == 0x102D) strcpy(text, "3.0");
    if (what == 0x102F) strcpy(text, "OpenCL 3.0 v1.g13p0-01eac0.68603db");
    return 0;
}
"""


@pytest.fixture
def root(board, monkeypatch):
    """The folder that the board's programs take for /."""
    defines = sources.defines
    monkeypatch.setattr(sources, "defines", lambda t: [*defines(t), '-DGE_ROOT="../root"'])
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)
    programs.server_program.cache_clear()
    yield board.folder / "root"
    programs.server_program.cache_clear()


def name_library(monkeypatch, folder, is_rusticl):
    if not shutil.which("cc"):
        pytest.skip("cc is not installed")
    header = Path(sources.__file__).with_name("c") / "library/opencl_api.h"
    names = re.findall(r"F\([\w *]+, (\w+),", header.read_text())
    stubs = (f"int cl{name}() {{ return -1; }}\n" for name in names if f"cl{name}(" not in LIBRARY)
    (folder / "mali.c").write_text(LIBRARY + "".join(stubs))
    flags = "-shared", "-fPIC", f"-DIS_RUSTICL={is_rusticl:d}"
    start("cc", *flags, folder / "mali.c", "-o", folder / "mali.so", check=True)
    monkeypatch.setenv("GRAPH_EXAMPLES_CL_LIBRARY", str(folder / "mali.so"))


@pytest.mark.parametrize("board", ["sshd"], indirect=True)
def test_the_library_is_passed_on_and_its_release_is_recorded(board, monkeypatch, tmp_path):
    name_library(monkeypatch, tmp_path, is_rusticl=False)
    device = open_backend("cl", Options(remote=board.url)).device
    assert (device.name, device.kind) == ("Mali-G610 r0p0", "gpu")
    assert device.driver == "ARM Platform 3.0 v1.g13p0-01eac0.68603db"
    with ge.prepare(residual_network()[0], "cl", remote=board.url) as session:  # It cannot start.
        assert (session.target, session.passed_over) == ("neon", [device.name])


def test_rusticl_is_enabled_where_mesa_drives_the_mali(board, root, monkeypatch, tmp_path):
    name_library(monkeypatch, tmp_path, is_rusticl=True)
    options = Options(remote=board.url)
    with pytest.raises(ge.TargetError, match="vendor's libmali"):
        open_backend("cl", options)
    assert machine.record_for(options)["mali"] is False
    write_tree(root, PANTHOR)
    assert open_backend("cl", options).device.kind == "gpu"
    assert machine.record_for(options)["mali"] is machine.record(root=root)["mali"] is True
    monkeypatch.setenv("GRAPH_EXAMPLES_CL_LIBRARY", "absent.so")
    with pytest.raises(ge.TargetError, match="Install mesa-opencl-icd"):
        open_backend("cl", options)


def test_a_soak_has_the_boards_sensors(board, root):
    sensors = {"sys/class/thermal/thermal_zone0/temp": "85000", "proc/device-tree/model": "Rock"}
    write_tree(root, sensors | {"sys/class/devfreq/fb000000.gpu/cur_freq": "300000000"})
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url) as session:
        timing = ge.time_runs(session, *feed, duration=0.2)
    assert {(s.temperature_c, s.gpu_clock_mhz) for s in timing.soak.timeline} == {(85, 300)}
    assert timing.machine["board"] == "Rock" and "at 85 C" in timing.warnings[0]
    assert set(timing.machine) == set(machine.record())
