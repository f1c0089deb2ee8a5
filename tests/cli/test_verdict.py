"""A wrong answer exits 1, and a right one 0."""

import json
from pathlib import Path

import numpy as np
import pytest

from graph_examples.jobs import cells, evaluation
from tests.backends.agreement import require_opencl
from tests.cli.onnx_files import node, onnx_runtime, save_model
from tests.measure.small import disturb

FAULTS = Path(__file__).with_name("faults")
INT8 = "--type=QASYMM8_SIGNED"


@pytest.fixture(params=["neon", "cl"])
def target(request):
    if request.param == "cl":
        require_opencl()
    return f"--target={request.param}"


@pytest.fixture
def in_process(monkeypatch):
    def call(function, *arguments, timeout, on_progress=None):
        return function(*arguments), []

    monkeypatch.setattr(cells, "call_isolated", call)


def fault_case(name):
    return FAULTS / f"{name}.onnx", f"--input={FAULTS / name}.in.npz"


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "flags", "fault"),
    [
        ("f16_inf", "--type=F16 --min-agreement=0 --compare-with=ref", ("overflow", "Conv0")),
        ("f16_inf", "--type=F16 --min-agreement=0", ("overflow", "Conv0")),
        ("all_nan", "", ("nan", "Sqrt0")),
    ],
)
def test_a_dead_model_fails_and_its_layer_is_named(cli, target, name, flags, fault):
    run = cli(f"run {target} {flags} --json=out.json", *fault_case(name))
    result = json.loads(Path("out.json").read_text())
    assert (run.status, result["passed"]) == (1, False)
    assert (result["fault"]["kind"], result["fault"]["layer"]) == fault
    assert f"'{fault[1]}'" in run.out and run.out.endswith("Test FAILED\n")


@pytest.mark.parametrize(
    ("name", "flags"), [("inverted_scores", "--type=F16"), ("tiny_outputs", "")]
)
def test_small_values_cannot_hide(cli, target, name, flags):
    model, given = fault_case(name)
    wrong = f"--reference={FAULTS / name}.expected.npz"
    assert cli(f"run {target} {flags}", model, given, wrong).status == 1
    assert cli(f"run {target} {flags} --atol=2", model, given, wrong).status == 0
    assert cli("run --target=cpu --save-output=right.npy", model, given).status == 0
    assert cli(f"run {target} {flags} --reference=right.npy", model, given).status == 0


def test_a_convolution_of_raw_pixels_passes(cli, target):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 28, 28))
    pixels[..., :9, :] = 200  # Where the picture is flat, filters that sum to zero give only noise.
    weights = random(32, 32, 3, 3) / 17
    weights -= weights.mean(axis=(1, 2, 3), keepdims=True)
    save_model("m.onnx", [node("Conv", ["x", "w"], ["y"])], pixels, w=weights)
    np.save("y.npy", *onnx_runtime("m.onnx"))
    line = f"run m.onnx {target} --input=x.npy --reference=y.npy"
    assert cli(line).status == 0
    assert cli(f"{line} --atol=1e-7 --rtol=1e-7").status == 1


@pytest.mark.parametrize("command", ["golden -o out", "benchmark --targets=neon --iterations=1"])
@pytest.mark.parametrize(
    ("name", "flags", "layer"),
    [("f16_inf", "--type=F16 --min-agreement=0", "Conv0"), ("all_nan", "", "Sqrt0")],
)
def test_a_dead_model_gets_no_goldens_and_no_time(cli, in_process, command, name, flags, layer):
    run = cli(f"{command} {flags}", *fault_case(name))
    assert run.status == 1 and f"'{layer}'" in run.out and not Path("out").exists()


@pytest.mark.parametrize(
    "command",
    ["run --compare-with=ref", "golden -o out", "benchmark --targets=neon --iterations=1"],
)
def test_keeping_layers_in_float_cures_an_overflow(cli, in_process, command):
    flags = "--type=F16 --min-agreement=0 --keep-float=Conv0"
    assert cli(f"{command} {flags}", *fault_case("f16_inf")).status == 0


@pytest.mark.parametrize(
    "command", ["run --compare-with=ref", "run --compare-with=float", "golden -o g"]
)
def test_an_8_bit_output_that_has_lost_its_information_fails(cli, command):
    save_model("m.onnx", [node("MatMul", ["x", "w"], ["y"], "fc")], random(4, 16), w=random(16, 16))
    Path("loud").mkdir()
    np.save("loud/x.npy", 1e4 * np.load("x.npy"))
    line = f"{command} m.onnx --input=x.npy --target=ref {INT8}"
    run = cli(f"{line} --calibration=loud")
    assert run.status == 1 and "lost its information, from layer 'fc'" in run.out
    assert cli(line).status == 0


def test_noise_is_no_test_of_scales_that_were_set_for_real_data(cli):
    save_model("m.onnx", [node("MatMul", ["x", "w"], ["y"])], 1e4 * random(4, 16), w=random(16, 16))
    assert cli(f"golden m.onnx -o g {INT8} --calibration=.").status == 0


def test_an_infinity_passes_only_if_the_float_model_gives_it(cli, monkeypatch):
    save_model("m.onnx", [node("Exp", ["x"], ["y"])], np.float32([[1, 2, 1000]]))
    for flags in ("--target=neon", "--target=cpu", "--target=ref --type=F16"):
        assert cli(f"run m.onnx --input=x.npy {flags}").status == 0
    from graph_examples.backends.cpu import FileProgram

    monkeypatch.setattr(FileProgram, "run", lambda *_: [np.float32([[1, np.inf, np.inf]])])
    run = cli("run m.onnx --input=x.npy --target=cpu")
    assert run.status == 1 and "an infinity that the float model does not give" in run.out


@pytest.mark.parametrize("flags", ["--image=pics", "--validation-file=val.txt"])
def test_nan_in_a_later_picture_fails(tiny, monkeypatch, flags):
    from PIL import Image

    Path("pics").mkdir()
    for name, level in ("a", 10), ("b", 250), ("c", 10):
        Image.new("RGB", (6, 4), (level,) * 3).save(f"pics/{name}.png")
    Path("val.txt").write_text("pics/a.png 0\npics/b.png 0\npics/c.png 0\n")
    assert tiny(flags).status == 0
    disturb(monkeypatch, lambda _, values: np.where(values == 250 / 64, np.nan, values))
    assert tiny(flags).status == 1


def test_own_and_inherited_errors_are_told_apart(cli):
    nodes = [node("MatMul", [a, "w"], [b], b) for a, b in ("xa", "ab", "by")]
    save_model("m.onnx", nodes, random(8, 16), w=np.linalg.qr(random(16, 16))[0])
    line = "run m.onnx --input=x.npy --compare-with=float"
    for flags, rounding in (INT8, 1e-2), ("--type=F16", 3e-4):
        rows = cli(f"{line} {flags} --keep-float=b --json=-").json["against_float"]
        a, b, y = rows
        assert [row["name"] for row in rows] == ["a", "b", "y"]
        assert a["inherited"] < 1e-6 and rounding / 3 < a["own"] < 3 * rounding
        # A rotation in float adds nothing, and passes on the length of the error that it gets.
        assert b["own"] < 1e-6 and b["inherited"] == pytest.approx(a["total"], rel=1e-2)
        assert y["total"] == pytest.approx(np.hypot(y["own"], y["inherited"]), rel=0.2)
    run = cli(line)
    assert run.status == 2 and "--type" in run.err


@pytest.mark.parametrize("other", ["ref", "neon", "cpu"])
def test_layers_are_compared_when_one_falls_back(cli, other):
    nodes = [
        node("MatMul", ["x", "w"], ["a"], "fc"),
        node("Hardmax", ["a"], ["b"], "top"),
        node("Relu", ["b"], ["y"], "relu"),
    ]
    save_model("m.onnx", nodes, random(4, 8), w=random(8, 8))
    result = cli(f"run m.onnx --input=x.npy --compare-with={other} --json=-").json
    assert result["passed"] and result["fallback_nodes"] == ["top"]
    assert [layer["name"] for layer in result["layers"]["layers"]] == ["fc", "top", "relu"]


def test_a_dump_without_the_outputs_does_not_pass(tiny):
    assert tiny("--dump-layers=d").status == 0
    index = json.loads(Path("d/layers.json").read_text())
    index["layers"].pop()
    Path("d/layers.json").write_text(json.dumps(index))
    run = tiny("--compare-with=d")
    assert run.status == 1 and "outputs were not among the layers compared" in run.out


def test_a_benchmark_of_a_bit_exact_target_allows_no_step(cli, tiny, in_process, monkeypatch):
    from graph_examples.runtime import Session

    line, run = f"benchmark tiny.onnx --iterations=1 {INT8} --json=- --targets=", Session.run

    def one_step_off(session, *inputs):
        outputs = run(session, *inputs)
        if session.target != "ref" and outputs[0].dtype == np.int8:
            outputs[0].flat[0] ^= 1
        return outputs

    assert [cell["status"] for cell in cli(f"{line}neon,cpu").json["cells"]] == ["ok", "ok"]
    monkeypatch.setattr(Session, "run", one_step_off)
    assert [cell["status"] for cell in cli(f"{line}neon,cpu").json["cells"]] == ["wrong", "ok"]


def test_model_and_target_flags_reach_the_cells(cli, tiny, in_process, monkeypatch):
    seen, open_session = [], evaluation.open_session

    def spy(model, target, options):
        types = [tensor.dtype.name for tensor in model.graph.inputs + model.graph.outputs]
        seen.append((model.precision.keep_float, types, options.convolution_method))
        return open_session(model, target, options)

    monkeypatch.setattr(evaluation, "open_session", spy)
    flags = "--keep-float=pool --io-type=QASYMM8 --convolution-method=direct"
    assert cli(f"benchmark tiny.onnx --targets=neon --iterations=1 {INT8} {flags}").status == 0
    assert seen[1:] and seen == [(("pool",), ["uint8", "uint8"], "direct")] * len(seen)


@pytest.mark.parametrize("given", ["--load=g/input.h5", "--input=g/input.npy", "--image=cat.ppm"])
def test_8_bit_ends_take_pictures_and_their_goldens(cli, tiny, given):
    flags = f"tiny.onnx {INT8} --io-type=QASYMM8"
    assert cli(f"golden {flags} --image=cat.ppm -o g").status == 0
    assert np.load("g/input.npy").dtype == np.uint8
    assert cli(f"run {flags} {given} --reference=g/expected.h5 --compare-with=float").status == 0


def test_8_bit_scores_are_shown_as_real_numbers_too(tiny):
    run = tiny("--type=QASYMM8 --image=cat.ppm --json=out.json")
    best = json.loads(Path("out.json").read_text())["top"][0]
    assert best["real_score"] == best["score"] / 256
    assert f"\n{best['score']} - [id = {best['id']}]\n" in run.out
    assert f"\nReal scores : {best['score']} = {best['score'] / 256:.4f}, " in run.out


def test_arm_nn_takes_a_device(tiny):
    assert "is for --target=cl" not in tiny("--target=armnn --device=CpuAcc").err


def test_an_output_that_the_data_sizes_is_checked_at_its_real_size(cli):
    nodes = [node("NonZero", ["x"], ["places"]), node("Cast", ["places"], ["y"], to=1)]
    save_model("sparse.onnx", nodes, np.float32([[0, 3, 0, 5, 7]]))
    (places,) = onnx_runtime("sparse.onnx")
    for reference, status in [(places, 0), (places + 1, 1), (places[:, :2], 1)]:
        np.save("y.npy", reference)
        outcome = cli("run sparse.onnx --input=x.npy --reference=y.npy")
        assert outcome.status == status


def test_two_ties_excuse_no_other_index(cli):
    x = np.where(np.arange(100) % 2, 1, -1).astype(np.float32)
    x[[3, 95]] = 1e-7
    nodes = [
        node("Sigmoid", ["x"], ["score"]),
        node("Greater", ["score", "half"], ["kept"]),
        node("NonZero", ["kept"], ["places"]),
        node("Cast", ["places"], ["y"], to=1),
    ]
    save_model("m.onnx", nodes, x, half=np.float32(0.5))
    (places,) = onnx_runtime("m.onnx")
    moved = places + ((places > 20) & (places < 60))
    for reference, status in [(places, 0), (places[0], 0), (moved, 1), (places.T, 2)]:
        np.save("y.npy", reference)
        assert cli("run m.onnx --input=x.npy --reference=y.npy").status == status
