"""Chooses an output's allowance, by the arithmetic that made it and the targets that ran it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from accessors import Comparison, compare
from accessors.comparison import compare_within
from accessors.tolerance import EXACT, F16, F32, Allowance, magnitudes
from graph_examples.check.box_order import in_order_of
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import ancestors, common_step, gives_scores, origins
from graph_examples.runtime import Session

OWN_TARGETS = frozenset({"neon", "cl", "ref"})  # They give the same bits on integer layers.
QUANTISED_STEPS = 3
# Relative L2 errors: for indices, which cannot be judged one by one, and for the peer benchmark.
BENCHMARK_ERROR = {"F32": 1e-4, "F16": 3e-2, "QASYMM8": 0.2, "QASYMM8_SIGNED": 0.2}

# Scores round in proportion to their size, as an error in a logit becomes a factor.
_F32_SCORES = (0.01, 1e-20)
_F16_SCORES = (0.25, 2**-13)  # A GPU may flush what is under 2⁻¹⁴ to zero.
_QUIET_SCORES = (0.5, 2**-13)
_HALF_SUMS = 2  # How much more F16 is allowed where the sums are in half precision too.
_HALF_WINOGRAD = 2  # And how much more again with the larger tiles of fast math.
_AFTER_CODES = Allowance(share=(QUANTISED_STEPS + 0.5) / 255, floor=F16.floor)
_OTHER_RUNTIMES = 0.2
_VISIBLE_SCORE = 0.05
_OFF_GRID = 1e-2
_LEAST_PROBABILITY = 1e-30


class Tolerance(NamedTuple):
    """A value a matches its reference b if |a − b| ≤ atol + rtol·|b|."""

    atol: float
    rtol: float


@dataclass(frozen=True)
class Arithmetic:
    """What, beside the graph's own types, decides how closely a run can follow its reference."""

    own_kernels: bool = True  # Both sides of the comparison round 8-bit layers as `ref` does.
    half_sums: bool = False
    against_ref: bool = False  # The reference is known to be `ref`'s, from this very graph.
    half_winograd: bool = False  # Fast math allows 4×4 tiles in half, which round thrice as much.

    @staticmethod
    def of(session: Session, others: Collection[str] = ()) -> "Arithmetic":
        """Describe a session. `others` ran its pinned layers, or made the reference."""
        moved = (node for node in session.graph.nodes if node.name in session.fallback_nodes)
        own = OWN_TARGETS.issuperset({session.target, *others}) and not any(map(_has_codes, moved))
        in_half = {target for target, device in session.devices.items() if device.native_half}
        winograd = "neon" in in_half and session.options.fast_math
        return Arithmetic(own, half_sums=bool(in_half), half_winograd=winograd)


def allowance(graph: Graph, output: Tensor, expected: Array, arithmetic: Arithmetic) -> Allowance:
    """Choose the default allowance for one of `graph`'s outputs, in real units."""
    if not output.is_float and not output.quantization:
        return EXACT
    nodes, makers = ancestors(graph, output), origins(graph, output)
    is_exact = arithmetic.own_kernels and arithmetic.against_ref and _codes_are_exact(nodes)
    if step := common_step(graph, output):
        rule = _for_codes(step, expected, arithmetic, is_exact, _codes_are_exact(nodes))
    elif any(map(_has_codes, nodes)) and not is_exact:
        share = _AFTER_CODES.share if arithmetic.own_kernels else _OTHER_RUNTIMES
        rule = replace(_AFTER_CODES, share=share)
    else:
        is_half = np.float16 in (expected.dtype, output.dtype, *(n.output.dtype for n in nodes))
        rule = F16 if is_half else F32
        share, least = _F16_SCORES if is_half else _F32_SCORES
        wider = _HALF_SUMS if is_half and arithmetic.half_sums else 1
        by_tiles = _HALF_WINOGRAD if is_half and arithmetic.half_winograd else 1
        rule = replace(rule, share=wider * by_tiles * rule.share)
        if all(isinstance(op, ops.Softmax) for op in makers):
            rule = replace(rule, most_of_value=(wider * share, least))
    rounds_alike = arithmetic.own_kernels or not any(map(_has_codes, nodes))
    if not step and rounds_alike and any(map(gives_scores, makers)):
        rule = replace(rule, floor=0.0, most_of_slice=_QUIET_SCORES)
    return replace(rule, sums=all(map(_can_cancel, makers)))


def check_output(
    graph: Graph, output: Tensor, actual: Array, expected: Array, arithmetic: Arithmetic
) -> Comparison:
    """Compare by the default allowance. The figures are in steps if `expected` holds codes."""
    if expected.dtype.kind == "f":
        rule, actual = allowance(graph, output, expected, arithmetic), output.real(actual)
        if (detector := _detector(graph, output)) and actual.ndim == 3:
            actual = in_order_of(expected, actual, detector.confidence, rule.share)
        return compare_within(actual, expected, rule.of(expected))
    allowed = allowed_errors(graph, output, expected, arithmetic)
    return compare_within(actual, expected, allowed, zero_point=output.zero_point)


def allowed_errors(graph: Graph, output: Tensor, expected: Array, arithmetic: Arithmetic) -> Array:
    """The largest error of each value, where `expected` is in the output's own type and units."""
    real = output.real(expected)
    return allowance(graph, output, real, arithmetic).of(real) / output.scale


def describe(graph: Graph, output: Tensor, expected: Array, arithmetic: Arithmetic) -> str:
    """The default allowance, in words."""
    real = expected if expected.dtype.kind == "f" else output.real(expected)
    rule, step = allowance(graph, output, real, arithmetic), common_step(graph, output)
    parts = [f"{100 * rule.share:.3g} % of each value's scale"] if rule.share else []
    if step:
        parts.append(f"{rule.absolute / step:.2g} steps")
    return " plus ".join(parts) or "none"


def first_mismatch(
    graph: Graph, actual: Sequence[Array], expected: Sequence[Array], arithmetic: Arithmetic
) -> tuple[Tensor, Comparison] | None:
    """Check a run against another target's, making way for what near ties may reorder."""
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        if detector := _detector(graph, tensor):
            ours, theirs = (_ranked_scores(rows, detector.confidence) for rows in (ours, theirs))
        result = check_output(graph, tensor, ours, theirs, arithmetic)
        is_index = not tensor.is_float and not tensor.quantization
        if is_index and result.relative_l2 <= index_error(graph, tensor, arithmetic):
            continue
        if not result.passed:
            return tensor, result
    return None


def default_tolerance(graph: Graph, output: Tensor, expected: Array) -> Tolerance:
    """Choose what stands in for `atol` or `rtol` when only the other is given.

    It is in the unit of `expected`: steps if that holds codes.
    """
    if not output.is_float and expected.dtype.kind != "f":
        return Tolerance(QUANTISED_STEPS if output.quantization else 0, 0.0)
    if step := common_step(graph, output):
        # The extra half step keeps the rounding of scale · code from deciding the verdict.
        return Tolerance((QUANTISED_STEPS + 0.5) * step, 0.0)
    if computes_in_half(graph):
        return Tolerance(F16.share * largest_magnitude(expected), F16.share)
    return Tolerance(F32.share, F32.share)


def output_error(graph: Graph, actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error among the outputs, or NaN."""
    errors = []
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        if _detector(graph, tensor):
            ours, theirs = _ranked_scores(ours, 0.0), _ranked_scores(theirs, 0.0)
        errors.append(compare(ours, theirs, 0, 0, zero_point=tensor.zero_point).relative_l2)
        is_softmax = all(isinstance(op, ops.Softmax) for op in origins(graph, tensor))
        is_wide = all(node.output.dtype == np.float32 for node in ancestors(graph, tensor))
        if is_softmax and is_wide:
            # A softmax that is sure of one class hides every error but in its logarithms.
            ours, theirs = (np.log(np.maximum(p, _LEAST_PROBABILITY)) for p in (ours, theirs))
            errors.append(compare(ours, theirs, 0, 0).relative_l2)
    return float(np.max(errors, initial=0.0))


def computes_in_half(graph: Graph) -> bool:
    return any(node.output.dtype == np.float16 for node in graph.nodes)


def largest_magnitude(values: Array) -> float:
    """Find the largest magnitude among the finite values."""
    return float(magnitudes(values.astype(np.float32)).max(initial=0.0))


def _for_codes(
    step: float, expected: Array, arithmetic: Arithmetic, is_exact: bool, all_integer: bool
) -> Allowance:
    """Choose the allowance of an 8-bit output.

    Each has half a step more, so that the rounding of scale · code cannot decide the verdict.
    """
    steps = magnitudes(expected.astype(np.float64)) / step
    on_grid = bool(np.abs(steps - np.rint(steps)).max(initial=0.0) < _OFF_GRID)
    loose = Allowance(absolute=(QUANTISED_STEPS + 0.5) * step)
    if not arithmetic.own_kernels:
        loose = replace(loose, share=_OTHER_RUNTIMES)
    if not on_grid:  # The float model's values, of which a part may be smaller than a step.
        least = _VISIBLE_SCORE * min(largest_magnitude(expected), 1.0)
        return replace(loose, most_of_slice=(0.5, least))
    if not arithmetic.own_kernels or not all_integer:
        return loose
    return Allowance(absolute=(0.5 if is_exact else 1.5) * step)


def _has_codes(node: Node) -> bool:
    return any(tensor.quantization for tensor in (*node.inputs[:1], node.output))


def _codes_are_exact(nodes: Sequence[Node]) -> bool:
    """Whether no float result is quantised: its last bit can tip a code, and that many more."""
    rounded = set[Tensor]()
    for node in nodes:
        copies = isinstance(node.op, ops.Convert | ops.Movement)
        if not rounded.isdisjoint(node.inputs) or not (copies or node.output.quantization):
            if node.output.quantization:
                return False
            rounded.update(node.outputs)
    return True


def _can_cancel(op: ops.Op | None) -> bool:
    summing = ops.FusesActivation | ops.Pool | ops.Activation | ops.Lrn
    return isinstance(op, summing) and not gives_scores(op)


def index_error(graph: Graph, tensor: Tensor, arithmetic: Arithmetic) -> float:
    """Choose the relative error allowed in indices, a few of which rounding may tip."""
    nodes = ancestors(graph, tensor)
    if any(map(_has_codes, nodes)) and not (arithmetic.own_kernels and _codes_are_exact(nodes)):
        return BENCHMARK_ERROR["QASYMM8"]
    return BENCHMARK_ERROR["F16" if computes_in_half(graph) else "F32"]


def _detector(graph: Graph, tensor: Tensor) -> ops.DetectionOutput | None:
    return next((op for op in origins(graph, tensor) if isinstance(op, ops.DetectionOutput)), None)


def _ranked_scores(rows: Array, least: float) -> Array:
    """Sort the boxes' scores. None is below `least`, as a box at the threshold may come or go."""
    return np.asarray(np.sort(np.maximum(rows[..., 2], least)))
