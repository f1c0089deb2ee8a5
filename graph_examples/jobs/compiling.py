"""What a target would make of a graph, with no need of the device."""

from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.backends.compiler import Compiler, SourceFile, compiler_class
from graph_examples.graph import Graph, Node
from graph_examples.graph.passes import optimize
from graph_examples.graph.state import lift_state
from graph_examples.runtime.partition import is_post_processing, partition


@dataclass(frozen=True)
class Listing:
    files: dict[str, str]  # The text of each kernel, by its file's name.
    layers: dict[str, Sequence[str]]  # By file name, where a kernel belongs to certain layers.
    elsewhere: list[str]  # The layers that run on the host or fall back.


def list_kernels(graph: Graph, compiler: Compiler) -> Listing:
    """Compile the parts that a session would give the target, and return their kernels."""
    graph = optimize(lift_state(graph).graph, supports=compiler.supports)
    places = {node: "here" if compiler.supports(node) else "elsewhere" for node in graph.nodes}
    files: dict[str, SourceFile] = {}
    for place, part in partition(graph, places):
        for name, file in (compiler.compile(part).listing() if place == "here" else {}).items():
            earlier = files[name].layers if name in files else ()
            files[name] = SourceFile(file.text, [*earlier, *file.layers])
    return Listing(
        files={name: file.text for name, file in files.items()},
        layers={name: file.layers for name, file in files.items() if file.layers},
        elsewhere=[node.name for node, place in places.items() if place != "here"],
    )


def would_fall_back(graph: Graph, target: str) -> tuple[Graph, list[Node]]:
    """Return the graph as it is optimised for `neon` or `cl`, and the nodes that those lack."""
    supports = compiler_class(target).supports
    graph = optimize(lift_state(graph).graph, supports=supports)
    lacking = (node for node in graph.nodes if not supports(node))
    return graph, [node for node in lacking if not is_post_processing(node)]
