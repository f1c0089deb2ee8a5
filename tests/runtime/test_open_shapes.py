"""Fixed inputs, empty tensors, and shapes that change between runs."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import graph_examples as ge
from graph_examples.runtime import session as sessions
from graph_examples.support.errors import InputError, TargetError
from tests.cli.conftest import cli  # noqa: F401
from tests.runtime.stateful import File

# ruff: noqa: F811
FAULTS = Path(__file__).parents[1] / "faults"
CACHE = FAULTS / "empty_cache.onnx"
FIRST_SHAPES = {"x0": (1, 3, 8), "x1": (1, 0, 8)}


def checked_run(name):
    stem = FAULTS / name
    return f"run {stem}.onnx --input={stem}.in.npz --reference={stem}.expected.npz"


def save(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)
    return path


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


@pytest.mark.parametrize("target", ["neon", "cl", "cpu"])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("rate_switch", "--fix-input=x1:16000"),
        ("ratio_input", "--fix-input=x1:0.5"),
        ("empty_cache", "--input-shape=x0:1,3,8 --input-shape=x1:1,0,8"),
    ],
)
def test_it_runs_wholly_on_the_target(name, flags, target, cli):
    result = cli(f"{checked_run(name)} {flags} --target={target} --no-fallback")
    assert (result.status, result.err) == (0, "") and "Test passed" in result.out


def test_a_picture_goes_beside_a_fixed_size(cli):
    stem = FAULTS / "picture_and_size"
    flags = f"--image={stem}.ppm --deviation=1 --fix-input=x1:8,8 --reference={stem}.expected.npz"
    assert cli(f"run {stem}.onnx {flags}").status == 0


@pytest.mark.parametrize("name", ["rate_switch", "ratio_input"])
def test_fixing_is_suggested(name, cli):
    result = cli(checked_run(name))
    assert result.status == 0 and "--fix-input=x1:VALUE" in result.err


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("x1:8000", "gives 'x1' as 16000"),
        ("x1:0.5", "int64 cannot hold"),
        ("x1:1,2", "Give one value"),
        ("rate:1", "inputs are: x0, x1"),
        ("x1:1 --fix-input=x0:0", "leaves the model no input"),
        ("x1:fast", "not of the form"),
    ],
)
def test_a_bad_fixed_input_is_refused(value, complaint, cli):
    result = cli(f"{checked_run('rate_switch')} --fix-input={value}")
    assert result.status == 2 and complaint in " ".join(result.err.split())


def test_a_file_of_inputs_may_name_a_fixed_one_or_lack_it(cli):
    x, rate = np.load(FAULTS / "rate_switch.in.npz").values()
    for arrays in ({"x1": rate, "x0": x}, {"x0": x}, {"arr_0": x}):
        np.savez("in.npz", **arrays)
        line = checked_run("rate_switch").replace(f"{FAULTS}/rate_switch.in", "in")
        assert cli(f"{line} --fix-input=x1:16000").status == 0


def test_a_suite_fixes_an_input(cli):
    model = f'model = "{FAULTS}/rate_switch.onnx"\nfix_input = {{ x1 = 16000 }}'
    Path("suite.toml").write_text(f"[[models]]\n{model}\n")
    from graph_examples.jobs.suite import CellOptions, read_suite

    (entry,) = read_suite("suite.toml", CellOptions(), ()).models
    assert entry.options.model.fixed_inputs == {"x1": 16000}


@pytest.mark.parametrize("target", ["neon", "litert"])
def test_a_tflite_input_is_fixed(target, tmp_path, capsys):
    f = File()
    order, x, y = f.tensor((2,), "int32"), f.tensor((2, 3), "float32"), f.tensor((3, 2), "float32")
    f.add("TRANSPOSE", [x, order], [y])
    f.graph.inputs, f.graph.outputs = [order, x], [y]
    path = f.save(tmp_path / "m.tflite")
    with ge.prepare(ge.load(path, fixed_inputs={"t0": [1, 0]}), target, fallback=False) as session:
        np.testing.assert_array_equal(session.run(noise(2, 3))[0], noise(2, 3).T)
    if target == "neon":
        ge.load(path)
        assert "--fix-input=t0:VALUE" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "data_type"), [("neon", "F32"), ("neon", "F16"), ("cl", "F32"), ("cpu", "F32")]
)
def test_a_cache_grows_from_empty_in_one_session(target, data_type):
    model = ge.load(CACHE, input_shapes=FIRST_SHAPES, data_type=data_type)
    theirs, cache = onnxruntime.InferenceSession(CACHE), noise(1, 0, 8)
    with ge.prepare(model, target, fallback=False) as session:
        for new in (3, 1, 2):
            feed = {"x0": noise(1, new, 8), "x1": cache}
            expected = theirs.run(None, feed)
            for ours, wanted in zip(session.run(feed), expected, strict=True):
                np.testing.assert_allclose(ours, wanted, atol=0.05 if data_type == "F16" else 1e-5)
            cache = expected[1]
        with pytest.raises(InputError, match=r"\(1, any, 8\), not \(1, 2, 9\)"):
            session.run(noise(1, 2, 9), cache)
    with pytest.raises(TargetError, match="closed"):
        session.run(noise(1, 5, 8), cache)


def test_shapes_share_weights_and_only_the_latest_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SHAPES", 2)
    weights = noise(128, 128)
    path = save(
        tmp_path / "m.onnx", "(float[n,128] x) => (float[n,128] y) { y = MatMul(x, w) }", w=weights
    )
    with ge.prepare(ge.load(path, input_shapes={"x": (16, 128)}), threads=1) as session:
        kept = {n: session.fitting(noise(n, 128)) for n in (17, 18, 17, 19)}
        assert session.fitting(noise(17, 128)) is kept[17]
        assert session.fitting(noise(18, 128)) is not kept[18]
        first, *others = (s._parts[0][2]._model for s in (session, *kept.values()))
        for model in others:
            assert np.shares_memory(max(model.pieces, key=len), first.weights)
        for n in (16, 17, 18, 19):
            x = noise(n, 128)
            np.testing.assert_allclose(session.run(x)[0], x @ weights, atol=1e-3)


def test_a_tflite_file_takes_other_sizes():
    path, (x,) = (
        FAULTS / "open_size_valid.tflite",
        np.load(FAULTS / "open_size_valid.in.npz").values(),
    )
    (expected,) = np.load(FAULTS / "open_size_valid.expected.npz").values()
    with ge.prepare(ge.load(path, input_shapes={None: (1, 6, 6, 3)}), fallback=False) as session:
        np.testing.assert_allclose(session.run(x)[0], expected, atol=1e-5)


def test_a_tflite_cache_grows_from_empty(tmp_path):
    f = File()
    cache, new, joined = (f.tensor((1, 1, 4), "float32") for _ in range(3))
    f.graph.tensors[cache].shapeSignature = f.graph.tensors[joined].shapeSignature = [1, -1, 4]
    f.add("CONCATENATION", [cache, new], [joined], "ConcatenationOptions", axis=1)
    f.graph.inputs, f.graph.outputs = [cache, new], [joined]
    model = ge.load(f.save(tmp_path / "m.tflite"), input_shapes={"t0": (1, 0, 4)})
    rows, kept = noise(1, 3, 4), noise(1, 0, 4)
    with ge.prepare(model, fallback=False) as session:
        for row in range(3):
            (kept,) = session.run(kept, rows[:, row : row + 1])
    np.testing.assert_array_equal(kept, rows)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_a_tensor_file_gives_the_open_axes_their_sizes(name, cli):
    save("m.onnx", "(float[1,3,n] x) => (float[1,3,n] y) { y = Softmax(x) }")
    x = noise(1, 3, 7)
    np.save("x.npy", x)
    np.savez("x.npz", x=x)
    np.save("y.npy", onnxruntime.InferenceSession("m.onnx").run(None, {"x": x})[0])
    assert "Test passed" in cli(f"run m.onnx --input={name} --reference=y.npy --no-fallback").out


@pytest.mark.parametrize("shape", [(3, 7), (1, 7, 3)])
def test_a_tensor_that_does_not_fit_sizes_no_axis(shape, cli):
    save("m.onnx", "(float[1,3,n] x) => (float[1,3,n] y) { y = Softmax(x) }")
    np.save("x.npy", noise(*shape))
    refused = cli("run m.onnx --input=x.npy")
    assert refused.status == 2 and "--input-shape" in refused.err


def test_each_picture_of_a_folder_runs_at_its_own_size(cli):
    text = "(float[1,3,h,w] x) => (float[1,3,h,w] y) { y = Conv(x, k) }"
    save("m.onnx", text, k=np.eye(3, dtype="f")[::-1, :, None, None].copy())
    Path("in").mkdir()
    rng = np.random.default_rng(0)
    pictures = [rng.integers(0, 256, (*size, 3), np.uint8) for size in ((6, 9), (11, 5), (6, 9))]
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(f"in/{number}.png")
    line = "run m.onnx --image=in --deviation=255 --task=image"
    assert "Test passed" in cli(f"{line} --save-image=out.png").out
    for pixels, saved in zip(pictures, sorted(Path().glob("out*.png")), strict=True):
        np.testing.assert_array_equal(np.asarray(Image.open(saved)), pixels[..., ::-1])
    refused = cli(f"{line} --save-output=all.npy")
    assert refused.status == 2 and "differ in size" in refused.err


@pytest.mark.parametrize(
    "tail", ["i = NonZero(x) y = Cast<to=1>(i)", "u = Unique(x) y = Unsqueeze(u, zero)"]
)
def test_a_length_that_depends_on_the_data_is_open(tail, cli):
    save("m.onnx", f"(float[9] x) => (float[1,n] y) {{ {tail} }}", zero=np.int64([0]))
    assert ge.load("m.onnx").task == "features"
    assert cli("inspect m.onnx --json=-").json["outputs"][0]["shape"] == [1, None]
    assert "1x?" in cli("inspect m.onnx").out
