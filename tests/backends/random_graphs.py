"""Seeded graphs of random operators, for faults that only a combination of layers shows."""

import math
from contextlib import suppress

import numpy as np

from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError
from tests.backends.cases import Builder

MOST_ELEMENTS = 60_000
SIDES = (1, 2, 3, 5, 7, 8, 12, 13, 17, 24, 31)
# Rows of 256 floats get a wider pitch.
CHANNELS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 19, 32, 40, 64, 256)
CLAMPS = (ops.IDENTITY, ops.IDENTITY, ops.RELU, ops.RELU6)
# None of these magnifies an error much, so one tolerance serves a whole chain.
SMOOTH = ("leaky_relu", "linear", "logistic", "tanh", "elu", "swish", "hard_swish", "gelu", "abs")


class RandomGraph(Builder):
    """Each move adds a layer or a few to `x`. One that does not fit raises GraphError."""

    def grow(self, moves):
        first = self.input(self.pick(1, 1, 2, 3), *self.pair(*SIDES), self.pick(*CHANNELS[:-1]))
        self.tensors = [first]
        while len(self.tensors) <= moves:
            x = self.tensors[-1] if self.chance(0.7) else self.pick(*self.tensors)
            with suppress(GraphError):
                self.tensors.append(self.pick(*MOVES)(self, x))
        read = {t for node in self.graph.nodes for t in node.inputs}
        ends = [t for t in self.tensors[1:-1] if t not in read or self.chance(0.1)]
        return self.finish([*ends, self.tensors[-1]])

    def add(self, op, *inputs, **typed):
        y = super().add(op, *inputs, **typed)
        if y.size > MOST_ELEMENTS:
            raise GraphError(f"{self.graph.nodes.pop().name} is too large")
        return y

    def parameters(self, *shape):
        if math.prod(shape) > MOST_ELEMENTS:
            raise GraphError("too many weights")
        return super().parameters(*shape)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def pair(self, *choices):
        return self.pick(*choices), self.pick(*choices)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def below(self, limit):
        return int(self.rng.integers(limit))

    def image(self, x):
        if len(x.shape) == 4:
            return x
        shape = (1, 1, 1, 1, *x.shape)
        return self.add(ops.Reshape((math.prod(shape[:-3]), *shape[-3:])), x)

    def like(self, tensor, x):
        """`tensor`, in the quantisation of `x`."""
        if tensor.quantization == x.quantization:
            return tensor
        return self.add(ops.Convert(), tensor, quantization=x.quantization)

    def relative(self, x, fits):
        """An earlier tensor whose shape fits, which `x` itself always does."""
        return self.pick(x, *(t for t in self.tensors if fits(t.shape)))

    def any_conv(self, x):
        x = self.image(x)
        groups = self.pick(1, 1, x.shape[3], self.pick(*divisors(x.shape[3])))
        filters = self.pick(*CHANNELS) if groups == 1 else groups * self.pick(1, 1, 2, 3, 4, 8)
        return self.conv(
            x,
            filters,
            self.pick((1, 1), (3, 3), self.pair(1, 2, 3, 5, 7)),
            stride=self.pick((1, 1), (2, 2), self.pair(1, 2, 3, 9)),
            pads=self.pick((0,) * 4, (1,) * 4, self.pair(0, 1, 2, 4) + self.pair(0, 1, 2, 4)),
            dilation=self.pick((1, 1), (1, 1), self.pair(1, 2, 3)),
            groups=groups,
            activation=self.pick(*CLAMPS),
        )

    def same_conv(self, x):
        x = self.image(x)
        side, filters = self.pick(1, 3), self.pick(x.shape[3], *CHANNELS[4:])
        return self.conv(x, filters, (side, side), pads=(side // 2,) * 4)

    def block(self, x):
        x = self.image(x)
        wide, side = self.pick(*CHANNELS[:-1]), self.pick(3, 3, 5)
        y = self.conv(x, wide, activation=self.pick(*CLAMPS))
        y = self.conv(y, wide, (side, side), pads=(side // 2,) * 4, groups=self.pick(1, wide, wide))
        y = self.conv(y, x.shape[3], residual=self.pick(x, None))
        return self.pick(y, self.conv(y, wide, stride=(2, 2)))

    def transposed(self, x):
        x = self.image(x)
        op = ops.ConvTranspose(self.pair(1, 2, 3), self.pair(0, 1, 2) + self.pair(-2, 0, 1))
        shape = self.pick(*CHANNELS[:9]), *self.pair(1, 2, 3, 4), x.shape[3]
        return self.add(op, x, *self.parameters(*shape))

    def dense(self, x):
        if len(x.shape) != 2 and x.size < 4000 and self.chance(0.5):
            x = self.pick(x, self.transpose(x))
            rows = math.prod(x.shape[:1])
            x = self.add(ops.Reshape((rows, x.size // rows)), x)
        parameters = self.parameters(self.pick(*CHANNELS), *x.shape[-1:])
        return self.add(ops.Dense(self.pick(*CLAMPS)), x, *parameters)

    def pool(self, x):
        x = self.image(x)
        op = ops.Pool(
            self.pick("max", "max", "avg", "avg", "l2"),
            self.pick((1, 1), (2, 2), (3, 3), x.shape[1:3], self.pair(1, 2, 3, 5)),
            self.pick((1, 1), (2, 2), self.pair(1, 2, 3)),
            self.pick((0,) * 4, self.pair(0, 1, 2) + self.pair(0, 1, 2)),
            self.chance(0.3),
            self.chance(0.5),
        )
        return self.add(op, x, quantization=self.pick(None, None, self.quantization()))

    def eltwise(self, x):
        shape = [self.pick(size, size, 1) for size in x.shape[self.below(len(x.shape) + 1) :]]
        same = self.relative(x, lambda other: other == x.shape)
        make = self.pick(self.constant, self.input, None, None)
        operands = x, make(*shape) if make else same
        op = ops.Eltwise(self.pick("add", "add", "sub", "mul", "max"), self.pick(*CLAMPS))
        y = self.add(op, *operands[:: self.pick(1, -1)])
        return self.add(ops.Activation("tanh", 2, 0.5), y) if op.function == "mul" else y

    def activation(self, x):
        op = self.pick(*CLAMPS, *(ops.Activation(name, 0.8, -0.4) for name in SMOOTH))
        return self.add(op, x, quantization=self.pick(x.quantization, self.quantization()))

    def affine(self, x):
        scale, shift = (Tensor.of("k", self.values(x.shape[-1:])) for _ in range(2))
        return self.add(ops.Affine(self.pick(*CLAMPS)), x, scale, shift)

    def normalise(self, x):
        op = self.pick(ops.Softmax(0.5), ops.Lrn(3, 0.3), ops.Yolo(2))
        quantization = ops.Softmax().fixed_quantization(self.dtype) if self.integer else None
        return self.add(op, x, quantization=quantization)

    def concat(self, x):
        last = len(x.shape) - 1
        axis = self.pick(last, self.below(last + 1 or 1))

        def fits(shape):
            return len(shape) == last + 1 and np.array_equal(*np.delete([shape, x.shape], axis, 1))

        others = [self.relative(x, fits) for _ in range(self.below(4) if x.shape else 0)]
        parts = [x, *(self.like(tensor, x) for tensor in others)]
        return self.add(ops.Concat(axis), *parts[:: self.pick(1, -1)])

    def slice(self, x):
        axes = []
        for length in x.shape:
            start, step = self.below(length), self.pick(1, 1, 1, 2)
            cut = start, 1 + self.below(-(-(length - start) // step)), step
            axes.append(self.pick(cut, (0, length, 1), (0, length, 1)))
        return self.add(ops.Slice(*(tuple(axis[i] for axis in axes) for i in range(3))), x)

    def reshape(self, x):
        shape = []
        for _ in range(self.below(5)):
            shape.append(self.pick(*divisors(x.size // math.prod(shape))))
        rest = x.size // math.prod(shape)
        return self.add(ops.Reshape(self.pick(x.shape, (rest, *shape)) if x.size > 1 else ()), x)

    def transpose(self, x):
        return self.add(ops.Transpose(tuple(self.rng.permutation(len(x.shape)).tolist())), x)

    def pad(self, x):
        if self.chance(0.5):
            widths = (0, 0), self.pair(0, 1, 2), self.pair(0, 1, 2), (0, 0)
            return self.any_conv(self.add(ops.Pad(widths), self.image(x)))
        return self.add(ops.Pad(tuple(self.pair(0, 0, 1, 3) for _ in x.shape), 0.5), x)

    def shuffle(self, x):
        x = self.image(x)
        groups = self.pick(*divisors(x.shape[3]))
        return self.add(self.pick(ops.ChannelShuffle(groups), ops.Upsample(self.pair(1, 2, 3))), x)


def divisors(number):
    return [n for n in range(1, min(number, 256) + 1) if number % n == 0]


WEIGHTS = {
    "any_conv": 5, "same_conv": 3, "block": 2, "transposed": 1, "dense": 1, "pool": 3, "eltwise": 3,
    "activation": 2, "affine": 1, "normalise": 1, "concat": 4, "slice": 3, "reshape": 2,
    "transpose": 1, "pad": 1, "shuffle": 1,
}  # fmt: skip
MOVES = [getattr(RandomGraph, name) for name, weight in WEIGHTS.items() for _ in range(weight)]


def random_graph(seed, dtype, moves=10):
    """The graph and its inputs."""
    return RandomGraph(dtype, seed).grow(moves)
