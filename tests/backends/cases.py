"""Small seeded graphs, in any element type, that every target must run as `ref` does."""

import typing

import numpy as np

from graph_examples.formats import composites
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.graph.rewrite import Steps


class Builder:
    """Builds a graph of one element type, and the inputs to feed it."""

    def __init__(self, dtype, seed=0):
        self.dtype = np.dtype(dtype)
        self.integer = self.dtype.kind != "f"
        self.rng = np.random.default_rng(seed)
        self.graph = Graph()
        self.feed = []

    def quantization(self, scale=0.03):
        """Any zero point, and the extremes often."""
        if not self.integer:
            return None
        codes = np.iinfo(self.dtype)
        middle = codes.min + self.rng.integers(64, 192)
        zero_point = self.rng.choice([codes.min, codes.max, middle, middle, middle])
        return Quantization.per_tensor(scale * self.rng.uniform(0.7, 1.4), zero_point)

    def values(self, shape):
        if not self.integer:
            return self.rng.standard_normal(shape).astype(self.dtype)
        codes = np.iinfo(self.dtype)
        wide = self.rng.integers(codes.min - 30, codes.max + 30, shape)
        return np.clip(wide, codes.min, codes.max).astype(self.dtype)

    def input(self, *shape, like=None):
        self.feed.append(self.values(shape))
        quantization = like.quantization if like else self.quantization()
        return self.graph.add_input(f"in{len(self.feed)}", shape, self.dtype, quantization)

    def plain(self, values, dtype=np.int32):
        """An input of these very numbers."""
        self.feed.append(np.asarray(values, dtype))
        return self.graph.add_input(f"in{len(self.feed)}", self.feed[-1].shape, dtype)

    def constant(self, *shape):
        return Tensor.of("constant", self.values(shape), self.quantization())

    def parameters(self, *shape):
        """Weights and bias: uint8 with one scale and a zero point, int8 with a scale a filter."""
        gain = np.prod(shape[1:]) ** -0.5
        if not self.integer:
            weights = (self.values(shape) * gain).astype(self.dtype)
            return Tensor.of("w", weights), Tensor.of("b", self.values(shape[:1]))
        if self.dtype == np.uint8:
            quantization = self.quantization(gain / 128)
        else:
            quantization = Quantization(tuple(self.rng.uniform(0.5, 1.5, shape[0]) * gain / 128))
        bias = self.rng.integers(-5000, 5000, shape[0]).astype(np.int32)
        return Tensor.of("w", self.values(shape), quantization), Tensor.of("b", bias)

    def add(self, op, *inputs, **typed):
        if isinstance(op, ops.Weighted | ops.Eltwise | ops.Activation | ops.MatMul):
            typed.setdefault("quantization", self.quantization(0.05))
        return self.graph.add(op, *inputs, **typed)

    def conv(self, x, filters, kernel=(1, 1), residual=None, **attributes):
        op = ops.Conv(**attributes)
        parameters = self.parameters(filters, *kernel, x.shape[3] // op.groups)
        y = self.add(op, x, *parameters)
        return y if residual is None else self.add(ops.Eltwise("add", ops.RELU), y, residual)

    def finish(self, outputs):
        self.graph.outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        return self.graph, self.feed


SAME = (1, 1, 1, 1)


def conv(shape, filters, kernel=(1, 1), **attributes):
    return lambda b: b.conv(b.input(*shape), filters, kernel, **attributes)


def unary(op, *shape):
    return lambda b: b.add(op, b.input(*shape))


def dense(shape, outputs, activation=ops.IDENTITY):
    return lambda b: b.add(
        ops.Dense(activation), b.input(*shape), *b.parameters(outputs, shape[-1])
    )


def dynamic(op, shape, *weights, codes="int8", residual=False):
    """A layer that rounds its float input as it runs. Its rows differ in size and in centre."""

    def case(b):
        x, given = b.input(*shape), Builder(codes, b.rng.integers(2**16)).parameters(*weights)[0]
        b.feed[-1] += b.values((*shape[:-1], 1))
        b.feed[-1] *= np.exp(b.values((*shape[:-1], 1)))
        y = b.add(op, x, given, b.constant(weights[0]))
        return b.add(ops.Eltwise("add", ops.RELU), y, b.input(*y.shape)) if residual else y

    return case


def transposed(shape, filters, kernel, **attributes):
    op = ops.ConvTranspose(**attributes)
    return lambda b: b.add(
        op, b.input(*shape), *b.parameters(filters, *kernel, shape[3] // op.groups)
    )


def residual_block(b):
    x = b.input(1, 14, 14, 32)
    y = b.conv(x, 32, (3, 3), pads=SAME, activation=ops.RELU)
    return b.conv(b.conv(y, 32, (3, 3), pads=SAME, residual=x), 32, residual=y)


def residual_then_leaky(b):
    x = b.input(1, 4, 5, 12)
    y = b.conv(x, 12, (3, 3), pads=SAME, groups=12)
    return b.add(ops.Eltwise("add", ops.Activation("leaky_relu", 0.1)), y, x)


def inverted_residual(b):
    x = b.input(2, 20, 18, 16)
    y = b.conv(x, 96, activation=ops.RELU6)
    y = b.conv(b.conv(y, 96, (3, 3), pads=SAME, groups=96, activation=ops.RELU6), 16, residual=x)
    y = b.conv(y, 48, activation=ops.RELU6)
    return b.conv(b.conv(y, 48, (3, 3), pads=(0, 0, 1, 1), stride=(2, 2), groups=48), 24)


def branches(b):
    """Concats that nest, repeat an input, take a graph input, and feed readers of their parts."""
    x = b.input(2, 6, 7, 5)
    same = {"quantization": x.quantization}
    left = b.add(ops.Conv(), x, *b.parameters(12, 1, 1, 5), **same)
    right = b.add(ops.Conv(pads=SAME), left, *b.parameters(7, 3, 3, 12), **same)
    pooled = b.add(ops.Pool("max", (3, 3), pads=SAME), right)
    inner = b.add(ops.Concat(3), left, right)
    outer = b.add(ops.Concat(3), pooled, inner, x, pooled)
    return b.conv(outer, 9, (3, 3)), inner, b.add(ops.Reshape((2, 42 * 7)), right)


def slices(b):
    x = b.input(3, 4, 24)
    halves = [b.add(ops.Slice((0, 0, start), (3, 4, 12)), x) for start in (0, 12)]
    row = b.add(ops.Slice((1, 2, 3), (1, 2, 8)), x)
    stepped = b.add(ops.Slice((0, 1, 1), (2, 2, 7), (2, 2, 3)), x)
    return b.add(ops.Eltwise("mul"), *halves), b.add(ops.Activation("relu"), row), stepped, row


def concats(b):
    x = b.input(1, 3, 4, 6)
    y = b.add(ops.Pool("max", (2, 2), pads=(0, 0, 1, 1)), b.input(1, 3, 4, 6, like=x))
    return [b.add(ops.Concat(axis), y, x) for axis in (0, 1, 2)]


def eltwise(*functions):
    def build(b):
        x, y, row = b.input(2, 3, 5, 19), b.input(2, 3, 5, 19), b.input(2, 1, 5, 1)
        pairs = [(x, y), (row, x), (x, b.constant(19)), (b.constant(1), y)]
        return [b.add(ops.Eltwise(f), *pairs[i]) for f in functions for i in range(len(pairs))]

    return build


RARER = ("log", "rsqrt", "pow", "reciprocal", "erf", "sin", "cos", "floor", "ceil", "round", "sign")


def rarer_activations(b):
    x = b.input(2, 3, 37)
    positive = b.add(ops.Activation("clamp", 9.0, 0.3), b.add(ops.Activation("abs"), x))
    results = [b.add(ops.Activation(name, -1.3), positive) for name in RARER[:4]]
    results += [b.add(ops.Activation("pow", power), x) for power in (3.0, 4.0)]
    return results + [b.add(ops.Activation(name), x) for name in RARER[4:]]


def activations(b):
    x = b.input(2, 3, 37)
    functions = [name for name in typing.get_args(ops.Function) if name not in ("sqrt", *RARER)]
    results = [b.add(ops.Activation(name, 0.8, -0.4), x) for name in functions]
    magnitude = results[functions.index("abs")]
    return [*results, b.add(ops.Activation("sqrt"), magnitude)]


def softmax(*shape):
    def build(b):
        quantization = ops.Softmax().fixed_quantization(b.dtype) if b.integer else None
        return b.add(ops.Softmax(1.5), b.input(*shape), quantization=quantization)

    return build


def conversions(b):
    x = b.input(3, 41)
    real = b.add(ops.Convert(), x, dtype=np.float32)
    unsigned, signed = Quantization.per_tensor(0.021, 131), Quantization.per_tensor(0.06, -7)
    return (
        real,
        b.add(ops.Convert(), real, dtype=np.float16),
        b.add(ops.Convert(), x, dtype=np.uint8, quantization=unsigned),
        b.add(ops.Convert("even"), x, dtype=np.int8, quantization=signed),
    )


def mean(b):
    x = b.input(2, 7, 7, 40)
    return b.add(ops.Pool("avg", (7, 7)), x, quantization=b.quantization(0.02))


def affine(b):
    return b.add(ops.Affine(ops.RELU), b.input(1, 5, 6, 21), b.constant(21), b.constant(21))


def first_layer(b):
    x = b.add(ops.Transpose((0, 2, 3, 1)), b.input(1, 3, 33, 35))
    y = b.conv(x, 24, (7, 7), stride=(2, 2), pads=(3, 3, 3, 3), activation=ops.RELU)
    return b.add(ops.Transpose((0, 3, 1, 2)), b.add(ops.Pool("max", (3, 3), (2, 2), SAME), y))


def conv_then_pool(b):
    y = b.conv(b.input(1, 18, 22, 24), 32, (3, 3), pads=SAME, activation=ops.RELU)
    return b.add(ops.Pool("max", (2, 2), (2, 2)), y)


def factors_of_all_sizes(b):
    """Powers of two make ties of every few sums. Larger factors take another path."""
    x, results = b.input(1, 9, 8, 1), []
    for exponents in ([-1.5, -2, -3, -4, -5, -20, -31, -32, -40], [1, 0, -1, -2, -3]):
        scales = Quantization(tuple(2.0**exponent for exponent in exponents))
        weights = Tensor.of("w", np.ones((len(exponents), 1, 1, 1), np.int8), scales)
        bias = Tensor.of("b", b.rng.integers(-99, 99, len(exponents)).astype(np.int32))
        for rounding in typing.get_args(ops.Rounding):
            op = ops.Conv(rounding=rounding)
            middle = Quantization.per_tensor(x.scale, np.iinfo(b.dtype).min + 120)
            results.append(b.add(op, x, weights, bias, quantization=middle))
    return results


def silu(b, x):
    gate = b.add(ops.Activation("logistic"), x, quantization=b.quantization(1 / 128))
    return b.add(ops.Eltwise("mul"), x, gate)


def silu_in_floats(b):
    y = b.conv(b.input(1, 5, 6, 7), 40)
    real = b.add(ops.Convert(), y, dtype=np.float32)
    gate = b.add(ops.Activation("logistic"), real, quantization=None)
    product = b.add(ops.Eltwise("mul"), real, gate, quantization=None)
    return b.add(ops.Convert(), product, dtype=b.dtype, quantization=b.quantization())


def activations_and_adds_after_layers(b):
    """After each kind of layer, into a concat, and with a tensor between that is needed too."""
    x = b.input(2, 9, 10, 24)
    y = b.add(ops.Eltwise("add"), x, silu(b, b.conv(x, 24, (3, 3), pads=SAME)))
    y = b.add(ops.Activation("hard_swish"), b.conv(y, 24, (3, 3), pads=SAME, groups=24))
    y = b.add(ops.Eltwise("sub", ops.RELU), b.conv(y, 24, groups=2), x)
    part = b.add(ops.Activation("swish", 1.0), b.conv(y, 75), quantization=y.quantization)
    needed = b.conv(b.add(ops.Concat(3), y, part), 19)
    scaled = b.add(ops.Eltwise("mul"), silu(b, needed), b.constant(1))
    flat = b.add(ops.Dense(), needed, *b.parameters(150, 19))
    return scaled, b.add(ops.Activation("tanh"), flat)


def matmul(first, second, transposed=False):
    def build(b):
        op, wide = ops.MatMul(transposed), b.quantization(0.1 * first[-1] ** 0.5)
        return b.add(op, b.input(*first), b.input(*second), quantization=wide)

    return build


def attention(batch, tokens, heads, size, gain=1.0):
    """On views of one tensor. A large `gain` makes scores that float16 cannot hold."""

    def build(b):
        x, width = b.input(batch, tokens, 3 * heads * size), heads * size
        b.feed[-1] *= gain
        parts = [b.add(ops.Slice((0, 0, i * width), (batch, tokens, width)), x) for i in range(3)]
        return b.add(ops.Attention(heads, size**-0.5), *parts)

    return build


def masked_attention(b):
    inputs = b.input(2, 9, 3 * 5), b.input(2, 21, 3 * 5), b.input(2, 21, 3 * 18)
    causal = np.triu(np.full((1, 1, 9, 21), -np.inf, b.dtype), 1)
    masks = Tensor.of("mask", causal), b.input(2, 1, 1, 21), b.input(1, 3, 9, 21)
    return [b.add(ops.Attention(3, 0.4), *inputs, mask) for mask in masks]


def decoder_attention(b):
    """One query and two, against more keys than one running sum takes."""
    key, value = b.input(2, 1103, 2 * 21), b.input(2, 1103, 2 * 70)
    return [b.add(ops.Attention(2, 0.3), b.input(2, n, 2 * 21), key, value) for n in (1, 2)]


def layer_norm(*shape, gain=1.0, offset=0.0):
    def build(b):
        x = b.input(*shape)
        b.feed[-1] = b.feed[-1] * gain + offset
        return b.add(ops.LayerNorm(1e-6), x, b.constant(shape[-1]), b.constant(shape[-1]))

    return build


def reductions(*functions):
    def build(b):
        x = b.input(2, 5, 6, 19)
        every = (3,), (1,), (1, 2), (0, 2), (0, 1, 2, 3)
        return [b.add(ops.Reduce(function, axes), x) for function in functions for axes in every]

    return build


def resizes(b):
    x = b.input(2, 5, 7, 19)
    return [
        b.add(ops.Resize((10, 14)), x),
        b.add(ops.Resize((13, 4), coordinates="align_corners"), x),
        b.add(ops.Resize((3, 17), coordinates="asymmetric", coarse=True), x),
        b.add(ops.Resize((8, 5), "nearest", scales=(1.7, 0.8), nearest="round_prefer_floor"), x),
        b.add(ops.Resize((9, 9)), b.input(1, 4, 3, 1)),
    ]


def arg_maxima(b):
    x, ties = b.input(2, 37, 5, 21), b.plain(b.rng.integers(-2, 2, (7, 40)))
    found = [b.add(ops.ArgMax(axis, smallest=axis == 2), x) for axis in range(4)]
    return found + [b.add(ops.ArgMax(1, *flags), ties) for flags in np.ndindex(2, 2)]


def top_k(b):
    x, ties = b.input(2, 3, 301), b.plain(b.rng.integers(-2, 2, (3, 40)))
    row = b.add(ops.Slice((0, 0, 5), (2, 3, 17)), x)
    found = [b.add(ops.TopK(count), x) for count in (1, 20, 301)]
    return [*found, b.add(ops.TopK(17), row), b.add(ops.TopK(25), ties)]


def suppression(images, classes, count, most, overlap=0.3, least=-np.inf):
    """Corners in any order and scores that tie, all of few bits so that nothing rounds."""

    def build(b):
        boxes = b.plain(b.rng.integers(0, 12, (images, count, 4)), np.float32)
        scores = b.plain(b.rng.integers(-8, 8, (images, classes, count)) / 8, np.float32)
        return b.add(ops.Suppression(most, overlap, least), boxes, scores)

    return build


def prefixes(b):
    x = b.input(2, 12, 5)
    cuts = (ops.Prefix(1), 7), (ops.Prefix(1, 3), 2), (ops.Prefix(2), 1), (ops.Prefix(0), 2)
    return [composites.prefix(Steps(b.graph, "list"), x, b.plain([n]), op) for op, n in cuts]


def spectra(b):
    x = b.input(3, 2, 50)
    magnitude = b.add(ops.Magnitude(), x, b.input(50))
    return [magnitude, *(b.add(ops.Fourier(length), x) for length in (32, 50, 64))]


def grid_samples(b):
    x, grid = b.input(2, 5, 7, 9), b.input(2, 4, 3, 2)
    choices = ("linear", "zeros"), ("linear", "reflection", True), ("nearest", "border")
    return [b.add(ops.GridSample(*choice), x, grid) for choice in choices]


def gathers(b):
    x, wild = b.input(3, 6, 19), b.plain([[0, 2, -1], [-(2**31), 2**31 - 1, 7]])
    known = Tensor.of("indices", np.array([5, 5, 0, -2], np.int32))
    return [
        *(b.add(ops.Gather(axis), x, wild) for axis in range(3)),
        b.add(ops.Gather(1), x, known),
        b.add(ops.Gather(2), x, b.plain(4)),
        b.add(ops.Gather(), b.constant(9, 33), wild),
    ]


def composed_gathers(b):
    x = b.input(3, 6, 7)
    rows = b.plain(b.rng.integers(-9, 9, (3, 4, 2)))
    return [
        *(b.add(ops.GatherNd(batch_axes), x, rows) for batch_axes in (0, 1)),
        b.add(ops.GatherElements(1), x, rows),
        b.add(ops.Select(), x, b.input(6, 1, like=x), b.plain(b.rng.integers(0, 2, (3, 1, 7)))),
    ]


def border_pads(b):
    x, widths = b.input(1, 4, 5, 6), ((0, 0), (2, 5), (1, 0), (0, 3))
    return [b.add(ops.BorderPad(widths, mode), x) for mode in typing.get_args(ops.Border)]


def integer_arithmetic(b):
    edges = [-(2**31), -(2**24) - 1, -7, -2, -1, 0, 1, 3, 7, 2**24 + 1, 2**31 - 1]
    column, row = b.plain(np.array(edges)[:, None]), b.plain(edges)
    functions = typing.get_args(ops.IntegerArithmetic)
    return [b.add(ops.IntegerEltwise(function), column, row) for function in functions]


def integer_movement(b):
    x = b.plain(b.rng.integers(-(2**31), 2**31, (3, 4, 5)))
    turned = b.add(ops.Transpose((2, 0, 1)), b.add(ops.Concat(1), x, x))
    cut = b.add(ops.Slice((1, 0, 1), (2, 3, 3), (2, 1, 2)), turned)
    padded = b.add(ops.Pad(((0, 1), (0, 0), (2, 0)), -3), cut)
    return padded, b.add(ops.Gather(1), b.add(ops.Reshape((6, 10)), x), b.plain([9, 0]))


def comparisons(b):
    numbers = [-np.inf, -1.5, -0.0, 0.0, 2, np.nan]
    pairs = [
        (b.plain(np.array(numbers)[:, None], b.dtype), b.plain(numbers, b.dtype)),
        (b.plain([[2**24], [-3]]), b.plain([2**24 + 1, 2**24, -3])),
    ]
    return [b.add(ops.Compare(f), *pair) for f in typing.get_args(ops.Comparison) for pair in pairs]


def casts(b):
    real = b.plain([0.0, 0.9, 1.5, 100.7, 127], b.dtype)
    whole = b.plain([-70000, -129, -1, 0, 1, 200, 256])
    narrow = ("int8", "uint8", "bool", "int64")
    sources = [b.plain([-100, 0, 1, 77], np.int64), b.plain([0, 1, 255], np.uint8)]
    sources += [b.plain([-128, 0, 5], np.int8), b.plain([True, False, False], bool)]
    return [
        *(b.add(ops.Cast(to), x) for to in narrow for x in (real, whole)),
        *(b.add(ops.Cast(to), x) for to in ("int32", b.dtype.name) for x in sources),
        b.add(ops.Cast("int32"), b.plain([-2.7, -0.5, 3.9, 60000], b.dtype)),
        b.add(ops.Cast("float32"), whole),
    ]


def recurrent(op, states):
    def build(b):
        parameters = (*b.parameters(op.gates * 12, 7), *b.parameters(op.gates * 12, 12))
        return b.add(op, b.input(3, 2, 7), *parameters, *(b.input(2, 12) for _ in range(states)))

    return build


def dense_residual(b):
    x, results = b.input(2, 19, 40), []
    for rows in (x, b.input(1, 40)):
        results.append(b.add(ops.Dense(ops.RELU), rows, *b.parameters(40, 40), rows))
    return results


ANY_TYPE = {
    "pointwise": conv((2, 9, 11, 40), 52, activation=ops.RELU),
    "pointwise_strided": conv((1, 9, 10, 16), 32, stride=(2, 2)),
    "pointwise_deep": conv((1, 5, 5, 1100), 35),
    "conv_3x3": conv((2, 17, 19, 40), 44, (3, 3), pads=SAME, activation=ops.RELU6),
    "conv_3x3_large": conv((1, 40, 37, 32), 48, (3, 3), pads=(0, 1, 1, 0)),
    "conv_3x3_strided": conv((1, 12, 13, 16), 24, (3, 3), stride=(2, 2), pads=(0, 0, 1, 1)),
    "conv_1x7": conv((1, 9, 9, 24), 17, (1, 7), pads=(0, 3, 0, 3)),
    "conv_dilated": conv((1, 12, 11, 6), 3, (3, 2), dilation=(2, 3), pads=(2, 1, 0, 3)),
    "groups_of_4": conv((1, 9, 10, 32), 32, (3, 3), pads=SAME, groups=8, activation=ops.RELU),
    "groups_of_8": conv((2, 9, 8, 32), 32, (3, 3), pads=SAME, groups=4, stride=(2, 2)),
    "groups_of_16": conv((1, 14, 14, 64), 64, (3, 3), pads=SAME, groups=4),
    "groups_uneven": conv((1, 6, 6, 18), 21, groups=3),
    "depthwise": conv((2, 11, 12, 37), 37, (3, 3), pads=SAME, groups=37, activation=ops.RELU6),
    "depthwise_5x5": conv((1, 13, 13, 16), 16, (5, 5), stride=(2, 2), pads=(1, 1, 2, 2), groups=16),
    "depth_multiplier": conv((1, 7, 7, 5), 15, (3, 3), pads=SAME, groups=5),
    "transposed_2x2": transposed((1, 5, 6, 12), 3, (2, 2), stride=(2, 2)),
    "transposed_3x4": transposed((2, 4, 5, 6), 9, (3, 4), stride=(2, 3), pads=(1, 1, -1, 2)),
    "dense": dense((1, 300), 77, ops.RELU),
    "dense_rows": dense((2, 5, 33), 20),
    "first_layer": first_layer,
    "residual_block": residual_block,
    "inverted_residual": inverted_residual,
    "conv_then_pool": conv_then_pool,
    "max_pool": unary(ops.Pool("max", (3, 3), (2, 2), ceil=True), 2, 10, 12, 19),
    "average_pool": unary(ops.Pool("avg", (3, 3), (2, 2), SAME, ceil=True), 1, 8, 9, 12),
    "average_real_pixels": unary(ops.Pool("avg", (3, 2), (1, 1), SAME, False, True), 1, 6, 6, 9),
    "mean": mean,
    "eltwise": eltwise("add", "sub", "mul"),
    "activations": activations,
    "softmax": softmax(2, 1001),
    "softmax_short": softmax(3, 50, 5),
    "conversions": conversions,
    "branches": branches,
    "slices": slices,
    "concats": concats,
    "transpose": unary(ops.Transpose((2, 0, 3, 1)), 2, 3, 5, 7),
    "pad": unary(ops.Pad(((0, 0), (1, 2), (0, 1), (3, 0)), 0.5), 1, 4, 5, 6),
    "channel_shuffle": unary(ops.ChannelShuffle(4), 1, 5, 5, 28),
    "upsample": unary(ops.Upsample((2, 3)), 2, 3, 4, 10),
    "transposed_groups": transposed((1, 4, 5, 6), 9, (3, 3), stride=(2, 2), pads=SAME, groups=3),
    "transposed_dilated": transposed((1, 4, 3, 5), 5, (2, 3), stride=(1, 2), dilation=(2, 3)),
    "rarer_activations": rarer_activations,
    "matmul": matmul((2, 3, 13, 37), (2, 3, 37, 21)),
    "matmul_transposed": matmul((3, 1, 9, 16), (2, 50, 16), transposed=True),
    "extremes": reductions("max", "min"),
    "resizes": resizes,
    "arg_maxima": arg_maxima,
    "top_k": top_k,
    "gathers": gathers,
    "composed_gathers": composed_gathers,
    "border_pads": border_pads,
}
INTEGER_ONLY = {
    "groups_of_2": conv((1, 5, 19, 20), 20, (3, 3), pads=SAME, groups=10),
    "groups_of_3_to_12": conv((1, 5, 6, 9), 36, (2, 3), pads=(0, 2, 1, 0), groups=3),
    "groups_of_32": conv((1, 4, 9, 64), 64, (3, 3), pads=SAME, groups=2, rounding="single"),
    "depthwise_dilated": conv(
        (1, 9, 21, 24), 24, (3, 3), pads=(2,) * 4, dilation=(2, 2), groups=24
    ),
    "depthwise_7x7": conv((1, 8, 9, 70), 70, (7, 7), pads=(3,) * 4, groups=70),
    "depth_multiplier_2": conv((1, 6, 7, 9), 18, (3, 3), pads=SAME, groups=9),
    "pointwise_odd_rows": conv((1, 7, 7, 27), 47, rounding="single", activation=ops.RELU6),
    "factors_of_all_sizes": factors_of_all_sizes,
    "silu_in_floats": silu_in_floats,
    "activations_and_adds_after_layers": activations_and_adds_after_layers,
}
FLOAT_ONLY = {
    "conv_leaky": conv((1, 8, 8, 8), 20, (3, 3), activation=ops.Activation("leaky_relu", 0.1)),
    "conv_swish": conv((1, 8, 8, 8), 20, activation=ops.Activation("swish", 1.0)),
    # Where a core has half arithmetic, each of these three leaves it for float32 at some point.
    "dense_very_deep": dense((2, 4200), 19),
    "depthwise_9x9": conv((1, 3, 10, 11), 11, (9, 9), pads=(4,) * 4, groups=11),
    "residual_then_leaky": residual_then_leaky,
    "depthwise_hard_swish": conv(
        (1, 5, 6, 11), 11, (3, 3), groups=11, activation=ops.Activation("hard_swish")
    ),
    "affine": affine,
    "eltwise_float": eltwise("div", "max", "min"),
    "l2_pool": unary(ops.Pool("l2", (2, 2), (2, 2)), 1, 6, 6, 10),
    "lrn": unary(ops.Lrn(5, 0.3, 0.75, 1.0), 1, 4, 5, 21),
    "lrn_any_power": unary(ops.Lrn(3, 0.3, 0.6, 2.0), 2, 2, 2, 8),
    "yolo": unary(ops.Yolo(6), 1, 3, 3, 33),
    "attention": attention(2, 50, 3, 16),
    "attention_huge_scores": attention(1, 7, 2, 64, gain=200.0),
    "masked_attention": masked_attention,
    "decoder_attention": decoder_attention,
    "layer_norm": layer_norm(2, 7, 77),
    "layer_norm_far_from_zero": layer_norm(1, 3, 4, 40, gain=300.0, offset=9000.0),
    "sums": reductions("sum", "avg"),
    "lstm": recurrent(ops.Lstm(reverse=True, cell_clip=0.8), 2),
    "gru": recurrent(ops.Gru(), 1),
    "gru_reset_before": recurrent(ops.Gru(reset_after=False), 1),
    "dense_residual": dense_residual,
    "comparisons": comparisons,
    "casts": casts,
    "spectra": spectra,
    "prefixes": prefixes,
    "grid_samples": grid_samples,
}
DYNAMIC = {
    "rows": dynamic(ops.Dense(ops.Activation("gelu"), dynamic="row"), (2, 9, 77), 45, 77),
    "one_row": dynamic(ops.Dense(dynamic="row"), (1, 130), 70, 130, codes="uint8"),
    "whole_tensor": dynamic(ops.Dense(dynamic="tensor"), (300, 700), 20, 700, residual=True),
    "pixels": dynamic(ops.Conv(activation=ops.RELU, dynamic="row"), (1, 5, 6, 32), 24, 1, 1, 32),
    "images": dynamic(ops.Conv((2, 1), SAME, dynamic="image"), (3, 9, 8, 3), 17, 3, 3, 3),
    "padded_zero_points": dynamic(
        ops.Conv(pads=(2, 0, 1, 3), dilation=(2, 2), dynamic="tensor"),
        *((2, 6, 7, 16), 9, 3, 2, 16),
        codes="uint8",
    ),
    "depthwise": dynamic(ops.Conv(pads=SAME, groups=8, dynamic="image"), (2, 5, 6, 8), 8, 3, 3, 1),
    "transposed": dynamic(ops.ConvTranspose((2, 2), dynamic="image"), (1, 3, 4, 6), 5, 3, 3, 6),
}
INDEX_ONLY = {
    "suppression": suppression(2, 3, 70, 70),
    "suppression_of_the_best": suppression(1, 2, 37, 4, 0.51, 0.25),
    "integer_arithmetic": integer_arithmetic,
    "integer_movement": integer_movement,
}


def build(case, dtype, seed=0):
    """The graph and its inputs, for a function of a `Builder`."""
    builder = Builder(dtype, seed)
    return builder.finish(case(builder))
