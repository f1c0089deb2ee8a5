"""Chooses an algorithm for each node by a model of its cost, and divides the work into tasks.

Nodes fuse into three kinds of group: a layer with its 8-bit "followers", a chain of layers that
pass "rows" through a ring, and a resize that writes "planes" in place of a transpose.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from graph_examples.backends.common.fusion import Group, fuse
from graph_examples.backends.common.weights import WeightBlob
from graph_examples.backends.neon.operators import lowering_of
from graph_examples.backends.neon.planning import rows
from graph_examples.backends.neon.planning.code_maps import CodeFusion, CodeMapPlan
from graph_examples.backends.neon.planning.code_signs import with_native_signs
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.resize import ResizePlan, writes_planes
from graph_examples.backends.neon.planning.reuse import hide_overwritten, reuse_buffers
from graph_examples.backends.neon.planning.strassen import strassen_offers
from graph_examples.backends.neon.planning.tasks import TaskGroup, split
from graph_examples.backends.neon.planning.weighted import WeightedPlan
from graph_examples.backends.neon.planning.winograd import winograd_offers
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph import Graph, Node, ops

# Transformed weights are larger. All that they add may come to this share of the network's own.
_GROWTH_SHARE, _GROWTH_ALLOWANCE = 0.8, 64 * 2**20
# Boards of one core differ twofold in bandwidth, so only this share of cycles is traded for bytes.
_TRADED_SHARE = 0.017
_TINY_FLOPS = 2**20
_MOST_JOINED = 32  # A step's buffers are all alive at once, and it cannot be interrupted.


def plan_graph(
    graph: Graph, settings: CompileSettings, weights: WeightBlob | None = None
) -> GraphPlan:
    """Plan a graph that `operators.rewrite` has given."""
    graph = with_native_signs(graph, settings.machine)
    plan = GraphPlan(graph, settings, weights)
    tables = CodeFusion(plan)
    layers = _choose_layers(plan, tables)
    chains = partial(rows.extends, plan, layers)
    groups = fuse(tables.groups, "rows", chains, graph.outputs, reads=tables.reads)
    if not settings.traceable:
        groups = fuse(
            groups, "planes", writes_planes, graph.outputs, reads=tables.reads, adjacent=False
        )
    if not settings.traceable:
        reuse_buffers(plan, layers, groups, tables.reads)
    backwards = False
    for group in groups:
        start, is_large = len(plan.steps), _is_large(plan, group)
        backwards ^= is_large
        if group.kind == "rows":
            chain = rows.row_plans(layers, group.parts)
            rows.schedule_chain(plan, chain, backwards=backwards and is_large)
        elif group.kind == "planes":
            ResizePlan(plan, group.first).schedule(transpose=group.nodes[-1])
        else:
            layers[group.first].schedule()
        if backwards and is_large:
            plan.steps[start:] = [_reversed(step, settings.threads) for step in plan.steps[start:]]
    tables.record()
    _join_solo_steps(plan)
    hide_overwritten(plan)
    return plan


def _is_large(plan: GraphPlan, group: Group) -> bool:
    """Whether a group's first rows may have left the caches by the time it ends.

    Such groups go down and up in turn, so that each starts on the rows that were touched last.
    """
    is_view = plan.views[group.output].storage is not group.output
    if is_view and isinstance(group.first.op, ops.Movement):
        return False
    tensors = {*group.first.inputs, *group.nodes[-1].inputs[1:], group.output}
    return plan.spills(sum(x.nbytes for x in tensors if not x.constant), 1 / 8)


def _reversed(step: list[TaskGroup], threads: int) -> list[TaskGroup]:
    """Have each thread take its own share of a step from the other end."""
    if len(step) != 1 or step[0].repeats > 1:
        return step
    tasks = step[0].tasks
    return [TaskGroup([tasks[i] for share in split(len(tasks), threads) for i in share[::-1]])]


def _lower(plan: GraphPlan, group: Group, tables: CodeFusion) -> LayerPlan:
    node, *followers = group.nodes
    if node in tables.maps:
        return CodeMapPlan(plan, tables.maps[node])
    layer = lowering_of(node)(plan, node)
    if followers:
        assert isinstance(layer, WeightedPlan)
        layer.followers = [tables.maps[follower] for follower in followers]
    return layer


def _choose_layers(plan: GraphPlan, tables: CodeFusion) -> dict[Node, LayerPlan]:
    """Lower each group, and take the transforms that save most for the weights that they add."""
    layers = {group.first: _lower(plan, group, tables) for group in tables.groups}
    offers = [
        offer
        for node in layers
        for offer in winograd_offers(plan, node) + strassen_offers(plan, node)
    ]

    def saving_per_byte(offer: LayerPlan) -> float:
        return (layers[offer.node].cycles - offer.cycles) / offer.weights_bytes

    direct = list(layers.values())
    room = _GROWTH_SHARE * sum(tensor.nbytes for tensor in plan.graph.constants())
    room += _GROWTH_ALLOWANCE
    for offer in sorted(offers, key=saving_per_byte, reverse=True):
        growth = offer.weights_bytes - layers[offer.node].weights_bytes
        if saving_per_byte(offer) > 0 and growth <= room:
            layers[offer.node] = offer
            room -= growth
    if plan.spills(sum(layer.weights_bytes for layer in layers.values())):
        _trade_cycles_for_bytes(plan, layers, [*direct, *offers])
    return layers


def _trade_cycles_for_bytes(
    plan: GraphPlan, layers: dict[Node, LayerPlan], others: Sequence[LayerPlan]
) -> None:
    """Take methods with smaller weights, where threads would wait longer than those work."""

    def loss(other: LayerPlan) -> float:
        return other.cycles - layers[other.node].cycles

    def gain(other: LayerPlan) -> float:
        return plan.dram_cycles(layers[other.node].weights_bytes - other.weights_bytes)

    allowance = _TRADED_SHARE * sum(layer.cycles for layer in layers.values())
    smaller = (other for other in others if gain(other) > 0)
    for other in sorted(smaller, key=lambda other: loss(other) / gain(other)):
        if loss(other) < min(gain(other), allowance) and gain(other) > 0:
            allowance -= loss(other)
            layers[other.node] = other


def _join_solo_steps(plan: GraphPlan) -> None:
    """Join consecutive steps of one task each, so that threads do not meet after every one."""
    # With one thread even large layers have one task, and a joined step could not be interrupted.
    if plan.settings.threads == 1 and plan.graph.flops > _TINY_FLOPS:
        return
    # A profile shares a step's time among its nodes, which must have no other steps.
    alone = {r.first_step for r in plan.records.values() if r.end_step == r.first_step + 1}
    steps: list[list[TaskGroup]] = []
    covering, joined = [0], 0  # How many new steps cover the first so many old ones.
    for index, step in enumerate(plan.steps):
        is_solo = index in alone and sum(len(g.tasks) * g.repeats for g in step) == len(step) == 1
        if is_solo and 0 < joined < _MOST_JOINED:
            steps[-1] = [TaskGroup([steps[-1][0].tasks[0] + step[0].tasks[0]])]
            joined += 1
        else:
            steps.append(step)
            joined = int(is_solo)
        covering.append(len(steps))
    plan.steps = steps
    for node, record in plan.records.items():
        end = covering[record.end_step]
        first = end - (record.end_step - record.first_step)
        plan.records[node] = replace(record, first_step=first, end_step=end)
