"""The microkernels for 8-bit tensors. They sum in 32 bits, from codes or from centred int16."""

from functools import partial

import numpy as np

from graph_examples.backends.neon.arithmetic.codes import (
    byte_pair_products,
    dot_product,
    multiply_bytes,
    pair_products,
)
from graph_examples.backends.neon.microkernels import byte_products, smmla
from graph_examples.backends.neon.microkernels.arm_loop import BY_LANE_LIMITS, ByLaneLoop
from graph_examples.backends.neon.microkernels.broadcast import (
    BroadcastStep,
    StepCost,
    broadcast_limits,
    unrolled_loop,
)
from graph_examples.backends.neon.microkernels.record import (
    DotMicrokernel,
    GemmMicrokernel,
    Microkernel,
    Packing,
    SlidingMicrokernel,
    TileLimits,
)
from graph_examples.codegen.machine import AVX2, AVX512, Machine
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import LINE_BYTES
from graph_examples.graph import Tensor
from graph_examples.graph.fixed_point import recentring
from graph_examples.graph.sum_bounds import MAX_INT32_PRODUCTS

_CODES = ("int8", "uint8")
# Eight rows' addresses fit the general registers, and eight vectors are left to requantise with.
_AVX512_LIMITS = TileLimits(8, 4, lambda _, rows, vectors: rows * vectors + 8)


def _smlal(sums: Value, inputs: Value, weights: Value) -> Value:
    return sums + inputs.to("i32") * weights.to("i32")


def _smlal_twice(sums: Value, inputs: Value, weights: Value) -> Value:
    """Add two terms, whose weights lie in the vector's two halves."""
    for half in (0, 1):
        term = weights.bits_as("i16").shuffle(range(4 * half, 4 * half + 4))
        sums = sums + term.to("i32") * inputs.bits_as("i16").shuffle([half] * 4).to("i32")
    return sums


def _pmaddwd(sums: Value, inputs: Value, weights: Value) -> Value:
    """Add two 16-bit products to each lane. On codes they cannot saturate."""
    return sums + pair_products(inputs, weights)


def _pmaddubsw(sums: Value, codes: Value, weights: Value) -> Value:
    """Add four 8-bit products to each lane, in three instructions where `_pmaddwd` takes four."""
    pairs = byte_pair_products(codes, weights)
    return sums + pair_products(pairs, pairs.like(1))


def _has_seven_bits(weights: Tensor) -> bool:
    """Whether weights are symmetric and within ±64, as ONNX Runtime's `reduce_range` makes them."""
    if weights.zero_point + recentring(weights.dtype, "int8"):
        return False
    values = weights.values()
    return max(int(values.max()) - weights.zero_point, weights.zero_point - int(values.min())) <= 64


def _vnni_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """Favour tiles whose codes fill a cache line: it takes one store, and no thread shares it."""
    is_short = machine.vector_bytes == LINE_BYTES and vectors < 4
    return StepCost()(machine, rows, vectors) + 0.25 * is_short


def _byte_products(depth: int) -> GemmMicrokernel:
    return GemmMicrokernel(
        name=f"mull{depth}",
        isa="neon",
        serves=_CODES,
        sums=Type("i32", 4),
        left=Packing("int8", run=depth),
        right=Packing("int8", run=2),
        run_at=partial(byte_products.pair_at, depth=depth),
        takes_weights=byte_products.two_products_fit if depth > 8 else None,
        limits=byte_products.LIMITS,
        step_cycles=partial(byte_products.step_cycles, depth=depth),
        step=byte_products.step,
        inner_loop=unrolled_loop,
    )


_SDOT_LOOP = ByLaneLoop("sdot {sums}.4s, {weights}.16b, {row}.4b[{lane}]")
_SMLAL_LOOP = ByLaneLoop(
    "smlal {sums}.4s, {weights}.4h, {row}.h[{even}]",
    "smlal2 {sums}.4s, {weights}.8h, {row}.h[{odd}]",
    pipelines=1,
)
_ARM: list[Microkernel] = [
    GemmMicrokernel(
        name="mmla",
        isa="neon",
        needs=("dot", "i8mm"),
        serves=_CODES,
        sums=Type("i32", 4),
        left=Packing("int8", run=8),
        right=Packing("int8", run=8),
        limits=smmla.LIMITS,
        step_cycles=smmla.step_cycles,
        step=smmla.step,
        inner_loop=smmla.inner_loop,
    ),
    GemmMicrokernel(
        name="dot",
        isa="neon",
        needs=("dot",),
        serves=_CODES,
        sums=Type("i32", 4),
        left=Packing("int8", run=4),
        right=Packing("int8", run=4),
        limits=BY_LANE_LIMITS,
        step_cycles=_SDOT_LOOP.step_cycles,
        step=BroadcastStep(dot_product),
        inner_loop=_SDOT_LOOP,
    ),
    GemmMicrokernel(
        name="i16",
        isa="neon",
        serves=_CODES,
        sums=Type("i32", 4),
        most_terms=MAX_INT32_PRODUCTS,
        left=Packing("int16", run=2),
        right=Packing("int16"),
        limits=BY_LANE_LIMITS,
        step_cycles=_SMLAL_LOOP.step_cycles,
        step=BroadcastStep(_smlal_twice),
        inner_loop=_SMLAL_LOOP,
    ),
    _byte_products(16),
    _byte_products(8),
    DotMicrokernel(
        name="dot",
        isa="neon",
        needs=("dot",),
        serves=_CODES,
        sums=Type("i32", 4),
        inputs="int8",
        mixed_vectors=2,
        multiply_add=dot_product,
    ),
    DotMicrokernel(
        name="mull",
        isa="neon",
        serves=_CODES,
        sums=Type("i32", 4),
        inputs="int8",
        terms=1,
        mixed_vectors=2,
        multiply_add=lambda sums, codes, weights: sums + multiply_bytes(codes, weights),
    ),
    SlidingMicrokernel(
        name="i16",
        isa="neon",
        serves=_CODES,
        sums=Type("i32", 4),
        most_terms=MAX_INT32_PRODUCTS,
        weight="int16",
        by_lane=True,
        spare_registers=3,
        prepare_inputs=lambda element, stored: element.widen(stored, "i16"),
        multiply_add=_smlal,
    ),
]


def _x86(machine: Machine) -> list[Microkernel]:
    sums = Type("i32", machine.lanes)

    def limits(temporaries: int) -> TileLimits:
        return _AVX512_LIMITS if machine is AVX512 else broadcast_limits(machine, temporaries)

    return [
        GemmMicrokernel(
            name="dot",
            isa=machine.isa,
            needs=("dot",),
            serves=_CODES,
            sums=sums,
            left=Packing("uint8", run=4),
            right=Packing("int8", run=4),
            limits=limits(temporaries=0),
            step_cycles=_vnni_cycles,
            step=BroadcastStep(dot_product),
            inner_loop=unrolled_loop,
        ),
        GemmMicrokernel(
            name="i16",
            isa=machine.isa,
            serves=_CODES,
            sums=sums,
            most_terms=MAX_INT32_PRODUCTS,
            left=Packing("int16", run=2),
            right=Packing("int16", run=2),
            limits=limits(temporaries=1),  # For products on their way to a sum.
            step_cycles=StepCost(),
            step=BroadcastStep(_pmaddwd, names_registers=True),
            inner_loop=unrolled_loop,
        ),
        GemmMicrokernel(
            name="i7",
            isa=machine.isa,
            serves=_CODES,
            sums=sums,
            left=Packing("uint8", run=4),
            right=Packing("int8", run=4),
            takes_weights=_has_seven_bits,
            limits=limits(temporaries=2),  # For those products, and for the ones that add them.
            step_cycles=lambda *tile: 1.5 * StepCost()(*tile),
            step=BroadcastStep(_pmaddubsw, names_registers=True),
            inner_loop=unrolled_loop,
        ),
        DotMicrokernel(
            name="dot",
            isa=machine.isa,
            needs=("dot",),
            serves=_CODES,
            sums=sums,
            inputs="uint8",
            mixed_vectors=1,
            multiply_add=dot_product,
        ),
        SlidingMicrokernel(
            name="i16",
            isa=machine.isa,
            serves=_CODES,
            sums=sums,
            most_terms=MAX_INT32_PRODUCTS,
            # The instruction multiplies pairs, so each weight is followed by a zero.
            weight="uint32",
            prepare_weights=lambda centred: centred.view(np.uint16),
            by_lane=False,
            spare_registers=3,
            multiply_add=lambda *operands: _pmaddwd(*operands).pinned(),
        ),
    ]


MICROKERNELS = [*_ARM, *_x86(AVX2), *_x86(AVX512)]
