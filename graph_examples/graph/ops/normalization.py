"""Operators that scale each element by a sum along the last axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graph_examples.graph.ops.base import Op, require
from graph_examples.graph.tensor import Quantization, Shape


@dataclass(frozen=True)
class Lrn(Op):
    """Computes x / (kappa + alpha/size · Σx²)^beta, over `size` centred channels."""

    kind: ClassVar[str] = "lrn"
    primitive: ClassVar[bool] = True
    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    kappa: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        require(self.size > 0 and self.size % 2 == 1, "the size must be odd")
        require(all(inputs), "the input needs an axis of channels")
        return super().shape(*inputs)


@dataclass(frozen=True)
class Softmax(Op):
    """Computes the softmax of beta·x over the last axis."""

    kind: ClassVar[str] = "softmax"
    primitive: ClassVar[bool] = True
    beta: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        require(0 < self.beta < math.inf, "beta must be positive")
        return super().shape(*inputs)

    @property
    def has_integer_form(self) -> bool:
        return True

    def fixed_quantization(self, dtype: np.dtype[Any]) -> Quantization:
        return Quantization.per_tensor(1 / 256, np.iinfo(dtype).min)
