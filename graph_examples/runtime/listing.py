"""Lists the code that a target would be given for a graph, with no need of the device."""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.backends.base import Options
from graph_examples.graph import Graph, Node
from graph_examples.graph.passes import optimize
from graph_examples.runtime.partition import partition


@dataclass(frozen=True)
class Listing:
    device: str
    files: dict[str, str]  # The text of each kernel, by its file's name.
    layers: dict[str, list[str]]  # By file name, where a kernel belongs to certain layers.
    elsewhere: list[str]  # The layers that run on the host or fall back.


def assembly_listing(graph: Graph, machine: str, options: Options) -> Listing:
    """One assembly file for each routine of `neon`."""
    from graph_examples.backends.neon import listing, operators

    parts, elsewhere = _parts(graph, operators.supports)
    files = {
        f"{name}.s": text
        for part in parts
        for name, text in listing.assemblies(part, machine, options).items()
    }
    return Listing(machine, files, {}, elsewhere)


def opencl_listing(graph: Graph, gpu: str | None, options: Options) -> Listing:
    """One program for each distinct kernel of `cl`, on the named GPU or this machine's device."""
    from graph_examples.backends.cl import listing, lowering
    from graph_examples.backends.cl.kernels.prelude import program_source

    device = listing.named_gpu(gpu, options) if gpu else listing.present_device(options)
    parts, elsewhere = _parts(graph, lowering.supports)
    files: dict[str, str] = {}
    layers: dict[str, list[str]] = {}
    for stage in (stage for part in parts for stage in device.lower(part).stages):
        for kernel in stage.kernels:
            files[f"{kernel.name}.cl"] = program_source([kernel], device.features)
            layers.setdefault(f"{kernel.name}.cl", []).append(stage.node.name)
    return Listing(device.name, files, layers, elsewhere)


def _parts(graph: Graph, supports: Callable[[Node], bool]) -> tuple[list[Graph], list[str]]:
    """The parts that a session would give the target, and the names of the other layers."""
    graph = optimize(graph, supports=supports)
    places = {node: "here" if supports(node) else "elsewhere" for node in graph.nodes}
    parts = [part for place, part in partition(graph, places) if place == "here"]
    return parts, [node.name for node, place in places.items() if place != "here"]
