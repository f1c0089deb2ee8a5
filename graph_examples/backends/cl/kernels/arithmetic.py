"""Activation functions and requantisation, as statements that change the variable `v`."""

from graph_examples.backends.cl.kernels.vectors import literal, suffix
from graph_examples.graph import Node, fixed_point, ops

# Comparisons, unlike fmax and fmin, let a NaN through as `ref` does.
_FUNCTIONS: dict[ops.Function, tuple[str, ...]] = {
    "identity": (),
    "relu": ("v < 0.0f ? ({T})0.0f : v",),
    "clamp": ("v < {b} ? ({T}){b} : v", "v > {a} ? ({T}){a} : v"),
    "leaky_relu": ("v < 0.0f ? {a} * v : v",),
    "linear": ("{a} * v + {b}",),
    "logistic": ("1.0f / (1.0f + exp(-v))",),
    "tanh": ("{a} * tanh({b} * v)",),
    "elu": ("v < 0.0f ? {a} * expm1(v) : v",),
    "soft_relu": ("fmax(v, 0.0f) + log1p(exp(-fabs(v)))",),
    "swish": ("v / (1.0f + exp(-{a} * v))",),
    "hard_swish": ("v * clamp(v * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f)",),
    "gelu": ("0.5f * v * erfc(-v * M_SQRT1_2_F)",),
    "abs": ("fabs(v)",),
    "square": ("v * v",),
    "sqrt": ("sqrt(v)",),
    "exp": ("exp(v)",),
}


def activate(activation: ops.Activation, width: int) -> list[str]:
    fields = {"T": f"float{suffix(width)}", "a": literal(activation.a), "b": literal(activation.b)}
    return [f"v = {step.format(**fields)};" for step in _FUNCTIONS[activation.function]]


def rescaled(value: str, rescale: fixed_point.Rescale, width: int, factor: str = "") -> str:
    """`Rescale.apply`. `factor` names a multiplier and an exponent that differ by channel."""
    kind = f"int{suffix(width)}"
    factor = factor or f"({kind})({rescale.multiplier[0]}), ({kind})({rescale.exponent[0]})"
    return f"rescale_{rescale.rounding}{suffix(width)}({value}, {factor})"


def requantize(node: Node, width: int, factor: str = "") -> list[str]:
    """From a node's int32 result to its output's codes."""
    low, high = fixed_point.code_range(node)
    zero = node.output.zero_point
    steps = rescaled("v", fixed_point.output_rescale(node), width, factor)
    kind = f"int{suffix(width)}"
    return [f"v = min(max({steps}, ({kind})({low - zero})), ({kind})({high - zero})) + ({zero});"]
