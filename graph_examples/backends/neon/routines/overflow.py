"""Notices when a sum in half precision overflows, so that a routine can work again in float32.

An overflow leaves an infinity or a NaN, which no later addition takes away. So it is enough to look
at finished sums, before an activation can hide it.
"""

from collections.abc import Iterator, Sequence

from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import Type, Value


class OverflowWatch:
    """Watches vectors of `totals`. It emits nothing unless they come from `sums` in half."""

    def __init__(self, f: Function, sums: Type, totals: Type | None = None) -> None:
        watches = sums.element == "half"
        self._mark = f.variable(f.constant(totals or sums, 0)) if watches else None

    def note(self, totals: Sequence[Value]) -> None:
        """Take in finished totals, for an instruction each."""
        if self._mark:
            self._mark.set(_finite_if_all_are(totals).multiply_add(0, self._mark.get()))

    def overflowed(self) -> Iterator[None]:
        """Emit the caller's loop body, to run once if any total so far was not finite."""
        if self._mark:
            mark = self._mark.get()
            f, spoilt = mark.function, mark.differs(mark)
            with f.when(f.call(Type("i1"), f"llvm.vector.reduce.or.{spoilt.type.suffix}", spoilt)):
                yield


def _finite_if_all_are(values: Sequence[Value]) -> Value:
    """Zero times a number is zero, but times an infinity it is NaN."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return _finite_if_all_are(values[:middle]).multiply_add(0, _finite_if_all_are(values[middle:]))


def add_in_float32(
    sums: Sequence[Variable], inputs: Value, weights: Value, terms: Value | int, pitch: int
) -> None:
    """Add products to float32 sums: a run of halves, times rows of halves `pitch` apart."""
    f, lanes = inputs.function, sums[0].type.lanes
    carry = Carry(sums, terms if isinstance(terms, int) else 0)
    for term in f.loop(terms):
        factor = f.load(inputs + term * 2, Type("half")).to("float").splat(lanes)
        for index, total in enumerate(sums):
            row = f.load(weights + (term * pitch + 2 * lanes * index), Type("half", lanes))
            total.set(row.to("float").multiply_add(factor, total.get()))
        carry.step()
    carry.finish()
