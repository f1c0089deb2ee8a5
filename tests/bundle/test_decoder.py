"""A bundle's library decodes as Python does, and its golden fails if it does not."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import graph_examples as ge
from graph_examples.bundle import building
from tests.bundle.conftest import needs, result_of, start
from tests.heads.fixtures import fixture

FAULTS = Path(__file__).parents[1] / "faults"


def save_detector(path, name, task):
    """Write a model that gives a fixture's outputs, whatever its picture."""
    _, outputs, _ = fixture(name)
    nodes = [helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0)]
    nodes.append(helper.make_node("Mul", ["mean", "tiny"], ["nothing"]))
    constants = {"tiny": np.float32(1e-20)} | {f"c{n}": y for n, y in enumerate(outputs)}
    nodes += [helper.make_node("Add", [f"c{n}", "nothing"], [f"y{n}"]) for n in range(len(outputs))]
    shapes = {"x": (1, 3, 64, 64)} | {f"y{n}": y.shape for n, y in enumerate(outputs)}
    x, *ys = (helper.make_tensor_value_info(key, 1, shape) for key, shape in shapes.items())
    tensors = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    graph = helper.make_graph(nodes, name, [x], ys, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    names = "['a', 'b', 'c']"
    helper.set_model_props(model, {"author": "Ultralytics", "task": task, "names": names})
    onnx.save(model, path)


def test_the_library_gives_pythons_boxes_and_masks(bundled):
    needs("cc")
    save_detector("masks.onnx", "yolo11n-seg", "segment")
    folder = bundled("--name=masks --min-score=0.3", "masks.onnx")
    sources = [*folder.glob("src/library/*.c"), folder / "src/network.c", folder / "src/kernels.o"]
    words = [f"-I{folder}/{part}" for part in ("include", "src", "src/library")]
    words += ["-D_GNU_SOURCE", "-fsanitize=address,undefined", "-pthread"]
    built = start("cc", *words, Path(__file__).with_name("decoder.c"), *sources)
    assert built.returncode == 0, built.stderr
    done = start("./a.out", folder)
    assert (done.returncode, done.stderr) == (0, "")
    frame = ge.Frame(bytes(131 * 200), 200, 131, "grey", region=(11, 7, 150, 97))
    with ge.prepare(ge.load("masks.onnx"), "ref") as session:
        wanted = session.predict(frame, min_score=0.3).detections
    rows = [line.split() for line in done.stdout.splitlines()]
    assert wanted and [row[0] for row in rows] == [one.label for one in wanted]
    for (_, *numbers), one in zip(rows, wanted, strict=True):
        sums = one.mask.area, np.flatnonzero(one.mask).sum()
        np.testing.assert_allclose([*map(float, numbers)], [one.score, *one.box, *sums], rtol=1e-7)


def test_a_bundle_that_could_give_no_boxes_says_so(cli):
    dropped = cli(f"bundle {FAULTS}/yolox.onnx --head=yolox --letterbox -o b")
    assert dropped.status == 2 and "--deviation=255" in dropped.err
    headless = cli(f"bundle {FAULTS}/detr_scores.onnx -o b")
    assert headless.status == 0 and "no boxes" in headless.err and "--head" in headless.err


def test_the_golden_judges_the_decoder_even_at_the_threshold(bundled, monkeypatch):
    save_detector("turned.onnx", "yolo11n-obb", "obb")
    best = max(one["score"] for one in fixture("yolo11n-obb")[2])
    assert result_of(bundled(f"--min-score={best}", "turned.onnx") / "run")["passed"]
    add_decoder = building.add_decoder

    def add_spoilt(host, model, decoder):
        add_decoder(host, model, replace(decoder, overlap=0.1))

    monkeypatch.setattr(building, "add_decoder", add_spoilt)
    done = start(bundled("--min-score=1", "turned.onnx") / "run", "--json=-")
    result = json.loads(done.stdout)
    assert done.returncode == 1 and result["match"]["passed"]
    assert result["fault"]["kind"] == "answers"
