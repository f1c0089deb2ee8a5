"""Runs a model with state in its program's own memory.

Such models are tiny, and handing each variable to the program and back as a new array would take
longer than their layers do.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_examples.backends.base import InHostMemory
from graph_examples.graph import Array, Graph
from graph_examples.graph.state import Recurrence


class InPlaceRun:
    """Runs `part`, which is all of `recurrence`.

    It takes the state from `state`, and keeps it in the program's inputs until `release`.
    """

    def __init__(
        self, recurrence: Recurrence, part: Graph, program: InHostMemory, state: Sequence[Array]
    ) -> None:
        places = dict(zip(part.inputs + part.outputs, program.places(), strict=True))
        self._compute = program.compute
        self._inputs = [(i, places[x], x.shape, x.dtype) for i, x in enumerate(recurrence.inputs)]
        self._outputs = [places[tensor] for tensor in recurrence.outputs]
        before, after = (
            [places[t] for t in side] for side in zip(*recurrence.carried, strict=True)
        )
        self._places, self._state, self._has_state = before, state, False
        moves = list(zip(before, after, strict=True))
        if any(np.may_share_memory(x, y) for i, x in enumerate(before) for y in after[i + 1 :]):
            moves = [*zip(state, after, strict=True), *zip(before, state, strict=True)]
        self._moves = [_for_copying(*move) for move in moves]

    @staticmethod
    def suits(recurrence: Recurrence, part: Graph) -> bool:
        whole = recurrence.graph
        return (set(part.inputs), set(part.outputs)) == (set(whole.inputs), set(whole.outputs))

    def run(self, arrays: Sequence[Any]) -> list[Array] | None:
        """Run, unless the inputs are not arrays of just the right shapes and types."""
        if len(arrays) != len(self._inputs):
            return None
        for index, place, shape, dtype in self._inputs:
            x = arrays[index]
            if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                return None
            place[...] = x
        if not self._has_state:
            for place, array in zip(self._places, self._state, strict=True):
                place[...] = array
            self._has_state = True
        self._compute()
        outputs = []
        for place in self._outputs:
            outputs.append(place.copy())  # A comprehension would be a further call.
        for target, source in self._moves:
            target[:] = source
        return outputs

    def release(self) -> None:
        """Hand the state back, before anything else reads it or runs the program."""
        if self._has_state:
            for place, array in zip(self._places, self._state, strict=True):
                array[...] = place
            self._has_state = False


def _for_copying(target: Array, source: Array) -> tuple[Any, Any]:
    """View two arrays as bytes if both are dense, since those copy several times as fast."""
    if target.flags.c_contiguous and source.flags.c_contiguous:
        return target.reshape(-1).view("B").data, source.reshape(-1).view("B").data
    return target, source
