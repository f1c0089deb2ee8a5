import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=300)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_terminal_summary(terminalreporter):
    """Say once why the tests that need OpenCL were skipped, which -q would hide."""
    from tests.backends.agreement import NO_OPENCL

    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", ())]
    if ours := [reason.removeprefix("Skipped: ") for reason in reasons if NO_OPENCL in reason]:
        terminalreporter.write_line(f"{len(ours)} test(s) skipped. {ours[0]}", yellow=True)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, but let them reuse downloaded checkpoints."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(user_cache / "pocl")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of large cases and public models, which a plain clone does not have."""
    folder = os.environ.get("GRAPH_EXAMPLES_SHARED")
    if not folder:
        pytest.skip("GRAPH_EXAMPLES_SHARED is not set")
    return Path(folder)
