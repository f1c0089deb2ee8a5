"""Compares two runs layer by layer, and finds the first layer that went wrong.

Rounding errors grow with a tensor's scale and pile up with depth. So a layer may be off by its own
rounding, as a share of its largest value, plus a multiple of what its healthy inputs were off by.
A fault shows as a jump that its inputs do not explain.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from accessors import compare
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.measure.tables import format_table, printable
from graph_examples.measure.tolerance import Tolerance, computes_in_half, largest_magnitude
from graph_examples.support.errors import InputError

GROWTH = 4  # How much a layer may magnify the error of its inputs.


@dataclass(frozen=True)
class _Limits:
    """Shares of a layer's largest value."""

    own: float
    ceiling: float


_F32 = _Limits(own=1e-4, ceiling=1e-3)
_F16 = _Limits(own=1e-2, ceiling=1e-1)
_CODES = _Limits(own=1 / 255, ceiling=0.25)


@dataclass(frozen=True)
class _Error:
    """How far a tensor is off: in real units, and as a share of its largest value."""

    real: float = 0.0
    share: float = 0.0


@dataclass(frozen=True)
class LayerMatch:
    """Errors and `allowed` are in steps for quantised layers."""

    name: str
    kind: str
    max_abs_error: float
    allowed: float
    relative_l2: float
    percent: float
    passed: bool


@dataclass(frozen=True)
class LayerComparison:
    layers: list[LayerMatch]
    not_compared: list[str]  # One side fused these into the next layer.

    @property
    def first_bad(self) -> str | None:
        return next((layer.name for layer in self.layers if not layer.passed), None)

    @property
    def passed(self) -> bool:
        return self.first_bad is None

    def json(self) -> dict[str, object]:
        summary = {"passed": self.passed, "first_out_of_tolerance": self.first_bad}
        return {
            **summary,
            "layers": list(map(asdict, self.layers)),
            "not_compared": self.not_compared,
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
        if self.first_bad is None:
            lines.append(f"All {len(self.layers)} compared layers are within tolerance.")
        else:
            lines.append(f"First layer out of tolerance: {printable(self.first_bad)}")
        return "\n".join(lines)


def compare_layers(
    graph: Graph,
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    tolerance: Tolerance | None = None,
) -> LayerComparison:
    """Compare two traces of the optimised `graph`. A `tolerance` replaces the rule above."""
    float_limits = _F16 if computes_in_half(graph) else _F32
    errors: dict[Tensor, _Error] = {}
    layers, not_compared = [], []
    for node in graph.nodes:
        if isinstance(node.op, ops.DetectionOutput):
            continue  # Both sides run the same host code, and near ties reorder its rows.
        inherited = _Error(
            max((errors[t].real for t in node.inputs if t in errors), default=0.0),
            max((errors[t].share for t in node.inputs if t in errors), default=0.0),
        )
        quantised = any(t.quantization for t in (*node.inputs[:1], node.output))
        limits = _CODES if quantised else float_limits
        if node.name not in actual or node.name not in expected:
            not_compared.append(node.name)
            unseen = _Error(inherited.real, inherited.share + limits.own / GROWTH)
            errors.update(dict.fromkeys(node.outputs, unseen))
            continue
        ours, theirs = actual[node.name], expected[node.name]
        _check_alike(node, ours, theirs)
        peak = largest_magnitude(node.output.real(theirs))
        atol, rtol = tolerance or (_allowed(node, peak, inherited, limits), 0.0)
        match = compare(ours, theirs, atol, rtol, zero_point=node.output.zero_point)
        figures = match.max_abs_error, atol, match.relative_l2, match.percent
        layers.append(LayerMatch(node.name, node.op.kind, *figures, match.passed))
        if match.passed:
            real = match.max_abs_error * node.output.scale
            errors.update(dict.fromkeys(node.outputs, _Error(real, real / peak if peak else 0.0)))
    if not layers:
        raise InputError(
            "The two runs have no layer in common, so nothing can be compared. "
            "Compare runs of the same model."
        )
    return LayerComparison(layers, not_compared)


def _allowed(node: Node, peak: float, inherited: _Error, limits: _Limits) -> float:
    """The largest healthy error, in the unit of the layer's elements."""
    output = node.output
    if not output.is_float and not output.quantization:
        return 0.0
    own = output.scale if output.quantization else limits.own * peak
    carried = min(GROWTH * inherited.share, limits.ceiling) * peak
    if isinstance(node.op, ops.Softmax | ops.Activation | ops.Yolo):
        # These squeeze large values into a small range, and pass an error on undiminished.
        carried = max(carried, inherited.real)
    return (own + carried) / output.scale


def _check_alike(node: Node, ours: Array, theirs: Array) -> None:
    if (ours.shape, ours.dtype.name) != (theirs.shape, theirs.dtype.name):
        raise InputError(
            f"Layer '{node.name}' is {ours.dtype.name} {ours.shape} here, but "
            f"{theirs.dtype.name} {theirs.shape} in the other run. "
            "Give both the same model, --type and --batches."
        )
