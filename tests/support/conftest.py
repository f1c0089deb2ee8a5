import pytest

from graph_examples.support import cache


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    """An empty cache for this test and the processes that it starts."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return cache.folder()
