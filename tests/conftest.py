import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from graph_examples.support.notices import print_warning, warnings_to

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


def pytest_configure(config):
    config.addinivalue_line("markers", "runs_if(fits): deselected where the processor does not fit")


@pytest.hookimpl(tryfirst=True)  # Before -m reads the markers.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"shared", "downloads"}.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    unfit = {item for item in items if not all(m.args[0] for m in item.iter_markers("runs_if"))}
    config.hook.pytest_deselected(items=list(unfit))
    items[:] = [item for item in items if item not in unfit]


def skip_reasons(config):
    """How many tests were skipped for each reason. xdist's workers leave this to their parent."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = reporter.stats.get("skipped", ()) if reporter else ()
    return Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)


def forbidden_skips(config):
    return skip_reasons(config).total() if os.environ.get("CI_FORBIDS_SKIPS") == "1" else 0


def pytest_sessionfinish(session):
    if session.exitstatus == pytest.ExitCode.OK and forbidden_skips(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    """Say which outside programs are missing, which -q would hide."""
    for reason, count in skip_reasons(config).most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)
    if count := forbidden_skips(config):
        terminalreporter.write_line(
            f"FAILED: CI_FORBIDS_SKIPS=1, and {count} were skipped.", red=True
        )


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache, but let them reuse downloaded checkpoints."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(user_cache / "huggingface")))
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", str(user_cache / "pocl")))
        patch.setenv("ZIG_GLOBAL_CACHE_DIR", str(user_cache / "zig"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def printed_warnings():
    """Print warnings as the command line does, for `capsys` to see."""
    with warnings_to(print_warning):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of large cases and public models, which a plain clone lacks. It implies `slow`."""
    folder = os.environ.get("GRAPH_EXAMPLES_SHARED")
    if not folder:
        pytest.skip("GRAPH_EXAMPLES_SHARED is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def downloads():
    """Asked for by a test that fetches a checkpoint from the hub. It implies `slow`."""
