import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import accessors
import graph_examples as ge
from tests.cli.tiny import tiny_scores, tiny_stream
from tests.measure.small import disturb


class Collector(list):
    def access_tensor(self, tensor):
        self.append(tensor)
        return True


@pytest.fixture
def pictures(tmp_path):
    for shade in (10, 200):
        Image.new("RGB", (5, 5), (shade, 50, 90)).save(tmp_path / f"{shade}.png")
    return tmp_path


def test_load_preprocess_prepare_run(tiny_folder, pictures):
    model = ge.load(tiny_folder / "tiny.onnx", preprocessing=ge.Preprocessing(mean=(0, 50, 0)))
    with ge.prepare(model, "REF") as session:
        (scores,) = session.run(ge.preprocess(model, pictures / "200.png"))
    np.testing.assert_allclose(scores, tiny_scores((200, 0, 90)), atol=1e-6)


def test_accessors_drive_a_stream_and_an_nhwc_file(tiny_folder, pictures):
    source, seen = accessors.ImageAccessor(pictures), Collector()
    ge.run(tiny_stream(source, seen), "ref")
    ge.run(ge.load(tiny_folder / "tiny.tflite"), "ref", inputs=[source], outputs=[seen])
    expected = [tiny_scores((shade, 50, 90)) for shade in (10, 200, 10, 200)]
    np.testing.assert_allclose(seen, expected, atol=1e-6)


def test_a_stream_is_quantised_on_given_samples():
    x = np.broadcast_to(np.float32([200, 50, 90]).reshape(3, 1, 1), (1, 3, 4, 6))
    model = ge.load(tiny_stream(), data_type="qasymm8", calibration=[[x]])
    (codes,) = ge.prepare(model, "ref").run(x)
    np.testing.assert_allclose(ge.dequantize(codes, 1 / 256), tiny_scores((200, 50, 90)), atol=0.01)


@pytest.mark.parametrize(
    ("preprocessing", "codes"),
    [(None, [72, -78, -38]), (ge.Preprocessing(mean=(100,), deviation=(50,)), [23, -7, 1])],
)
def test_a_quantised_input_takes_pixels_or_real_values(pictures, preprocessing, codes):
    quantization = ge.layers.Quantization.per_tensor(0.1, 3)
    source = ge.layers.InputLayer((1, 3, 1, 1), dtype=np.int8, quantization=quantization)
    stream = ge.Stream() << source << ge.layers.OutputLayer()
    model = ge.load(stream, preprocessing=preprocessing)
    assert ge.preprocess(model, pictures / "200.png").ravel().tolist() == codes


def preprocessed(**settings):
    model = ge.load(tiny_stream(), preprocessing=ge.Preprocessing(**settings))
    return ge.preprocess(model, "cat.ppm")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ge.load("lenet", data_type="F64"),
        lambda: ge.load("lenet", batches=0),
        lambda: ge.preprocess(ge.load(tiny_stream(), deviation=1), "gone.png"),
        lambda: ge.prepare(tiny_stream(), "ref", tuner_mode="fast"),
        lambda: ge.prepare("lenet"),
        lambda: ge.prepare(ge.Stream() << ge.layers.InputLayer((1, 4)), "ref"),
        lambda: ge.load(tiny_stream(), data_type="QASYMM8", calibration=np.ones((2, 1, 3, 4, 6))),
        lambda: preprocessed(crop=2),
        lambda: preprocessed(interpolation="cubic"),
        lambda: ge.run(tiny_stream(), "ref"),
    ],
)
def test_every_mistake_is_an_input_error(mistake):
    with pytest.raises(ge.InputError):
        mistake()


def test_plain_integer_pixels_cannot_be_normalised():
    stream = ge.Stream()
    stream.graph.outputs = [stream.graph.add_input("pixels", (1, 8, 8, 3), np.uint8, layout="NHWC")]
    with pytest.raises(ge.InputError, match="plain uint8"):
        ge.load(stream, mean=127.5)


def test_runs_are_timed_and_nothing_is_printed(capsys, monkeypatch):
    x = np.broadcast_to(np.float32([200, 50, 90]).reshape(3, 1, 1), (1, 3, 4, 6))
    calls, run = [], ge.Session.run
    monkeypatch.setattr(ge.Session, "run", lambda *given: calls.append(1) or run(*given))
    with ge.prepare(tiny_stream(), "ref") as session:
        timing = ge.time_runs(session, x, warmup=2, iterations=5)
        with pytest.raises(ge.InputError, match="`iterations`"):
            ge.time_runs(session, x, iterations=0)
    assert (len(calls), len(timing.samples_ms)) == (7, 5)
    assert timing.median_ms == pytest.approx(np.median(timing.samples_ms))
    np.testing.assert_allclose(timing.outputs[0], tiny_scores((200, 50, 90)), atol=1e-6)
    assert capsys.readouterr() == ("", "")


def test_layers_are_compared_with_a_session_or_a_folder(tmp_path, monkeypatch, capsys):
    x = np.arange(72.0).reshape(1, 3, 4, 6)
    with ge.prepare(tiny_stream(), "cpu") as good, ge.prepare(tiny_stream(), "ref") as suspect:
        ge.dump_layers(good, tmp_path, x)
        assert ge.compare_layers(suspect, good, x).passed
        assert ge.compare_layers(suspect, tmp_path, x.astype(np.float32)).passed
        disturb(monkeypatch, lambda node, values: values + (node.name == "pool"))
        for other in (good, tmp_path):
            assert ge.compare_layers(suspect, other, x).first_bad == "pool"
        assert ge.compare_layers(suspect, good, x, atol=2).passed
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "argument", "flags", "flag"),
    [
        ({"topk": 5}, "no `topk`", "--topk=5", "no --topk"),
        ({"io_type": "QASYMM8"}, "8-bit `data_type`", "--io-type=QASYMM8", "8-bit --type"),
        ({"input_shapes": {None: (1,)}}, "`input_shapes`", "--input-shape=1", "--input-shape does"),
        (
            {"weights": "pretrained"},
            "`weights='random'`",
            "--weights=pretrained",
            "--weights=random",
        ),
    ],
)
def test_an_error_names_an_argument_or_a_flag(cli, options, argument, flags, flag):
    assert flag in cli(f"run lenet {flags}").err
    with pytest.raises(ge.InputError, match=argument) as caught:
        ge.load("lenet", **options)
    assert "--" not in str(caught.value)


def test_an_isolated_call_names_what_its_parent_would():
    from graph_examples.measure.isolation import call_isolated
    from graph_examples.support.options import naming_flags, option_name

    with naming_flags({"data_type": "--type"}):
        assert call_isolated(option_name, "data_type", timeout=60)[0] == "--type"


@pytest.mark.slow
def test_mypy_sees_the_keyword_arguments():
    program = """import pathlib, graph_examples as ge
model = ge.load(source="lenet", batches=2, data_type="f16")
ge.prepare(model=model, target="cl", threads=2, tuner_file=pathlib.Path(), fallback=False).close()
ge.prepare(model, threads="two")
ge.prepare(model, treads=2)
ge.load("lenet", batches="two")"""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "-c",
        program,
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = [line.split(":")[1] for line in done.stdout.splitlines() if ": error:" in line]
    assert errors == ["4", "5", "6"], done.stdout
