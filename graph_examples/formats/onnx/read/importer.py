"""Takes the nodes in turn: each is folded to a constant, converted, spelt out or left opaque.

A node whose results have no fixed shapes goes to `cpu` with all that follow from it, as the tail.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import OrtError
from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS, default_opset, subgraphs
from graph_examples.formats.onnx.read import (
    bodies,
    constants,
    elementwise,
    indexing,
    layers,
    logic,
    movement,
    products,
    qoperator,
    recurrent,
    reductions,
    resize,
    sizes,
)
from graph_examples.formats.onnx.read.bounded import Lists, Unbounded
from graph_examples.formats.onnx.read.dynamic import dynamic_layer
from graph_examples.formats.onnx.read.reader import (
    BEYOND_32_BITS,
    Converter,
    Declined,
    ImportState,
    NodeReader,
    Permuted,
    need,
)
from graph_examples.formats.onnx.read.single import RunsWhole, SingleNode
from graph_examples.formats.onnx.read.source import Source
from graph_examples.formats.onnx.read.whole import cut_out
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.support.errors import GraphError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes, require_memory

_WITHOUT_A_RUN = constants.SOURCES | movement.VIEWS
CONVERTERS: dict[str, Converter] = (
    _WITHOUT_A_RUN
    | constants.CONVERTERS
    | elementwise.CONVERTERS
    | indexing.CONVERTERS
    | layers.CONVERTERS
    | logic.CONVERTERS
    | movement.CONVERTERS
    | products.CONVERTERS
    | recurrent.CONVERTERS
    | reductions.CONVERTERS
    | resize.CONVERTERS
)
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_NEVER_FIXED = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "Scan", "Unique")
_MAX_NESTING = 32  # Of functions and branches.
_MAX_INLINED_NODES = 100_000
# A node of a form that we do not expect is for ONNX Runtime to judge.
_UNEXPECTED = (ValueError, TypeError, IndexError, ArithmeticError)


class Importer:
    """Builds `state.graph`. The nodes that make the values in `too_wide` are left to `cpu`.

    `wide` maps each layer that stands for work in int64 to the value that it is part of.
    `blockers` has the reason for each node that could not be taken apart, and `tail` the nodes that
    run with them. Unless `bounds_lists`, NonZero and NonMaxSuppression are among those.
    """

    def __init__(
        self, source: Source, inputs: Sequence[Tensor], too_wide: Container[str], bounds_lists: bool
    ) -> None:
        self.blockers: list[RunsWhole] = []
        self.tail: list[onnx.NodeProto] = []
        self._bounds_lists = bounds_lists
        self.wide: dict[str, str] = {}
        self._too_wide = too_wide
        self._unbounded: set[str] = set()  # The int64 values that `cpu` has computed.
        self._model = model = source.model
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._constant_bytes = self._nesting = self._inlined_nodes = 0
        self._all_or_none = False  # Within a body that is of no use unless all of it converts.
        opsets = {
            e.domain: e.version for e in model.opset_import if e.domain not in DEFAULT_DOMAINS
        }
        exotic = {tensor.name: tensor for tensor in model.graph.initializer}
        self.state = ImportState(
            Graph(list(inputs)), {"": default_opset(model) or 0} | opsets, exotic
        )
        self._lists = Lists(self.state, self._take)
        for name, tensor in (*source.constants.items(), *((t.name, t) for t in inputs)):
            self.state.values[name], self.state.types[name] = Permuted.plain(tensor), tensor.dtype

    def run(self) -> None:
        if not 0 < self.state.opset <= onnx.defs.onnx_opset_version():
            raise RunsWhole("is of an opset that the onnx package does not know")
        if any(n.op_type == "Split" and "" in n.output for n in self._model.graph.node):
            raise GraphError("A Split has an output without a name.")  # ONNX Runtime would crash.
        names = [value.name for value in self._model.graph.output]
        wanted, late = set(names), set[str]()
        for node in bodies.live_nodes(self._model.graph.node, wanted):
            if not (late.isdisjoint(bodies.names_read(node)) and self._placed(node, wanted)):
                self.tail.append(node)
                late.update(node.output)
        if self.tail:
            self._leave_together(self.tail, [name for name in dict.fromkeys(names) if name in late])
        self._require_known(names)
        for name in names:
            self._lists.finish(name)

    def _placed(self, node: onnx.NodeProto, wanted: set[str]) -> bool:
        """Take a node of the main graph, unless it has to begin the tail."""
        try:
            self._step(node, wanted)
        except RunsWhole as reason:
            self.blockers.append(reason)
            for name in node.output:
                self.state.values.pop(name, None)
            return self._leave_together([node], [*filter(None, node.output)], alone=True)
        return True

    def _leave_together(
        self, nodes: list[onnx.NodeProto], names: list[str], alone: bool = False
    ) -> bool:
        """Hand nodes to ONNX Runtime as one. One that is `alone` must give fixed shapes."""
        state, read = (
            self.state,
            dict.fromkeys(n for node in nodes for n in bodies.names_read(node)),
        )
        if any(map(self._lists.follows, read)):
            raise Unbounded(nodes[0].op_type)
        operands = {name: state.as_declared(name) for name in read if name in state.values}
        try:
            piece = cut_out(self._model, nodes, operands, names)
        except OrtError:
            piece = None
        if alone and (piece is None or piece.varies or not operands):
            return False
        if piece is None or not operands:
            raise self.blockers[0]
        faults = () if alone else tuple(self.faults(nodes))
        description = nodes[0].op_type if alone else "the tail"
        op = ops.Opaque(description, piece.model, varies=piece.varies, faults=faults)
        state.graph.add_opaque(
            op, list(operands.values()), piece.outputs, nodes[0].name or names[0]
        )
        for tensor in piece.outputs:
            state.values[tensor.name], state.types[tensor.name] = (
                Permuted.plain(tensor),
                tensor.dtype,
            )
            if tensor.dtype == np.int64:
                self._unbounded.add(tensor.name)
        return True

    def faults(self, nodes: Iterable[onnx.NodeProto]) -> list[str]:
        """Name the blockers' operators, and those among `nodes` that would block as well."""
        found = {reason.operator for reason in self.blockers}
        for node in nodes:
            is_known = _schema(node) or qoperator.can_restate(node) or self._function(node)
            if not is_known or node.op_type in _NEVER_FIXED:
                found.add(node.op_type)
        for node in self.tail:
            schema = _schema(node)
            has_body = schema and (schema.has_function or schema.has_context_dependent_function)
            if schema and not (
                has_body or node.op_type in CONVERTERS or qoperator.can_restate(node)
            ):
                found.add(node.op_type)
        return sorted(found - {""})

    def _function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((node.domain, node.op_type, node.overload))

    def _walk(self, nodes: Iterable[onnx.NodeProto], wanted: set[str]) -> None:
        for node in bodies.live_nodes(nodes, wanted):
            self._step(node, wanted)

    def _step(self, node: onnx.NodeProto, wanted: set[str]) -> None:
        if node.op_type == "Dropout" and not wanted.intersection(node.output[1:]):
            node = _without_mask(node)
        if twice := [name for name in node.output if name in self.state.values]:
            raise GraphError(f"Two nodes write '{twice[0]}'.")
        self._require_known([n for n in node.input if n and n not in self.state.exotic])
        if self._took_dynamic(node):
            return
        if function := self._function(node):
            self._inline(node, bodies.function_body(node, function))
        elif any(subgraphs(node)):
            self._inline(node, self._branch(node))
        elif self._bounds_lists and self._lists.concerns(node):
            self._take_list(node)
        elif not (qoperator.can_restate(node) and self._spelt_out(node)):
            self._take(node)

    def _take_list(self, node: onnx.NodeProto) -> None:
        """Take a node of a list. Its integers stay with us, or the whole list goes to `cpu`."""
        layers_before = len(self.state.graph.nodes)
        if node.output[0] in self._too_wide or not self._unbounded.isdisjoint(node.input):
            raise Unbounded(node.op_type)
        self._lists.take(node)
        layers = self.state.graph.nodes[layers_before:]
        # There an empty row could divide by zero, and a result could come back with all 64 bits.
        if any(isinstance(n.op, ops.Opaque) and n.output.dtype.kind in "iu" for n in layers):
            raise Unbounded(node.op_type)
        if node.op_type == "NonZero" and self._reads_int64(node.input):
            self._note_wide(node, layers_before)

    def _note_wide(self, node: onnx.NodeProto, layers_before: int) -> None:
        for layer in self.state.graph.nodes[layers_before:]:
            if layer.output.is_index:
                self.wide.setdefault(layer.name, next(filter(None, node.output)))

    def _branch(self, node: onnx.NodeProto) -> bodies.Body:
        """Return the branch of an If whose condition is known, as tests of shapes are."""
        given = self.state.values.get("".join(node.input[:1]))
        is_if = node.op_type == "If" and node.domain in DEFAULT_DOMAINS
        known = is_if and given and given.tensor.constant and given.tensor.size == 1
        if given and known and (body := bodies.branch_body(node, given.tensor.values().item())):
            return body
        raise RunsWhole("has control flow", node.op_type)

    def _inline(self, node: onnx.NodeProto, body: bodies.Body) -> None:
        self._inlined_nodes += len(body.nodes)
        if self._nesting == _MAX_NESTING or self._inlined_nodes > _MAX_INLINED_NODES:
            raise GraphError("Its functions and branches are nested too deeply.")
        outer = self.state.opsets
        # A piece that is left to `cpu` shares a model with the rest, and so its opset.
        if self._all_or_none and body.opset:
            self.state.opsets = outer | {"": body.opset}
        elif body.opset not in (None, self.state.opset):
            raise RunsWhole("has a function of another opset", node.op_type)
        self._nesting += 1
        try:
            self._walk(body.nodes, set(filter(None, node.output)))
        finally:
            self.state.opsets, self._nesting = outer, self._nesting - 1

    def _spelt_out(self, node: onnx.NodeProto) -> bool:
        """Convert the simpler nodes that define this one, if all of them can be converted."""
        return self._took_whole(node, self._definition)

    def _definition(self, node: onnx.NodeProto) -> bodies.Body | None:
        if qoperator.can_restate(node):
            return qoperator.restated(node)
        types = SingleNode(self.state, node).input_types()
        return bodies.standard_body(node, self.state.opset, types)

    def _took_dynamic(self, node: onnx.NodeProto) -> bool:
        """Convert a node that ends a dynamically quantised layer, as that whole layer."""
        state, first = self.state, len(self.state.graph.nodes)
        layer = dynamic_layer(state, node, self._function(node))
        if not layer or self._lists.follows(layer.x):
            return False
        if is_taken := self._took_whole(node, lambda end: layer.body(state, end.output[0])):
            layer.mark(state, first)
        return is_taken

    def _took_whole(
        self, node: onnx.NodeProto, body_of: Callable[[onnx.NodeProto], bodies.Body | None]
    ) -> bool:
        """Convert all of the nodes that stand for this one, or none."""
        outer, self._all_or_none = self._all_or_none, True
        try:
            if body := body_of(node):
                self._inline(node, body)
            return body is not None
        except (Declined, RunsWhole, RuntimeError, *_UNEXPECTED):
            for name in node.output:
                self.state.values.pop(name, None)
            return False
        finally:
            self._all_or_none = outer

    def _take(self, node: onnx.NodeProto) -> None:
        state, single = self.state, SingleNode(self.state, node)
        results = single.results()
        disputed = sizes.is_disputed(NodeReader(state, node, results))
        if disputed:
            self._count(results)
            results = single.measured(results)
        state.producers[results[0].name] = node
        if not any(result.size for result in results):
            for y in results:
                empty = Tensor.of(y.name, np.zeros(y.shape, y.dtype))
                state.values[y.name], state.types[y.name] = Permuted.plain(empty), y.dtype
            return
        operands = [state.values.get(name) for name in node.input if name]
        known = all(permuted and permuted.tensor.constant for permuted in operands)
        layers_before = len(state.graph.nodes)
        try:
            reads_values = node.op_type not in ("Shape", "Size")
            reads_unbounded = reads_values and not self._unbounded.isdisjoint(node.input)
            need(not reads_unbounded and results[0].name not in self._too_wide, BEYOND_32_BITS)
            made = self._convert(node, results, _WITHOUT_A_RUN if known else CONVERTERS)
        except Declined as reason:
            if known and not node.op_type.startswith(_RANDOM):
                made = self._fold(single, results)
            elif node.domain in DEFAULT_DOMAINS and self._spelt_out(node):
                made = [state.values[result.name] for result in results]
            else:
                need(not self._all_or_none)
                made = self._leave(node, results, disputed, str(reason))
                if str(reason) == BEYOND_32_BITS or self._reads_int64(node.input[:1]):
                    self._unbounded.update(t.name for t in results if t.dtype == np.int64)
        narrows = node.op_type.startswith("Cast")  # It is meant to drop the high bits.
        if results[0].dtype == np.int64 or (self._reads_int64(node.input) and not narrows):
            self._note_wide(node, layers_before)
        for result, permuted in zip(results, made, strict=True):
            state.values[result.name], state.types[result.name] = permuted, result.dtype
        if node.op_type == "ConstantOfShape":
            self._count(results)

    def _reads_int64(self, names: Iterable[str]) -> bool:
        types = self.state.types
        return any(types[name] == np.int64 for name in names if name in types)

    def _require_known(self, names: list[str]) -> None:
        for name in names:
            if name not in self.state.values:
                raise RunsWhole(f"reads '{name}' before any node has made it as a plain tensor")

    def _convert(
        self, node: onnx.NodeProto, results: list[Tensor], converters: dict[str, Converter]
    ) -> list[Permuted]:
        """Add our nodes for it, if they heed every attribute and give the standard's shapes."""
        need(node.domain in DEFAULT_DOMAINS and node.op_type in converters)
        reader = NodeReader(self.state, node, results)
        try:
            made = converters[node.op_type](reader)
            pairs = zip(made if isinstance(made, list) else [made], results, strict=True)
            typed = [reader.typed(permuted, result) for permuted, result in pairs]
        except _UNEXPECTED as error:
            raise Declined from error
        need(not reader.unread, " and ".join(reader.unread))
        return typed

    def _leave(
        self, node: onnx.NodeProto, results: list[Tensor], disputed: bool, reason: str
    ) -> list[Permuted]:
        """Hand the node to ONNX Runtime in every run."""
        single = SingleNode(self.state, node)
        model = (
            sizes.with_sizes_stated(single.model(results)) if disputed else single.model(results)
        )
        faults = (f"{node.op_type} with {reason}",) if reason else ()
        op = ops.Opaque(node.op_type, model.SerializeToString(), faults=faults)
        inputs = [self.state.as_declared(name) for name in single.names]
        self.state.graph.add_opaque(op, inputs, results, node.name or results[0].name)
        return [Permuted.plain(tensor) for tensor in results]

    def _fold(self, single: SingleNode, results: list[Tensor]) -> list[Permuted]:
        self._count(results)
        arrays = single.run(results, "a constant that cannot be folded")
        return [Permuted.plain(Tensor.of(t.name, a)) for t, a in zip(results, arrays, strict=True)]

    def _count(self, results: list[Tensor]) -> None:
        size = sum(tensor.nbytes for tensor in results)
        self._constant_bytes += size
        if self._constant_bytes > MAX_MODEL_BYTES:
            raise GraphError(f"Its constants come to over {megabytes(MAX_MODEL_BYTES)}, the limit.")
        if size > 2**20:
            require_memory(f"Constant '{results[0].name}'", values=2 * size)


def _schema(node: onnx.NodeProto) -> Any:
    """Return the standard's definition of a node's operator, or None."""
    domain = "" if node.domain in DEFAULT_DOMAINS else node.domain
    return (
        onnx.defs.get_schema(node.op_type, domain) if onnx.defs.has(node.op_type, domain) else None
    )


def _without_mask(dropout: onnx.NodeProto) -> onnx.NodeProto:
    node = onnx.NodeProto()
    node.CopyFrom(dropout)
    del node.output[1:]
    return node
