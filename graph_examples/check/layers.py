"""Compares two runs layer by layer, and finds the first layer that went wrong.

Each layer is judged as a small model of its own, on the very inputs that it was given. So no layer
inherits an error, and a fault shows in the layer that has it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np

from accessors.base import FilePath
from graph_examples.backends.base import Options
from graph_examples.check.expectation import Expectation, nothing_independent
from graph_examples.check.layer_files import LayerDump, read_layers, write_layers
from graph_examples.check.reference import Reference
from graph_examples.check.rounding import Arithmetic, Simulation
from graph_examples.check.verdict import Match
from graph_examples.graph import Array, Graph, Node, Tensor
from graph_examples.runtime import Session
from graph_examples.runtime.feeds import Feed, in_order
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.support.outputs import require_replaceable
from graph_examples.support.tables import format_table, printable

Values = dict[Tensor, Array]


@dataclass(frozen=True)
class LayerMatch:
    """How one layer compares. For a quantised layer, the error and `allowed` are in steps."""

    name: str
    kind: str
    max_abs_error: float
    allowed: float
    relative_l2: float
    percent: float
    passed: bool


@dataclass(frozen=True)
class LayerComparison:
    """How each layer of a run compares with another run's, in the order in which they ran."""

    layers: list[LayerMatch]
    not_compared: list[str]  # One side fused these into the next layer.
    missing_outputs: list[str]
    weak: str | None = None  # Why the comparison could not have failed.

    @property
    def first_bad(self) -> str | None:
        return next((layer.name for layer in self.layers if not layer.passed), None)

    @property
    def passed(self) -> bool:
        return self.first_bad is None and not self.missing_outputs

    def json(self) -> dict[str, object]:
        summary = {"passed": self.passed, "first_out_of_tolerance": self.first_bad}
        return {
            **summary,
            "layers": list(map(asdict, self.layers)),
            "not_compared": self.not_compared,
            "outputs_not_compared": self.missing_outputs,
            "weak": self.weak,
        }

    def format(self) -> str:
        rows = [
            [
                layer.name,
                layer.kind,
                *(f"{x:.2e}" for x in (layer.max_abs_error, layer.allowed, layer.relative_l2)),
                f"{layer.percent:.2f}",
                "" if layer.passed else "OUT",
            ]
            for layer in self.layers
        ]
        headers = ["Layer", "Kind", "Largest error", "Allowed", "Relative L2", "Match %", ""]
        lines = [format_table(headers, rows, "<<>>>><")]
        if self.not_compared:
            lines.append(
                f"{len(self.not_compared)} layer(s) never reach memory on one side; "
                "a fault in one shows in the layer after it."
            )
        if self.missing_outputs:
            lines.append(
                f"The outputs were not among the layers compared: one run lacks "
                f"{printable(', '.join(self.missing_outputs))}. Compare runs of the same model."
            )
        if self.first_bad is not None:
            lines.append(f"First layer out of tolerance: {printable(self.first_bad)}")
        elif self.passed:
            agreement = f"All {len(self.layers)} compared layers are within tolerance."
            lines.append(self.weak or agreement)
        return "\n".join(lines)


def compare_layers(
    session: Session,
    other: Session | FilePath | LayerDump,
    *inputs: Feed,
    atol: float | None = None,
    rtol: float | None = None,
) -> LayerComparison:
    """Run `session`, and judge each layer against `other`: a session, or a folder of `dump_layers`.

    By default a layer may be off by its own rounding. `atol` and `rtol` replace that rule, and the
    one that is left out is 0.
    """
    graph, arrays, sides = session.graph, _as_fed(session, inputs), [Arithmetic.of(session)]
    if isinstance(other, Session):
        expected = trace_layers(other, arrays)
        sides.append(Arithmetic.of(other))
    else:
        other = other if isinstance(other, LayerDump) else read_layers(other)
        other.require_inputs(arrays)
        expected = other.layers
        sides.append(other.arithmetic)
    arithmetic = Arithmetic(
        all(side.own_kernels for side in sides),
        any(side.half_sums for side in sides),
        any(side.half_winograd for side in sides),
    )
    actual = trace_layers(session, arrays)
    tolerance = None if atol is None and rtol is None else (atol or 0.0, rtol or 0.0)
    result = compare_traces(graph, arrays, actual, expected, arithmetic, tolerance)
    if isinstance(other, Session):
        is_same = _runs_as(session) == _runs_as(other)
        itself = f"{other.target} was compared with itself. Try another."
        return replace(result, weak=nothing_independent(session) or (itself if is_same else None))
    # Another release or target may describe the same model otherwise, so a digest proves nothing.
    is_doubted = not result.passed and other.graph_digest != graph.fingerprint()
    if is_doubted and compare_traces(graph, arrays, actual, None, arithmetic).passed:
        raise InputError(
            f"{other.folder} was made with other weights or another model: its layers differ, and "
            "this run's agree with those of ref. Give both runs the same options."
        )
    return result


def dump_layers(session: Session, folder: FilePath, *inputs: Feed, force: bool = False) -> None:
    """Run, and save each layer's output in `folder`, to compare with on another machine.

    Without `force`, it replaces no file that it did not write, or that has been changed since.
    """
    require_replaceable(folder, "layers", force)
    arrays = _as_fed(session, inputs)
    layers = trace_layers(session, arrays)
    write_layers(folder, session.graph, arrays, layers, Arithmetic.of(session), force=force)


def trace_layers(session: Session, inputs: Sequence[Array]) -> dict[str, Array]:
    """Return the session's trace, with any output of the graph that it leaves out."""
    graph, layers = session.graph, session.trace(*inputs)
    names = {t: name for t, name in _names(graph).items() if t in graph.outputs}
    if not layers.keys() >= set(names.values()):
        outputs = dict(zip(graph.outputs, session.run_from_reset(*inputs), strict=True))
        layers = layers | {name: outputs[t] for t, name in names.items() if name not in layers}
    return layers


def compare_traces(
    graph: Graph,
    inputs: Sequence[Array],
    actual: Mapping[str, Array],
    expected: Mapping[str, Array] | None,
    arithmetic: Arithmetic,
    tolerance: tuple[float, float] | None = None,
) -> LayerComparison:
    """Compare two traces of the optimised `graph`, or with no `expected` one with `ref`."""
    names, given = _names(graph), dict(zip(graph.inputs, inputs, strict=True))
    shared = [t for t, name in names.items() if name in actual and name in (expected or actual)]
    if not shared or expected == {}:
        raise InputError(
            "The two runs have no layer in common, so nothing can be compared. "
            "Compare runs of the same model."
        )
    ours = given | {tensor: actual[names[tensor]] for tensor in shared}
    theirs = expected and given | {tensor: expected[names[tensor]] for tensor in shared}
    producers, layers = graph.producers(), []
    order = {node: place for place, node in enumerate(graph.nodes)}
    for tensor in shared:
        if theirs:
            _require_alike(names[tensor], ours[tensor], theirs[tensor])
        part = _part_for(tensor, producers, order, ours)
        match = _judge(part, ours, theirs or None, arithmetic, tolerance)
        result, kind = match.result, producers[tensor].op.kind
        figures = result.max_abs_error, match.allowed, result.relative_l2, result.percent
        layers.append(LayerMatch(names[tensor], kind, *figures, result.passed))
    absent = [tensor for tensor in names if tensor not in ours]
    fused = [t for t in absent if t not in graph.outputs and t is producers[t].output]
    missing = [tensor for tensor in absent if tensor in graph.outputs]
    return LayerComparison(layers, [names[t] for t in fused], [names[t] for t in missing])


def _part_for(
    tensor: Tensor, producers: Mapping[Tensor, Node], order: Mapping[Node, int], known: Values
) -> Graph:
    """Cut out the nodes that make a tensor from those that are known."""
    nodes, inputs, pending = set[Node](), dict[Tensor, None](), [producers[tensor]]
    while pending:
        nodes.add(node := pending.pop())
        for read in node.inputs:
            if read in known:
                inputs[read] = None
            elif read in producers and producers[read] not in nodes:
                pending.append(producers[read])
    return Graph(list(inputs), sorted(nodes, key=order.__getitem__), [tensor])


def _judge(
    part: Graph,
    ours: Values,
    theirs: Values | None,
    arithmetic: Arithmetic,
    tolerance: tuple[float, float] | None,
) -> Match:
    """Judge one layer. Where the two runs agree closely, `ref` need not run."""
    (tensor,), fed = part.outputs, [ours[t] for t in part.inputs]

    def against(wanted: Array, is_quick: bool) -> Match:
        both = np.isnan(wanted) & np.isnan(ours[tensor])  # A later layer may pass over them.
        actual, wanted = (np.where(both, np.zeros_like(a), a) for a in (ours[tensor], wanted))
        reference = Reference("the other run", [wanted], arithmetic=arithmetic)
        atol, rtol = tolerance or (None, None)
        rule = Expectation(part, fed, arithmetic, reference, atol, rtol, keep=False)
        (match,) = (rule.judge_quickly if is_quick else rule.judge)([actual]).matches
        return replace(match, allowed=tolerance[0]) if tolerance else match

    if theirs and ((match := against(theirs[tensor], True)).result.passed or tolerance):
        return match
    run = Simulation(part).run
    (wanted,) = run(fed)
    if theirs:  # Find what the other run would have made of our inputs.
        wanted = _shifted(theirs[tensor], run([theirs[t] for t in part.inputs])[0], wanted)
    return against(wanted, False)


@np.errstate(all="ignore")
def _shifted(values: Array, old: Array, new: Array) -> Array:
    """Move values by as much as `new` is from `old`."""
    moved = np.where(values == old, new, values + (new.astype(np.float64) - old))
    if values.dtype.kind in "iu":
        moved = moved.clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    return np.asarray(moved, values.dtype)


def _names(graph: Graph) -> dict[Tensor, str]:
    return {
        tensor: f"{node.name}:{index}" if index else node.name
        for node in graph.nodes
        for index, tensor in enumerate(node.outputs)
    }


def _runs_as(session: Session) -> object:
    """Gather what decides the code that a session runs, and where."""
    settings = [getattr(session.options, field.name) for field in fields(Options)]
    return session.placement, session.devices, settings


def _as_fed(session: Session, inputs: Sequence[Feed]) -> list[Array]:
    """Give floats the type that the session will, so that their digests are those of its inputs."""
    tensors = session.graph.inputs
    return [
        array.astype(tensor.dtype, copy=False) if tensor.is_float else array
        for array, tensor in zip(in_order(tensors, inputs), tensors, strict=True)
    ]


def _require_alike(name: str, ours: Array, theirs: Array) -> None:
    if (ours.shape, ours.dtype.name) != (theirs.shape, theirs.dtype.name):
        raise InputError(
            f"Layer '{name}' is {ours.dtype.name} {ours.shape} here, but "
            f"{theirs.dtype.name} {theirs.shape} in the other run. "
            f"Give both the same model, {option_name('data_type')} and {option_name('batches')}."
        )
