import os

import numpy as np
import pytest

from accessors import SaveNumPyAccessor
from graph_examples.support import samples
from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError
from graph_examples.support.files import atomic_write, write_bytes


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_bytes(tmp_path / "out", b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_bytes(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_bytes(tmp_path / "pipe", b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize("name", ["absent/out", "."])
def test_an_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot write {tmp_path}"):
        write_bytes(tmp_path / name, b"")


def test_a_file_at_hand_wins_over_the_bundled_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert samples.resolve("cat.ppm").read_bytes().startswith(b"P6")
    (tmp_path / "cat.ppm").write_bytes(b"mine")
    assert samples.resolve("cat.ppm").read_bytes() == b"mine"


def test_a_digest_depends_on_where_its_parts_divide():
    assert digest("ab", "c") == digest(b"ab", b"c") != digest("a", "bc")


@pytest.mark.parametrize(
    "write", [write_bytes, lambda path, _: SaveNumPyAccessor(path).access_tensor(np.ones(1))]
)
def test_a_mode_is_kept_and_a_read_only_file_refused(tmp_path, write):
    path = tmp_path / "out"
    path.touch()
    path.chmod(0o750)
    write(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o750 and path.read_bytes()
    path.write_bytes(b"old")
    path.chmod(0o440)
    with pytest.raises(ValueError, match="read-only"):
        write(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
