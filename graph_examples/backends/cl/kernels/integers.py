"""Kernels that make or take plain integers: arithmetic, comparisons and casts."""

from collections.abc import Mapping

import numpy as np

from graph_examples.backends.cl.kernels.lockstep import Lockstep
from graph_examples.backends.cl.kernels.source import C_TYPES, Kernel
from graph_examples.backends.cl.kernels.vectors import register_type, suffix
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import broadcast
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.views import View

# A comparison gives 1 for scalars and −1 for vectors. Signed overflow is undefined.
_RESULTS: dict[ops.IntegerArithmetic | ops.Comparison, str] = {
    "add": "as_int@(as_uint@(x0) + as_uint@(x1))",
    "sub": "as_int@(as_uint@(x0) - as_uint@(x1))",
    "mul": "as_int@(as_uint@(x0) * as_uint@(x1))",
    "div": "x1 == 0 ? x1 : quotient",
    "floor_div": "x1 == 0 ? x1 : quotient - (overshoots & 1)",
    "mod": "overshoots != 0 ? rest + divisor : rest",
    "max": "max(x0, x1)",
    "min": "min(x0, x1)",
    "equal": "(x0 == x1) & 1",
    "less": "(x0 < x1) & 1",
    "less_equal": "(x0 <= x1) & 1",
}
_DIVISION = (
    "// These two divisions would trap on a CPU.",
    "const int@ divisor = (x1 == 0) | ((x0 == INT_MIN) & (x1 == -1)) ? (int@)1 : x1;",
    "const int@ quotient = x0 / divisor, rest = x0 - quotient * divisor;",
    "const int@ overshoots = (rest != 0) & ((rest ^ divisor) < 0);",
)


def integer_elementwise(node: Node, views: Mapping[Tensor, View], family: Family) -> Kernel:
    op, out, tensors = node.op, node.output, (*node.inputs, node.output)
    walks = [broadcast(tensor, views[tensor], out.shape) for tensor in tensors]
    # No GPU is good at vectors of 64 bits, and Midgard's compiler aborts on them.
    wide = any(tensor.dtype == np.int64 for tensor in tensors)
    sweep = Lockstep(out.shape, walks, 1 if wide else family.width, family)
    if isinstance(op, ops.IntegerEltwise | ops.Compare):
        steps = list(_DIVISION) if op.function in ("div", "floor_div", "mod") else []
        result = _RESULTS[op.function]
    else:
        steps, result = [], _cast(node.inputs[0], out)
    steps.append(f"const {register_type(out.dtype, sweep.lanes.width)} v = {result};")
    steps = [step.replace("@", suffix(sweep.lanes.width)) for step in steps]
    return sweep.kernel(op.kind, sweep.loads(*[0] * len(node.inputs)) + steps)


def _cast(x: Tensor, out: Tensor) -> str:
    """The store keeps the low bits of an integer."""
    if out.dtype == np.bool_:
        return "(x0 != 0) & 1"
    value = "x0"
    if x.is_float:
        value = f"convert_{C_TYPES[out.dtype.name]}@_sat(x0 == x0 ? x0 : (float@)0.0f)"
    return f"convert_{register_type(out.dtype)}@({value})"
