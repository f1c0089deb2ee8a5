"""The end of every weighted kernel: residual, activation or requantisation, and the store."""

from dataclasses import dataclass

from graph_examples.backends.neon.codegen.floats import activate
from graph_examples.backends.neon.codegen.integers import Requantizer
from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.backends.neon.codegen.vectors import FLOAT32, Element
from graph_examples.graph import ops


@dataclass(frozen=True)
class Epilogue:
    """Its parameters lie before the weights, as rows of 32-bit values with one for each filter.

    The first row is the bias. For integers, the multipliers and the exponents follow.
    """

    pitch: int
    element: Element = FLOAT32
    activation: ops.Activation = ops.IDENTITY
    residual_pitch: int | None = None
    requantizer: Requantizer | None = None

    @property
    def sum_element(self) -> str:
        return "i32" if self.requantizer else "float"

    @property
    def total_element(self) -> str:
        return "i64" if self.requantizer and self.requantizer.wide else self.sum_element

    def parameter_bytes(self, columns: int) -> int:
        return 4 * columns * (3 if self.requantizer else 1)

    def scales(self, bias: Value, columns: int) -> tuple[Value, ...]:
        """What `finish` needs for the vector of filters whose bias lies at `bias`."""
        f = bias.function
        rows = (1, 2) if self.requantizer else ()
        return tuple(f.load(bias + 4 * columns * row, Type("i32", f.machine.lanes)) for row in rows)

    def finish(
        self,
        sums: Value,
        target: Value,
        residual: Value,
        count: int,
        scales: tuple[Value, ...] = (),
    ) -> None:
        if self.requantizer:
            result = self.requantizer.apply(sums, *scales)
        else:
            if self.residual_pitch is not None:
                sums = sums + self.element.read(residual, count, sums.type.lanes)
            result = activate(self.activation, sums)
        self.element.write(target, result, count)
