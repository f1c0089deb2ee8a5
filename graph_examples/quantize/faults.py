"""Finds what a narrow type has destroyed: an F16 overflow that matters, or a lost output.

Two targets that agree in a narrow type prove nothing if the type itself has killed the model.
"""

import json
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import ancestors, origins
from graph_examples.model.description import Model
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import CACHE_KIND
from graph_examples.quantize.float_form import (
    comparison_key,
    float_graph,
    float_samples,
    has_float_form,
    paired_values,
)
from graph_examples.quantize.observation import (
    Samples,
    Values,
    all_values,
    exposing,
    run_for_values,
    simulator,
)
from graph_examples.runtime.feeds import Feed
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import Fault
from graph_examples.support.options import option_name

_HALF = np.finfo(np.float16)
_ENOUGH_VALUES = 8
_DROWNED = 0.7  # An error this large, as a share of the values' spread, leaves none of their shape.
_NEARLY_FLAT = 0.1  # Values that vary by less than this share of their size have no shape to lose.
_SCORE_NOISE = 1 / 128  # Two steps of an 8-bit score. An empty scene has no more than that.
_COLLAPSED_SLICES = 0.1  # Fewer than this share are the quiet channels that any feature map has.
_VISIBLE_SCORE = 0.05
_FEW_STEPS = 8
_SAMPLES_JUDGED = 4

# The kind, the layer and the cause. The cure is added later, as it is worded for the caller.
_Finding = tuple[Literal["overflow", "lost"], str, str]


def narrowing_fault(model: Model, *inputs: Feed) -> Fault | None:
    """Say why a model would be refused as dead in its narrow type, if it would.

    It is judged on `inputs`, or without them as `compare_with_float` would be. The answer does not
    depend on a target, and is cached. A model with no float form has no such fault.
    """
    if not has_float_form(model):
        return None
    key = digest("fault", comparison_key(model, inputs))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        finding = json.loads(bytes(entry))
    else:
        finding = _find(float_graph(model), model.graph, float_samples(model, inputs))
        cache.store(CACHE_KIND, key, json.dumps(finding).encode())
    if finding is None:
        return _disagreement(model)
    kind, layer, cause = finding
    keep, data_type = option_name("keep_float", layer), option_name("data_type")
    return Fault(kind, layer, f"{cause}. Keep that layer in F32 with {keep}, or widen {data_type}.")


def _disagreement(model: Model) -> Fault | None:
    """Refuse a model for which the search found no layers that reach the wanted agreement."""
    wanted, best = model.precision.min_agreement, model.precision.agreement
    if wanted is None or best is None or best >= wanted:
        return None
    message = (
        f"{model.name} agrees with float to {best:.4g} at best in {model.data_type}, "
        f"and {wanted:g} is wanted. Give a lower {option_name('min_agreement')}, more typical "
        f"samples in {option_name('calibration', 'DIR')}, or a wider {option_name('data_type')}."
    )
    if model.precision.has_coded_ends:
        message += f" Its 8-bit inputs and outputs count, so try {option_name('io_type', 'F32')}."
    return Fault("disagreement", model.graph.outputs[0].name, message)


def _find(wide: Graph, narrowed: Graph, samples: Samples) -> _Finding | None:
    """Look for an overflow on each sample, and for a lost output on a few of them together."""
    halves = [tensor for tensor in narrowed.producers() if tensor.dtype == np.float16]
    target = simulator(narrowed)
    wide_outputs, narrow_outputs = judged_tensors(wide), judged_tensors(narrowed)
    judged = list(samples[:: -(-len(samples) // _SAMPLES_JUDGED)])
    ours = []
    with exposing(narrowed, [*narrow_outputs, *halves], target) as session:
        for sample in samples if halves else judged:
            values = run_for_values(session, retyped_inputs(sample, wide, narrowed))
            if finding := _overflow(wide, narrowed, {t: values[t] for t in halves}, sample):
                return finding
            if any(sample is one for one in judged):
                ours.append([tensor.real(values[tensor]) for tensor in narrow_outputs])
    with exposing(wide, wide_outputs, "cpu") as session:
        exact = [run_for_values(session, sample) for sample in judged]
    for index, (tensor, narrow) in enumerate(zip(wide_outputs, narrow_outputs, strict=True)):
        wanted = [values[tensor] for values in exact]
        output = _Output(wide, tensor, origins(narrowed)[narrow].step, wanted)
        if output.is_lost([results[index] for results in ours]):
            return _blame(output, narrowed, judged, target)
    return None


def judged_tensors(graph: Graph) -> list[Tensor]:
    """List the outputs; but for ranked rows and indices, which ties reorder, their inputs."""
    producers, found, seen = graph.producers(), origins(graph), set[Node]()
    pending, judged = list(graph.outputs), []
    while pending:
        tensor = pending.pop(0)
        if not (node := producers.get(tensor)):
            continue
        # A list's rows move up when one is dropped, so nothing after its beginning lines up.
        ranker = next(filter(_begins_list, ancestors(graph, tensor)), found[tensor].ranker)
        node = ranker or node
        if (tensor.is_float or tensor.quantization) and not ranker:
            judged.append(tensor)
        elif node not in seen:
            seen.add(node)
            # Only one of the two graphs converts its inputs, so those count in neither.
            pending += [t for t in node.inputs if any(found[t].makers)]
    return judged


def _begins_list(node: Node) -> bool:
    """Whether it suppresses boxes, or finds the true places of a mask."""
    finds_true = isinstance(node.op, ops.TopK) and node.inputs[0].is_index
    return finds_true or isinstance(node.op, ops.Suppression)


def _overflow(
    wide: Graph, narrowed: Graph, halves: Values, inputs: Sequence[Array]
) -> _Finding | None:
    """Find the first F16 layer whose infinity or NaN, where float has a number, changes an output.

    The infinities are put into the float run, and followed until they make no difference, as when
    a tanh saturates or a softmax drops a masked score.
    """
    if all(np.isfinite(array).all() for array in halves.values()):
        return None
    from graph_examples.backends.ref import evaluate

    (exact,) = all_values(wide, [inputs], "cpu")
    spoilt: Values = {}
    blamed: dict[Tensor, _Finding] = {}
    overflows = _overflows(wide, narrowed, halves, exact)

    def inject(node: Node, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if (narrow := overflows.get((node.name, tensor))) is not None:
                broken = ~np.isfinite(narrow) & np.isfinite(exact[tensor])
                spoilt[tensor] = np.where(broken, narrow, spoilt.get(tensor, exact[tensor]))
                blamed.setdefault(tensor, _overflow_in(node, exact[tensor][broken]))

    for node in wide.nodes:
        inject(node, node.inputs)
        if cause := next((blamed[t] for t in node.inputs if t in blamed), None):
            if isinstance(node.op, ops.Opaque):
                return cause
            operands = [t.values() if t.constant else spoilt.get(t, exact[t]) for t in node.inputs]
            result = evaluate(node, operands)
            if not np.allclose(
                result, exact[node.output], _HALF.eps, _HALF.smallest_subnormal, True
            ):
                spoilt[node.output], blamed[node.output] = result, cause
        inject(node, node.outputs)
    return next((blamed[tensor] for tensor in wide.outputs if tensor in blamed), None)


def _overflows(
    wide: Graph, narrowed: Graph, halves: Values, exact: Values
) -> dict[tuple[str, Tensor], Array]:
    """Collect the F16 values that are not finite where float's are, by layer and float tensor.

    A conversion belongs to the layers that read it.
    """
    layers, readers = {node.name: node.output for node in wide.nodes}, narrowed.consumers()
    counterparts = dict(zip(narrowed.inputs, wide.inputs, strict=True))
    found = {}
    for node in narrowed.nodes:
        out, owners = node.output, [node]
        if node.name in layers:
            counterparts[out] = layers[node.name]
        elif node.inputs[0] in counterparts:
            counterparts[out], owners = counterparts[node.inputs[0]], readers.get(out, [])
        tensor = counterparts.get(out)
        # A pad's filler may well mean "less than anything", and moving computes nothing.
        if not tensor or out not in halves or isinstance(node.op, ops.Movement):
            continue
        values, wanted = halves[out], exact[tensor]
        if values.shape == wanted.shape and (np.isfinite(wanted) & ~np.isfinite(values)).any():
            found.update({(owner.name, tensor): values for owner in owners})
    return found


def _overflow_in(node: Node, exact: Array) -> _Finding:
    peak = np.abs(exact).max()
    cause = "it gives an infinity or NaN where float has a number"
    if peak >= _HALF.max:
        cause = f"it reaches {peak:,.0f} in float, and F16 ends at {_HALF.max:,.0f}"
    return "overflow", node.name, f"Layer '{node.name}' overflows F16: {cause}"


@dataclass(frozen=True)
class _Output:
    """An output of the float graph, the step of its narrow form, and its value for each input."""

    wide: Graph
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
        if origins(self.wide)[self.tensor].role == "probabilities" and largest <= _SCORE_NOISE:
            return False
        if exact.size < _ENOUGH_VALUES:  # So few may all lie near zero, or near each other.
            return bool(largest > max(_FEW_STEPS * (self.step or 0), _DROWNED * abs(exact).max()))
        if _drowned(ours.reshape(1, -1), exact.reshape(1, -1))[0]:
            return True
        return any(_has_collapsed_slices(ours, exact, 1 + axis) for axis in self._axes())

    def _axes(self) -> Sequence[int]:
        """All but the batch's; of an image only the channels, as a picture may have dark rows."""
        if self.tensor.layout:
            return [self.tensor.layout.index("C")]
        return range(1, self.exact[0].ndim)


def _drowned(ours: Array, exact: Array) -> Array:
    """For each row, whether its error is about as large as all that there was to tell."""
    error, size = (np.sqrt(np.square(a).mean(axis=1)) for a in (ours - exact, exact))
    return np.asarray(error > _DROWNED * np.maximum(exact.std(axis=1), _NEARLY_FLAT * size))


def _has_collapsed_slices(ours: Array, exact: Array, axis: int) -> bool:
    """Whether a part of the output has sunk to a code or two, as scores do beside pixel boxes."""
    ours, exact = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in (ours, exact))
    if exact.shape[1] < _ENOUGH_VALUES:
        return False
    collapsed = _drowned(ours, exact) & (np.count_nonzero(np.diff(np.sort(ours)), axis=1) < 2)
    errors = abs(ours - exact)[collapsed]
    return bool(collapsed.mean() >= _COLLAPSED_SLICES and errors.max() >= _VISIBLE_SCORE)


def _blame(output: _Output, narrowed: Graph, samples: Samples, target: str) -> _Finding:
    """Bisect for the first layer after which float layers can no longer save the output."""
    wide, layers = output.wide, ancestors(output.wide, output.tensor)
    runs = []
    for values in all_values(
        narrowed, (retyped_inputs(s, wide, narrowed) for s in samples), target
    ):
        run = paired_values(wide, narrowed, {n.name: values[n.output] for n in narrowed.nodes})
        for tensor, ours in zip(wide.outputs, narrowed.outputs, strict=True):
            if ours in values:
                run[tensor] = ours.real(values[ours]).astype(tensor.dtype)
        runs.append(run)

    def is_lost_after(index: int) -> bool:
        narrow = [n.output for n in layers[: index + 1] if n.outputs == (n.output,)]
        known = [
            dict(zip(wide.inputs, sample, strict=True)) | {t: run[t] for t in narrow if t in run}
            for sample, run in zip(samples, runs, strict=True)
        ]
        return output.is_lost(_finish_in_float(layers, output.tensor, known))

    layer = layers[bisect_left(range(len(layers) - 1), True, key=is_lost_after)].name
    cause = (
        f"Output '{output.tensor.name}' has lost its information, from layer '{layer}' on: in all "
        "or part of it, the error against float is as large as the values' spread"
    )
    return "lost", layer, cause


def _finish_in_float(
    layers: Sequence[Node], output: Tensor, known: Sequence[Mapping[Tensor, Array]]
) -> list[Array]:
    """Compute `output` for each run, from the tensors that are known."""
    rest = Graph(nodes=[node for node in layers if node.output not in known[0]])
    rest.inputs = [tensor for tensor in rest.consumers() if tensor in known[0]]
    with exposing(rest, [output], "cpu") as session:
        return [session.run(*(values[t] for t in rest.inputs))[0] for values in known]
