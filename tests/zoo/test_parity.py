"""Our networks against outputs that Compute Library, timm and torchvision computed."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import graph_examples as ge
from graph_examples import zoo
from tests.backends.agreement import require_opencl
from utils import parity, timm_references

QUICK_TIMM = {
    "mobilenetv3_small_075",
    "convnext_atto",
    "mobilenetv1_100",
    "mobilenetv2_100",
    "torchvision_mobilenet_v2",
    "resnet26",
}


def slow_unless(quick, *values):
    return pytest.param(*values, marks=() if quick else pytest.mark.slow)


def relative_l2(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def classify_cat(model, target="cpu"):
    with ge.prepare(model, target, fallback=False) as session:
        return session.run(ge.preprocess(model, "cat.ppm"))[0]


@pytest.mark.parametrize(
    ("case", "targets"),
    [
        ("lenet", "neon,ref"),
        slow_unless(False, "mobilenet_q8", "ref"),
        ("ssd_mobilenet", "cpu"),
        ("shufflenet", "neon"),
        slow_unless(False, "squeezenet_v1_1", "cl"),
        slow_unless(False, "resnext50", "neon"),
        slow_unless(False, "mobilenet_075", "neon"),
    ],
)
def test_the_command_line_agrees_with_compute_library(case, targets, capsys):
    if targets == "cl":
        require_opencl()
    status = parity.main([case, f"--targets={targets}", f"--folder={parity.BUNDLED}"])
    assert status == 0, capsys.readouterr().out


def test_the_parity_rules_can_fail():
    floats, codes = np.array([[1.0, 2.0]], np.float32), np.array([[10, 11]], np.uint8)
    assert parity.judge([floats * np.float32(1.00005)], [floats]).passed
    for wrong in (floats * np.float32(1.001), floats * np.nan, floats.T):
        assert not parity.judge([floats, wrong], [floats, floats]).passed
    assert parity.judge([codes + 3], [codes]).passed
    assert not parity.judge([codes + 4], [codes]).passed
    assert not parity.judge([codes[:, ::-1]], [codes]).passed


@pytest.mark.parametrize("case", parity.cases(parity.BUNDLED))
def test_each_network_asks_for_exactly_compute_librarys_files(case, tmp_path):
    table, expected = parity.read_case(parity.BUNDLED, case)
    (tmp_path / "cnn_data").mkdir()
    request = zoo.Request(
        data=tmp_path,
        model_id=int("--model-id=1" in table["flags"]),
        data_type="QASYMM8" if "--type=QASYMM8" in table["flags"] else "F32",
    )
    example = zoo.find(table["example"]).acl
    example = example if isinstance(example, zoo.Example) else example(request)
    asked = {}

    class Recorder:
        def get(self, parameter, graph):
            asked[f"{example.folder}/{example.files(parameter.layer, parameter.role)}.npy"] = (
                parameter
            )
            return ge.graph.Constant(parameter.shape, parameter.dtype, str(len(asked)), None)

    dtype = np.uint8 if example.quantization else np.float32
    stream = ge.Stream(weights=Recorder())
    stream << ge.layers.InputLayer(
        (example.batch, *example.shape), dtype=dtype, quantization=example.quantization
    )
    example.build(stream)
    assert stream.shape == expected[0].shape
    assert set(asked) == set(table["weights"])
    for file, spec in table["weights"].items():
        assert not asked[file].misfit(tuple(spec["shape"]), np.dtype(spec.get("dtype", "f4")))


@pytest.mark.parametrize(
    "case", [slow_unless(case in QUICK_TIMM, case) for case in timm_references.NETWORKS]
)
def test_a_seeded_checkpoint_gives_timms_output(case, tmp_path):
    expected = timm_references.write_checkpoint(case, tmp_path)
    model = ge.load(timm_references.NETWORKS[case], weights=tmp_path)
    assert (model.variant, model.weights.source) == ("timm", "file")
    assert relative_l2(classify_cat(model, "neon"), expected) <= 1e-3
    (tmp_path / "model.safetensors").unlink()  # Up to 570 MB each.


@pytest.mark.parametrize("case", list(timm_references.TIMM)[:11])
def test_the_defaults_are_timms(case):
    with np.load(timm_references.FOLDER / f"{case}.npz") as record:
        theirs = json.loads(record["config"].item())["pretrained_cfg"]
    published = zoo.find(timm_references.TIMM[case]).timm
    ours = published.preprocessing
    assert published.hub_id == f"timm/{case}.{theirs['tag']}"
    assert [3, published.size, published.size] == theirs["input_size"]
    assert (ours.crop, ours.interpolation) == (theirs["crop_pct"], theirs["interpolation"])
    np.testing.assert_allclose(
        np.divide([ours.mean, ours.deviation], 255), [theirs["mean"], theirs["std"]]
    )


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_published_checkpoint_sees_an_egyptian_cat(name, downloads):
    model = ge.load(name, weights="pretrained")
    scores = classify_cat(model, "neon")
    assert model.labels[scores.argmax()] == "Egyptian cat"
    assert relative_l2(scores, np.load(timm_references.FOLDER / f"{name}.a1_in1k.npy")) <= 1e-3


@pytest.mark.parametrize(
    ("data_type", "allowed"), [("F32", 1e-3), ("F16", 1e-2), ("QASYMM8_SIGNED", 0.25)]
)
def test_googles_vit_agrees_with_transformers(data_type, allowed, downloads):
    model = ge.load(
        "vit", weights="google/vit-base-patch16-224", data_type=data_type, min_agreement=0
    )
    scores = model.graph.outputs[0].real(classify_cat(model, "neon"))
    assert model.labels[scores.argmax()] == "Egyptian cat"
    expected = np.load(timm_references.FOLDER / "vit-base-patch16-224.npy")
    assert relative_l2(scores, expected) <= allowed


@pytest.mark.parametrize(
    ("config", "preprocessor", "complaint"),
    [
        ({"hidden_act": "relu"}, {}, 'hidden_act="relu"'),
        ({"hidden_size": 768, "num_attention_heads": 8}, {}, "num_attention_heads=8"),
        ({"model_type": "deit"}, {}, "describes deit"),
        ({}, {"do_center_crop": True}, "sets do_center_crop"),
        ({}, {"resample": 1}, "interpolation"),
    ],
)
def test_a_transformers_checkpoint_that_computes_otherwise_is_refused(
    config, preprocessor, complaint, tmp_path
):
    save_file({"classifier.weight": np.zeros((2, 768), "f")}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"} | config))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    with pytest.raises(ge.InputError, match=complaint):
        ge.load("vit", weights=tmp_path)


def test_each_row_of_a_batch_gets_its_own_class_token(tmp_path):
    expected = timm_references.write_checkpoint("deit_tiny_patch16_224", tmp_path)
    scores = classify_cat(ge.load("vit", weights=tmp_path, batches=2), "neon")
    assert relative_l2(scores, expected.repeat(2, 0)) <= 1e-3
