"""Counts one inference of `neon`: compiled here for a named core, and only run under qemu."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graph_examples.backends.base import Options
from graph_examples.backends.neon import operators
from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph import Array, Graph
from graph_examples.graph.passes import optimize
from utils.arm_cycles.executable import link
from utils.arm_cycles.memory_image import MemoryImage
from utils.arm_cycles.tools import Core, EstimateError
from utils.arm_cycles.tracing import Block, trace


@dataclass(frozen=True)
class OurRun:
    blocks: list[Block]  # A block's span is its step.
    functions: dict[str, range]
    routines: list[str]  # The other functions are the driver's.
    step_layers: list[str]  # For each step, its layers and their methods.
    outputs: list[Array] | None  # None if the multiplies were skipped.


def run_ours(
    graph: Graph,
    core: Core,
    inputs: Sequence[Array],
    *,
    fast_math: bool,
    multiply: bool,
    threads: int = 1,
) -> OurRun:
    """Run on one thread the plan for `threads`.

    Without `multiply` the same instructions are counted, and sooner. qemu then cuts long blocks
    elsewhere, which can move their price by a few percent.
    """
    graph = optimize(graph)
    model = compile_for(graph, core, Options(threads=threads, fast_math=fast_math))
    with tempfile.TemporaryDirectory() as name:
        program_file, memory_file = Path(name, "program"), Path(name, "memory")
        program = link(model, Path(name))
        program_file.write_bytes(program.content if multiply else program.without_multiply_adds())
        program_file.chmod(0o700)
        memory = MemoryImage(memory_file, model, program, inputs)
        ran = trace(["qemu-aarch64", "-cpu", core.qemu_cpu, program_file, memory_file])
        outputs = memory.outputs() if multiply else None
    blocks = [replace(block, code=program.code_at(block.address, len(block.code))) for block in ran]
    layers = _step_layers(operators.rewrite(graph), model)
    return OurRun(blocks, program.functions, model.routines, layers, outputs)


def compile_for(graph: Graph, core: Core, options: Options) -> CompiledModel:
    """Compile an optimised graph to IR."""
    if others := [node.name for node in graph.nodes if not operators.supports(node)]:
        raise EstimateError(f"neon does not run layer '{others[0]}', so it cannot be counted.")
    return compile_graph(graph, CompileSettings.of(core.name, options), as_ir=True)


def _step_layers(graph: Graph, model: CompiledModel) -> list[str]:
    layers: list[list[str]] = [[] for _ in range(model.table.step_count)]
    for node, compiled in zip(graph.nodes, model.nodes, strict=False):
        shapes = ("×".join(map(str, tensor.shape[1:])) for tensor in (node.inputs[0], node.output))
        for step in range(compiled.first_step, compiled.end_step):
            layers[step].append(f"{node.name} {' → '.join(shapes)} [{compiled.kernel}]")
    return [" + ".join(names) or "copies" for names in layers]
