"""A model's state as hidden inputs and outputs, so that no target has to know of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph
from graph_examples.graph.rewrite import Steps, substitute
from graph_examples.graph.tensor import Tensor

CHECKED_RUNS = 4  # The consecutive runs over which a check follows the state.


class Recurrence(NamedTuple):
    """One run of a model. The graph's last inputs are the state, and its last outputs the next.

    `initial` has a constant for each of those.
    """

    graph: Graph
    initial: Sequence[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        """The inputs that a caller gives."""
        return self.graph.inputs[: len(self.graph.inputs) - len(self.initial)]

    @property
    def outputs(self) -> list[Tensor]:
        """The outputs that a caller gets."""
        return self.graph.outputs[: len(self.graph.outputs) - len(self.initial)]

    @property
    def carried(self) -> list[tuple[Tensor, Tensor]]:
        """Each input of the state, with the output that the next run gets in its place."""
        before = self.graph.inputs[len(self.inputs) :]
        return list(zip(before, self.graph.outputs[len(self.outputs) :], strict=True))

    def with_layers_of(self, optimised: Graph) -> "Recurrence":
        """Take another form of the graph, which may have further outputs after these."""
        outputs = optimised.outputs[: len(self.graph.outputs)]
        return Recurrence(optimised.with_outputs(outputs), self.initial)

    def first_run(self) -> Graph:
        """Return the graph of the first run after a reset, with the caller's inputs and outputs."""
        if not self.initial:
            return self.graph
        known = dict(zip((before for before, _ in self.carried), self.initial, strict=True))
        graph = Graph(self.inputs, self.graph.nodes, self.outputs)
        return substitute(graph, lambda tensor: known.get(tensor, tensor))

    def unrolled(self, runs: int) -> Graph:
        """Return so many runs on one input as one graph. It gives the last outputs and state."""
        result, state, outputs = Graph(self.inputs), self.initial, list[Tensor]()
        for run in range(1, runs + 1):
            given = {before: now for (before, _), now in zip(self.carried, state, strict=True)}
            for node in self.graph.nodes:
                given.update((y, replace(y, name=f"{y.name} in run {run}")) for y in node.outputs)
            copy = substitute(self.graph, lambda tensor, given=given: given.get(tensor, tensor))  # type: ignore[misc]
            result.nodes += [replace(node, name=f"{run}/{node.name}") for node in copy.nodes]
            outputs, state = copy.outputs, copy.outputs[len(self.outputs) :]
        return result.with_outputs(outputs)


def has_state(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.ReadState) for node in graph.nodes)


def lift_state(graph: Graph) -> Recurrence:
    """Turn each variable into a further input and a further output."""
    reads = [(node, node.op.variable) for node in graph.nodes if isinstance(node.op, ops.ReadState)]
    if not reads:
        return Recurrence(graph, ())
    written = {n.op.variable: n.inputs[0] for n in graph.nodes if isinstance(n.op, ops.WriteState)}
    layers = [n for n in graph.nodes if not isinstance(n.op, ops.ReadState | ops.WriteState)]
    lifted = Graph([*graph.inputs, *(node.output for node, _ in reads)], layers, [*graph.outputs])
    computed = lifted.producers().keys() - set(graph.outputs)
    for _, variable in reads:
        after = written[variable]
        if after not in computed:  # Each output of the state has a layer and a tensor of its own.
            after = Steps(lifted, variable)(ops.Reshape(after.shape), after, label="next")
        computed.discard(after)
        lifted.outputs.append(after)
    return Recurrence(lifted, [node.inputs[0] for node, _ in reads])
