"""Layer norm, a few rows at a time so that their sums and square roots overlap."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.backends.neon.routines.normalize import RowRoutine
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import (
    FLOAT32,
    keep_first,
    reduce_each,
    spans,
    spread,
)


@dataclass(frozen=True)
class FloatLayerNorm(RowRoutine):
    """Reads each row three times while it is in L1, so the variance is that of centred values.

    Its table holds the scales and then the shifts, in float32.
    """

    epsilon: float

    def emit(self, f: Function) -> None:
        for sources, targets in self.row_groups(f):
            self._normalise(sources, targets)

    def _normalise(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        f, element, lanes = sources[0].function, self.element, sources[0].function.machine.lanes
        means = spread(self._moments(sources, None), lanes)
        variances = self._moments(sources, means)
        gains = spread(1 / (variances + self.epsilon).intrinsic("sqrt"), lanes)
        table = f.pointer("table")
        for start, count in spans(f, self.length, lanes):
            offset = start * element.size
            scale, shift = (
                FLOAT32.load(table + (start + skip) * 4, count, lanes) for skip in (0, self.length)
            )
            for source, target, mean, gain in zip(sources, targets, means, gains, strict=True):
                standard = (element.read(source + offset, count, lanes) - mean) * gain
                element.write(target + offset, standard.multiply_add(scale, shift), count)

    def _moments(self, sources: Sequence[Value], means: Sequence[Value] | None) -> Value:
        """A lane for each row, with its mean, or given that its variance."""
        f, lanes = sources[0].function, sources[0].function.machine.lanes
        totals = [f.variable(f.constant(Type("float", lanes), 0)) for _ in sources]
        carry = Carry(totals, self.length // lanes)
        for start, count in spans(f, self.length, lanes):
            for row, (source, total) in enumerate(zip(sources, totals, strict=True)):
                x = self.element.read(source + start * self.element.size, count, lanes)
                if means is None:
                    total.add(x)
                else:
                    centred = keep_first(x - means[row], count, 0)
                    total.set(centred.multiply_add(centred, total.get()))
            carry.step()
        carry.finish()
        return reduce_each([total.get() for total in totals], operator.add) / self.length
