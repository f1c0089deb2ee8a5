"""Orders of axes. Reader and writer both put off transposes, so that most of them cancel."""

import math
from collections.abc import Sequence
from typing import TypeVar

from graph_examples.graph import Shape

Order = tuple[int, ...]
Item = TypeVar("Item")


def natural(rank: int) -> Order:
    return tuple(range(rank))


def permute(items: Sequence[Item], order: Order) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def moved_last(order: Order, axis: int) -> Order:
    return *(other for other in order if other != axis), axis


def significant(shape: Shape, order: Order) -> Order:
    """Return the axes that decide the order of the elements: those longer than 1."""
    return tuple(axis for axis in order if shape[axis] != 1)


def broadcast(shape: Shape, order: Order) -> tuple[Order, Shape]:
    """Return the order and shape in which an operand meets a result that lies in `order`."""
    missing = len(order) - len(shape)
    own = tuple(axis - missing for axis in order if axis >= missing)
    return own, permute((1,) * missing + shape, order)


def regroup(shape: Shape, order: Order, to: Shape) -> tuple[Order, Order]:
    """Choose orders for a reshape's input and output, as near to `order` as it allows.

    The axes fall into groups that it splits or joins, and these may lie in any order.
    """
    before = list(significant(shape, natural(len(shape))))
    after = list(significant(to, natural(len(to))))
    groups = []
    while before:
        old, new = [before.pop(0)], [after.pop(0)]
        while surplus := math.prod(shape[i] for i in old) - math.prod(to[i] for i in new):
            (new if surplus > 0 else old).append((after if surplus > 0 else before).pop(0))
        groups.append((old, new))
    groups.sort(key=lambda group: order.index(group[0][0]))
    olds = (axis for old, _ in groups for axis in old)
    news = (axis for _, new in groups for axis in new)
    return (
        tuple(axis if shape[axis] == 1 else next(olds) for axis in order),
        tuple(axis if size == 1 else next(news) for axis, size in enumerate(to)),
    )
