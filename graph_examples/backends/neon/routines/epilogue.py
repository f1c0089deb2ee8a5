"""What a weighted routine needs of the epilogue that takes its vectors of sums to memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.codegen.values import Value
from graph_examples.codegen.vectors import FLOAT32, Element, pieces


@dataclass(frozen=True)
class EpilogueEmitter(ABC):
    """Emits an `Epilogue` for an output whose pixels lie `pitch` apart.

    Its parameters lie before the weights, as rows of 32-bit values with one for each filter. The
    first row is the bias, which the routine adds.
    """

    pitch: int
    element: Element = FLOAT32
    residual_pitch: int | None = None

    @property
    @abstractmethod
    def bias_element(self) -> str: ...

    @property
    def total_element(self) -> str:
        """The type of the totals that `finish` takes. A microkernel's own sums may be narrower."""
        return self.bias_element

    @property
    def parameter_rows(self) -> int:
        return 1

    @property
    def vectors_together(self) -> int | None:
        """The most vectors for `finish_row`, if registers cannot hold the parameters of more."""
        return None

    @property
    def is_general(self) -> bool:
        """Whether layers that differ in their numbers have equal epilogues, the pitch apart."""
        return False

    def parameter_bytes(self, columns: int) -> int:
        return 4 * columns * self.parameter_rows

    def load_parameters(self, bias: Value, columns: int) -> tuple[Value, ...]:
        """Load what `finish` needs for the vector of filters whose bias lies at `bias`."""
        return ()

    def load_row_parameters(self, end: Value) -> tuple[Value, ...]:
        """Load what `finish` needs after those, from the `end` of a product's row of terms."""
        return ()

    @abstractmethod
    def finish(
        self,
        totals: Value,
        output: Value,
        residual: Value,
        count: int,
        parameters: tuple[Value, ...] = (),
    ) -> None:
        """Store the results of the first `count` lanes at `output`."""

    def finish_row(
        self,
        totals: Sequence[Value],
        output: Value,
        residual: Value,
        count: int,
        parameters: Sequence[tuple[Value, ...]],
    ) -> None:
        """Finish `count` neighbouring filters of one pixel, which fill any number of vectors."""
        parts = pieces(count, totals[0].type.lanes)
        for (start, valid), total, loaded in zip(parts, totals, parameters, strict=False):
            offset = start * self.element.size
            self.finish(total, output + offset, residual + offset, valid, loaded)
