"""The one graph type that builders and importers make, and backends and exporters read."""

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph, ModelFile, Node
from graph_examples.graph.tensor import Layout, Quantization, Shape, Tensor

__all__ = [
    "Array",
    "Constant",
    "Graph",
    "Layout",
    "ModelFile",
    "Node",
    "Quantization",
    "Shape",
    "Tensor",
]
