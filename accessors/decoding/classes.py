"""Generates the routines for a classifier's best classes, and for a segmenter's."""

from collections.abc import Callable

from accessors.decoding.decoders import LANES, Classifier, Segmenter
from accessors.decoding.reading import (
    AXES,
    Memory,
    is_whole,
    number,
    real,
    record,
    routine,
    stored,
    widened,
    work,
)
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import I32, Type, Value


def decode_top(decoder: Classifier, machine: Machine) -> Function:
    f, table = routine("decode", machine), decoder.scores
    count = f.variable(0)
    for column in f.loop(table.columns):
        _rank(f, decoder, count, column, widened(table, stored(f, table, 0, column), "double"))
    f.leave(count.get())
    return f


def _rank(
    f: Function, decoder: Classifier | Segmenter, count: Variable, class_id: Value, score: Value
) -> None:
    """Insert a record after all that are as good. NaN is the worst, and the last may drop out."""
    place = f.variable(count.get())

    def write(*values: Value) -> None:
        with f.when(place.get() < decoder.most):
            for field, value in enumerate(values):
                record(f, decoder, place.get())[field] = value

    with f.forever() as done:
        done.when(place.get().equals(0) | score.differs(score))
        earlier = record(f, decoder, place.get() - 1)
        done.when(earlier[1] >= score)
        write(earlier[0], earlier[1])
        place.add(-1)
    write(class_id.to("double"), score)
    count.set((count.get() + 1).at_most(decoder.most))


def decode_segments(decoder: Segmenter, machine: Machine) -> Function:
    """Give each cell its class, and weigh it by the pixels of the region that fall in it."""
    f, (width, height) = routine("decode", machine), decoder.planes.output.grid
    classes = work(f, decoder, "classes", I32)
    choose = _best_planes(f, decoder) if decoder.planes.columns > 1 else _one_plane(f, decoder)
    lanes = min(LANES, decoder.planes.rows)
    for index in f.loop(-(-decoder.planes.rows // lanes)):
        cell = (index * lanes).at_most(decoder.planes.rows - lanes)
        classes[cell] = choose(cell, lanes)
    across, down, tallies = (work(f, decoder, part) for part in ("across", "down", "tallies"))
    for axis, (weights, cells) in enumerate([(across, width), (down, height)]):
        weights.clear(cells)
        for pixel in f.loop(f.integer(AXES[axis][3])):
            cell, is_seen = _cell(f, decoder, axis, pixel)
            with f.when(is_seen):
                weights[cell] += 1
    tallies.clear(decoder.most)
    for y in f.loop(height):
        for x in f.loop(width):
            class_id = classes[y * width + x].to("i64")
            with f.when(class_id >= 0):
                tallies[class_id] += across[x] * down[y]
    count, pixels = f.variable(0), (f.integer("width") * f.integer("height")).to("double")
    for class_id in f.loop(decoder.most):
        with f.when(tallies[class_id] > 0):
            _rank(f, decoder, count, class_id, tallies[class_id].to("double") / pixels)
    f.leave(count.get())
    return f


def _best_planes(f: Function, decoder: Segmenter) -> Callable[[Value, int], Value]:
    def choose(cell: Value, lanes: int) -> Value:
        best = f.variable(real(f, decoder.planes, cell, 0, lanes))
        chosen = f.variable(f.constant(Type("i32", lanes), 0))
        for plane in f.loop(decoder.planes.columns, 1):
            score = real(f, decoder.planes, cell, plane, lanes)
            chosen.set((score > best.get()).choose(plane.to("i32").splat(lanes), chosen.get()))
            best.set((score > best.get()).choose(score, best.get()))
        return chosen.get()

    return choose


def _one_plane(f: Function, decoder: Segmenter) -> Callable[[Value, int], Value]:
    """Whole numbers are classes, others from 0 to 1 are probabilities, and any else are logits."""
    table, truth = decoder.planes, f.constant(Type("i1"), 1)
    has_classes, has_chances = f.variable(truth), f.variable(truth)
    if table.output.dtype.startswith("float") or table.output.scale != 1:
        for cell in f.loop(table.rows):
            value = real(f, table, cell)
            has_classes.set(has_classes.get() & is_whole(value) & (value >= 0))
            has_chances.set(has_chances.get() & (value >= 0) & (value <= 1))
    bound = has_chances.get().choose(number(f, 0.5), 0)

    def choose(cell: Value, lanes: int) -> Value:
        values = real(f, table, cell, 0, lanes)
        named = ((values >= 0) & (values < decoder.most)).choose(values, -1).to("i32")
        is_above = (values > bound.splat(lanes)).to("i32", unsigned=True)
        return has_classes.get().choose(named, is_above)

    return choose


def _cell(f: Function, decoder: Segmenter, axis: int, pixel: Value) -> tuple[Value, Value]:
    """Give the cell under a pixel's centre along an axis, and whether there is one."""
    start, span, _, pixels = map(f.integer, AXES[axis])
    centre, whole = start * pixels * 2 + (pixel * 2 + 1) * span, pixels * (2 * decoder.size[axis])
    return centre * decoder.planes.output.grid[axis] / whole, (centre >= 0) & (centre < whole)


def draw_segments(decoder: Segmenter, machine: Machine) -> Function:
    """Write the class of each pixel of the region, or −1 where the model did not see it."""
    f, width = routine("draw", machine), decoder.planes.output.grid[0]
    classes, pixels = work(f, decoder, "classes", I32), Memory(f.pointer("pixels"), I32)
    # The first row holds each column's cell until it is drawn itself, which is last.
    columns = f.integer("width")
    for x in f.loop(columns):
        cell, is_seen = _cell(f, decoder, 0, x)
        pixels[x] = is_seen.choose(cell, -1).to("i32")
    for index in f.loop(f.integer("height")):
        y = f.integer("height") - 1 - index
        row, is_seen = _cell(f, decoder, 1, y)
        for x in f.loop(columns):
            column = pixels[x].to("i64")
            is_inside = is_seen & (column >= 0)
            class_id = classes[is_inside.choose(row * width + column, 0)]
            pixels[y * columns + x] = is_inside.choose(class_id, -1)
    return f
