"""How a layer asks for its weights, and which arrays are the right shape for them."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from accessors import Accessor
from accessors.arrays import without_leading_ones
from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph
from graph_examples.graph.tensor import Shape, Tensor
from graph_examples.support.errors import GraphError

Role = Literal["weights", "bias", "mean", "variance", "gamma", "beta", "scale", "shift", "values"]
Values = Array | Constant | Accessor


@dataclass(frozen=True)
class Parameter:
    """One array of a layer, shaped as files hold it: OIHW, or outputs × inputs.

    For weights, `input` is what they multiply and `fan_in` the products in each sum.
    """

    layer: str
    role: Role
    shape: Shape
    dtype: np.dtype[Any]
    input: Tensor | None = None
    fan_in: int = 1

    def misfit(self, shape: Shape, dtype: np.dtype[Any]) -> str | None:
        """Why such an array cannot be this parameter, as words that follow the array's name."""
        if not _same_order(shape, self.shape):
            cause = _likely_cause(shape, self.shape)
            return f"has shape {shape}, but layer '{self.layer}' needs {self.shape}{cause}"
        is_float = dtype.kind == self.dtype.kind == "f"
        if not is_float and (dtype.kind, dtype.itemsize) != (self.dtype.kind, self.dtype.itemsize):
            return f"holds {dtype.name}, but layer '{self.layer}' needs {self.dtype.name}"
        return None

    def of(self, given: Values) -> Constant:
        """Make this parameter from values that were handed to the layer itself."""
        if isinstance(given, Accessor):
            filled = np.zeros(self.shape, self.dtype)
            given.access_tensor(filled)
            given = filled
        values = given if isinstance(given, Constant) else Constant.of(np.array(given))
        if complaint := self.misfit(values.shape, values.dtype):
            raise GraphError(f"The array of {self.role} {complaint}.")
        if values.shape != self.shape:
            values = values.reshape(*self.shape)
        return values.astype(self.dtype)


class WeightSource(Protocol):
    def get(self, parameter: Parameter, graph: Graph) -> Constant:
        """Return a constant of the parameter's shape and type. `graph` holds the layers so far."""


def _same_order(found: Shape, wanted: Shape) -> bool:
    """Whether two shapes hold the same elements in the same order.

    Not every axis of one can be ignored: HWIO's (1, 1, 64, 64) is not OIHW's (64, 64, 1, 1).
    """
    if found == wanted:
        return True
    if math.prod(found) != math.prod(wanted):
        return False
    is_vector = max(found, default=1) == max(wanted, default=1) == math.prod(wanted)
    is_matrix = found == (*wanted, 1, 1) or wanted == (*found, 1, 1)
    depthwise = (wanted[0], *wanted[2:]) if len(wanted) == 4 and wanted[1] == 1 else wanted
    forms = map(without_leading_ones, (wanted, depthwise))
    return is_vector or is_matrix or without_leading_ones(found) in forms


def _likely_cause(found: Shape, wanted: Shape) -> str:
    if len(wanted) == 2 and found == wanted[::-1]:
        return " (it looks like inputs × outputs: transpose it)"
    if len(wanted) == 4:
        filters, channels, height, width = wanted
        orders = {
            (filters, height, width, channels): "TFLite's OHWI: transpose it by (0, 3, 1, 2)",
            (height, width, filters, 1): "TensorFlow's HWC1: transpose it by (2, 3, 0, 1)",
            (height, width, channels, filters): "TensorFlow's HWIO: transpose it by (3, 2, 0, 1)",
        }
        if found in orders and math.prod(found) == math.prod(wanted):
            return f" (it looks like {orders[found]})"
    return " (it may belong to another network, or to another width of this one)"
