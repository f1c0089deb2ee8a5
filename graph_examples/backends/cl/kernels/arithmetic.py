"""Activation functions and requantisation, as statements that change the variable `v`."""

from graph_examples.backends.cl.kernels.vectors import literal, suffix
from graph_examples.backends.common.epilogue import Requantization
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
    "gelu": ("v * normal_cdf{n}(v)",),
    "abs": ("fabs(v)",),
    "square": ("v * v",),
    "sqrt": ("sqrt(v)",),
    "exp": ("exp(v)",),
    "log": ("log(v)",),
    "erf": ("erf(v)",),
    "reciprocal": ("1.0f / v",),
    "rsqrt": ("rsqrt(v)",),
    "pow": ("pow(v, ({T}){a})",),
    "sin": ("sin(v)",),
    "cos": ("cos(v)",),
    "floor": ("floor(v)",),
    "ceil": ("ceil(v)",),
    "round": ("rint(v)",),
    "sign": ("v > 0.0f ? ({T})1.0f : v", "v < 0.0f ? ({T})-1.0f : v"),
}
# The prelude's rescales take no higher exponent. The rest is a shift of the sums beforehand.
_HIGHEST_EXPONENT = {"double": 0, "single": -2}


def activate(activation: ops.Activation, width: int) -> list[str]:
    if activation.function == "pow" and activation.a in (2, 3, 4):  # Far cheaper than `pow`.
        return [f"v = {' * '.join('v' * int(activation.a))};"]
    n = suffix(width)
    fields = {"n": n, "T": f"float{n}", "a": literal(activation.a), "b": literal(activation.b)}
    return [f"v = {step.format(**fields)};" for step in _FUNCTIONS[activation.function]]


def rescaled(
    value: str, rescale: fixed_point.Rescale, width: int, factor: tuple[str, str] | None = None
) -> str:
    """`Rescale.apply` in 32 bits, for results within ±2¹²; larger ones stay beyond that.

    `factor` names a multiplier and an exponent that differ by channel.
    """
    n = suffix(width)
    multiplier, exponent = factor or _constant_factor(rescale, width)
    highest = _HIGHEST_EXPONENT[rescale.rounding]
    if rescale.exponent.max() > highest:
        value = f"raise{n}({value}, {exponent} - ({highest}))"
        exponent = f"min({exponent}, (int{n})({highest}))"
    return f"rescale_{rescale.rounding}{n}({value}, {multiplier}, {exponent})"


def requantized(node: Node, value: str, width: int, factor: tuple[str, str] | None = None) -> str:
    """Give an expression for the output's codes. A wide result is a single long."""
    step, kind = Requantization.of(node), f"int{suffix(width)}"
    rescale = fixed_point.output_rescale(node, wide=step.wide)
    if step.wide:
        multiplier, exponent = factor or _constant_factor(rescale, width)
        steps = f"wide_rescale_{step.rounding}({value}, {multiplier}, {exponent})"
    else:
        steps = rescaled(value, rescale, width, factor)
    low, high = (f"({kind})({code - step.zero_point})" for code in (step.low, step.high))
    return f"min(max({steps}, {low}), {high}) + ({step.zero_point})"


def requantize(node: Node, width: int) -> list[str]:
    return [f"v = {requantized(node, 'v', width)};"]


def _constant_factor(rescale: fixed_point.Rescale, width: int) -> tuple[str, str]:
    kind = f"int{suffix(width)}"
    return f"({kind})({rescale.multiplier[0]})", f"({kind})({rescale.exponent[0]})"
