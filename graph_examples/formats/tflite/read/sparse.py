"""Expands weights that a file stores sparsely."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graph_examples.graph import Array, Shape

_INDEX_VECTORS = {
    schema.SparseIndexVector.Int32Vector: schema.Int32Vector,
    schema.SparseIndexVector.Uint16Vector: schema.Uint16Vector,
    schema.SparseIndexVector.Uint8Vector: schema.Uint8Vector,
}


def densify(values: Array, sparsity: Any, shape: Shape) -> Array:
    """Put each stored value in its place among zeros, or raise ValueError if they do not fit.

    The format cuts some axes into blocks, whose insides count as further axes. It then walks all
    axes in an order of its own. Each level of that walk is dense, or compressed as in CSR.
    """
    order, rank = sparsity.TraversalOrderAsNumpy().tolist(), len(shape)
    blocked = sparsity.BlockMapAsNumpy().tolist() if sparsity.BlockMapLength() else []
    if sorted(order) != list(range(rank + len(blocked))) or len(set(blocked)) != len(blocked):
        raise ValueError("the order of its axes is wrong")
    levels = [sparsity.DimMetadata(level) for level in range(len(order))]
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].DenseSize()
        if block < 1 or shape[axis] % block:
            raise ValueError("its blocks do not divide it")
        sizes, strides = [*sizes, block], [*strides, strides[axis]]
        sizes[axis], strides[axis] = shape[axis] // block, strides[axis] * block

    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == schema.DimensionType.DENSE:
            places = np.add.outer(places, strides[axis] * np.arange(sizes[axis])).ravel()
            continue
        counts, indices = np.diff(_vector(level, "Segments")), _vector(level, "Indices")
        inside = ((indices >= 0) & (indices < sizes[axis])).all()
        if not inside or counts.sum() != len(indices) or len(indices) > len(places) * sizes[axis]:
            raise ValueError("its indices leave it")
        places = np.repeat(places, counts) + strides[axis] * indices
    if len(places) != len(values):
        raise ValueError("it has not one value for each index")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[places] = values
    return dense.reshape(shape)


def _vector(level: Any, field: str) -> Array:
    table = getattr(level, f"Array{field}")()
    vector = _INDEX_VECTORS[getattr(level, f"Array{field}Type")()]()
    vector.Init(table.Bytes, table.Pos)
    return np.asarray(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
