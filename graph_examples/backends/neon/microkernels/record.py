"""The records that describe a microkernel: all that planners and routines may know of one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graph_examples.codegen.function import Variable
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Array, Tensor

ROW_BYTES = 16  # What one iteration of an inner loop takes of each row: a register on Arm.
Sums = list[list[Value]]  # By row of a tile, and then by vector of columns.
Pitch = Any  # A number, or a `Value` in a routine that takes it as an argument.
MultiplyAdd = Callable[[Value, Value, Value], Value]  # Takes sums, inputs and weights.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Microkernel:
    """One instruction set's way to multiply one kind of data."""

    name: str  # Unique within its instruction set and class. Profiles show it.
    isa: str
    needs: tuple[str, ...] = ()  # From `Machine.extensions`.
    serves: tuple[str, ...]  # The types of input tensor.
    sums: Type  # A vector of sums, with a lane for each filter.
    most_terms: int = 0  # The products that a sum may take, if the layer's totals are wider.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.isa} {self.name})"

    def suits(self, machine: Machine, dtype: str) -> bool:
        runs = self.isa == machine.isa and machine.extensions.issuperset(self.needs)
        return runs and dtype in self.serves


@dataclass(frozen=True)
class Packing:
    """How an operand is stored: its type, and how many terms of one sum lie side by side.

    Codes that are widened have their zero point taken off. 8-bit ones keep it.
    """

    dtype: str
    run: int = 1

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class TileLimits:
    """The largest register tiles. `registers` counts what one of so many rows and vectors needs."""

    rows: int
    vectors: int
    registers: Callable[[Machine, int, int], int]


@dataclass(frozen=True)
class LoopOperands:
    """What an inner loop works on. It adds to `sums`, and moves `prefetch` on as it goes."""

    sums: list[list[Variable]]
    left: Value  # The first row.
    pitch: Pitch
    right: Value
    iterations: Value | int  # May be zero.
    prefetch: Variable
    prefetch_stride: Value  # Bytes for each iteration, which are at most `prefetch_lines`.
    prefetch_lines: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GemmMicrokernel(Microkernel):
    """Multiplies a tile of a matrix product, one step of `depth` terms after another.

    The left operand is rows. The right one is panels, in which each step holds the tile's vectors
    in turn, and a vector holds `right.run` terms of each of its columns until it has `depth`.
    """

    left: Packing
    right: Packing
    limits: TileLimits
    # The cost of a step, for a tile of so many rows and vectors.
    step_cycles: Callable[[Machine, int, int], float]
    # Emits one step, from the sums, the first row, the rows' pitch and the panel's vectors.
    step: Callable[["GemmMicrokernel", Sums, Value, Pitch, Value], Sums]
    inner_loop: Callable[["GemmMicrokernel", LoopOperands], None]
    # Which of a step's runs a column holds at a place, if they are not in order.
    run_at: Callable[[int, int], int] | None = None
    # If two products share 16 bits, this tells the constant weights that cannot overflow them.
    takes_weights: Callable[[Tensor], bool] | None = None
    # If not 0, sums start from zero after so many terms, and go into a second set of registers.
    run_terms: int = 0

    @property
    def depth(self) -> int:
        return self.left.run

    @property
    def columns(self) -> int:
        """The columns in one vector."""
        return self.sums.lanes

    @property
    def left_bytes(self) -> int:
        """What a step takes of each row."""
        return self.depth * self.left.size

    @property
    def right_bytes(self) -> int:
        """What a step takes of a panel, for each vector."""
        return self.columns * self.depth * self.right.size

    @property
    def unroll(self) -> int:
        """The steps in one iteration of the inner loop."""
        return ROW_BYTES // self.left_bytes

    @property
    def right_order(self) -> list[tuple[int, int]]:
        """The column and the term of each element of a vector of the right operand."""
        run, run_at = self.right.run, self.run_at or (lambda place, column: place)
        return [
            (column, run_at(place, column) * run + term)
            for place in range(self.depth // run)
            for column in range(self.columns)
            for term in range(run)
        ]

    @property
    def keeps_zero_points(self) -> bool:
        return self.left.size == 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SlidingMicrokernel(Microkernel):
    """Multiplies a vector of filters by a run of pixels, one tap after another."""

    weight: str
    by_lane: bool  # A multiply can take its input from any lane of a register, at no cost.
    spare_registers: int = 1  # Besides the sums and a row of taps.
    # Turns centred weights into values that `weight` can hold.
    prepare_weights: Callable[[Array], Array] = np.asarray
    # Turns inputs, as they are stored, into what `multiply_add` takes.
    prepare_inputs: Callable[[Element, Value], Value] = Element.widen
    multiply_add: MultiplyAdd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DotMicrokernel(Microkernel):
    """Adds `terms` products of 8-bit codes and int8 weights to each lane, for `DotConv`.

    With one term, `multiply_add` takes eight codes, and sums of 16 bits that hold two products.
    """

    inputs: str  # The type of the codes.
    terms: int = 4
    mixed_vectors: int  # The most vectors of filters in a block that holds several groups.
    multiply_add: MultiplyAdd
