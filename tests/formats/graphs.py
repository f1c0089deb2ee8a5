"""The operator cases that every exporter must write."""

from graph_examples.graph import ops
from tests.backends import cases


def resnext_block(b):
    x = b.input(1, 8, 8, 64)
    y = b.conv(x, 128, activation=ops.RELU)
    y = b.conv(y, 128, (3, 3), pads=cases.SAME, stride=(2, 2), groups=32, activation=ops.RELU)
    return b.conv(y, 96, residual=b.conv(x, 96, stride=(2, 2)))


def mixed_signs(b):
    """What calibration makes: per-channel int8 weights, whatever the activations' sign."""
    weights = cases.Builder("int8" if b.integer else b.dtype).parameters(6, 3, 3, 4)
    return b.add(ops.Conv(activation=ops.RELU), b.input(1, 5, 5, 4), *weights)


def first_maxima(b):
    x = b.input(2, 9, 5)
    return [b.add(ops.ArgMax(axis), x) for axis in (1, 2)]


ANY_TYPE = cases.ANY_TYPE | {
    "first_maxima": first_maxima,
    "resnext_block": resnext_block,
    "mixed_signs": mixed_signs,
}
ALL = ANY_TYPE | cases.FLOAT_ONLY
TYPED = [
    (name, dtype)
    for name in ALL
    for dtype in ("float32", "float16", "int8", "uint8")
    if name in ANY_TYPE or dtype.startswith("float")
]


def build(name, dtype):
    return cases.build(ALL[name], dtype)
