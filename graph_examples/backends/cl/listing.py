"""Lowers graphs for a GPU that is named and need not be present, or for this machine's device."""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.backends.base import Options
from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.microkernels import Features
from graph_examples.backends.cl.lowering import Lowered, lower
from graph_examples.backends.cl.plans import ConvPlan, default_plan
from graph_examples.backends.cl.tiles import Family, cpu_family, family_name, find_family
from graph_examples.graph import Graph
from graph_examples.support.errors import InputError

_WITHOUT_DOT_PRODUCTS = ("t760", "t820", "t830", "t860", "t880", "g71", "g72")
_WITH_DOT_PRODUCTS = (
    "g31", "g51", "g52", "g76", "g57", "g68", "g77", "g78", "g310", "g510", "g610", "g710", "g615",
    "g715", "g620", "g720", "g625", "g725", "g925",
)  # fmt: skip
GPUS = {
    f"mali-{model}": Features(half=True, dot=model in _WITH_DOT_PRODUCTS)
    for model in _WITHOUT_DOT_PRODUCTS + _WITH_DOT_PRODUCTS
}


@dataclass(frozen=True)
class Recipient:
    """All that the generated code depends on, apart from the graph."""

    name: str
    family: Family
    features: Features
    plan: Callable[[Convolution], ConvPlan]

    def lower(self, graph: Graph) -> Lowered:
        return lower(graph, self.family, self.features, self.plan)


def named_gpu(name: str, options: Options) -> Recipient:
    """It gets the untuned plans, whichever driver it has."""
    if name not in GPUS:
        raise InputError(f"There is no GPU called '{name}'. Choose from {', '.join(GPUS)}.")
    family = find_family(options.cl_tiles or family_name(name, is_gpu=True), cpu_family(4, 32))
    return untuned(name, family, GPUS[name], options)


def untuned(name: str, family: Family, features: Features, options: Options) -> Recipient:
    winograd = options.convolution_method != "direct"
    return Recipient(name, family, features, lambda layer: default_plan(layer, family, winograd))


def present_device(options: Options) -> Recipient:
    from graph_examples.backends.cl.discovery import choose_device

    info = choose_device(options.device, options.thread_count)
    from graph_examples.backends.cl.device import open_device
    from graph_examples.backends.cl.tuner import Tuner

    device = open_device(info, options.cl_tiles, options.cl_cache)
    return Recipient(info.name, device.family, device.features, Tuner(device, options).plan)
