"""The API takes pictures from memory, and a network from any folder."""

import io

import numpy as np
import pytest
from PIL import Image

import accessors
import graph_examples as ge
from graph_examples.support.samples import sample_path
from tests.cli.tiny import tiny_stream

CAT = sample_path("cat.ppm")
NETWORK_FILE = """
import graph_examples as ge
from neighbour_of_mine import CLASSES

def build(graph):
    graph << ge.layers.FullyConnectedLayer(CLASSES) << ge.layers.SoftmaxLayer()

NETWORK = ge.Network(name="mine", acl=ge.Example(build, (3, 8, 8)))
if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


@pytest.fixture(scope="module")
def model():
    pixels = ge.Preprocessing(bgr=True, mean=(1, 2, 3), deviation=(50,), crop=0.9)
    return ge.load(tiny_stream(), preprocessing=pixels)


def test_every_form_of_a_picture_gives_one_tensor(model):
    image, png = Image.open(CAT), io.BytesIO()
    image.save(png, "PNG")
    mirrored_twice = np.asarray(image)[:, ::-1].copy()[:, ::-1]
    for form in (image, image.convert("RGBA"), mirrored_twice, CAT.read_bytes(), png.getvalue()):
        np.testing.assert_array_equal(ge.preprocess(model, form), ge.preprocess(model, CAT))


@pytest.mark.parametrize("wrong", [np.zeros((3, 8, 8), "B"), np.zeros((8, 8, 3)), b"text", None])
def test_what_is_no_picture_is_refused(wrong, model):
    with pytest.raises(ge.InputError, match=r"is no picture|not a picture"):
        ge.preprocess(model, wrong)


def test_an_accessor_follows_a_model(model):
    frames = [np.asarray(Image.open(CAT))]
    (scores,) = ge.run(model, "ref", inputs=[accessors.ImageAccessor(frames, model)])
    with ge.prepare(model, "ref") as session:
        np.testing.assert_array_equal(scores, session.run(ge.preprocess(model, CAT))[0])


def test_a_model_describes_its_ends(model):
    assert model.inputs == [ge.TensorInfo("input", (1, 3, 4, 6), np.dtype("f"), None, None)]
    (scores,) = ge.load(tiny_stream(), data_type="QASYMM8", deviation=1).outputs
    assert (scores.dtype, scores.scale, scores.zero_point) == (np.uint8, 1 / 256, 0)
    assert scores.role == "probabilities"


def test_raw_pixels_draw_one_warning(model, capsys):
    with ge.prepare(model, "ref") as session:
        session.run(np.zeros((1, 3, 4, 6), "f"))
        assert not capsys.readouterr().err
        for _ in range(2):
            session.run(np.zeros((1, 3, 4, 6), "B"))
    assert capsys.readouterr().err.count("got uint8 pixels") == 1


@pytest.mark.slow
def test_a_networks_file_is_a_model(cli, tmp_path):
    (folder := tmp_path / "else where").mkdir()
    (folder / "net.py").write_text(NETWORK_FILE)
    (folder / "neighbour_of_mine.py").write_text("CLASSES = 7")
    result = cli("run --image=cat.ppm --json=-", folder / "net.py").json
    assert result["model"] == "mine" and len(result["top"]) == 5
    assert cli("benchmark --targets=neon --iterations=1", folder / "net.py").status == 0


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("x = 1", "defines no network"), ("\n1 / 0", "line 2: ZeroDivisionError"), ("(", "Syntax")],
)
def test_a_bad_networks_file_is_refused(text, complaint, cli, tmp_path):
    (tmp_path / "net.py").write_text(text)
    outcome = cli("run net.py")
    assert outcome.status == 2 and complaint in outcome.err


def test_preprocess_refuses_a_name_in_the_place_of_a_model():
    with pytest.raises(ge.InputError, match="Pass it to load first"):
        ge.preprocess("lenet", CAT)
