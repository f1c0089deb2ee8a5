"""A detector that always gives the same boxes, and a labelled set whose mAP is known."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

NAMES = ["cat", "tv", "dog"]
# Corners, score and class, in an input of 64 × 64. The last scores under any usual threshold.
ROWS = [(0, 16, 16, 32, 0.9, 0), (32, 16, 48, 32, 0.8, 0), (16, 32, 48, 48, 0.01, 1)]
# The pictures are 128 × 64, so a letterbox halves them and puts a bar of 16 above.
# By picture: class, left, top, width, height. The tv overlaps its detection by 0.78125.
BOXES = {"a": [(0, 0, 0, 32, 32), (1, 32, 32, 50, 32)], "b": [(0, 64, 0, 32, 32)], "c": []}
# Best first, the cats are right, wrong, wrong, wrong, right, wrong: precision is 1 for the 51
# recalls up to a half, and 2/5 for the other 50. The tv is found at 6 of the 10 IoUs.
CAT = (51 + 50 * 2 / 5) / 101
MAP, MAP50 = (CAT + 0.6) / 2, (CAT + 1) / 2


def write_detector(path="fixed.onnx", names=NAMES, batch=1, takes_gain=False, keypoints=(0, 0)):
    table = np.zeros((batch, 20, 6 + np.prod(keypoints)), np.float32)
    table[:, : len(ROWS), :6] = ROWS
    inputs = {"x": [batch, 3, 64, 64]} | ({"gain": [1]} if takes_gain else {})
    constants = {"table": table, "tiny": np.float32([1e-5] * 4 + [0] * (table.shape[2] - 4))}
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "tiny"], ["nudge"]),
        helper.make_node("Add", ["nudge", "table"], ["rows" if takes_gain else "y"]),
        *[helper.make_node("Mul", ["rows", "gain"], ["y"])] * takes_gain,
    ]
    graph = helper.make_graph(
        nodes,
        "fixed",
        [helper.make_tensor_value_info(name, 1, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("y", 1, table.shape)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    facts = {"task": "detect", "end2end": "True", "names": str(dict(enumerate(names)))}
    if any(keypoints):
        facts |= {"task": "pose", "kpt_shape": str(keypoints)}
    helper.set_model_props(model, {"author": "Ultralytics", **facts})
    onnx.save(model, path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")


def write_set():
    """Write set/images/val, with YOLO's labels and COCO's. Returns the content of the latter."""
    Path("set/images/val").mkdir(parents=True)
    ids, images, annotations = {0: 17, 1: 72}, [], []
    for number, (name, boxes) in enumerate(BOXES.items()):
        Image.new("RGB", (128, 64), (90, 50, number)).save(f"set/images/val/{name}.png")
        images.append({"id": number, "file_name": f"{name}.png", "width": 128, "height": 64})
        lines = []
        for class_id, *box in boxes:
            left, top, width, height = np.divide(box, (128, 64) * 2)
            lines.append(f"{class_id} {left + width / 2} {top + height / 2} {width} {height}\n")
            entry = {"image_id": number, "category_id": ids[class_id], "bbox": box, "iscrowd": 0}
            annotations.append({"id": len(annotations), **entry})
        if lines:
            write(f"set/labels/val/{name}.txt", "".join(lines))
    categories = [{"id": 72, "name": "TV"}, {"id": 17, "name": "cat"}, {"id": 18, "name": "dog"}]
    coco = {"images": images[::-1], "annotations": annotations, "categories": categories}
    write("set/annotations/instances_val.json", coco)
    return coco
