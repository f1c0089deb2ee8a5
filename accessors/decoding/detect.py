"""Generates a detector's routine: candidates, best first, through suppression into records."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from accessors.decoding.boxes import Axis, decode_box, decode_keypoint, frame_axes, units
from accessors.decoding.candidates import Heap, add_candidates
from accessors.decoding.decoders import BOX_FIELDS, Detector, Level
from accessors.decoding.instances import has_pixels
from accessors.decoding.reading import Memory, is_whole, number, real, record, routine, work
from accessors.decoding.suppression import Rivals
from graph_examples.codegen.function import Function
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type, Value

_MOST_CANDIDATES = 30_000  # As in Ultralytics.
_MOST_CLASSES = 2**24


def decode(head: Detector, machine: Machine) -> Function:
    f = routine("decode", machine)
    if head.otherwise and (ids := head.levels[0].ids):
        has_ids = f.variable(f.constant(Type("i1"), 1))
        for row in f.loop(ids.rows):
            has_ids.set(has_ids.get() & is_whole(real(f, ids, row)))
        with f.when(has_ids.get().equals(0)):
            f.leave(_detect(f, head, [head.otherwise]))
    f.leave(_detect(f, head, head.levels))
    return f


def _detect(f: Function, head: Detector, levels: Sequence[Level]) -> Value:
    least, heap = f.integer("min_score").bits_as("double").to("float"), Heap(f, head)
    for level, first_row in zip(levels, _first_rows(levels), strict=False):
        add_candidates(f, head, level, first_row, least.at_least(head.score_floor), heap)
    with f.when(heap.size.get().equals(0)):
        f.leave()
    heap.order()
    axes, unit = frame_axes(f, head), units(f, head, levels[0].boxes)
    extras = levels[0].extras
    # Some TFLite exports give boxes in fractions, and key points in pixels.
    point_unit = units(f, head, extras.cut(0, 2)) if extras and head.keypoints[0] else unit
    rivals = Rivals(f, head, [axis.gain * int(head.counts_edges) for axis in axes])
    if head.most_of_class:
        work(f, head, "tallies").clear(head.work["tallies"])
    last, kept, count = (heap.size.get() - _MOST_CANDIDATES).at_least(0), *map(f.variable, (0, 0))
    with f.forever() as done:
        done.when((heap.size.get() <= last) | (kept.get() >= head.most))
        score, column, row = heap.take()
        *box, class_id = _candidate(f, head, levels, column, row, unit)
        with f.when(_is_eligible(f, head, box, column, class_id)):
            for is_kept in f.either(head.overlap is None or rivals.admit(box, class_id)):
                if not is_kept:
                    continue
                fields = record(f, head, count.get())
                for index, value in enumerate([class_id, score, *_in_frame(head, box, axes)]):
                    fields[index] = value.to("double")
                for level, own in _level_of(f, levels, row):
                    _write_extras(f, head, level, own, fields, axes, point_unit)
                kept.add(1)
                count.add(has_pixels(f, head, fields, box) if head.prototypes else 1)
    if head.is_caffes:
        _sort_by_class(f, head, count.get())
    return count.get()


def _first_rows(levels: Sequence[Level]) -> list[int]:
    return [0, *accumulate(level.boxes.rows for level in levels)]


def _level_of(f: Function, levels: Sequence[Level], row: Value) -> Iterator[tuple[Level, Value]]:
    """Visit the level that holds a row, with the row's place in it."""
    for level, first in zip(levels, _first_rows(levels), strict=False):
        with f.when((row >= first) & (row < first + level.boxes.rows)):
            yield level, row - first


def _candidate(
    f: Function,
    head: Detector,
    levels: Sequence[Level],
    column: Value,
    row: Value,
    unit: Sequence[Value],
) -> list[Value]:
    """Give a candidate's corners in the input's pixels, its angle and its class."""
    found = [f.variable(number(f, 0)) for _ in range(6)]
    for level, own in _level_of(f, levels, row):
        class_id = real(f, level.ids, own).intrinsic("roundeven") if level.ids else column
        values = [*decode_box(f, head, level, own, unit), class_id.to("float")]
        for variable, value in zip(found, values, strict=True):
            variable.set(value)
    return [variable.get() for variable in found]


def _is_eligible(
    f: Function, head: Detector, box: Sequence[Value], column: Value, class_id: Value
) -> Value:
    is_eligible = abs(class_id) < _MOST_CLASSES
    for value in box:
        is_eligible &= abs(value) < np.inf
    if head.most_of_class:
        tallies = work(f, head, "tallies")
        tallies[column] += 1
        is_eligible &= tallies[column] <= head.most_of_class
    return is_eligible


def _in_frame(head: Detector, box: Sequence[Value], axes: Sequence[Axis]) -> list[Value]:
    corners = [axes[side % 2].in_frame(box[side]) for side in range(4)]
    if not head.is_rotated and not head.is_caffes:
        corners = [axes[side % 2].clipped(corners[side]) for side in range(4)]
    return [*corners, box[4]]


def _write_extras(
    f: Function,
    head: Detector,
    level: Level,
    row: Value,
    fields: Memory,
    axes: Sequence[Axis],
    unit: Sequence[Value],
) -> None:
    for index in f.loop(head.keypoints[0]):
        *place, score = decode_keypoint(f, head, level, row, index, unit)
        place = [axis.clipped(axis.in_frame(at)) for axis, at in zip(axes, place, strict=True)]
        for part, value in enumerate([*place, score]):
            fields[index * 3 + BOX_FIELDS + part] = value.to("double")
    if head.prototypes and level.extras:
        for index in f.loop(head.prototypes.columns):
            fields[index + BOX_FIELDS] = real(f, level.extras, row, index).to("double")


def _sort_by_class(f: Function, head: Detector, count: Value) -> None:
    """Sort the records by insertion, which keeps each class's in order."""
    for start in f.loop(count, 1):
        place = f.variable(start)
        with f.forever() as done:
            done.when(place.get().equals(0))
            later, earlier = record(f, head, place.get()), record(f, head, place.get() - 1)
            done.when(earlier[0] <= later[0])
            for field in range(head.record_size):
                earlier[field], later[field] = later[field], earlier[field]
            place.add(-1)
