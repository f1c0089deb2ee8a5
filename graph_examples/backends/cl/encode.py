"""Divides a lowered graph's tensors among buffers and its kernels among programs."""

from collections.abc import Sequence

from graph_examples.backends.cl.kernels.prelude import program_source
from graph_examples.backends.cl.kernels.source import Image
from graph_examples.backends.cl.lowering import Lowered, LoweredNode
from graph_examples.backends.cl.schedule import (
    ALIGNMENT,
    SPARE_BYTES,
    Buffer,
    BufferRole,
    Launch,
    Layer,
    Schedule,
    Texel,
)
from graph_examples.backends.cl.tiles import Features
from graph_examples.backends.common.weights import WeightBlob
from graph_examples.backends.compiler import TensorPlace
from graph_examples.graph import Tensor
from graph_examples.graph.arena import Arena, plan_arena
from graph_examples.graph.views import View

# Each program has a fixed cost, but a build cannot be interrupted. A GPU's driver does all of its
# work in the build, and PoCL most of it at each kernel's first launch.
_KERNELS_IN_PROGRAM = {"gpu": 2, "cpu": 12}


def encode(
    lowered: Lowered, features: Features, kind: str, max_buffer_bytes: int
) -> tuple[Schedule, WeightBlob]:
    """Return the schedule for a "gpu" or a "cpu", and the weights that it expects."""
    graph, memory = lowered.graph, _Buffers(lowered, max_buffer_bytes)
    distinct = list({kernel.name: kernel for kernel in lowered.kernels}.values())
    size = _KERNELS_IN_PROGRAM[kind]
    batches = [distinct[start : start + size] for start in range(0, len(distinct), size)]
    programs = {kernel.name: index // size for index, kernel in enumerate(distinct)}
    launches = [
        Launch(
            program=programs[kernel.name],
            kernel=kernel.name,
            items=kernel.items,
            group=kernel.group,
            work=kernel.work,
            layer=layer,
            arguments=[*map(memory.argument, kernel.arguments.values())],
        )
        for layer, stage in enumerate(lowered.stages)
        for kernel in stage.kernels
    ]
    schedule = Schedule(
        programs=[program_source(batch, features) for batch in batches],
        buffers=memory.buffers,
        launches=launches,
        layers=[_layer(stage, memory) for stage in lowered.stages],
        inputs=[*map(memory.place, graph.inputs)],
        outputs=[*map(memory.place, graph.outputs)],
        weights_key=memory.weights.key,
    )
    return schedule, memory.weights


def _layer(stage: LoweredNode, memory: "_Buffers") -> Layer:
    if not stage.in_memory:
        return Layer("fused", None)
    label = " + ".join(dict.fromkeys(kernel.label for kernel in stage.kernels))
    return Layer(label or "view", memory.place(stage.node.output))


class _Buffers:
    """Constants, inputs and outputs have buffers of their own, and all else shares an arena."""

    def __init__(self, lowered: Lowered, max_buffer_bytes: int) -> None:
        self._views = views = lowered.views
        self.weights = WeightBlob(ALIGNMENT, SPARE_BYTES)
        self.buffers: list[Buffer] = []
        steps = [
            [view.storage for kernel in stage.kernels for view in kernel.arguments.values()]
            + [views[stage.node.output].storage]
            for stage in lowered.stages
            if stage.in_memory
        ]
        graph = lowered.graph
        mapped = dict.fromkeys(views[tensor].storage for tensor in graph.inputs + graph.outputs)
        used = dict.fromkeys(tensor for step in steps for tensor in step)
        self._homes = {
            tensor: (self._add(BufferRole.MAPPED, tensor.nbytes), 0) for tensor in mapped
        }
        # A tensor that is too large for any buffer still gets one, which its device will refuse.
        largest = max((tensor.nbytes for tensor in mapped | used), default=0)
        limit = max(max_buffer_bytes, largest + ALIGNMENT) - SPARE_BYTES
        passing = [tensor for tensor in used if not tensor.constant and tensor not in mapped]
        for arena in _plan_arenas(steps, passing, limit):
            buffer = self._add(BufferRole.ARENA, arena.size)
            self._homes.update((tensor, (buffer, at)) for tensor, at in arena.offsets.items())
        arguments = (view for kernel in lowered.kernels for view in kernel.arguments.values())
        images = {view.storage for view in arguments if isinstance(view, Image)}
        by_start: dict[int, int] = {}
        for tensor in (tensor for tensor in used if tensor.constant):
            if (start := self.weights.place(tensor.data)) not in by_start:
                form = _image_form(tensor) if tensor in images else ()
                by_start[start] = self._add(BufferRole.CONSTANT, tensor.nbytes, start, *form)
            self._homes[tensor] = by_start[start], 0

    def argument(self, view: View) -> tuple[int, int]:
        """Return a view's buffer, and its first element in that."""
        buffer, at = self._homes[view.storage]
        return buffer, at // view.storage.dtype.itemsize + view.offset

    def place(self, tensor: Tensor) -> TensorPlace:
        view, size = self._views[tensor], tensor.dtype.itemsize
        buffer, first = self.argument(view)
        strides = [step * size for step in view.strides(tensor.shape)]
        return TensorPlace(first * size, tensor.shape, strides, tensor.dtype.name, buffer)

    def _add(self, role: BufferRole, size: int, *details: int) -> int:
        self.buffers.append(Buffer(role, size + SPARE_BYTES, *details))
        return len(self.buffers) - 1


def _image_form(texels: Tensor) -> tuple[int, int, int]:
    texel = {"float16": Texel.HALF, "float32": Texel.FLOAT}.get(texels.dtype.name, Texel.UINT)
    return texel.value, texels.shape[1], texels.shape[0]


def _plan_arenas(
    steps: Sequence[Sequence[Tensor]], tensors: Sequence[Tensor], limit: int
) -> list[Arena[Tensor]]:
    """Plan one arena, or several if it would be larger than `limit`."""
    if not tensors:
        return []
    sizes = {tensor: tensor.nbytes for tensor in tensors}
    arena = plan_arena([[t for t in step if t in sizes] for step in steps], sizes, ALIGNMENT)
    beyond = [t for t in tensors if arena.offsets[t] + t.nbytes > limit]
    offsets = {t: at for t, at in arena.offsets.items() if at + t.nbytes <= limit}
    size = max(at + tensor.nbytes for tensor, at in offsets.items())
    return [Arena(size, offsets), *_plan_arenas(steps, beyond, limit)]
