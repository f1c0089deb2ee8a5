"""Gives a graph's inner 8-bit tensors the sign that the machine multiplies.

Arm multiplies int8 codes and x86 uint8 ones, so a layer has to copy an input of the other type. A
code and its zero point can move by 128 together and stand for the same number, which spares that.
"""

from dataclasses import replace

import numpy as np

from graph_examples.backends.neon.microkernels import candidates
from graph_examples.backends.neon.microkernels.record import DotMicrokernel
from graph_examples.backends.neon.planning.code_functions import is_elementwise
from graph_examples.codegen.machine import Machine
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.fixed_point import recentring
from graph_examples.graph.rewrite import substitute
from graph_examples.graph.tensor import CODE_TYPES


def with_native_signs(graph: Graph, machine: Machine) -> Graph:
    """Recode the inner tensors. Inputs, outputs and constants keep their types."""
    kernels = candidates(DotMicrokernel, machine, "int8")
    if not kernels:
        return graph
    native, kept = np.dtype(kernels[0].inputs), _kept(graph)
    changed: dict[Tensor, Tensor] = {}
    for x in graph.producers():
        if x.quantization and x.dtype in CODE_TYPES and x.dtype != native and x not in kept:
            moved = replace(x.quantization, zero_point=x.zero_point + recentring(x.dtype, native))
            changed[x] = replace(x, dtype=native, quantization=moved)
    return substitute(graph, lambda x: changed.get(x, x)) if changed else graph


def _kept(graph: Graph) -> set[Tensor]:
    """The tensors whose type is fixed, or is tied to that of one which is."""
    kept = {*graph.inputs, *graph.outputs, *graph.constants()}
    tied: dict[Tensor, list[Node]] = {}
    for node in graph.nodes:
        if _passes_codes_on(node):
            for tensor in node.inputs + node.outputs:
                tied.setdefault(tensor, []).append(node)
        elif isinstance(node.op, ops.Conv | ops.Dense):
            kept.update(node.inputs[1:])
        elif not is_elementwise(node):  # A mean, for one, rounds its ties by the codes' sign.
            kept.update(node.inputs, node.outputs)
    waiting = list(kept)
    while waiting:
        for node in tied.pop(waiting.pop(), ()):
            reached = {*node.inputs, *node.outputs} - kept
            kept |= reached
            waiting += reached
    return kept


def _passes_codes_on(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Movement) or (isinstance(op, ops.Pool) and op.function == "max")
