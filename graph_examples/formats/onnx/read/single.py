"""One ONNX node by itself: what the standard says of its results, and as a model to run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import OrtError, OrtSession
from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS, fixed_shape, numpy_type, value_info
from graph_examples.formats.onnx.read.reader import ImportState
from graph_examples.graph import Array, Tensor
from graph_examples.support.errors import GraphError

SHAPE_ELEMENTS = 256  # A larger constant is data, and no shape depends on its values.
# Of a window's result. ONNX Runtime lets a pool give an empty one, but not a convolution.
_LEAST_SIDE = dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), 1)
_LEAST_SIDE |= dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), 0)
_FOLDING_IR_VERSION = 8  # Every release of ONNX Runtime that we support reads it.


class RunsWhole(Exception):
    """A node or a model cannot be taken apart. The message says why, and `operator` is at fault."""

    def __init__(self, reason: str, operator: str = "") -> None:
        super().__init__(f"{reason} ({operator})" if operator else reason)
        self.operator = operator


class TooSmall(GraphError):
    """A node's input is smaller than its window, or than what it crops."""


class SingleNode:
    """A node whose inputs are all among the state's values, or its exotic constants."""

    def __init__(self, state: ImportState, node: onnx.NodeProto) -> None:
        self._state = state
        self._node = node
        names = dict.fromkeys(filter(None, node.input))
        self._exotic = [state.exotic[name] for name in names if name in state.exotic]
        self.names = [name for name in names if name not in state.exotic]

    def input_types(self) -> dict[str, onnx.TypeProto]:
        """Return the type of each input, as the file has it."""
        types = {value.name: value.type for value in self._inputs()}
        for tensor in self._exotic:
            types[tensor.name] = onnx.helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return types

    def results(self) -> list[Tensor]:
        """Infer the outputs as the standard defines them. This checks the node's form too."""
        state, node = self._state, self._node
        data = {
            name: onnx.numpy_helper.from_array(state.arranged(permuted).values())
            for name, permuted in ((name, state.values[name]) for name in self.names)
            if permuted.tensor.constant and permuted.tensor.size <= SHAPE_ELEMENTS
        }
        domain = "" if node.domain in DEFAULT_DOMAINS else node.domain
        opset = state.opsets.get(domain, 0)
        if node.op_type in ("MaxPool", "AveragePool", "LpPool") and opset > 1:
            opset = max(opset, 22)  # Older rules keep a last window that every runtime drops.
        if node.op_type in ("GreaterOrEqual", "LessOrEqual") and opset >= 12:
            opset = max(opset, 16)  # Older definitions mean the same, but infer no shape.
        try:
            schema = onnx.defs.get_schema(node.op_type, opset, domain)
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, self.input_types(), data, opset_imports=self._opsets()
            )
        except Exception as error:  # The errors of its native code share no narrower base.
            raise RunsWhole("has a node outside the ONNX standard", node.op_type) from error
        results = []
        for name in filter(None, node.output):
            kind = found.get(name, onnx.TypeProto())
            sides = [a.dim_value for a in kind.tensor_type.shape.dim[2:] if a.HasField("dim_value")]
            if node.op_type in _LEAST_SIDE and min(sides, default=1) < _LEAST_SIDE[node.op_type]:
                raise TooSmall(f"The input of {node.op_type} '{node.name or name}' is too small.")
            shape, dtype = fixed_shape(kind), numpy_type(kind.tensor_type.elem_type)
            if shape is None or dtype is None:
                reason = "has a node whose result has no fixed shape or plain type"
                raise RunsWhole(reason, node.op_type)
            results.append(Tensor(name, shape, dtype))
        return results

    def model(self, results: Sequence[Tensor]) -> onnx.ModelProto:
        """Return the node as a model, whose inputs are `names`."""
        outputs = [value_info(tensor.name, tensor) for tensor in results]
        graph = onnx.helper.make_graph(
            [self._node], self._node.op_type, self._inputs(), outputs, self._exotic
        )
        return onnx.helper.make_model(
            graph, opset_imports=self._opsets(), ir_version=_FOLDING_IR_VERSION
        )

    def run(self, results: Sequence[Tensor], what: str) -> list[Array]:
        """Run the node now, with zeros for the inputs that are not yet known."""
        state, model = self._state, self.model(results)
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        arrays = [
            np.asarray(state.arranged(permuted).values(), state.types[name], order="C")
            if permuted.tensor.constant
            else np.zeros(permuted.shape, state.types[name])
            for name, permuted in ((name, state.values[name]) for name in self.names)
        ]
        try:
            return OrtSession(model, {}).run(*arrays)
        except OrtError as error:
            raise RunsWhole(f"has {what}", self._node.op_type) from error

    def measured(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs with the sizes that ONNX Runtime gives them."""
        arrays = self.run(results, "a node whose size cannot be worked out")
        return [replace(t, shape=array.shape) for t, array in zip(results, arrays, strict=True)]

    def _inputs(self) -> list[onnx.ValueInfoProto]:
        values, types = self._state.values, self._state.types
        return [value_info(n, Tensor(n, values[n].shape, types[n])) for n in self.names]

    def _opsets(self) -> list[onnx.OperatorSetIdProto]:
        return [onnx.helper.make_opsetid(*entry) for entry in self._state.opsets.items()]
