"""The work that a plan is made of: calls of routines, tasks of calls, and groups of tasks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from graph_examples.backends.neon.layout import Region
from graph_examples.backends.neon.routines import Routine
from graph_examples.graph import Node
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True, eq=False)
class ArenaBuffer:
    """A part of the arena, alive from the first step that touches it to the last."""

    size: int


@dataclass(frozen=True)
class Address:
    space: ArenaBuffer | Region
    offset: int = 0

    def __add__(self, distance: int) -> "Address":
        return Address(self.space, self.offset + distance)


NOWHERE = Address(Region.NUMBER)
Argument = Address | int


@dataclass(frozen=True)
class RoutineCall:
    routine: Routine
    node: Node  # Whose time it is in a profile.
    arguments: tuple[Argument, ...]


def call(routine: Routine, node: Node, /, **named: Argument | Sequence[Argument]) -> RoutineCall:
    """Call a routine with each of the arguments that it names."""
    names = routine.arguments
    if named.keys() != set(names):
        raise TypeError(f"{type(routine).__name__} takes {names}, not {tuple(named)}")
    arguments: list[Argument] = []
    for value in map(named.__getitem__, names):
        arguments += [value] if isinstance(value, Address | int) else value
    return RoutineCall(routine, node, tuple(arguments))


Task = list[RoutineCall]  # One thread makes these calls, in order.


@dataclass(frozen=True)
class TaskGroup:
    """Tasks that may run at once, and that are there `repeats` times.

    `second` is their second repeat. Each further one moves every argument on as far again.
    """

    tasks: list[Task]
    repeats: int = 1
    second: list[Task] | None = None


def split(length: int, parts: int) -> list[range]:
    """Cut `length` into at most `parts` ranges, as evenly as can be."""
    parts = max(1, min(parts, length))
    return [range(a, b) for a, b in pairwise(length * i // parts for i in range(parts + 1))]


def even_sizes(length: int, parts: int) -> dict[int, int]:
    """How many parts of each size `split` gives, the smaller first."""
    size, larger = divmod(length, parts)
    return {size: parts - larger, size + 1: larger} if larger else {size: parts}


@dataclass(frozen=True)
class Chunks:
    """Cuts images or rows into `count` runs, of which only a few are ever planned."""

    length: int
    count: int

    @staticmethod
    def of_at_least(length: int, size: int) -> "Chunks":
        return Chunks(length, max(length // size, 1))

    @property
    def first(self) -> range:
        return range(self.length // self.count)

    def repeat(self, tasks_for: Callable[[range], Iterable[Task]]) -> list[TaskGroup]:
        """Give each run its tasks. Their arguments must move in step with the run's start."""
        groups, start = [], 0
        for size, repeats in even_sizes(self.length, self.count).items():
            first, second = (range(at, at + size) for at in (start, start + size))
            tasks = list(tasks_for(first))
            groups.append(
                TaskGroup(tasks, repeats, list(tasks_for(second)) if repeats > 1 else None)
            )
            start += size * repeats
        return groups


def one_task_each(length: int, parts: int, task_for: Callable[[range], Task]) -> list[TaskGroup]:
    """Share `length` among at most `parts` tasks."""
    if not length:
        return []
    return Chunks(length, max(1, min(parts, length))).repeat(lambda part: [task_for(part)])


def whole_units_each(
    length: int, unit: int, parts: int, task_for: Callable[[range], Task]
) -> list[TaskGroup]:
    """Share `length` among at most `parts` tasks, of which all but the last take whole units."""
    size = ceil_div(length, parts * unit) * unit
    count, rest = divmod(length, size)
    last = [TaskGroup([task_for(range(length - rest, length))])] if rest else []
    return one_task_each(length - rest, count, task_for) + last
