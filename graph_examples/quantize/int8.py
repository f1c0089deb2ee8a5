"""Post-training quantisation to 8 bits."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.calibration import FLAT_SCORE, Calibration, calibrate
from graph_examples.quantize.equalization import apply_gains
from graph_examples.quantize.gates import split_gates
from graph_examples.quantize.io_types import with_io_type
from graph_examples.quantize.lowering import lower, rejoin
from graph_examples.quantize.masks_and_floors import mask_nodes
from graph_examples.quantize.mixed_ranges import protected_nodes
from graph_examples.quantize.observation import Samples
from graph_examples.quantize.precision import (
    float_region,
    named_nodes,
    unfit_for_codes,
    with_movements,
)
from graph_examples.quantize.ranges import only_selects, share_ranges, sharing_groups, step_of
from graph_examples.quantize.retyping import ElementType, Retyper, require_float
from graph_examples.quantize.topology import upstream
from graph_examples.quantize.weights import filter_scales, quantize_parameters
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name
from graph_examples.zoo.sources import abridged


def to_int8(
    graph: Graph,
    samples: Samples,
    *,
    signed: bool,
    keep_float: Sequence[str] = (),
    widened: Collection[str] = (),
    io_type: DTypeLike | None = None,
) -> Graph:
    """Give the network int8 weights, and int8 or uint8 activations.

    Each sample holds one array for each of the graph's inputs. `keep_float` names the layers and
    operator kinds that stay float32, and `widened` single nodes of the lowered graph that do.
    `io_type` is the type of all inputs and outputs. Without it, inputs keep their types, and
    outputs are 8-bit unless a float layer makes them, or if one scale would lose a part of them.
    """
    stored = graph
    graph, calibration = equalized(stored, samples)
    named = _named(stored, graph, keep_float) | set(widened)
    required = {n for n in graph.nodes if n.name in named} | unfit_for_codes(graph)
    flat = {node for node in graph.nodes if node.output in calibration.flat_scores}
    protected, mixed = protected_nodes(graph, calibration.mixed, calibration.gridded)
    protected |= mask_nodes(graph, calibration.masked) - required
    floats = float_region(graph, required | flat | protected)
    integers = [node for node in graph.nodes if node not in floats]
    dtype = np.dtype(np.int8 if signed else np.uint8)
    types = _element_types(graph, integers, calibration, dtype)

    coded_io = io_type is not None and np.dtype(io_type).kind != "f"
    coded = set(graph.outputs) if coded_io else set()
    if io_type is None:
        optional = floats - with_movements(graph, required | flat)
        # A sample with a high score would leave the flat ones no steps, so then they stay float.
        fine = {n for n in flat - required if calibration.flat_scores[n.output] < FLAT_SCORE}
        coded = {node.output for node in optional | fine} - mixed
    _announce(graph, floats - float_region(graph, required | flat), calibration, mixed, coded_io)

    converted = {*coded, *(graph.inputs if coded_io else ())}
    narrowed = quantize_layers(graph, floats, types, calibration, converted)
    if io_type is not None:
        narrowed = with_io_type(narrowed, np.dtype(io_type))
    return rejoin(narrowed) if named or protected else narrowed


def equalized(graph: Graph, samples: Samples) -> tuple[Graph, Calibration]:
    """Make the float graph that the 8-bit one follows node for node, and its calibration."""
    require_float(graph)
    lowered = lower(graph)
    calibration = calibrate(lowered, samples)
    if calibration.uneven:
        lowered = split_gates(lowered, calibration.uneven)
        calibration = calibrate(lowered, samples, calibration.uneven)
    return apply_gains(lowered, calibration.gains), calibration


def _named(stored: Graph, even: Graph, keep_float: Sequence[str]) -> set[str]:
    """Name the nodes of `even` that stay float. What equalising added goes with its reader."""
    if not keep_float:
        return set()
    lowered = lower(stored)
    named = {node.name for node in named_nodes(stored, lowered, keep_float)}
    others = {node.name for node in lowered.nodes} - named
    results = [node.output for node in even.nodes if node.name in named]
    return {node.name for node in upstream(even, results, lambda node: node.name not in others)}


@graph_pass
def quantize_layers(
    graph: Graph,
    floats: Collection[Node],
    types: dict[Tensor, ElementType],
    calibration: Calibration,
    coded_io: Collection[Tensor],
) -> Graph:
    """Give all layers but `floats` their integer forms, and each of `coded_io` a conversion."""
    retyper = Retyper(graph)
    io_types = {tensor: types[tensor] for tensor in coded_io if tensor in types}

    def retype(node: Node) -> Node:
        if node is graph.nodes[0]:  # An input that only float layers read needs a scale too.
            for tensor in filter(io_types.__contains__, graph.inputs):
                retyper.read(tensor, io_types[tensor])
        if node in floats:
            return retyper.kept(node)
        return _integer_node(retyper, node, types, calibration)

    return retyper.apply(retype, io_types)


def _integer_node(
    retyper: Retyper, node: Node, types: dict[Tensor, ElementType], calibration: Calibration
) -> Node:
    out, result = node.output, types[node.output]
    if isinstance(node.op, ops.Weighted):
        x = retyper.read(node.operand("x"), types[node.operand("x")])
        peaks, biases = calibration.filter_peaks[out], calibration.bias_sizes[out]
        scales = filter_scales(peaks, biases, x.scale, result.of(out).scale)
        inputs = [x, *quantize_parameters(node, x.scale, scales, calibration.input_means[out])]
    elif node.op.selects:
        inputs = [retyper.read(tensor, result) for tensor in node.inputs]
    else:
        inputs = [retyper.read(tensor, types[tensor]) for tensor in node.inputs]
    return retyper.typed(node, inputs, _fixed_type(node, result.dtype) or result)


def _announce(
    graph: Graph,
    chosen: Collection[Node],
    calibration: Calibration,
    mixed: Collection[Tensor],
    coded_io: bool,
) -> None:
    """Say which layers stay float though nobody asked, and what that does to the outputs."""
    mixed_io = [f"'{t.name}'" for t in (*graph.inputs, *graph.outputs) if t in mixed]
    if chosen:
        nodes = [node for node in graph.nodes if node in chosen]
        computing = [node for node in nodes if not isinstance(node.op, ops.Movement)] or nodes
        mixed_outputs = [tensor for tensor in graph.outputs if tensor in mixed]
        cause = [*mixed_outputs, *calibration.mixed, *calibration.gridded, *calibration.masked][0]
        outputs = [f"'{t.name}'" for t in graph.outputs if t in mixed and not coded_io]
        warn(
            f"One 8-bit scale would wipe out part of '{cause.name}', so these layers stay in "
            f"float: {abridged([node.name for node in computing])}."
            + (f" Output in F32: {abridged(outputs)}." if outputs else "")
        )
    if coded_io and mixed_io:
        warn(
            f"As 8-bit codes, {abridged(mixed_io)} loses its small values. "
            f"Give {option_name('io_type', 'F32')}."
        )


def _element_types(
    graph: Graph, nodes: list[Node], calibration: Calibration, dtype: np.dtype[Any]
) -> dict[Tensor, ElementType]:
    """Choose the type in which the integer `nodes` read each tensor."""
    types = {}
    for tensor, real_range in share_ranges(graph, nodes, calibration.ranges).items():
        step = step_of(real_range)
        zero_point = np.iinfo(dtype).min + min(round(-real_range[0] / step), 255)
        types[tensor] = ElementType(dtype, Quantization.per_tensor(step, zero_point))
    # A fixed quantisation, such as a softmax's, holds unless its values are mixed with others.
    fixed = {node.output: kind for node in nodes if (kind := _fixed_type(node, dtype))}
    moved = {node.output for node in nodes if only_selects(node)}
    for group in sharing_groups(nodes):
        sources = {fixed.pop(tensor, None) for tensor in group if tensor not in moved}
        if len(sources) == 1 and (kind := sources.pop()):
            fixed.update(dict.fromkeys(group, kind))
    return types | fixed


def _fixed_type(node: Node, dtype: np.dtype[Any]) -> ElementType | None:
    quantization = node.op.fixed_quantization(dtype)
    return ElementType(dtype, quantization) if quantization else None
