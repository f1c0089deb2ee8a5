"""Checks that a graph is sound, and that a pass has left it so."""

from collections.abc import Callable, Container
from functools import wraps
from typing import Concatenate, ParamSpec

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.support.errors import GraphError

Arguments = ParamSpec("Arguments")


def verify(graph: Graph, trusted: Container[Node] = ()) -> None:
    """Raise GraphError for a fault in the graph's order, names, shapes or types.

    The shapes and types of `trusted` nodes are not checked again. No constant is loaded.
    """
    made, names = set(graph.inputs), set()
    for node in graph.nodes:
        for tensor in node.inputs:
            if tensor not in made and tensor.constant is None:
                raise GraphError(f"Layer '{node.name}' reads '{tensor.name}' before it is made.")
        if node.name in names:
            raise GraphError(f"Two layers are named '{node.name}'.")
        if not made.isdisjoint(node.outputs):
            raise GraphError(f"Layer '{node.name}' writes a tensor that is already made.")
        names.add(node.name)
        made.update(node.outputs)
        if node not in trusted and not isinstance(node.op, ops.Opaque):
            _check_contract(node)
    for tensor in graph.outputs:
        if tensor not in made and tensor.constant is None:
            raise GraphError(f"Nothing makes the output '{tensor.name}'.")


def _check_contract(node: Node) -> None:
    try:
        node.op.operands_of(len(node.inputs))
        shape = node.op.shape(*(tensor.shape for tensor in node.inputs))
        if shape != node.output.shape:
            raise GraphError(f"it gives shape {shape}, not {node.output.shape}")
        node.op.check_types(node.inputs, node.output)
    except (ValueError, IndexError) as error:
        cause = str(error).rstrip(".")
        raise GraphError(f"Layer '{node.name}' ({node.op.kind}) is wrong: {cause}.") from error


def graph_pass(
    run: Callable[Concatenate[Graph, Arguments], Graph],
) -> Callable[Concatenate[Graph, Arguments], Graph]:
    """Mark a function as a pass: what it changes is verified, and a fault names it."""

    @wraps(run)
    def verified(graph: Graph, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Graph:
        result = run(graph, *args, **kwargs)
        if result.nodes != graph.nodes or result.outputs != graph.outputs:
            try:
                verify(result, trusted=set(graph.nodes))
            except GraphError as error:
                verify(graph)  # The pass is not to blame for a fault that it was given.
                raise GraphError(f"The pass {run.__name__} broke the graph. {error}") from error
        return result

    return verified
