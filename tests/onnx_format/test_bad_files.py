"""Damaged, mislabelled and overreaching files get one of our errors."""

import numpy as np
import onnx
import pytest

from graph_examples.formats.onnx import read_onnx
from graph_examples.formats.onnx.read import source
from graph_examples.support.errors import InputError
from tests.onnx_format import fuzzing
from tests.onnx_format.models import Sketch, assert_close, read, run, run_in_runtime


@pytest.fixture
def sketch():
    s = Sketch()
    s.result = s.Relu(s.image(1, 3, 2, 2))
    return s


def test_every_cut_is_noticed(sketch, tmp_path):
    content = sketch.model(sketch.result).SerializeToString()
    for length in range(len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        with pytest.raises(InputError, match="cut off"):
            read_onnx(tmp_path / "m.onnx")


def test_size_limits_come_before_allocating(sketch, tmp_path):
    with open(tmp_path / "sparse.onnx", "wb") as file:
        file.truncate(source.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="at most 2 GiB"):
        read_onnx(tmp_path / "sparse.onnx")
    with pytest.raises(InputError, match="elements"):
        read(sketch.model(sketch.ConstantOfShape([2**20, 2**20])), tmp_path)
    with pytest.raises(InputError, match="constants come to over"):
        read(sketch.model(sketch.Expand(np.int64(1), [2**31 - 1])), tmp_path)
    sketch.weights[0].dims[0] = 2**40
    with pytest.raises(InputError, match="does not fit its shape"):
        read(sketch.model(sketch.result), tmp_path)


def test_unknown_operator(sketch, tmp_path):
    with pytest.raises(InputError, match=r"model.onnx is refused by ONNX Runtime.*Levitate"):
        read(sketch.model(sketch.Levitate(sketch.result)), tmp_path)


def test_split_with_a_nameless_output(sketch, tmp_path):
    model = sketch.model(sketch.Split(sketch.result, axis=2, outputs=2)[1])
    model.graph.node[-1].output[0] = ""
    with pytest.raises(InputError, match="without a name"):
        read(model, tmp_path)


@pytest.fixture
def apart(sketch, tmp_path):
    """The path of a model whose initializer and Constant node lie in `weights`, and its output."""
    model = sketch.model(sketch.Add(sketch.result, sketch.Constant(value=sketch.weights[0])))
    expected = run_in_runtime(model, sketch.feed)
    path = tmp_path / "model" / "m.onnx"
    path.parent.mkdir()
    settings = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, path, save_as_external_data=True, **settings)
    return path, expected


def test_external_data(sketch, apart):
    path, expected = apart
    assert_close(run(read_onnx(path), sketch.feed), expected)


def test_model_and_data_linked_into_one_store(sketch, apart, tmp_path):
    path, expected = apart
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    assert_close(run(read_onnx(tmp_path / "snapshot" / "m.onnx"), sketch.feed), expected)


@pytest.mark.parametrize("in_node", [False, True])
@pytest.mark.parametrize("route", ["parent", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(route, in_node, apart, tmp_path):
    path = apart[0]
    outside = tmp_path / "outside"
    outside.write_bytes((path.parent / "weights").read_bytes())
    (path.parent / "link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.node[-2].attribute[0].t if in_node else model.graph.initializer[0]
    routes = {"parent": "../outside", "absolute": str(outside), "link": "link"}
    tensor.external_data[0].value = routes[route]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_onnx(path)


def test_external_data_cut_or_missing(apart):
    weights = apart[0].parent / "weights"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match="past the end of weights"):
        read_onnx(apart[0])
    weights.unlink()
    with pytest.raises(InputError, match="Put that file beside the model"):
        read_onnx(apart[0])


@pytest.mark.parametrize("seed", [2, 6, 14, 15, 46, 47])
def test_random_damage(seed, tmp_path):
    model = fuzzing.sound_model(seed)[0]
    ran = [fuzzing.check_damaged(model, 25 * seed + harm, tmp_path) for harm in range(25)]
    assert any(ran) and not all(ran)
