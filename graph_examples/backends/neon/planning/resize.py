"""Resizes, in bands of rows. One that enlarges much and is then made NCHW writes planes at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graph_examples.backends.common.fusion import Group
from graph_examples.backends.neon.planning.plan import LayerPlan, Scratch
from graph_examples.backends.neon.planning.tasks import Address, Task, call, split
from graph_examples.backends.neon.routines.resize import TAP_BYTES, ResizeRows
from graph_examples.codegen.vectors import LINE_BYTES, Element
from graph_examples.graph import Constant, Node, ops
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.support.rounding import ceil_div, round_up

# A plane's rows are resampled an element at a time, which pays only if each serves so many rows.
_LEAST_PLANAR_FACTOR = 4
_CYCLES_PER_VECTOR = 6


def writes_planes(parts: Sequence[Group], reader: Group) -> bool:
    """Whether a resize had best write NCHW itself, in place of the transpose that reads it."""
    node = parts[-1].nodes[-1]
    if not isinstance(node.op, ops.Resize) or reader.first.op != ops.Transpose(TO_NCHW):
        return False
    return node.output.shape[1] >= _LEAST_PLANAR_FACTOR * node.inputs[0].shape[1]


class ResizePlan(LayerPlan):
    def schedule(self, transpose: Node | None = None) -> None:
        """Add the resize, which also does the work of a `transpose` that is fused with it."""
        plan, node, x = self.plan, self.node, self.node.inputs[0]
        assert isinstance(node.op, ops.Resize)
        (batch, height, width, channels), size = node.output.shape, x.dtype.itemsize
        out, planes = (transpose.output, channels) if transpose else (node.output, 1)
        reads, writes = plan.strides(x), plan.strides(out)
        image_stride, plane_stride, row_pitch, pitch = (
            writes if transpose else (writes[0], 0, *writes[1:3])
        )
        line_bytes = round_up(4 * width * channels // planes, LINE_BYTES) + LINE_BYTES
        routine = ResizeRows(
            width,
            channels // planes,
            Element(x.dtype.name),
            node.op.method == "linear",
            reads[2],
            reads[1],
            pitch,
            row_pitch,
            line_bytes,
        )
        down, across, lines = self._taps(0), self._taps(1), Scratch(plan).take(2 * line_bytes)
        cycles = _CYCLES_PER_VECTOR * out.size / plan.machine.lanes
        chunks = plan.chunks(batch, cycles)
        wanted = plan.chunk_task_count(chunks, cycles)

        def tasks(images: range) -> Iterator[Task]:
            for some in split(planes, wanted):
                for band in split(height, ceil_div(wanted, planes)):
                    first = plan.address(out) + band.start * row_pitch
                    yield [
                        call(
                            routine,
                            node,
                            output=first + (image * image_stride + plane * plane_stride),
                            input=plan.address(x) + (image * reads[0] + plane * size),
                            rows=len(band),
                            down=down + band.start * TAP_BYTES,
                            across=across,
                            lines=lines,
                        )
                        for image in images
                        for plane in some
                    ]

        plan.add(node, "resize to planes" if transpose else "resize", chunks.repeat(tasks))
        if transpose:
            plan.records[transpose] = replace(plan.records[node], kernel="copy, fused")
            plan.records[node].in_arena = False

    def _taps(self, axis: int) -> Address:
        op, x = self.node.op, self.node.inputs[0]
        assert isinstance(op, ops.Resize)
        taps = op.taps(axis, x.shape[1 + axis])
        share = taps.share.astype(np.float32).view(np.int32) if x.is_float else taps.fixed_share
        return self.plan.constant(Constant.of(np.stack([taps.first, taps.second, share], axis=1)))
