"""Says which elements a chain of reshapes, transposes and slices takes, and in which order."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graph_examples.graph import ops
from graph_examples.graph.graph import Node
from graph_examples.graph.tensor import Shape

Strided = ops.Reshape | ops.Transpose | ops.Slice


class Loop(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class AccessPattern:
    """Nested loops over a tensor's elements from `offset`, the outermost first.

    Loops are as few as can be, so two chains that do the same have equal patterns.
    """

    offset: int
    loops: tuple[Loop, ...]

    @staticmethod
    def of(offset: int, loops: Iterable[Loop]) -> "AccessPattern":
        merged: list[Loop] = []
        for loop in loops:
            if merged and merged[-1].stride == loop.size * loop.stride:
                merged[-1] = Loop(merged[-1].size * loop.size, loop.stride)
            elif loop.size > 1:
                merged.append(loop)
        return AccessPattern(offset, tuple(merged))

    @staticmethod
    def whole(size: int) -> "AccessPattern":
        return AccessPattern.of(0, [Loop(size, 1)])

    @staticmethod
    def through(chain: Sequence[Node]) -> "AccessPattern | None":
        """Follow nodes that each read the one before. None if no loops can say what they take."""
        pattern: AccessPattern | None = AccessPattern.whole(chain[0].inputs[0].size)
        for node in chain:
            pattern = pattern and pattern.after(node.op, node.inputs[0].shape)
        return pattern

    def after(self, op: ops.Op, shape: Shape) -> "AccessPattern | None":
        """Return the pattern once `op` has worked on these elements, laid out in `shape`."""
        if isinstance(op, ops.Reshape):
            return self
        if (axes := self.by_axis(shape)) is None:
            return None
        if isinstance(op, ops.Transpose):
            return AccessPattern.of(self.offset, (loop for axis in op.order for loop in axes[axis]))
        assert isinstance(op, ops.Slice)
        offset, loops = self.offset, list[Loop]()
        for axis, start, size, step in zip(axes, op.starts, op.sizes, op.steps, strict=True):
            if (part := _cut(axis, start, size, step)) is None:
                return None
            offset, loops = offset + part.offset, [*loops, *part.loops]
        return AccessPattern.of(offset, loops)

    def by_axis(self, shape: Shape) -> list[list[Loop]] | None:
        """Share the loops out among the axes of `shape`, splitting those that span several."""
        waiting, axes = list(self.loops), []
        for length in shape:
            own = []
            while length > 1:
                size, stride = waiting.pop(0)
                if max(size, length) % min(size, length):
                    return None
                if size > length:
                    waiting.insert(0, Loop(size // length, stride))
                    size, stride = length, stride * size // length
                own.append(Loop(size, stride))
                length //= size
            axes.append(own)
        return axes


def _cut(loops: list[Loop], start: int, size: int, step: int) -> AccessPattern | None:
    """Slice one axis. The part must be whole turns of its inner loops, or lie within one turn."""
    if not loops:
        return AccessPattern(0, ())
    outer, *rest = loops
    inner = math.prod(loop.size for loop in rest)
    skipped = start // inner * outer.stride
    if not rest or (step == 1 and start % inner == size % inner == 0):
        return AccessPattern(skipped, (Loop(size // inner, outer.stride * step), *rest))
    if start % inner + (size - 1) * step >= inner:
        return None
    part = _cut(rest, start % inner, size, step)
    return part and AccessPattern(skipped + part.offset, part.loops)
