"""The one way to change a graph. Each function returns a new graph, and leaves the old one whole.

`rewrite` replaces nodes by rules, `substitute` retypes or renames tensors, and `replace_inputs` and
`replace_outputs` change what the graph takes and gives.

Importers build each layer with the same `Steps` that rules and decompositions use.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass
from graph_examples.support.errors import GraphError

_MAX_DEPTH = 1000  # Of replacements of replacements.


class Steps:
    """Appends nodes that together do the work of one layer, and names them after it."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    def __call__(self, op: ops.Op, *inputs: Tensor, label: str = "", **typed: Any) -> Tensor:
        """Add a step, and return its output. `typed` is as for `Graph.add`."""
        return self.graph.add(op, *inputs, name=f"{self.name}/{label or op.kind}", **typed)

    def insert(self, node: Node) -> None:
        """Add a ready-made node as a step."""
        self.graph.nodes.append(node)

    def make(self, output: Tensor, op: ops.Op, *inputs: Tensor, label: str = "") -> Tensor:
        """Add a step that writes `output`, a tensor whose name and type the caller has chosen."""
        name = self.graph.unique_name(f"{self.name}/{label or op.kind}")
        self.insert(Node(name, op, inputs, (output,)))
        return output

    def input(self, tensor: Tensor) -> Tensor:
        """Add an input to the graph, after those that it has so far."""
        self.graph.inputs.append(tensor)
        return tensor

    def within(self, label: str) -> "Steps":
        """Return steps for a part of the work, whose names begin with `label`."""
        return Steps(self.graph, f"{self.name}/{label}")

    def like(self, model: Tensor, op: ops.Op, *inputs: Tensor) -> Tensor:
        """Add a step whose output has the type and quantisation of `model`."""
        return self(op, *inputs, dtype=model.dtype, quantization=model.quantization)

    def combine(self, function: ops.Arithmetic, x: Tensor, other: Tensor | Array | float) -> Tensor:
        """Add an element-wise step. Numbers become a constant of the type of `x`."""
        if not isinstance(other, Tensor):
            other = Tensor.of(f"{self.name}/constant", np.asarray(other, x.dtype))
        return self(ops.Eltwise(function), x, other)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Give `x` a shape, in which one size may be −1, for what the others leave."""
        known = max(-math.prod(shape), 1)
        to = tuple(x.size // known if size == -1 else size for size in shape)
        return x if to == x.shape else self(ops.Reshape(to), x)

    def cut(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        """Slice `x` along one axis."""
        starts, sizes = [0] * len(x.shape), list(x.shape)
        starts[axis], sizes[axis] = start, size
        return self(ops.Slice(tuple(starts), tuple(sizes)), x)

    def real(self, x: Tensor) -> Tensor:
        """Dequantise `x`, unless it is float already."""
        return x if x.is_float else self(ops.Convert(), x, dtype=np.float32)

    def as_float(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        """Give `x` a float type, unless it has that type already."""
        return x if x.dtype == dtype else self(ops.Convert(), x, dtype=dtype)


class Rewriter(Steps):
    """The steps of a rule, which can also look at and absorb the nodes before the current one."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.with_nodes(graph.nodes), "")
        self.graph.nodes.clear()  # It holds the current rule's steps. The old names stay taken.
        self._source = graph
        self._done: dict[Node, int] = {}  # In order, each with its place.
        self._places = 0
        self._producers: dict[Tensor, Node] = {}
        self._renamed: dict[Tensor, Tensor] = {}
        self._outputs = set(graph.outputs)  # Under their old identities and their new.
        self._uses = Counter([*(x for node in graph.nodes for x in node.inputs), *graph.outputs])

    def producer(self, tensor: Tensor) -> Node | None:
        """Return the node that makes a tensor, as the rules have left it."""
        return self._producers.get(tensor)

    def feeders(self, node: Node) -> list[Node]:
        """Return the nodes whose only output is read by `node` alone, the latest first."""
        made = self._producers
        found = [made[x] for x in node.inputs if x in made and self._uses[x] == 1]
        if len(found) > 1:
            found.sort(key=self._done.__getitem__, reverse=True)
        return [feeder for feeder in found if len(feeder.outputs) == 1]

    def absorb(self, feeder: Node) -> None:
        """Remove one of the `feeders`, whose work the rule's result takes over."""
        del self._done[feeder], self._producers[feeder.output]
        self._uses.subtract(feeder.inputs)

    def readers(self, tensor: Tensor) -> int:
        """Count the times that a tensor is read, or is an output of the graph."""
        return self._uses[tensor]

    def are_private(self, parts: Sequence[Node], node: Node) -> bool:
        """Whether nothing reads what `parts` make, but they themselves and `node`."""
        inside = Counter(x for reader in {*parts, node} for x in reader.inputs)
        return all(inside[p.output] == self._uses[p.output] for p in parts if p is not node)

    def fuse(self, parts: Sequence[Node], node: Node, op: ops.Op, *inputs: Tensor) -> Node:
        """Absorb private `parts`, and return `node` as the operator that does the work of all."""
        absorbed = sorted(set(parts) - {node}, key=self._done.__getitem__)
        for part in absorbed:
            self.absorb(part)
        fused = (name for part in absorbed for name in (part.name, *part.fused))
        return replace(node, op=op, inputs=inputs, fused=(*node.fused, *fused))

    def apply(self, rules: Sequence["Rule"], *, once: bool = False) -> Graph:
        """Return the graph as the rules leave it, which `rewrite` describes."""
        waiting = [(node, 0) for node in reversed(self._source.nodes)]
        steps = self.graph.nodes
        while waiting:
            node, depth = waiting.pop()
            if self._renamed and not self._renamed.keys().isdisjoint(node.inputs):
                node = replace(node, inputs=tuple(map(self._current, node.inputs)))
            self.name = node.name
            for rule in () if once and depth else rules:
                steps.clear()
                if (result := rule(self, node)) is not None:
                    break
            else:
                self._keep(node)
                continue
            if depth > _MAX_DEPTH:
                raise GraphError(f"Rewriting an operator {node.op.kind} never ends.")
            waiting += ((new, depth + 1) for new in reversed(self._replace(node, result)))
        outputs = [*map(self._current, self._source.outputs)]
        return Graph(self.graph.inputs, list(self._done), outputs)

    def _keep(self, node: Node) -> None:
        self._done[node] = self._places
        self._places += 1
        for tensor in node.outputs:
            self._producers[tensor] = node

    def _replace(self, node: Node, result: Tensor | Node) -> list[Node]:
        """Return the nodes that stand in place of `node`, and send its readers to them."""
        steps = list(self.graph.nodes)
        if isinstance(result, Node):
            steps.append(result)
            for old, new in zip(node.outputs, result.outputs, strict=True):
                self._redirect(old, new)
        elif steps and steps[-1].outputs == (result,):
            steps[-1] = replace(node, op=steps[-1].op, inputs=steps[-1].inputs)
        elif node.output in self._outputs:
            steps.append(replace(node, op=ops.Reshape(result.shape), inputs=(result,)))
        else:
            self._redirect(node.output, result)
        self._uses.subtract(node.inputs)
        self._uses.update(tensor for step in steps for tensor in step.inputs)
        return steps

    def _redirect(self, old: Tensor, new: Tensor) -> None:
        if old is not new:
            self._renamed[old] = new
            if old in self._outputs:
                self._outputs.add(new)
            self._uses[new] += self._uses.pop(old, 0)

    def _current(self, tensor: Tensor) -> Tensor:
        while tensor in self._renamed:
            tensor = self._renamed[tensor]
        return tensor


Rule = Callable[[Rewriter, Node], Tensor | Node | None]


def rewrite(
    graph: Graph, rules: Sequence[Rule], *, if_any: type[ops.Op] = ops.Op, once: bool = False
) -> Graph:
    """Offer each node in turn to the rules, and then offer them whatever takes its place.

    A rule may add steps. It returns one of these:

    - None, to leave the node alone.
    - The tensor that holds the node's result. If the last step makes it, that step takes over the
      node's name and output. If it was there before, readers take it instead, and only an output
      of the graph is copied.
    - A node to stand after the steps. If it has other output tensors, of another type for example,
      then later nodes and the graph's outputs take those.

    With `once`, what takes a node's place is final, and the rules do not see it.
    A graph with no operator of the type `if_any` is only copied, which keeps start-up quick.
    """
    if not any(isinstance(node.op, if_any) for node in graph.nodes):
        return graph.with_nodes(graph.nodes)
    return Rewriter(graph).apply(rules, once=once)


def substitute(graph: Graph, change: Callable[[Tensor], Tensor]) -> Graph:
    """Put `change(tensor)` wherever a tensor appears, among the inputs and outputs too.

    `change` is asked once about each tensor, and returns the tensor itself to keep it.
    """
    changed = cache(change)

    def substituted(node: Node) -> Node:
        inputs, outputs = tuple(map(changed, node.inputs)), tuple(map(changed, node.outputs))
        is_same = (inputs, outputs) == (node.inputs, node.outputs)
        return node if is_same else replace(node, inputs=inputs, outputs=outputs)

    inputs, nodes = [*map(changed, graph.inputs)], [*map(substituted, graph.nodes)]
    return Graph(inputs, nodes, [*map(changed, graph.outputs)])


def replace_inputs(graph: Graph, rule: Callable[[Steps, Tensor], Tensor | None]) -> Graph:
    """Offer each input to `rule`, whose steps run before all the graph's nodes.

    The rule returns None to keep the input. Otherwise it declares what the graph takes instead with
    `steps.input`, and returns the tensor for the old input's readers: a step's output, a new input,
    or a constant.
    """
    front = graph.with_nodes(graph.nodes)
    front.inputs.clear()
    front.nodes.clear()  # The old names stay taken.
    replaced = {}
    for old in graph.inputs:
        steps = Steps(front, old.name)
        replaced[old] = rule(steps, old) or steps.input(old)
    rest = substitute(graph, lambda tensor: replaced.get(tensor, tensor))
    return Graph(front.inputs, front.nodes + rest.nodes, rest.outputs)


def replace_outputs(
    graph: Graph, rule: Callable[[Steps, Tensor], Tensor | Sequence[Tensor] | None]
) -> Graph:
    """Offer each output to `rule`, whose steps run after all the graph's nodes.

    The rule returns None to keep the output, or else the tensors that take its place. Nodes that
    are left with no reader stay, for `drop_dead` to remove.
    """
    result, outputs = graph.with_nodes(graph.nodes), list[Tensor]()
    for old in graph.outputs:
        new = rule(Steps(result, old.name), old)
        outputs += [old] if new is None else [new] if isinstance(new, Tensor) else new
    return result.with_outputs(outputs)


def merging(merge: Callable[[Node, Node], Node | None], later: type[ops.Op] = ops.Op) -> Rule:
    """Make a rule that offers `merge` each node of the type `later`, after each of its feeders.

    `merge` returns one of the two, changed to do the work of both, or None. The result takes the
    later one's place and outputs, and lists the other among its `fused` layers.
    """

    def rule(steps: Rewriter, node: Node) -> Node | None:
        for feeder in steps.feeders(node) if isinstance(node.op, later) else ():
            if merged := merge(feeder, node):
                steps.absorb(feeder)
                absorbed = node if merged.name == feeder.name else feeder
                fused = (*merged.fused, absorbed.name, *absorbed.fused)
                return replace(merged, outputs=node.outputs, fused=fused)
        return None

    return rule


@graph_pass
def drop_dead(graph: Graph) -> Graph:
    """Remove the nodes that no output depends on."""
    return graph.with_nodes(live_nodes(graph))


def live_nodes(graph: Graph) -> list[Node]:
    """Return the nodes that some output or the state depends on, in running order."""
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs) or isinstance(node.op, ops.ReadState | ops.WriteState):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]
