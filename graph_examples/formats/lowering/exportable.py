"""Gives a graph the inputs and outputs that an exported model has."""

from dataclasses import replace

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.lengths import output_lengths
from graph_examples.graph.passes import optimize
from graph_examples.graph.passes.dynamic_layers import without_dynamic
from graph_examples.graph.rewrite import (
    Rewriter,
    Steps,
    drop_dead,
    replace_inputs,
    replace_outputs,
    rewrite,
)
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn


def exportable(graph: Graph, format_name: str) -> Graph:
    """Optimise a graph, make it take and give NHWC images, and cut off host-side detection."""
    graph = drop_dead(graph)
    opaque = {node.op.description for node in graph.nodes if isinstance(node.op, ops.Opaque)}
    if opaque:
        raise InputError(
            f"Layers that only cpu runs cannot be written as {format_name}, and the model has "
            f"some: {', '.join(sorted(opaque))}. Export it as ONNX instead."
        )
    if trimmed := next(iter(output_lengths(graph)), None):
        raise InputError(
            f"The length of '{trimmed.name}' depends on the data, so it cannot be written as "
            f"{format_name}. Export it as ONNX instead."
        )
    return tidy(_with_nhwc_images(_without_detection(graph, format_name)))


def in_floats(graph: Graph, format_name: str) -> Graph:
    """Make float layers of the dynamic ones, for a format that cannot choose scales as it runs."""
    if not any(ops.dynamic_span(node.op) for node in graph.nodes):
        return graph
    warn(
        f"{format_name} cannot quantise as it runs, so the dynamic layers are written in float. "
        "Export to TFLite or ONNX to keep them in 8 bits."
    )
    return replace(without_dynamic(graph), metadata=graph.metadata)


def tidy(graph: Graph) -> Graph:
    """Optimise, and drop the copies that cancelled transposes leave before the outputs."""
    graph = optimize(graph, residuals=False)
    producers, given = graph.producers(), set(graph.outputs)

    def uncopied(steps: Steps, output: Tensor) -> Tensor | None:
        node = producers.get(output)
        if node and isinstance(node.op, ops.Reshape):
            (source,) = node.inputs
            if source.shape == output.shape and source in producers and source not in given:
                given.add(source)
                return source
        return None

    return drop_dead(replace_outputs(graph, uncopied))


def _without_detection(graph: Graph, format_name: str) -> Graph:
    producers = graph.producers()

    def cut(steps: Steps, output: Tensor) -> tuple[Tensor, ...] | None:
        node = producers.get(output)
        if node is None or not isinstance(node.op, ops.DetectionOutput):
            return None
        warn(
            f"{format_name} has no operator like '{node.name}', so the model ends before it, "
            "with three outputs: box offsets, class scores and prior boxes."
        )
        return node.inputs

    return replace_outputs(graph, cut)


def _with_nhwc_images(graph: Graph) -> Graph:
    planar = {tensor for tensor in graph.inputs if tensor.layout == "NCHW"}

    def take(steps: Steps, old: Tensor) -> Tensor | None:
        if old not in planar:
            return None
        return steps.make(old, ops.Transpose(TO_NCHW), steps.input(_as_nhwc(old)), label="nchw")

    def convert_first(steps: Rewriter, node: Node) -> Node | None:
        """Let the new transpose meet the network's own, which it then cancels."""
        converts_input = isinstance(node.op, ops.Convert) and node.inputs[0] in planar
        for transpose in steps.feeders(node) if converts_input else ():
            steps.absorb(transpose)
            converted = _as_nhwc(node.output)
            steps.insert(replace(node, inputs=transpose.inputs, outputs=(converted,)))
            return replace(transpose, inputs=(converted,), outputs=node.outputs)
        return None

    def give(steps: Steps, old: Tensor) -> Tensor | None:
        if old.layout != "NCHW":
            return None
        return steps(ops.Transpose(TO_NHWC), old, label="nhwc", layout="NHWC")

    return replace_outputs(rewrite(replace_inputs(graph, take), [convert_first]), give)


def _as_nhwc(tensor: Tensor) -> Tensor:
    return replace(tensor, shape=tuple(tensor.shape[axis] for axis in TO_NHWC), layout="NHWC")
