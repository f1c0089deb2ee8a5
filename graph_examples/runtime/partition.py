"""Gives each node a target, and cuts the graph where the target changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.graph import Supports
from graph_examples.runtime.targets import Targets
from graph_examples.support.errors import InputError, TargetError

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Placement:
    targets: dict[Node, str]
    fallback_nodes: list[str]  # Those that run elsewhere than on the target, or than their pin.
    fallback_operators: list[str]  # What those are, each with its cause if a reader gave one.
    warnings: list[str]


def runs_whole(target: str, pinned: Mapping[str, str], targets: Targets) -> Supports:
    """Make the test of whether a node's own target runs it with no need to decompose it."""

    def supports(node: Node) -> bool:
        pin = _pin(node, pinned)
        return targets[targets.start(pin) if pin else target].supports(node)

    return supports


def place(graph: Graph, target: str, pinned: Mapping[str, str], targets: Targets) -> Placement:
    """`pinned` maps layer names or operator kinds to targets; a name wins over a kind."""
    if targets.remote:
        return _place_on_board(graph, target, targets)
    _check_pins(graph, pinned)
    placed: dict[Node, str] = {}
    moved: dict[tuple[str, str], list[Node]] = {}
    fallen, warnings = [], []
    for node in graph.nodes:
        pin = _pin(node, pinned)
        if pin == "cpu" and isinstance(node.op, ops.Opaque):
            pin = node.op.runtime  # No other runtime can read its model.
        wanted = targets.start(pin) if pin else target
        if is_post_processing(node):
            placed[node] = "ref"
        elif targets[wanted].supports(node):
            placed[node] = wanted
            if pin and wanted != pin:
                fallen.append(node)
        else:
            placed[node] = _stand_in(node, targets)
            moved.setdefault((wanted, placed[node]), []).append(node)
            fallen.append(node)
    for (wanted, used), nodes in moved.items():
        lacks = f"Target {wanted} has no kernel for {describe_nodes(nodes)}"
        if not targets.fallback:
            raise TargetError(f"{lacks}. Allow fallback, or choose target {used}.")
        warnings.append(
            f"{lacks}, so {used} takes over there. Choose target {used} to save the transfers."
        )
    return Placement(placed, [node.name for node in fallen], operators_of(fallen), warnings)


def _place_on_board(graph: Graph, target: str, targets: Targets) -> Placement:
    """Give the board all but a detector's last steps, which come after it and are not timed."""
    late = dict.fromkeys(post_processing(graph.nodes))
    early = [node for node in graph.nodes if node not in late]
    foreign = [node for node in early if not targets[target].supports(node)]
    if foreign := foreign or [node for node in late if isinstance(node.op, ops.Weighted)]:
        raise TargetError(
            f"Target {target} on {targets.remote} cannot run {describe_nodes(foreign)}. That would "
            "run on this machine, and falsify the board's time. Export the model without such "
            "layers, or run it with Python on the board."
        )
    if not early:
        raise TargetError(f"This model has no layer that {targets.remote} would run.")
    placed = dict.fromkeys(early, target)
    for node in late:
        runtime = node.op.runtime if isinstance(node.op, ops.Opaque) else "ref"
        placed[node] = targets.start_here(runtime)
    return Placement(placed, [], [], [])


def post_processing(nodes: Iterable[Node]) -> list[Node]:
    """List the nodes that pick a detector's boxes, and all that depend on those."""
    found, made = [], set[Tensor]()
    for node in nodes:
        if is_post_processing(node) or not made.isdisjoint(node.inputs):
            found.append(node)
            made.update(node.outputs)
    return found


def is_post_processing(node: Node) -> bool:
    """Whether it picks a detector's boxes, which belongs on the host and is no fallback."""
    return isinstance(node.op, ops.DetectionOutput)


def _pin(node: Node, pinned: Mapping[str, str]) -> str | None:
    return next((pinned[key] for key in _keys(node) if key in pinned), None)


def _keys(node: Node) -> tuple[str, ...]:
    return node.name, *node.fused, node.op.kind


def _check_pins(graph: Graph, pinned: Mapping[str, str]) -> None:
    unknown = set(pinned) - ops.KINDS - {key for node in graph.nodes for key in _keys(node)}
    if unknown:
        kinds = ", ".join(sorted({node.op.kind for node in graph.nodes}))
        raise InputError(
            f"No layer or operator kind is called '{min(unknown)}'. "
            f"Give a layer's name as the profile shows it, or one of: {kinds}."
        )


def _stand_in(node: Node, targets: Targets) -> str:
    if isinstance(node.op, ops.Opaque) and node.op.runtime == "litert":
        return "litert"
    try:
        if targets["cpu"].supports(node):
            return "cpu"
    except TargetError:
        if not targets["ref"].supports(node):
            raise
    if not targets["ref"].supports(node):
        raise TargetError(f"No target can run {describe_nodes([node])}.")
    return "ref"


def operators_of(nodes: list[Node]) -> list[str]:
    """Name the nodes' operators, once each. For an opaque node, those are the file's at fault."""
    names: set[str] = set()
    for op in (node.op for node in nodes):
        names.update(op.faults or [op.description] if isinstance(op, ops.Opaque) else [op.kind])
    return sorted(names)


def describe_nodes(nodes: list[Node]) -> str:
    shown, hidden = nodes[:_NAMES_SHOWN], nodes[_NAMES_SHOWN:]
    text = ", ".join(f"'{node.name}' ({', '.join(operators_of([node]))})" for node in shown)
    return f"{text} and {len(hidden)} more ({', '.join(operators_of(hidden))})" if hidden else text


def partition(graph: Graph, targets: Mapping[Node, str]) -> list[tuple[str, Graph]]:
    """Cut `targets`, which is in running order, into a graph for each stretch on one target."""
    parts = graph.with_nodes(targets).split(targets.__getitem__)
    return [(targets[part.nodes[0]], part) for part in parts]
