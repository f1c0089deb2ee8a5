"""Kernels that look along the channels of a pixel: softmax, layer norm and LRN."""

from collections.abc import Mapping

import numpy as np

from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    kernel_over,
    loop,
    steps_along,
    table,
)
from graph_examples.backends.cl.kernels.vectors import (
    Access,
    Lanes,
    lanes_of,
    literal,
    register_type,
    suffix,
    sum_of_lanes,
)
from graph_examples.backends.cl.tiles import Family
from graph_examples.graph import Node, Tensor, fixed_softmax, ops
from graph_examples.graph.views import View, row_length


def _row_pointers(node: Node, views: Mapping[Tensor, View]) -> list[str]:
    kind = C_TYPES[node.output.dtype.name]
    return [
        f"__global const {kind}* a = x + row * {views[node.inputs[0]].pitch};",
        f"__global {kind}* out = y + row * {views[node.output].pitch};",
    ]


def softmax(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    x, length = node.inputs[0], row_length(node.output)
    arguments = {"x": views[x], "y": views[node.output]}
    if x.is_float:
        steps = _float_softmax(node, views, Lanes.fit(length, family.width))
    else:
        steps = _fixed_softmax(node, length)
        arguments["exponentials"] = table(fixed_softmax.exponentials(node))
    body = _row_pointers(node, views) + steps
    axes = {"row": x.size // length}
    return kernel_over("softmax", axes, body, arguments, family, work=60 * length)


def _float_softmax(node: Node, views: Mapping[Tensor, View], lanes: Lanes) -> list[str]:
    assert isinstance(node.op, ops.Softmax)
    dtype, width, beta = node.output.dtype, lanes.width, literal(node.op.beta)
    kind = register_type(dtype, width)
    value = lanes.access(views[node.inputs[0]]).load(f"a + {lanes.start('vector')}", width)
    term = f"exp({beta} * ({value} - largest))"
    # The last vector's first lanes repeat the vector before it, and must not be counted twice.
    repeated = -lanes.length % width
    own = ", ".join("0.0f" if lane < repeated else "1.0f" for lane in range(width))
    add = f"totals += {term} * (vector == {lanes.tiles - 1} ? ({kind})({own}) : ({kind})1.0f);"
    target = lanes.access(views[node.output])
    write = lanes.store(target, "v", f"out + {lanes.start('vector')}", "vector")
    carry = Carry(["totals"], kind, lanes.tiles)
    return [
        f"{kind} maxima = -INFINITY, totals = 0;",
        *loop("vector", 0, lanes.tiles, [f"maxima = fmax(maxima, {value});"]),
        "float largest = -INFINITY;",
        *(f"largest = fmax(largest, {lanes_of('maxima', width, [i])});" for i in range(width)),
        *carry.begin(),
        *loop("vector", 0, lanes.tiles, [add], carry.step()),
        *carry.finish(),
        f"const float total = {' + '.join(lanes_of('totals', width, [i]) for i in range(width))};",
        *loop("vector", 0, lanes.tiles, [f"const {kind} v = {term} / total;"], write),
    ]


def _fixed_softmax(node: Node, length: int) -> list[str]:
    """Follows `fixed_softmax.normalise`, in 32 bits."""
    bits, term = fixed_softmax.SUM_INTEGER_BITS, "exponentials[largest - a[c]]"
    add = f"total = min(total + (((uint){term} + {1 << bits - 1}) >> {bits}), (uint)INT_MAX);"
    newton = "estimate += doubled_high(estimate, (1 << 29) - doubled_high(halved, estimate)) * 4;"
    out = node.output
    write = [
        f"const int half_steps = doubled_high(reciprocal, {term}) >> min(shift - 1, 31);",
        Access(out.dtype).store(f"min((half_steps + 1) >> 1, 255) + ({out.zero_point})", "out + c"),
    ]
    return [
        "int largest = INT_MIN;",
        *loop("c", 0, length, ["largest = max(largest, (int)a[c]);"]),
        "uint total = 0;",
        *loop("c", 0, length, [add]),
        f"const int zeros = clz(total), shift = {bits + 23} - zeros;",
        "const int halved = total << zeros >> 1;",
        f"int estimate = {fixed_softmax.NEWTON_OFFSET}"
        f" + doubled_high(halved, {fixed_softmax.NEWTON_SLOPE});",
        *[newton] * fixed_softmax.NEWTON_STEPS,
        "const int reciprocal = estimate < 1 << 30 ? estimate * 2 : INT_MAX;",
        *loop("c", 0, length, write),
    ]


def layer_norm(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    """Takes the mean, the variance about it, and the result, in three passes over a cached row."""
    op, (x, *parameters), length = node.op, node.inputs, row_length(node.output)
    assert isinstance(op, ops.LayerNorm)
    width = Lanes.fit(length, family.width).width
    scale, shift = (table(tensor.data.astype(np.float32)) for tensor in parameters)

    def centred(count: int) -> str:
        value = Access.of(views[x], count).load("b", count)
        return f"const float{suffix(count)} e = {value} - mean;"

    def average(name: str, term: str) -> list[str]:
        carry = Carry([f"{name}s"], f"float{suffix(width)}", length // width)

        def step(count: int) -> list[str]:
            into = lanes_of(f"{name}s", width, range(count))
            return [centred(count), f"{into} += {term};", f"b += {count};", *carry.step()]

        return [
            f"float{suffix(width)} {name}s = 0;",
            *carry.begin(),
            *steps_along(length, width, step),
            *carry.finish(),
            f"const float {name} = {sum_of_lanes(f'{name}s', width)} * {literal(1 / length)};",
            "b = a;",
        ]

    def write(count: int) -> list[str]:
        factor, term = (Access(scale.storage.dtype, count).load(name, count) for name in "gh")
        return [
            centred(count),
            f"const float{suffix(count)} v = e * gain * {factor} + {term};",
            Access.of(views[node.output], count).store("v", "out", count),
            " ".join(f"{pointer} += {count};" for pointer in ("b", "g", "h", "out")),
        ]

    body = [
        *_row_pointers(node, views),
        Access(x.dtype).pointer("b", "a"),
        "// Summing distances from the first element keeps a flat row's mean exact.",
        f"float mean = {Access(x.dtype).load('a')};",
        *average("distance", "e"),
        "mean += distance;",
        *average("square", "e * e"),
        f"const float gain = rsqrt(square + {literal(op.epsilon)});",
        "__global const float *g = scale, *h = shift;",
        *steps_along(length, width, write),
    ]
    arguments = {"x": views[x], "scale": scale, "shift": shift, "y": views[node.output]}
    axes = {"row": x.size // length}
    return kernel_over(op.kind, axes, body, arguments, family, work=20 * length)


def lrn(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, x, length = node.op, node.inputs[0], row_length(node.output)
    assert isinstance(op, ops.Lrn)
    lanes, reach = Lanes.fit(length, family.width), min(op.size // 2, length - 1)
    width, kind = lanes.width, register_type(x.dtype, lanes.width)
    gather = [
        f"const int at = c + i - {reach};",
        f"const float e = (uint)at < {length} ? {Access(x.dtype).load('a + at')} : 0.0f;",
        "squares[i] = e * e;",
    ]
    window = ", ".join(f"squares[i + {lane}]" for lane in range(width))
    # The usual power is two roots, which cost a fraction of `pow`.
    power = f"pow(base, ({kind}){literal(-op.beta)})"
    factor = "rsqrt(base * sqrt(base))" if op.beta == 0.75 else power
    carry = Carry(["sum"], kind, 2 * reach + 1)
    body = [
        *_row_pointers(node, views),
        f"const int c = {lanes.start('vector')};",
        f"float squares[{width + 2 * reach}];",
        *loop("i", 0, width + 2 * reach, gather),
        f"{kind} sum = 0;",
        *carry.begin(),
        *loop("i", 0, 2 * reach + 1, [f"sum += ({kind})({window});"], carry.step()),
        *carry.finish(),
        f"const {kind} base = {literal(op.kappa)} + {literal(op.alpha / op.size)} * sum;",
        f"const {kind} v = {lanes.access(views[x]).load('a + c', width)} * {factor};",
        *lanes.store(lanes.access(views[node.output]), "v", "out + c", "vector"),
    ]
    axes = {"row": x.size // length, "vector": lanes.tiles}
    arguments = {"x": views[x], "y": views[node.output]}
    return kernel_over("lrn", axes, body, arguments, family, work=40 * (width + reach))
