"""The routines. Each is a frozen description, of shapes and choices, that can emit its own code.

Equal descriptions share one function. Pitches, strides and offsets are in bytes. A routine may
read a little past the end of an operand, unless it says that it `reads_exactly`.
"""

from collections.abc import Hashable
from typing import Protocol

from graph_examples.codegen.function import Function


class Routine(Hashable, Protocol):
    @property
    def arguments(self) -> tuple[str, ...]:
        """The names of the addresses and numbers that each call gives. The last may be a list."""

    def emit(self, f: Function) -> None: ...
