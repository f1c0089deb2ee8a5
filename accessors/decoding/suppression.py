"""Emits non-maximum suppression, of upright boxes and of rotated ones."""

import math
from collections.abc import Sequence

from accessors.decoding.boxes import sine_and_cosine
from accessors.decoding.decoders import LANES, Detector
from accessors.decoding.reading import Memory, lane_bits, work
from graph_examples.codegen import series
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import F32, Value

_TINY = 1e-7  # Where Ultralytics guards its divisions.


class Rivals:
    """The better boxes that a candidate is compared with, a vector of them at a time."""

    def __init__(self, f: Function, head: Detector, edge: Sequence[Value]) -> None:
        self._f, self._head, self._edge = f, head, edge
        self._memory, self._count = work(f, head, "rivals", F32), f.variable(0)

    def admit(self, box: Sequence[Value], class_id: Value) -> Value:
        """Say whether no rival suppresses a box, and remember it if it may suppress others."""
        f, head, count = self._f, self._head, self._count.get()
        own = [*(_gaussian(box) if head.is_rotated else self._upright(box)), class_id]
        fields = [Memory(self._memory.at(n * head.rivals), F32) for n in range(len(own))]
        *ours, our_class = (value.splat(LANES) for value in own)
        start = f.variable(0)
        with f.forever() as done:
            done.when(start.get() >= count)
            *theirs, their_class = (field.vector(start.get(), LANES) for field in fields)
            covers = f.lane_numbers(LANES) < (count - start.get()).to("i32").splat(LANES)
            if not head.across_classes:
                covers &= our_class.equals(their_class)
            with f.when(lane_bits(covers).differs(0)):
                compare = _gaussians_overlap if head.is_rotated else _boxes_overlap
                done.when(lane_bits(covers & compare(ours, theirs, head.overlap or 0)).differs(0))
            start.add(LANES)
        is_free = start.get() >= count
        for field, value in zip(fields, own, strict=True):
            field[count] = value
        # Among Ultralytics' rotated boxes, one that is suppressed still suppresses.
        self._count.add(1 if head.is_rotated else is_free.to("i64", unsigned=True))
        return is_free

    def _upright(self, box: Sequence[Value]) -> list[Value]:
        return [box[0], box[1], box[2] + self._edge[0], box[3] + self._edge[1]]


def _boxes_overlap(ours: Sequence[Value], theirs: Sequence[Value], limit: float) -> Value:
    """Whether the intersection over the union exceeds the limit."""
    across, down = (
        (ours[a + 2].at_most(theirs[a + 2]) - ours[a].at_least(theirs[a])).at_least(0)
        for a in (0, 1)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (ours, theirs))
    shared = across * down
    return shared / (first + second - shared) > limit


def _gaussian(box: Sequence[Value]) -> list[Value]:
    """Give the mean, the variances and the covariance of a point within a rotated box."""
    left, top, right, bottom, angle = box
    along, across = (side * side * (1 / 12) for side in (right - left, bottom - top))
    sine, cosine = sine_and_cosine(angle)
    return [
        (left + right) * 0.5,
        (top + bottom) * 0.5,
        along * cosine * cosine + across * sine * sine,
        along * sine * sine + across * cosine * cosine,
        (along - across) * sine * cosine,
    ]


def _gaussians_overlap(ours: Sequence[Value], theirs: Sequence[Value], limit: float) -> Value:
    """Whether ProbIoU, which is 1 less the Hellinger distance, exceeds the limit."""
    x, y = ours[0] - theirs[0], ours[1] - theirs[1]
    xx, yy, xy = (ours[n] + theirs[n] for n in (2, 3, 4))
    joint = xx * yy - xy * xy
    first, second = ((one[2] * one[3] - one[4] * one[4]).at_least(0) for one in (ours, theirs))
    apart = (xx * y * y + yy * x * x - xy * x * y * 2) / (joint + _TINY)
    unlike = joint / ((first * second).intrinsic("sqrt") * 4 + _TINY) + _TINY
    bhattacharyya = apart * 0.25 + series.log(unlike.at_least(_TINY)) * 0.5
    return bhattacharyya < -math.log(1 + _TINY - (1 - limit) ** 2)
