"""TOSA 1.0 export: lower the graph, emit its operators, and serialise those."""

from graph_examples.formats.lowering.exportable import exportable, in_floats
from graph_examples.formats.tosa.emit import emit
from graph_examples.formats.tosa.lower import lower_for_tosa
from graph_examples.graph import Graph


def to_tosa(graph: Graph) -> bytes:
    return emit(lower_for_tosa(exportable(in_floats(graph, "TOSA"), "TOSA")))
