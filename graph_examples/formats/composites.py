"""Operators that both ONNX and TFLite have and we do not, spelt in ours for both readers.

Unless it says otherwise, each takes floats or int32. A truth value is an int32 0 or 1.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.graph import Shape, Tensor, ops
from graph_examples.graph.ops.gather import take
from graph_examples.graph.rewrite import Steps
from graph_examples.support.errors import GraphError

MAX_RECURRENT_STEPS = 512  # Each step is unrolled, so more would take long to prepare.
Relation = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
Reduction = Literal["max", "min", "avg", "sum", "product"]
_PAIRWISE: dict[Reduction, ops.Arithmetic] = {
    "max": "max",
    "min": "min",
    "sum": "add",
    "product": "mul",
}


def constant_like(steps: Steps, x: Tensor, values: ArrayLike) -> Tensor:
    """Make a constant of the type of `x`."""
    return Tensor.of(f"{steps.name}/constant", np.asarray(values, x.dtype))


def combine(steps: Steps, function: ops.Arithmetic, x: Tensor, other: Tensor | float) -> Tensor:
    """Add an element-wise step. Integer division cuts towards zero."""
    other = other if isinstance(other, Tensor) else constant_like(steps, x, other)
    return steps(ops.Eltwise(function) if x.is_float else ops.IntegerEltwise(function), x, other)


def negate(steps: Steps, x: Tensor) -> Tensor:
    """Change the sign."""
    return steps(ops.Activation("linear", -1.0), x) if x.is_float else combine(steps, "mul", x, -1)


def absolute(steps: Steps, x: Tensor) -> Tensor:
    """Drop the sign."""
    if x.is_float:
        return steps(ops.Activation("abs"), x)
    return combine(steps, "max", x, negate(steps, x))


def invert(steps: Steps, truth: Tensor) -> Tensor:
    """Swap true and false."""
    return combine(steps, "sub", constant_like(steps, truth, 1), truth)


def compare(steps: Steps, relation: Relation, x: Tensor, other: Tensor) -> Tensor:
    """Give the truth of a relation. Only `not_equal` holds for a NaN."""
    if relation == "not_equal":
        return invert(steps, steps(ops.Compare("equal"), x, other))
    if relation == "greater" or relation == "greater_equal":
        return steps(ops.Compare("less" if relation == "greater" else "less_equal"), other, x)
    return steps(ops.Compare(relation), x, other)


def power(steps: Steps, base: Tensor, exponent: Tensor) -> Tensor:
    """Raise floats to one constant power, or one positive constant to float powers."""
    if base.is_float and exponent.constant and exponent.size == 1:
        number = exponent.values().item()
        if number not in (2, 3):
            return steps(ops.Activation("pow", number), base)
        square = steps(ops.Activation("square"), base)
        return square if number == 2 else combine(steps, "mul", square, base)
    if base.constant and base.size == 1 and (number := base.values().item()) > 0:
        return steps(
            ops.Activation("exp"), steps(ops.Activation("linear", np.log(number)), exponent)
        )
    raise GraphError("it needs one constant exponent, or one positive constant base")


def log_softmax(steps: Steps, x: Tensor) -> Tensor:
    """Take the logarithm of the softmax over the last axis of floats, without underflow."""
    last = (len(x.shape) - 1,)
    lowered = combine(steps, "sub", x, steps(ops.Reduce("max", last), x))
    total = steps(ops.Reduce("sum", last), steps(ops.Activation("exp"), lowered))
    return combine(steps, "sub", lowered, steps(ops.Activation("log"), total))


def reduce(steps: Steps, function: Reduction, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Reduce the axes to length 1. Integers and products go by combining halves."""
    if axes and (function == "avg" or (function != "product" and not x.is_index)):
        return steps(ops.Reduce(function, axes), x)
    for axis in axes:
        while half := x.shape[axis] // 2:
            halves = (steps.cut(x, axis, start, half) for start in (0, half))
            y = combine(steps, _PAIRWISE[function], *halves)
            is_odd = x.shape[axis] % 2
            x = steps(ops.Concat(axis), y, steps.cut(x, axis, 2 * half, 1)) if is_odd else y
    return x


def running_sum(steps: Steps, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Sum each element with all before it, or after it, by doubling the reach of the sums."""
    length = x.shape[axis]

    def shifted(y: Tensor, distance: int) -> Tensor:
        widths = [(0, 0)] * len(y.shape)
        widths[axis] = (0, distance) if reverse else (distance, 0)
        padded = steps(ops.Pad(tuple(widths)), y)
        return steps.cut(padded, axis, distance if reverse else 0, length)

    x = shifted(x, 1) if exclusive else x
    for doubling in range((length - 1).bit_length()):
        x = combine(steps, "add", x, shifted(x, 2**doubling))
    return x


def tile(steps: Steps, x: Tensor, shape: Shape) -> Tensor:
    """Repeat a tensor of any type along each axis, until it has `shape`."""
    x = steps.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    Tensor(steps.name, shape, x.dtype)  # Refuses a size beyond the limit, before any is allocated.
    for axis, size in reversed(list(enumerate(shape))):
        x = take(steps, x, axis, np.arange(size) % x.shape[axis])
    return x


def cut(steps: Steps, x: Tensor, picked: list[range]) -> Tensor:
    """Take a range of places along each axis of a tensor of any type. It may run backwards."""
    rising = [places if places.step > 0 else places[::-1] for places in picked]
    starts, sizes, strides = zip(*((r.start, len(r), r.step) for r in rising), strict=True)
    x = steps(ops.Slice(starts, sizes, strides), x)
    for axis, places in enumerate(picked):
        if places.step < 0:
            x = take(steps, x, axis, np.arange(len(places))[::-1])
    return x


def top_k(steps: Steps, x: Tensor, count: int, smallest: bool = False) -> list[Tensor]:
    """Give the largest elements along the last axis of a tensor of any type, and their places."""
    keys = x
    if smallest:
        keys = combine(steps, "sub", constant_like(steps, x, 0 if x.is_float else -1), x)
    places = steps(ops.TopK(count), keys)
    return [steps(ops.GatherElements(len(x.shape) - 1), x, places), places]


def count_true(steps: Steps, truth: Tensor) -> Tensor:
    """Count the true elements, of fewer than 2²¹, in a tensor of shape (1,)."""
    ones = steps(ops.Cast("float32"), steps.reshape(truth, (-1,)))
    total = steps(ops.Reduce("sum", (0,)), ones)
    # Round, as a sum that is taken apart into a mean and a product may fall just short.
    return steps(ops.Cast("int32"), steps(ops.Activation("linear", 1.0, 0.5), total))


def suppress(steps: Steps, op: ops.Suppression, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """Give the kept boxes' places, which are 0 where there is none, and the truth that there is."""
    places = steps(op, boxes, scores)
    is_kept = compare(steps, "greater_equal", places, constant_like(steps, places, 0))
    return [combine(steps, "max", places, 0), is_kept]


def first_rows(steps: Steps, x: Tensor, count: Tensor, op: ops.Prefix, filler: float) -> Tensor:
    """Keep the rows of floats or int32 that `op` describes, and fill the rest."""
    rows = np.arange(x.shape[op.axis]).reshape(-1, *[1] * len(x.shape[op.axis + 1 :])) // op.unit
    is_real = compare(steps, "less", constant_like(steps, count, rows), count)
    return steps(ops.Select(), x, constant_like(steps, x, filler), is_real)


def prefix(steps: Steps, x: Tensor, count: Tensor, op: ops.Prefix) -> Tensor:
    """Make floats or int32 a list of `count` rows, with zeros after them."""
    return steps(op, first_rows(steps, x, count, op, 0), count)


def one_hot(
    steps: Steps, indices: Tensor, axis: int, depth: int, on: Tensor, off: Tensor
) -> Tensor:
    """Insert an axis of `depth`, which is `on` at each index and `off` elsewhere."""
    before, after = indices.shape[:axis], indices.shape[axis:]
    places = constant_like(steps, indices, np.arange(depth).reshape(-1, *(1,) * len(after)))
    hits = compare(steps, "equal", steps.reshape(indices, (*before, 1, *after)), places)
    return steps(ops.Select(), on, off, hits)
