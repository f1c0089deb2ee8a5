"""A graph to a TFLite file: lower it, emit its operators, and encode those."""

from collections.abc import Sequence

from graph_examples.formats.lowering.exportable import exportable
from graph_examples.formats.tflite.write.emit import emit
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.formats.tflite.write.lower import lower_for_tflite
from graph_examples.graph import Graph
from graph_examples.graph.rewrite import Rule


def to_tflite(graph: Graph, extra_rules: Sequence[Rule] = ()) -> bytes:
    subgraph = emit(lower_for_tflite(exportable(graph, "TFLite"), extra_rules))
    subgraph.metadata = graph.metadata
    return encode(subgraph)
