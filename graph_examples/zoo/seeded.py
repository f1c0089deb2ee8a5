"""Seeded weights, scaled so that activations stay near one in any network.

The size of each tensor is estimated from the layers before it, and each weighted layer is scaled
to bring its result back to one. Residual sums then grow with the root of the depth, not
exponentially, so half precision holds them too.
"""

import math

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.parameters import Parameter, Role
from graph_examples.support.digest import digest
from graph_examples.zoo.model import Preprocessing
from graph_examples.zoo.sources import Source

_RECIPE = "PCG64 in 16-bit steps, version 1"
_PIXEL_MEAN, _PIXEL_DEVIATION = 118.0, 64.0  # Of typical photographs.
_NEAR_ONE: frozenset[Role] = frozenset({"variance", "gamma", "scale"})
_SPREAD = 0.125
_BIAS_CODES = 500.0


class SeededWeights(Source):
    def __init__(self, preprocessing: Preprocessing | None) -> None:
        super().__init__("synthetic")
        self._input_size = 1.0
        if preprocessing:
            offset = _PIXEL_MEAN - float(np.mean(preprocessing.mean))
            deviation = float(np.mean(preprocessing.deviation))
            self._input_size = math.hypot(offset, _PIXEL_DEVIATION) / deviation
        self._sizes: dict[Tensor, float] = {}
        self._nodes_seen = 0

    def _key(self, parameter: Parameter) -> str:
        return f"{parameter.layer} {parameter.role}"

    def _find(self, key: str, parameter: Parameter, graph: Graph) -> Constant:
        centre, reach = self._range(parameter, graph)
        shape, dtype = parameter.shape, parameter.dtype

        def load() -> Array:
            # NumPy promises that a bit generator's output never changes; its distributions may.
            count = math.prod(shape)
            raw = np.random.PCG64(int(digest(key), 16)).random_raw(-(-count // 4))
            values = np.asarray(raw).view(np.int16)[:count].astype(np.float32)
            values *= np.float32(reach / 2**15)
            values += np.float32(centre)
            return np.asarray(values if dtype.kind == "f" else np.rint(values), dtype).reshape(
                shape
            )

        return Constant(shape, dtype, digest(_RECIPE, key, f"{shape}{dtype}{centre} {reach}"), load)

    def _range(self, parameter: Parameter, graph: Graph) -> tuple[float, float]:
        """The centre of a uniform distribution, and how far it reaches to each side."""
        if parameter.dtype.itemsize == 1:
            return np.iinfo(parameter.dtype).min + 128, 127
        if parameter.dtype.kind != "f":
            return 0, _BIAS_CODES
        if parameter.input is None:
            return float(parameter.role in _NEAR_ONE), _SPREAD
        for node in graph.nodes[self._nodes_seen :]:
            self._sizes[node.output] = _output_size(node, [self._size(x) for x in node.inputs])
        self._nodes_seen = len(graph.nodes)
        reach = math.sqrt(3 / parameter.fan_in) / (self._size(parameter.input) or 1)
        return 0, float(f"{reach:.3g}")  # Rounded, to be the same under every maths library.

    def _size(self, tensor: Tensor) -> float:
        return self._sizes.get(tensor, _SPREAD if tensor.constant else self._input_size)


def _output_size(node: Node, sizes: list[float]) -> float:
    """The estimated root mean square of a node's output, from those of its inputs."""
    match node.op:
        case ops.Conv() | ops.ConvTranspose() | ops.Dense():
            return 1.0
        case ops.Activation("relu" | "clamp" | "leaky_relu" | "swish" | "hard_swish" | "gelu"):
            return sizes[0] / math.sqrt(2)
        case ops.Activation("logistic" | "tanh"):
            return 0.6
        case ops.Activation("linear", a, b):
            return math.hypot(a * sizes[0], b)
        case ops.Eltwise("add" | "sub"):
            return math.hypot(*sizes)
        case ops.Eltwise("mul"):
            return math.prod(sizes)
        case ops.Pool("max", kernel) if kernel != (1, 1):
            return sizes[0] * 1.25
        case ops.Concat():
            squares = sum(x.size * size**2 for x, size in zip(node.inputs, sizes, strict=True))
            return math.sqrt(squares / node.output.size)
    return sizes[0]
