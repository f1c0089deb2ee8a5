"""Finds the inputs and outputs of a TFLite file that are NCHW images.

TFLite's image operators take NHWC, so the transposes on the way to one state a tensor's layout.
"""

from collections import deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from graph_examples.graph import Shape
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC

_IMAGE_OPERATORS = frozenset({
    "AVERAGE_POOL_2D", "BATCH_TO_SPACE_ND", "CONV_2D", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE",
    "L2_POOL_2D", "LOCAL_RESPONSE_NORMALIZATION", "MAX_POOL_2D", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "TRANSPOSE_CONV",
    "custom Convolution2DTransposeBias",
})  # fmt: skip
_MIX_AXES = frozenset({"BATCH_MATMUL", "GATHER_ND", "RESHAPE", "TRANSPOSE"})
_SAME_ORDER = (0, 1, 2, 3)


class Link(NamedTuple):
    """An operator's way from one variable of four axes to another, by the tensors' numbers.

    `order` is a transpose's, or None for an image operator.
    """

    source: int
    result: int
    order: tuple[int, ...] | None


def link(operator: str, source: int, result: int, shapes: list[Shape], order: Shape) -> Link | None:
    """Return the link through an operator, if axes keep their meaning. `order` is a transpose's."""
    if operator in _IMAGE_OPERATORS:
        return Link(source, result, None)
    if operator == "TRANSPOSE" and sorted(axis % 4 for axis in order) == [0, 1, 2, 3]:
        return Link(source, result, tuple(axis % 4 for axis in order))
    before, after = shapes
    if operator == "RESHAPE" and before != after:  # Converters so write a single channel's move.
        for moved, channels in ((TO_NHWC, before[1]), (TO_NCHW, before[3])):
            if channels == 1 and tuple(before[axis] for axis in moved) == after:
                return Link(source, result, moved)
    return None if operator in _MIX_AXES else Link(source, result, _SAME_ORDER)


def channels_first(links: Collection[Link], inputs: list[int], outputs: list[int]) -> set[int]:
    """Return those of the inputs and outputs that are NCHW."""
    backwards = [
        Link(result, source, order and tuple(map(order.index, _SAME_ORDER)))
        for source, result, order in links
    ]
    return {*_reach_nhwc_transposed(links, inputs), *_reach_nhwc_transposed(backwards, outputs)}


def _reach_nhwc_transposed(links: Collection[Link], starts: list[int]) -> Iterable[int]:
    """Yield each start that the nearest image operator sees transposed from NCHW."""
    onward: dict[int, list[Link]] = {}
    for step in links:
        onward.setdefault(step.source, []).append(step)
    for start in starts:
        axes: dict[int, Shape] = {start: _SAME_ORDER}
        waiting = deque(onward.get(start, ()))
        while waiting:
            source, result, order = waiting.popleft()
            if order is None:
                if axes[source] == TO_NHWC:
                    yield start
                break
            if result not in axes:
                axes[result] = tuple(axes[source][axis] for axis in order)
                waiting += onward.get(result, ())
