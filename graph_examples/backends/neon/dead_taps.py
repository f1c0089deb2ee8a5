"""Spares a dilated convolution the taps that meet only padding, as most do on a small image."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from graph_examples.backends.common.window import WindowAxis, axes_of
from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, rewrite

# Each band streams weights of its own, which so many pixels pay for.
_LEAST_BAND_PIXELS = 32
_MOST_LIVE_SHARE = 0.8


def drop_dead_taps(graph: Graph) -> Graph:
    """Cut such taps off the kernel. Bands of rows that use different taps become layers."""
    return rewrite(graph, [_rule])


def _is_dilated(node: Node) -> bool:
    """Whether it is dilated, and not depthwise: those kernels skip the padding by themselves."""
    op = node.op
    if ops.dynamic_span(op):  # Its grid is that of all its input.
        return False
    return isinstance(op, ops.Conv) and op.dilation != (1, 1) and node.inputs[1].shape[3] > 1


def _rule(steps: Steps, node: Node) -> Tensor | None:
    if not _is_dilated(node):
        return None
    down, across = axes_of(node)
    rows, columns = range(down.outputs), _live_taps(across, range(across.outputs))
    bands = [
        range(run[0], run[-1] + 1) for run in (list(run) for _, run in groupby(rows, down.taps))
    ]
    if not columns or not all(down.taps(band[0]) for band in bands):
        return None
    live = sum(len(band) * len(_live_taps(down, band)) for band in bands)
    if (
        live <= _MOST_LIVE_SHARE * len(rows) * len(_live_taps(down, rows))
        and min(map(len, bands)) * across.outputs >= _LEAST_BAND_PIXELS
    ):
        parts = (_band(steps.within(f"rows{band[0]}"), node, band) for band in bands)
        return steps(ops.Concat(1), *parts)
    is_whole = (len(_live_taps(down, rows)), len(columns)) == (down.kernel, across.kernel)
    return None if is_whole else _band(steps, node, rows)


def _live_taps(axis: WindowAxis, outputs: range) -> range:
    taps = [tap for output in outputs for tap in axis.taps(output)]
    return range(min(taps, default=0), max(taps, default=-1) + 1)


def _band(steps: Steps, node: Node, rows: range) -> Tensor:
    """Convolve for some rows of the output, with only the taps that they use."""
    assert isinstance(node.op, ops.Conv)
    x, weights, bias, *residual = node.inputs
    kept, before, after = [], [], []
    for index, (axis, outputs) in enumerate(
        zip(axes_of(node), (rows, range(node.output.shape[2])), strict=True), 1
    ):
        taps = _live_taps(axis, outputs)
        start, stop = axis.position(outputs[0], taps[0]), axis.position(outputs[-1], taps[-1]) + 1
        inside = range(max(start, 0), min(stop, axis.size))
        if len(inside) < axis.size:
            x = steps.cut(x, index, inside.start, len(inside))
        kept.append(taps)
        before.append(inside.start - start)
        after.append(stop - inside.stop)
    if len(rows) < node.output.shape[1]:
        residual = [steps.cut(each, 1, rows.start, len(rows)) for each in residual]
    op = replace(node.op, pads=(before[0], before[1], after[0], after[1]))
    return steps.like(node.output, op, x, _taps(weights, *kept), bias, *residual)


def _taps(weights: Tensor, rows: range, columns: range) -> Tensor:
    part = np.s_[:, rows.start : rows.stop, columns.start : columns.stop]
    shape = weights.shape[0], len(rows), len(columns), weights.shape[3]
    values = Constant.derive(str(part), lambda whole: whole[part], weights.data, shape=shape)
    return Tensor.of(weights.name, values, weights.quantization)
