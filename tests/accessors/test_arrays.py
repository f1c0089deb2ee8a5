import io
import os
import zipfile

import numpy as np
import pytest

from accessors import AccessorError, NumPyBinLoader, arrays, read_array, read_arrays
from accessors.arrays import fit_array, read_header

VALUES = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5) / 8


def header_only(shape):
    content = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, header)
    return content.getvalue()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8", "<f2"])
def test_every_form_gives_the_same_tensor(tmp_path, save, order, dtype):
    path = tmp_path / "any name.bin"
    with path.open("wb") as file:
        save(file, np.asarray(VALUES[None], dtype, order=order))
    tensor = fit_array(read_array(path), VALUES.shape, np.float32, path)
    assert tensor.dtype == np.float32 and tensor.flags.c_contiguous
    np.testing.assert_array_equal(tensor, VALUES)
    assert read_header(path).shape == (1, *VALUES.shape)


def test_an_archive_keeps_its_order(tmp_path):
    np.savez(tmp_path / "a.npz", *(np.array(n) for n in range(12)))
    assert [int(array) for array in read_arrays(tmp_path / "a.npz")] == list(range(12))
    with pytest.raises(AccessorError, match="holds 12 array"):
        read_array(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (VALUES.transpose(2, 3, 1, 0), r"\(4, 5, 3, 2\), but \(2, 3, 4, 5\).*HWIO"),
        (VALUES.transpose(0, 2, 3, 1), "channels last"),
        (VALUES.ravel(), "another arrangement"),
        (np.concatenate([VALUES] * 2), "batch size"),
        (VALUES.astype(np.uint8), "holds uint8, but float32"),
        (VALUES.astype(np.float64) * 1e300, "which float32 cannot"),
        (VALUES.astype(np.complex64), "real numbers"),
    ],
)
def test_a_misfit_names_its_cause(tmp_path, stored, cause):
    np.save(tmp_path / "w.npy", stored)
    with pytest.raises(AccessorError, match=cause):
        fit_array(read_array(tmp_path / "w.npy"), VALUES.shape, np.float32, "w.npy")


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.save(tmp_path / "p.npy", np.array([Trap()]))
    with pytest.raises(AccessorError, match="never loaded"):
        read_array(tmp_path / "p.npy")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut off"),
        (header_only((-1,)), "damaged"),
        (b"1,2,3", "not a .npy"),
        (b"PK\3\4", "damaged"),
        (header_only((2**30,)), "cut off"),
        (header_only((2**40, 2**40)), "damaged"),
    ],
)
def test_a_bad_file_is_refused_by_its_header(tmp_path, content, cause):
    (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(AccessorError, match=f"x.npy .*{cause}"):
        read_array(tmp_path / "x.npy")


@pytest.mark.parametrize("shape", [(1000,), (2**50,)])
def test_an_archive_cannot_claim_more_than_it_holds(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("a.npy", header_only(shape) + bytes(40))
    with pytest.raises(AccessorError, match=r"a\.npz"):
        read_array(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize("values", [VALUES, np.float32(3), np.zeros((0, 2))])
def test_a_pipe_and_a_file_are_read_alike(tmp_path, save, values):
    content = io.BytesIO()
    save(content, values)
    (tmp_path / "file").write_bytes(content.getvalue())
    reader, writer = os.pipe()
    os.write(writer, content.getvalue())
    os.close(writer)
    for path in (f"/dev/fd/{reader}", tmp_path / "file"):
        array = read_array(path)
        np.testing.assert_array_equal(array, values, strict=True)
        assert array.flags.writeable
    os.close(reader)


def test_archive_expansion_is_limited(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", header_only((1000,)) + bytes(4000))
    monkeypatch.setattr(arrays, "MAX_ARCHIVE_BYTES", 3000)
    with pytest.raises(AccessorError, match="expands to"):
        read_array(tmp_path / "a.npz")


def test_the_loader_converts_the_layout_and_fills_every_row(tmp_path):
    np.save(tmp_path / "x.npy", VALUES[1].transpose(1, 2, 0))
    loader, tensor = NumPyBinLoader(tmp_path / "x.npy", "NHWC"), np.zeros_like(VALUES)
    assert [loader.access_tensor(tensor) for _ in range(3)] == [True, False, True]
    np.testing.assert_array_equal(tensor, VALUES[[1, 1]])


def test_an_unknown_layout_is_not_taken_for_nchw(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    with pytest.raises(AccessorError, match="no layout"):
        NumPyBinLoader(tmp_path / "x.npy", "nhwc")
