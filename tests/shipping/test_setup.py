"""`make` on machines that lack something, and on one that is set up and offline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
