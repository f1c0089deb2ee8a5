"""The inner loop of `Gemm` on aarch64, scheduled here and handed to LLVM as assembly.

Each row keeps 16 bytes of operands in a register, and by-element multiplies take one lane of it at
a time. Weights alternate between two sets of registers. Every load is placed between multiplies,
as soon as its register is free, so that an in-order core never waits for one.
"""

from dataclasses import dataclass

from graph_examples.backends.neon.codegen.function import Variable
from graph_examples.backends.neon.codegen.values import Type, Value

_MULTIPLIES = {
    "f32": ["fmla {sums}.4s, {weights}.4s, {row}.s[{lane}]"],
    "f16": ["fmla {sums}.8h, {weights}.8h, {row}.h[{lane}]"],
    "dot": ["sdot {sums}.4s, {weights}.16b, {row}.4b[{lane}]"],
    "i16": [
        "smlal {sums}.4s, {weights}.4h, {row}.h[{even}]",
        "smlal2 {sums}.4s, {weights}.8h, {row}.h[{odd}]",
    ],
}
_SPARE_REGISTERS = ("x14", "x15", "x16", "x17")
_LOAD_LATENCY = 3


def registers_needed(rows: int, vectors: int) -> int:
    return rows * vectors + rows + 2 * vectors


@dataclass(frozen=True)
class _Load:
    free_after: int  # The multiply that last reads the register.
    register: int
    pointer: str
    offset: int | None  # None for a row, whose pointer moves on with the load.


@dataclass(frozen=True)
class ArmLoop:
    """It reads one turn past its rows and weights, for which every buffer leaves room."""

    scheme: str
    rows: int
    vectors: int
    in_order: bool

    @property
    def steps(self) -> int:
        return 8 if self.scheme == "f16" else 4

    def emit(
        self,
        sums: list[list[Variable]],
        rows: list[Value],
        weights: Value,
        turns: Value,
        ahead: Variable,
        pace: Value,
    ) -> None:
        f = weights.function
        totals = [variable for line in sums for variable in line]
        changed = [*(total.get() for total in totals), ahead.get(), *rows, weights, turns]
        constraints = ["=&w"] * len(totals) + ["=&r"] * (len(changed) - len(totals))
        constraints += [*map(str, range(len(changed))), "r"]
        clobbered = [f"v{index}" for index in range(self.rows + 2 * self.vectors)]
        clobbered += [*_SPARE_REGISTERS * self.in_order, "cc", "memory"]
        constraints += [f"~{{{name}}}" for name in clobbered]
        results = Type(f"{{{', '.join(str(value.type) for value in changed)}}}")
        text = "\\0A".join(self._assembly(pace=f"${2 * len(changed)}"))
        operands = ", ".join(map(str, [*changed, pace]))
        outcome = f.compute(
            results,
            f'call {results} asm sideeffect "{text}", "{",".join(constraints)}"({operands})',
        )
        for index, variable in enumerate([*totals, ahead]):
            variable.set(f.compute(variable.type, f"extractvalue {outcome}, {index}"))

    def _assembly(self, pace: str) -> list[str]:
        first = self.rows * self.vectors
        ahead, *rows, weights, turns = (f"${first + index}" for index in range(self.rows + 3))
        multiplies, loads = self._work(rows, weights)
        extras = [f"prfm pldl2keep, [{ahead}]", f"add {ahead}, {ahead}, {pace}"]
        extras.append(f"subs {turns}, {turns}, #1")
        return [
            *(f"ldr q{row}, [{pointer}], #16" for row, pointer in enumerate(rows)),
            *(f"ldr q{self.rows + v}, [{weights}, #{16 * v}]" for v in range(self.vectors)),
            ".p2align 4",
            "1:",
            *self._interleave(multiplies, loads, extras),
            f"add {weights}, {weights}, #{16 * self.vectors * self.steps}",
            "b.ne 1b",
        ]

    def _work(self, rows: list[str], weights: str) -> tuple[list[str], list[_Load]]:
        """One turn's multiplies in order, and the loads that feed the steps after theirs."""
        multiplies: list[str] = []
        loads = []
        for step in range(self.steps):
            current, following = (self.rows + self.vectors * (s % 2) for s in (step, step + 1))
            loads += [
                _Load(len(multiplies), following + v, weights, 16 * ((step + 1) * self.vectors + v))
                for v in range(self.vectors)
            ]
            for form in (forms := _MULTIPLIES[self.scheme]):
                for row in range(self.rows):
                    multiplies += [
                        form.format(
                            sums=f"${row * self.vectors + v}",
                            weights=f"v{current + v}",
                            row=f"v{row}",
                            lane=step,
                            even=2 * step,
                            odd=2 * step + 1,
                        )
                        for v in range(self.vectors)
                    ]
                    if step == self.steps - 1 and form == forms[-1]:
                        loads.append(_Load(len(multiplies) - 1, row, rows[row], None))
        return multiplies, loads

    def _interleave(
        self, multiplies: list[str], loads: list[_Load], extras: list[str]
    ) -> list[str]:
        after: list[list[str]] = [[] for _ in multiplies]

        def place(instruction: str, earliest: int, latest: int) -> int:
            """In the first empty slot of the range, else in its least crowded."""
            latest = min(latest, len(after) - 1)
            slot = min(range(min(earliest, latest), latest + 1), key=lambda i: len(after[i]))
            after[slot].append(instruction)
            return slot

        per_step = len(multiplies) // self.steps
        spare = 0
        for load in sorted(loads, key=lambda load: (load.offset is not None, load.free_after)):
            last = load.free_after + per_step - 1
            if load.offset is None:
                place(f"ldr q{load.register}, [{load.pointer}], #16", load.free_after, last)
            elif not self.in_order or per_step < 3 * self.vectors + _LOAD_LATENCY:
                place(
                    f"ldr q{load.register}, [{load.pointer}, #{load.offset}]", load.free_after, last
                )
            else:
                # A 128-bit load cannot issue beside a multiply there, but each of these can.
                high = _SPARE_REGISTERS[spare % len(_SPARE_REGISTERS)]
                spare += 1
                start = load.free_after
                a = place(f"ldr {high}, [{load.pointer}, #{load.offset + 8}]", start, last)
                b = place(f"ldr d{load.register}, [{load.pointer}, #{load.offset}]", start, last)
                place(f"ins v{load.register}.d[1], {high}", max(a, b) + _LOAD_LATENCY, last)
        slot = 0
        for instruction in extras:
            slot = place(instruction, slot, len(after) - 1)
        return [
            line for pair in zip(multiplies, after, strict=True) for line in (pair[0], *pair[1])
        ]
