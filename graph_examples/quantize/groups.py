"""Sorts tensors into groups that must be treated alike."""

from collections.abc import Iterable, Sequence

from graph_examples.graph import Tensor


def connected(links: Iterable[Sequence[Tensor]]) -> list[list[Tensor]]:
    """Find the connected components of the tensors that `links` join."""
    group_of: dict[Tensor, list[Tensor]] = {}
    for link in links:
        merged = list(dict.fromkeys(t for tensor in link for t in group_of.get(tensor, [tensor])))
        group_of.update(dict.fromkeys(merged, merged))
    return list({id(group): group for group in group_of.values()}.values())
