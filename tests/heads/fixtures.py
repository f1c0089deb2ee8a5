"""Small exports' outputs, with the answers that their makers' decoders give for them.

`utils/check_heads.py --side=64 --classes=3 --fixtures=tests/heads/makers` wrote them, for a
picture of 150 × 94.
"""

import json
from pathlib import Path

import numpy as np

from graph_examples.graph import Graph, Tensor
from graph_examples.model.description import Model, Preprocessing, WeightsInfo

FOLDER = Path(__file__).with_name("makers")
PICTURE = np.zeros((94, 150, 3), np.uint8)
CASES = {
    "yolo11n": "yolov8",
    "yolo26n": "end2end",
    **{f"yolo{n}n-seg": "segment" for n in (11, 26)},
    **{f"yolo{n}n-{head}": head for n in (11, 26) for head in ("pose", "obb")},
    "rtdetr-l": "rtdetr",
    "hf-rtdetr": "rtdetr",
    "hf-detr": "detr",
    "yolox": "yolox",
    **{f"rockchip-{head}": head for head in ("yolov5", "yolov8", "yolox")},
}


def fixture(name, dtype=np.float32):
    """Give a model that has a case's outputs and no layers, those outputs, and their answers."""
    with np.load(FOLDER / f"{name}.npz") as file:
        outputs = [array.astype(dtype) for array in file.values()]
    side = 128 if name.startswith("hf") else 64
    tensors = [Tensor(f"y{n}", array.shape, array.dtype) for n, array in enumerate(outputs)]
    model = Model(
        name=name,
        graph=Graph([Tensor("x", (1, 3, side, side), np.dtype(np.float32))], [], tensors),
        weights=WeightsInfo("file", ""),
        task="detect",
        head=CASES[name],
        keypoints=(17, 3),
        preprocessing=Preprocessing(letterbox="detr" not in name, top_left=name == "yolox"),
    )
    return model, outputs, json.loads((FOLDER / f"{name}.json").read_text())
