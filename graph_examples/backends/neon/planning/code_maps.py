"""Plans 8-bit activations and residual adds, as followers of the layer before them if it can.

A follower rewrites each block of that layer's output in place, in the task that has just made it,
so the tensor between them is never whole in memory. Nodes that depend on one tensor alone, such as
a logistic and a multiply that spell SiLU, fold into one table, even by way of floats.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graph_examples.backends.common.fusion import Group, alone, fuse
from graph_examples.backends.neon.operators import supports
from graph_examples.backends.neon.planning import code_functions
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan, NodeRecord
from graph_examples.backends.neon.planning.tasks import (
    Address,
    RoutineCall,
    Task,
    call,
    one_task_each,
)
from graph_examples.backends.neon.routines.map_codes import LinearSum, Lookup, MapCodes
from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.tensor import CODE_TYPES
from graph_examples.graph.views import row_length


@dataclass(frozen=True, eq=False)
class CodeMap:
    """A node's output as a table of one tensor, or as a linear sum of two."""

    node: Node
    inputs: tuple[Tensor, ...]
    values: Array

    @property
    def is_table(self) -> bool:
        return len(self.inputs) == 1

    @property
    def kernel(self) -> str:
        return "table" if self.is_table else "linear sum"

    def call(
        self, plan: GraphPlan, rows: range, columns: range, in_place: Address | None = None
    ) -> RoutineCall:
        """Map a block of the output. A follower is told where its first row and column lie."""
        out = self.node.output
        tensors = out, self.inputs[0], self.inputs[-1]
        pitches = [plan.pitch(tensor) for tensor in tensors]
        target, first, second = (
            in_place
            if in_place and plan.views[tensor] is plan.views[out]
            else plan.address(tensor) + (rows.start * pitch + columns.start)
            for tensor, pitch in zip(tensors, pitches, strict=True)
        )
        height, width = len(rows), len(columns)
        if set(pitches) == {width}:
            height, width = 1, height * width
        dtypes = tuple(tensor.dtype.name for tensor in (*self.inputs, out))
        return call(
            MapCodes(Lookup() if self.is_table else LinearSum(dtypes)),
            self.node,
            target=target,
            first=first,
            second=second,
            constants=plan.constant(self._constant),
            rows=height,
            width=width,
            pitches=pitches,
        )

    @cached_property
    def _constant(self) -> Constant:
        return Constant.of(self.values)


class CodeMapPlan(LayerPlan):
    """Runs a map that follows no layer, as a step of its own."""

    def __init__(self, plan: GraphPlan, code_map: CodeMap) -> None:
        super().__init__(plan, code_map.node)
        self._map = code_map

    def schedule(self) -> None:
        plan, out = self.plan, self.node.output
        width = row_length(out)

        def task(rows: range) -> Task:
            return [self._map.call(plan, rows, range(width))]

        step = one_task_each(out.size // width, plan.task_count(out.size), task)
        plan.add(self.node, self._map.kernel, step)


class CodeFusion:
    """Finds a graph's maps, and `groups` each layer with the maps that follow it.

    A traceable plan has the same maps, but none folds or follows.
    """

    def __init__(self, plan: GraphPlan) -> None:
        self._plan, graph = plan, plan.graph
        found = _find_maps(graph)
        self.maps = {node: own for node, own in found.items() if not node.output.is_float}
        self._folded = set() if plan.settings.traceable else self._fold(graph, found)
        self.groups = alone(node for node in graph.nodes if node not in self._folded)
        if not plan.settings.traceable:
            self.groups = fuse(
                self.groups, "followers", self._follows, graph.outputs, reads=self.reads
            )
        for group in self.groups:  # The layer writes where its last follower does.
            plan.views.update((node.output, plan.views[group.output]) for node in group.nodes)

    def reads(self, node: Node) -> Sequence[Tensor]:
        """Return a node's inputs, which for a table are the one tensor that it depends on."""
        return self.maps[node].inputs if node in self.maps else node.inputs

    def _fold(self, graph: Graph, found: Container[Node]) -> set[Node]:
        """Find the tables that only later tables read."""
        needed, folded = set(graph.outputs), set()
        for node in reversed(graph.nodes):
            if node in found and node.output not in needed:
                folded.add(node)
            else:
                needed.update(self.reads(node))
        return folded

    def _follows(self, parts: Sequence[Group], reader: Group) -> bool:
        return isinstance(parts[0].first.op, ops.Conv | ops.Dense) and reader.first in self.maps

    def record(self) -> None:
        """Once all else is scheduled, say how the absorbed nodes run. Keep the graph's order."""
        plan, records = self._plan, self._plan.records
        for group in (group for group in self.groups if group.parts):
            whole = records[group.first]
            records[group.first] = replace(whole, in_arena=False)
            for node in group.nodes[1:]:
                kernel, is_last = f"{self.maps[node].kernel}, fused", node.output is group.output
                records[node] = replace(whole, kernel=kernel, in_arena=whole.in_arena and is_last)
        for node in self._folded:
            records[node] = NodeRecord("folded into a table", 0, 0, in_arena=False)
        plan.records = {node: records[node] for node in plan.graph.nodes}


def _find_maps(graph: Graph) -> dict[Node, CodeMap]:
    maps: dict[Node, CodeMap] = {}
    tables: dict[Tensor, CodeMap] = {}
    for node in filter(code_functions.is_elementwise, filter(supports, graph.nodes)):
        if table := _as_table(node, tables):
            maps[node] = tables[node.output] = table
        elif _adds_like_shapes(node) and (values := code_functions.linear_sum(node)) is not None:
            maps[node] = CodeMap(node, node.inputs, values)
    return maps


def _as_table(node: Node, tables: dict[Tensor, CodeMap]) -> CodeMap | None:
    """The node as a table, if its inputs are one tensor of codes, its tables, or single numbers."""
    roots, values = set(), []
    for x in node.inputs:
        if x.constant and x.size == 1 and len(node.inputs) > 1:
            values.append(x.values().reshape(1))
        elif x in tables:
            roots.add(tables[x].inputs[0])
            values.append(tables[x].values)
        elif x.dtype in CODE_TYPES:
            roots.add(x)
            values.append(code_functions.all_codes(x))
        else:
            return None
    if len(roots) != 1 or (root := roots.pop()).shape != node.output.shape:
        return None
    return CodeMap(node, (root,), code_functions.results(node, values))


def _adds_like_shapes(node: Node) -> bool:
    adds = isinstance(node.op, ops.Eltwise) and node.op.function != "mul"
    out = node.output
    return adds and not out.is_float and all(x.shape == out.shape for x in node.inputs)
