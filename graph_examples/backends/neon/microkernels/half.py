"""The microkernels that multiply and sum in half precision."""

from dataclasses import replace

from graph_examples.backends.neon.codegen.values import Type
from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.microkernels.arm_loop import BY_LANE_LIMITS, ByLaneLoop
from graph_examples.backends.neon.microkernels.broadcast import BroadcastStep, StepCost
from graph_examples.backends.neon.microkernels.float32 import fused_multiply_add
from graph_examples.backends.neon.microkernels.record import (
    GemmMicrokernel,
    Microkernel,
    Packing,
    SlidingMicrokernel,
)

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


MICROKERNELS: list[Microkernel] = [
    GemmMicrokernel(
        name="f16",
        isa="neon",
        needs=("half",),
        serves=("float16",),
        sums=Type("half", 8),
        most_terms=_MOST_TERMS,
        left=Packing("float16"),
        right=Packing("float16"),
        limits=BY_LANE_LIMITS,
        step_cycles=StepCost(steps_per_row_load=4),
        step=BroadcastStep(fused_multiply_add),
        inner_loop=ByLaneLoop("fmla {sums}.8h, {weights}.8h, {row}.h[{lane}]"),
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
