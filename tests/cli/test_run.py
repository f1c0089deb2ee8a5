import json
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

from graph_examples import Session, TargetError
from graph_examples.backends import ref
from tests.cli.tiny import tiny_scores

COLOURS = {"red": (200, 10, 90), "green": (0, 120, 60), "blue": (30, 20, 250)}
CONTRACT = {
    "version", "model", "variant", "weights", "target_requested", "target", "device", "device_type",
    "threads", "fallback_nodes", "top", "match", "accuracy", "timing_ms", "peak_rss_mb",
    "passed_over",
}  # fmt: skip


@pytest.fixture(autouse=True)
def pictures(tmp_path):
    (tmp_path / "pics").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (9, 7), colour).save(tmp_path / f"pics/{name}.png")
    (tmp_path / "labels.txt").write_text("\n".join(COLOURS))
    np.save(tmp_path / "red.npy", tiny_scores(COLOURS["red"]))


def test_compute_librarys_lines(tiny):
    run = tiny("--threads 1 --image pics/red.png --labels=labels.txt")
    assert run.status == 0
    assert run.out.startswith(
        "\npython -m graph_examples run\n\nThreads : 1\nTarget : Ref\nData type : F32\n"
        "Data layout : NHWC\nTuner enabled? : false\nCache enabled? : false\nTuner mode : Normal\n"
        "Tuner file : \nMLGO file : \nFast math enabled? : false\nImage file : pics/red.png\n"
        "Labels file : labels.txt\n\n"
    )
    assert "predictions ----------\n\n0.8126 - [id = 0], red\n0.1457 - [id = 2], blue\n" in run.out
    *_, note, verdict = run.out.splitlines()
    assert " cpu" in note and verdict == "Test passed"


def test_the_json_contract(tiny):
    result = tiny("--image=pics/red.png --labels=labels.txt --reference=red.npy --json -").json
    assert set(result) >= CONTRACT and result["accuracy"] is None
    assert result["top"][0] == {"id": 0, "label": "red", "score": pytest.approx(0.8126, abs=1e-4)}
    assert result["match"]["percent"] == 100 and result["match"]["passed"]
    assert set(result["timing_ms"]) >= {
        "load",
        "prepare",
        "first_run",
        "min",
        "median",
        "p90",
        "max",
    }


@pytest.mark.parametrize("wrong", [0.5, np.nan])
def test_a_mismatch_exits_1(tiny, wrong):
    np.save("bad.npy", [wrong, *np.load("red.npy")[0, 1:]])
    run = tiny("--image=pics/red.png --reference=bad.npy --json=out.json")
    assert run.status == 1 and run.out.endswith("\n\nTest FAILED\n")
    assert "Results: 66.66 % matches with the provided output[bad.npy]." in run.out
    assert "NaN" not in Path("out.json").read_text()
    assert tiny("--image=pics/red.png --reference=bad.npy --atol=0.4").status == np.isnan(wrong)


@pytest.mark.parametrize("model", ["tiny.onnx", "tiny.tflite"])
def test_mean_deviation_and_channel_order(cli, tiny, model):
    flags = "--mean=10,20,30 --deviation=2 --channel-order=bgr --save-output=out.npy"
    assert cli(f"run {model} --target=ref --image=pics/red.png {flags}").status == 0
    np.testing.assert_allclose(np.load("out.npy"), tiny_scores((40, -5, 85)), atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("--input=x.npy", (0, 1, 2)),
        ("--image=x.npy", (0, 1, 2)),
        ("--image=x.npy", (2, 0, 1)),
        ("--image=x.npy --layout=nchw", (2, 0, 1)),
    ],
)
def test_tensors_are_not_preprocessed(tiny, flags, order):
    np.save("x.npy", np.broadcast_to(np.float64(COLOURS["red"]), (4, 6, 3)).transpose(order))
    assert tiny(f"{flags} --mean=99 --reference=red.npy").status == 0
    assert tiny("--image=x.npy --layout", "NHWC" if order[0] else "NCHW").status == 2


def test_a_folder_gives_a_row_for_each_picture(tiny):
    result = tiny("--image=pics --labels=labels.txt --save-output=all.npz --json=-").json
    assert [row["top"][0]["label"] for row in result["rows"]] == sorted(COLOURS)
    expected = np.concatenate([tiny_scores(COLOURS[name]) for name in sorted(COLOURS)])
    np.testing.assert_allclose(np.load("all.npz")["arr_0"], expected, atol=1e-6)
    assert tiny("--image=pics --reference=all.npz").status == 0


def test_validation_exits_0_whatever_the_accuracy(tiny):
    Path("val.txt").write_text("blue.png 0\nred.png 0\ngreen.png 2\nlost.png 1\nblue.png 2\n")
    run = tiny("--validation-file=val.txt --validation-path=pics --validation-range=1,9 --json=a")
    assert (
        run.status == 0 and "[1/4] Validating pics/red.png\n" in run.out and "lost.png" in run.err
    )
    accuracy = json.loads(Path("a").read_text())["accuracy"]
    assert [one["correct"] for one in accuracy.pop("pictures")] == [True, False, False, True]
    assert accuracy == {
        "top1": 0.5, "top5": 0.75, "images": 4, "unreadable": ["pics/lost.png"]
    }  # fmt: skip


def test_results_never_share_a_line_with_the_progress(tiny, monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.stdout)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    Path("val.txt").write_text("pics/blue.png 0\npics/red.png 0\n")
    printed = tiny("--validation-file=val.txt").out
    visible = [line.rpartition("\r")[2] for line in printed.split("\n")]
    assert "Scored 1 of 2" in printed and "[2/2] Validating pics/red.png" in visible


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--image=gone.ppm", "gone.ppm"),
        ("--image=labels.txt", "labels.txt is not a picture"),
        ("--image=mixed", "z.png is not a picture"),
        ("--labels=gone.txt", "gone.txt"),
        ("--labels=imagenet-labels.txt", "1000 labels"),
        ("--reference=gone.npy", "gone.npy"),
        ("--reference=gone.h5", "gone.h5"),
        ("--reference=red.npy --image=pics --mean=1", "(3, 3)"),
        ("--reference=labels.txt --type=QASYMM8", "labels.txt"),
        ("--input=red.npy", "(1, 4, 6, 3)"),
        ("--input=red.npy --input=red.npy", "takes 1 input"),
        ("--input=red.npy --image=cat.ppm", "Keep one"),
        ("--load=labels.txt", "labels.txt"),
        ("--validation-file=gone.txt", "gone.txt"),
        ("--validation-file=far.txt", "classes 0 to 2"),
        ("--validation-file=far.txt --validation-range=0", "--validation-path"),
        ("--save-output=no/where.npy", "no/where.npy"),
        ("--save-output=-", "only --json"),
        ("--dump-layers=labels.txt/layers", "labels.txt is no writable folder"),
        ("--save-image=out.png", "--save-output"),
        ("--compare-with=nowhere", "nowhere"),
        ("--type=QASYMM8 --calibration=nowhere", "nowhere"),
        ("--data=pics", "--data does not apply"),
        ("--image=cat.ppm --mean=1,2", "one a channel"),
        ("--image=cat.ppm --deviation=0", "deviation of 0"),
    ],
)
def test_bad_input_is_named_before_anything_compiles(tiny, monkeypatch, flags, named):
    Path("far.txt").write_text("a.png 1\nb.png 3")
    Path("mixed").mkdir()
    Path("mixed/a.png").symlink_to("../pics/red.png")
    Path("mixed/z.png").touch()
    monkeypatch.setattr("graph_examples.Session.__init__", lambda *_, **__: pytest.fail("compiled"))
    run = tiny(flags)
    assert (run.status, run.out) == (2, "")
    assert run.err.startswith("ERROR: ") and named in run.err and run.err.count("\n") == 1


def test_running_out_of_memory_is_an_error(tiny, monkeypatch):
    monkeypatch.setattr(Session, "__init__", lambda *_, **__: bytearray(2**60))
    run = tiny()
    assert run.status == 2 and "out of memory" in run.err


def test_the_banner_names_the_target_that_ran(tiny, monkeypatch):
    def open_backend(target, options):
        if target != "neon":
            raise TargetError("There is no platform.")
        return ref.open_backend(options)

    monkeypatch.setattr("graph_examples.runtime.targets.open_backend", open_backend)
    run = tiny("--target=CLVK")
    assert "Target : Neon\n" in run.out and "There is no platform." in run.err
    assert tiny("--target=cl --no-fallback").status == 2


@pytest.mark.parametrize(("flags", "runs"), [("", 1), ("--warmup=2 --iterations=3", 5)])
def test_the_network_runs_as_often_as_asked(tiny, monkeypatch, flags, runs):
    calls, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *given: calls.append(1) or run(*given))
    assert tiny(flags).status == 0 and len(calls) == runs


def test_profile_trace_csv_and_pinned_operators(tiny):
    result = tiny("--op-target=softmax=CPU --trace=t.json --csv=t.csv --json=-").json
    assert {row["target"] for row in result["profile"]} == {"ref", "cpu"}
    assert json.loads(Path("t.json").read_text())["traceEvents"]
    assert Path("t.csv").read_text().startswith("Model,Backend,ModelLoad_Time")


def test_layers_against_a_target_and_a_folder(tiny):
    assert tiny("--image=pics/red.png --compare-with=CPU --dump-layers=red").status == 0
    assert tiny("--image=pics/red.png --compare-with=red").status == 0
    run = tiny("--image=pics/blue.png --compare-with=red")
    assert run.status == 2 and "another input" in run.err


def test_a_target_to_compare_with_is_tried_before_the_first_run(tiny, monkeypatch):
    def absent(*_):
        raise TargetError("There is no platform.")

    monkeypatch.setattr("graph_examples.measure.checkup.open_backend", absent)
    monkeypatch.setattr(Session, "__init__", lambda *_, **__: pytest.fail("compiled"))
    run = tiny("--compare-with=cl")
    assert (run.status, run.out) == (2, "") and "with cl. There is no platform." in run.err


def test_a_dump_serves_as_a_reference(tiny):
    assert tiny("--image=pics/red.png --dump=out.h5").status == 0
    assert tiny("--image=pics/red.png --reference=out.h5").status == 0
    assert tiny("--image=pics/blue.png --reference=out.h5").status == 1


@pytest.mark.parametrize(
    ("name", "dtype"), [("f16", "float16"), ("qasymm8", "uint8"), ("QASYMM8_signed", "int8")]
)
def test_narrow_types(tiny, name, dtype):
    run = tiny(f"--type={name} --image=pics/red.png --reference=red.npy --save-output=out.npy")
    assert run.status == 0 and f"Data type : {name.upper()}\n" in run.out
    assert np.load("out.npy").dtype == dtype
    if name == "f16":
        assert "F16 arithmetic : half storage, float sums" in run.out
    else:
        assert "crops of red.png" in run.err and "top-1 agreement 100 %" in run.out


def test_quantize_writes_a_model_that_runs(cli, tiny):
    result = cli("quantize tiny.onnx --calibration=pics -o q.tflite --json=-").json
    assert result["quantization"]["samples"] == 3
    result = cli("run q.tflite --target=ref --image=pics/red.png --reference=red.npy --json=-").json
    assert result["type"] == "QASYMM8_SIGNED" and result["passed"]
    assert cli("quantize q.tflite -o again.tflite").status == 2


def test_a_package_validates_itself(cli, tiny):

    assert cli("export tiny.onnx -o tiny.nnpkg").status == 0
    assert cli("run tiny.nnpkg --target=cpu --json=-").json["match"]["passed"]
    with h5py.File("tiny.nnpkg/metadata/tc/expected.h5", "r+") as file:
        file["value/0"][0, 1] += 0.002
    assert cli("run tiny.nnpkg --target=cpu").status == 1
    assert cli("run tiny.nnpkg --target=cpu --image=cat.ppm --json=-").json["match"] is None


def test_compute_librarys_tuner_files_are_left_alone(tiny):
    Path("acl.csv").write_text("lws\ngemm_1;4;1;1\n")
    run = tiny("--enable-tuner --tuner-file=acl.csv --mlgo-file=h.mlgo")
    assert run.status == 0 and "Ignoring acl.csv" in run.err and "Ignoring h.mlgo" in run.err
    assert Path("acl.csv").read_text() == "lws\ngemm_1;4;1;1\n"


def test_a_device_without_opencl_is_not_ignored_in_silence(tiny):
    assert "--device is for --target=cl" in tiny("--device=gpu").err


@pytest.mark.parametrize("shape", ["2,3", "x:2x3"])
def test_input_shape_and_several_outputs(cli, shape):
    def value(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", "columns"])

    nodes = [helper.make_node("Relu", ["x"], ["a"]), helper.make_node("Add", ["x", "x"], ["b"])]
    graph = helper.make_graph(nodes, "pair", [value("x")], [value("a"), value("b")])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "pair.onnx")
    x = np.arange(-3.0, 3).reshape(2, 3)
    np.save("x.npy", x)
    np.savez("both.npz", np.maximum(x, 0), 2 * x + (x == 2))
    line = f"run pair.onnx --target=cpu --input-shape={shape} --input=x.npy"
    match = cli(f"{line} --reference=both.npz --json=-").json["match"]
    assert (match["matches"], [one["passed"] for one in match["outputs"]]) == (11, [True, False])
    assert ".npz" in cli(f"{line} --save-output=one.npy").err
