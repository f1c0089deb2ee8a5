import numpy as np
import pytest
from PIL import Image

import accessors
import graph_examples as ge
from graph_examples.graph import Graph
from graph_examples.zoo.imported import imported_model
from tests.cli.tiny import tiny_scores, tiny_stream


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
    model = imported_model(stream.graph, "codes", preprocessing=preprocessing)
    assert ge.preprocess(model, pictures / "200.png").ravel().tolist() == codes


def preprocessed(**settings):
    model = ge.load(tiny_stream(), preprocessing=ge.Preprocessing(**settings))
    return ge.preprocess(model, "cat.ppm")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ge.load("lenet", data_type="F64"),
        lambda: ge.load("lenet", batches=0),
        lambda: ge.preprocess(ge.load(tiny_stream()), "gone.png"),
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
    graph = Graph()
    graph.outputs = [graph.add_input("pixels", (1, 8, 8, 3), np.uint8, layout="NHWC")]
    with pytest.raises(ge.InputError, match="plain uint8"):
        imported_model(graph, "raw", preprocessing=ge.Preprocessing(mean=(127.5,)))
