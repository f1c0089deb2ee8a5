"""Schedules a matrix product's inner loop for aarch64, and hands it to LLVM as assembly.

Each row keeps a few operands in a register, and by-element multiplies take one lane of it at a
time. Weights alternate between two sets of registers. Every load is placed between multiplies, as
soon as its register is free, so that an in-order core never waits for one.

A big core from Armv8.2 on renames registers and runs far ahead by itself. So its weights all pass
through one pair, and the tile is larger for it: fewer instructions, and fewer passes over the rows.

On the A55 a 128-bit load holds the multiplies up. So rows are loaded 8 bytes at a time, and weights
are put together from a vector load, an integer load and an insert, each beside a multiply. The A53
needs a schedule of its own, which is in `a53_loop`.
"""

from dataclasses import dataclass, replace
from itertools import cycle, product

from graph_examples.backends.neon.microkernels.a53_loop import A53Schedule
from graph_examples.backends.neon.microkernels.broadcast import StepCost
from graph_examples.backends.neon.microkernels.record import (
    ROW_BYTES,
    GemmMicrokernel,
    LoopOperands,
    TileLimits,
)
from graph_examples.codegen.machine import Machine
from graph_examples.support.rounding import ceil_div

_ROWS = tuple(f"x{index}" for index in range(1, 10))
_PREFETCH, _PREFETCH_STRIDE, _WEIGHTS, _INDEX = "x10", "x11", "x12", "x13"
_SPARE_REGISTERS = ("x14", "x15")
_LEAST_SPLIT_MULTIPLIES = 3  # For each vector of weights. Fewer could not hide its three parts.
_A53_LOAD_CYCLES = 3  # Of a load that keeps no beat.
_LATENCY, _LOOP_INSTRUCTIONS = 4, 5
_SHARE_OF_OTHERS = 0.06  # What an instruction takes of a cycle, if it issues beside multiplies.


def _runs_ahead(machine: Machine) -> bool:
    return machine.dot and not machine.in_order


def _weight_registers(machine: Machine, vectors: int) -> int:
    return 2 if _runs_ahead(machine) else 2 * vectors


BY_LANE_LIMITS = TileLimits(
    9, 8, lambda machine, rows, vectors: rows * (vectors + 1) + _weight_registers(machine, vectors)
)


class ByLaneLoop:
    """Emits an inner loop from the instructions that add one step to one vector of sums.

    They name {sums}, {weights} and {row}, and the step's {lane} of the row, or its {even} and
    {odd} halves. The loop reads one iteration past its operands, for which buffers leave room.
    """

    def __init__(self, *multiplies: str, pipelines: int = 2) -> None:
        """`pipelines` is how many of a big core's can run these multiplies."""
        self._multiplies, self._pipelines = multiplies, pipelines

    def __call__(self, kernel: GemmMicrokernel, loop: LoopOperands) -> None:
        f, height, vectors = loop.left.function, len(loop.sums), len(loop.sums[0])
        kind = _RunningAhead if _runs_ahead(f.machine) else _Schedule
        general = kind(self._multiplies, kernel.unroll, height, vectors, f.machine)
        with f.when(f.index(loop.iterations) > 0):
            (self._for_a53(f.machine, height, vectors) or general).emit(loop)

    def step_cycles(self, machine: Machine, rows: int, vectors: int) -> float:
        if schedule := self._for_a53(machine, rows, vectors):
            return schedule.step_cycles
        rate = min(machine.fma_per_cycle, self._pipelines) / len(self._multiplies)
        if _runs_ahead(machine):
            loads = vectors + rows / 4
            others = ceil_div(vectors, 2) + (rows + _LOOP_INSTRUCTIONS) / 4
            return max(rows * vectors / rate, loads / 2, _LATENCY) + _SHARE_OF_OTHERS * others
        cycles = StepCost(steps_per_row_load=4)(replace(machine, fma_per_cycle=rate), rows, vectors)
        return cycles + _A53_LOAD_CYCLES * (vectors + rows / 2) if _is_a53(machine) else cycles

    def _for_a53(self, machine: Machine, rows: int, vectors: int) -> A53Schedule | None:
        schedule = A53Schedule(
            self._multiplies, self._multiplies[0].startswith("fmla"), rows, vectors
        )
        return schedule if _is_a53(machine) and schedule.is_possible else None


def _is_a53(machine: Machine) -> bool:
    """Or the A35, the other in-order core of Armv8.0."""
    return machine.in_order and not machine.dot


class _Slots:
    """An iteration's multiplies in order, and the other instructions that follow each."""

    def __init__(self, multiplies: list[str]) -> None:
        self._slots = [[multiply] for multiply in multiplies]

    def place(self, instruction: str, earliest: int, latest: int) -> int:
        """Put an instruction in the first of the least crowded slots of the range."""
        latest = min(latest, len(self._slots) - 1)
        slot = min(range(min(earliest, latest), latest + 1), key=lambda i: len(self._slots[i]))
        self._slots[slot].append(instruction)
        return slot

    def precede(self, instruction: str, multiply: int) -> None:
        self._slots[multiply].insert(0, instruction)

    def spread(self, groups: list[list[str]], first: int, last: int) -> None:
        """Put groups of instructions evenly over the range, in order, in free slots if they can."""
        slots = range(first, last + 1)
        free = [slot for slot in slots if len(self._slots[slot]) == 1]
        chosen = free if len(free) >= len(groups) else slots
        for index, group in enumerate(groups):
            self._slots[chosen[index * len(chosen) // len(groups)]] += group

    def lines(self) -> list[str]:
        return [line for slot in self._slots for line in slot]


@dataclass(frozen=True)
class _Schedule:
    """One tile's loop. Its vector registers hold the rows, the weights and the sums, in order."""

    forms: tuple[str, ...]
    steps: int
    rows: int
    vectors: int
    machine: Machine

    @property
    def _loads_halves(self) -> bool:
        """The later in-order cores, which have i8mm, load 128 bits as readily as 64."""
        return self.machine.in_order and not self.machine.i8mm

    @property
    def _row_bytes(self) -> int:
        return 8 if self._loads_halves else 16

    @property
    def _splits_weights(self) -> bool:
        return self._loads_halves and self.rows * len(self.forms) >= _LEAST_SPLIT_MULTIPLIES

    def emit(self, loop: LoopOperands) -> None:
        f, rows = loop.left.function, [loop.left + loop.pitch * row for row in range(self.rows)]
        iterations = f.index(loop.iterations)
        variables = [*(variable for line in loop.sums for variable in line), loop.prefetch]
        kept = dict(zip([*self._sum_registers, _PREFETCH], variables, strict=True))
        changed = {register: variable.get() for register, variable in kept.items()}
        # One index serves all rows, and ends the loop by counting up to zero.
        changed |= {_WEIGHTS: loop.right, _INDEX: iterations * -ROW_BYTES}
        ends = (row + iterations * ROW_BYTES for row in rows)
        read = dict(zip(_ROWS, ends, strict=False)) | {_PREFETCH_STRIDE: loop.prefetch_stride}
        clobbered = [f"v{index}" for index in range(self._first_sum)]
        clobbered += _SPARE_REGISTERS * self._splits_weights
        results = f.assembly(self._assembly(), changed, read, clobbered)
        for register, variable in kept.items():
            variable.set(results[register])

    @property
    def _first_sum(self) -> int:
        return self.rows + _weight_registers(self.machine, self.vectors)

    @property
    def _sum_registers(self) -> list[str]:
        return [f"v{self._first_sum + index}" for index in range(self.rows * self.vectors)]

    def _assembly(self) -> list[str]:
        slots = _Slots([line for step in range(self.steps) for line in self._multiplies(step)])
        first_loads = self._place_loads(slots)
        end = self.steps * self._per_step
        prefetch = slots.place(f"prfm pldl2keep, [{_PREFETCH}]", 0, end)
        slots.place(f"add {_PREFETCH}, {_PREFETCH}, {_PREFETCH_STRIDE}", prefetch, end)
        return [
            *first_loads,
            ".p2align 4",
            "1:",
            *slots.lines(),
            f"add {_WEIGHTS}, {_WEIGHTS}, #{16 * self.vectors * self.steps}",
            "b.ne 1b",
        ]

    @property
    def _per_step(self) -> int:
        return self.rows * self.vectors * len(self.forms)

    @property
    def _steps_per_load(self) -> int:
        return self.steps * self._row_bytes // 16

    def _weight_register(self, step: int, vector: int) -> int:
        return self.rows + self.vectors * (step % 2) + vector

    def _multiplies(self, step: int) -> list[str]:
        lane, sums = step % self._steps_per_load, self._sum_registers
        return [
            form.format(
                sums=sums[row * self.vectors + vector],
                weights=f"v{self._weight_register(step, vector)}",
                row=f"v{row}",
                lane=lane,
                even=2 * lane,
                odd=2 * lane + 1,
            )
            for form, row, vector in self._order
        ]

    @property
    def _order(self) -> list[tuple[str, int, int]]:
        """The form, the row and the vector of each of a step's multiplies."""
        return list(product(self.forms, range(self.rows), range(self.vectors)))

    @property
    def _row_loads(self) -> list[str]:
        width = "d" if self._row_bytes == 8 else "q"
        return [f"ldr {width}{row}, [{_ROWS[row]}, {_INDEX}]" for row in range(self.rows)]

    def _place_loads(self, slots: _Slots) -> list[str]:
        """Put an iteration's loads among its multiplies, and return those that precede the loop."""
        self._place_row_loads(slots)
        self._place_weight_loads(slots)
        weights = (f"ldr q{self.rows + v}, [{_WEIGHTS}, #{16 * v}]" for v in range(self.vectors))
        return [*self._row_loads, *weights]

    def _place_row_loads(self, slots: _Slots) -> None:
        span = self._steps_per_load * self._per_step
        for end in range(span, self.steps * self._per_step + 1, span):
            slots.place(f"adds {_INDEX}, {_INDEX}, #{self._row_bytes}", end - span, end - span)
            for row, load in enumerate(self._row_loads):
                last_use = end - 1 - (self.rows - 1 - row) * self.vectors
                slots.place(load, last_use, last_use)

    def _place_weight_loads(self, slots: _Slots) -> None:
        """Load each step's weights during the step before."""
        for step in range(self.steps):
            first, last = step * self._per_step, (step + 1) * self._per_step - 1
            loads = [
                (self._weight_register(step + 1, v), 16 * ((step + 1) * self.vectors + v))
                for v in range(self.vectors)
            ]
            if self._splits_weights:
                slots.spread(_split_loads(loads), first, last)
                continue
            for register, offset in loads:
                slots.place(f"ldr q{register}, [{_WEIGHTS}, #{offset}]", first, last)


class _RunningAhead(_Schedule):
    """Loads each operand just before its first multiply, and the weights two vectors at a time."""

    def _weight_register(self, step: int, vector: int) -> int:
        return self.rows + vector % 2

    @property
    def _order(self) -> list[tuple[str, int, int]]:
        order = product(range(self.vectors), self.forms, range(self.rows))
        return [(form, row, vector) for vector, form, row in order]

    def _place_loads(self, slots: _Slots) -> list[str]:
        for row, load in enumerate(self._row_loads):
            slots.precede(load, row)
        slots.place(f"adds {_INDEX}, {_INDEX}, #{ROW_BYTES}", self.rows, self.rows)
        for step, vector in product(range(self.steps), range(0, self.vectors, 2)):
            number, is_last = step * self.vectors + vector, vector + 1 == self.vectors
            load = f"ldr q{self.rows}" if is_last else f"ldp q{self.rows}, q{self.rows + 1}"
            first_use = number * self.rows * len(self.forms)
            slots.precede(f"{load}, [{_WEIGHTS}, #{16 * number}]", first_use)
        return []


def _split_loads(loads: list[tuple[int, int]]) -> list[list[str]]:
    """Load registers from offsets in halves, as groups that each follow a multiply of their own.

    An insert comes after the next register's loads, by when its own have arrived.
    """
    groups: list[list[str]] = []
    insert: list[str] = []
    for (register, offset), spare in zip(loads, cycle(_SPARE_REGISTERS)):
        low = f"ldr d{register}, [{_WEIGHTS}, #{offset}]"
        groups.append([f"ldr {spare}, [{_WEIGHTS}, #{offset + 8}]"])
        groups += [[low], insert]
        insert = [f"ins v{register}.d[1], {spare}"]
    return [*groups, [], insert]
