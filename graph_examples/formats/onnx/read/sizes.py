"""Finds the nodes whose output size the onnx package and ONNX Runtime may work out differently.

The reader follows ONNX Runtime, and asks it by running such a node once.
"""

from collections.abc import Callable

import numpy as np
import onnx

from graph_examples.formats.onnx.read.reader import Declined, NodeReader

_SAME = ("SAME_UPPER", "SAME_LOWER")


def is_disputed(reader: NodeReader) -> bool:
    """Whether the size of this node's output has to come from a run."""
    check = _CHECKS.get(reader.node.op_type)
    try:
        return check is not None and check(reader)
    except (Declined, ValueError, TypeError, IndexError):
        return False  # A node of a form that we do not expect is for ONNX Runtime to judge.


def _resize(reader: NodeReader) -> bool:
    """Whether float32 and float64 give different sizes: 10 × 0.7 is 7 or 6."""
    if reader.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        return True
    scales = np.float32(reader.setting("scales", 1 if reader.state.opset < 11 else 2, ()))
    if not scales.size:
        return False
    shape = reader.permuted().shape
    sizes = np.array([shape[axis] for axis in reader.attribute("axes", range(len(shape)))])
    narrow = (sizes.astype(np.float32) * scales).astype(np.int64)
    results = [reader.results[0].shape[a] for a in reader.attribute("axes", range(len(shape)))]
    return bool((narrow != results).any())


def _conv_transpose(reader: NodeReader) -> bool:
    if reader.attribute("output_shape"):
        return True
    if reader.attribute("auto_pad") not in _SAME:
        return False
    kernel = reader.permuted(1).shape[2:]
    leaves_gaps = np.any(np.greater(reader.attribute("strides", 1), kernel))
    return bool(leaves_gaps) or any(reader.attribute("output_padding", ()))


def _pool(reader: NodeReader) -> bool:
    """Whether the window overhangs the input, or automatic padding meets another option."""
    dilated = max(reader.attribute("dilations", [1])) > 1
    automatic = reader.attribute("auto_pad", "NOTSET") != "NOTSET"
    overhangs = np.any(np.greater(reader.attribute("kernel_shape"), reader.permuted().shape[2:]))
    return bool(overhangs or (automatic and (dilated or reader.attribute("ceil_mode", 0))))


_CHECKS: dict[str, Callable[[NodeReader], bool]] = {
    "AveragePool": _pool,
    "ConvTranspose": _conv_transpose,
    "LpPool": _pool,
    "MaxPool": _pool,
    "Resize": _resize,
    "Upsample": _resize,
}


def with_sizes_stated(model: onnx.ModelProto) -> onnx.ModelProto:
    """End a one-node model in reshapes, so that what follows it sees the declared sizes."""
    (node,) = model.graph.node
    for value in model.graph.output:
        inner, sizes = f"{value.name}/unsized", f"{value.name}/sizes"
        node.output[list(node.output).index(value.name)] = inner
        shape = np.array([axis.dim_value for axis in value.type.tensor_type.shape.dim], np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(shape, sizes))
        model.graph.node.append(onnx.helper.make_node("Reshape", [inner, sizes], [value.name]))
    return model
