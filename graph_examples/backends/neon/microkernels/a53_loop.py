"""Schedules a matrix product's inner loop for the Cortex-A53, and hands it to LLVM as assembly.

That core issues an integer load beside a multiply, but no vector load. One cycle without a multiply
can bring 16 bytes, though: a load of one register's lower half, and an insert into another's upper
half from an integer register. So every operand comes that way, and two rows share a register.

Nor can a vector load issue on the fourth cycle after an `fmla`. So a float loop keeps a strict beat
of one such cycle and three multiplies, in which the fourth cycle after a load is the next load's.
"""

from dataclasses import dataclass

from graph_examples.backends.neon.microkernels.record import LoopOperands
from graph_examples.codegen.vectors import LINE_BYTES
from graph_examples.support.rounding import ceil_div

_BEAT = 3  # The multiplies between two cycles of loads.
_STEPS = 4  # In an iteration. Half a register holds a row's terms for two.
_ROWS = tuple(f"x{index}" for index in range(1, 10))
_PREFETCH, _PREFETCH_STRIDE, _WEIGHTS, _COUNT, _UPPER_HALF = "x10", "x11", "x12", "x13", "x14"
_ROWS_AHEAD, _WEIGHTS_AHEAD = LINE_BYTES, 4 * LINE_BYTES  # How far L1's prefetches lead.
_ODD_VECTOR_SHARE = 0.03


@dataclass(frozen=True)
class _Load:
    """Fills a register's halves from one or two pointers, between two of the multiplies."""

    register: int
    pointers: tuple[str, ...]
    free: int  # The first multiply that no longer reads what the register held.
    due: int  # The first that reads what it gets.

    @property
    def lower(self) -> str:
        return f"ldr d{self.register}, [{self.pointers[0]}], #8"

    @property
    def upper(self) -> list[str]:
        return [f"ldr {_UPPER_HALF}, [{pointer}], #8" for pointer in self.pointers[1:]]

    @property
    def insert(self) -> list[str]:
        return [f"ins v{self.register}.d[1], {_UPPER_HALF}" for _ in self.pointers[1:]]


@dataclass(frozen=True)
class A53Schedule:
    """One tile's loop. Registers hold two sets of rows, two of weights, a spare and the sums."""

    forms: tuple[str, ...]
    keeps_beat: bool
    rows: int
    vectors: int

    @property
    def is_possible(self) -> bool:
        """Whether the registers suffice, and a step has multiplies enough to hide its loads."""
        fits = self._spare + 1 + self.rows * self.vectors <= 32
        return fits and self.rows * len(self.forms) >= _BEAT

    @property
    def step_cycles(self) -> float:
        multiplies, loads = _STEPS * self._per_step, len(self._loads()) + 1
        if self.keeps_beat:
            return (_BEAT + 1) * max(ceil_div(multiplies, _BEAT), loads) / _STEPS
        # An odd vector of sums takes as long to narrow to codes and to store as two do.
        return (multiplies + loads) / _STEPS * (1 + _ODD_VECTOR_SHARE * (self.vectors % 2))

    def emit(self, loop: LoopOperands) -> None:
        f = loop.left.function
        variables = [*(variable for line in loop.sums for variable in line), loop.prefetch]
        sums = [f"v{self._spare + 1 + index}" for index in range(self.rows * self.vectors)]
        kept = dict(zip([*sums, _PREFETCH], variables, strict=True))
        changed = {register: variable.get() for register, variable in kept.items()}
        changed |= {_WEIGHTS: loop.right, _COUNT: f.index(loop.iterations)}
        changed |= {_ROWS[row]: loop.left + loop.pitch * row for row in range(self.rows)}
        clobbered = [*(f"v{index}" for index in range(self._spare + 1)), _UPPER_HALF]
        read = {_PREFETCH_STRIDE: loop.prefetch_stride}
        results = f.assembly(self.lines(), changed, read, clobbered)
        for register, variable in kept.items():
            variable.set(results[register])

    def lines(self) -> list[str]:
        return [*self._first_loads(), ".p2align 3", "1:", *self._body(), "b.ne 1b"]

    @property
    def _pairs(self) -> int:
        return ceil_div(self.rows, 2)

    @property
    def _spare(self) -> int:
        return 2 * (self._pairs + self.vectors)

    @property
    def _per_step(self) -> int:
        return self.rows * self.vectors * len(self.forms)

    def _row_register(self, step: int, row: int) -> int:
        return self._pairs * (step // 2 % 2) + row // 2

    def _weight_register(self, step: int, vector: int) -> int:
        return 2 * self._pairs + self.vectors * (step % 2) + vector

    def _multiplies(self) -> list[str]:
        return [
            form.format(
                sums=f"v{self._spare + 1 + row * self.vectors + vector}",
                weights=f"v{self._weight_register(step, vector)}",
                row=f"v{self._row_register(step, row)}",
                lane=(lane := 2 * (row % 2) + step % 2),
                even=2 * lane,
                odd=2 * lane + 1,
            )
            for step in range(_STEPS)
            for vector in range(self.vectors)
            for form in self.forms
            for row in range(self.rows)
        ]

    def _loads(self) -> list[_Load]:
        """What an iteration loads for its later steps and for the next one's first, by urgency."""
        per_vector, loads = self._per_step // self.vectors, []
        for step in range(1, _STEPS + 1):
            start = step * self._per_step
            for vector in range(self.vectors):
                due = start + vector * per_vector
                free = due + per_vector - 2 * self._per_step
                loads.append(_Load(self._weight_register(step, vector), (_WEIGHTS,) * 2, free, due))
            for row in range(0, self.rows, 2) if step % 2 == 0 else ():
                pointers, free = _ROWS[: self.rows][row : row + 2], start - 2 * self._per_step
                loads.append(_Load(self._row_register(step, row), pointers, free, start + row))
        return sorted(loads, key=lambda load: load.due)

    def _first_loads(self) -> list[str]:
        first = [load for load in self._loads() if load.due >= _STEPS * self._per_step]
        rows = [load for load in first if _WEIGHTS not in load.pointers]
        return [
            *(load.lower for load in rows),
            *(f"ldr q{load.register}, [{_WEIGHTS}], #16" for load in first if load not in rows),
            *(f"ld1 {{v{x.register}.d}}[1], [{p}], #8" for x in rows for p in x.pointers[1:]),
        ]

    def _integer_work(self) -> list[str]:
        """The count, and prefetches: of both operands into L1, and of the next block into L2."""
        ahead = range(_WEIGHTS_AHEAD, _WEIGHTS_AHEAD + LINE_BYTES * self.vectors, LINE_BYTES)
        return [
            f"subs {_COUNT}, {_COUNT}, #1",
            f"prfm pldl2keep, [{_PREFETCH}]",
            f"add {_PREFETCH}, {_PREFETCH}, {_PREFETCH_STRIDE}",
            *(f"prfm pldl1keep, [{_WEIGHTS}, #{offset}]" for offset in ahead),
            *(f"prfm pldl1keep, [{row}, #{_ROWS_AHEAD}]" for row in _ROWS[: self.rows]),
        ]

    def _body(self) -> list[str]:
        multiplies, others, lines = self._multiplies(), self._integer_work(), []
        for start, loads in zip(range(0, len(multiplies), _BEAT), self._load_cycles(), strict=True):
            first, *rest = multiplies[start : start + _BEAT]
            lines += [*loads, first]
            for multiply in rest:
                lines += [*others[:1], multiply]
                others = others[1:]
        return lines + others

    def _load_cycles(self) -> list[list[str]]:
        """What comes before each beat's multiplies. A load's insert waits for the next load."""
        waiting, end, cycles = self._loads(), _STEPS * self._per_step, []
        unfinished: list[_Load] = []
        for now in range(0, end, _BEAT):
            # What is due by then cannot wait for the next beat.
            horizon = now + _BEAT if now + _BEAT < end else 2 * end
            ready = [load for load in waiting if load.free <= now]
            lines: list[str] = []
            for load in [load for load in ready if load.due <= horizon] or ready[:1]:
                lines += [load.lower, *(x for each in unfinished for x in each.insert), *load.upper]
                unfinished = [load] if load.insert else []
                waiting.remove(load)
            if unfinished and (unfinished[0].due <= horizon or (self.keeps_beat and not lines)):
                lines += unfinished.pop().insert
            if self.keeps_beat and not lines:
                lines.append(f"ldr d{self._spare}, [{_WEIGHTS}]")
            cycles.append(lines)
        return cycles
