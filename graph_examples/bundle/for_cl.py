"""Compiles a graph for `c/library/opencl.c`: its buffers, its programs and their launches."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from graph_examples.backends.base import Options, Step
from graph_examples.backends.cl import lowering
from graph_examples.backends.cl.buffers import ALIGNMENT, SPARE_BYTES, BufferPlan
from graph_examples.backends.cl.kernels.prelude import program_source
from graph_examples.backends.cl.listing import Recipient
from graph_examples.backends.cl.lowering import Lowered
from graph_examples.backends.cl.tiles import family_name
from graph_examples.backends.common.weights import WeightBlob
from graph_examples.bundle.data_file import Fields
from graph_examples.bundle.destination import Architecture, CompiledPart, Place
from graph_examples.graph import Graph, Node, Tensor
from graph_examples.support.limits import require_memory

_SURE_BUFFER_BYTES = 128 * 2**20  # Every device of OpenCL's full profile allows this much.


class BufferRole(IntEnum):
    ARENA = 0
    END = 1  # The host maps it.
    CONSTANT = 2


@dataclass(frozen=True)
class ClDestination:
    device: Recipient
    architecture: Architecture
    options: Options
    target: str = "cl"

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def native_half(self) -> bool:
        return self.device.features.half

    def supports(self, node: Node) -> bool:
        return lowering.supports(node)

    def compile(self, graph: Graph) -> CompiledPart:
        from graph_examples.backends.cl import compiler, program

        lowered = self.device.lower(graph)
        buffers = _Buffers(lowered)
        require_memory("This network", weights=buffers.weights.size)
        fields = Fields().texts(" ".join(compiler.OPTIONS))
        fields.numbers(program.JOB_WORK["gpu"], program.JOB_WORK["cpu"])
        fields.numbers(program.BATCH_LAUNCHES, program.BATCH_WORK, len(lowered.stages))
        # A profiling queue can hang Midgard's driver.
        fields.numbers(family_name(self.name, is_gpu=True) != "midgard")
        fields.numbers(len(buffers.rows), *(number for row in buffers.rows for number in row))
        batch = compiler.KERNELS_IN_PROGRAM["cpu" if self.device.family.serial else "gpu"]
        self._add_kernels(fields, lowered, buffers, batch)
        return CompiledPart(
            fields=fields,
            weights=buffers.weights.contents(lambda size: np.zeros(size, np.uint8), "cl-weights"),
            places={end: buffers.place(end) for end in graph.inputs + graph.outputs},
            steps=[
                Step(None, "upload", 0),
                *(Step(stage.node.name, program.stage_label(stage), 0) for stage in lowered.stages),
                Step(None, "queue", 0),
                Step(None, "download", 0),
            ],
        )

    def _add_kernels(
        self, fields: Fields, lowered: Lowered, buffers: "_Buffers", batch: int
    ) -> None:
        distinct = list({kernel.name: kernel for kernel in lowered.kernels}.values())
        programs = {kernel.name: index // batch for index, kernel in enumerate(distinct)}
        starts = range(0, len(distinct), batch)
        fields.numbers(len(starts))
        for start in starts:
            fields.texts(program_source(distinct[start : start + batch], self.device.features))
        fields.numbers(len(lowered.kernels))
        for layer, stage in enumerate(lowered.stages):
            for kernel in stage.kernels:
                fields.numbers(programs[kernel.name]).texts(kernel.name)
                fields.numbers(kernel.items, kernel.group, kernel.work, layer)
                fields.numbers(len(kernel.arguments))
                for view in kernel.arguments.values():
                    buffer, at = buffers.homes[view.storage]
                    fields.numbers(buffer, at // view.storage.dtype.itemsize + view.offset)


class _Buffers:
    """`rows` has each buffer's role, size and start in the weights, and `homes` each tensor's."""

    def __init__(self, lowered: Lowered) -> None:
        self._views, plan = lowered.views, BufferPlan.of(lowered)
        self.weights = WeightBlob(ALIGNMENT, SPARE_BYTES)
        self.rows: list[tuple[BufferRole, int, int]] = []
        self.homes = {end: (self._add(BufferRole.END, end.nbytes), 0) for end in plan.ends}
        for arena in plan.arenas(max(_SURE_BUFFER_BYTES, plan.least_buffer_bytes)):
            buffer = self._add(BufferRole.ARENA, arena.size)
            self.homes.update((tensor, (buffer, at)) for tensor, at in arena.offsets.items())
        by_start: dict[int, int] = {}
        for tensor in plan.constants:
            if (start := self.weights.place(tensor.data)) not in by_start:
                by_start[start] = self._add(BufferRole.CONSTANT, tensor.nbytes, start)
            self.homes[tensor] = by_start[start], 0

    def place(self, tensor: Tensor) -> Place:
        view, size = self._views[tensor], tensor.dtype.itemsize
        buffer, at = self.homes[view.storage]
        strides = [step * size for step in view.strides(tensor.shape)]
        return Place.of(tensor, buffer, at + view.offset * size, strides)

    def _add(self, role: BufferRole, size: int, start: int = 0) -> int:
        self.rows.append((role, size + SPARE_BYTES, start))
        return len(self.rows) - 1
