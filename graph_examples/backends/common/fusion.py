"""Groups of nodes that a target runs as one, so that what passes between them stays near the core.

A target finds its groups with `fuse` and a matcher for each kind, and has an emitter for each.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from graph_examples.graph import Node, Tensor


@dataclass(frozen=True, eq=False)
class Group:
    """Nodes of which each alone reads the one before. Only the last one's output is needed whole.

    `kind` names the matcher that joined the `parts`. A node that runs alone has neither.
    """

    nodes: tuple[Node, ...]
    kind: str = ""
    parts: tuple["Group", ...] = ()

    @property
    def first(self) -> Node:
        return self.nodes[0]

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


# Whether the parts so far, of which there is at least one, can take in the group that they feed.
Matcher = Callable[[Sequence[Group], Group], bool]


def alone(nodes: Iterable[Node]) -> list[Group]:
    """Make a group of each node."""
    return [Group((node,)) for node in nodes]


def fuse(
    groups: Sequence[Group],
    kind: str,
    matcher: Matcher,
    outputs: Iterable[Tensor],
    *,
    reads: Callable[[Node], Sequence[Tensor]] = lambda node: node.inputs,
    adjacent: bool = True,
) -> list[Group]:
    """Join the groups that `matcher` accepts into larger ones, and return all in running order.

    It is offered a group only if that is the one reader of the parts' result, which is none of the
    graph's `outputs`. Unless they must be `adjacent`, the reader moves up to the parts, so the
    matcher must refuse one with other inputs. `reads` gives a node's inputs as the target has them.
    """
    readers = Counter([*outputs, *(x for g in groups for node in g.nodes for x in reads(node))])
    runs: list[list[Group]] = []
    making: dict[Tensor, list[Group]] = {}
    for group in groups:
        feeding = (making[x] for x in reads(group.first) if x in making and readers[x] == 1)
        near = (run for run in feeding if run is runs[-1] or not adjacent)
        if (run := next((run for run in near if matcher(run, group)), None)) is None:
            runs.append(run := [])
        run.append(group)
        making[group.output] = run
    return [_joined(run, kind) if len(run) > 1 else run[0] for run in runs]


def _joined(parts: Sequence[Group], kind: str) -> Group:
    return Group(tuple(node for part in parts for node in part.nodes), kind, tuple(parts))
