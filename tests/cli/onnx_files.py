"""Small ONNX models for the command line, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def save_model(path, nodes, x, outputs=("y",), **constants):
    """Write a model whose input is called x, and that input beside it as x.npy."""
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    np.save("x.npy", x.astype(np.float32))


def onnx_runtime(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"x": np.load("x.npy")})
