"""nnpackages, as folders and as zips."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from graph_examples import jobs
from graph_examples.backends.ref import RefProgram
from graph_examples.formats import nnpackage, read_goldens, read_model, write_model
from graph_examples.graph import ops
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.formats import graphs
from tests.formats.oracles import as_exported, assert_close, goldens_of, run_onert


def network():
    b = cases.Builder("float32")
    x = b.graph.add_input("image", (1, 4, 6, 7), layout="NCHW")
    y = b.conv(b.add(ops.Transpose(TO_NHWC), x), 6, (3, 3), groups=2, activation=ops.RELU)
    # onert lacks a hard swish, a resize and a slice of five axes.
    y = b.add(ops.Upsample((2, 3)), b.add(ops.Activation("hard_swish"), y))
    y = b.add(ops.Activation("clamp", 0.7, -0.2), b.add(ops.Activation("swish", 1), y))
    y = b.add(ops.Reshape((*y.shape[:3], 2, 3)), y)
    y = b.add(ops.Slice((0, 1, 0, 0, 1), (1, 3, 5, 2, 2), (1, 2, 1, 1, 1)), y)
    y = b.add(ops.Reshape((1, 3, 5, 4)), y)
    graph, _ = b.finish(b.add(ops.Transpose(TO_NCHW), y, layout="NCHW"))
    return graph


@pytest.fixture
def package(tmp_path):
    write_model(network(), tmp_path / "net.nnpkg", goldens_of)
    return tmp_path / "net.nnpkg"


def zipped(package, **arguments):
    return shutil.make_archive(package, "zip", **{"root_dir": package} | arguments)


def edit_manifest(package, **changes):
    path = package / nnpackage.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["net.nnpkg", "net.nnpkg.zip"])
def test_a_package_validates_against_its_own_goldens(name, tmp_path):
    write_model(graph := network(), tmp_path / name, goldens_of)
    stored = read_goldens(tmp_path / name)
    assert_close(RefProgram(read_model(tmp_path / name)).run(stored.inputs), stored.outputs)
    original = RefProgram(graph).run([stored.inputs[0].transpose(TO_NCHW)])
    assert_close(stored.outputs, as_exported(graph.outputs, original))


def test_onert_gives_the_goldens(package):
    goldens = read_goldens(package)
    assert_close(run_onert(package, goldens.inputs), goldens.outputs)


def test_a_zip_may_hold_the_folder_itself(package):
    archive = zipped(package, root_dir=package.parent, base_dir=package.name)
    assert_close(read_goldens(archive).outputs, read_goldens(package).outputs, relative=0)


def test_a_package_from_windows(package):
    (package / "sub").mkdir()
    (package / "model.tflite").rename(package / "sub" / "model.tflite")
    edit_manifest(package, models=[".\\sub\\model.tflite"])
    with zipfile.ZipFile(archive := package.with_suffix(".zip"), "w") as opened:
        for file in filter(Path.is_file, package.rglob("*")):
            opened.writestr("\\".join(file.relative_to(package.parent).parts), file.read_bytes())
    assert_close(read_goldens(archive).outputs, read_goldens(package).outputs, relative=0)


def test_writing_again_leaves_no_stale_goldens(package):
    write_model(graphs.build("dense", "float32")[0], package)
    assert read_goldens(package) is None


@pytest.mark.parametrize("data_type", ["F16", "QASYMM8", "QASYMM8_SIGNED"])
def test_a_narrow_export_passes_its_own_test_case(data_type, tmp_path):
    write_model(network(), tmp_path / "float.onnx")
    sample = [np.random.default_rng(1).normal(size=x.shape).astype("f") for x in network().inputs]
    model = jobs.load(tmp_path / "float.onnx", data_type=data_type, calibration=[sample])
    jobs.export(model, path := tmp_path / "net.nnpkg")
    stored = read_goldens(path)
    assert_close(RefProgram(read_model(path)).run(stored.inputs), stored.outputs)


def test_half_a_test_case_is_an_error(package):
    (package / nnpackage.GOLDEN_FILES[1]).unlink()
    with pytest.raises(InputError, match="only one of"):
        read_goldens(package)


@pytest.mark.parametrize("form", [lambda package: package, zipped], ids=["folder", "zip"])
@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"models": ["../outside.tflite"]}, "no path inside"),
        ({"models": ["metadata\\..\\..\\outside.tflite"]}, "no path inside"),
        ({"models": ["/outside.tflite"]}, "no path inside"),
        ({"models": ["a\0b"]}, "no path inside"),
        ({"models": ["absent.tflite"]}, "lacks 'absent.tflite'"),
        ({"models": ["metadata/MANIFEST"]}, "is no TFLite model"),
        ({"models": []}, "MANIFEST is damaged"),
        ({"models": "model.tflite"}, "MANIFEST is damaged"),
        ({"model-types": ["circle"]}, "type 'circle'"),
        ({"major-version": "2"}, "major version 1"),
    ],
)
def test_bad_manifest(changes, complaint, form, package):
    shutil.copy(package / "model.tflite", package.parent / "outside.tflite")
    edit_manifest(package, **changes)
    with pytest.raises(InputError, match=complaint):
        read_model(form(package))


def test_a_syntax_error_has_its_line(package):
    (package / nnpackage.MANIFEST).write_text('{\n"models": ["model.tflite",]}')
    with pytest.raises(InputError, match="damaged at line 2"):
        read_model(package)


def test_a_link_cannot_leave_the_package(package):
    (package / "model.tflite").rename(package.parent / "outside.tflite")
    (package / "model.tflite").symlink_to("../outside.tflite")
    with pytest.raises(InputError, match="outside the package"):
        read_model(package)


def test_a_zip_member_cannot_leave_the_package(package):
    with zipfile.ZipFile(archive := zipped(package), "a") as opened:
        opened.writestr("../outside", "")
    with pytest.raises(InputError, match="no path inside"):
        read_model(archive)


def test_expansion_is_limited(package, monkeypatch):
    (package / "zeros").write_bytes(bytes(10**6))
    monkeypatch.setattr(nnpackage, "MAX_ARCHIVE_BYTES", 10**6)
    with pytest.raises(InputError, match="unpacks to over 1 MB"):
        read_model(zipped(package))


def test_writing_over_a_folder_keeps_its_modes_and_heeds_them(tmp_path):
    graph, path = cases.build(cases.dense((1, 4), 2), "float32")[0], tmp_path / "net.nnpkg"
    nnpackage.write_package(graph, path, goldens_of)
    files = [file for file in path.rglob("[!.]*") if file.is_file()]
    for file in files:
        file.chmod(0o600)
    nnpackage.write_package(graph, path, goldens_of)
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 4
    (path / "model.tflite").chmod(0o400)
    with pytest.raises(InputError, match="read-only"):
        nnpackage.write_package(graph, path, None)
    assert all(file.exists() for file in files)
