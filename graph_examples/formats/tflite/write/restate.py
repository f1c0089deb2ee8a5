"""Rules for the operators of which TFLite has only some forms."""

from dataclasses import replace

import numpy as np

from graph_examples.formats.lowering.retype import recoded
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.ops.gather import take
from graph_examples.graph.rewrite import Rule, Steps

_MAX_PRODUCT_RANK = 5
_ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_SAME_PLACE = 1e-4  # In pixels.


def bilinear_form(node: Node) -> ops.Coordinates | None:
    """Return the mode in which RESIZE_BILINEAR samples where a resize does, if there is one."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Resize)
    modes: tuple[ops.Coordinates, ...] = ("half_pixel", "asymmetric", "align_corners")
    for mode in modes if op.method == "linear" else ():
        theirs = ops.Resize(op.size, coordinates=mode, coarse=x.dtype == np.int8)
        gaps = (op.places(i, x.shape[1 + i]) - theirs.places(i, x.shape[1 + i]) for i in (0, 1))
        if all(np.abs(gap).max() <= _SAME_PLACE for gap in gaps):
            return mode
    return None


def _products(steps: Steps, node: Node) -> Tensor | None:
    """BATCH_MATMUL takes no uint8, and at most five axes."""
    if not isinstance(node.op, ops.MatMul):
        return None
    out = node.output
    if out.dtype == np.uint8:
        signed = (steps.like(recoded(x, np.int8), ops.Convert(), x) for x in node.inputs)
        y = steps.like(recoded(out, np.int8), node.op, *signed)
        return steps.like(out, ops.Convert(), y)
    if len(out.shape) > _MAX_PRODUCT_RANK and len({x.shape[:-2] for x in node.inputs}) == 1:
        flat = (steps.reshape(x, (-1, *x.shape[-2:])) for x in node.inputs)
        return steps.reshape(steps.like(out, node.op, *flat), out.shape)
    return None


def _last_extreme(steps: Steps, node: Node) -> Tensor | None:
    if not isinstance(node.op, ops.ArgMax) or not node.op.last:
        return None
    (x,), axis = node.inputs, node.op.axis
    backwards = take(steps, x, axis, np.arange(x.shape[axis])[::-1])
    end = Tensor.of(f"{node.name}/end", np.array(x.shape[axis] - 1, np.int32))
    return steps(ops.IntegerEltwise("sub"), end, steps(replace(node.op, last=False), backwards))


def _error_function(steps: Steps, node: Node) -> Tensor | None:
    """Spell erf, which TFLite lacks, by Abramowitz and Stegun's 7.1.26, good to 1.5e-7."""
    if getattr(node.op, "function", None) != "erf" or not node.output.is_float:
        return None
    (x,) = node.inputs
    distance = steps(ops.Activation("linear", 0.3275911, 1), steps(ops.Activation("abs"), x))
    series = steps(ops.Activation("reciprocal"), distance)
    series = steps.combine("mul", series, _ERF_TERMS[0])
    for term in _ERF_TERMS[1:]:
        series = steps.combine("div", steps.combine("add", series, term), distance)
    bell = steps(ops.Activation("exp"), steps.combine("mul", steps.combine("mul", x, -1), x))
    size = steps(ops.Activation("linear", -1, 1), steps.combine("mul", series, bell))
    return steps.combine("mul", size, steps(ops.Activation("sign"), x))


RULES: tuple[Rule, ...] = (_error_function, _products, _last_extreme)
