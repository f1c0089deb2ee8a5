"""Plans one block of memory in which buffers that are never alive together share space."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from graph_examples.support.rounding import round_up

Buffer = TypeVar("Buffer", bound=Hashable)


@dataclass(frozen=True)
class Arena(Generic[Buffer]):
    size: int
    offsets: dict[Buffer, int]


def plan_arena(
    steps: Sequence[Iterable[Buffer]], sizes: Mapping[Buffer, int], alignment: int = 64
) -> Arena[Buffer]:
    """Place each buffer that a step touches. It lives from the first such step to the last."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, touched in enumerate(steps):
        for buffer in touched:
            first.setdefault(buffer, index)
            last[buffer] = index
    padded = {buffer: round_up(sizes[buffer], alignment) for buffer in first}
    offsets: dict[Buffer, int] = {}
    alive: list[list[Buffer]] = [[] for _ in steps]
    for buffer in sorted(first, key=lambda buffer: -padded[buffer]):
        lifetime = alive[first[buffer] : last[buffer] + 1]
        offset = 0
        for rival in sorted({b for placed in lifetime for b in placed}, key=offsets.__getitem__):
            if offset + padded[buffer] <= offsets[rival]:
                break
            offset = max(offset, offsets[rival] + padded[rival])
        offsets[buffer] = offset
        for placed in lifetime:
            placed.append(buffer)
    return Arena(max((offsets[b] + padded[b] for b in offsets), default=0), offsets)
