"""The nodes that stand for one node: a function's body, or the branch that an If takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS, subgraphs


@dataclass(frozen=True)
class Body:
    """Nodes that read a node's inputs and write its outputs. `opset` is theirs, if it differs."""

    nodes: list[onnx.NodeProto]
    opset: int | None = None


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """List what a node reads, with all that the graphs inside it read."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (value.name for value in graph.output)
        for inner in graph.node:
            yield from names_read(inner)


def live_nodes(nodes: Iterable[onnx.NodeProto], wanted: set[str]) -> list[onnx.NodeProto]:
    """Keep the nodes that `wanted` depends on, and add to it what they read."""
    live = []
    for node in reversed(list(nodes)):
        if wanted.intersection(node.output):
            wanted.update(names_read(node))
            live.append(node)
    return live[::-1]


def branch_body(node: onnx.NodeProto, condition: bool) -> Body | None:
    """Return the branch that an If takes."""
    name = "then_branch" if condition else "else_branch"
    graph = next((attribute.g for attribute in node.attribute if attribute.name == name), None)
    if graph is None or graph.sparse_initializer or len(graph.output) != len(node.output):
        return None
    make = onnx.helper.make_node
    nodes = [*(make("Constant", [], [t.name], value=t) for t in graph.initializer), *graph.node]
    return Body(_placed(node, nodes, {}, [value.name for value in graph.output], {}))


def function_body(
    node: onnx.NodeProto, function: onnx.FunctionProto, defaults: Iterable[onnx.AttributeProto] = ()
) -> Body:
    """Return a function's nodes, as `node` calls it."""
    given = dict.fromkeys(function.input, "") | dict(zip(function.input, node.input, strict=False))
    attributes = {a.name: a for a in (*defaults, *function.attribute_proto, *node.attribute)}
    opset = next((e.version for e in function.opset_import if e.domain in DEFAULT_DOMAINS), None)
    return Body(_placed(node, function.node, given, function.output, attributes), opset)


def standard_body(
    node: onnx.NodeProto, opset: int, types: Mapping[str, onnx.TypeProto]
) -> Body | None:
    """Return the standard's own definition of a node in simpler ones, if it has one."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    if not versions:
        return None
    version = max((number for number in versions if number <= opset), default=min(versions))
    if schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        given = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), given
        )
    function = onnx.FunctionProto.FromString(text)
    defaults = (a.default_value for a in schema.attributes.values() if a.default_value.name)
    return function_body(node, function, defaults) if function.node else None


def _placed(
    caller: onnx.NodeProto,
    nodes: Iterable[onnx.NodeProto],
    given: Mapping[str, str],
    outputs: Iterable[str],
    attributes: Mapping[str, onnx.AttributeProto],
) -> list[onnx.NodeProto]:
    """Copy nodes under names of their own, and end them in the caller's outputs."""
    title, prefix = caller.name or caller.output[0], next(filter(None, caller.output))
    graph = onnx.GraphProto(node=nodes)
    names = {name: f"{prefix}/{name}" for node in graph.node for name in node.output if name}
    names |= given
    _rename(graph, lambda name: names.get(name, name), attributes)
    for node in graph.node:
        node.name = f"{title}/{node.name or node.op_type}"
    pairs = zip(outputs, caller.output, strict=False)
    copies = (onnx.helper.make_node("Identity", [names.get(a, a)], [b]) for a, b in pairs if b)
    return [*graph.node, *copies]


def _rename(
    graph: onnx.GraphProto,
    rename: Callable[[str], str],
    attributes: Mapping[str, onnx.AttributeProto],
) -> None:
    """Rename the values, and fill in the attributes that refer to the caller's."""
    for value in graph.output:
        value.name = rename(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(rename, node.input)], [*map(rename, node.output)]
        for inner in subgraphs(node):
            _rename(inner, rename, attributes)
        for attribute in [a for a in node.attribute if a.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in attributes:
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
