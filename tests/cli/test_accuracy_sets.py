"""Accuracy over folders of classes, and over lists that name them."""

import numpy as np
import pytest
from PIL import Image

from accessors import AccessorError, read_validation_list
from accessors.class_lookup import ClassLookup
from tests.cli.tiny import tiny_scores

COLOURS = [(250, 0, 0), (0, 250, 0), (0, 0, 250), (250, 0, 0)]  # The last is misfiled as blue.


@pytest.fixture
def folders(tmp_path):
    def make(*names):
        for number, (name, colour) in enumerate(zip([*names, names[2]], COLOURS, strict=True)):
            (tmp_path / "val" / name).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (6, 4), colour).save(tmp_path / "val" / name / f"{number}.png")
        (tmp_path / "names.txt").write_text("red\nlime green, lime\nblue\n")

    return make


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        (("Red", "lime_green", "blue"), "--labels=names.txt"),
        (("0", "1", "2"), ""),
        (("a", "b", "c"), ""),
    ],
)
def test_a_folder_for_each_class(names, flags, folders, tiny):
    folders(*names)
    result = tiny(f"--validation-path=val {flags} --save-output=all.npy --json=-").json
    pictures = result["accuracy"]["pictures"]
    assert result["passed"] and result["accuracy"]["top1"] == 0.75
    assert [one["image"][-5] for one in pictures if not one["correct"]] == ["3"]
    expected = [tiny_scores(COLOURS[int(one["image"][-5])])[0] for one in pictures]
    np.testing.assert_allclose(np.load("all.npy"), expected, rtol=1e-5)


def test_the_gate(folders, tiny):
    folders("0", "1", "2")
    assert tiny("--validation-path=val --min-accuracy=0.75").status == 0
    missed = tiny("--validation-path=val --min-accuracy=0.76")
    assert missed.status == 1 and "under the limit of 0.76" in missed.out
    assert ["val/2/3.png", "2", "0", "top", "5"] in map(str.split, missed.out.splitlines())


def test_a_folder_of_no_class_is_refused(folders, tiny):
    folders("red", "lime", "azure")
    outcome = tiny("--validation-path=val --labels=names.txt")
    assert outcome.status == 2 and "No class is called 'azure'" in outcome.err


@pytest.mark.slow
def test_a_benchmark_takes_folders(folders, tiny, cli):
    folders("0", "1", "2")
    line = "benchmark tiny.onnx --targets=neon --validation-path=val --min-accuracy=0.8 --json=-"
    (cell,) = cli(line).json["cells"]
    assert (cell["status"], cell["accuracy"]["top1"]) == ("missed", 0.75)


@pytest.mark.parametrize(
    "line",
    [
        "a cat.jpg n02124075",
        "a cat.jpg Egyptian cat",
        'a cat.jpg,"egyptian_cat"',
        "a cat.jpg;n02124075;Egyptian cat",
        "a cat.jpg\tEgyptian cat\t285",
        "a cat.jpg n02124075 Egyptian cat",
        "Egyptian cat,a cat.jpg",
        "n02124075 a cat.jpg",
        "a cat.jpg,285,a note",
    ],
)
def test_a_list_may_name_its_classes(line, tmp_path):
    (tmp_path / "list.txt").write_text(f"{line}\n")
    (entry,) = read_validation_list(tmp_path / "list.txt")
    assert (entry.path, entry.class_id) == ("a cat.jpg", 285)


def test_a_list_of_paths_takes_the_class_from_the_folder(tmp_path):
    (tmp_path / "list.txt").write_text("val/n01440764/a.JPEG\n")
    assert read_validation_list(tmp_path / "list.txt")[0].class_id == 0


@pytest.mark.parametrize("name", ["crane", "Boeing 747", "n99999999"])
def test_an_unknown_or_ambiguous_name_is_refused(name, tmp_path):
    (tmp_path / "list.txt").write_text(f"a.jpg {name}\n")
    with pytest.raises(AccessorError, match=name):
        read_validation_list(tmp_path / "list.txt")


def test_synsets_follow_a_background_and_a_subset():
    assert ClassLookup(classes=1001).find("n02124075") == 286
    assert ClassLookup(["church", "tench"]).find("n01440764") == 1
