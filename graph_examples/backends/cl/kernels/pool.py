"""Pooling: a work-item reduces one window, for a vector of channels."""

from collections.abc import Mapping

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import C_TYPES, Kernel, kernel_over, loop
from graph_examples.backends.cl.kernels.vectors import Lanes, register_type
from graph_examples.backends.cl.tiles import Family
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.sum_bounds import needs_wide_sums
from graph_examples.graph.views import View


def pool(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, x, out = node.op, node.inputs[0], node.output
    assert isinstance(op, ops.Pool)
    (batch, rows, columns, channels), (_, height, width, _) = out.shape, x.shape
    wide, pitch = needs_wide_sums(node), views[x].pitch
    lanes = Lanes.fit(channels, 1 if wide else family.width)
    kind = "long" if wide else register_type(x.dtype, lanes.width)
    zero_point = 0 if op.function == "max" else x.zero_point
    value = lanes.access(views[x]).load("a", lanes.width, zero_point)
    start, update = _reduction(op, x)
    carry = Carry(["v"], kind, 0 if op.function == "max" else op.kernel[0] * op.kernel[1])
    row = [
        f"__global const {C_TYPES[x.dtype.name]}* a = "
        f"x + (((image * {height} + iy) * {width} + x0) * {pitch} + c);",
        *loop(
            "ix", "x0", "x1", [f"const {kind} e = {value};", update, f"a += {pitch};"], carry.step()
        ),
    ]
    target = f"y + (((image * {rows} + oy) * {columns} + ox) * {views[out].pitch} + c)"
    body = [
        f"const int c = {lanes.start('vector')};",
        f"const int top = oy * {op.stride[0]} - {op.pads[0]};",
        f"const int left = ox * {op.stride[1]} - {op.pads[1]};",
        f"const int y0 = max(top, 0), y1 = min(top + {op.kernel[0]}, {height});",
        f"const int x0 = max(left, 0), x1 = min(left + {op.kernel[1]}, {width});",
        f"{kind} v = {start};",
        *carry.begin(),
        *loop("iy", "y0", "y1", row),
        *carry.finish(),
        *(_average(node, op, lanes.width, wide) if op.function != "max" else []),
        *lanes.store(lanes.access(views[out]), "v", target, "vector"),
    ]
    return kernel_over(
        f"pool {op.function}",
        {"image": batch, "oy": rows, "ox": columns, "vector": lanes.tiles},
        body,
        {"x": views[x], "y": views[out]},
        family,
        work=8 * op.kernel[0] * op.kernel[1] * lanes.width,
    )


def _reduction(op: ops.Pool, x: Tensor) -> tuple[str, str]:
    if op.function != "max":
        return "0", "v += e * e;" if op.function == "l2" else "v += e;"
    if x.is_float:
        return "-INFINITY", "v = (e > v) | (e != e) ? e : v;"
    return "INT_MIN", "v = max(v, e);"


def _average(node: Node, op: ops.Pool, width: int, wide: bool) -> list[str]:
    x, out = node.inputs[0], node.output
    if not out.is_float and x.quantization != out.quantization:
        return arithmetic.requantize(node, width)
    count = "(y1 - y0) * (x1 - x0)"
    if not op.exclude_padding:
        count = " * ".join(
            f"min({op.kernel[i]}, {x.shape[1 + i] + op.pads[2 + i]} - {start})"
            for i, start in enumerate(("top", "left"))
        )
    lines = [f"const {'long' if wide else 'int'} count = {count};"]
    if out.is_float:
        return [*lines, "v /= (float)count;", *(["v = sqrt(v);"] if op.function == "l2" else [])]
    return [
        *lines,
        f"v += count * ({x.zero_point});",
        "v = (v < 0 ? v - count / 2 : v + count / 2) / count;",
    ]
