"""Our SIMD kernels, generated for each layer's shape: NEON on aarch64, AVX2 or AVX-512 on x86-64.

`planning` turns a graph into calls of `routines`, which are built round `microkernels` and written
in the language of `codegen`. `compiler` makes plain data of all that, and `loader` runs it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar
from weakref import WeakSet

from graph_examples.backends.base import Device, Options, Program
from graph_examples.backends.compiler import Architecture, SourceFile, TensorPlace
from graph_examples.backends.neon import operators
from graph_examples.backends.neon.compiled import CompiledModel, CompiledNode
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.codegen.machine import HOST, Machine
from graph_examples.graph import Array, Graph, Node
from graph_examples.support import cpu
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from graph_examples.backends.neon.shared_weights import WeightPool


@dataclass(frozen=True, eq=False)
class CompiledNeon:
    """A graph compiled for `neon`. Its `code` is generated, or found in the cache, on first use.

    With a `pool` it is always generated, and takes its weights from there.
    """

    graph: Graph
    settings: CompileSettings
    as_ir: bool
    pool: "WeightPool | None" = None

    @cached_property
    def code(self) -> CompiledModel:
        if self.pool is not None:
            from graph_examples.backends.neon.compiler import compile_sharing

            return compile_sharing(self.graph, self.settings, self.pool)
        key = digest(self.graph.fingerprint(), repr((self.settings, self.as_ir)), source_digest())
        if (model := CompiledModel.cached(key)) is None:
            from graph_examples.backends.neon.compiler import compile_graph

            model = compile_graph(self.graph, self.settings, as_ir=self.as_ir)
            model.store(key)
        return model

    @property
    def layers(self) -> list[CompiledNode]:
        return self.code.nodes

    @property
    def inputs(self) -> list[TensorPlace]:
        return self.code.inputs

    @property
    def outputs(self) -> list[TensorPlace]:
        return self.code.outputs

    def packed_weights(self) -> Array:
        return self.code.weights

    def listing(self) -> dict[str, SourceFile]:
        from graph_examples.backends.neon.listing import routine_listings

        listed = routine_listings(self.graph, self.settings)
        return {f"{name}.s": SourceFile(text) for name, text in listed.items()}

    def traceable(self) -> "CompiledNeon":
        if all(layer.output for layer in self.layers):
            return self
        return replace(self, settings=replace(self.settings, traceable=True))


@dataclass(frozen=True)
class NeonCompiler:
    """Compiles for one processor: to LLVM IR, or without `as_ir` to code for this process."""

    target: ClassVar[str] = "neon"
    name: str
    settings: CompileSettings
    options: Options
    as_ir: bool = True

    @staticmethod
    def named(options: Options, machine: str = HOST, gpu: str | None = None) -> "NeonCompiler":
        """Make the compiler for one of `MACHINE_NAMES`."""
        if gpu:
            raise InputError(
                f"{option_name('gpu')} is for {option_name('target', 'cl')}. "
                f"Name a processor with {option_name('machine')}."
            )
        settings = CompileSettings.of(machine, options)
        name = settings.machine.title if machine == HOST else machine
        return NeonCompiler(name, settings, options)

    @staticmethod
    def for_machine(machine: Machine, options: Options) -> "NeonCompiler":
        """Make the compiler for a board's processor. The options must give its threads."""
        settings = CompileSettings(
            machine, options.threads, options.fast_math, options.convolution_method
        )
        return NeonCompiler(machine.title, settings, options)

    @property
    def architecture(self) -> Architecture:
        return "aarch64" if self.settings.machine.is_arm else "x86_64"

    @property
    def native_half(self) -> bool:
        return self.settings.machine.half

    @staticmethod
    def supports(node: Node) -> bool:
        return operators.supports(node)

    def compile(self, graph: Graph) -> CompiledNeon:
        return CompiledNeon(operators.rewrite(graph), self.settings, self.as_ir)


class NeonBackend:
    """Compiles for this processor, and loads the result."""

    def __init__(self, options: Options) -> None:
        self._compiler = compiler = replace(NeonCompiler.named(options), as_ir=False)
        name = f"{cpu.big_cores()[0].model} ({compiler.name})"
        self.device = Device(name, "cpu", options.thread_count, native_half=compiler.native_half)
        self._loaded: WeakSet[CompiledModel] = WeakSet()

    def supports(self, node: Node) -> bool:
        return self._compiler.supports(node)

    def compile(self, graph: Graph) -> Program:
        return self._load(self._compiler.compile(graph))

    def compile_sharing(self, graph: Graph) -> Program:
        """Compile a graph that has many of the weights of those that are loaded already."""
        pool: WeightPool = {}
        for model in self._loaded:
            pieces = model.pieces or [model.weights[offset:] for offset in model.offsets.values()]
            pool.update(zip(model.offsets, pieces, strict=True))
        return self._load(replace(self._compiler.compile(graph), pool=pool))

    def _load(self, compiled: CompiledNeon) -> Program:
        from graph_examples.backends.neon.program import NeonProgram

        self._loaded.add(compiled.code)
        return NeonProgram(compiled, self._compiler.options.chosen_cores)


def open_backend(options: Options) -> NeonBackend:
    return NeonBackend(options)
