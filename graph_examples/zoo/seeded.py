"""Seeded weights, scaled so that activations stay near one in any network.

The size of each tensor is estimated from the layers before it, and each weighted layer is scaled
to bring its result back to one. Residual sums then grow with the root of the depth, not
exponentially, so half precision holds them too.
"""

import math
from typing import NamedTuple

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.parameters import Parameter, Role
from graph_examples.model.description import Preprocessing
from graph_examples.support.digest import digest
from graph_examples.zoo.sources import WeightLoader

_RECIPE = "PCG64 in 16-bit steps, version 1"
_PIXEL_MEAN, _PIXEL_DEVIATION = 118.0, 64.0  # Of typical photographs.
_NEAR_ONE: frozenset[Role] = frozenset({"variance", "gamma", "scale"})
_SPREAD = 0.125
_BIAS_CODES = 500.0
_MAXIMUM_LIFT = 0.2  # In deviations. It is small, because neighbouring pixels are alike.


class _Estimate(NamedTuple):
    mean: float
    deviation: float

    @property
    def size(self) -> float:
        """The root mean square."""
        return math.hypot(self.mean, self.deviation)


class SeededWeights(WeightLoader):
    def __init__(self, preprocessing: Preprocessing | None) -> None:
        super().__init__("synthetic")
        self._input = _Estimate(0, 1)
        if preprocessing:
            offset = _PIXEL_MEAN - float(np.mean(preprocessing.mean))
            deviation = float(np.mean(preprocessing.deviation))
            self._input = _Estimate(offset / deviation, _PIXEL_DEVIATION / deviation)
        self._estimates: dict[Tensor, _Estimate] = {}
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
        """Choose the centre of a uniform distribution, and how far it reaches to each side."""
        if parameter.dtype.itemsize == 1:
            return np.iinfo(parameter.dtype).min + 128, 127
        if parameter.dtype.kind != "f":
            return 0, _BIAS_CODES
        if parameter.input is None:
            return float(parameter.role in _NEAR_ONE), _SPREAD
        for node in graph.nodes[self._nodes_seen :]:
            self._estimates[node.output] = _estimate(node, [self._of(x) for x in node.inputs])
        self._nodes_seen = len(graph.nodes)
        reach = math.sqrt(3 / parameter.fan_in) / (self._of(parameter.input).size or 1)
        return 0, float(f"{reach:.3g}")  # Rounded, to be the same under every maths library.

    def _of(self, tensor: Tensor) -> _Estimate:
        return self._estimates.get(
            tensor, _Estimate(0, _SPREAD) if tensor.constant else self._input
        )


def _estimate(node: Node, inputs: list[_Estimate]) -> _Estimate:
    """Estimate a node's output, as if its inputs were normal and independent."""
    x, y = inputs[0], inputs[-1]
    match node.op:
        case ops.Conv() | ops.ConvTranspose() | ops.Dense() | ops.LayerNorm():
            return _Estimate(0, 1)
        case ops.Activation("relu" | "clamp" | "leaky_relu" | "swish" | "hard_swish" | "gelu"):
            z = x.mean / (x.deviation or _SPREAD)
            above = math.erfc(-z / math.sqrt(2)) / 2
            edge = x.deviation * math.exp(-z * z / 2) / math.sqrt(math.tau)
            return _from_moments(x.mean * above + edge, x.size**2 * above + x.mean * edge)
        case ops.Activation("logistic"):
            return _Estimate(0.5, 0.2)
        case ops.Activation("tanh"):
            return _Estimate(0, math.tanh(x.size))
        case ops.Activation("linear", a, b):
            return _Estimate(a * x.mean + b, abs(a) * x.deviation)
        case ops.Eltwise("add" | "sub" as function):
            mean = x.mean + y.mean if function == "add" else x.mean - y.mean
            return _Estimate(mean, math.hypot(x.deviation, y.deviation))
        case ops.Eltwise("mul"):
            return _from_moments(x.mean * y.mean, (x.size * y.size) ** 2)
        case ops.Pool("max", kernel) if kernel != (1, 1):
            return _Estimate(x.mean + _MAXIMUM_LIFT * x.deviation, x.deviation)
        case ops.Concat():
            shares = [
                (t.size / node.output.size, e) for t, e in zip(node.inputs, inputs, strict=True)
            ]
            return _from_moments(
                sum(s * e.mean for s, e in shares), sum(s * e.size**2 for s, e in shares)
            )
    return x


def _from_moments(mean: float, square: float) -> _Estimate:
    return _Estimate(mean, math.sqrt(max(square - mean**2, 0)))
