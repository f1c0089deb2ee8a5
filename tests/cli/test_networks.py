"""The command line on networks of the zoo."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from graph_examples import zoo


def test_list_has_every_network(cli):
    rows = cli("list").out.splitlines()
    assert [row.split()[0] for row in rows[1:]] == zoo.names()
    assert [row["name"] for row in cli("list --json=-").json["networks"]] == zoo.names()


def test_synthetic_weights_name_no_classes(cli):
    Path("digits.txt").write_text("\n".join("abcdefghij"))
    run = cli("run LeNet --weights=RANDOM --target=ref --labels=digits.txt --json=-")
    assert run.json["weights"]["source"] == "synthetic" and "WARNING" in run.err
    assert [best["label"] for best in run.json["top"]] == [None] * 5


def test_a_picture_fills_every_row_of_a_batch(cli):
    run = cli("run squeezenet_v1_1 --target=cpu --batches=2 --image=cat.ppm --save-output=two.npy")
    assert run.out.count("Top 5 predictions") == 1
    first, second = np.load("two.npy")
    np.testing.assert_allclose(first, second, rtol=1e-5)


@pytest.mark.parametrize(("flags", "rows"), [("", 4), ("--batches=1", 1), ("--batches=2", 2)])
def test_lenet_has_four_rows_unless_told_otherwise(cli, flags, rows):
    assert cli(f"run lenet --target=ref --save-output=out.npy {flags}").status == 0
    assert np.load("out.npy").shape == (rows, 10)


def test_an_array_given_as_labels_is_the_reference_whatever_its_name(cli):
    cli("run lenet --target=ref --save-output=out.bin")
    assert cli("run lenet --target=cpu --labels=out.bin --json=-").json["match"]["passed"]


def test_an_image_network_saves_its_picture(cli):
    flags = "--image-width=24 --image-height=16 --image=cat.ppm --save-image=out.png"
    run = cli(f"run srcnn955 --target=ref {flags}")
    assert "\nImage width: 24\nImage height: 16\n" in run.out
    with Image.open("out.png") as picture:
        assert picture.size == (24, 16)


@pytest.mark.parametrize("name", ["ssd_mobilenet", pytest.param("yolov3", marks=pytest.mark.slow)])
def test_a_detector_draws_on_the_picture(cli, name):
    result = cli(f"run {name} --target=cpu --image=cat.ppm --save-image=out.png --json=-").json
    assert result["top"] is None and isinstance(result["detections"], list)
    with Image.open("out.png") as picture:
        assert picture.size == (451, 300)


def test_nan_from_a_network_fails_the_run(cli):
    np.save("nan.npy", np.full((4, 1, 28, 28), np.nan))
    run = cli("run lenet --target=ref --input=nan.npy")
    assert run.status == 1 and "holds NaN" in run.out


def test_a_missing_picture_does_not_wait_for_the_weights(cli, monkeypatch):
    monkeypatch.setattr(zoo.Network, "load", lambda *_: pytest.fail("loaded"))
    run = cli("run resnet50 --image=gone.ppm")
    assert run.status == 2 and "gone.ppm" in run.err
