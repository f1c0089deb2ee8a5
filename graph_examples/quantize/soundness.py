"""Judges an F16 or 8-bit graph against float: does a layer overflow, or is an output dead?

Two targets that agree in a narrow type prove nothing if the type itself has killed the model.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from accessors.tolerance import ENOUGH_VALUES, count_distinct, slices_along
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import ancestors, common_step, gives_scores, origins
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.observation import Samples
from graph_examples.quantize.twin import (
    Values,
    all_values,
    as_twin_values,
    exposing,
    float_twin,
    run_for_values,
)
from graph_examples.support.options import option_name

_DROWNED = 0.7  # An error this large, as a share of the values' spread, leaves none of their shape.
_NEARLY_FLAT = 0.1  # Values that vary by less than this share of their size have no shape to lose.
_SCORE_NOISE = 1 / 128  # Two steps of an 8-bit score. An empty scene has no more than that.
_WIPED_SLICES = 0.1  # Fewer than this share are the quiet channels that any feature map has.
_VISIBLE_SCORE = 0.05
_FEW_STEPS = 8
_SAMPLES_JUDGED = 4


@dataclass(frozen=True)
class Fault:
    """`message` names the layer, the cause and the cure."""

    kind: Literal["overflow", "lost", "nan", "infinity", "wrong"]
    layer: str
    message: str


def find_fault(
    graph: Graph,
    narrowed: Graph,
    inputs: Samples,
    *,
    calibration: Samples = (),
    target: str = "ref",
) -> Fault | None:
    """Find what kills `narrowed`, if anything does, on inputs of its float form, `graph`.

    An overflow counts on any input. An output is lost only if it is so on all the inputs judged
    together, which are a few spread over the list. `calibration` holds the samples that an 8-bit
    graph was made with, if they are not `inputs`.
    """
    twin = float_twin(graph, narrowed, calibration or inputs)
    halves = [tensor for tensor in narrowed.producers() if tensor.dtype == np.float16]
    wide_ends, narrow_ends = _real_ends(twin), _real_ends(narrowed)
    judged = list(inputs[:: -(-len(inputs) // _SAMPLES_JUDGED)])
    ours = []
    with exposing(narrowed, [*narrow_ends, *halves], target) as session:
        for sample in inputs if halves else judged:
            values = run_for_values(session, retyped_inputs(sample, graph, narrowed))
            if fault := _overflow(twin, narrowed, values, sample):
                return fault
            if any(sample is one for one in judged):
                ours.append([tensor.real(values[tensor]) for tensor in narrow_ends])
    with exposing(twin, wide_ends, "cpu") as session:
        exact = [run_for_values(session, sample) for sample in judged]
    for index, (wide, narrow) in enumerate(zip(wide_ends, narrow_ends, strict=True)):
        end = _End(twin, wide, common_step(narrowed, narrow), [values[wide] for values in exact])
        if end.is_lost([results[index] for results in ours]):
            return _blame(end, narrowed, judged, target)
    return None


def _real_ends(graph: Graph) -> list[Tensor]:
    """The outputs; but in place of chosen boxes and indices, which ties reorder, their inputs."""
    producers, seen = graph.producers(), set[Node]()
    pending, ends = list(graph.outputs), []
    while pending:
        tensor = pending.pop(0)
        if not (node := producers.get(tensor)):
            continue
        op = node.op
        selects = isinstance(op, ops.DetectionOutput) or (isinstance(op, ops.Opaque) and op.detects)
        if (tensor.is_float or tensor.quantization) and not selects:
            ends.append(tensor)
        elif node not in seen:
            seen.add(node)
            pending += [t for t in node.inputs if _is_computed(graph, t)]
    return ends


def _is_computed(graph: Graph, tensor: Tensor) -> bool:
    """A narrow graph converts the inputs that its twin reads as they are. Neither counts."""
    return any(origins(graph, tensor))


def _overflow(
    twin: Graph, narrowed: Graph, values: Values, inputs: Sequence[Array]
) -> Fault | None:
    """The first F16 layer with an infinity or a NaN where float has a number."""
    if all(np.isfinite(array).all() for array in values.values()):
        return None
    exact = dict(zip(twin.inputs, inputs, strict=True)) | all_values(twin, inputs, "cpu")
    wide = {node.name: node.output for node in twin.nodes}
    twins = dict(zip(narrowed.inputs, twin.inputs, strict=True))
    readers = narrowed.consumers()
    for node in narrowed.nodes:
        out, layer = node.output, node.name
        if layer in wide:
            twins[out] = wide[layer]
        elif node.inputs[0] in twins:  # A conversion, which belongs to the layer that needs it.
            twins[out], layer = twins[node.inputs[0]], readers.get(out, [node])[0].name
        if out.dtype != np.float16 or out not in twins or out.shape != twins[out].shape:
            continue
        if isinstance(node.op, ops.Movement):
            continue  # It computes nothing, and a pad's filler may well mean "less than anything".
        wanted = exact[twins[out]]
        broken = ~np.isfinite(values[out]) & np.isfinite(wanted)
        if broken.any():
            peak, largest = np.abs(wanted[broken]).max(), np.finfo(np.float16).max
            cause = (
                f"it reaches {peak:,.0f} in float, and F16 ends at {largest:,.0f}"
                if peak >= largest
                else "it gives an infinity or NaN where float has a number"
            )
            return Fault(
                "overflow", layer, f"Layer '{layer}' overflows F16: {cause}. {_cure(layer)}"
            )
    return None


@dataclass(frozen=True)
class _End:
    """An output of the twin, the step of its narrow form, and its value for each input."""

    twin: Graph
    tensor: Tensor
    step: float | None
    exact: Sequence[Array]

    def is_lost(self, results: Sequence[Array]) -> bool:
        if [a.shape for a in results] != [a.shape for a in self.exact] or not self.exact[0].size:
            return False  # Its size depends on the data, so there is nothing to line up.
        if len({a.shape for a in results}) > 1:
            return False
        exact = np.stack(self.exact).astype(np.float64)
        exact, ours = (np.where(np.isfinite(exact), a, 0.0) for a in (exact, np.stack(results)))
        if not np.isfinite(ours).all():
            return True
        largest = np.abs(ours - exact).max()
        if all(map(gives_scores, origins(self.twin, self.tensor))) and largest <= _SCORE_NOISE:
            return False
        if exact.size < ENOUGH_VALUES:  # So few may all lie near zero, or near each other.
            return bool(largest > max(_FEW_STEPS * (self.step or 0), _DROWNED * abs(exact).max()))
        if _drowned(ours.reshape(1, -1), exact.reshape(1, -1))[0]:
            return True
        return any(_has_wiped_slices(ours, exact, 1 + axis) for axis in self._axes())

    def _axes(self) -> Sequence[int]:
        """All but the batch's; of an image only the channels, as a picture may have dark rows."""
        if self.tensor.layout:
            return [self.tensor.layout.index("C")]
        return range(1, self.exact[0].ndim)


def _drowned(ours: Array, exact: Array) -> Array:
    """For each row, whether its error is about as large as all that there was to tell."""
    error, size = (np.sqrt(np.square(a).mean(axis=1)) for a in (ours - exact, exact))
    return np.asarray(error > _DROWNED * np.maximum(exact.std(axis=1), _NEARLY_FLAT * size))


def _has_wiped_slices(ours: Array, exact: Array, axis: int) -> bool:
    """Whether a part of the output has sunk to a code or two, as scores do beside pixel boxes."""
    ours, exact = slices_along(ours, axis), slices_along(exact, axis)
    if exact.shape[1] < ENOUGH_VALUES:
        return False
    wiped = _drowned(ours, exact) & (count_distinct(ours) <= 2)
    return bool(wiped.mean() >= _WIPED_SLICES and abs(ours - exact)[wiped].max() >= _VISIBLE_SCORE)


def _blame(end: _End, narrowed: Graph, inputs: Samples, target: str) -> Fault:
    """Bisect for the first layer after which float layers can no longer save the output."""
    twin, layers = end.twin, ancestors(end.twin, end.tensor)
    fed = (retyped_inputs(one, twin, narrowed) for one in inputs)
    runs = [as_twin_values(twin, narrowed, all_values(narrowed, one, target)) for one in fed]

    def is_lost_after(index: int) -> bool:
        narrow = {t for node in layers[: index + 1] for t in node.outputs if t in runs[0]}
        known = [
            dict(zip(twin.inputs, one, strict=True)) | {tensor: run[tensor] for tensor in narrow}
            for one, run in zip(inputs, runs, strict=True)
        ]
        return end.is_lost(_finish_in_float(layers, end.tensor, known))

    layer = layers[bisect_left(range(len(layers) - 1), True, key=is_lost_after)].name
    return Fault(
        "lost",
        layer,
        f"Output '{end.tensor.name}' has lost its information, from layer '{layer}' on: in all or "
        f"part of it, the error against float is as large as the values' spread. {_cure(layer)}",
    )


def _finish_in_float(
    layers: Sequence[Node], end: Tensor, known: Sequence[Mapping[Tensor, Array]]
) -> list[Array]:
    """The value of `end` for each run, computed from the tensors that are known."""
    rest = Graph(nodes=[node for node in layers if node.output not in known[0]])
    rest.inputs = [tensor for tensor in rest.consumers() if tensor in known[0]]
    with exposing(rest, [end], "cpu") as session:
        return [session.run(*(values[t] for t in rest.inputs))[0] for values in known]


def _cure(layer: str) -> str:
    keep, data_type = option_name("keep_float", layer), option_name("data_type")
    return f"Keep that layer in F32 with {keep}, or widen {data_type}."
