"""Chooses an algorithm for each node by a model of its cost, and divides the work into tasks."""

from graph_examples.backends.neon.planning import elementwise, rows
from graph_examples.backends.neon.planning.direct import DirectLayer
from graph_examples.backends.neon.planning.plan import Plan
from graph_examples.backends.neon.planning.pooling import PoolLayer
from graph_examples.backends.neon.planning.sliding import SlidingLayer, suits_sliding
from graph_examples.backends.neon.planning.strassen import strassen_offers
from graph_examples.backends.neon.planning.transformed import TransformedLayer
from graph_examples.backends.neon.planning.winograd import winograd_offers
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Graph, Node, ops

_Layer = DirectLayer | SlidingLayer | PoolLayer | TransformedLayer
_RowLayer = DirectLayer | SlidingLayer | PoolLayer
# Transformed weights are larger. All that they add may come to this share of the network's own.
_GROWTH_SHARE, _GROWTH_ALLOWANCE = 0.8, 64 * 2**20


def plan_graph(graph: Graph, settings: Settings) -> Plan:
    plan = Plan(graph, settings)
    layers = _choose_layers(plan)
    consumers = graph.consumers()
    chain: list[_RowLayer] = []

    def flush() -> None:
        if len(chain) > 1:
            rows.schedule_chain(plan, chain)
        elif chain:
            chain[0].schedule()
        chain.clear()

    for node in graph.nodes:
        layer = layers.get(node)
        if isinstance(layer, _RowLayer) and _works_by_rows(layer):
            x = node.inputs[0]
            private = len(consumers[x]) == 1 and x not in graph.outputs
            if not (chain and private and rows.extends(plan, chain, layer)):
                flush()
            chain.append(layer)
            continue
        flush()
        if layer:
            layer.schedule()
        elif isinstance(node.op, ops.Movement):
            elementwise.schedule_movement(plan, node)
        elif isinstance(node.op, ops.Softmax | ops.Lrn):
            elementwise.schedule_normalization(plan, node)
        else:
            elementwise.schedule_elementwise(plan, node)
    flush()
    return plan


def _works_by_rows(layer: _RowLayer) -> bool:
    if isinstance(layer, DirectLayer):
        return layer.is_pointwise and isinstance(layer.node.op, ops.Conv)
    return True


def _choose_layers(plan: Plan) -> dict[Node, _Layer]:
    layers: dict[Node, _Layer] = {}
    offers: list[TransformedLayer] = []
    for node in plan.graph.nodes:
        if isinstance(node.op, ops.Pool):
            layers[node] = PoolLayer(plan, node)
        elif isinstance(node.op, ops.Conv) and suits_sliding(node, plan.machine.lanes):
            layers[node] = SlidingLayer(plan, node)
        elif isinstance(node.op, ops.Conv | ops.Dense):
            layers[node] = DirectLayer(plan, node)
        offers += winograd_offers(plan, node) + strassen_offers(plan, node)

    def saving_per_byte(offer: TransformedLayer) -> float:
        return (layers[offer.node].cycles - offer.cycles) / offer.weights_bytes

    room = _GROWTH_SHARE * sum(tensor.nbytes for tensor in plan.graph.constants())
    room += _GROWTH_ALLOWANCE
    for offer in sorted(offers, key=saving_per_byte, reverse=True):
        growth = offer.weights_bytes - layers[offer.node].weights_bytes
        if saving_per_byte(offer) > 0 and growth <= room:
            layers[offer.node] = offer
            room -= growth
    return layers
