"""The microkernels: a record for each instruction set and type, among which planners choose."""

from typing import TypeVar

from graph_examples.backends.neon.microkernels import float32, half, integer
from graph_examples.backends.neon.microkernels.record import Microkernel
from graph_examples.codegen.machine import Machine

Kind = TypeVar("Kind", bound=Microkernel)

# Of two that cost the same, the earlier is chosen.
MICROKERNELS = [*half.MICROKERNELS, *float32.MICROKERNELS, *integer.MICROKERNELS]


def candidates(kind: type[Kind], machine: Machine, dtype: str) -> list[Kind]:
    """The microkernels of one class that the machine can run on an input of this type."""
    return [each for each in MICROKERNELS if isinstance(each, kind) and each.suits(machine, dtype)]
