"""The cold path: plan a graph, compile its routines and pack its weights."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from graph_examples.backends.neon import jit
from graph_examples.backends.neon.codegen.function import Function, module_text
from graph_examples.backends.neon.driver import driver_source
from graph_examples.backends.neon.executable import Executable
from graph_examples.backends.neon.machine import Machine
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.pool import allocate
from graph_examples.backends.neon.routines import Routine
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Array, Constant, Graph
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.limits import require_memory
from graph_examples.support.notices import progress


def build(graph: Graph, settings: Settings) -> tuple[Executable, Array]:
    machine = settings.machine
    # Planning a huge graph takes long, so refuse it from its largest layer first.
    widest = max(sum(t.nbytes for t in node.inputs + node.outputs) for node in graph.nodes)
    require_memory("This network", tensors=widest)
    plan = plan_graph(graph, settings)
    executable, routines = encode(plan)
    require_memory("This network", weights=plan.weights_bytes, tensors=executable.arena_bytes)
    key = digest(source_digest(), *plan.weights)
    cached = cache.load("neon-weights", key)
    weights = allocate(plan.weights_bytes) if cached is None else np.frombuffer(cached, np.uint8)
    # LLVM and NumPy both let go of the interpreter, so the weights are packed during the compile.
    packer = ThreadPoolExecutor(max_workers=1)
    try:
        wanted = plan.weights.values() if cached is None else ()
        packing = [packer.submit(_pack, constant, weights[offset:]) for offset, constant in wanted]
        objects = [jit.object_code(driver_source(machine), machine)]
        objects += [
            jit.object_code(routine_source(routine, machine), machine)
            for routine in progress(routines, "Compiling")
        ]
        for job in progress(packing, "Packing weights"):
            job.result()
    finally:
        packer.shutdown(cancel_futures=True)
    if cached is None:
        cache.store("neon-weights", key, weights.data)
    names = [routine_name(routine) for routine in routines]
    return replace(executable, objects=objects, routines=names, weights_key=key), weights


def routine_name(routine: Routine) -> str:
    return f"{type(routine).__name__}_{digest(repr(routine))[:16]}"


def routine_source(routine: Routine, machine: Machine) -> str:
    function = Function(routine_name(routine), machine)
    routine.emit(function)
    return module_text([function])


def _pack(constant: Constant, target: Array) -> None:
    values = np.ascontiguousarray(constant.load()).reshape(-1).view(np.uint8)
    target[: values.size] = values
