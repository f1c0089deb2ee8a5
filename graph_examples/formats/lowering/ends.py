"""Gives a graph the inputs and outputs that an exported model has."""

from dataclasses import replace

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.passes.drop_dead import drop_dead
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn


def exportable(graph: Graph, format_name: str) -> Graph:
    """Optimise a graph, give it NHWC images at its ends, and cut off host-side detection."""
    graph = drop_dead(graph)
    opaque = {node.op.description for node in graph.nodes if isinstance(node.op, ops.Opaque)}
    if opaque:
        raise InputError(
            f"Layers that only cpu runs cannot be written as {format_name}, and the model has "
            f"some: {', '.join(sorted(opaque))}. Export it as ONNX instead."
        )
    graph = _without_detection(graph, format_name)
    graph.inputs = [_nhwc_input(graph, tensor) for tensor in graph.inputs]
    graph.outputs = [_nhwc_output(graph, tensor) for tensor in graph.outputs]
    return tidy(graph)


def tidy(graph: Graph) -> Graph:
    """Optimise, and drop the copies that cancelled transposes leave before the outputs."""
    graph = optimize(graph, residuals=False)
    producers = graph.producers()
    for place, output in enumerate(graph.outputs):
        node = producers.get(output)
        if node and isinstance(node.op, ops.Reshape):
            (source,) = node.inputs
            if source.shape == output.shape and source in producers and source not in graph.outputs:
                graph.outputs[place] = source
    return drop_dead(graph)


def _without_detection(graph: Graph, format_name: str) -> Graph:
    producers, cut = graph.producers(), graph.with_nodes(graph.nodes)
    cut.outputs = []
    for tensor in graph.outputs:
        node = producers.get(tensor)
        if node and isinstance(node.op, ops.DetectionOutput):
            warn(
                f"{format_name} has no operator like '{node.name}', so the model ends before it, "
                "with three outputs: box offsets, class scores and prior boxes."
            )
            cut.outputs += node.inputs
        else:
            cut.outputs.append(tensor)
    return cut


def _as_nhwc(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=tuple(tensor.shape[axis] for axis in TO_NHWC), layout="NHWC")


def _nhwc_input(graph: Graph, tensor: Tensor) -> Tensor:
    if tensor.layout != "NCHW":
        return tensor
    image = source = _as_nhwc(tensor)
    readers, front = graph.consumers().get(tensor, []), []
    if len(readers) == 1 and isinstance(readers[0].op, ops.Convert) and tensor not in graph.outputs:
        # Convert first, so that the new transpose meets the network's own and cancels it.
        graph.nodes.remove(readers[0])
        tensor = readers[0].output
        source = _as_nhwc(tensor)
        front.append(replace(readers[0], inputs=(image,), outputs=(source,)))
    name = graph.unique_name(f"{tensor.name}/nchw")
    graph.nodes[:0] = [*front, Node(name, ops.Transpose(TO_NCHW), (source,), (tensor,))]
    return image


def _nhwc_output(graph: Graph, tensor: Tensor) -> Tensor:
    if tensor.layout != "NCHW":
        return tensor
    return graph.add(ops.Transpose(TO_NHWC), tensor, name=f"{tensor.name}/nhwc", layout="NHWC")
