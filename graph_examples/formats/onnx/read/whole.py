"""A model that cannot be taken apart, as one opaque node."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx

from graph_examples.formats.onnx.engine import OrtError, OrtSession
from graph_examples.formats.onnx.protos import declared_shape, subgraphs, value_info
from graph_examples.formats.onnx.read.inputs import RequestError, element_type
from graph_examples.formats.onnx.read.source import Source
from graph_examples.formats.onnx.write.translate import translate
from graph_examples.graph import Graph, Tensor, ops


def whole_model(
    source: Source, inputs: Sequence[Tensor], faults: Sequence[str], name: str
) -> Graph:
    """Wrap a model as one opaque node. `faults` are the operators that keep it whole.

    An output axis that depends on the data is declared as 1, whatever a run then gives.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    read = set(_names_read(model.graph))  # ONNX Runtime refuses weights that nothing reads.
    operands = [*inputs, *(tensor for name, tensor in source.constants.items() if name in read)]
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(value_info(tensor.name, tensor) for tensor in operands)
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    op = ops.Opaque("the whole model", model.SerializeToString(), faults=tuple(faults))

    def graph_with(outputs: list[Tensor]) -> Graph:
        graph = Graph(list(inputs), [], outputs)
        graph.add_opaque(op, operands, outputs, name)
        return graph

    declared = source.model.graph.output
    outputs = [Tensor(value.name, (), element_type(value)) for value in declared]
    translation = translate(graph_with(outputs))
    try:
        inferred = OrtSession(translation.model, translation.weights).output_shapes
    except OrtError as error:
        raise RequestError(
            f"is refused by ONNX Runtime: {error}. "
            "Check any --input-shape; or else export it again, or upgrade onnxruntime."
        ) from error
    for index, (value, axes) in enumerate(zip(declared, inferred, strict=True)):
        sizes = [a if isinstance(a, int) else 1 for a in axes or declared_shape(value.type) or ()]
        outputs[index] = replace(outputs[index], shape=tuple(sizes))
    return graph_with(outputs)


def _names_read(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in graph.output)
    for node in graph.node:
        yield from node.input
        for inner in subgraphs(node):
            yield from _names_read(inner)
