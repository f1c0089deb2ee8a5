"""The microkernels that sum in float32. They also serve half tensors, which they widen."""

from dataclasses import replace

from graph_examples.backends.neon.microkernels.arm_loop import BY_LANE_LIMITS, ByLaneLoop
from graph_examples.backends.neon.microkernels.broadcast import (
    BroadcastStep,
    StepCost,
    broadcast_limits,
    unrolled_loop,
)
from graph_examples.backends.neon.microkernels.record import (
    GemmMicrokernel,
    Microkernel,
    Packing,
    SlidingMicrokernel,
)
from graph_examples.codegen.machine import AVX2, AVX512, NEON, Machine
from graph_examples.codegen.values import Type, Value

_FLOATS = ("float32", "float16")


def fused_multiply_add(sums: Value, inputs: Value, weights: Value) -> Value:
    return inputs.multiply_add(weights, sums)


def _sliding(machine: Machine, *, by_lane: bool) -> SlidingMicrokernel:
    return SlidingMicrokernel(
        name="f32",
        isa=machine.isa,
        serves=_FLOATS,
        sums=Type("float", machine.lanes),
        weight="float32",
        by_lane=by_lane,
        multiply_add=fused_multiply_add,
    )


def _x86(machine: Machine) -> list[Microkernel]:
    gemm = GemmMicrokernel(
        name="f32",
        isa=machine.isa,
        serves=("float32",),
        sums=Type("float", machine.lanes),
        left=Packing("float32"),
        right=Packing("float32"),
        limits=broadcast_limits(machine),
        step_cycles=StepCost(),
        step=BroadcastStep(fused_multiply_add),
        inner_loop=unrolled_loop,
    )
    # Widening weights in the loop is free on x86, but would take a multiply's slot on Arm.
    widening = replace(gemm, name="f32 from f16", serves=("float16",), right=Packing("float16"))
    return [gemm, widening, _sliding(machine, by_lane=False)]


_FMLA_LOOP = ByLaneLoop("fmla {sums}.4s, {weights}.4s, {row}.s[{lane}]")
_FMLA = GemmMicrokernel(
    name="f32",
    isa="neon",
    serves=_FLOATS,
    sums=Type("float", 4),
    left=Packing("float32"),
    right=Packing("float32"),
    limits=BY_LANE_LIMITS,
    step_cycles=_FMLA_LOOP.step_cycles,
    step=BroadcastStep(fused_multiply_add),
    inner_loop=_FMLA_LOOP,
)

MICROKERNELS = [_FMLA, _sliding(NEON, by_lane=True), *_x86(AVX2), *_x86(AVX512)]
