"""Puts a layer's output on memory that is still in the caches.

A store to a line that was just read costs no fetch, and leaves no dead line to be written back. So
a layer writes over its residual or an element-wise operand, or else over what the layer before it
was the last to read.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from graph_examples.backends.common.fusion import Group
from graph_examples.backends.neon.planning.elementwise import FormulaPlan
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.rows import RowPlan, can_overwrite_input, row_plans
from graph_examples.graph import Node, Tensor

_LEAST_CACHE_SHARE = 1 / 12  # Smaller tensors stay in the caches anyway.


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
        layer, dead = layers.get(node), (x for x in before.first.inputs if is_free_after(x, before))
        if plan.dram_cycles(out.nbytes) and (old := next(dead, None)):
            plan.just_dead[group.first] = old
        if views[out].storage is not out or tenants[out] > 1:
            continue
        if out.nbytes < _LEAST_CACHE_SHARE * plan.cache_bytes:
            continue
        operands = node.inputs if isinstance(layer, FormulaPlan) else ()
        if layer and layer.can_overwrite_residual and node.residual:
            operands = (node.residual,)
        free = (x for x in operands if is_free_after(x, group))
        old = next((x for x in free if _works_in_place(plan, layers, group, x)), None)
        if old is None and isinstance(layers.get(group.first), RowPlan):
            old = plan.take_just_dead(group.first, plan.buffer_bytes(out))
        if old:
            plan.overwrite(old, node)


def _works_in_place(
    plan: GraphPlan, layers: Mapping[Node, LayerPlan], group: Group, old: Tensor
) -> bool:
    out = group.output
    if (old.shape, plan.pitch(old), old.dtype) != (out.shape, plan.pitch(out), out.dtype):
        return False
    reads = sum(x is old for node in group.nodes for x in node.inputs)
    is_block = reads == 2 and group.kind == "rows" and group.first.inputs[0] is old
    return reads == 1 or (is_block and can_overwrite_input(row_plans(layers, group.parts)))


def hide_overwritten(plan: GraphPlan) -> None:
    """Mark the tensors that are gone by the end of their own step, when a trace would look."""
    producers = plan.graph.producers()
    for tensor, node in plan.overwritten.items():
        record = plan.records[producers[tensor]]
        record.in_arena &= record.end_step <= plan.records[node].first_step
