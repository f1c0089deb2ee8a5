"""Keeps the rounding error of long float sums small, without doubles, which a Mali lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.backends.cl.kernels.source import block
from graph_examples.graph.sum_bounds import FLOAT_RUN, MAX_FLOAT_TERMS


@dataclass(frozen=True)
class Carry:
    """Moves `sums` of the C type `kind` into totals after each run of steps.

    What a total's rounding leaves out stays in the sum, for the next run. It emits nothing for
    integers, or for sums of at most `limit` `terms` in a lane.
    """

    sums: Sequence[str]
    kind: str
    terms: int
    limit: int = MAX_FLOAT_TERMS

    @property
    def carried(self) -> Sequence[str]:
        """The sums that have a total, which is `<sum>_total`."""
        return self.sums if self.kind.startswith("float") and self.terms > self.limit else ()

    def begin(self) -> list[str]:
        totals = [f"{self.kind} {name}_total = 0;" for name in self.carried]
        return [*totals, f"uint {self.sums[0]}_steps = 0;"] if totals else []

    def step(self) -> list[str]:
        """Count one addition to the sums."""
        moves = [line for name in self.carried for line in self._move(name)]
        return block(f"if (++{self.sums[0]}_steps % {FLOAT_RUN} == 0)", moves) if moves else []

    def finish(self) -> list[str]:
        """Leave the whole of each sum in its variable."""
        return [f"{name} += {name}_total;" for name in self.carried]

    def _move(self, name: str) -> list[str]:
        rest = f"{name} - (rounded - {name}_total)"
        lines = [
            f"const {self.kind} rounded = {name}_total + {name};",
            f"{name} = isfinite(rounded) ? {rest} : ({self.kind})0.0f;",
            f"{name}_total = rounded;",
        ]
        return block("", lines)
