"""Converters for reductions, and for the normalisations that rest on them."""

import math
from collections.abc import Callable

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.onnx.axes import Order, moved_last, natural
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Constant, Tensor, ops
from graph_examples.graph.rewrite import Steps


def _as_result(reader: NodeReader, reduced: Permuted) -> Permuted:
    """Drop the reduced axes, unless the node keeps them."""
    reader.settled("keepdims")
    shape = reader.results[0].shape
    return reduced if reduced.shape == shape else reader.reshaped(reduced, shape)


def _reduction(compute: Callable[[Steps, Tensor, Order], Tensor]) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        permuted, rank = reader.number(), len(reader.permuted().order)
        given = range(2, rank) if "Pool" in reader.node.op_type else reader.setting("axes", 1, ())
        need(np.ndim(given) == 1)
        default = () if reader.attribute("noop_with_empty_axes", 0) else range(rank)
        axes, order = sorted({axis % rank for axis in given or default}), permuted.order
        if (rank, len(axes)) == (4, 2):  # As an image, so that a pool has channels to work on.
            first, last = (axis for axis in natural(4) if axis not in axes)
            order = (first, *axes, last)
        x, places = reader.state.arranged(permuted, order), tuple(sorted(map(order.index, axes)))
        return _as_result(reader, Permuted(compute(reader.steps, x, places), order))

    return convert


def _reduce(function: composites.Reduction) -> Converter:
    return _reduction(lambda steps, x, axes: composites.reduce(steps, function, x, axes))


def _sum_between(before: ops.Function, after: ops.Function) -> Converter:
    """Sum a function of the elements, in float32, and apply another to the sum."""

    def compute(steps: Steps, x: Tensor, axes: Order) -> Tensor:
        need(x.is_float, "integer input")
        y = steps(ops.Activation(before), steps.as_float(x, np.float32))
        y = steps(ops.Activation(after), composites.reduce(steps, "sum", y, axes))
        return steps.as_float(y, x.dtype)

    return _reduction(compute)


def _log_sum_exp(steps: Steps, x: Tensor, axes: Order) -> Tensor:
    limit = float(np.finfo(x.dtype).max)  # Subtracting an infinite peak would give NaN.
    peak = steps(ops.Activation("clamp", limit, -limit), composites.reduce(steps, "max", x, axes))
    terms = steps(ops.Activation("exp"), steps.combine("sub", x, peak))
    total = composites.reduce(steps, "sum", terms, axes)
    return steps.combine("add", steps(ops.Activation("log"), total), peak)


def _arg_max(reader: NodeReader) -> Permuted:
    x, last = reader.movable(), bool(reader.attribute("select_last_index", 0))
    op = ops.ArgMax(x.order.index(reader.axis(0)), reader.node.op_type == "ArgMin", last)
    return _as_result(reader, Permuted(reader.add(op, x.tensor), x.order))


def _top_k(reader: NodeReader) -> list[Permuted]:
    """Sort the result, which the standard allows even where it does not ask for it."""
    reader.settled("k", "sorted")
    axis, smallest = reader.axis(-1), not reader.attribute("largest", 1)
    x = reader.number() if smallest else reader.movable()
    order, count = moved_last(x.order, axis), reader.results[0].shape[axis]
    made = composites.top_k(reader.steps, reader.state.arranged(x, order), count, smallest)
    return [Permuted(tensor, order) for tensor in made]


def _cum_sum(reader: NodeReader) -> Permuted:
    x = reader.number()
    axis = x.order.index(natural(len(x.order))[reader.values(1).item()])
    exclusive, reverse = (bool(reader.attribute(name, 0)) for name in ("exclusive", "reverse"))
    return Permuted(
        composites.running_sum(reader.steps, x.tensor, axis, exclusive, reverse), x.order
    )


def _over_rows(reader: NodeReader, first: int, function: Callable[[Tensor], Tensor]) -> Permuted:
    """Apply a function of the last axis to all the axes from `first` on, taken as one."""
    x = reader.real()
    if math.prod(x.shape[first + 1 :]) == 1:
        order = moved_last(x.order, first)
        return Permuted(function(reader.operand(0, order)), order)
    rows = reader.reshaped(x, (math.prod(x.shape[:first]), math.prod(x.shape[first:])))
    return reader.reshaped(Permuted.plain(function(reader.state.arranged(rows))), x.shape)


def _softmax(reader: NodeReader) -> Permuted:
    def function(x: Tensor) -> Tensor:
        if reader.node.op_type == "Softmax":
            return reader.add(ops.Softmax(), x)
        return composites.log_softmax(reader.steps, x)

    if reader.state.opset < 13:
        return _over_rows(reader, reader.axis(1), function)
    order = moved_last(reader.real().order, reader.axis(-1))
    return Permuted(function(reader.operand(0, order)), order)


def _layer_norm(reader: NodeReader) -> Permuted:
    reader.choice("stash_type", 1)
    op, first = ops.LayerNorm(reader.attribute("epsilon", 1e-5)), reader.axis(-1)
    row = reader.permuted().shape[first:]

    def parameter(index: int) -> Tensor:
        given = reader.constant(index) if reader.has(index) else Constant.of(np.zeros((), "f"))
        need(len(given.shape) <= len(row) and np.broadcast_shapes(given.shape, row) == row)
        spread = Constant.derive(
            f"spread{row}", lambda v: np.broadcast_to(v, row).copy(), given, shape=(math.prod(row),)
        )
        return Tensor.of(f"{reader.name}/{index}", spread)

    return _over_rows(reader, first, lambda x: reader.add(op, x, parameter(1), parameter(2)))


def _instance_norm(reader: NodeReader) -> Permuted:
    permuted, steps, epsilon = reader.real(), reader.steps, reader.attribute("epsilon", 1e-5)
    x, order = permuted.tensor, permuted.order
    axes = tuple(place for place, axis in enumerate(order) if axis > 1)
    if axes == natural(len(order))[2:]:  # As where a group norm has been reshaped into this one.
        rows = steps.reshape(x, (*x.shape[:2], -1))
        plain = (composites.constant_like(steps, x, np.full(rows.shape[2], v)) for v in (1, 0))
        y = steps.reshape(steps(ops.LayerNorm(epsilon), rows, *plain), x.shape)
    else:
        wide, mean = steps.as_float(x, np.float32), ops.Reduce("avg", axes)
        centred = steps.combine("sub", wide, steps(mean, wide))
        variance = steps(mean, steps(ops.Activation("square"), centred))
        gain = steps(ops.Activation("rsqrt"), steps.combine("add", variance, epsilon))
        y = steps.as_float(steps.combine("mul", centred, gain), x.dtype)
    scale, shift = reader.operand(1), reader.operand(2)
    if order[-1] == 1 and scale.constant and shift.constant:
        return Permuted(reader.add(ops.Affine(), y, scale, shift), order)
    along = ops.Reshape(tuple(scale.size if axis == 1 else 1 for axis in order))
    y = steps.combine("mul", y, reader.state.moved(scale, along))
    return Permuted(steps.combine("add", y, reader.state.moved(shift, along)), order)


def _lp_normalization(reader: NodeReader) -> Permuted:
    x, steps, is_l2 = reader.real(), reader.steps, reader.choice("p", 2, 1) == 2
    wide = steps.as_float(x.tensor, np.float32)
    terms = steps(ops.Activation("square" if is_l2 else "abs"), wide)
    norms = steps(ops.Reduce("sum", (x.order.index(reader.axis(-1)),)), terms)
    norms = steps(ops.Activation("sqrt"), norms) if is_l2 else norms
    y = steps.combine("div", wide, steps.combine("max", norms, float(np.finfo(np.float32).tiny)))
    return Permuted(steps.as_float(y, x.tensor.dtype), x.order)


CONVERTERS: dict[str, Converter] = {
    "ArgMax": _arg_max,
    "ArgMin": _arg_max,
    "CumSum": _cum_sum,
    "GlobalAveragePool": _reduce("avg"),
    "GlobalMaxPool": _reduce("max"),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "LpNormalization": _lp_normalization,
    "ReduceL1": _sum_between("abs", "identity"),
    "ReduceL2": _sum_between("square", "sqrt"),
    "ReduceLogSum": _sum_between("identity", "log"),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduce("max"),
    "ReduceMean": _reduce("avg"),
    "ReduceMin": _reduce("min"),
    "ReduceProd": _reduce("product"),
    "ReduceSum": _reduce("sum"),
    "ReduceSumSquare": _sum_between("square", "identity"),
    "Softmax": _softmax,
    "TopK": _top_k,
}
