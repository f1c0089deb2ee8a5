"""The cache may lose time, but never gives wrong bytes or an error."""

import errno
import os
import signal
import stat

import pytest

from graph_examples.support import cache
from tests.support.processes import finish, start

pytestmark = pytest.mark.usefixtures("cold_cache")
CONTENT = bytes(range(256)) * 8


def test_round_trip():
    assert cache.load("code", "key") is None
    cache.store("code", "key", CONTENT)
    assert cache.load("code", "key") == CONTENT
    assert list(cache.usage()) == ["code"]
    cache.clear()
    assert cache.load("code", "key") is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:7],
        lambda entry: entry[:-1],
        lambda entry: entry[1:],
        lambda entry: entry + b"\0",
        lambda entry: b"\1" + entry[1:],
        lambda entry: bytes(len(entry)),
        lambda entry: entry.replace(b"GXCACHE1", b"GXCACHE2"),
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(cold_cache, damage):
    cache.store("code", "key", CONTENT)
    entry = cold_cache / "code/key"
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load("code", "key") is None
    cache.store("code", "key", CONTENT)
    assert cache.load("code", "key") == CONTENT


def test_an_entry_under_another_key_is_a_miss(cold_cache):
    cache.store("code", "key", CONTENT)
    (cold_cache / "code/key").rename(cold_cache / "code/other")
    assert cache.load("code", "other") is None


def test_another_users_cache_is_neither_read_nor_written(cold_cache, monkeypatch, capsys):
    cache.store("code", "key", CONTENT)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.load("code", "key") is None
    cache.store("code", "other", CONTENT)
    assert os.listdir(cold_cache / "code") == ["key"]
    assert "XDG_CACHE_HOME" in capsys.readouterr().err


def test_only_its_user_can_enter(cold_cache):
    cold_cache.mkdir(parents=True)
    cold_cache.chmod(0o777)
    cache.store("code", "key", CONTENT)
    assert stat.S_IMODE(cold_cache.stat().st_mode) == 0o700


@pytest.mark.parametrize(("call", "error"), [("mkdir", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_read_only_or_full_disk_costs_one_warning(cold_cache, monkeypatch, capsys, call, error):
    def refuse(*_):
        raise OSError(error, os.strerror(error))

    monkeypatch.setattr(os, call, refuse)
    cache.store("code", "first", CONTENT)
    cache.store("code", "second", CONTENT)
    assert capsys.readouterr().err.count("Cannot write the cache") == 1
    assert list(cold_cache.glob("*/*")) == []


def test_the_least_recently_used_entries_make_room(cold_cache, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", int(3.5 * len(CONTENT)))
    for age, key in enumerate("abc"):
        cache.store("code", key, CONTENT)
        os.utime(cold_cache / "code" / key, (age, age))
    cache.load("code", "a")
    cache.store("weights", "d", CONTENT)
    cache.store("weights", "too large", 4 * CONTENT)
    assert sorted(path.name for path in cold_cache.glob("*/*")) == ["a", "c", "d"]


def test_a_kill_during_a_write_keeps_the_old_entry_and_its_litter_is_swept(cold_cache):
    cache.store("code", "key", CONTENT)
    writer = start(
        "import os; from graph_examples.support import cache\n"
        "cache._trailer = lambda *_: os.kill(os.getpid(), 9)\n"
        "cache.store('code', 'key', bytes(100_000))"
    )
    assert finish(writer)[0] == -signal.SIGKILL
    assert cache.load("code", "key") == CONTENT
    (litter,) = cold_cache.glob("code/*.partial")
    os.utime(litter, (0, 0))
    cache.store("code", "other", CONTENT)
    assert not litter.exists()
