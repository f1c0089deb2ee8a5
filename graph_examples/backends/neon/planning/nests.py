"""Shares a nest of loops over strided operands among tasks."""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.backends.neon.planning.tasks import (
    Address,
    Task,
    TaskGroup,
    one_task_each,
    whole_units_each,
)
from graph_examples.graph import Shape

_UNIT = 16  # Of the last axis, which routines take in vectors.


@dataclass(frozen=True)
class Nest:
    """Loops over `shape`. Each operand has a start, and a stride in bytes for each axis."""

    shape: Shape
    starts: tuple[Address, ...]
    strides: tuple[tuple[int, ...], ...]

    def cut(self, axis: int, part: range) -> "Nest":
        pairs = zip(self.starts, self.strides, strict=True)
        starts = tuple(start + part.start * own[axis] for start, own in pairs)
        return Nest((*self.shape[:axis], len(part), *self.shape[axis + 1 :]), starts, self.strides)

    def share(self, parts: int, task_for: Callable[["Nest"], Task]) -> list[TaskGroup]:
        """Cut the first axis that is long enough for so many tasks, or else the longest."""
        last = len(self.shape) - 1
        units = [*self.shape[:last], self.shape[last] // _UNIT]
        axis = max(range(len(units)), key=lambda each: min(units[each], parts))

        def task(part: range) -> Task:
            return task_for(self.cut(axis, part))

        if axis == last:
            return whole_units_each(self.shape[axis], _UNIT, parts, task)
        return one_task_each(self.shape[axis], parts, task)
