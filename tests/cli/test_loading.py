"""One way to load: what a model's file and flags say of it, and what is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import accessors
import graph_examples as ge
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.loading import load_model, load_with_inputs
from graph_examples.jobs.options import ModelOptions
from graph_examples.model.answers import read_answers
from graph_examples.zoo import hub

FAULTS = Path(__file__).parents[1] / "faults"
INT8 = "QASYMM8_SIGNED"


def loaded(source, inputs=None, **options):
    return load_with_inputs(str(source), ModelOptions(**options), InputOptions(**inputs or {}))


def run(model, *arrays):
    with ge.prepare(model, "ref") as session:
        return session.run(*arrays)


@pytest.fixture
def bare(tmp_path):
    """A float classifier whose file says nothing of its pictures."""
    weights = np.random.default_rng(0).normal(size=(4, 3, 8, 8)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Flatten", ["c"], ["y"])],
        "bare",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, 3, 8, 8))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 4))],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, tmp_path / "bare.onnx")
    return tmp_path / "bare.onnx"


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for index in range(3):
        Image.new("RGB", (8, 8), (40 * index, 20, 10)).save(folder / f"{index}.png")
    return folder


def test_pictures_need_a_stated_preprocessing(bare, photos):
    attempts = (
        lambda: loaded(bare, {"image": "cat.ppm"}),
        lambda: loaded(bare, {"image": "cat.ppm"}, crop=0.9, channel_order="BGR"),
        lambda: loaded(bare, data_type=INT8, calibration=photos),
        lambda: loaded(bare, data_type=INT8),
        lambda: ge.preprocess(ge.load(bare), "cat.ppm"),
        lambda: accessors.ImageAccessor("cat.ppm", ge.load(bare)),
    )
    for attempt in attempts:
        with pytest.raises(ge.InputError, match=r"`deviation=255` for 0\.\.1.*`deviation=1` for"):
            attempt()
    _, inputs = loaded(bare, {"image": str(photos / "2.png")}, deviation=1)
    assert inputs.arrays[0][0, :, 0, 0].tolist() == [80, 20, 10]


@pytest.mark.parametrize(
    "options",
    [
        {"deviation": 10, "mean": [0, 10, 0], "channel_order": "bgr"},
        {"preprocessing": ge.Preprocessing(deviation=10, mean=(0, 10, 0), bgr=True)},
        {"preprocessing": ge.Preprocessing(deviation=10, bgr=True), "mean": np.array([0, 10, 0])},
    ],
)
def test_picture_options_are_keywords(bare, photos, options):
    array = ge.preprocess(ge.load(bare, **options), photos / "2.png")
    assert array[0, :, 0, 0].tolist() == [1, 1, 8]


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (None, {}, "Cannot load NoneType"),
        (b"\x08\x08", {}, "Cannot load bytes"),
        ("lenet", {"wieghts": "random"}, "no argument `wieghts`"),
        ("lenet", {"weights": None}, "`weights` takes a name or a path"),
        ("lenet", {"batches": 1.5}, "`batches`"),
        ("lenet", {"preprocessing": 255}, "takes a Preprocessing"),
        ("lenet", {"mean": object()}, "`mean`"),
        ("lenet", {"labels": ["one"]}, "1 names, but the model has 10 classes"),
        ("lenet", {"deviation": 255}, "has its own preprocessing"),
        ("srcnn955", {"logits": True}, "no classifier"),
    ],
)
def test_a_wrong_argument_is_an_input_error(source, options, cause):
    with pytest.raises(ge.InputError, match=cause):
        ge.load(source, **options)


def test_a_mean_for_fractions_is_refused(bare):
    with pytest.raises(ge.InputError, match="Multiply both by 255"):
        ge.load(bare, mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225))


def test_an_8_bit_input_keeps_the_real_preprocessing(bare):
    model = ge.load(bare, mean=100, deviation=50, data_type=INT8, io_type=INT8)
    assert model.preprocessing == ge.Preprocessing(mean=100, deviation=50)
    (info,), real = model.inputs, ge.preprocess(model.original, "cat.ppm")
    wanted = (real / info.scale + info.zero_point).clip(-128, 127)
    assert np.abs(ge.preprocess(model, "cat.ppm") - wanted).max() <= 0.5001


def test_the_same_flags_make_the_same_model(bare, photos):
    options = {"deviation": 255, "data_type": INT8}
    plain = load_model(bare, ModelOptions(**options)).graph.fingerprint()
    assert loaded(bare, **options)[0].graph.fingerprint() == plain
    on_photos, _ = loaded(bare, {"image": str(photos)}, **options)
    assert on_photos.graph.fingerprint() != plain
    crops = on_photos.calibration[1::2]  # Collages lie between them.
    assert {round(255 * float(x[0, 0, 0, 0])) for (x,) in crops} == {0, 40, 80}


@pytest.mark.parametrize("given", ["--load=g/input.h5", "--input=g/input.npy"])
def test_a_goldens_input_gives_the_model_that_made_it(cli, bare, photos, given):
    flags = f"{bare} --deviation=255 --type={INT8} --target=ref"
    assert cli(f"golden {flags} --image=photos/1.png -o g").status == 0
    assert cli(f"run {flags} {given} --save-output=y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.load("g/expected.npy"))


def test_a_model_with_no_input_is_calibrated_on_what_it_runs():
    stream = ge.Stream() << ge.layers.InputLayer((1, 8))
    stream << ge.layers.FullyConnectedLayer(8, weights=np.eye(8, dtype="f"), bias=False)
    options = ModelOptions(data_type=INT8)
    model, inputs = load_with_inputs(stream << ge.layers.OutputLayer(), options, InputOptions())
    np.testing.assert_array_equal(model.calibration, [inputs.arrays])


def test_no_calibration_file_is_left_out(bare, photos):
    np.save(photos / "x.npy", np.ones((1, 3, 8, 8), np.float32))
    with pytest.raises(ge.InputError, match="both tensors and pictures"):
        ge.load(bare, deviation=1, data_type=INT8, calibration=photos)


def test_a_folder_yields_every_batch(photos):
    model, inputs = loaded("lenet", {"image": str(photos)}, batches=2)
    batches = list(inputs.batches(model))
    assert [[Path(path).stem for path in one.pictures] for one in batches] == [["0", "1"], ["2"]]
    assert [one.rows for one in batches] == [2, 1]
    np.testing.assert_array_equal(batches[1].arrays[0], ge.preprocess(model, photos / "2.png"))


def test_inputs_and_samples_bind_by_name(tmp_path):
    source, file = FAULTS / "named_inputs.onnx", FAULTS / "named_inputs.in.npz"
    model, inputs = loaded(source, {"input": [str(file)]})
    (expected,) = accessors.read_arrays(FAULTS / "named_inputs.expected.npz")
    np.testing.assert_allclose(run(model, *inputs.arrays)[0], expected, atol=1e-4)
    shutil.copy(file, tmp_path)
    (sample,) = ge.load(source, data_type=INT8, calibration=tmp_path).calibration
    np.testing.assert_array_equal(sample[0], np.load(file)["x0"])


def test_seeded_weights_stand_in_for_a_download_only_on_request(monkeypatch):
    def fail(hub_id):
        raise hub.UnavailableError(hub_id, "the hub does not answer")

    monkeypatch.setattr(hub, "fetch", fail)
    with pytest.raises(ge.InputError, match=r"does not answer.*`weights='random'`"):
        ge.load("resnet18")
    model, _ = load_with_inputs("resnet18", ModelOptions(), InputOptions(), allow_seeded=True)
    assert (model.weights.source, model.download_failed) == ("synthetic", True)
    assert not ge.load("resnet18", weights="random").download_failed


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".nnpkg"])
def test_an_export_says_that_its_weights_are_seeded(tmp_path, capsys, suffix):
    ge.export(ge.load("lenet", batches=1), path := tmp_path / f"lenet{suffix}")
    assert ge.load(path).weights.source == "synthetic"
    assert "exported with synthetic weights" in capsys.readouterr().err


def test_logits_are_what_the_softmax_reads():
    whole, cut = ge.load("lenet", batches=1), ge.load("lenet", batches=1, logits=True)
    x = ge.preprocess(whole, "cat.ppm")
    (logits,) = run(cut, x)
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(), run(whole, x)[0], rtol=1e-5)
    assert logits.min() < 0


def test_squash_stretches_before_it_crops():
    pixels = np.random.default_rng(0).integers(0, 256, (30, 70, 3), np.uint8)
    picture, tensor = Image.fromarray(pixels), np.empty((3, 16, 16), np.float32)
    ge.Preprocessing(crop=0.8, squash=True).fill(tensor, picture)
    # timm: Resize((20, 20)), then CenterCrop(16).
    wanted = picture.resize((20, 20), Image.Resampling.BILINEAR).crop((2, 2, 18, 18))
    np.testing.assert_array_equal(tensor.transpose(1, 2, 0), wanted)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("detr_rows", {}),
        ("end_to_end", {}),
        ("detr_scores", {"head": "rtdetr"}),
        ("yolox", {"head": "yolox", "deviation": 255}),
        ("turned_boxes", {}),
        ("turned_boxes", {"task": "detect"}),
        ("split_heads", {"task": "detect", "deviation": 255}),
    ],
)
def test_a_head_that_is_stated_gives_the_right_box(name, options):
    model, inputs = loaded(FAULTS / f"{name}.onnx", {"image": f"{FAULTS / name}.ppm"}, **options)
    (answer,) = read_answers(model, run(model, *inputs.arrays), inputs.pictures)
    found = [[box.id, box.score, *box.box] for box in answer.detections]
    wanted = json.loads((FAULTS / f"{name}.boxes.json").read_text())
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("detr_scores", {}, "Give `head`, which may be .*rtdetr"),
        ("detr_scores", {"head": "yolov5"}, "names 3 classes"),
        ("yolox", {"task": "detect"}, "Give `head`, which may be .*yolox"),
        ("yolox", {"head": "end2end"}, "are not those of `head='end2end'`"),
        ("turned_boxes", {"head": "yolov8"}, "rotated boxes, which `head='yolov8'` would misread"),
    ],
)
def test_a_head_is_never_guessed(name, options, cause):
    with pytest.raises(ge.InputError, match=cause):
        loaded(FAULTS / f"{name}.onnx", {"image": "cat.ppm"}, **options)


def test_a_detector_that_fits_no_head_can_save_its_outputs(bare, cli):
    model = onnx.load(bare)
    helper.set_model_props(model, {"author": "Ultralytics", "task": "detect", "names": "['a']"})
    onnx.save(model, "own.onnx")
    line = "run own.onnx --target=ref --image=cat.ppm"
    saved, drawn = cli(f"{line} --save-output=o.npy"), cli(f"{line} --save-image=o.png")
    assert "decode them yourself" in saved.err and np.load("o.npy").shape == (1, 4)
    assert drawn.status == 2 and "no boxes to draw" in drawn.err
