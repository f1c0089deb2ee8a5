"""Lays out a model's host code, and the fields by which the C calls it."""

import re
from collections.abc import Mapping

from graph_examples.backends.cl.frame_kernel import FrameKernel, frame_kernel
from graph_examples.backends.compiler import Compiled, Compiler
from graph_examples.backends.native.assembly import HOST_TABLE, joined_assembly
from graph_examples.backends.native.data_file import Fields
from graph_examples.codegen.function import module_text
from graph_examples.codegen.host import HostCode, host_machine
from graph_examples.frames.fitting import Fitting
from graph_examples.graph import Graph


class HostPart:
    """Gathers what surrounds a network in model.bin. The C takes the fields in the same order."""

    def __init__(self, compiler: Compiler) -> None:
        self.fields, self._is_cl = Fields(), compiler.target == "cl"
        # On x86 a bundle for neon needs AVX2 already, and one for cl does not.
        self._machine = host_machine(compiler.architecture == "aarch64", not self._is_cl)
        self._starts: dict[HostCode, int] = {}
        self._modules: list[str] = []
        self._names: list[str] = []

    def link(self, code: HostCode) -> int:
        """Add some code, and give the place of its first routine among `host_routines`."""
        if code not in self._starts:
            self._starts[code] = start = len(self._names)
            functions = code.functions(self._machine)
            names = [function.name for function in functions]
            own = re.compile(rf"@({'|'.join(names)})\(")
            self._modules.append(own.sub(rf"@host{start}_\1(", module_text(functions)))
            self._names += (f"host{start}_{name}" for name in names)
        return self._starts[code]

    def add_pictures(
        self, graph: Graph, compiled: Compiled, fittings: Mapping[int, Fitting], refusal: str
    ) -> None:
        """Describe the inputs that take frames, for `frames.c`. With none, it says `refusal`."""
        places = dict(zip(compiled.graph.inputs, compiled.inputs, strict=True))
        self.fields.texts(refusal).numbers(len(fittings))
        for number, fitting in fittings.items():
            place = places.get(graph.inputs[number])
            kernel = frame_kernel(fitting) if self._is_cl else FrameKernel("", 0)
            self.fields.numbers(number, self.link(fitting.code))
            self.fields.array(fitting.head(place.strides[1:] if place else (0, 0, 0)))
            self.fields.texts(kernel.source).numbers(kernel.items)

    def assembly(self) -> str:
        if not self._modules:
            return ""
        return joined_assembly(self._modules, self._machine, HOST_TABLE, self._names)
