"""Our SIMD kernels, generated for each layer's shape: NEON on aarch64, AVX2 or AVX-512 on x86-64.

`planning` turns a graph into calls of `routines`, `codegen` is the language those are written in,
and `driver` is the native thread pool that makes the calls.
"""

from graph_examples.backends.base import Device, Options
from graph_examples.backends.neon.machine import detect
from graph_examples.backends.neon.program import NeonProgram
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Graph, Node, ops
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.support import cpu


class NeonBackend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        name = f"{cpu.big_cores()[0].model} ({settings.machine.title})"
        self.device = Device(name, "cpu", settings.threads, native_half=settings.machine.half)

    def supports(self, node: Node) -> bool:
        return not isinstance(node.op, ops.Opaque | ops.DetectionOutput)

    def compile(self, graph: Graph) -> NeonProgram:
        return NeonProgram(expand_transposed(graph), self._settings)


def open_backend(options: Options) -> NeonBackend:
    machine, threads = detect(options.isa), options.thread_count
    return NeonBackend(Settings(machine, threads, options.fast_math, options.convolution_method))
