"""Plans one block of memory in which buffers that are never alive together share space."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from graph_examples.support.rounding import round_up

Buffer = TypeVar("Buffer", bound=Hashable)
_Edges = list[int]  # Runs of bytes that do not touch, in order: start, end, start, end and so on.


@dataclass(frozen=True)
class Arena(Generic[Buffer]):
    size: int
    offsets: dict[Buffer, int]


def plan_arena(
    steps: Sequence[Iterable[Buffer]], sizes: Mapping[Buffer, int], alignment: int = 64
) -> Arena[Buffer]:
    """Place each buffer that a step touches, the largest first and each as low as it fits.

    A buffer lives from the first such step to the last.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, touched in enumerate(steps):
        for buffer in touched:
            first.setdefault(buffer, index)
            last[buffer] = index
    padded = {buffer: round_up(sizes[buffer], alignment) for buffer in first}
    offsets: dict[Buffer, int] = {}
    timeline = _Timeline(len(steps))
    for buffer in sorted(first, key=lambda buffer: -padded[buffer]):
        offsets[buffer] = timeline.claim(first[buffer], last[buffer], padded[buffer])
    return Arena(max((offsets[b] + padded[b] for b in offsets), default=0), offsets)


class _Timeline:
    """The bytes that are taken at each step, as a segment tree over the steps.

    Two lifetimes overlap if one holds the other's first step. So a claim meets only a logarithmic
    number of the tree's nodes, however many buffers are alive with it.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps
        # By node: the buffers that live through all its steps, and those that begin among them.
        self._spanning: defaultdict[int, _Edges] = defaultdict(list)
        self._beginning: defaultdict[int, _Edges] = defaultdict(list)
        # The outputs are scattered over the tree. Together they are a few runs, soon skipped.
        self._lasting: _Edges = []

    def claim(self, first: int, last: int, size: int) -> int:
        """Take the lowest `size` bytes that are free from step `first` to `last`."""
        leaf = self._steps + first
        above = [leaf >> level for level in range(leaf.bit_length())]
        within = list(_covering_nodes(leaf, self._steps + last + 1))
        lasting = [self._lasting] if last == self._steps - 1 else []
        rivals = [*(self._spanning[n] for n in above), *(self._beginning[n] for n in within)]
        offset = _first_gap([*lasting, *filter(None, rivals)], size) if size else 0
        own = [*(self._spanning[n] for n in within), *(self._beginning[n] for n in above)]
        for edges in (*lasting, *own) if size else ():
            _add_run(edges, offset, offset + size)
        return offset


def _covering_nodes(low: int, high: int) -> Iterator[int]:
    """Yield the fewest nodes of a segment tree that cover the leaves from `low` up to `high`."""
    while low < high:
        if low % 2:
            yield low
        if high % 2:
            yield high - 1
        low, high = (low + 1) // 2, high // 2


def _first_gap(taken: Sequence[_Edges], size: int) -> int:
    offset = 0
    while True:
        for edges in taken:
            index = bisect_right(edges, offset)
            if index % 2 or (index < len(edges) and edges[index] < offset + size):
                offset = edges[index | 1]  # The end of the run that is in the way.
                break
        else:
            return offset


def _add_run(edges: _Edges, start: int, end: int) -> None:
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [edge for edge, index in ((start, low), (end, high)) if index % 2 == 0]
