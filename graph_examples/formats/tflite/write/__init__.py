"""A graph to a TFLite file: lower it, emit its operators, and encode those."""

from graph_examples.formats.lowering.ends import exportable
from graph_examples.formats.tflite.write.emit import emit
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.formats.tflite.write.lower import lower
from graph_examples.graph import Graph


def to_tflite(graph: Graph, *, split_groups: bool = False) -> bytes:
    """`split_groups` is for runtimes that have no grouped convolution."""
    return encode(emit(lower(exportable(graph, "TFLite"), split_groups=split_groups)))
