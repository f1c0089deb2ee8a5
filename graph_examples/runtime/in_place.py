"""Runs a model with state in its program's own memory.

Such models are tiny, and handing each variable to the program and back as a new array would take
longer than their layers do.
"""

from collections.abc import Sequence
from typing import Any

from graph_examples.backends.base import InHostMemory
from graph_examples.graph import Array, Graph
from graph_examples.graph.state import Recurrence


class InPlaceRun:
    """Runs `part`, which is all of `recurrence`. Between two runs, the state is in `state`."""

    def __init__(
        self, recurrence: Recurrence, part: Graph, program: InHostMemory, state: Sequence[Array]
    ) -> None:
        places = dict(zip(part.inputs + part.outputs, program.places(), strict=True))
        self._compute = program.compute
        self._inputs = [places[tensor] for tensor in recurrence.inputs]
        self._copy_outputs = [places[tensor].copy for tensor in recurrence.outputs]
        pairs = list(zip(recurrence.carried, state, strict=True))
        self._loads = [_for_copying(places[before], kept) for (before, _), kept in pairs]
        self._stores = [_for_copying(kept, places[after]) for (_, after), kept in pairs]

    @staticmethod
    def suits(recurrence: Recurrence, part: Graph) -> bool:
        whole = recurrence.graph
        return (set(part.inputs), set(part.outputs)) == (set(whole.inputs), set(whole.outputs))

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        for index, place in enumerate(self._inputs):
            place[...] = arrays[index]
        for target, source in self._loads:
            target[:] = source
        self._compute()
        for target, source in self._stores:
            target[:] = source
        return [copy() for copy in self._copy_outputs]


def _for_copying(target: Array, source: Array) -> tuple[Any, Any]:
    """View two arrays as bytes if both are dense, since those copy several times as fast."""
    if target.flags.c_contiguous and source.flags.c_contiguous:
        return target.reshape(-1).view("B").data, source.reshape(-1).view("B").data
    return target, source
