"""Decides which layers of a narrowed graph stay in float32."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.quantize.lowering import pieces_by_layer
from graph_examples.quantize.masks_and_floors import mask_nodes, norm_nodes
from graph_examples.support.errors import InputError, NotApplicableError

_STEEP = ("log", "reciprocal", "rsqrt", "pow", "floor", "ceil", "round", "sign", "sin", "cos")
_FUNCTIONS = ("add", "sub", "mul", "div", "logistic", "swish", "tanh", "square", "sqrt", "exp")


def named_nodes(stored: Graph, lowered: Graph, names: Sequence[str]) -> set[Node]:
    """Find the nodes of `lowered` that these layer names, patterns or operator kinds stand for.

    A layer's name stands for all the steps that it became, and so does the name of a layer that
    was fused into it.
    """
    if not names:
        return set()
    layers, originals = pieces_by_layer(lowered), {node.name: node for node in stored.nodes}
    known = dict.fromkeys([*originals, *(node.name for node in lowered.nodes)])
    chosen: set[Node] = set()
    for name in names:
        kind = name.lower()
        owner, _, step = name.rpartition("/")
        if name in known:
            wanted = {name}
        elif owner in known and step.rstrip("_0123456789") in ops.KINDS:
            wanted = {owner}  # A step that equalising adds, which a report may have named.
        elif kind in ops.KINDS or kind in _FUNCTIONS:
            wanted = {n for n in layers if n in originals and _is_of_kind(originals[n], kind)}
            wanted |= {n.name for n in stored.nodes if n.op.kind == kind and not n.op.primitive}
            chosen.update(node for node in lowered.nodes if _is_of_kind(node, kind))
        elif not (wanted := {other for other in known if fnmatchcase(other, name)}):
            raise _unknown(name, known, stored)
        steps = tuple(f"{layer}/" for layer in wanted)
        wanted |= {other for other in known if other not in originals and other.startswith(steps)}
        chosen.update(node for node in lowered.nodes if node.name in wanted)
        for layer, pieces in layers.items():
            if layer in wanted or any(wanted.intersection(piece.fused) for piece in pieces):
                chosen.update(pieces)
    return chosen


def unfit_for_codes(graph: Graph) -> set[Node]:
    """Find the nodes that have no 8-bit form, or whose results 256 even steps would ruin.

    Among these are the sums that run from one norm to the next: a few of their channels grow
    hundreds of times larger than the rest.
    """
    norms = norm_nodes(graph) | {n for n in graph.nodes if isinstance(n.op, ops.LayerNorm)}
    normalised = {tensor for node in norms for tensor in node.inputs}
    masks = [mask for node in graph.nodes if (mask := node.operands.get("mask"))]
    nodes = norms | mask_nodes(graph, masks)
    for node in graph.nodes:
        steep = isinstance(node.op, ops.Activation) and node.op.function in _STEEP
        carries = node.op == ops.Eltwise("add") and node.output in normalised
        if steep or carries or not (node.op.has_integer_form and node.output.is_float):
            nodes.add(node)
    return nodes


def with_movements(graph: Graph, float_nodes: Collection[Node]) -> set[Node]:
    """Add the nodes that only move what `float_nodes` have made."""
    return _spread(graph, float_nodes, ())


def float_region(graph: Graph, float_nodes: Collection[Node]) -> set[Node]:
    """Add the nodes that only move float values: from `float_nodes`, or from an input to them."""
    consumers = graph.consumers()
    leading: set[Node] = set()
    for node in reversed(graph.nodes):
        wanted = any(r in float_nodes or r in leading for r in consumers.get(node.output, ()))
        if wanted and isinstance(node.op, ops.Movement):
            leading.add(node)
    return _spread(graph, float_nodes, leading)


def _spread(graph: Graph, float_nodes: Collection[Node], leading: Collection[Node]) -> set[Node]:
    nodes, made = set(float_nodes), set[Tensor]()
    given = {*graph.inputs, *graph.constants()}
    for node in graph.nodes:
        values = (tensor for tensor in node.inputs if not tensor.is_index)
        at_hand = (t in made or (t in given and node in leading) for t in values)
        if isinstance(node.op, ops.Movement) and all(at_hand):
            nodes.add(node)
        if node in nodes:
            made.update(node.outputs)
    return nodes


def float_layers(narrowed: Graph) -> list[str]:
    """List the layers that compute in float32, leaving out those that convert or move values."""
    return [
        node.name
        for node in narrowed.nodes
        if is_wide(node) and not isinstance(node.op, ops.Convert | ops.Movement)
    ]


def is_wide(node: Node) -> bool:
    """Test for a node that computes in float32. A dynamic layer only takes and gives that."""
    return node.output.dtype == "float32" and not ops.dynamic_span(node.op)


def _is_of_kind(node: Node, kind: str) -> bool:
    return kind in (node.op.kind, getattr(node.op, "function", None))


def _unknown(name: str, known: Iterable[str], stored: Graph) -> InputError:
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), 1)
    kinds = ", ".join(sorted({node.op.kind for node in stored.nodes}))
    return NotApplicableError(
        f"No layer or operator kind is called '{name}', so it cannot stay in float. "
        + (f"Did you mean {close[0]}? " if close else "")
        + f"Give a layer's name as the profile shows it, or one of: {kinds}."
    )
