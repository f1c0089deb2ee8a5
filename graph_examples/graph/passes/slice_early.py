"""Spares a transformer's last layers the tokens that are then dropped.

A classifier reads only its class token, and a decoder only its last. Layers that treat each row
alone then take that slice of their inputs, as far back as the last attention's queries.
"""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.tensor import Shape, Tensor
from graph_examples.graph.verify import graph_pass

_Rows = tuple[tuple[int, ...], Shape]  # The starts and sizes along all axes but the last.


@graph_pass
def slice_early(graph: Graph) -> Graph:
    """Move a slice of rows up through the layers whose readers all want just those rows."""
    wanted: dict[Tensor, _Rows | None] = dict.fromkeys(graph.outputs)
    narrowed: dict[str, tuple[_Rows, list[int]]] = {}
    for node in reversed(graph.nodes):
        if rows := _rows_taken(node):
            places = [0]
        elif (rows := wanted.get(node.output)) and (places := _row_operands(node)):
            narrowed[node.name] = rows, places
        else:
            places = []
        for place, x in enumerate(node.inputs):
            own = rows if place in places else None
            wanted[x] = own if wanted.get(x, own) == own else None
    smaller = set[Tensor]()

    def rule(steps: Steps, node: Node) -> Node | None:
        if isinstance(node.op, ops.Slice) and node.inputs[0] in smaller:
            return replace(node, op=ops.Reshape(node.output.shape))
        if node.name not in narrowed:
            return None
        ((starts, sizes), places), inputs = narrowed[node.name], list(node.inputs)
        for place in places:
            if (x := inputs[place]) not in smaller:
                inputs[place] = steps(ops.Slice((*starts, 0), (*sizes, x.shape[-1])), x)
        smaller.add(small := replace(node.output, shape=(*sizes, node.output.shape[-1])))
        # A layer's name stands for the same tensor on every target, and in stored runs.
        name, fused = graph.unique_name(f"{node.name}/sliced"), (node.name, *node.fused)
        return replace(node, name=name, inputs=tuple(inputs), outputs=(small,), fused=fused)

    return rewrite(graph, [rule], once=True) if narrowed else graph.with_nodes(graph.nodes)


def _rows_taken(node: Node) -> _Rows | None:
    """The rows of a slice that takes some of the tokens of (batch, tokens, channels)."""
    op = node.op
    if not isinstance(op, ops.Slice) or op.steps != (1, 1, 1):
        return None
    batch, tokens, channels = node.inputs[0].shape
    takes_tokens = op.sizes[::2] == (batch, channels) and op.sizes[1] < tokens
    return (op.starts[:-1], op.sizes[:-1]) if takes_tokens else None


def _row_operands(node: Node) -> list[int]:
    """The inputs that give each row of the output its own row. The others serve all rows alike."""
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.Dense) and op.dynamic in (None, "row"):
        places = [0, 3] if node.residual else [0]
    elif isinstance(op, ops.LayerNorm | ops.Affine | ops.Activation):
        places = [0]
    elif isinstance(op, ops.Attention):
        places = [0] if all(mask.shape[2] == 1 for mask in inputs[3:]) else []
    elif isinstance(op, ops.Eltwise):
        places = [0, 1] if inputs[0].shape == inputs[1].shape else []
    else:
        places = []
    return [] if any(inputs[place].constant for place in places) else places
