"""Small detectors in the form of Ultralytics' exports, whose boxes depend on the picture."""

import numpy as np
from onnx import helper

from tests.onnx_format.models import Sketch

WIDTH, HEIGHT, STRIDES = 96, 64, (8, 16, 32)
NAMES = ("ant", "bée", "traffic light")
_EXTRAS = {"detect": 0, "segment": 4, "pose": 6, "obb": 1}


def write_detector(path, task="detect"):
    s, extras = Sketch(), _EXTRAS[task]
    x = s.input(1, 3, HEIGHT, WIDTH)
    centred, channels, grids, centres = s.Sub(x, 0.5), 4 + len(NAMES) + extras, [], []
    for stride in STRIDES:
        filters = 12 * s.filters(channels, 3, stride, stride)
        grid = s.Conv(centred, filters, strides=(stride, stride))
        grids.append(s.Reshape(grid, np.array([1, channels, -1])))
        centres += [(a, b) for b in range(0, HEIGHT, stride) for a in range(0, WIDTH, stride)]
    gains = {"segment": [4] * 4, "pose": [WIDTH, HEIGHT, 1] * 2, "obb": [1]}.get(task, [])
    gains = np.float32([8, 8, 40, 40, *[0.9] * len(NAMES), *gains])[:, None]
    offsets = np.zeros((channels, len(centres)), np.float32)
    offsets[:2], offsets[2:4] = np.transpose(centres), 10
    offsets[channels - extras :] = -2 * (task == "segment")
    outputs = [s.Add(s.Mul(s.Sigmoid(s.Concat(*grids, axis=2)), gains), offsets)]
    if task == "segment":
        outputs.append(s.Conv(centred, s.filters(extras, 3, 4, 4), strides=(4, 4)))
    model = s.model(outputs)
    notes = {"author": "Ultralytics", "task": task, "names": str(dict(enumerate(NAMES)))}
    helper.set_model_props(model, notes | ({"kpt_shape": "[2, 3]"} if task == "pose" else {}))
    path.write_bytes(model.SerializeToString())
    return path
