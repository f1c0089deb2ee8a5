"""The table from operator to lowering. An operator that it does not name is not supported."""

from collections.abc import Callable, Collection
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, get_args

from graph_examples.graph import Graph, Node, ops
from graph_examples.support.errors import TargetError

if TYPE_CHECKING:
    from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan


class PlannerEntry(NamedTuple):
    """Names what plans an operator, as `module:callable` in `planning`, which a warm start skips.

    `functions` are those that it knows, for an operator that has a choice of them. It knows
    some of them `only_in_floats`.
    """

    planner: str
    functions: Collection[str] | None = None
    only_in_floats: Collection[str] = ()


_ACTIVATIONS = get_args(ops.Function)
_COPIES = PlannerEntry("elementwise:CopyPlan")
_DYNAMIC = PlannerEntry("dynamic:DynamicGemmPlan")
_PLAIN = PlannerEntry("formulas:plain")
LOWERINGS: dict[type[ops.Op], PlannerEntry] = {
    ops.Conv: PlannerEntry("convolution:lower"),
    ops.Dense: PlannerEntry("gemm:GemmPlan"),
    ops.MatMul: PlannerEntry("products:MatMulPlan"),
    ops.Attention: PlannerEntry("attention:AttentionPlan"),
    ops.Reduce: PlannerEntry("reduction:reduce", ("max", "min", "avg", "sum"), ("avg", "sum")),
    ops.ArgMax: PlannerEntry("reduction:arg_max"),
    ops.TopK: PlannerEntry("ranking:TopKPlan"),
    ops.Suppression: PlannerEntry("ranking:SuppressionPlan"),
    ops.Resize: PlannerEntry("resize:ResizePlan"),
    ops.Gather: PlannerEntry("gather:GatherPlan"),
    ops.Pool: PlannerEntry("pooling:PoolPlan", ("max", "avg", "l2")),
    ops.Activation: PlannerEntry("formulas:activation", _ACTIVATIONS),
    ops.Eltwise: PlannerEntry("formulas:eltwise", ("add", "sub", "mul", "div", "max", "min")),
    ops.Affine: PlannerEntry("formulas:affine"),
    ops.Yolo: PlannerEntry("formulas:yolo"),
    ops.Convert: PlannerEntry("formulas:convert"),
    ops.Cast: _PLAIN,
    ops.Compare: _PLAIN,
    ops.IntegerEltwise: _PLAIN,
    ops.LayerNorm: PlannerEntry("normalization:LayerNormPlan"),
    ops.Softmax: PlannerEntry("normalization:SoftmaxPlan"),
    ops.Lrn: PlannerEntry("normalization:LrnPlan"),
    ops.Reshape: _COPIES,
    ops.Transpose: _COPIES,
    ops.Concat: _COPIES,
    ops.Slice: _COPIES,
    ops.Pad: _COPIES,
    ops.Prefix: _COPIES,
    ops.ChannelShuffle: _COPIES,
    ops.Upsample: _COPIES,
}


def supports(node: Node) -> bool:
    op = node.op
    if getattr(op, "activation", ops.IDENTITY).function not in _ACTIVATIONS:
        return False
    if (entry := LOWERINGS.get(type(op))) is None:
        return isinstance(op, ops.ConvTranspose)  # `rewrite` makes ordinary convolutions of it.
    function = getattr(op, "function", None)
    if function in entry.only_in_floats and not node.output.is_float:
        return False
    return entry.functions is None or function in entry.functions


def rewrite(graph: Graph) -> Graph:
    """Restate a graph in the operators that have lowerings, and without work on padding."""
    if any(isinstance(node.op, ops.ConvTranspose) for node in graph.nodes):
        from graph_examples.graph.passes.decompose import expand_transposed

        graph = expand_transposed(graph)
    if any(ops.dynamic_span(node.op) for node in graph.nodes):
        from graph_examples.graph.passes.dynamic_layers import expand_dynamic

        graph = expand_dynamic(graph)
    if any(isinstance(node.op, ops.Conv) and node.op.dilation != (1, 1) for node in graph.nodes):
        from graph_examples.backends.neon.dead_taps import drop_dead_taps

        graph = drop_dead_taps(graph)
    return graph


def lowering_of(node: Node) -> Callable[["GraphPlan", Node], "LayerPlan"]:
    if type(node.op) not in LOWERINGS or not supports(node):
        raise TargetError(
            f"The neon target has no kernel for layer '{node.name}' ({node.op.kind}). "
            "Let it fall back, or use another target."
        )
    entry = _DYNAMIC if ops.dynamic_span(node.op) else LOWERINGS[type(node.op)]
    module, name = entry.planner.split(":")
    planner: Callable[[GraphPlan, Node], LayerPlan] = getattr(
        import_module(f"{__package__}.planning.{module}"), name
    )
    return planner
