"""Divides a model into what a bundle's kernels run, and what its decoder does after them."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from accessors.decoding.decoders import Decoder, Detector, Level
from accessors.decoding.tables import Table
from graph_examples.backends.compiler import Compiler
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.lengths import with_counts
from graph_examples.graph.passes import optimize
from graph_examples.graph.rewrite import live_nodes
from graph_examples.model import heads
from graph_examples.model.answers import decoder_of
from graph_examples.model.description import Model
from graph_examples.runtime.partition import (
    describe_nodes,
    is_post_processing,
    partition,
    post_processing,
)
from graph_examples.support.errors import TargetError


@dataclass(frozen=True)
class Division:
    """`bundled` takes the model's inputs, and `left` turns its outputs into the model's."""

    bundled: Graph
    left: Graph


def divide(graph: Graph) -> Division:
    """Cut before each detector. Its inputs, constants too, become outputs of the bundle.

    So does the count of each output whose length depends on the data.
    """
    graph = with_counts(graph)
    left = post_processing(nodes := live_nodes(graph))
    late = {tensor for node in left for tensor in node.outputs}
    kept = [node for node in nodes if late.isdisjoint(node.outputs)]
    crossing = [tensor for node in left for tensor in _handed_over(node, late)]
    outputs = [tensor for tensor in graph.outputs if tensor not in late]
    given = set(outputs)
    outputs += [tensor for tensor in dict.fromkeys(crossing) if tensor not in given]
    computed = [tensor for tensor in dict.fromkeys(outputs) if not tensor.constant]
    return Division(Graph(graph.inputs, kept, outputs), Graph(computed, left, graph.outputs))


def bundled_decoder(model: Model, division: Division, min_score: float | None) -> Decoder | None:
    """Describe the routines that turn the bundle's outputs into the model's answers."""
    found = decoder_of(model)
    if division.left.nodes:
        found = _post_processor(found, division) if isinstance(found, Detector) else None
    if isinstance(found, Detector) and min_score is not None:
        return replace(found, min_score=min_score)
    return found


def _post_processor(rows: Detector, division: Division) -> Detector | None:
    """Restate `ops.DetectionOutput` as a head, if `rows` reads just what that gives."""
    node, *later = division.left.nodes
    op, outputs = node.op, division.bundled.outputs
    only_copies = all(isinstance(one.op, ops.Convert | ops.Reshape) for one in later)
    if not isinstance(op, ops.DetectionOutput) or not only_copies or not rows.levels[0].images:
        return None
    offsets, scores, priors = (heads.described(outputs)[outputs.index(x)] for x in node.inputs)
    level = Level(
        offsets.table(4),
        scores.table(op.classes),
        extras=Table(priors, priors.shape[1] // 2, 4, 4, 1, image_step=0),
    )
    return replace(
        rows,
        levels=(level,),
        coding="priors",
        background=op.background,
        score_floor=op.confidence,
        each_class=True,
        most_of_class=op.top_k,
        overlap=op.nms,
        most=op.keep_top_k,
    )


def _handed_over(node: Node, late: Collection[Tensor]) -> list[Tensor]:
    early = [tensor for tensor in node.inputs if tensor not in late]
    return [tensor for tensor in early if is_post_processing(node) or not tensor.constant]


def optimized_for(graph: Graph, compiler: Compiler) -> tuple[Graph, Graph]:
    """Return the optimised graph, and the same without the tensors that no node touches."""
    graph = optimize(graph, supports=compiler.supports)
    if foreign := [node for node in graph.nodes if not compiler.supports(node)]:
        raise TargetError(
            f"Target {compiler.target} has no kernel for {describe_nodes(foreign)}, and a "
            "bundle has nothing to fall back on. Export the model without such layers, or run "
            "it with Python on the board."
        )
    if not graph.nodes:
        raise TargetError("This model has no layer that our kernels run, so nothing to bundle.")
    ((_, part),) = partition(graph, dict.fromkeys(graph.nodes, compiler.target))
    return graph, part
