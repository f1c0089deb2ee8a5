"""The networks, found lazily by name, and the sources of their weights."""

from graph_examples.model.description import Model, Preprocessing, TensorInfo, WeightsInfo
from graph_examples.zoo.catalogue import Description, describe, download, find, from_file, names
from graph_examples.zoo.network import Network, Request
from graph_examples.zoo.npy_tree import FileNames
from graph_examples.zoo.variants import Example, Published

__all__ = [
    "Description",
    "Example",
    "FileNames",
    "Model",
    "Network",
    "Preprocessing",
    "Published",
    "Request",
    "TensorInfo",
    "WeightsInfo",
    "describe",
    "download",
    "find",
    "from_file",
    "names",
]
