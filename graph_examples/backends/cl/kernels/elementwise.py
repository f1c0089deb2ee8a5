"""Kernels whose every result rests on one element of each input: arithmetic, and strided copies."""

from collections.abc import Mapping, Sequence

import numpy as np

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.lockstep import Lockstep
from graph_examples.backends.cl.kernels.source import Kernel, block, table
from graph_examples.backends.cl.kernels.vectors import (
    lanes_of,
    literal,
    register_type,
    suffix,
)
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import Copy, Walk, broadcast
from graph_examples.graph import Node, Tensor, fixed_point, ops
from graph_examples.graph.views import View

_OPERATIONS = {
    "add": "x0 + x1",
    "sub": "x0 - x1",
    "mul": "x0 * x1",
    "div": "x0 / x1",
    "max": "(x0 > x1) | (x0 != x0) ? x0 : x1",
    "min": "(x0 < x1) | (x0 != x0) ? x0 : x1",
}


def copy(piece: Copy, family: Family) -> Kernel:
    dtype, source = piece.target.storage.dtype, piece.source
    walks = [source, piece.target] if isinstance(source, Walk) else [piece.target]
    sweep = Lockstep(piece.shape, walks, family.width, family)
    declared = f"const {register_type(dtype, sweep.lanes.width)} v"
    if isinstance(source, Walk):
        return sweep.kernel("copy", [f"{declared} = {sweep.load(0)};"])
    filler = literal(source) if dtype.kind == "f" else f"(int){int(source)}"
    return sweep.kernel("fill", [f"{declared} = {filler};"])


def elementwise(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, out = node.op, node.output
    walks = [broadcast(tensor, views[tensor], out.shape) for tensor in (*node.inputs, out)]
    if isinstance(op, ops.Activation) and not out.is_float:
        return _lookup(node, walks, family)
    if isinstance(op, ops.Yolo):
        flags = table(op.is_size(out.shape[-1]).astype(np.float32))
        walks.insert(1, broadcast(flags.storage, flags, out.shape))
    sweep = Lockstep(out.shape, walks, family.width, family)
    first, *rest = _steps(node, sweep.lanes.width)
    steps = [f"{register_type(out.dtype, sweep.lanes.width)} v = {first};", *rest]
    zero_points = [walk.storage.zero_point for walk in walks[:-1]]
    return sweep.kernel(op.kind, sweep.loads(*zero_points) + steps)


def can_chain(node: Node) -> bool:
    return isinstance(node.op, ops.Activation | ops.Affine | ops.Convert | ops.Eltwise)


def chain(nodes: Sequence[Node], views: Mapping[Tensor, View], family: Family) -> Kernel:
    """Compute nodes of one shape in registers. Each result is rounded as if it were stored."""
    out, results = nodes[-1].output, {node.output: f"t{n}" for n, node in enumerate(nodes)}
    sources = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in results))
    walks = [broadcast(tensor, views[tensor], out.shape) for tensor in (*sources, out)]
    sweep = Lockstep(out.shape, walks, family.width, family)
    width, lines, tables = sweep.lanes.width, [], {}
    values = results | {x: f"source{n}" for n, x in enumerate(sources)}
    for number, node in enumerate(nodes):
        y = node.output
        lines += [
            f"const {register_type(x.dtype, width)} {values[x]} = {sweep.load(n)};"
            for n, x in enumerate(sources)
            if x in node.inputs and not any(x in earlier.inputs for earlier in nodes[:number])
        ]
        if is_lookup := isinstance(node.op, ops.Activation) and not y.is_float:
            tables[f"codes{number}"] = table(fixed_point.activation_table(node))
        first, *rest = [_looked_up(f"codes{number}", width)] if is_lookup else _steps(node, width)
        operands = [
            f"const {register_type(x.dtype, width)} x{n} = {values[x]}"
            + (f" - ({x.zero_point});" if x.zero_point and not is_lookup else ";")
            for n, x in enumerate(node.inputs)
        ]
        kind, is_half = register_type(y.dtype, width), y.dtype == np.float16 and y is not out
        result = f"round_to_half{suffix(width)}(v)" if is_half else "v"
        steps = [f"{kind} v = {first};", *rest, f"{values[y]} = {result};"]
        lines += [f"{kind} {values[y]};", *block("", operands, steps)]
    lines.append(f"const {register_type(out.dtype, width)} v = {values[out]};")
    label = f"chain of {', '.join(node.op.kind for node in nodes)}"
    return sweep.kernel(label, lines, 8 * len(nodes), **tables)


def _looked_up(codes: str, width: int) -> str:
    found = ", ".join(f"{codes}[{lanes_of('x0', width, [i])} & 255]" for i in range(width))
    return f"(int{suffix(width)})({found})"


def _lookup(node: Node, walks: Sequence[Walk], family: Family) -> Kernel:
    """An 8-bit activation. A CPU's compiler vectorises the plain loop best."""
    sweep = Lockstep(node.output.shape, walks, 1 if family.serial else family.width, family)
    width = sweep.lanes.width
    codes = table(fixed_point.activation_table(node))
    steps = [f"const int{suffix(width)} v = {_looked_up('codes', width)};"]
    return sweep.kernel("lookup", sweep.loads(0) + steps, codes=codes)


def _steps(node: Node, width: int) -> list[str]:
    """The first value of `v`, and then the statements that change it."""
    op = node.op
    match op:
        case ops.Convert():
            return _convert(node, op, width)
        case ops.Activation():
            return ["x0", *arithmetic.activate(op, width)]
        case ops.Affine():
            return ["x0 * x1 + x2", *arithmetic.activate(op.activation, width)]
        case ops.Yolo():
            logistic = arithmetic.activate(ops.Activation("logistic"), width)
            return ["x0", *logistic, "v = x1 > 0.0f ? x0 : v;"]
        case ops.Eltwise() if node.output.is_float:
            return [_OPERATIONS[op.function], *arithmetic.activate(op.activation, width)]
        case ops.Eltwise(function="mul"):
            return [_OPERATIONS["mul"], *arithmetic.requantize(node, width)]
        case ops.Eltwise():
            terms = (
                arithmetic.rescaled(f"x{n} * {2**fixed_point.ADD_HEADROOM_BITS}", rescale, width)
                for n, rescale in enumerate(fixed_point.operand_rescales(node))
            )
            sign = " + " if op.function == "add" else " - "
            return [sign.join(terms), *arithmetic.requantize(node, width)]
    raise AssertionError(f"{op.kind} is not elementwise")


def _convert(node: Node, op: ops.Convert, width: int) -> list[str]:
    x, out, n = node.inputs[0], node.output, suffix(width)
    if out.is_float:
        return ["x0" if x.is_float else f"convert_float{n}(x0) * {literal(x.scale)}"]
    if not x.is_float:
        return ["x0", *arithmetic.requantize(node, width)]
    low, high = (code - out.zero_point for code in fixed_point.code_range(node))
    scale, limit = literal(out.scale), literal(min(512 * out.scale, 2.0**127))
    return [
        str(out.zero_point),
        f"const float{n} real = fmin(fmax(x0, -{limit}), {limit});",
        "// OpenCL's division may be 2.5 ulp out. Its remainder makes the rounding exact.",
        f"float{n} steps = real / {scale};",
        f"steps += fma(steps, (float{n})(-{scale}), real) / {scale};",
        f"steps = {'rint' if op.ties == 'even' else 'round'}(steps);",
        f"v += convert_int{n}(fmin(fmax(steps, {literal(low)}), {literal(high)}));",
    ]
