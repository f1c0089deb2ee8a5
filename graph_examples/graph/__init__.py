"""The one graph type that builders and importers make, and backends and exporters read."""

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Layout, Quantization, Shape, Tensor

__all__ = ["Array", "Constant", "Graph", "Layout", "Node", "Quantization", "Shape", "Tensor"]
