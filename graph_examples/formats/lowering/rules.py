"""Rules that spell out what a format has no operator for."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache

from graph_examples.formats.lowering.steps import Rule, Steps
from graph_examples.graph import Constant, Node, Tensor, ops


def unfuse(kept: Callable[[ops.Activation], bool]) -> Rule:
    """Separate a fused residual, and a fused activation unless it is one of those `kept`."""

    def rule(steps: Steps, node: Node) -> Tensor | None:
        op = node.op
        if not isinstance(op, ops.FusesActivation):
            return None
        bare = replace(op, activation=ops.IDENTITY)
        if len(node.inputs) == 4:
            y = steps(bare, *node.inputs[:3])
            return steps(ops.Eltwise("add", op.activation), y, node.inputs[3])
        if op == bare or kept(op.activation):
            return None
        return steps(op.activation, steps.like(node.output, bare, *node.inputs))

    return rule


def spell_layers(steps: Steps, node: Node) -> Tensor | None:
    x = node.inputs[0]
    match node.op:
        case ops.Affine(activation):
            scale, shift = (Tensor.of(t.name, t.data.astype(x.dtype)) for t in node.inputs[1:])
            return steps(ops.Eltwise("add", activation), steps.combine("mul", x, scale), shift)
        case ops.Yolo() as head:
            is_size = head.is_size(x.shape[-1])
            squashed = steps.combine("mul", steps(ops.Activation("logistic"), x), ~is_size)
            return steps.combine("add", squashed, steps.combine("mul", x, is_size))
        case ops.ChannelShuffle(groups):
            rows = steps(ops.Reshape((x.size // x.shape[-1], groups, x.shape[-1] // groups)), x)
            return steps(ops.Reshape(x.shape), steps(ops.Transpose((0, 2, 1)), rows))
        case ops.Pool(function="l2"):
            squares = steps(replace(node.op, function="avg"), steps.combine("mul", x, x))
            return steps(ops.Activation("sqrt"), squares)
    return None


def spell_activations(native: Collection[ops.Function]) -> Rule:
    """Leave of the float functions only clamps, `native` ones and those with no other form."""

    def rule(steps: Steps, node: Node) -> Tensor | None:
        op, x = node.op, node.inputs[0]
        if not isinstance(op, ops.Activation) or not x.is_float or op.function in native:
            return None

        def times(factor: float, value: Tensor) -> Tensor:
            return value if factor == 1 else steps.combine("mul", value, factor)

        match op.function:
            case "identity":
                return steps(ops.Reshape(x.shape), x)
            case "linear":
                return steps.combine("add", times(op.a, x), op.b)
            case "tanh" if (op.a, op.b) != (1, 1):
                return times(op.a, steps(ops.Activation("tanh", 1, 1), times(op.b, x)))
            case "swish":
                return steps.combine("mul", x, steps(ops.Activation("logistic"), times(op.a, x)))
            case "square":
                return steps.combine("mul", x, x)
            case "hard_swish":
                ramp = steps(ops.Activation("linear", 1 / 6, 0.5), x)
                return steps.combine("mul", x, steps(ops.Activation("clamp", 1, 0), ramp))
            case "leaky_relu" | "elu":
                below = steps.combine("min", x, 0)
                if op.function == "elu":
                    below = steps.combine("sub", steps(ops.Activation("exp"), below), 1)
                return steps.combine("add", steps(ops.RELU, x), times(op.a, below))
        return None

    return rule


def through_floats(steps: Steps, node: Node) -> Tensor:
    """Dequantise, compute and quantise, for an integer layer that a format cannot state."""
    op = replace(node.op, points=()) if isinstance(node.op, ops.Activation) else node.op
    return steps.like(node.output, ops.Convert(), steps(op, *map(steps.real, node.inputs)))


def is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and 1 < node.op.groups == node.inputs[0].shape[3]


def split_groups(steps: Steps, node: Node) -> Tensor | None:
    """One convolution for each group, unless the layer is depthwise."""
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups == 1 or is_depthwise(node):
        return None
    x, weights, bias = node.inputs
    width, filters = weights.shape[3], weights.shape[0] // op.groups
    # The parts share one load, since folded weights are computed again on each.
    whole = [(tensor, _loaded_once(tensor.data)) for tensor in (weights, bias)]
    parts = [
        steps.like(
            node.output,
            replace(op, groups=1),
            steps.cut(x, 3, group * width, width),
            *(_rows(tensor, data, group * filters, filters) for tensor, data in whole),
        )
        for group in range(op.groups)
    ]
    return steps(ops.Concat(3), *parts)


def _loaded_once(constant: Constant) -> Constant:
    return replace(constant, load=cache(constant.load))


def _rows(tensor: Tensor, data: Constant, start: int, count: int) -> Tensor:
    rows, quantization = slice(start, start + count), tensor.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(quantization, scales=quantization.scales[rows])
    part = Constant.derive(str(rows), lambda v: v[rows], data, shape=(count, *data.shape[1:]))
    return Tensor.of(f"{tensor.name}/{start}", part, quantization)
