"""Emits an object's mask: where its sum of the prototypes, resized bilinearly, is positive."""

from collections.abc import Iterator, Sequence

from accessors.decoding.boxes import Axis, frame_axes
from accessors.decoding.decoders import BOX_FIELDS, LANES, Detector
from accessors.decoding.reading import Memory, number, real, record, routine, work
from graph_examples.codegen.function import Function
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import F32, Type, Value


def draw(head: Detector, machine: Machine) -> Function:
    """Write a byte for each pixel of one record's box, whose corners are rounded up."""
    f = routine("draw", machine)
    fields, count = record(f, head, 0), f.variable(0)
    box, pixels = [fields[2 + side] for side in range(4)], Memory(f.pointer("pixels"), Type("i8"))
    for is_inside in _pixels(f, head, fields, box, frame_axes(f, head)):
        pixels[count.get()] = is_inside.to("i8", unsigned=True)
        count.add(1)
    return f


def has_pixels(f: Function, head: Detector, fields: Memory, box: Sequence[Value]) -> Value:
    """Give 0 if a mask is empty in the input's pixels, as Ultralytics then drops its box, or 1."""
    axes = [Axis(*(number(f, value) for value in (0, 1, 0, side))) for side in head.size]
    corners, found = [axes[side % 2].clipped(box[side]) for side in range(4)], f.variable(1)
    with f.forever() as done:
        for is_inside in _pixels(f, head, fields, corners, axes):
            done.when(is_inside)
        found.set(0)
        done.when(found.get().equals(0))
    return found.get()


def _pixels(
    f: Function, head: Detector, fields: Memory, box: Sequence[Value], axes: Sequence[Axis]
) -> Iterator[Value]:
    """Visit the pixels of a box row by row, with whether each is in the mask."""
    assert head.prototypes
    grid = head.prototypes.output.grid
    left, top, right, bottom = (side.intrinsic("ceil").to("i64") for side in box)

    def taps(pixel: Value, axis: int) -> tuple[Value, Value, Value]:
        """Give the cells on either side of a pixel's centre, and the weight of the second."""
        at = axes[axis].in_input(pixel.to("float") + 0.5) * (grid[axis] / head.size[axis]) - 0.5
        at = at.at_least(0).at_most(grid[axis] - 1)
        cell = at.to("i64")
        return cell, (cell + 1).at_most(grid[axis] - 1), at - cell.to("float")

    first, end = taps(left, 0)[0], taps(right, 0)[1] + 1
    logits = work(f, head, "logits", F32)
    for row in f.loop(taps(bottom, 1)[1] + 1, taps(top, 1)[0]):
        _sum_prototypes(f, head, fields, row * grid[0] + first, end - first, logits)
    blended = Memory(logits.at(head.prototypes.rows), F32)
    for y in f.loop(bottom, top):
        above, below, weight = taps(y, 1)
        for cell in f.loop(end, first):
            upper, lower = logits[above * grid[0] + cell], logits[below * grid[0] + cell]
            blended[cell] = upper + (lower - upper) * weight
        for x in f.loop(right, left):
            before, after, share = taps(x, 0)
            yield blended[before] + (blended[after] - blended[before]) * share > 0


def _sum_prototypes(
    f: Function, head: Detector, fields: Memory, first: Value, count: Value, logits: Memory
) -> None:
    table = head.prototypes
    assert table
    lanes = min(LANES, table.rows)
    for index in f.loop((count.at_least(0) + (lanes - 1)) // lanes):
        cell = (first + index * lanes).at_most(table.rows - lanes)
        total = f.variable(f.constant(Type("float", lanes), 0))
        for plane in f.loop(table.columns):
            coefficient = fields[plane + BOX_FIELDS].to("float").splat(lanes)
            total.add(real(f, table, cell, plane, lanes) * coefficient)
        logits[cell] = total.get()
