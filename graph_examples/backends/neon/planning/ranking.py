"""Top-k and box suppression, whose lists are shared among tasks."""

from graph_examples.backends.neon.planning.plan import LayerPlan, Scratch
from graph_examples.backends.neon.planning.tasks import Task, call, one_task_each
from graph_examples.backends.neon.routines.ranking import (
    CANDIDATE_FIELDS,
    LargestPlaces,
    SuppressBoxes,
)
from graph_examples.codegen.vectors import Element
from graph_examples.graph import ops

_CYCLES_PER_ELEMENT, _CYCLES_PER_RESULT = 4, 200


class TopKPlan(LayerPlan):
    def schedule(self) -> None:
        plan, node, (x,), out = self.plan, self.node, self.node.inputs, self.node.output
        length, count = x.shape[-1], out.shape[-1]
        routine = LargestPlaces(
            length, count, Element(x.dtype.name), plan.pitch(x), plan.pitch(out)
        )
        heap = Scratch(plan).take(8 * (count + 1))

        def task(rows: range) -> Task:
            target, source = (plan.address(t) + rows.start * plan.pitch(t) for t in (out, x))
            return [call(routine, node, output=target, input=source, rows=len(rows), heap=heap)]

        wanted = plan.task_count(_CYCLES_PER_ELEMENT * x.size + _CYCLES_PER_RESULT * out.size)
        plan.add(node, "heap", one_task_each(x.size // length, wanted, task))


class SuppressionPlan(LayerPlan):
    def schedule(self) -> None:
        plan, node, (boxes, scores), out = self.plan, self.node, self.node.inputs, self.node.output
        assert isinstance(node.op, ops.Suppression)
        images, classes, length = scores.shape
        routine = SuppressBoxes(node.op, length, *map(plan.pitch, (boxes, scores, out)))
        candidates = Scratch(plan).take(4 * CANDIDATE_FIELDS * (length + plan.machine.lanes))
        wanted, groups = plan.task_count(_CYCLES_PER_ELEMENT * classes * length), []
        for image in range(images):

            def task(labels: range, image: int = image) -> Task:
                first = image * classes + labels.start
                target, source = (plan.address(t) + first * plan.pitch(t) for t in (out, scores))
                own = plan.address(boxes) + image * length * plan.pitch(boxes)
                places = {
                    "output": target,
                    "boxes": own,
                    "scores": source,
                    "candidates": candidates,
                }
                return [call(routine, node, classes=len(labels), **places)]

            groups += one_task_each(classes, wanted, task)
        plan.add(node, "suppress", groups)
