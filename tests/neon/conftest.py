import pytest

from tests.neon.machines import MACHINE, pose_as


@pytest.fixture(autouse=True)
def pretend(monkeypatch):
    """Pose as `MACHINE`, until the test names another."""
    pose_as(MACHINE, monkeypatch)
    return lambda machine: pose_as(machine, monkeypatch)
