"""Keeps the rounding error of long float32 sums small."""

from collections.abc import Sequence

from graph_examples.codegen.function import Variable
from graph_examples.codegen.values import Type
from graph_examples.graph.sum_bounds import FLOAT_RUN, MAX_FLOAT_TERMS


class Carry:
    """Empties float32 `sums` into float64 totals after each run of steps.

    It emits nothing for sums of another type, or of at most `limit` `terms` in a lane.
    """

    def __init__(self, sums: Sequence[Variable], terms: int, limit: int = MAX_FLOAT_TERMS) -> None:
        f = sums[0].slot.function
        self._totals = [
            (each, f.variable(f.constant(Type("double", each.type.lanes), 0)))
            for each in sums
            if each.type.element == "float" and terms > limit
        ]
        self._steps = f.variable(0) if self._totals else None

    def step(self) -> None:
        """Count one addition to the sums."""
        if self._steps is None:
            return
        self._steps.add(1)
        with self._steps.slot.function.when((self._steps.get() % FLOAT_RUN).equals(0)):
            for running, total in self._totals:
                total.add(running.get().to("double"))
                running.set(0)

    def finish(self) -> None:
        """Leave the whole of each sum in its variable."""
        for running, total in self._totals:
            running.set((total.get() + running.get().to("double")).to("float"))
