"""What cannot be taken apart, as one opaque node: control flow, a model's tail, or all of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import OrtError, OrtSession
from graph_examples.formats.onnx.protos import declared_shape, numpy_type, value_info
from graph_examples.formats.onnx.read.bodies import names_read
from graph_examples.formats.onnx.read.inputs import RequestError, element_type
from graph_examples.formats.onnx.read.single import SHAPE_ELEMENTS, TooSmall
from graph_examples.formats.onnx.read.source import Source
from graph_examples.graph import Graph, Tensor, ops


class Piece(NamedTuple):
    """Some of a file's nodes as a model. An axis of an output that may vary is declared as 1."""

    model: bytes
    outputs: list[Tensor]
    varies: bool


def cut_out(
    whole: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    operands: Mapping[str, Tensor],
    names: Sequence[str],
) -> Piece:
    """Make a model that gives the named values, and ask ONNX Runtime for their types and shapes.

    Raise OrtError if it refuses the model, or an output is no tensor of plain numbers.
    """
    read = {*names, *(name for node in nodes for name in names_read(node))}
    graph = onnx.helper.make_graph(
        nodes,
        whole.graph.name or "main",
        [value_info(name, tensor) for name, tensor in operands.items()],
        [onnx.ValueInfoProto(name=name) for name in names],
        [tensor for tensor in whole.graph.initializer if tensor.name in read],
        sparse_initializer=[t for t in whole.graph.sparse_initializer if t.values.name in read],
    )
    model = onnx.ModelProto(
        ir_version=max(whole.ir_version, 4),
        opset_import=whole.opset_import,
        graph=graph,
        functions=whole.functions,
    )
    declared = {value.name: declared_shape(value.type) for value in whole.graph.output}
    session, outputs, varies = OrtSession(_with_sizes(model, operands), {}), list[Tensor](), False
    for name, kind, axes in zip(names, session.output_types, session.output_shapes, strict=True):
        varies |= not (axes and all(isinstance(axis, int) for axis in axes))
        known = axes or declared.get(name) or ()
        sizes = tuple(axis if isinstance(axis, int) else 1 for axis in known)
        if min(sizes, default=0) < 0:
            raise TooSmall(f"The input is too small: '{name}' would have shape {sizes}.")
        unknown = tuple(place for place, axis in enumerate(known) if not isinstance(axis, int))
        outputs.append(Tensor(name, sizes, _plain_type(kind), open_axes=unknown))
    del model.graph.output[:]
    model.graph.output.extend(value_info(tensor.name, tensor) for tensor in outputs)
    for value in model.graph.output if varies else ():
        value.type.tensor_type.ClearField("shape")
    return Piece(model.SerializeToString(), outputs, varies)


def _with_sizes(model: onnx.ModelProto, operands: Mapping[str, Tensor]) -> onnx.ModelProto:
    """Copy a model, with the values of the small constants, on which shapes may depend."""
    known = {n: x for n, x in operands.items() if x.constant and x.size <= SHAPE_ELEMENTS}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.input[:]
    probe.graph.input.extend(value for value in model.graph.input if value.name not in known)
    probe.graph.initializer.extend(
        onnx.numpy_helper.from_array(x.values(), n) for n, x in known.items()
    )
    return probe


def _plain_type(kind: str) -> np.dtype[np.generic]:
    """Read ONNX Runtime's name of a type, such as "tensor(float)"."""
    name = kind.removeprefix("tensor(").removesuffix(")").upper()
    if (dtype := numpy_type(dict(onnx.TensorProto.DataType.items()).get(name, 0))) is None:
        raise OrtError(f"a result is {kind}")
    return dtype


def whole_model(
    source: Source, inputs: Sequence[Tensor], faults: Iterable[str], name: str
) -> Graph:
    """Wrap a model as one opaque node. `faults` are the operators that keep it whole."""
    main = source.model.graph
    names = [value.name for value in main.output if element_type(value) is not None]
    # ONNX Runtime refuses weights that nothing reads.
    read = {*names, *(name for node in main.node for name in names_read(node))}
    operands = {x.name: x for x in inputs} | {
        n: x for n, x in source.constants.items() if n in read
    }
    try:
        piece = cut_out(source.model, main.node, operands, names)
    except OrtError as error:
        raise RequestError(
            f"is refused by ONNX Runtime: {error}. "
            "Check any --input-shape; or else export it again, or upgrade onnxruntime."
        ) from error
    graph = Graph(list(inputs), [], piece.outputs)
    op = ops.Opaque("the whole model", piece.model, varies=piece.varies, faults=tuple(faults))
    graph.add_opaque(op, list(operands.values()), piece.outputs, name)
    return graph
