"""Compute Library's weights: one .npy file for each parameter, in a tree under --data."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accessors.arrays import read_array, read_header
from graph_examples.graph import Constant, Graph, Layout, Shape, ops
from graph_examples.graph.parameters import Parameter, Role
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import WeightsInfo
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.zoo.sources import WeightLoader, abridged, stored_constant

CAFFE_SUFFIXES: Mapping[Role, str] = {"weights": "_w", "bias": "_b"}
_TENSORFLOW_SUFFIXES: Mapping[Role, str] = {
    "weights": "_weights",
    "bias": "_biases",
    "mean": "_moving_mean",
    "variance": "_moving_variance",
    "gamma": "_gamma",
    "beta": "_beta",
    "scale": "_mul",
    "shift": "_add",
    "values": "",
}


@dataclass(frozen=True)
class FileNames:
    """Names a parameter's file: its layer's name with "_" for "/", then a suffix for its role.

    A last part "convolution" or "Conv2D" is dropped, and then each regular expression in `renames`
    is replaced. `suffixes` stand in for TensorFlow's: _weights, _biases, _moving_mean and so on.
    """

    suffixes: Mapping[Role, str] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, layer: str, role: Role) -> str:
        stem = layer.removesuffix("/convolution").removesuffix("/Conv2D").replace("/", "_")
        for pattern, replacement in self.renames.items():
            stem = re.sub(pattern, replacement, stem)
        return stem + self.suffixes.get(role, _TENSORFLOW_SUFFIXES[role])


class NpyTree(WeightLoader):
    """Reads weights from a folder. `layout` is the order that its dense layers were trained on."""

    def __init__(
        self, data: Path, folder: str, files: Callable[[str, Role], str], layout: Layout = "NCHW"
    ) -> None:
        if not os.path.isdir(data):
            raise InputError(
                f"{data} is not a folder. "
                f"Give {option_name('data')} the one with {folder or 'the .npy files'}."
            )
        super().__init__("data", str(data))
        self.folder = data / folder
        self._wanted, self._files, self._layout = folder, files, layout
        self._absolute = self.folder.absolute()  # Loading is lazy, and may follow a chdir.

    def finish(self) -> WeightsInfo:
        if not self._missing:
            return super().finish()
        cure = "Copy them there."
        if len(self._missing) == len(self._digests):
            cure = f"Give {option_name('data')} the folder that holds {self._wanted or 'them'}."
        raise InputError(
            f"{self.folder} lacks {len(self._missing)} of the {len(self._digests)} weight files: "
            f"{abridged(self._missing)}. {cure}"
        )

    def _key(self, parameter: Parameter) -> str:
        return f"{self._files(parameter.layer, parameter.role)}.npy"

    def _find(self, key: str, parameter: Parameter, graph: Graph) -> Constant | None:
        path = self._absolute / key
        if not os.path.exists(path):
            return None
        header = read_header(path)
        if complaint := parameter.misfit(header.shape, header.dtype):
            raise InputError(f"{path} {complaint}.")
        values = stored_constant(parameter, lambda: read_array(path), path)
        if self._layout == "NHWC" and (image := _flattened_image(parameter, graph)):
            filters = values.reshape(values.shape[0], *image)
            return filters.transpose(*TO_NCHW).reshape(*values.shape)
        return values


def _flattened_image(parameter: Parameter, graph: Graph) -> Shape | None:
    """Find the height, width and channels of the image that a dense layer's weights multiply."""
    if parameter.role != "weights" or len(parameter.shape) != 2 or parameter.input is None:
        return None
    producers, source = graph.producers(), parameter.input
    while len(source.shape) != 4:  # A FlattenLayer came first, as a transpose and a reshape.
        maker = producers.get(source)
        if maker is None or not isinstance(maker.op, ops.Reshape | ops.Activation):
            return None
        source = maker.inputs[0]
        if (before := producers.get(source)) and before.op == ops.Transpose(TO_NCHW):
            source = before.inputs[0]
    image = source.shape[1:]
    return image if math.prod(image) == parameter.shape[1] else None
