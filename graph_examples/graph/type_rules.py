"""The type rules of `ops` as plain functions."""

from collections.abc import Sequence

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.tensor import CODE_TYPES, FLOAT_TYPES, Quantization, Tensor

__all__ = ["CODE_TYPES", "FLOAT_TYPES", "check_types", "softmax_quantization"]


def softmax_quantization(dtype: np.dtype[np.integer]) -> Quantization:
    return ops.Softmax().fixed_quantization(dtype)


def check_types(op: ops.Op, inputs: Sequence[Tensor], output: Tensor) -> None:
    op.check_types(inputs, output)
