"""The kernels. Each is a frozen description, of shapes and choices, that can emit its own code.

Equal descriptions share one function. Pitches and offsets are in bytes. A routine's docstring
lists its arguments, which the plan supplies for each call.
"""

from collections.abc import Hashable
from typing import Protocol

from graph_examples.backends.neon.codegen.function import Function


class Routine(Hashable, Protocol):
    def emit(self, f: Function) -> None: ...
