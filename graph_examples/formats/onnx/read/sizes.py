"""Finds the nodes whose output size the onnx package and ONNX Runtime may work out differently.

The reader follows ONNX Runtime, and asks it by running such a node once.
"""

from collections.abc import Callable

import numpy as np
import onnx

from graph_examples.formats.onnx.read.call import Call, Declined

_SAME = ("SAME_UPPER", "SAME_LOWER")


def is_disputed(call: Call) -> bool:
    """Whether the size of this node's output has to come from a run."""
    check = _CHECKS.get(call.node.op_type)
    try:
        return check is not None and check(call)
    except (Declined, ValueError, TypeError, IndexError):
        return False  # A node of a form that we do not expect is for ONNX Runtime to judge.


def _resize(call: Call) -> bool:
    """One multiplies in float64 and the other in float32: 10 × 0.7 is 6 or 7."""
    if call.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        return True
    scales = np.float32(call.setting("scales", 1 if call.builder.opset < 11 else 2, ()))
    if not scales.size:
        return False
    shape = call.held().shape
    sizes = np.array([shape[axis] for axis in call.attribute("axes", range(len(shape)))])
    narrow = (sizes.astype(np.float32) * scales).astype(np.int64)
    results = [call.results[0].shape[a] for a in call.attribute("axes", range(len(shape)))]
    return bool((narrow != results).any())


def _conv_transpose(call: Call) -> bool:
    if call.attribute("output_shape"):
        return True
    if call.attribute("auto_pad") not in _SAME:
        return False
    kernel = call.held(1).shape[2:]
    leaves_gaps = np.any(np.greater(call.attribute("strides", 1), kernel))
    return bool(leaves_gaps) or any(call.attribute("output_padding", ()))


def _pool(call: Call) -> bool:
    """The simple cases are a window that fits, with either explicit padding or plain SAME."""
    dilated = max(call.attribute("dilations", [1])) > 1
    automatic = call.attribute("auto_pad", "NOTSET") != "NOTSET"
    overhangs = np.any(np.greater(call.attribute("kernel_shape"), call.held().shape[2:]))
    return bool(overhangs or (automatic and (dilated or call.attribute("ceil_mode", 0))))


_CHECKS: dict[str, Callable[[Call], bool]] = {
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
