"""Finds masks, norms and floors: the layers whose values span more than a narrow type can hold.

Exporters spell each in many ways, so they are known by where their values come from and go to.
"""

from collections.abc import Collection

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.quantize.topology import scales_channels, sums_channels, upstream

# A constant beyond these, on its way to a softmax, stands for "never": BERT's is -10000, and
# Swin's -100. One beyond the third stands for infinity wherever it goes.
_FILLER_BELOW, _FILLER_ABOVE, _AS_INFINITY = -100.0, 1e4, 1e8
_ROOTS = ("sqrt", "rsqrt", "reciprocal", "log")
_LINEAR = ("identity", "relu", "clamp", "linear", "abs")


def find_masked(graph: Graph, spared: Collection[Tensor]) -> set[Tensor]:
    """Find the tensors that hold a mask's filler among their values, but for the `spared` ones."""
    sizes: dict[Tensor, float] = {}  # Of the largest filler in each.
    for node in graph.nodes:
        if isinstance(node.op, ops.MatMul | ops.LayerNorm | ops.Opaque):
            continue
        terms = node.inputs[2:] if sums_channels(node) else node.inputs  # A bias may mask too.
        for tensor in terms:
            if tensor.constant and tensor.is_float and (size := _filler_size(tensor.values())):
                sizes[tensor] = size
        carried = max(_filler_size(_numbers_of(node.op)), *(sizes.get(t, 0) for t in terms), 0)
        if carried and node.output.is_float and not _drops_fillers(node):
            sizes[node.output] = carried
    scores = [
        node.inputs[-1]
        for node in graph.nodes
        if isinstance(node.op, ops.Softmax | ops.Attention) and node.inputs[-1] in sizes
    ]
    makers = upstream(graph, scores, lambda node: node.output in sizes)
    masked = {*scores, *(t for node in makers for t in node.inputs if t in sizes)}
    return masked | {t for t, size in sizes.items() if size >= _AS_INFINITY and t not in spared}


def mask_nodes(graph: Graph, masked: Collection[Tensor]) -> set[Node]:
    """Find the layers that make a mask, apply it, and use the shares of a masked softmax.

    Those that make it must be exact: one step of error, times the filler, would mask everything.
    """
    nodes = upstream(graph, masked, lambda node: not sums_channels(node))
    shares = set[Tensor]()
    for node in graph.nodes:
        if any(tensor in masked for tensor in node.inputs):
            nodes.add(node)
            if isinstance(node.op, ops.Softmax):
                shares.add(node.output)
        elif not shares.isdisjoint(node.inputs) and isinstance(node.op, ops.Movement | ops.MatMul):
            nodes.add(node)
            if isinstance(node.op, ops.Movement):
                shares.add(node.output)
    return nodes


def norm_nodes(graph: Graph) -> set[Node]:
    """Find the layers from a square or a floor to the root, logarithm or division that it feeds.

    A square of 256 overflows F16, and a floor of 1e-8 is zero there. A reciprocal's result is as
    wide, so the layers that apply it are included. So are those of `_place_nodes`.
    """
    squares, producers = _squares(graph), graph.producers()
    nodes, factors = _place_nodes(graph), set[Tensor]()
    for node in graph.nodes:
        operands = _variables(node)
        if not factors.isdisjoint(operands) and _is_elementwise(node):
            nodes.add(node)
            if len(operands) == 1:
                factors.add(node.output)
        if not (roots := _root_operands(node)):
            continue
        path = upstream(graph, roots, lambda n: n.output in squares and not _is_square(n))
        read = [*roots, *(tensor for step in path for tensor in step.inputs)]
        path |= {producers[tensor] for tensor in read if tensor in squares}
        if any(isinstance(n.op, ops.Eltwise) and n.op.function == "sub" for n in (node, *path)):
            # E[x²] − E[x]² cancels, so the mean must be as exact as its square.
            squared = [step.inputs[0] for step in path if _is_square(step)]
            path |= upstream(graph, squared, _is_step_of_sum)
        path |= _floor_steps(node, roots[0], producers)
        if path:
            nodes |= path | {node}
            if _function(node) != "log" and len(operands) == 1:
                factors.add(node.output)
    return nodes


def _place_nodes(graph: Graph) -> set[Node]:
    """Find the operators that need float32, and the layers that work out places for them.

    A grid needs fractions of a pixel, and boxes are moved far apart by class before suppression.
    The score of a list's empty row is −∞, which a narrow type would make finite.
    A sum that becomes an integer is a count, and F16 counts only to 2,048.
    """
    nodes = {node for node in graph.nodes if node.op.needs_float32}
    names = "grid", "boxes", "scores"
    places = [x for node in nodes for name in names if (x := node.operands.get(name))]
    casts = (node for node in graph.nodes if isinstance(node.op, ops.Cast))
    counts = [node.inputs[0] for node in casts if node.inputs[0].is_float and node.output.is_index]
    nodes |= upstream(graph, counts, _is_step_of_sum)
    return nodes | upstream(graph, places, lambda node: not node.flops)


def is_filler(values: Array) -> Array:
    """Mark the values of a masked tensor that its mask has set."""
    return np.asarray((values <= _FILLER_BELOW) | (values >= _FILLER_ABOVE))


def _filler_size(values: Array | list[float]) -> float:
    array = np.asarray(values)
    return float(np.abs(array[is_filler(array)]).max(initial=0))


def _numbers_of(op: ops.Op) -> list[float]:
    """List the constants that an operator holds itself, and that can end up in its result."""
    if isinstance(op, ops.Pad):
        return [op.value]
    if isinstance(op, ops.Activation) and op.function == "log":
        return [_FILLER_BELOW]  # Of a mask's zeros. Only a softmax shows that they were one.
    return [op.a, op.b] if isinstance(op, ops.Activation) and op.function == "linear" else []


def _drops_fillers(node: Node) -> bool:
    takes_largest = isinstance(node.op, ops.Pool) and node.op.function == "max"
    squashes = _function(node) in ("exp", "logistic", "tanh")
    return takes_largest or squashes or isinstance(node.op, ops.Softmax | ops.Attention)


def _activation(node: Node) -> ops.Activation:
    """Give the function that a node ends in."""
    op = node.op.activation if isinstance(node.op, ops.FusesActivation) else node.op
    return op if isinstance(op, ops.Activation) else ops.IDENTITY


def _function(node: Node) -> str:
    return _activation(node).function


def _variables(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor.is_float and not tensor.constant]


def _is_elementwise(node: Node) -> bool:
    kinds = ops.Eltwise | ops.Affine | ops.Activation | ops.Movement
    return isinstance(node.op, kinds) or scales_channels(node)


def _is_square(node: Node) -> bool:
    last = _activation(node)
    if last.function == "square" or (last.function == "pow" and last.a > 1):
        return True
    multiplies = isinstance(node.op, ops.Eltwise) and node.op.function == "mul"
    return multiplies and node.inputs[0] is node.inputs[1]


def _is_step_of_sum(node: Node) -> bool:
    is_linear = _function(node) in _LINEAR and len(_variables(node)) == 1
    return is_linear and (_is_elementwise(node) or isinstance(node.op, ops.Pool | ops.Reduce))


def _squares(graph: Graph) -> set[Tensor]:
    """Find the tensors that hold squares, or sums and means of nothing else."""
    squares = set[Tensor]()
    for node in graph.nodes:
        sums = _is_elementwise(node) or isinstance(node.op, ops.Pool | ops.Weighted)
        operands = _variables(node)
        passes_on = sums and operands and squares.issuperset(operands)
        if _is_square(node) or (passes_on and _function(node) in _LINEAR):
            squares.add(node.output)
    return squares


def _root_operands(node: Node) -> list[Tensor]:
    """List what a node takes a root, logarithm or reciprocal of, or divides by."""
    last = _activation(node)
    if last.function in _ROOTS or (last.function == "pow" and last.a < 1):
        return _variables(node)
    divides = isinstance(node.op, ops.Eltwise) and node.op.function == "div"
    return [node.inputs[1]] if divides and not node.inputs[1].constant else []


def _floor_steps(root: Node, operand: Tensor, producers: dict[Tensor, Node]) -> set[Node]:
    """Find the nodes from the floor that keeps `operand` from zero, if it has one, to `root`."""
    steps, node = {root}, root
    while not _sets_floor(node):
        maker = producers.get(operand)
        if maker is None or not (_sets_floor(maker) or isinstance(maker.op, ops.Movement)):
            return set()
        node, operand = maker, maker.inputs[0]
        steps.add(node)
    return steps


def _sets_floor(node: Node) -> bool:
    last = _activation(node)
    if last.function in ("clamp", "linear") and last.b > 0:
        return True
    shifts = isinstance(node.op, ops.Eltwise) and node.op.function in ("add", "max")
    scales = isinstance(node.op, ops.Affine) or scales_channels(node)
    return scales or (shifts and len(_variables(node)) == 1)
