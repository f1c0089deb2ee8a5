"""Sums, averages and extremes over any axes, and the place of an extreme."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from graph_examples.backends.cl.kernels.lockstep import Lockstep
from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import Kernel, loop, steps_along
from graph_examples.backends.cl.kernels.vectors import lanes_of, literal, register_type, suffix
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import Walk, broadcast, merge_axes
from graph_examples.graph import Node, Shape, Tensor, ops
from graph_examples.graph.views import View

_LONG = 1024  # Beyond so many terms, a few results are too little to share among work-items.
_SEARCH_WIDTH = 4
# A NaN wins, as on `ref`.
_UPDATES = {
    "sum": "{v} += {e};",
    "avg": "{v} += {e};",
    "max": "{v} = ({e} > {v}) | ({e} != {e}) ? {e} : {v};",
    "min": "{v} = ({e} < {v}) | ({e} != {e}) ? {e} : {v};",
}


def reduce(node: Node, views: Mapping[Tensor, View], family: Family) -> list[Kernel]:
    """A long reduction goes in two launches, which also keeps its rounding small."""
    op, (x,), out = node.op, node.inputs, node.output
    assert isinstance(op, ops.Reduce)
    source, target = (broadcast(t, views[t], t.shape) for t in (x, out))
    (outer, *inner), ((stride, *strides),) = merge_axes(
        tuple(x.shape[axis] for axis in op.axes), [source.strides[axis] for axis in op.axes]
    )
    count, rest = x.size // out.size, list(zip(inner, strides, strict=True))
    gain = 1 / count if op.function == "avg" else 1
    limit = math.isqrt(count) if count > max(_LONG, out.size) else 1
    parts = max(n for n in range(1, limit + 1) if outer % n == 0)
    if parts == 1:
        return [_reduction(op, out.shape, source, [(outer, stride), *rest], target, gain, family)]
    shape, each = (parts, *out.shape), outer // parts
    partial = Tensor(
        "partial", shape, out.dtype if op.selects else np.dtype(np.float32), out.quantization
    )
    steps = View(partial, 0, shape[-1]).strides(shape)
    pieces = Walk(source.storage, source.offset, (each * stride, *source.strides))
    terms = [(each, stride), *rest] if each > 1 else rest
    return [
        _reduction(op, shape, pieces, terms, Walk(partial, 0, steps), 1, family),
        _reduction(
            op, out.shape, Walk(partial, 0, steps[1:]), [(parts, out.size)], target, gain, family
        ),
    ]


def _reduction(
    op: ops.Reduce,
    shape: Shape,
    source: Walk,
    terms: Sequence[tuple[int, int]],
    target: Walk,
    gain: float,
    family: Family,
) -> Kernel:
    """`terms` has the length and stride of each reduced axis.

    The vectors are of results if those lie side by side, and otherwise of terms if these do.
    """
    sweep, dtype = Lockstep(shape, [source, target], family.width, family), source.storage.dtype
    *outer, (length, stride) = terms
    width, update = sweep.lanes.width, _UPDATES[op.function].format
    extreme = "INFINITY" if dtype.kind == "f" else "INT_MAX"
    start = {"max": f"-{extreme}", "min": extreme}.get(op.function, "0")
    along = family.width if stride == 1 and width == 1 and length >= family.width else 1
    total = math.prod(size for size, _ in terms)
    carry = Carry(
        ["v" if along == 1 else "running"],
        register_type(dtype, along * width),
        0 if op.selects else total // along,
    )

    def step(count: int) -> list[str]:
        access = sweep.access(0, count * stride, *(step for _, step in outer))
        lanes = count * width
        into = "v" if along == 1 else lanes_of("running", along, range(count))
        return [
            f"const {register_type(dtype, lanes)} e = {access.load('a', lanes)};",
            update(v=into, e="e"),
            f"a += {count * stride};",
            *carry.step(),
        ]

    offset = " + ".join(f"j{n} * {step}" for n, (_, step) in enumerate(outer)) or 0
    lines = [
        sweep.access(0).pointer("a", f"origin + ({offset})"),
        *steps_along(length, along, step),
    ]
    for n, (size, _) in reversed(list(enumerate(outer))):
        lines = loop(f"j{n}", 0, size, lines)
    lines = [*carry.begin(), *lines, *carry.finish()]
    if along > 1:
        lines.insert(0, f"{register_type(dtype, along)} running = {start};")
        lines += [update(v="v", e=lanes_of("running", along, [lane])) for lane in range(along)]
    lines = [sweep.pointer(0, "origin"), f"{register_type(dtype, width)} v = {start};", *lines]
    if gain != 1:
        lines.append(f"v *= {literal(gain)};")
    return sweep.kernel(f"reduce {op.function}", lines, 8 * total)


def arg_max(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, (x,), out = node.op, node.inputs, node.output
    assert isinstance(op, ops.ArgMax)
    source, target = (broadcast(t, views[t], t.shape) for t in (x, out))
    sweep = Lockstep(out.shape, [source, target], family.width, family)
    length, stride, width = x.shape[op.axis], source.strides[op.axis], sweep.lanes.width
    beats = ("<" if op.smallest else ">") + ("=" if op.last else "")
    along = _SEARCH_WIDTH if stride == 1 and width == 1 else 1

    def step(count: int) -> list[str]:
        value = sweep.access(0, count * stride).load("a", count * width)
        lines = [f"const {register_type(x.dtype, count * width)} e = {value};"]
        for n in range(count):
            e = lanes_of("e", count, [n])
            lines.append(f"v = {e} {beats} best ? (int{suffix(width)})(place + {n}) : v;")
            lines.append(f"best = {e} {beats} best ? {e} : best;")
        return [*lines, f"a += {count * stride};", f"place += {count};"]

    steps = [
        sweep.pointer(0, "a"),
        f"{register_type(x.dtype, width)} best = {sweep.load(0)};",
        f"int{suffix(width)} v = 0;",
        "int place = 0;",
        *steps_along(length, along, step),
    ]
    return sweep.kernel(op.kind, steps, 8 * length)
