"""Chooses an algorithm for each node by a model of its cost, and divides the work into tasks."""

from graph_examples.backends.neon.operators import lowering_of
from graph_examples.backends.neon.planning import rows
from graph_examples.backends.neon.planning.code_maps import CodeFusion, CodeMapPlan
from graph_examples.backends.neon.planning.code_signs import with_native_signs
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.rows import RowPlan
from graph_examples.backends.neon.planning.solo_steps import join_solo_steps
from graph_examples.backends.neon.planning.strassen import strassen_offers
from graph_examples.backends.neon.planning.weighted import WeightedPlan
from graph_examples.backends.neon.planning.winograd import winograd_offers
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph import Graph, Node

# Transformed weights are larger. All that they add may come to this share of the network's own.
_GROWTH_SHARE, _GROWTH_ALLOWANCE = 0.8, 64 * 2**20


def plan_graph(graph: Graph, settings: CompileSettings) -> GraphPlan:
    """Plan a graph that `operators.rewrite` has given."""
    graph = with_native_signs(graph, settings.machine)
    plan = GraphPlan(graph, settings)
    consumers, fusion = graph.consumers(), CodeFusion(plan)
    chain: list[RowPlan] = []

    def flush() -> None:
        if len(chain) > 1:
            rows.schedule_chain(plan, chain)
        elif chain:
            chain[0].schedule()
        chain.clear()

    for node, layer in _choose_layers(plan, fusion).items():
        if isinstance(layer, RowPlan) and layer.can_chain:
            x = node.inputs[0]
            private = len(consumers[x]) == 1 and x not in graph.outputs
            if not (chain and private and rows.extends(plan, chain, layer)):
                flush()
            chain.append(layer)
        else:
            flush()
            layer.schedule()
    flush()
    fusion.record()
    join_solo_steps(plan)
    return plan


def _lower(plan: GraphPlan, node: Node, fusion: CodeFusion) -> LayerPlan:
    if node in fusion.maps:
        return CodeMapPlan(plan, fusion.maps[node])
    layer = lowering_of(node)(plan, node)
    if node in fusion.followers:
        assert isinstance(layer, WeightedPlan)
        layer.followers = fusion.followers[node]
    return layer


def _choose_layers(plan: GraphPlan, fusion: CodeFusion) -> dict[Node, LayerPlan]:
    """Lower each node, and take the transforms that save the most for the weights that they add."""
    nodes = [node for node in plan.graph.nodes if node not in fusion.absorbed]
    layers = {node: _lower(plan, node, fusion) for node in nodes}
    offers = [
        offer
        for node in nodes
        for offer in winograd_offers(plan, node) + strassen_offers(plan, node)
    ]

    def saving_per_byte(offer: LayerPlan) -> float:
        return (layers[offer.node].cycles - offer.cycles) / offer.weights_bytes

    room = _GROWTH_SHARE * sum(tensor.nbytes for tensor in plan.graph.constants())
    room += _GROWTH_ALLOWANCE
    for offer in sorted(offers, key=saving_per_byte, reverse=True):
        growth = offer.weights_bytes - layers[offer.node].weights_bytes
        if saving_per_byte(offer) > 0 and growth <= room:
            layers[offer.node] = offer
            room -= growth
    return layers
