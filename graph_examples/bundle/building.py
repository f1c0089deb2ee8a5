"""Joins a bundle's data, program, library and sources."""

import json
from collections.abc import Mapping
from dataclasses import replace

from graph_examples.backends.cl.compiler import CompiledCl
from graph_examples.backends.compiler import Architecture, Compiled, Compiler
from graph_examples.backends.neon import CompiledNeon
from graph_examples.bundle import sources
from graph_examples.bundle.data_file import VERSION, Content, DataFile
from graph_examples.bundle.division import divide, optimized_for
from graph_examples.bundle.for_cl import cl_part
from graph_examples.bundle.for_neon import neon_part
from graph_examples.bundle.golden_file import Golden, golden_file
from graph_examples.bundle.model_file import model_file
from graph_examples.bundle.part import CompiledPart
from graph_examples.bundle.toolchain import Toolchain, require_zig
from graph_examples.model.description import Model

PROGRAM = "run"
MANIFEST = "bundle.json"
FORMAT = "graph_examples.bundle"
_KERNELS = "src/kernels.o"


class BundleBuilder:
    """Compiles a model, or refuses it, and then makes each kind of file when asked.

    `graph` is what the bundle runs. The nodes of `division.left` are not among it.
    """

    def __init__(self, model: Model, compiler: Compiler, name: str | None = None) -> None:
        require_zig()
        self.compiler, self.name = compiler, sources.identifier(name or model.name)
        self.division = divide(model.graph)
        self.graph, part = optimized_for(self.division.bundled, compiler)
        self._model = replace(model, graph=self.graph)
        self._compiled = compiled = part_of(compiler.compile(part))
        self._weights = DataFile.of(compiled.weights.data)
        self._calls = model_file(self.graph, compiled, compiler, self._weights)
        self._sources = sources.runtime(compiler.target) | sources.of_network(
            self.name, compiler.target, compiled.assembly
        )

    def runnable(self, golden: Golden) -> dict[str, Content]:
        """The files that `run` needs, and `run`."""
        toolchain = _toolchain_for(self.compiler.architecture, self.compiler.target)
        checks = golden_file(self._model, golden, self._compiled, self.compiler, self._calls)
        return {
            PROGRAM: [toolchain.link(self._objects(toolchain, "src/"))],
            "model.bin": self._calls.content,
            "weights.bin": self._weights.content,
            "golden.bin": checks.content,
        }

    def for_developers(self) -> dict[str, Content]:
        """The library, which is for glibc as most compilers are, and all the sources."""
        toolchain = Toolchain(self.compiler.architecture, is_static=False)
        objects = self._objects(toolchain, "src/library/", "src/network.c")
        files = {path: text.encode() for path, text in self._sources.items()}
        files[f"lib/lib{self.name}_network.a"] = toolchain.archive(objects)
        if _KERNELS in objects:
            files[_KERNELS] = objects[_KERNELS]
        return {path: [content] for path, content in files.items()}

    def _objects(self, toolchain: Toolchain, *starts: str) -> dict[str, bytes]:
        wanted = _headers_and(self._sources, *starts)
        objects = toolchain.compile(wanted, sources.defines(self.compiler.target))
        if assembly := self._compiled.assembly:
            assembler = Toolchain(toolchain.architecture, is_static=True)  # It uses no libc.
            objects[_KERNELS] = assembler.assemble(sources.named(assembly, self.name))
        return objects


def with_manifest(files: Mapping[str, Content], facts: Mapping[str, object]) -> dict[str, Content]:
    """Add the file that describes a bundle and lists its files."""
    manifest = {"format": FORMAT, "version": VERSION, **facts, "files": sorted(files)}
    return {**files, MANIFEST: [json.dumps(manifest, indent=1).encode() + b"\n"]}


def part_of(compiled: Compiled) -> CompiledPart:
    """Lay a compiled model out for its target's C."""
    if isinstance(compiled, CompiledCl):
        return cl_part(compiled)
    assert isinstance(compiled, CompiledNeon)
    return neon_part(compiled)


def probe_program(architecture: Architecture, target: str) -> bytes:
    """Build the program that describes a board, as far as a target's programs can see it."""
    library = "data.c", "cores.c", "opencl_devices.c"
    wanted = _headers_and(
        sources.runtime(target),
        *(f"src/library/{name}" for name in library),
        *(f"src/program/{name}" for name in ("machine.c", "output.c")),
    )
    toolchain = _toolchain_for(architecture, target)
    wanted["probe.c"] = sources.probe()
    return toolchain.link(toolchain.compile(wanted, sources.defines(target)))


def _toolchain_for(architecture: Architecture, target: str) -> Toolchain:
    """A static program cannot load an OpenCL driver."""
    return Toolchain(architecture, is_static=target != "cl")


def _headers_and(files: dict[str, str], *starts: str) -> dict[str, str]:
    return {p: text for p, text in files.items() if p.endswith(".h") or p.startswith(starts)}
