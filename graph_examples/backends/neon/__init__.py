"""Our SIMD kernels, generated for each layer's shape: NEON on aarch64, AVX2 or AVX-512 on x86-64.

`planning` turns a graph into calls of `routines`, which are built round `microkernels` and written
in the language of `codegen`. `compiler` makes plain data of all that, and `loader` runs it.
"""

from graph_examples.backends.base import Device, Options
from graph_examples.backends.neon import operators
from graph_examples.backends.neon.machine import detect
from graph_examples.backends.neon.program import NeonProgram
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph import Graph, Node
from graph_examples.support import cpu


class NeonBackend:
    def __init__(self, settings: CompileSettings) -> None:
        self._settings = settings
        name = f"{cpu.big_cores()[0].model} ({settings.machine.title})"
        self.device = Device(name, "cpu", settings.threads, native_half=settings.machine.half)

    def supports(self, node: Node) -> bool:
        return operators.supports(node)

    def compile(self, graph: Graph) -> NeonProgram:
        return NeonProgram(graph, self._settings)


def open_backend(options: Options) -> NeonBackend:
    machine, threads = detect(options.isa), options.thread_count
    return NeonBackend(
        CompileSettings(machine, threads, options.fast_math, options.convolution_method)
    )
