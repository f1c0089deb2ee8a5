"""The parts of the microkernels that multiply bytes on an Arm core without a dot product.

`smull` makes eight 16-bit products, and `sadalp` adds them in pairs to four sums. On a Cortex-A72
the two run in different pipelines, for twice the rate of multiplying 16-bit operands.

A lane meets only the pair of terms that lies in its own place. So a row's pairs change places three
times, and each lane's weights are packed in the order in which it meets them. The lanes are then
whole sums, and nothing is added across a vector.
"""

import numpy as np

from graph_examples.backends.neon.arithmetic.codes import add_pairs, multiply_bytes
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel, Sums, TileLimits
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type, Value
from graph_examples.graph import Tensor

# In turn t, lane i meets pair i ^ t of each eight terms.
_TURNS = 4
_LATENCY = 4
_SPARE_REGISTERS = 8  # For weights, and for products on their way to a sum.

LIMITS = TileLimits(6, 8, lambda _, rows, vectors: rows * vectors + 2 * rows + _SPARE_REGISTERS)


def pair_at(place: int, lane: int, depth: int) -> int:
    """Which of a step's pairs of terms a lane's weights hold at a place."""
    turn, half = divmod(place, depth // 8)
    return _TURNS * half + (lane ^ turn)


def two_products_fit(weights: Tensor) -> bool:
    """Whether any two products of a filter fit 16 bits. Only two of −128 × −128 do not."""
    lowest = weights.values().reshape(weights.shape[0], -1) == np.iinfo(weights.dtype).min
    return bool(lowest.sum(axis=1).max() < 2)


def step_cycles(machine: Machine, rows: int, vectors: int, *, depth: int) -> float:
    """The multiplies take one pipeline. All else takes either, and so some of theirs."""
    multiplies, others = rows * vectors * depth // 2, rows * (_TURNS * vectors + _TURNS - 1)
    loads = rows + _TURNS * vectors
    if machine.in_order:  # It has one pipeline, and waits for each product.
        return _LATENCY * (multiplies + others)
    busy = max(multiplies + rows * (_TURNS - 1) / 2, (multiplies + others + loads) / 2.75)
    return busy + 0.05 * loads


def step(kernel: GemmMicrokernel, sums: Sums, left: Value, pitch: int, right: Value) -> Sums:
    f, codes = left.function, Type("i8", kernel.depth)
    rows = [f.load(left + pitch * row, codes) for row in range(len(sums))]
    result = [list(line) for line in sums]
    for turn in range(_TURNS):
        picks = [pair ^ turn for pair in range(kernel.depth // 2)]
        turned = [row.bits_as("i16").shuffle(picks).bits_as("i8") for row in rows]
        for vector in range(len(sums[0])):
            weights = f.load(right + (vector * kernel.right_bytes + turn * kernel.depth), codes)
            for line, terms in zip(result, turned, strict=True):
                line[vector] = add_pairs(line[vector], _products(terms, weights)).pinned()
    return result


def _products(terms: Value, weights: Value) -> Value:
    """Eight products. With sixteen terms, those of the upper half are added to the lower's."""
    low, *high = (
        multiply_bytes(*(x.shuffle(range(start, start + 8)) for x in (terms, weights)))
        for start in range(0, terms.type.lanes, 8)
    )
    return low + high[0] if high else low
