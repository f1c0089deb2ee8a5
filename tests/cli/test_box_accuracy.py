"""A detector's mAP, from COCO's JSON and from YOLO's text."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import graph_examples as ge
from tests.box_sets import CAT, MAP, MAP50, write, write_detector, write_set

JSON = "set/annotations/instances_val.json"
COCO, YOLO = f"--validation-file={JSON}", "--validation-path=set"


@pytest.fixture
def coco(cli):
    write_detector()
    return write_set()


@pytest.fixture
def run(cli, coco):
    return lambda flags: cli(f"run fixed.onnx --target=ref --no-check {flags}")


def figures(run, flags):
    result = run(f"{flags} --json=-")
    assert result.status == 0, result.err
    return pytest.approx([result.json["accuracy"][key] for key in ("map", "map50")])


@pytest.mark.parametrize(
    "flags",
    [
        COCO,
        f"{COCO} --validation-path=set/images/val",
        YOLO,
        "--validation-path=set/images/val",
        "--validation-file=set/val.txt",
        "--validation-file=set/data.yaml",
        "--validation-file=windows.yaml",
    ],
)
def test_each_form_of_a_set_gives_its_map(run, flags):
    write("set/val.txt", "".join(f"./images/val/{name}.png\n" for name in "abc"))
    write("set/data.yaml", "path: ../moved\nval: ../images/val  # Pictures\nnames: [cat, tv, no]\n")
    write("windows.yaml", "path: .\\set\r\nval: images\\val\r\n")
    assert figures(run, flags) == [MAP, MAP50]


def test_text_and_the_limit(run):
    passed, failed = (run(f"{COCO} --min-accuracy={limit}") for limit in (0.65, 0.66))
    assert passed.status == 0 and f"mAP (IoU 0.5 to 0.95) : {MAP:.4f}" in passed.out
    assert failed.status == 1 and "The mAP is 0.65149, under the limit of 0.66." in failed.out


def test_python_with_a_batch_and_another_input(coco):
    write_detector(batch=2, takes_gain=True)
    given = {"validation_file": JSON, "input": [np.float32([1])]}
    accuracy = ge.evaluate("fixed.onnx", "ref", **given).accuracy
    assert (accuracy.map, accuracy.map50, accuracy.images) == pytest.approx((MAP, MAP50, 3))
    assert [(one.label, one.boxes) for one in accuracy.classes] == [("cat", 2), ("tv", 1)]


@pytest.mark.slow
def test_a_suite_reports_it(cli, coco):
    write("suite.toml", f'[[models]]\nmodel = "fixed.onnx"\nvalidation-file = "{JSON}"\n')
    flags = "--targets=cpu --iterations=1 --min-accuracy=0.7 --junit=j.xml --json=s.json"
    result = cli(f"benchmark --suite=suite.toml {flags}")
    assert result.status == 1 and "The mAP is 0.65149" in " ".join(result.out.split())
    assert 'name="map50" value="0.851' in Path("j.xml").read_text()
    cli("report s.json --html=page.html")
    assert "mAP 0.651, mAP50 0.851 on 3 pictures" in Path("page.html").read_text()


def test_a_threshold_a_range_and_no_detections(run):
    assert figures(run, f"{YOLO} --min-score=0.25") == [CAT / 2] * 2
    assert figures(run, f"{COCO} --validation-range=1") == [0.5] * 2
    assert figures(run, f"{COCO} --min-score=1") == [0, 0]


def test_a_crowd_excuses_what_is_found_in_it(run, coco):
    crowd = {"image_id": 2, "category_id": 17, "bbox": [0, 0, 128, 64], "iscrowd": 1}
    write(JSON, coco | {"annotations": [*coco["annotations"], crowd]})
    cat = (51 + 50 * 2 / 4) / 101
    assert figures(run, COCO) == [(cat + 0.6) / 2, (cat + 1) / 2]


def test_a_lost_picture_is_missed_and_a_resized_one_is_not(run):
    Image.new("RGB", (256, 128)).save("set/images/val/a.png")
    assert figures(run, COCO) == [MAP, MAP50]
    Path("set/images/val/b.png").write_bytes(b"")
    assert figures(run, COCO) == [(51 / 101 + 0.6) / 2, (51 / 101 + 1) / 2]
    Image.new("RGB", (64, 128)).save("set/images/val/a.png")
    assert "a.png is 64×128 when upright, but its boxes are for 128×64" in run(COCO).err


def test_polygons_and_files_as_editors_save_them(run):
    points = "0.5 0 0.75 0 " + "0.625 0.25 " * 500 + "0.75 0.5"
    write("set/labels/val/b.txt", f"\ufeff0.0\t{points}\r\n\r\n0 {points}\r\n")
    write("set/labels/val/c.txt", "")
    shutil.copytree("set/labels/val", "set/images/val", dirs_exist_ok=True)
    shutil.move("set/images/val", "darknet")
    assert figures(run, "--validation-path=darknet") == [MAP, MAP50]
    assert run("--validation-path=darknet").err == ""


def test_a_pose_is_scored_by_its_box(cli, coco):
    write_detector(keypoints=(2, 2))
    write("set/labels/val/b.txt", "0 0.625 0.25 0.25 0.5 0.1 0.1 0.9 0.9")  # It could be a polygon.
    accuracy = cli(f"run fixed.onnx --target=ref --no-check {YOLO} --json=-").json["accuracy"]
    assert accuracy["map"] == pytest.approx(MAP)


@pytest.mark.parametrize("flags", [COCO, YOLO])
def test_classes_are_matched_by_name(run, flags):
    write("set/labels/val/classes.txt", "cat\ntv\n")
    write_detector(names=["Cat", "tvmonitor", "???"])
    assert figures(run, flags) == [MAP, MAP50]
    write_detector(names=["tv", "cat", "dog"])
    assert figures(run, flags) == [0, 0]
    write_detector(names=["cat", "???", "???"])
    assert figures(run, flags) == [CAT, CAT] and "Leaving out the class" in run(flags).err
    write_detector(names=["cat", "telly", "dog"])
    assert run(flags).status == 2 and "no class there is called 'telly'" in run(flags).err


@pytest.mark.parametrize(
    "line",
    ["0 64 16 32 32", "0 .5 .5 .2", "0 .5 .5 .2 .2 .9", "cat .5 .5 .2 .2", "0.5 .5 .5 .2 .2",
     "0 nan .5 .2 .2", "-1 .5 .5 .2 .2", "0 0,5 0,5 0,2 0,2", "inf .5 .5 .2 .2"],
)  # fmt: skip
def test_a_damaged_line_is_named(run, line):
    write("set/labels/val/c.txt", f"\n{line}\n")
    result = run(YOLO)
    assert result.status == 2 and f"Line 2 of {Path.cwd()}/set/labels/val/c.txt" in result.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, "its bbox [1, 2, 3] is no left, top, width and height"),
        ({"bbox": [1, 2, -3, 4]}, "its bbox"),
        ({"category_id": 0}, "its category_id 0 is not listed"),
        ({"image_id": [1]}, "Entry 1 of the annotations"),
    ],
)
def test_a_damaged_annotation_is_named(run, coco, change, message):
    coco["annotations"][1] |= change
    write(JSON, coco)
    result = run(COCO)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    ("path", "text", "flags", "message"),
    [
        (JSON, '{"images": [', COCO, "is not JSON"),
        (JSON, "[]", COCO, "lacks one of the lists"),
        ("d.yaml", "val: [", "--validation-file=d.yaml", "is not YAML (while parsing"),
        ("d.yaml", "train: a", "--validation-file=d.yaml", "is not a set's YAML file"),
        ("d.yaml", "val: gone", "--validation-file=d.yaml", "has its pictures in 'gone'"),
        ("l.txt", "a.png 3", "--validation-file=l.txt", "list one picture a line"),
        ("set/labels/val/c.txt", "3 .5 .5 .2 .2", YOLO, "has classes 0 to 2"),
        ("set/images/train/d.png", "", YOLO, "for training as well"),
        ("bare/d.png", "", "--validation-path=bare", "No picture of bare has labels"),
        ("n.txt", "background\ncat\ntv", f"{YOLO} --labels=n.txt", "may not be its own"),
        ("unused", "", f"{COCO} --validation-range=2", "have no boxes"),
    ],
)
def test_what_cannot_be_scored_is_refused(run, path, text, flags, message):
    write(path, text)
    result = run(flags)
    assert result.status == 2 and message in result.err


def test_a_missing_evaluator_gives_its_install_line(run, monkeypatch):
    monkeypatch.setattr("graph_examples.jobs.box_accuracy.find_spec", lambda name: None)
    result = run(COCO)
    assert result.status == 2 and "-m pip install pycocotools" in result.err
