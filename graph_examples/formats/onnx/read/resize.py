"""Converts Resize and Upsample. Where the standard leaves room, it follows ONNX Runtime."""

from typing import Any, get_args

import numpy as np

from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Array, ops
from graph_examples.graph.ops.resize import Nearest
from graph_examples.graph.tensor import TO_NHWC

_MAX_SIDE = 2**16  # Each side has tables of its length.
_COORDINATES = sorted(get_args(ops.Coordinates), key="half_pixel".__ne__)  # The default first.
_ROUNDINGS = sorted(get_args(Nearest), key="round_prefer_floor".__ne__)


def _scales(reader: NodeReader) -> Array:
    shape = reader.permuted().shape
    scales = np.divide(reader.results[0].shape, shape, dtype=np.float32)
    axes = list(reader.attribute("axes", range(len(shape))))
    if given := reader.setting("scales", 1 if reader.state.opset < 11 else 2):
        scales[axes] = given
    return np.asarray(scales)


def _sampling(reader: NodeReader, mode: str, scales: Array) -> tuple[Any, Any]:
    """Return where the samples lie, and how a nearest one is rounded."""
    if reader.state.opset < 11:
        shrinks = scales.min() < 1
        need(mode == "linear" or not shrinks or scales.max() <= 1, "scales both sides of 1")
        return "asymmetric", "ceil" if shrinks else "floor"
    coordinates = reader.choice("coordinate_transformation_mode", *_COORDINATES)
    rounding = reader.choice("nearest_mode", *_ROUNDINGS)
    reader.choice("keep_aspect_ratio_policy", "stretch")
    reader.choice("antialias", 0)
    reader.choice("exclude_outside", 0)
    reader.settled("cubic_coeff_a", "extrapolation_value")
    if coordinates == "tf_half_pixel_for_nn":  # It would move the axes that keep their size.
        need((mode, rounding) == ("nearest", "floor"), f"{coordinates} coordinates")
    if coordinates == "align_corners":
        # The standard aligns the corners of a fractional size, and ONNX Runtime the real ones.
        sizes = scales * reader.permuted().shape
        whole = np.allclose(sizes, reader.results[0].shape, rtol=1e-6, atol=0)
        need(whole, "aligned corners and a fractional size")
    return coordinates, rounding


def _resize(reader: NodeReader) -> Permuted:
    x, result = reader.movable(), reader.results[0].shape
    need(len(result) in (2, 3, 4) and all(x.shape), f"{len(result)} axes")
    mode, scales = reader.choice("mode", "nearest", "linear"), _scales(reader)
    coordinates, rounding = _sampling(reader, mode, scales)
    if result == x.shape:  # ONNX Runtime then copies, whatever the scales.
        return x
    missing = 4 - len(result)
    image = reader.reshaped(x, (1,) * missing + x.shape) if missing else x
    scales, sizes = np.concatenate([np.ones(missing, "f"), scales]), (1,) * missing + result
    order = TO_NHWC if scales[1] == 1 else natural(4)
    if missing == 1 and scales[2] == 1:  # A signal's channels lie last too.
        order = (0, 1, 3, 2)
    need(scales[order[0]] == scales[order[3]] == 1, "scales on other axes than an image's sides")
    (down, across), source = order[1:3], reader.state.arranged(image, order)
    need(max(*source.shape[1:3], sizes[down], sizes[across]) <= _MAX_SIDE, "too long a side")
    op = ops.Resize(
        (sizes[down], sizes[across]),
        mode,
        coordinates,
        (float(scales[down]), float(scales[across])),
        rounding if mode == "nearest" else None,
    )
    upsample = op.as_upsample(source.shape) if mode == "nearest" else None
    y = Permuted(reader.add(upsample or op, source), order)
    return reader.reshaped(y, result) if missing else y


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
