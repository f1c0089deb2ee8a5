"""The microkernels that multiply and sum in half precision."""

from dataclasses import replace

from graph_examples.backends.neon.microkernels.arm_loop import BY_LANE_LIMITS, ByLaneLoop
from graph_examples.backends.neon.microkernels.broadcast import BroadcastStep
from graph_examples.backends.neon.microkernels.float32 import fused_multiply_add
from graph_examples.backends.neon.microkernels.record import (
    GemmMicrokernel,
    Microkernel,
    Packing,
    SlidingMicrokernel,
)
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type
from graph_examples.codegen.vectors import Element

# A sum's rounding error grows with its length, so a longer one is cut into blocks.
_MOST_TERMS = 64
_LARGEST_WINDOW = 72  # 3 × 3 × 8. A sliding tile has no blocks.


def in_float32(kernel: SlidingMicrokernel) -> SlidingMicrokernel:
    """A half microkernel's wide form, which reads the same weights but cannot overflow."""
    return replace(
        kernel,
        sums=Type("float", kernel.sums.lanes),
        prepare_inputs=Element.widen,
        multiply_add=lambda sums, inputs, weights: inputs.multiply_add(weights.to("float"), sums),
    )


def _registers_with_totals(machine: Machine, rows: int, vectors: int) -> int:
    return BY_LANE_LIMITS.registers(machine, rows, vectors) + rows * vectors


_FMLA_LOOP = ByLaneLoop("fmla {sums}.8h, {weights}.8h, {row}.h[{lane}]")
_FMLA = GemmMicrokernel(
    name="f16",
    isa="neon",
    needs=("half",),
    serves=("float16",),
    sums=Type("half", 8),
    most_terms=_MOST_TERMS,
    left=Packing("float16"),
    right=Packing("float16"),
    limits=BY_LANE_LIMITS,
    step_cycles=_FMLA_LOOP.step_cycles,
    step=BroadcastStep(fused_multiply_add),
    inner_loop=_FMLA_LOOP,
)
MICROKERNELS: list[Microkernel] = [
    _FMLA,
    # A smaller tile, whose totals stay in registers from one sum to the next.
    replace(
        _FMLA,
        name="f16 in runs",
        most_terms=16 * _MOST_TERMS,
        run_terms=_MOST_TERMS,
        limits=replace(BY_LANE_LIMITS, registers=_registers_with_totals),
    ),
    SlidingMicrokernel(
        name="f16",
        isa="neon",
        needs=("half",),
        serves=("float16",),
        sums=Type("half", 8),
        most_terms=_LARGEST_WINDOW,
        weight="float16",
        by_lane=True,
        prepare_inputs=lambda element, stored: stored,
        multiply_add=fused_multiply_add,
    ),
]
