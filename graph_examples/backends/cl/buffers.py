"""Divides a lowered graph's tensors among buffers, with no need of the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.backends.cl.lowering import Lowered
from graph_examples.graph import Tensor
from graph_examples.graph.arena import Arena, plan_arena

ALIGNMENT = 256
SPARE_BYTES = 64  # After every buffer, since a compiler may widen a load at a tensor's end.


@dataclass(frozen=True)
class BufferPlan:
    """Constants and the graph's ends have their own buffers, and all else shares an arena."""

    steps: list[list[Tensor]]  # What each layer touches.
    ends: list[Tensor]
    constants: list[Tensor]
    passing: list[Tensor]

    @staticmethod
    def of(lowered: Lowered) -> "BufferPlan":
        views, graph = lowered.views, lowered.graph
        steps = [
            [view.storage for kernel in stage.kernels for view in kernel.arguments.values()]
            + [views[stage.node.output].storage]
            for stage in lowered.stages
        ]
        ends = list(dict.fromkeys(views[tensor].storage for tensor in graph.inputs + graph.outputs))
        every = list(dict.fromkeys(tensor for step in steps for tensor in step))
        passing = [tensor for tensor in every if not tensor.constant and tensor not in ends]
        return BufferPlan(steps, ends, [tensor for tensor in every if tensor.constant], passing)

    @property
    def least_buffer_bytes(self) -> int:
        """The size of buffer that a device must allow, to hold the largest tensor."""
        tensors = self.ends + self.constants + self.passing
        return max((tensor.nbytes for tensor in tensors), default=0) + ALIGNMENT

    def arenas(self, max_buffer_bytes: int) -> list[Arena[Tensor]]:
        """One arena, or several if it would be larger than a buffer may be."""
        return _plan_arenas(self.steps, self.passing, max_buffer_bytes - SPARE_BYTES)


def _plan_arenas(
    steps: Sequence[Sequence[Tensor]], tensors: Sequence[Tensor], limit: int
) -> list[Arena[Tensor]]:
    if not tensors:
        return []
    sizes = {tensor: tensor.nbytes for tensor in tensors}
    arena = plan_arena([[t for t in step if t in sizes] for step in steps], sizes, ALIGNMENT)
    beyond = [t for t in tensors if arena.offsets[t] + t.nbytes > limit]
    offsets = {t: at for t, at in arena.offsets.items() if t not in beyond}
    size = max(at + tensor.nbytes for tensor, at in offsets.items())
    return [Arena(size, offsets), *_plan_arenas(steps, beyond, limit)]
