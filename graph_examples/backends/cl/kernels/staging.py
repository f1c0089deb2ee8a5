"""Copies an input that a GPU cannot load in whole vectors, such as RGB pixels, to one that it can.

The copy pads each group's channels and draws the convolution's border. It costs one pass over the
input, which the product then reads once for each tap and tile of filters.
"""

from dataclasses import replace

import numpy as np

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.source import C_TYPES, Kernel, kernel_over
from graph_examples.backends.cl.kernels.vectors import Access, register_type
from graph_examples.backends.cl.tiles import Family
from graph_examples.graph import Constant, Tensor
from graph_examples.graph.views import View
from graph_examples.support.rounding import round_up

_WIDTH = 4
_MAX_ELEMENTS = 2**28


def staged(layer: Convolution, family: Family) -> Convolution | None:
    """The same layer on the padded copy, or None if it is better off reading its own input."""
    least = family.least_depth[layer.precision]
    readable = Access.of(layer.x, layer.group_inputs).multiple % least == 0
    if readable or layer.group_steps or layer.has_wide_sums or layer.group_filters < _WIDTH:
        return None
    channels = round_up(layer.group_inputs, least if layer.group_inputs > _WIDTH else _WIDTH)
    padded = layer.with_border()
    shape = *padded.x_shape[:3], channels * layer.groups
    if np.prod(shape) > _MAX_ELEMENTS:
        return None
    filler, widths = layer.weights.zero_point, [(0, 0)] * 3 + [(0, channels - layer.group_inputs)]
    weights = Constant.derive(
        f"pad{filler}",
        lambda values: np.pad(values, widths, constant_values=filler),
        layer.weights.data,
        shape=(*layer.weights.shape[:3], channels),
    )
    return replace(
        padded,
        group_inputs=channels,
        weights=Tensor.of(layer.weights.name, weights, layer.weights.quantization),
        x=View(Tensor("staged", shape, layer.dtype), 0, shape[3]),
    )


def stage(layer: Convolution, padded: Convolution, family: Family) -> Kernel:
    """Fills the input of `padded` from that of `layer`."""
    (_, height, width, _), (batch, rows, columns, pitch) = layer.x_shape, padded.x_shape
    inputs, element = layer.group_inputs, Access(layer.dtype)
    values = ", ".join(element.load(f"a + min(c + {i}, {inputs - 1})") for i in range(_WIDTH))
    kind = register_type(layer.dtype, _WIDTH)
    target = (
        f"y + (((image * {rows} + row) * {columns} + column) * {pitch} "
        f"+ group * {padded.group_inputs} + c)"
    )
    body = [
        f"const int iy = row - {layer.down.pad}, ix = column - {layer.across.pad};",
        f"const int c = vector * {_WIDTH};",
        "// The nearest element is loaded in any case, so that there is no branch.",
        f"const int pixel = (image * {height} + min(max(iy, 0), {height - 1})) * {width} "
        f"+ min(max(ix, 0), {width - 1});",
        f"__global const {C_TYPES[layer.dtype.name]}* a = "
        f"x + (pixel * {layer.x.pitch} + group * {inputs});",
        f"const {kind} nearest = ({kind})({values});",
        f"const int real = ((uint)iy < {height}) & ((uint)ix < {width}) ? {inputs} - c : 0;",
        f"const {kind} v = (int4)(0, 1, 2, 3) < real ? nearest : ({kind})({layer.zero_point});",
        Access(layer.dtype, _WIDTH).store("v", target, _WIDTH),
    ]
    axes = {"image": batch, "row": rows, "column": columns, "group": layer.groups}
    axes["vector"] = padded.group_inputs // _WIDTH
    return kernel_over("stage", axes, body, {"x": layer.x, "y": padded.x}, family, work=8 * _WIDTH)
