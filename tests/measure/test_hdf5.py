import h5py
import numpy as np
import pytest

from graph_examples.formats.hdf5 import is_hdf5, read_tensors, write_tensors
from graph_examples.graph import Tensor
from graph_examples.support.errors import InputError

IMAGE = Tensor("image", (1, 3, 4, 5), np.dtype("float32"), layout="NCHW")
CODES = Tensor("codes", (1, 2), np.dtype("uint8"))
PIXELS = np.arange(60, dtype=np.float32).reshape(IMAGE.shape)
NHWC = PIXELS.transpose(0, 2, 3, 1)


def foreign(path, *values):
    with h5py.File(path, "w") as file:
        for index, value in enumerate(values):
            file[f"value/{index}"] = value
    return path


@pytest.mark.parametrize("named", [True, False])
def test_files_have_the_form_of_one(tmp_path, named):
    write_tensors(tmp_path / "t", [IMAGE, CODES], [PIXELS, np.uint8([[0, 255]])], named=named)
    assert is_hdf5(tmp_path / "t")
    with h5py.File(tmp_path / "t") as file:
        assert [file[f"value/{i}"].dtype.str for i in "01"] == [">f4", "|u1"]
        np.testing.assert_array_equal(file["value/0"], NHWC)
        names = dict(file["name"].attrs) if "name" in file else None
    assert names == ({"0": "image", "1": "codes"} if named else None)


@pytest.mark.parametrize("order", "<>")
def test_either_byte_order_is_read_and_so_is_uint8_kept_as_float(tmp_path, order):
    stored = NHWC.astype(f"{order}f4"), np.array([7, 255], f"{order}f4")
    image, codes = read_tensors(foreign(tmp_path / "t.h5", *stored), [IMAGE, CODES])
    np.testing.assert_array_equal(image, PIXELS, strict=True)
    np.testing.assert_array_equal(codes, np.uint8([[7, 255]]), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "int8", "int32", "int64", "bool"])
def test_other_types_and_more_than_ten_tensors_come_back_in_order(tmp_path, dtype):
    arrays = [np.array(index).astype(dtype) for index in range(12)]
    tensors = [Tensor("t", (), np.dtype(dtype))] * 12
    write_tensors(tmp_path / "t.h5", tensors, arrays)
    np.testing.assert_array_equal(read_tensors(tmp_path / "t.h5", tensors), arrays, strict=True)


@pytest.mark.parametrize(
    ("tensor", "values", "complaint"),
    [
        (IMAGE, [NHWC, NHWC], r"holds 2 tensor\(s\), but the model has 1"),
        (IMAGE, [PIXELS], r"shape \(1, 3, 4, 5\), but 'image' needs \(1, 4, 5, 3\) \(NHWC\)"),
        (IMAGE, [NHWC.astype("u1")], "type uint8, but 'image' is float32"),
        (CODES, [np.float32([0.5, 1])], "type float32, but 'codes' is uint8"),
        (CODES, [h5py.Empty("u1")], "shape None"),
        (CODES, [h5py.ExternalLink("other.h5", "/value/0")], "no dataset /value/0 of its own"),
        (CODES, [], "no group /value"),
    ],
)
def test_a_wrong_count_shape_or_type_is_named(tmp_path, tensor, values, complaint):
    with pytest.raises(InputError, match=complaint):
        read_tensors(foreign(tmp_path / "t.h5", *values), [tensor])


@pytest.mark.parametrize("kept", [0, 8, 1000])
def test_a_file_that_is_cut_off_is_bad_input(tmp_path, kept):
    path = foreign(tmp_path / "t.h5", NHWC)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"t\.h5 is no HDF5 file"):
        read_tensors(path, [IMAGE])
