"""ONNX detectors shaped as Ultralytics exports YOLOv8 and YOLOv5, with seeded weights.

`yolov8(**YOLOV8N)` is the full network at 320. The defaults give a small one with the same layers.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

STRIDES = (8, 16, 32)
YOLOV8N = {"size": 320, "width": 16, "depths": (1, 2, 2, 1), "classes": 80}
_BINS = 16  # Of the distribution over each side's distance.
_V5_ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))


class _Builder:
    """Adds nodes named as PyTorch's exporter names them, and knows each map's channels."""

    def __init__(self, size, seed):
        self.size, self.rng = size, np.random.default_rng(seed)
        self.nodes, self.constants, self.channels = [], [], {"images": 3}
        self.module = 0

    def op(self, kind, *inputs, outputs=1, **attributes):
        name = f"/model.{self.module}/{kind}_{len(self.nodes)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        results = [f"{name}_output_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, name, **attributes))
        self.channels.update(dict.fromkeys(results, self.channels.get(names[0])))
        return results[0] if outputs == 1 else results

    def _constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, filters, kernel=1, stride=1, gain=1.0, bias=0.0):
        weights = self.rng.normal(size=(filters, self.channels[x], kernel, kernel))
        # Filters of mean zero and one length stand in for batch norm, and keep maps near 1.
        weights -= weights.mean((1, 2, 3), keepdims=True)
        weights *= gain / np.sqrt(np.square(weights).sum((1, 2, 3), keepdims=True))
        biases = bias + self.rng.normal(0, 0.3, filters)
        y = self.op("Conv", x, weights, biases, pads=[kernel // 2] * 4, strides=[stride] * 2)
        self.channels[y] = filters
        return y

    def conv_silu(self, x, filters, kernel=1, stride=1):
        y = self.conv(x, filters, kernel, stride, gain=4.0 if x == "images" else 1.45)
        return self.op("Mul", y, self.op("Sigmoid", y))

    def concat(self, parts):
        y = self.op("Concat", *parts, axis=1)
        self.channels[y] = sum(self.channels[part] for part in parts)
        return y

    def c2f(self, x, filters, depth=1, shortcut=False):
        half = filters // 2
        parts = self.op("Split", self.conv_silu(x, filters), [half, half], axis=1, outputs=2)
        self.channels.update(dict.fromkeys(parts, half))
        for _ in range(depth):
            y = self.conv_silu(self.conv_silu(parts[-1], half, 3), half, 3)
            parts.append(self.op("Add", parts[-1], y) if shortcut else y)
        return self.conv_silu(self.concat(parts), filters)

    def sppf(self, x):
        parts = [self.conv_silu(x, self.channels[x] // 2)]
        for _ in range(3):
            parts.append(self.op("MaxPool", parts[-1], kernel_shape=[5, 5], pads=[2] * 4))
        return self.conv_silu(self.concat(parts), self.channels[x])

    def upsample(self, x):
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="nearest", **modes)

    def features(self, width, depths):
        """YOLOv8's backbone and neck. Returns the maps of strides 8, 16 and 32."""
        x, maps = self.conv_silu("images", width, 3, 2), []
        for stage, depth in enumerate(depths, 1):
            self.module += 2
            x = self.c2f(self.conv_silu(x, width << stage, 3, 2), width << stage, depth, True)
            maps.append(x)
        self.module = 9
        _, p3, p4, p5 = *maps[:3], self.sppf(x)
        self.module = 12
        p4 = self.c2f(self.concat([self.upsample(p5), p4]), 8 * width)
        p3 = self.c2f(self.concat([self.upsample(p4), p3]), 4 * width)
        p4 = self.c2f(self.concat([self.conv_silu(p3, 4 * width, 3, 2), p4]), 8 * width)
        p5 = self.c2f(self.concat([self.conv_silu(p4, 8 * width, 3, 2), p5]), 16 * width)
        self.module = 22
        return p3, p4, p5

    def grid(self, stride):
        """The column and row of each cell: (2, cells, cells)."""
        cells = np.arange(self.size // stride, dtype=np.float32)
        return np.stack(np.meshgrid(cells, cells))

    def model(self, shape):
        self.nodes[-1].output[0] = "output0"
        ends = {"images": (1, 3, self.size, self.size), "output0": shape}
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in ends.items())
        graph = helper.make_graph(self.nodes, "detector", [x], [y], self.constants)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def yolov8(size=64, width=4, depths=(1, 1, 1, 1), classes=5, normalised=False, seed=0):
    """The output is (1, 4 + classes, anchors): centre, width and height, then the scores.

    Boxes are in pixels, or fractions of the picture if `normalised`.
    """
    b, levels = _Builder(size, seed), []
    for x in b.features(width, depths):
        branches = []
        for hidden, filters, bias in (
            (4 * width, 4 * _BINS, 1.0),
            (max(4 * width, classes), classes, -1.0),
        ):
            y = b.conv_silu(b.conv_silu(x, hidden, 3), hidden, 3)
            branches.append(b.conv(y, filters, gain=3.0, bias=bias))
        levels.append(b.op("Reshape", b.concat(branches), [1, 4 * _BINS + classes, -1]))
    joined = b.op("Concat", *levels, axis=2)
    bins, logits = b.op("Split", joined, [4 * _BINS, classes], axis=1, outputs=2)

    bins = b.op("Transpose", b.op("Reshape", bins, [1, 4, _BINS, -1]), perm=[0, 2, 1, 3])
    steps = np.arange(_BINS, dtype=np.float32).reshape(1, _BINS, 1, 1)
    sides = b.op("Reshape", b.op("Conv", b.op("Softmax", bins, axis=1), steps), [1, 4, -1])

    grids = [b.grid(stride).reshape(1, 2, -1) + 0.5 for stride in STRIDES]
    anchors = np.concatenate(grids, 2)
    strides = np.repeat(np.float32(STRIDES), [grid.shape[2] for grid in grids])[None]
    first = b.op("Sub", anchors, b.op("Slice", sides, [0], [2], [1]))
    last = b.op("Add", anchors, b.op("Slice", sides, [2], [4], [1]))
    centre, extent = b.op("Div", b.op("Add", first, last), 2.0), b.op("Sub", last, first)
    boxes = b.op("Concat", centre, extent, axis=1)
    boxes = b.op("Mul", boxes, strides / size if normalised else strides)
    b.op("Concat", boxes, b.op("Sigmoid", logits), axis=1)
    return b.model((1, 4 + classes, anchors.shape[2]))


def yolov5(size=64, width=4, depths=(1, 1, 1, 1), classes=5, seed=0):
    """YOLOv5's head on the same maps. The output is (1, boxes, 5 + classes), boxes in pixels."""
    b, levels, row = _Builder(size, seed), [], 5 + classes
    for x, stride, anchors in zip(b.features(width, depths), STRIDES, _V5_ANCHORS, strict=True):
        cells = size // stride
        y = b.op("Reshape", b.conv(x, 3 * row, gain=2.0, bias=-1.0), [1, 3, row, cells, cells])
        y = b.op("Sigmoid", b.op("Transpose", y, perm=[0, 1, 3, 4, 2]))
        centre, extent, scores = b.op("Split", y, [2, 2, row - 4], axis=4, outputs=3)
        shape = 1, 3, cells, cells, 2
        grid = np.broadcast_to(b.grid(stride).transpose(1, 2, 0) - 0.5, shape)
        sizes = np.broadcast_to(np.float32(anchors).reshape(3, 1, 1, 2), shape)
        centre = b.op("Mul", b.op("Add", b.op("Mul", centre, 2.0), grid), float(stride))
        extent = b.op("Mul", b.op("Pow", b.op("Mul", extent, 2.0), 2.0), sizes)
        levels.append(b.op("Reshape", b.op("Concat", centre, extent, scores, axis=4), [1, -1, row]))
    b.op("Concat", *levels, axis=1)
    return b.model((1, sum(3 * (size // stride) ** 2 for stride in STRIDES), row))
