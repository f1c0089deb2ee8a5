"""Lays out model.bin and weights.bin, which `c/library/model.c` reads."""

from collections.abc import Sequence

import numpy as np

from graph_examples.backends.cl.compiler import CompiledCl
from graph_examples.backends.compiler import Compiled, Compiler
from graph_examples.backends.native import sources
from graph_examples.backends.native.data_file import DataFile, Fields
from graph_examples.backends.native.for_cl import cl_part
from graph_examples.backends.native.for_neon import neon_part
from graph_examples.backends.native.host_part import HostPart
from graph_examples.backends.native.part import CompiledPart
from graph_examples.backends.neon import CompiledNeon
from graph_examples.graph import Constant, Graph, Tensor
from graph_examples.graph.guards import Check


class NativeModel:
    """A model's two data files. `calls` names its code and its weights, so no mixture will run.

    `graph` has the inputs and outputs that a caller sees, some of which `compiled` may not touch.
    Then come those of the state, one of each for every constant of `initial`.
    With a `host` part, it goes from frames to answers too.
    """

    def __init__(
        self,
        graph: Graph,
        compiled: Compiled,
        compiler: Compiler,
        guards: Sequence[Check] = (),
        initial: Sequence[Tensor] = (),
        host: HostPart | None = None,
    ) -> None:
        self.graph, self.part = graph, (part := _part_of(compiled))
        self.weights = DataFile.of(part.weights.data)
        self.assembly = part.assembly + (host.assembly() if host else "")
        fields = Fields().numbers(sources.runtime_id(), sources.code_id(self.assembly))
        fields.texts(compiler.name).numbers(len(part.features)).texts(*part.features)
        fields.numbers(self.weights.checksum, compiler.options.threads, len(part.steps))
        seen = graph.inputs + graph.outputs
        hidden = list(dict.fromkeys(guard.tensor for guard in guards if guard.tensor not in seen))
        given, carried = graph.inputs[: len(graph.inputs) - len(initial)], len(initial)
        fields.numbers(len(given), len(graph.outputs) - carried, carried, len(hidden))
        for tensor, start in zip(graph.inputs, [*given, *initial], strict=True):
            _add_tensor(fields, tensor, part, -1, start.constant)
        for tensor in graph.outputs + hidden:
            repeats = graph.inputs.index(tensor) if tensor in graph.inputs else -1
            _add_tensor(fields, tensor, part, repeats, tensor.constant)
        fields.numbers(len(guards))
        for guard in guards:
            fields.numbers((seen + hidden).index(guard.tensor)).words(guard.bounds)
            fields.texts(guard.complaint)
        surrounding = fields.numbers(host is not None).pieces + (host.fields.pieces if host else [])
        self.calls = DataFile.of(*surrounding, *part.fields.pieces)


def _part_of(compiled: Compiled) -> CompiledPart:
    if isinstance(compiled, CompiledCl):
        return cl_part(compiled)
    assert isinstance(compiled, CompiledNeon)
    return neon_part(compiled)


def _add_tensor(
    fields: Fields, tensor: Tensor, part: CompiledPart, repeats: int, constant: Constant | None
) -> None:
    fields.texts(tensor.name, tensor.dtype.name, tensor.dtype.kind).numbers(tensor.dtype.itemsize)
    fields.words(tensor.shape).numbers(tensor.size)
    fields.real(tensor.scale if tensor.quantization else 0).numbers(tensor.zero_point)
    # By the end of a run, an input's place may hold something else.
    fields.words(part.places.get(tensor, ()) if repeats < 0 and tensor.size else ())
    fields.numbers(repeats).array(constant.load() if constant else np.empty(0))
