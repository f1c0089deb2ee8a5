"""The suite says which programs it lacks, and CI lets no test skip."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.mark.skipif(True, reason="frobnicate is not installed")
@pytest.mark.parametrize("n", [1, 2])
def test_skipped(n): ...

@pytest.fixture
def model(shared): ...

def test_of_the_shared_folder(model): ...

def test_that_downloads(downloads): ...

@pytest.mark.runs_if(False)
def test_of_another_processor(): ...

@pytest.mark.runs_if(True)
def test_plain(): ...
"""


@pytest.fixture
def run_suite(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = slow\naddopts = -m 'not slow'")
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_thing')")

    def run(forbid, *flags):
        environment = os.environ | {"CI_FORBIDS_SKIPS": forbid}
        command = [sys.executable, "-m", "pytest", "-q", *flags]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.mark.slow
def test_the_summary_names_what_is_missing(run_suite):
    done = run_suite("")
    assert done.returncode == 0, done.stdout
    assert "2 skipped: frobnicate is not installed" in done.stdout
    assert "1 passed, 3 skipped, 3 deselected" in done.stdout


@pytest.mark.slow
def test_in_ci_a_skip_fails_the_run_in_any_process(run_suite):
    done = run_suite("1", "-n", "1")
    assert done.returncode == 1, done.stdout
    assert "CI_FORBIDS_SKIPS=1, and 3 were skipped" in done.stdout
