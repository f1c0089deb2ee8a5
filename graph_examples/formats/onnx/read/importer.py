"""Takes the nodes in turn: each is folded to a constant, converted, or left opaque."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import OrtError, OrtSession
from graph_examples.formats.onnx.protos import (
    DEFAULT_DOMAINS,
    default_opset,
    fixed_shape,
    numpy_type,
    subgraphs,
    value_info,
)
from graph_examples.formats.onnx.read import constants, elementwise, layers, movement, sizes
from graph_examples.formats.onnx.read.float_tail import gives_float
from graph_examples.formats.onnx.read.reader import (
    Converter,
    Declined,
    ImportState,
    NodeReader,
    Permuted,
)
from graph_examples.formats.onnx.read.source import Source
from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.support.errors import GraphError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes, require_memory

_WITHOUT_A_RUN = constants.SOURCES | movement.VIEWS
CONVERTERS: dict[str, Converter] = (
    _WITHOUT_A_RUN
    | constants.CONVERTERS
    | elementwise.CONVERTERS
    | layers.CONVERTERS
    | movement.CONVERTERS
)
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_SHAPE_ELEMENTS = 256  # A larger constant is data, and no shape depends on its values.
_FOLDING_IR_VERSION = 8  # Every release of ONNX Runtime that we support reads it.


class RunsWhole(Exception):
    """The model has no fixed shape for some tensor. The message says why."""


class Importer:
    def __init__(self, source: Source, inputs: Sequence[Tensor]) -> None:
        self._model = source.model
        self._exotic = {tensor.name: tensor for tensor in source.model.graph.initializer}
        self._constant_bytes = 0
        self.float_results: set[Tensor] = set()  # As `float_tail` takes them.
        self.state = ImportState(Graph(list(inputs)), default_opset(source.model) or 0)
        for name, tensor in (*source.constants.items(), *((t.name, t) for t in inputs)):
            self.state.values[name] = Permuted.plain(tensor)

    def run(self) -> None:
        if not 0 < self.state.opset <= onnx.defs.onnx_opset_version():
            raise RunsWhole("is of an opset that the onnx package does not know")
        if any(n.op_type == "Split" and "" in n.output for n in self._model.graph.node):
            raise GraphError("A Split has an output without a name.")  # ONNX Runtime would crash.
        wanted = {value.name for value in self._model.graph.output}
        live = []
        for node in reversed(self._model.graph.node):
            if any(subgraphs(node)):
                raise RunsWhole(f"has control flow ({node.op_type})")
            if wanted.intersection(node.output):
                wanted.update(filter(None, node.input))
                live.append(node)
        for node in reversed(live):
            self._take(node, wanted)
        self._require_known([value.name for value in self._model.graph.output])

    def _take(self, node: onnx.NodeProto, wanted: set[str]) -> None:
        values = self.state.values
        if node.op_type == "Dropout" and not wanted.intersection(node.output[1:]):
            node = _without_mask(node)
        self._require_known([name for name in node.input if name and name not in self._exotic])
        results = self._infer(node)
        disputed = sizes.is_disputed(NodeReader(self.state, node, results))
        if disputed:
            results = self._measured(node, results)
        if any(result.name in values for result in results):
            raise GraphError(f"Two nodes write '{results[0].name}'.")
        self.state.producers[results[0].name] = node
        operands = [values.get(name) for name in node.input if name]
        known = all(permuted and permuted.tensor.constant for permuted in operands)
        made, layers_before = None, len(self.state.graph.nodes)
        if node.domain in DEFAULT_DOMAINS:
            made = self._convert(node, results, _WITHOUT_A_RUN if known else CONVERTERS)
        if made is None:
            if known and not node.op_type.startswith(_RANDOM):
                made = self._fold(node, results)
            else:
                made = self._leave(node, results, disputed)
        elif gives_float(node, added := self.state.graph.nodes[layers_before:]):
            self.float_results.update(layer.output for layer in added)
        values.update(zip((result.name for result in results), made, strict=True))
        if node.op_type == "ConstantOfShape":
            self._count(results)

    def _require_known(self, names: list[str]) -> None:
        for name in names:
            if name not in self.state.values:
                raise RunsWhole(f"reads '{name}' before any node has made it as a plain tensor")

    def _infer(self, node: onnx.NodeProto) -> list[Tensor]:
        """Infer the outputs as the standard defines them. This checks the node's form too."""
        types, data = {}, {}
        for name in filter(None, node.input):
            if exotic := self._exotic.get(name):
                types[name] = onnx.helper.make_tensor_type_proto(exotic.data_type, exotic.dims)
                continue
            permuted = self.state.values[name]
            types[name] = value_info(name, Tensor(name, permuted.shape, permuted.tensor.dtype)).type
            if permuted.tensor.constant and permuted.tensor.size <= _SHAPE_ELEMENTS:
                data[name] = onnx.numpy_helper.from_array(self.state.arranged(permuted).values())
        domain = "" if node.domain in DEFAULT_DOMAINS else node.domain
        opsets = {entry.domain: entry.version for entry in self._model.opset_import}
        opset = opsets.get(domain, 0) if domain else self.state.opset
        if node.op_type in ("MaxPool", "AveragePool", "LpPool") and opset > 1:
            opset = max(opset, 22)  # Older rules keep a last window that every runtime drops.
        try:
            schema = onnx.defs.get_schema(node.op_type, opset, domain)
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=list(self._model.opset_import)
            )
        except Exception as error:  # The errors of its native code share no narrower base.
            raise RunsWhole(f"has a node outside the ONNX standard ({node.op_type})") from error
        results = []
        for name in filter(None, node.output):
            kind = found.get(name, onnx.TypeProto())
            shape, dtype = fixed_shape(kind), numpy_type(kind.tensor_type.elem_type)
            if shape is None or dtype is None:
                raise RunsWhole(
                    f"has a node whose result has no fixed shape or plain type ({node.op_type})"
                )
            results.append(Tensor(name, shape, dtype))
        return results

    def _convert(
        self, node: onnx.NodeProto, results: list[Tensor], converters: dict[str, Converter]
    ) -> list[Permuted] | None:
        """Add our nodes for it, if they heed every attribute and give the standard's shapes."""
        if node.op_type not in converters:
            return None
        reader = NodeReader(self.state, node, results)
        try:
            made = converters[node.op_type](reader)
        except (Declined, ValueError, TypeError, IndexError, ArithmeticError):
            return None  # A node of a form that we do not expect is for ONNX Runtime to judge.
        made = made if isinstance(made, list) else [made]
        kinds = [(permuted.shape, permuted.tensor.dtype) for permuted in made]
        return None if reader.unread or kinds != [(t.shape, t.dtype) for t in results] else made

    def _leave(self, node: onnx.NodeProto, results: list[Tensor], disputed: bool) -> list[Permuted]:
        """Hand the node to ONNX Runtime in every run."""
        model, names = self._alone(node, results)
        model = sizes.with_sizes_stated(model) if disputed else model
        op = ops.Opaque(node.op_type, model.SerializeToString())
        inputs = [self.state.arranged(self.state.values[name]) for name in names]
        self.state.graph.add_opaque(op, inputs, results, node.name or results[0].name)
        return [Permuted.plain(tensor) for tensor in results]

    def _fold(self, node: onnx.NodeProto, results: list[Tensor]) -> list[Permuted]:
        arrays = self._run_once(node, results, "a constant that cannot be folded")
        return [Permuted.plain(Tensor.of(t.name, a)) for t, a in zip(results, arrays, strict=True)]

    def _measured(self, node: onnx.NodeProto, results: list[Tensor]) -> list[Tensor]:
        """Return the outputs with the sizes that ONNX Runtime gives them."""
        arrays = self._run_once(node, results, "a node whose size cannot be worked out")
        return [replace(t, shape=array.shape) for t, array in zip(results, arrays, strict=True)]

    def _run_once(self, node: onnx.NodeProto, results: list[Tensor], what: str) -> list[Array]:
        """Run the node now, with zeros for the inputs that are not yet known."""
        self._count(results)
        model, names = self._alone(node, results)
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        arrays = [
            np.asarray(self.state.arranged(permuted).values(), order="C")
            if permuted.tensor.constant
            else np.zeros(permuted.shape, permuted.tensor.dtype)
            for permuted in (self.state.values[name] for name in names)
        ]
        try:
            return OrtSession(model, {}).run(*arrays)
        except OrtError as error:
            raise RunsWhole(f"has {what} ({node.op_type})") from error

    def _alone(
        self, node: onnx.NodeProto, results: list[Tensor]
    ) -> tuple[onnx.ModelProto, list[str]]:
        """Return the node as a model, and the names of that model's inputs."""
        names = dict.fromkeys(filter(None, node.input))
        inputs = {name: self.state.values[name] for name in names if name not in self._exotic}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                value_info(n, Tensor(n, permuted.shape, permuted.tensor.dtype))
                for n, permuted in inputs.items()
            ],
            [value_info(tensor.name, tensor) for tensor in results],
            [self._exotic[name] for name in names if name in self._exotic],
        )
        model = onnx.helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=_FOLDING_IR_VERSION
        )
        return model, list(inputs)

    def _count(self, results: list[Tensor]) -> None:
        size = sum(tensor.nbytes for tensor in results)
        self._constant_bytes += size
        if self._constant_bytes > MAX_MODEL_BYTES:
            raise GraphError(f"Its constants come to over {megabytes(MAX_MODEL_BYTES)}, the limit.")
        if size > 2**20:
            require_memory(f"Constant '{results[0].name}'", values=2 * size)


def _without_mask(dropout: onnx.NodeProto) -> onnx.NodeProto:
    node = onnx.NodeProto()
    node.CopyFrom(dropout)
    del node.output[1:]
    return node
