"""A small model with an output of each kind, and a `neon` compiler that gets a layer wrong."""

from dataclasses import replace

import numpy as np

from graph_examples.backends.neon import NeonCompiler
from graph_examples.graph import Graph, Tensor, ops
from tests.backends.cases import SAME, Builder

LOGISTIC = ops.Activation("logistic")
DETECTIONS, PROBABILITIES, INDICES, INNER = 512, 10, 64, None  # The outputs, by their sizes.
sound_compile = NeonCompiler.compile


def network():
    """It gives 64 rows of a box and four scores, ten probabilities, and each pixel's class."""
    b = Builder("float32")
    inner = b.conv(b.input(1, 8, 8, 5), 12, (3, 3), pads=SAME, activation=ops.RELU)
    boxes = b.add(ops.Activation("linear", 640.0), b.conv(inner, 4, activation=LOGISTIC))
    joined = b.add(ops.Concat(3), boxes, b.conv(inner, 4, activation=LOGISTIC))
    logits = b.add(ops.Dense(), b.add(ops.Reshape((1, 768)), inner), *b.parameters(10, 768))
    b.graph.outputs = [
        b.add(ops.Reshape((1, 64, 8)), joined),
        b.add(ops.Softmax(), logits),
        b.add(ops.ArgMax(3), b.conv(inner, 21)),
    ]
    return b.graph, b.feed


def _taking(axis, changes):
    """Put slices in the place of others. A source of None gives zeros."""

    def fault(graph, x):
        size, widths = x.shape[axis], [(0, 0)] * len(x.shape)
        order, widths[axis] = np.arange(size, dtype=np.int32), (0, 1)
        for place, source in changes.items():
            order[place] = size if source is None else source
        return graph.add(
            ops.Gather(axis), graph.add(ops.Pad(tuple(widths)), x), Tensor.of("i", order)
        )

    return fault


def _moved_boxes(graph, x):
    boxes = graph.add(
        ops.Activation("linear", 1.0, 32.0), graph.add(ops.Slice((0, 0, 0), (1, 64, 4)), x)
    )
    return graph.add(ops.Concat(2), boxes, graph.add(ops.Slice((0, 0, 4), (1, 64, 4)), x))


def _scaled(graph, x):
    return graph.add(ops.Activation("linear", 1.1), x)


def _shifted(graph, x):
    whole = graph.add(ops.Cast("int32"), x)
    added = graph.add(ops.IntegerEltwise("add"), whole, Tensor.of("one", np.int32([1])))
    return graph.add(ops.Cast(x.dtype.name), added)


FAULTS = {
    "zeroed channel": (DETECTIONS, _taking(2, {7: None})),
    "swapped channels": (DETECTIONS, _taking(2, {5: 6, 6: 5})),
    "stale row": (DETECTIONS, _taking(1, {9: 8})),
    "moved boxes": (DETECTIONS, _moved_boxes),
    "scaled": (PROBABILITIES, _scaled),
    "shifted indices": (INDICES, _shifted),
    "dropped border column": (INNER, _taking(2, {7: None})),
    "lost last channel": (INNER, _taking(3, {11: None})),
}


def victim(graph, name):
    """Find the layer that a fault is in."""
    size = FAULTS[name][0]
    if size is INNER:
        return next(node for node in graph.nodes if isinstance(node.op, ops.Conv))
    return next(graph.producers()[tensor] for tensor in graph.outputs if tensor.size == size)


def spoilt(graph, name):
    """Follow one layer with a fault, under that layer's name."""
    node = victim(graph, name)
    right, steps, place = replace(node.output), Graph(), graph.nodes.index(node)
    FAULTS[name][1](steps, right)
    *first, last = [replace(step, name=f"fault/{step.name}") for step in steps.nodes]
    nodes = [replace(node, name="right", outputs=(right,)), *first]
    nodes.append(replace(last, name=node.name, outputs=node.outputs))
    return graph.with_nodes([*graph.nodes[:place], *nodes, *graph.nodes[place + 1 :]])


def faulty_compile(name):
    return lambda compiler, graph: sound_compile(compiler, spoilt(graph, name))
