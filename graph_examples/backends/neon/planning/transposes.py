"""Finds the copies that are transposes of matrices, and cuts those into tasks."""

import math
from dataclasses import replace
from itertools import product

from graph_examples.backends.copies import Copy, Walk
from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.planning.tasks import (
    Task,
    TaskGroup,
    call,
    one_task_each,
    whole_units_each,
)
from graph_examples.backends.neon.routines.transpose import TransposeMatrix
from graph_examples.codegen.vectors import LINE_BYTES, Element
from graph_examples.graph import Node

_LEAST_MATRIX = 32  # Elements. Smaller ones are as quickly copied one by one.
_MOST_LISTED = 64  # Calls of a task, for the axes that neither the routine nor repeats cover.


def transposing_step(plan: GraphPlan, node: Node, copy: Copy) -> list[TaskGroup] | None:
    """The tasks for a copy, if each side is contiguous along an axis of its own."""
    source, target, shape = copy.source, copy.target, copy.shape
    if not isinstance(source, Walk) or 1 not in source.strides or 1 not in target.strides:
        return None
    down, across = target.strides.index(1), source.strides.index(1)
    others = [axis for axis in range(len(shape)) if axis not in (down, across)]
    listed = math.prod(shape[axis] for axis in others[1:-1])
    if down == across or shape[down] * shape[across] < _LEAST_MATRIX or listed > _MOST_LISTED:
        return None
    element = Element(node.output.dtype.name)
    reads, writes = ([n * element.size for n in walk.strides] for walk in (source, target))
    whole = TransposeMatrix(shape[down], shape[across], element, reads[down], writes[across])
    if others:
        whole = replace(whole, stride=reads[others[-1]], output_stride=writes[others[-1]])
    first, last = (plan.element_address(walk.storage, walk.offset) for walk in (source, target))

    def block(cuts: dict[int, range]) -> Task:
        """Copy the part that lies within `cuts` along some axes."""
        ranges = [cuts.get(axis, range(size)) for axis, size in enumerate(shape)]
        routine = replace(whole, rows=len(ranges[down]), columns=len(ranges[across]))
        count = len(ranges[others[-1]]) if others else 1
        starts = (own if axis in others[:-1] else own[:1] for axis, own in enumerate(ranges))
        return [
            call(
                routine,
                node,
                output=last + sum(map(int.__mul__, start, writes)),
                input=first + sum(map(int.__mul__, start, reads)),
                count=count,
            )
            for start in product(*starts)
        ]

    wanted = plan.task_count(math.prod(shape) * 8 / plan.machine.lanes)
    if len(others) > 1 or (others and shape[others[0]] >= wanted):
        parts = shape[others[0]] if len(others) > 1 else wanted
        return one_task_each(shape[others[0]], parts, lambda part: block({others[0]: part}))
    axis, line = max(down, across, key=shape.__getitem__), LINE_BYTES // element.size
    return whole_units_each(shape[axis], line, wanted, lambda part: block({axis: part}))
