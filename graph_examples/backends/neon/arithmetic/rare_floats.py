"""The float functions that few networks use. They are right over the whole range, and not tuned."""

import math

from graph_examples.codegen.series import exp, log, polynomial
from graph_examples.codegen.values import Value

_LEAST_NORMAL = 2.0**-126
_MOST_MULTIPLIED_POWER = 16
# Abramowitz and Stegun, 7.1.26.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
# The first 168 bits of 1 / 2π, in pieces whose product with any float32 is exact in float64.
_TURN_PIECES = (0x28BE60D, 0xB939105, 0x4A7F09D, 0x5F47D4D, 0x377036D, 0x8A5664F)


def any_log(x: Value) -> Value:
    is_tiny = x < _LEAST_NORMAL
    result = log(is_tiny.choose(x * 2**24, x)) - is_tiny.choose(x.like(24 * math.log(2)), 0)
    special = x.equals(0).choose(x.like(-math.inf), (x < 0).choose(x.like(math.nan), x))
    return ((x > 0) & (x < math.inf)).choose(result, special)


def erf(x: Value) -> Value:
    terms = [
        2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)
    ]
    tail = polynomial(1 / abs(x).multiply_add(_ERFC_SCALE, 1), _ERFC_TERMS) * exp(-(x * x))
    return (abs(x) < 0.5).choose(x * polynomial(x * x, terms), (1 - tail).intrinsic("copysign", x))


def power(x: Value, exponent: float) -> Value:
    """x to a power, as C's pow."""
    if not float(exponent).is_integer():
        return exp(any_log(x.equals(-math.inf).choose(-x, x)) * exponent)
    if abs(exponent) > _MOST_MULTIPLIED_POWER:
        size = exp(any_log(abs(x)) * exponent)
        return size.intrinsic("copysign", x) if exponent % 2 else size
    result, base = x.like(1), x if exponent > 0 else 1 / x
    for bit in f"{abs(int(exponent)):b}":
        result = result * result * base if bit == "1" else result * result
    return result


def sine(x: Value, ahead: float = 0) -> Value:
    """The sine of an angle that is a share of a turn `ahead` of x."""

    def fraction(turns: Value) -> Value:
        return turns - turns.intrinsic("roundeven")

    wide = x.to("double")
    pieces = (piece * 2.0 ** (-28 * place) for place, piece in enumerate(_TURN_PIECES, 1))
    turns = fraction(sum((fraction(wide * piece) for piece in pieces), wide.like(ahead)))
    turns = (abs(turns) > 0.25).choose(turns.like(0.5).intrinsic("copysign", turns) - turns, turns)
    angle = (turns * math.tau).to("float")
    return angle * polynomial(
        angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
    )


def sign(x: Value) -> Value:
    return (abs(x) > 0).choose(x.like(1).intrinsic("copysign", x), x)
