"""Compares two runs layer by layer, and finds the first layer that went wrong.

Rounding errors grow with a tensor's scale and pile up with depth. So a layer may be off by its own
rounding, as a share of its largest value, plus a multiple of what its healthy inputs were off by.
A fault shows as a jump that its inputs do not explain.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from accessors import compare
from accessors.comparison import compare_within
from accessors.tolerance import slice_peaks
from graph_examples.check.tolerance import (
    Arithmetic,
    Tolerance,
    computes_in_half,
    largest_magnitude,
)
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name
from graph_examples.support.tables import format_table, printable

GROWTH = 4  # How much a layer may magnify the error of its inputs.
_LEAST_SCALE = 1e-2  # Of the peak, for a quiet slice.
_COPIES = ops.Movement | ops.Convert
_SQUEEZING = ("logistic", "tanh", "clamp")


@dataclass(frozen=True)
class _Limits:
    """The errors that a layer of one type may have, as shares of its largest value."""

    own: float
    ceiling: float


_F32 = _Limits(own=1e-4, ceiling=1e-3)
_F16 = _Limits(own=1e-2, ceiling=1e-1)
_HALF_SUMS = _Limits(own=2e-2, ceiling=_F16.ceiling)
_HALF_WINOGRAD = _Limits(own=6e-2, ceiling=_F16.ceiling)
_CODES = _Limits(own=1 / 255, ceiling=0.25)


@dataclass(frozen=True)
class _Error:
    """How far a tensor is off: in real units, and as a share of its largest value."""

    real: float = 0.0
    share: float = 0.0
    ceiling: float = 0.0  # That of the narrowest layer before it.
    is_fault: bool = False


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
            lines.append(f"All {len(self.layers)} compared layers are within tolerance.")
        return "\n".join(lines)


def trace_layers(session: Session, inputs: Sequence[Array]) -> dict[str, Array]:
    """Return the session's trace, with any output of the graph that it leaves out."""
    graph, layers = session.graph, session.trace(*inputs)
    producers = graph.producers()
    names = {t: _name(producers[t], t) for t in graph.outputs if t in producers}
    if not layers.keys() >= set(names.values()):
        outputs = dict(zip(graph.outputs, session.run(*inputs), strict=True))
        layers = layers | {name: outputs[t] for t, name in names.items() if name not in layers}
    return layers


def compare_layers(
    graph: Graph,
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    tolerance: Tolerance | None = None,
    sides: Sequence[Arithmetic] = (),
) -> LayerComparison:
    """Compare two traces of the optimised `graph`. A `tolerance` replaces the rule above.

    `sides` say how the traces were computed, as far as that is known.
    """
    float_limits = _F16 if computes_in_half(graph) else _F32
    ends = _ends(graph)
    errors: dict[Tensor, _Error] = {}
    layers, not_compared, missing = [], [], []
    for node in graph.nodes:
        if isinstance(node.op, ops.DetectionOutput):
            continue  # Both sides run the same host code, and near ties reorder its rows.
        quantised = any(t.quantization for t in (*node.inputs[:1], node.output))
        limits = _CODES if quantised else _half_sum_limits(node, sides) or float_limits
        inherited = _inherited(node, errors, limits)
        for output in node.outputs:
            name = _name(node, output)
            if name not in actual or name not in expected:
                if output in ends:
                    missing.append(name)
                elif output is node.output:
                    not_compared.append(name)
                errors[output] = replace(inherited, share=inherited.share + limits.own / GROWTH)
                continue
            ours, theirs = actual[name], expected[name]
            _check_alike(node, ours, theirs)
            peak = largest_magnitude(output.real(theirs))
            if tolerance:
                allowed = tolerance.atol
                match = compare(ours, theirs, *tolerance, zero_point=output.zero_point)
            else:
                # In an output, scores must not hide beside boxes.
                is_sliced = output in ends and output.is_float and theirs.size
                scale = slice_peaks(theirs.astype(np.float64)) if is_sliced else np.array(peak)
                each = _allowed(node, output, peak, scale, inherited, limits)
                allowed, each = float(each.max()), np.broadcast_to(each, theirs.shape or 1)
                match = compare_within(ours, theirs, each, zero_point=output.zero_point)
            figures = match.max_abs_error, allowed, match.relative_l2, match.percent
            layers.append(LayerMatch(name, node.op.kind, *figures, match.passed))
            real = float(np.nan_to_num(match.max_abs_error * output.scale, nan=0, posinf=0))
            is_fault = inherited.is_fault or not match.passed
            errors[output] = _Error(real, real / peak if peak else 0.0, inherited.ceiling, is_fault)
    if not layers:
        raise InputError(
            "The two runs have no layer in common, so nothing can be compared. "
            "Compare runs of the same model."
        )
    return LayerComparison(layers, not_compared, missing)


def _half_sum_limits(node: Node, sides: Sequence[Arithmetic]) -> _Limits | None:
    """The limits of a layer whose products either side may have summed in half precision."""
    op = node.op
    if not isinstance(op, ops.Weighted | ops.MatMul) or node.output.dtype != np.float16:
        return None
    is_3x3 = isinstance(op, ops.Conv) and op.groups == 1 and node.inputs[1].shape[1:3] == (3, 3)
    if is_3x3 and any(side.half_winograd for side in sides):
        return _HALF_WINOGRAD
    return _HALF_SUMS if any(side.half_sums for side in sides) else None


def _name(node: Node, output: Tensor) -> str:
    index = node.outputs.index(output)
    return f"{node.name}:{index}" if index else node.name


def _ends(graph: Graph) -> set[Tensor]:
    """The outputs, and what detection post-processing reads."""
    detectors = (node for node in graph.nodes if isinstance(node.op, ops.DetectionOutput))
    return {*graph.outputs, *(tensor for node in detectors for tensor in node.inputs)}


def _inherited(node: Node, errors: Mapping[Tensor, _Error], limits: _Limits) -> _Error:
    """The worst error of a layer's inputs. Only a copy is excused that of a layer that failed."""
    known = [errors[tensor] for tensor in node.inputs if tensor in errors]
    counted = [e for e in known if not e.is_fault or isinstance(node.op, _COPIES)]
    return _Error(
        max((error.real for error in counted), default=0.0),
        max((error.share for error in counted), default=0.0),
        max([limits.ceiling, *(error.ceiling for error in known)]),
        any(error.is_fault for error in counted),
    )


def _allowed(
    node: Node, output: Tensor, peak: float, scale: Array, inherited: _Error, limits: _Limits
) -> Array:
    """The largest healthy error for values of this scale, in the unit of the layer's elements."""
    if not output.is_float and not output.quantization:
        return np.zeros(())
    own = output.scale if output.quantization else limits.own * (scale + _LEAST_SCALE * peak)
    carried = min(GROWTH * inherited.share, inherited.ceiling) * peak
    if isinstance(node.op, ops.Eltwise) and node.op.function not in ("mul", "div"):
        carried = max(carried, len(node.inputs) * inherited.real)
    if _passes_errors_on(node.op):
        carried = max(carried, inherited.real)
    return np.asarray((own + carried) / output.scale)


def _passes_errors_on(op: ops.Op) -> bool:
    """Whether it may keep only small values, or squeeze large ones, and leave an error whole."""
    if isinstance(op, ops.Weighted):
        return op.activation.function in _SQUEEZING
    return isinstance(op, _COPIES | ops.Softmax | ops.Activation | ops.Yolo | ops.Opaque)


def _check_alike(node: Node, ours: Array, theirs: Array) -> None:
    if (ours.shape, ours.dtype.name) != (theirs.shape, theirs.dtype.name):
        raise InputError(
            f"Layer '{node.name}' is {ours.dtype.name} {ours.shape} here, but "
            f"{theirs.dtype.name} {theirs.shape} in the other run. "
            f"Give both the same model, {option_name('data_type')} and {option_name('batches')}."
        )
