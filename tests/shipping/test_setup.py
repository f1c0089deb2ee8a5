"""`make` on machines that lack something, and on one that is set up and offline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graph_examples.measure.isolation import Failure
from utils import setup_opencl

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


def make(tmp_path, *arguments):
    # Settings of the `make test` that runs this test must not reach the inner one.
    inherited = ("MAKEFLAGS", "MAKELEVEL", "EXTRAS")
    environment = {key: value for key, value in os.environ.items() if key not in inherited}
    command = ["make", "--silent", f"VENV={tmp_path}/venv", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("flaw", "cure"),
    [
        ("sys.version_info = (3, 9, 2)", "install 3.11 or newer"),
        ("struct.calcsize = lambda code: 4", "install a 64-bit"),
        ("sys.modules['ensurepip'] = None", "apt install python3-venv"),
    ],
)
def test_an_unfit_python_gets_its_cure_in_one_line(tmp_path, flaw, cure):
    python = tmp_path / "python"
    code = f"import runpy, struct, sys; {flaw}; runpy.run_path(sys.argv[1], run_name='__main__')"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{code}" "$@"\n')
    python.chmod(0o755)
    done = make(tmp_path, "run", f"PYTHON={python}")
    line, _from_make = done.stderr.splitlines()
    assert done.returncode != 0
    assert cure in line
    assert not (tmp_path / "venv").exists()


def test_set_up_is_repeated_only_when_the_project_file_changes(tmp_path):
    stamp = tmp_path / "venv/installed-pocl,test"
    stamp.parent.mkdir()
    shutil.copy(ROOT / "pyproject.toml", stamp)
    os.utime(stamp, (0, 0))
    assert make(tmp_path, "setup", "PYTHON=absent").returncode == 0
    stamp.write_text("older")
    assert "There is no absent" in make(tmp_path, "setup", "PYTHON=absent").stderr


@pytest.fixture
def set_up_opencl(tmp_path, monkeypatch, capsys):
    """Sets up a mock machine, where a device works once the mock apt-get has installed PoCL."""

    def run(*, works=False, user=0, apt="exit 0", files=()):
        log, tool = tmp_path / "apt.log", tmp_path / "apt-get"
        log.touch()
        if apt:
            tool.write_text(f'#!/bin/sh\necho "$*" >>"{log}"\n{apt}\n')
            tool.chmod(0o755)
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).touch()

        def probe(function, *, timeout):
            cured = "install" in log.read_text() and apt == "exit 0"
            return 0 if works or cured else Failure("error", "It cannot build."), []

        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(os, "geteuid", lambda: user)
        monkeypatch.setattr(setup_opencl, "call_isolated", probe)
        setup_opencl.main(tmp_path)
        return log.read_text(), capsys.readouterr().err

    return run


def test_a_working_device_needs_nothing(set_up_opencl):
    assert set_up_opencl(works=True) == ("", "")


def test_root_gets_debians_pocl(set_up_opencl):
    asked, said = set_up_opencl()
    assert asked.endswith("install --yes --no-install-recommends pocl-opencl-icd\n")
    assert said == "No OpenCL device works here. Installing pocl-opencl-icd ...\n"


@pytest.mark.parametrize(
    "machine", [{"user": 1000}, {"apt": None}, {"files": ["dev/mali0"]}, {"apt": "exit 100"}]
)
def test_anyone_else_gets_the_line_to_type(set_up_opencl, machine):
    asked, said = set_up_opencl(**machine)
    assert bool(asked) == bool(machine.get("apt"))
    assert "It cannot build." in said and said.endswith("sudo apt install pocl-opencl-icd\n")


def test_pocl_is_not_installed_twice(set_up_opencl):
    asked, said = set_up_opencl(files=["etc/OpenCL/vendors/pocl.icd"])
    assert not asked and "installed already" in said


def test_run_and_test_look_for_a_device_and_lint_does_not(tmp_path):
    for goal in ("run", "test", "lint"):
        assert ("setup_opencl" in make(tmp_path, "--dry-run", goal).stdout) == (goal != "lint")
