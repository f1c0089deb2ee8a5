"""Puts a layer's output on memory that is still in the caches.

A store to a line that was just read costs no fetch, and leaves no dead line to be written back. So
a layer writes over its residual, or else over what the layer before it was the last to read.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from graph_examples.backends.common.fusion import Group
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.rows import RowPlan, can_overwrite_input, row_plans
from graph_examples.graph import Node, Tensor

_LEAST_CACHE_SHARE = 1 / 12  # Smaller tensors stay in the caches anyway.
_MOST_OVERSIZE = 4  # All of a buffer is kept alive by the tensor that takes it.


def reuse_buffers(
    plan: GraphPlan,
    layers: Mapping[Node, LayerPlan],
    groups: Sequence[Group],
    reads: Callable[[Node], Sequence[Tensor]],
) -> None:
    """Give each group's output the buffer of a tensor that no node `reads` any more."""
    graph, views = plan.graph, plan.views
    tenants = Counter(view.storage for view in views.values())
    last_reader = {x: group for group in groups for node in group.nodes for x in reads(node)}
    results = {group.output for group in groups}.difference(graph.outputs)

    def is_free_after(x: Tensor, group: Group) -> bool:
        is_alone = x in results and views[x].storage is x and tenants[x] == 1
        return is_alone and last_reader.get(x) is group and x not in plan.overwritten

    for before, group in pairwise(groups):
        node, out = group.nodes[-1], group.output
        if views[out].storage is not out or tenants[out] > 1:
            continue
        if out.nbytes < _LEAST_CACHE_SHARE * plan.cache_bytes:
            continue
        old = node.residual if node in layers and layers[node].can_overwrite_residual else None
        if old and is_free_after(old, group) and _works_in_place(plan, layers, group, old):
            plan.overwrite(old, node)
        elif plan.dram_cycles(out.nbytes) and isinstance(layers.get(group.first), RowPlan):
            size = plan.buffer_bytes(out)
            dead = (x for x in before.first.inputs if is_free_after(x, before))
            fitting = (x for x in dead if 1 <= plan.buffer_bytes(x) / size <= _MOST_OVERSIZE)
            if old := next(fitting, None):
                plan.overwrite(old, node)


def _works_in_place(
    plan: GraphPlan, layers: Mapping[Node, LayerPlan], group: Group, residual: Tensor
) -> bool:
    out = group.output
    if (plan.pitch(residual), residual.dtype) != (plan.pitch(out), out.dtype):
        return False
    reads = sum(x is residual for node in group.nodes for x in node.inputs)
    is_block = reads == 2 and group.kind == "rows" and group.first.inputs[0] is residual
    return reads == 1 or (is_block and can_overwrite_input(row_plans(layers, group.parts)))


def hide_overwritten(plan: GraphPlan) -> None:
    """Mark the tensors that are gone by the end of their own step, when a trace would look."""
    producers = plan.graph.producers()
    for tensor, node in plan.overwritten.items():
        record = plan.records[producers[tensor]]
        record.in_arena &= record.end_step <= plan.records[node].first_step
