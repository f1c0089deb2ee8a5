"""Bundles take a C compiler's time, so all these tests are slow ones."""

import json
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.cli.conftest import cli, tiny, tiny_folder  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def zig():
    if not find_spec("ziglang"):
        pytest.skip("ziglang is not installed")


@pytest.fixture
def system_opencl():
    """A bundle cannot see the PoCL that pip installs."""
    if not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        pytest.skip("pocl-opencl-icd is not installed")


def start(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def result_of(*words):
    """The JSON of a bundle's `run`, which must pass."""
    done = start(*words, "--json=-")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)
