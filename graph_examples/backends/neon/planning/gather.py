"""Gathers, as loops over the output's axes."""

from graph_examples.backends.copies import merge_axes
from graph_examples.backends.neon.planning.nests import Nest
from graph_examples.backends.neon.planning.plan import LayerPlan
from graph_examples.backends.neon.planning.tasks import Task, call
from graph_examples.backends.neon.routines.gather import GatherRuns
from graph_examples.codegen.vectors import Element
from graph_examples.graph import ops

_CYCLES_PER_INDEX = 4


class GatherPlan(LayerPlan):
    def schedule(self) -> None:
        plan, node, (x, indices), out = self.plan, self.node, self.node.inputs, self.node.output
        assert isinstance(node.op, ops.Gather)
        axis, element, reads = node.op.axis, Element(x.dtype.name), plan.strides(x)
        before, after = reads[:axis], reads[axis + 1 :]
        shape, strides = merge_axes(
            out.shape,
            plan.strides(out),
            (*before, *(0 for _ in indices.shape), *after),
            (*(0 for _ in before), *plan.strides(indices), *(0 for _ in after)),
        )
        run = 1
        if [own[-1] for own in strides] == [element.size, element.size, 0]:
            run, shape = shape[-1], (*shape[:-1], 1)

        def task(part: Nest) -> Task:
            routine = GatherRuns(part.shape, part.strides, run, element, x.shape[axis], reads[axis])
            return [call(routine, node, **dict(zip(routine.arguments, part.starts, strict=True)))]

        whole = Nest(shape, tuple(map(plan.address, (out, x, indices))), tuple(strides))
        cycles = _CYCLES_PER_INDEX * (out.size / run + out.nbytes / plan.machine.vector_bytes)
        plan.add(node, "gather", whole.share(plan.task_count(cycles), task))
