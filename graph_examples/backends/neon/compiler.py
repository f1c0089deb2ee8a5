"""Compiles a graph for any machine: plans it, generates its routines and packs its weights."""

from dataclasses import replace
from functools import partial

from graph_examples.backends.neon import operators
from graph_examples.backends.neon.compile_pool import CompilePool, Emit
from graph_examples.backends.neon.compiled import WEIGHTS_CACHE, CompiledModel
from graph_examples.backends.neon.driver import driver_source
from graph_examples.backends.neon.layout import allocate
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.routines import Routine
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.neon.shared_weights import SharedWeights, WeightPool
from graph_examples.codegen import jit
from graph_examples.codegen.function import Function, module_text
from graph_examples.codegen.machine import Machine
from graph_examples.graph import Graph
from graph_examples.support.digest import digest
from graph_examples.support.limits import require_memory
from graph_examples.support.notices import progress


def compile_graph(graph: Graph, settings: CompileSettings, *, as_ir: bool = False) -> CompiledModel:
    """Compile an optimised graph. Code stays IR if asked, or if it is for another architecture."""
    return compile_plan(plan_graph(operators.rewrite(graph), settings), as_ir=as_ir)


def compile_sharing(graph: Graph, settings: CompileSettings, pool: WeightPool) -> CompiledModel:
    """Compile for this process, and pack only those weights that `pool` lacks."""
    weights = SharedWeights(pool)
    model = compile_plan(plan_graph(graph, settings, weights))
    return replace(model, pieces=list(weights.pieces.values()))


def compile_plan(plan: GraphPlan, *, as_ir: bool = False) -> CompiledModel:
    machine, encoded = plan.machine, encode(plan)
    as_ir = as_ir or not machine.is_host_architecture
    tensors = 0 if as_ir else encoded.arena_bytes
    require_memory("This network", weights=plan.weights.size, tensors=tensors)

    def module(routine: Routine | None, emit: Emit) -> bytes:
        source = routine_source(routine, machine) if routine else driver_source(machine)
        return source.encode() if as_ir else jit.object_code(source, machine, emit)

    # LLVM and NumPy both let go of the interpreter, so the weights are packed during the compile.
    with CompilePool(len(encoded.routines)) as pool:
        jobs = [pool.submit(partial(module, routine)) for routine in (None, *encoded.routines)]
        weights = plan.weights.contents(allocate, WEIGHTS_CACHE)
        modules = [job.result() for job in progress(jobs, "Compiling")]
    return CompiledModel(
        machine=machine,
        threads=plan.settings.threads,
        form="ir" if as_ir else "object",
        modules=modules,
        routines=[routine_name(routine) for routine in encoded.routines],
        table=encoded.table,
        nodes=encoded.nodes,
        inputs=encoded.inputs,
        outputs=encoded.outputs,
        arena_bytes=encoded.arena_bytes,
        scratch_bytes=plan.scratch_bytes,
        weights=weights,
        weights_key=plan.weights.key,
        offsets=plan.weights.offsets,
    )


def routine_name(routine: Routine) -> str:
    return f"{type(routine).__name__}_{digest(repr(routine))[:16]}"


def routine_source(routine: Routine, machine: Machine) -> str:
    """The routine's LLVM IR."""
    function = Function(routine_name(routine), machine, routine.arguments)
    routine.emit(function)
    return module_text([function])
